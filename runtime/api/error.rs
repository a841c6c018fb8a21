//! Errors and warnings.

use std::fmt;

use sbxc_compiler::diagnostic as inner;
use sbxc_compiler::source::Place;

/// Why something could not be done.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The profile has errors, or the target cannot hold it.
    #[error("{}", .0.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n"))]
    Rejected(Vec<Diagnostic>),
    /// The sandbox could not be built, so the command never started.
    #[error("{0}")]
    Refused(String),
    /// The sandbox was built, but the program could not be executed in it.
    #[error("{0}")]
    NotExecuted(String),
    /// No file could have the path that was asked about.
    #[error("{0}")]
    BadPath(String),
    /// [`Child::allow`](crate::Child::allow) did not grant the statement.
    #[error("{0}")]
    NotGranted(String),
    /// Waiting for the command, or reading from it, failed.
    #[error(transparent)]
    Io(#[from] std::io::Error),
}

/// One error or warning about a profile.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Diagnostic {
    /// Stable: `E…` for an error, `W…` for a warning.
    pub code: &'static str,
    /// One line that is safe to print.
    pub message: String,
    /// What to write instead.
    pub help: Option<String>,
    /// The main one first.
    pub locations: Vec<Location>,
}

/// A place in a profile.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Location {
    /// The file's path as it was given, or the profile's name.
    pub file: String,
    /// From 1.
    pub line: usize,
    /// From 1, in characters.
    pub column: usize,
}

impl Location {
    pub(super) fn of(place: &Place) -> Option<Self> {
        let (file, column) = (place.source.name.clone(), place.source.column(place.span.start));
        (!place.is_built_in()).then(|| Self { file, line: place.line(), column })
    }
}

pub(super) fn convert(diagnostics: Vec<inner::Diagnostic>) -> Vec<Diagnostic> {
    let convert = |inner::Diagnostic { code, message, labels, help }| {
        let locations = labels.iter().filter_map(|label| Location::of(&label.place)).collect();
        Diagnostic { code: code.as_str(), message, help, locations }
    };
    diagnostics.into_iter().map(convert).collect()
}

impl Error {
    pub(super) fn rejected(mut diagnostics: Vec<inner::Diagnostic>) -> Self {
        diagnostics.retain(inner::Diagnostic::is_error);
        Self::Rejected(convert(diagnostics))
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(at) = self.locations.first() {
            write!(f, "{}:{}:{}: ", at.file, at.line, at.column)?;
        }
        write!(f, "{} [{}]", self.message, self.code)?;
        if let Some(help) = &self.help {
            write!(f, "; {help}")?;
        }
        Ok(())
    }
}
