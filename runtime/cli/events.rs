//! An event as a line: for people on standard error, and as JSON for programs.

use sbxc_compiler::backend::Target;
use sbxc_compiler::diagnostic::Code;
use sbxc_compiler::path::AbsPath;
use sbxc_compiler::source::Place;
use sbxc_compiler::text::Bytes;
use serde::Serialize;

use crate::event::{Event, Note, TracedRefusal, Warning, message};

/// The released form of an event.
#[derive(Serialize)]
#[serde(tag = "event", rename_all = "snake_case")]
enum JsonEvent<'a> {
    Warning(Message<'a>),
    Refused(Message<'a>),
    Note(Message<'a>),
    Started { target: Target },
    Exited { code: Option<i32>, signal: Option<i32> },
}

#[derive(Serialize)]
struct Message<'a> {
    message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    code: Option<&'static str>,
    #[serde(flatten)]
    details: Option<Details<'a>>,
}

/// The fields that some events add.
#[derive(Serialize)]
#[serde(untagged)]
enum Details<'a> {
    Connection {
        host: String,
        port: u16,
        statement: Option<String>,
        expected: bool,
    },
    Change {
        program: &'a Bytes,
        operation: &'static str,
        path: &'a AbsPath,
        source: Option<&'a Place>,
        setting: Option<&'a str>,
        expected: bool,
    },
    Traced {
        refusal: &'a TracedRefusal,
    },
    Suggestion {
        suggestion: &'a str,
    },
}

impl<'a> From<&'a Event> for JsonEvent<'a> {
    fn from(event: &'a Event) -> Self {
        let fields = |message, code: Option<Code>, details| Message { message, code: code.map(Code::as_str), details };
        match event {
            Event::Warning(warning) => {
                let details = if let Warning::ConnectionRefused(refusal) = warning {
                    let (host, port) = (refusal.destination.host.bare(), refusal.destination.port);
                    Some(Details::Connection {
                        host,
                        port,
                        statement: refusal.statement(),
                        expected: refusal.is_expected,
                    })
                } else if let Warning::ChangeRefused(refusal) = warning {
                    Some(Details::Change {
                        program: &refusal.program,
                        operation: refusal.verb,
                        path: &refusal.path,
                        source: refusal.barrier.place(),
                        setting: refusal.barrier.setting(),
                        expected: refusal.is_expected,
                    })
                } else {
                    None
                };
                Self::Warning(fields(message(warning), warning.code(), details))
            }
            Event::Refused(refusal) => Self::Refused(fields(message(refusal), refusal.code(), None)),
            Event::Note(note) => {
                let details = match note {
                    Note::Traced(refusal) => Some(Details::Traced { refusal }),
                    Note::Suggestion(suggestion) => Some(Details::Suggestion { suggestion }),
                    _ => None,
                };
                Self::Note(fields(message(note), note.code(), details))
            }
            &Event::Started { target } => Self::Started { target },
            &Event::Exited { code, signal } => Self::Exited { code, signal },
        }
    }
}

/// Empty for an event that is only for programs.
pub(super) fn line(event: &Event, json: bool) -> String {
    match event {
        _ if json => format!("{}\n", serde_json::json!(JsonEvent::from(event))),
        Event::Note(Note::Traced(_)) | Event::Started { .. } | Event::Exited { .. } => String::new(),
        Event::Warning(Warning::ConnectionRefused(refusal)) if refusal.is_expected => String::new(),
        Event::Warning(Warning::ChangeRefused(refusal)) if refusal.is_expected => String::new(),
        Event::Warning(warning) => format!("sbxc: warning: {}\n", message(warning)),
        Event::Refused(refusal) => format!("sbxc: refused: {}\n", message(refusal)),
        Event::Note(note) => format!("sbxc: note: {}\n", message(note)),
    }
}
