//! An event as a line: for people on standard error, and as JSON for programs.

use crate::event::{Event, JsonEvent, Note, message};

/// Empty for an event that is only for programs.
pub(super) fn line(event: &Event, json: bool) -> String {
    match event {
        _ if json => format!("{}\n", serde_json::json!(JsonEvent::from(event))),
        Event::Note(Note::Traced(_)) | Event::Started { .. } | Event::Exited { .. } => String::new(),
        Event::Warning(warning) if warning.is_expected() => String::new(),
        Event::Warning(warning) => format!("sbxc: warning: {}\n", message(warning)),
        Event::Refused(refusal) => format!("sbxc: refused: {}\n", message(refusal)),
        Event::Note(note) => format!("sbxc: note: {}\n", message(note)),
    }
}
