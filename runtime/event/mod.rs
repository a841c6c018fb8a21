//! What happens during a run, with one variant for each thing.
//!
//! The code that notices something sends a value, and never a sentence. `Display` is the one place
//! where each is worded, since the library's warnings need the words as well as the command line.

mod change;
mod git;
mod journal;
mod json;
mod lapse;
mod log;
mod network;
mod note;
mod outcome;
mod queue;
mod refusal;
mod warning;

use sbxc_compiler::backend::Target;

#[cfg(target_os = "linux")]
pub(crate) use self::change::{Barrier, ChangeRefusal};
pub(crate) use self::git::GitWarning;
pub(crate) use self::journal::Counts;
#[cfg(target_os = "linux")]
pub(crate) use self::journal::JournalGap;
pub(crate) use self::json::JsonEvent;
pub(crate) use self::lapse::CitedRule;
#[cfg(target_os = "linux")]
pub(crate) use self::lapse::{Lapse, MaskKind, MaskLapse};
pub(crate) use self::log::{Log, Record};
pub(crate) use self::network::{
    ConnectionRefusal, DenialReason, InterceptionCause, InterceptionFailure, LookupRefusal, RequestDenial,
    RequestRefusal,
};
pub(crate) use self::note::{Note, TracedRefusal};
pub(crate) use self::outcome::Outcome;
pub(crate) use self::queue::{EventQueue, EventSender};
pub(crate) use self::refusal::{Advice, ExecError, ExposureError, ProxyUrlError, Refusal};
pub(crate) use self::warning::{TraceGap, Warning};

#[derive(Debug)]
pub(crate) enum Event {
    /// The run goes on.
    Warning(Warning),
    /// The command never started.
    Refused(Refusal),
    Note(Note),
    Started {
        target: Target,
        run: String,
    },
    Exited {
        code: Option<i32>,
        signal: Option<i32>,
        outcome: Outcome,
    },
}

/// Where events go.
pub(crate) type EventSink<'a> = &'a mut (dyn FnMut(Event) + Send);

impl From<Warning> for Event {
    fn from(warning: Warning) -> Self {
        Self::Warning(warning)
    }
}

impl From<GitWarning> for Event {
    fn from(warning: GitWarning) -> Self {
        Warning::Git(warning).into()
    }
}

impl From<Note> for Event {
    fn from(note: Note) -> Self {
        Self::Note(note)
    }
}

/// The words for a warning, a note or a refusal, as one line that is safe to print.
pub(crate) fn message(of: &impl std::fmt::Display) -> String {
    sbxc_compiler::text::visible(of.to_string())
}

/// How a person grants a statement to a run that has an `ask` for it.
#[derive(Debug)]
pub(crate) struct Offer {
    pub statement: String,
    pub run: String,
}

impl std::fmt::Display for Offer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let statement = sbxc_compiler::text::shell_word(self.statement.as_bytes());
        write!(f, "to grant it now, run this in another terminal: sbxc allow {statement} --run {}", self.run)
    }
}

/// `value` between `before` and `after`, or nothing if there is none.
fn optional(before: &str, value: &Option<impl std::fmt::Display>, after: &str) -> String {
    value.as_ref().map(|value| format!("{before}{value}{after}")).unwrap_or_default()
}
