//! How a launch fails, which decides what is tried next.

use sbxc_compiler::diagnostic::{Diagnostic, Report};

use crate::event::{Advice, ExecError, Refusal};
use crate::sys::OsError;

/// The exit code when the command never started.
pub(crate) const REFUSED: u8 = 125;

#[derive(Debug)]
pub(crate) enum LaunchError {
    /// The host is no longer as it was planned for, so a new plan may work.
    Changed(Refusal),
    /// The target does not work on this host; another may.
    Unavailable(Refusal),
    Refused(Vec<Refusal>),
    NotExecuted(ExecError),
}

impl LaunchError {
    /// The errors of a compile that failed.
    pub fn rejected(report: Report) -> Self {
        Self::Refused(report.finish().into_iter().filter(Diagnostic::is_error).map(Refusal::Diagnostic).collect())
    }

    /// For `map_err`: an action of the launcher's own that failed.
    pub fn cannot<E: Into<OsError>>(action: &str) -> impl FnOnce(E) -> Self {
        move |error| Refusal::failed(action, error, None).into()
    }

    /// For an action that a target cannot do without. A lack of resources says nothing about the
    /// target, and so never leads to a weaker one.
    pub(super) fn unavailable(action: impl Into<String>, cause: impl Into<OsError>, advice: Option<Advice>) -> Self {
        let cause = cause.into();
        match cause.0.raw_os_error() {
            Some(libc::EAGAIN) => Refusal::failed(action, cause, Some(Advice::ProcessLimit)).into(),
            Some(libc::EMFILE | libc::ENFILE | libc::ENOMEM) => Refusal::failed(action, cause, None).into(),
            _ => Self::Unavailable(Refusal::failed(action, cause, advice)),
        }
    }

    pub fn status(&self) -> u8 {
        if let Self::NotExecuted(error) = self { error.status() } else { REFUSED }
    }

    pub fn into_refusals(self) -> Vec<Refusal> {
        match self {
            Self::Refused(refusals) => refusals,
            Self::Changed(refusal) | Self::Unavailable(refusal) => vec![refusal],
            Self::NotExecuted(error) => vec![Refusal::NotExecuted(error)],
        }
    }

    /// The same reason, but nothing is tried next.
    #[cfg(target_os = "linux")]
    pub(super) fn without_retry(self) -> Self {
        match self {
            Self::Changed(refusal) | Self::Unavailable(refusal) => refusal.into(),
            Self::Refused(_) | Self::NotExecuted(_) => self,
        }
    }
}

impl From<Refusal> for LaunchError {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(vec![refusal])
    }
}

impl From<Diagnostic> for LaunchError {
    fn from(error: Diagnostic) -> Self {
        Refusal::Diagnostic(error).into()
    }
}
