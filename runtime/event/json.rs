//! An event as JSON, for programs.

use sbxc_compiler::backend::Target;
use sbxc_compiler::diagnostic::Code;
use sbxc_compiler::path::AbsPath;
use sbxc_compiler::source::Place;
use sbxc_compiler::text::Bytes;
use serde::Serialize;

use super::{Counts, Event, Note, Outcome, TracedRefusal, Warning, message};

/// The released form of an event.
#[derive(Serialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub(crate) enum JsonEvent<'a> {
    Warning(Message<'a>),
    Refused(Message<'a>),
    Note(Message<'a>),
    Started { target: Target, run: &'a str },
    Exited { code: Option<i32>, signal: Option<i32>, outcome: Outcome },
}

#[derive(Serialize)]
pub(crate) struct Message<'a> {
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
    Lookup {
        host: String,
        statement: Option<String>,
        expected: bool,
    },
    Request {
        host: String,
        port: u16,
        method: &'a str,
        path: &'a str,
        source: &'a Place,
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
    Askable {
        program: &'a Bytes,
        operation: &'static str,
        path: &'a AbsPath,
        statement: &'a str,
    },
    Outcome {
        outcome: Outcome,
    },
    Granted {
        granted: &'a str,
    },
    Journal {
        run: &'a str,
        changes: Counts,
    },
    Traced {
        refusal: &'a TracedRefusal,
    },
    Suggestion {
        suggestion: &'a str,
    },
}

impl<'a> Details<'a> {
    fn of(warning: &'a Warning) -> Option<Self> {
        let expected = warning.is_expected();
        Some(match warning {
            Warning::ConnectionRefused(refusal) => {
                let (host, port) = (refusal.destination.host.bare(), refusal.destination.port);
                Self::Connection { host, port, statement: refusal.statement(), expected }
            }
            Warning::LookupRefused(refusal) => {
                Self::Lookup { host: refusal.host.bare(), statement: refusal.statement(), expected }
            }
            Warning::RequestRefused(refusal) => Self::Request {
                host: refusal.destination.host.bare(),
                port: refusal.destination.port,
                method: &refusal.method,
                path: &refusal.path,
                source: &refusal.rule,
                statement: refusal.statement(),
                expected,
            },
            Warning::ChangeRefused(refusal) => Self::Change {
                program: &refusal.program,
                operation: refusal.verb,
                path: &refusal.path,
                source: refusal.barrier.place(),
                setting: refusal.barrier.setting(),
                expected,
            },
            Warning::PathNotGranted { program, verb, path, offer } => {
                Self::Askable { program, operation: verb, path, statement: &offer.statement }
            }
            _ => return None,
        })
    }
}

impl<'a> From<&'a Event> for JsonEvent<'a> {
    fn from(event: &'a Event) -> Self {
        let fields = |message, code: Option<Code>, details| Message { message, code: code.map(Code::as_str), details };
        match event {
            Event::Warning(warning) => Self::Warning(fields(message(warning), warning.code(), Details::of(warning))),
            Event::Refused(refusal) => Self::Refused(fields(
                message(refusal),
                refusal.code(),
                Some(Details::Outcome { outcome: refusal.outcome() }),
            )),
            Event::Note(note) => {
                let details = match note {
                    Note::Traced(refusal) => Some(Details::Traced { refusal }),
                    Note::Suggestion(suggestion) => Some(Details::Suggestion { suggestion }),
                    Note::Granted(granted) => Some(Details::Granted { granted }),
                    Note::Journalled { run, counts } => Some(Details::Journal { run, changes: *counts }),
                    _ => None,
                };
                Self::Note(fields(message(note), note.code(), details))
            }
            Event::Started { target, run } => Self::Started { target: *target, run },
            &Event::Exited { code, signal, outcome } => Self::Exited { code, signal, outcome },
        }
    }
}
