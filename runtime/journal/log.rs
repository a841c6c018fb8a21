//! A run's log: a [`Head`], and then one [`Record`] on each line, as JSON.

use std::fs::File;
use std::io::{self, BufRead as _, BufReader, Write as _};
use std::path::Path;

use sbxc_compiler::path::AbsPath;
use sbxc_compiler::text::Bytes;
use serde::{Deserialize, Serialize};

use super::error::JournalError;
use super::state::{Details, State, Time};

const VERSION: u32 = 1;
/// In the run's directory.
pub(super) const FILE_NAME: &str = "log";

/// Stands for one file within one log. A file that someone else has changed gets a new one.
pub(super) type Number = u32;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Head {
    version: u32,
    pub project: AbsPath,
    pub started: Time,
    pub command: Vec<Bytes>,
    /// The id of the run that this one puts back.
    pub undoes: Option<String>,
    /// What the undo was limited to.
    pub paths: Vec<AbsPath>,
}

impl Head {
    pub fn new(project: AbsPath, command: Vec<Bytes>) -> Self {
        Self { version: VERSION, project, started: Time::coarse_now(), command, undoes: None, paths: Vec::new() }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Record {
    /// A change is about to be tried. An `After` follows, unless sbxc is killed.
    Before(Before),
    After(After),
    /// What happened up to this time to a file that was still open counts as the run's doing.
    End(Time),
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Before {
    /// The files that are new to the log, and the directories that someone else has changed.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub met: Vec<Met>,
    pub entries: Vec<Entry>,
    /// The file that is itself changed or linked to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub subject: Option<(Number, Aspect)>,
}

/// A file as it is when the log first meets it.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Met {
    pub file: Number,
    pub state: State,
    pub details: Details,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Entry {
    pub path: AbsPath,
    /// `None` for an entry that only says where the subject is.
    pub directory: Option<Number>,
    pub file: Option<Number>,
}

/// What of a file is changed.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Aspect {
    Contents,
    ExtendedAttributes,
    /// Its mode, owner, times or number of names.
    Status,
}

/// With no `Before`, it says that files have been closed.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct After {
    /// A number that has not been met is that of a file which the run made.
    pub states: Vec<(Number, State)>,
    /// Those of them that are open for writing, and so go on changing.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub open: Vec<Number>,
    /// What is now at each of the entries that have a directory.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub left: Vec<Option<Number>>,
}

pub(super) struct LogWriter {
    pub file: File,
    /// What a full disk has not taken yet. It goes out first, so no line is ever torn but the last.
    unwritten: Vec<u8>,
    pub bytes: u64,
}

impl LogWriter {
    pub fn new(file: File) -> Self {
        Self { file, unwritten: Vec::new(), bytes: 0 }
    }

    pub fn push(&mut self, line: &impl Serialize) {
        // None of these types can fail to be written to memory.
        let _ = serde_json::to_writer(&mut self.unwritten, line);
        self.unwritten.push(b'\n');
    }

    pub fn flush(&mut self) -> io::Result<()> {
        while !self.unwritten.is_empty() {
            let written = self.file.write(&self.unwritten)?;
            self.unwritten.drain(..written);
            self.bytes += written as u64;
        }
        Ok(())
    }
}

pub(super) struct LogReader<'a> {
    path: &'a Path,
    reader: BufReader<File>,
    line: Vec<u8>,
    /// Up to the end of the last whole line.
    pub bytes: u64,
}

impl<'a> LogReader<'a> {
    /// `None` if its run has not written the head yet, or never will.
    pub fn open(path: &'a Path) -> Result<Option<(Head, Self)>, JournalError> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        let file = match File::open(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            opened => opened.map_err(JournalError::cannot("read", path))?,
        };
        let mut this = Self { path, reader: BufReader::new(file), line: Vec::new(), bytes: 0 };
        match this.next::<Versioned>()? {
            None => Ok(None),
            Some(Versioned { version: VERSION }) => Ok(Some((this.parse()?, this))),
            Some(Versioned { version }) => {
                Err(JournalError::OtherVersion { path: crate::host::bytes(path), version, known: VERSION })
            }
        }
    }

    /// A line that has no end is not there yet.
    pub fn next<T: for<'de> Deserialize<'de>>(&mut self) -> Result<Option<T>, JournalError> {
        self.line.clear();
        self.reader.read_until(b'\n', &mut self.line).map_err(JournalError::cannot("read", self.path))?;
        if !self.line.ends_with(b"\n") {
            return Ok(None);
        }
        self.bytes += self.line.len() as u64;
        self.parse().map(Some)
    }

    fn parse<T: for<'de> Deserialize<'de>>(&self) -> Result<T, JournalError> {
        serde_json::from_slice(&self.line).map_err(|error| self.damaged(error))
    }

    pub fn damaged(&self, cause: impl ToString) -> JournalError {
        JournalError::Damaged { path: crate::host::bytes(self.path), cause: cause.to_string() }
    }
}
