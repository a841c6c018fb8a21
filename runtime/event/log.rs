//! The file of `--log`. Each thread appends to it directly, so nothing waits behind a slow reader of other events.

use std::fs::File;
use std::io::{self, Write as _};
use std::os::unix::fs::{MetadataExt as _, OpenOptionsExt as _};
use std::path::Path;
use std::sync::Mutex;
use std::time::SystemTime;

use sbxc_compiler::backend::Target;
use sbxc_compiler::path::AbsPath;
use sbxc_compiler::text::Bytes;
use serde::Serialize;

use super::json::JsonEvent;
use super::{Event, EventSink, Warning};
use crate::sys::lock;

const VERSION: u32 = 1;
/// How many bytes a command can fill the log with, by connecting or by being refused.
const MAX_CAUSED_BYTES: usize = if cfg!(test) { 1000 } else { 256 << 20 };

/// What only the log has. A warning comes once for each host or path, and these come every time.
#[derive(Serialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub(crate) enum Record {
    /// Without the command, since it is not yet known which of its words hold a secret.
    Launch {
        user: u32,
    },
    Ready {
        target: Target,
        policy: String,
        project: AbsPath,
        command: Vec<Bytes>,
    },
    Connection {
        host: String,
        port: u16,
        allowed: bool,
    },
    RefusedLookup {
        host: String,
    },
    RefusedRequest {
        host: String,
        port: u16,
        method: String,
        path: String,
    },
    #[cfg_attr(not(target_os = "linux"), expect(dead_code, reason = "only Linux has the broker"))]
    RefusedChange {
        program: Bytes,
        operation: &'static str,
        path: AbsPath,
    },
    Grant {
        statement: String,
    },
    /// From here on, connections and refusals are left out.
    Truncated,
}

#[derive(Serialize)]
struct Line<'a, T> {
    version: u32,
    time: String,
    run: &'a str,
    #[serde(flatten)]
    event: &'a T,
}

pub(crate) struct Log {
    /// Absolute.
    pub path: Bytes,
    run: String,
    state: Mutex<State>,
}

struct State {
    /// `None` once a write has failed.
    file: Option<File>,
    failure: Option<io::Error>,
    caused_bytes: usize,
}

impl Log {
    /// An earlier command may have planted a symlink there, or kept another name for the file.
    pub fn open(path: &Path, run: &str) -> io::Result<Self> {
        let path = std::path::absolute(path)?;
        if path.is_symlink() {
            return Err(io::Error::other("it is a symlink; name the file itself"));
        }
        let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK | libc::O_NOCTTY;
        let file = File::options().append(true).create(true).mode(0o600).custom_flags(flags).open(&path)?;
        match file.metadata()? {
            found if !found.is_file() => {
                return Err(io::Error::other("it is not a regular file; `--status-fd` takes a pipe"));
            }
            found if found.nlink() > 1 => {
                return Err(io::Error::other("it has a hard link, through which a command could change it"));
            }
            _ => {}
        }
        let state = Mutex::new(State { file: Some(file), failure: None, caused_bytes: 0 });
        let this = Self { path: path.as_os_str().as_encoded_bytes().into(), run: run.into(), state };
        this.record(&Record::Launch { user: rustix::process::getuid().as_raw() });
        this.take_failure().map_or(Ok(this), Err)
    }

    pub fn record(&self, record: &Record) {
        let mut state = lock(&self.state);
        if matches!(record, Record::Launch { .. } | Record::Ready { .. } | Record::Grant { .. }) {
            self.append(&mut state, record);
        } else if state.caused_bytes <= MAX_CAUSED_BYTES {
            state.caused_bytes += self.append(&mut state, record);
            if state.caused_bytes > MAX_CAUSED_BYTES {
                self.append(&mut state, &Record::Truncated);
            }
        }
    }

    /// Logs an event and passes it on, after a warning if the log has just failed.
    pub fn pass_on(&self, event: Event, sink: EventSink<'_>) {
        self.append(&mut lock(&self.state), &JsonEvent::from(&event));
        if let Some(error) = self.take_failure() {
            sink(Warning::LogNotWritten(error.into()).into());
        }
        sink(event);
    }

    pub fn take_failure(&self) -> Option<io::Error> {
        lock(&self.state).failure.take()
    }

    /// One write for each line, so that runs can share a file. Gives the line's length.
    fn append(&self, state: &mut State, event: &impl Serialize) -> usize {
        let time = humantime::format_rfc3339_millis(SystemTime::now().max(SystemTime::UNIX_EPOCH)).to_string();
        let line = format!("{}\n", serde_json::json!(Line { version: VERSION, time, run: &self.run, event }));
        if let Some(Err(error)) = state.file.as_mut().map(|file| file.write_all(line.as_bytes())) {
            (state.file, state.failure) = (None, Some(error));
        }
        line.len()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_is_cut_off_with_a_mark_and_a_grant_still_gets_in() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let log = Log::open(file.path(), "id").unwrap();
        (0..100).for_each(|_| log.record(&Record::RefusedLookup { host: "a.test".into() }));
        log.record(&Record::Grant { statement: "read \"/a\"".into() });
        let text = std::fs::read_to_string(file.path()).unwrap();
        let lines: Vec<_> = text.lines().rev().collect();
        assert!(lines.len() < 20 && lines[0].contains("grant") && lines[1].contains("truncated"), "{text}");
    }
}
