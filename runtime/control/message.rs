//! The lines that go back and forth.

use std::io::{self, BufRead, Read as _};
use std::os::unix::net::UnixStream;

use rustix::net::SendFlags;
use serde::{Deserialize, Serialize};

use super::{Grant, GrantOutcome};

const MAX_LINE_BYTES: u64 = 1 << 16;

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
pub(super) enum Incoming {
    Answer { id: u64, allow: bool },
    Statement { allow: String },
}

#[derive(Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub(super) enum Outgoing {
    Question {
        id: u64,
        host: String,
        port: u16,
    },
    Granted {
        statement: String,
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        already_allowed: bool,
    },
    NotGranted {
        statement: String,
        message: String,
    },
    Error {
        message: String,
    },
}

impl Outgoing {
    pub fn of_grant(statement: String, grant: Grant<'_>) -> Self {
        match grant(&statement) {
            Ok(outcome) => Self::Granted { statement, already_allowed: outcome == GrantOutcome::AlreadyAllowed },
            Err(message) => Self::NotGranted { statement, message },
        }
    }
}

/// It never waits: a peer that has stopped reading is one that has gone.
pub(super) fn send(socket: &UnixStream, message: &impl Serialize) -> io::Result<()> {
    let line = format!("{}\n", serde_json::json!(message));
    let sent = rustix::io::retry_on_intr(|| rustix::net::send(socket, line.as_bytes(), SendFlags::DONTWAIT))?;
    if sent == line.len() { Ok(()) } else { Err(io::ErrorKind::WriteZero.into()) }
}

/// `None` at the end.
pub(super) fn receive_line(reader: &mut impl BufRead) -> io::Result<Option<Vec<u8>>> {
    let mut line = Vec::new();
    reader.take(MAX_LINE_BYTES).read_until(b'\n', &mut line)?;
    if line.len() as u64 == MAX_LINE_BYTES {
        return Err(io::Error::other(format!("a line is longer than {MAX_LINE_BYTES} bytes")));
    }
    Ok((!line.is_empty()).then_some(line))
}

pub(super) fn receive<T: for<'de> Deserialize<'de>>(reader: &mut impl BufRead) -> io::Result<T> {
    Ok(serde_json::from_slice(&receive_line(reader)?.ok_or(io::ErrorKind::UnexpectedEof)?)?)
}
