//! Errors and warnings, as data. The runtime renders them.

use std::collections::HashMap;

use crate::source::Place;
use crate::text::visible;

macro_rules! codes {
    ($($name:ident = $code:literal,)*) => {
        /// A stable identifier. `E…` is an error and `W…` a warning; a number is never reused.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum Code { $($name,)* }

        impl Code {
            pub const ALL: &[Self] = &[$(Self::$name,)*];

            pub fn as_str(self) -> &'static str {
                match self { $(Self::$name => $code,)* }
            }
        }
    };
}

codes! {
    ProfileUnreadable = "E0001",
    Encoding = "E0002",
    Syntax = "E0003",
    BadString = "E0004",
    Limit = "E0005",
    NewerVersion = "E0006",
    Misplaced = "E0008",
    UseCycle = "E0009",
    BadHost = "E0010",
    Untrusted = "E0011",
    AboveCeiling = "E0012",
    BadCeiling = "E0013",
    UnknownName = "E0101",
    DuplicateName = "E0102",
    ValueCycle = "E0103",
    MissingParameter = "E0104",
    UnknownParameter = "E0105",
    Disagreement = "E0106",
    BadPath = "E0107",
    BadPattern = "E0108",
    BadValue = "E0109",
    Swallowed = "E0201",
    DeniedProject = "E0202",
    HomeProject = "E0203",
    RequiredAbsent = "E0204",
    WrongKind = "E0205",
    StrayException = "E0206",
    ExposureRefused = "E0207",
    AlwaysPresent = "E0208",
    BadDirectory = "E0209",
    NetworkConflict = "E0210",
    BadSecret = "E0211",
    Uncoupled = "E0301",
    UntrustedWidens = "E0302",
    NotContained = "E0303",
    CapLoses = "E0304",
    Unpinned = "E0305",
    SilentDegrade = "E0306",
    Unvouched = "E0307",
    SelfWidening = "E0308",
    ExpectationFails = "E0309",
    SecretReadable = "E0310",
    Unenforced = "E0401",
    NotSealed = "E0402",
    TargetLimit = "E0403",
    WrongTarget = "E0404",
    Mismatch = "E0499",
    LiteralDollar = "W0001",
    OpeningDropped = "W0002",
    AliasDropped = "W0003",
    ExposureSkipped = "W0004",
    FileWrite = "W0005",
    FarPlaceholder = "W0006",
    LooseHardLink = "W0007",
    TrackedSecret = "W0008",
    Narrower = "W0009",
    UnenforcedAllowed = "W0010",
    WeakCap = "W0011",
    NoEffect = "W0012",
    Unsearchable = "W0013",
    ScriptLeaves = "W0014",
    WritableOutput = "W0015",
    TargetGap = "W0016",
    RunsLater = "W0017",
    LiteralWildcard = "W0018",
    ProjectBeneathProfile = "W0019",
    GitUnprotected = "W0020",
    ExpectationNotHeld = "W0021",
    ExpectationTightened = "W0022",
    WidenedSinceTrusted = "W0023",
    OutOfReach = "W0024",
    CannotSign = "W0025",
    NoBroker = "W0026",
    NoNamespaces = "W0027",
}

impl Code {
    pub fn is_error(self) -> bool {
        self.as_str().starts_with('E')
    }

    /// Advice is for whoever writes the profile, so `run` does not repeat it at every launch.
    pub fn is_advice(self) -> bool {
        matches!(
            self,
            Self::FileWrite | Self::FarPlaceholder | Self::RunsLater | Self::ExpectationTightened | Self::CannotSign
        )
    }
}

/// Every string in a diagnostic is safe to print.
#[derive(Clone, Debug, PartialEq)]
pub struct Diagnostic {
    pub code: Code,
    pub message: String,
    /// The first is the primary one.
    pub labels: Vec<Label>,
    pub help: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Label {
    pub place: Place,
    pub text: String,
}

impl Diagnostic {
    pub fn new(code: Code, message: impl AsRef<str>) -> Self {
        Self { code, message: visible(message.as_ref()), labels: Vec::new(), help: None }
    }

    #[must_use]
    pub fn at(mut self, place: &Place, text: impl AsRef<str>) -> Self {
        if !place.is_built_in() {
            self.labels.push(Label { place: place.clone(), text: visible(text.as_ref()) });
        }
        self
    }

    #[must_use]
    pub fn help(self, help: impl AsRef<str>) -> Self {
        Self { help: Some(visible(help.as_ref())), ..self }
    }

    pub fn is_error(&self) -> bool {
        self.code.is_error()
    }

    pub fn severity(&self) -> &'static str {
        if self.is_error() { "error" } else { "warning" }
    }

    /// The whole diagnostic on one line.
    pub fn summary(&self) -> String {
        let places: Vec<_> = self.labels.iter().map(|label| label.place.to_string()).collect();
        let mut line = format!("{} [{}", self.message, self.code.as_str());
        if !places.is_empty() {
            line += &format!(" at {}", places.join(", "));
        }
        line.push(']');
        if let Some(help) = &self.help {
            line += &format!("; {help}");
        }
        line
    }
}

/// Collects diagnostics, without repeats. The errors share one limit, and each kind of warning has its own.
#[derive(Debug, Default)]
pub struct Report {
    list: Vec<Diagnostic>,
    errors: usize,
    warnings: HashMap<Code, usize>,
    skips_advice: bool,
}

impl Report {
    const MAX: usize = sbxc_grammar::MAX_ERRORS;

    /// For a launch, which prints no [advice](Code::is_advice): passes that only advise may be left out.
    pub fn for_launch() -> Self {
        Self { skips_advice: true, ..Self::default() }
    }

    pub(crate) fn wants_advice(&self) -> bool {
        !self.skips_advice
    }

    pub fn push(&mut self, diagnostic: Diagnostic) {
        let count =
            if diagnostic.is_error() { &mut self.errors } else { self.warnings.entry(diagnostic.code).or_default() };
        // Each rule that is let through unenforced is listed, however many there are.
        let listed = diagnostic.code == Code::UnenforcedAllowed;
        if listed || (*count < Self::MAX && !self.list.contains(&diagnostic)) {
            *count += 1;
            self.list.push(diagnostic);
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Diagnostic> {
        self.list.iter()
    }

    pub fn has_errors(&self) -> bool {
        self.errors > 0
    }

    /// Whether further errors would go unreported, so that a pass can stop early.
    pub fn is_full(&self) -> bool {
        self.errors >= Self::MAX
    }

    /// In the order of the source, with a closing error if some were left out.
    pub fn finish(mut self) -> Vec<Diagnostic> {
        let position = |label: &Label| (label.place.file(), label.place.span.start);
        self.list.sort_by_key(|diagnostic| diagnostic.labels.first().map(position));
        if self.is_full() {
            let message = format!("stopped after {} errors", Self::MAX);
            self.list.push(Diagnostic::new(Code::Limit, message).help("fix these and try again"));
        }
        self.list
    }
}

impl Extend<Diagnostic> for Report {
    fn extend<I: IntoIterator<Item = Diagnostic>>(&mut self, diagnostics: I) {
        diagnostics.into_iter().for_each(|diagnostic| self.push(diagnostic));
    }
}
