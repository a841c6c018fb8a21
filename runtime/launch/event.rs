//! What a launch has to say.

use sbxc_compiler::diagnostic::Diagnostic;
use sbxc_compiler::path::AbsPath;
use sbxc_compiler::source::Place;
use sbxc_compiler::text::{Bytes, visible};
use serde::Serialize;

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub(crate) enum Event {
    /// The run goes on.
    Warning(Message),
    /// The command never started.
    Refused(Message),
    Note(Message),
    Started {
        target: &'static str,
    },
    Exited {
        code: Option<i32>,
        signal: Option<i32>,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub(crate) struct Message {
    /// One line that is safe to print.
    pub message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub code: Option<&'static str>,
    #[serde(flatten)]
    pub connection: Option<Connection>,
    #[serde(flatten)]
    pub traced: Option<Traced>,
}

/// The field that a note of `--trace` adds.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Traced {
    /// Told as it happens, and only to programs: people get the summary.
    Refusal(Box<Refusal>),
    /// A line of the summary that can be added to the profile.
    Suggestion(String),
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub(crate) struct Refusal {
    pub operation: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<AbsPath>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub port: Option<u16>,
    pub program: Option<Bytes>,
    /// The deciding line.
    pub source: Option<Place>,
    pub statement: Option<String>,
}

/// A connection that the proxy refused.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub(crate) struct Connection {
    pub host: String,
    pub port: u16,
    /// The line that would allow it, if one would.
    pub statement: Option<String>,
}

impl From<String> for Message {
    fn from(text: String) -> Self {
        Self { message: visible(text), code: None, connection: None, traced: None }
    }
}

impl From<&Diagnostic> for Message {
    fn from(diagnostic: &Diagnostic) -> Self {
        Self { message: diagnostic.summary(), code: Some(diagnostic.code.as_str()), connection: None, traced: None }
    }
}

/// Where events go.
pub(crate) type Listener<'a> = &'a mut (dyn FnMut(Event) + Send);

pub(crate) fn warning(text: String) -> Event {
    Event::Warning(text.into())
}

pub(crate) fn note(text: String) -> Event {
    Event::Note(text.into())
}
