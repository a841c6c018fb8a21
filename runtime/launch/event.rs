//! What a launch has to say.

use sbxc_compiler::diagnostic::Diagnostic;
use sbxc_compiler::text::visible;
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
        Self { message: visible(text), code: None, connection: None }
    }
}

impl From<&Diagnostic> for Message {
    fn from(diagnostic: &Diagnostic) -> Self {
        Self { message: diagnostic.summary(), code: Some(diagnostic.code.as_str()), connection: None }
    }
}

/// Where events go.
pub(crate) type Listener<'a> = &'a mut (dyn FnMut(Event) + Send);

pub(crate) fn warning(text: String) -> Event {
    Event::Warning(text.into())
}
