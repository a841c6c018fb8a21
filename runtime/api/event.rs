//! The events of a run, and how it ends.

use std::process::ExitStatus;

use super::Target;
use crate::{event, launch};

/// Something that has happened in a run.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Event {
    /// What sort of thing it is.
    pub kind: EventKind,
    /// One line that is safe to print, for a warning, a note or a refusal.
    pub message: Option<String>,
    /// What `sbxc run --status-fd` writes for it, with the host, path or rule that it is about.
    pub data: serde_json::Value,
}

/// The `event` field of [`Event::data`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum EventKind {
    /// Something was refused or went wrong, and the run goes on.
    Warning,
    /// Nothing is wrong.
    Note,
    /// The command never started.
    Refused,
    /// The program has been executed.
    Started,
    /// The command has ended, and the host has been cleared up.
    Exited,
}

/// A sandbox that is built, and whose command has not started.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Launch {
    /// The target that was chosen.
    pub target: Target,
    /// Among them is each rule that this target holds less well than the profile says.
    pub warnings: Vec<String>,
}

/// Why a command ended. Its status cannot tell, since a command can exit with any.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Ending {
    /// By itself.
    Exited,
    /// By a signal.
    Signalled,
    /// By `limit time`.
    OutOfTime,
    /// By `limit memory`.
    OutOfMemory,
}

impl Ending {
    pub(super) fn of(ending: launch::Ending) -> (Self, ExitStatus) {
        let this = match ending {
            launch::Ending::Status(status) if status.code().is_some() => Self::Exited,
            launch::Ending::Status(_) => Self::Signalled,
            launch::Ending::OutOfTime => Self::OutOfTime,
            launch::Ending::OutOfMemory => Self::OutOfMemory,
        };
        (this, ending.status())
    }
}

impl Event {
    pub(super) fn of(inner: &event::Event) -> Self {
        let (kind, message) = match inner {
            event::Event::Warning(warning) => (EventKind::Warning, Some(event::message(warning))),
            event::Event::Note(note) => (EventKind::Note, Some(event::message(note))),
            event::Event::Refused(refusal) => (EventKind::Refused, Some(event::message(refusal))),
            event::Event::Started { .. } => (EventKind::Started, None),
            event::Event::Exited { .. } => (EventKind::Exited, None),
        };
        Self { kind, message, data: serde_json::json!(event::JsonEvent::from(inner)) }
    }
}
