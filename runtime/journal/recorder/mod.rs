//! Records changes as they are made. A change that cannot be recorded is not made.

mod ledger;

use std::io::{self, PipeReader, PipeWriter, Write as _};
use std::os::fd::{AsFd as _, BorrowedFd, OwnedFd};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::fs::inotify::{self, CreateFlags};
use rustix::io::Errno;
use sbxc_compiler::path::AbsPath;

use self::ledger::Ledger;
use super::error::JournalError;
pub(crate) use super::log::Aspect;
use super::log::Head;
use super::run::{Run, Summary};
use super::store::Store;
use crate::event::JournalGap;
use crate::sys::{lock, without_signals};

/// How often the log's time is set while files are open, so that it tells when a killed run ended.
const HEARTBEAT: Duration = Duration::from_millis(250);
/// Closes are taken in batches, as waking for each would slow a build.
const BATCH: Duration = Duration::from_millis(2);

/// An entry of a directory, whether or not anything has it.
pub(crate) struct Name<'a> {
    pub directory: BorrowedFd<'a>,
    pub path: AbsPath,
}

/// A file that exists, and where it is unless it has lost that name.
pub(crate) struct Subject<'a> {
    pub file: BorrowedFd<'a>,
    pub path: Option<AbsPath>,
}

pub(crate) enum Edit<'a> {
    Create(Name<'a>),
    /// A file with no name yet.
    CreateUnnamed,
    /// With another name that the file keeps, if one is known.
    Remove(Name<'a>, Option<Subject<'a>>),
    /// With whether what is at the second name is lost.
    Rename(Name<'a>, Name<'a>, bool),
    Link(Subject<'a>, Name<'a>),
    Modify(Subject<'a>, Aspect),
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum RecordError {
    /// The call itself failed.
    #[error("{}", crate::host::cause(*.0))]
    Failed(#[from] Errno),
    #[error(transparent)]
    Unrecorded(#[from] JournalGap),
}

pub(crate) struct Recorder {
    pub run: Run,
    ledger: Arc<Mutex<Ledger>>,
    watcher: Mutex<Option<(JoinHandle<()>, PipeWriter)>>,
}

impl Recorder {
    pub fn start(store: &Store, id: &str, head: &Head) -> Result<Self, JournalError> {
        let (run, log) = store.create(id, head)?;
        let ledger = Ledger::new(log, &run.directory, head.undoes.is_some());
        Ok(Self { run, ledger: Arc::new(Mutex::new(ledger)), watcher: Mutex::default() })
    }

    /// Saves what `edit` would lose, and then makes the call.
    pub fn record<T>(&self, edit: Edit<'_>, call: impl FnOnce() -> Result<T, Errno>) -> Result<T, RecordError> {
        self.watch()?;
        lock(&self.ledger).record(edit, call, |_| None)
    }

    /// The same, for a call that gives a descriptor to write through.
    pub fn record_open(
        &self,
        edit: Edit<'_>,
        call: impl FnOnce() -> Result<OwnedFd, Errno>,
    ) -> Result<OwnedFd, RecordError> {
        self.watch()?;
        lock(&self.ledger).record(edit, call, |file| Some(file.as_fd()))
    }

    /// A run that changes nothing is spared the thread.
    fn watch(&self) -> Result<(), JournalGap> {
        let mut watcher = lock(&self.watcher);
        if watcher.is_none() {
            let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok().map(Arc::new);
            let log = lock(&self.ledger).watch_with(inotify.clone())?;
            let ((stopped, stop), ledger) = (io::pipe()?, Arc::clone(&self.ledger));
            let watch = move || watch(&ledger, &log, inotify.as_deref(), &stopped);
            *watcher = Some((without_signals(|| std::thread::Builder::new().spawn(watch))?, stop));
        }
        Ok(())
    }

    /// Ends the log. Every later change is refused.
    pub fn finish(&self) -> Result<Summary, JournalError> {
        let bytes = self.close().map_err(JournalError::cannot("complete", &self.run.log()))?;
        self.run.summarise(false, Some(bytes))
    }

    /// Removes the run if it has recorded nothing, and says whether it did.
    pub fn discard_if_unused(&self) -> bool {
        lock(&self.watcher).is_none() && self.close().is_ok() && self.run.remove().is_ok()
    }

    fn close(&self) -> io::Result<u64> {
        if let Some((thread, mut stop)) = lock(&self.watcher).take()
            && stop.write_all(b".").is_ok()
        {
            drop(thread.join());
        }
        lock(&self.ledger).close()
    }
}

fn watch(ledger: &Mutex<Ledger>, log: &std::fs::File, inotify: Option<&OwnedFd>, stopped: &PipeReader) {
    let mut last_beat = Instant::now();
    let wait = |other: Option<&OwnedFd>, time: Duration| {
        let other = other.map(|fd| PollFd::new(fd, PollFlags::IN));
        let mut fds: Vec<_> = [PollFd::new(stopped, PollFlags::IN)].into_iter().chain(other).collect();
        let polled =
            rustix::io::retry_on_intr(|| rustix::event::poll(&mut fds, Timespec::try_from(time).ok().as_ref()));
        polled.is_ok() && fds.first().is_some_and(|stop| stop.revents().is_empty())
    };
    while wait(inotify, HEARTBEAT) {
        // A change that is under way looks at the closes itself.
        let is_busy = ledger.try_lock().map_or(true, |mut ledger| ledger.settle());
        if is_busy && last_beat.elapsed() >= HEARTBEAT {
            last_beat = Instant::now();
            // Without it, the last writes of a killed run are taken for someone else's, and kept.
            let _ = log.set_modified(std::time::SystemTime::now());
        }
        if !wait(None, BATCH) {
            return;
        }
    }
}
