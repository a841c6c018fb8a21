//! Where the journals lie: `STATE/journal/PROJECT/STARTED-ID/`, with a hash of the project's path for `PROJECT`.

use std::fs::{DirBuilder, File};
use std::io;
use std::os::unix::fs::DirBuilderExt as _;
use std::path::PathBuf;

use sbxc_compiler::host::Facts;
use sbxc_compiler::path::AbsPath;
use sbxc_compiler::text::hex;

use super::error::JournalError;
use super::log::{Head, LogWriter};
use super::run::Run;
use super::state::Time;
use crate::host::state_directory;

/// The runs of one project.
#[derive(Clone)]
pub(crate) struct Store {
    pub(super) directory: PathBuf,
}

impl Store {
    pub fn of(project: &AbsPath, facts: &Facts) -> Result<Self, JournalError> {
        let hash = ring::digest::digest(&ring::digest::SHA256, project.bytes());
        let name = hex(hash.as_ref().get(..12).unwrap_or_default());
        Ok(Self { directory: state_directory(facts).ok_or(JournalError::NoHome)?.join("journal").join(name) })
    }

    /// Oldest first.
    pub fn runs(&self) -> Result<Vec<Run>, JournalError> {
        let entries = match self.directory.read_dir() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            listed => listed.and_then(Iterator::collect::<io::Result<Vec<_>>>),
        };
        let entries = entries.map_err(JournalError::cannot("list", &self.directory))?;
        let mut runs: Vec<_> = entries.iter().filter_map(|entry| Run::at(entry.path())).collect();
        runs.sort_by_key(|run| run.created);
        Ok(runs)
    }

    /// Gives the log too, which is locked for as long as it is open.
    pub(super) fn create(&self, id: &str, head: &Head) -> Result<(Run, LogWriter), JournalError> {
        let run = Run::new(&self.directory, Time::now(), id);
        let create = || {
            DirBuilder::new().recursive(true).mode(0o700).create(&run.directory)?;
            let mut log = LogWriter::new(File::options().append(true).create_new(true).open(run.log())?);
            log.file.lock()?;
            log.push(head);
            log.flush().map(|()| log)
        };
        let log = create().inspect_err(|_| drop(run.remove())).map_err(JournalError::cannot("create", &run.log()))?;
        Ok((run, log))
    }
}
