//! One run in the store: its log, the files that it saved, and a summary once it is over.

use std::fs::{File, TryLockError};
use std::io;
use std::os::fd::AsFd as _;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::changes::{self, Change};
use super::error::JournalError;
use super::history::History;
use super::log::{Head, LogReader, LogWriter, Record};
use super::replay::{self, Replayed};
use super::state::{State, Time};
use crate::event::Counts;

/// A killed run's last sign of life is at most this many seconds older than its command's last write.
const LAST_WRITE_SECONDS: i64 = 1;
/// How long a command may outlive the sbxc that was killed.
const TEARDOWN: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub(crate) struct Run {
    pub id: String,
    pub(super) created: Time,
    pub(super) directory: PathBuf,
}

/// What listing and pruning need, without reading the log.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Summary {
    pub(super) ended: Time,
    pub was_killed: bool,
    /// Of the log and the saved files.
    pub bytes: u64,
    pub counts: Counts,
}

pub(crate) enum Progress {
    Running,
    Over(Summary),
}

impl Run {
    pub(super) fn new(store: &Path, created: Time, id: &str) -> Self {
        Self { id: id.into(), created, directory: store.join(format!("{}.{:09}-{id}", created.0, created.1)) }
    }

    pub(super) fn at(directory: PathBuf) -> Option<Self> {
        let (created, id) = directory.file_name()?.to_str()?.split_once('-')?;
        let (seconds, nanoseconds) = created.split_once('.')?;
        Some(Self { id: id.into(), created: Time(seconds.parse().ok()?, nanoseconds.parse().ok()?), directory })
    }

    pub(super) fn log(&self) -> PathBuf {
        self.directory.join(super::log::FILE_NAME)
    }

    /// `None` for a run that never got to start.
    pub fn head(&self) -> Result<Option<Head>, JournalError> {
        Ok(LogReader::open(&self.log())?.map(|(head, _)| head))
    }

    pub(super) fn summary(&self) -> Option<Summary> {
        serde_json::from_slice(&std::fs::read(self.directory.join("summary")).ok()?).ok()
    }

    /// `None` while its sbxc lives.
    pub(super) fn lock(&self) -> Result<Option<File>, JournalError> {
        let log = File::options().append(true).open(self.log()).map_err(JournalError::cannot("open", &self.log()))?;
        match log.try_lock() {
            Ok(()) => Ok(Some(log)),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(JournalError::cannot("lock", &self.log())(error)),
        }
    }

    /// Closes the log of a run whose sbxc was killed.
    pub fn progress(&self) -> Result<Progress, JournalError> {
        if let Some(summary) = self.summary() {
            return Ok(Progress::Over(summary));
        }
        let Some(log) = self.lock()? else { return Ok(Progress::Running) };
        let Replayed { ended, unfinished, bytes } = replay::replay(&mut History::new(), &self.directory)?;
        if ended.is_none() {
            let close = || {
                let Time(seconds, nanoseconds) = State::of(log.as_fd())?.mtime;
                let latest = Time(seconds + LAST_WRITE_SECONDS, nanoseconds);
                if Time::now() < latest {
                    std::thread::sleep(TEARDOWN);
                }
                let ended = latest.min(Time::now());
                log.set_len(bytes)?;
                let mut writer = LogWriter::new(log.try_clone()?);
                unfinished.inspect(|change| writer.push(&Record::After(change.outcome(ended))));
                writer.push(&Record::End(ended));
                writer.flush()
            };
            close().map_err(JournalError::cannot("complete", &self.log()))?;
        }
        self.summarise(true, None).map(Progress::Over)
    }

    /// Call it once the log has its end. `bytes` is what the run takes up, if that is known.
    pub(super) fn summarise(&self, was_killed: bool, bytes: Option<u64>) -> Result<Summary, JournalError> {
        let mut history = History::new();
        let ended = replay::replay(&mut history, &self.directory)?.ended.unwrap_or_else(Time::now);
        let sizes = || self.directory.read_dir().into_iter().flatten().flatten().flat_map(|it| it.metadata());
        let bytes = bytes.unwrap_or_else(|| sizes().map(|file| file.len()).sum());
        let summary = Summary { ended, was_killed, bytes, counts: changes::count(&changes::list(&history)) };
        // One that is missing or torn is worked out again.
        let _ = std::fs::write(self.directory.join("summary"), serde_json::json!(summary).to_string());
        Ok(summary)
    }

    /// In the order of their paths.
    pub fn changes(&self) -> Result<Vec<Change>, JournalError> {
        let mut history = History::new();
        replay::replay(&mut history, &self.directory)?;
        Ok(changes::list(&history))
    }

    pub(super) fn remove(&self) -> io::Result<()> {
        // The log goes first, so that a run which has lost some of its files is no run any more.
        let removed = [std::fs::remove_file(self.log()), std::fs::remove_dir_all(&self.directory)];
        removed.into_iter().filter_map(Result::err).find(|it| it.kind() != io::ErrorKind::NotFound).map_or(Ok(()), Err)
    }
}
