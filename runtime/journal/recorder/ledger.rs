//! What a recorder knows of the files that its run has touched, and the steps of recording one change.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd as _, BorrowedFd, OwnedFd};
use std::path::Path;
use std::sync::Arc;

use rustix::fs::OFlags;
use rustix::io::Errno;
use sbxc_compiler::path::AbsPath;

use super::{Edit, Name, RecordError};
use crate::event::JournalGap;
use crate::journal::files::{handle_in, reopen};
use crate::journal::log::{After, Aspect, Before, Entry, LogWriter, Met, Number, Record};
use crate::journal::saving::{MAX_BYTES, Saved};
use crate::journal::state::{Details, FileId, State, Time};
use crate::journal::writers::{Closed, Writers};

/// About a million changes.
const MAX_LOG_BYTES: u64 = 1 << 30;

pub(super) struct Ledger {
    log: LogWriter,
    run: Arc<Path>,
    /// An undo must be able to take back all of a run that reached a limit.
    is_undo: bool,
    numbers: HashMap<FileId, Number>,
    known: HashMap<Number, Known>,
    next: Number,
    writers: Writers,
    saved_bytes: u64,
    is_closed: bool,
}

struct Known {
    /// As the run left it.
    state: State,
    /// The run made it, so nothing of it needs saving.
    is_new: bool,
    is_linked: bool,
    is_copied: bool,
}

/// A name as it is before the change.
struct Found<'a> {
    name: Name<'a>,
    file: Option<OwnedFd>,
    /// Whether the change takes that name from the file, and gives it no other.
    is_lost: bool,
}

impl Ledger {
    pub fn new(log: LogWriter, run: &Path, is_undo: bool) -> Self {
        let (numbers, known, writers) = (HashMap::new(), HashMap::new(), Writers::new(None));
        Self { log, run: run.into(), is_undo, numbers, known, next: 0, writers, saved_bytes: 0, is_closed: false }
    }

    /// Gives the log, for the heartbeat.
    pub fn watch_with(&mut self, inotify: Option<Arc<OwnedFd>>) -> io::Result<File> {
        self.writers = Writers::new(inotify);
        self.log.file.try_clone()
    }

    pub fn record<T>(
        &mut self,
        edit: Edit<'_>,
        call: impl FnOnce() -> Result<T, Errno>,
        written: impl Fn(&T) -> Option<BorrowedFd<'_>>,
    ) -> Result<T, RecordError> {
        let (names, subject) = match edit {
            Edit::Create(name) => (vec![vacant(name)?], None),
            Edit::CreateUnnamed => (Vec::new(), None),
            Edit::Remove(name, other) => (vec![occupied(name, other.is_none())?], other.map(|it| (it, Aspect::Status))),
            Edit::Rename(from, to, replaces) => (vec![occupied(from, false)?, look(to, replaces)?], None),
            Edit::Link(subject, name) => (vec![vacant(name)?], Some((subject, Aspect::Status))),
            Edit::Modify(subject, aspect) => (Vec::new(), Some((subject, aspect))),
        };
        self.note_closes(false);
        self.check_room()?;

        let (mut before, mut touched, mut lost) = (Before::default(), Vec::new(), Vec::new());
        // Once a file has been met, the log must say so, whatever becomes of the change.
        let mut describe = || {
            for Found { name, file, is_lost } in &names {
                let directory = self.meet(name.directory, &mut before)?;
                touched.push((directory, name.directory));
                let file =
                    file.as_ref().map(|file| Ok::<_, Errno>((self.meet(file.as_fd(), &mut before)?, file.as_fd())));
                let file = file.transpose()?;
                touched.extend(file);
                lost.extend(file.filter(|_| *is_lost).map(|(number, file)| (number, file, &name.path)));
                let (path, directory) = (name.path.clone(), Some(directory));
                before.entries.push(Entry { path, directory, file: file.map(|(number, _)| number) });
            }
            if let Some((subject, aspect)) = &subject {
                let state = State::of(subject.file)?;
                if state.links > 0 || self.numbers.contains_key(&state.id) {
                    let number = self.meet(subject.file, &mut before)?;
                    touched.push((number, subject.file));
                    let entry = |path| Entry { path, directory: None, file: Some(number) };
                    before.entries.extend(subject.path.clone().map(entry));
                    before.subject = Some((number, *aspect));
                }
            }
            Ok::<_, Errno>(())
        };
        let described = describe().map_err(RecordError::Failed);
        let rewritten = before.subject.filter(|(_, aspect)| *aspect == Aspect::Contents).zip(subject.as_ref());
        let logged_names = before.entries.iter().filter(|entry| entry.directory.is_some()).count();
        self.log.push(&Record::Before(before));

        let mut linked = None;
        let result = described.and_then(|()| {
            self.log.flush().map_err(JournalGap::from)?;
            if let Some(((number, _), (subject, _))) = rewritten {
                self.copy(number, subject.file)?;
            }
            for (number, file, path) in lost {
                linked = self.keep(number, file, path)?.then_some(number);
            }
            Ok(call()?)
        });
        // A rename onto another name of the same file succeeds, and does nothing.
        let is_at = |Found { name, .. }: &Found<'_>, number| {
            let found = handle_in(name.directory, name.path.name()).ok().flatten();
            found.and_then(|it| State::of(it.as_fd()).ok()).is_some_and(|it| self.numbers.get(&it.id) == Some(&number))
        };
        if let Some(number) = linked.filter(|it| result.is_err() || names.get(1).is_some_and(|to| is_at(to, *it))) {
            self.saved(number).remove_link();
            self.known.entry(number).and_modify(|known| known.is_linked = false);
        }

        let mut after = After::default();
        // First, as on overlayfs a file has a new birth once it has been changed.
        touched.into_iter().for_each(|(number, file)| self.refresh(number, file, &mut after));
        for Found { name, .. } in names.iter().take(logged_names) {
            let file = handle_in(name.directory, name.path.name()).ok().flatten();
            let number = file.and_then(|file| self.identify(file.as_fd(), &mut after));
            after.left.push(number);
        }
        if let Some(file) = result.as_ref().ok().and_then(written)
            && let Some(number) = self.identify(file, &mut after)
            && let Ok(handle) = reopen(file, OFlags::PATH)
        {
            self.writers.add(number, handle);
        }
        after.open = after.states.iter().map(|(number, _)| *number).filter(|it| self.writers.contains(*it)).collect();
        self.log.push(&Record::After(after));
        // If the disk does not take it, the next change is refused.
        let _ = self.log.flush();
        result
    }

    fn check_room(&mut self) -> Result<(), JournalGap> {
        if self.is_closed {
            return Err(JournalGap::Closed);
        } else if self.log.bytes > MAX_LOG_BYTES && !self.is_undo {
            return Err(JournalGap::TooManyChanges);
        }
        Ok(self.log.flush()?)
    }

    /// The number of a file that is about to be changed.
    fn meet(&mut self, file: BorrowedFd<'_>, before: &mut Before) -> Result<Number, Errno> {
        let state = State::of(file)?;
        let known = self.numbers.get(&state.id).and_then(|number| Some((*number, self.known.get_mut(number)?)));
        match known {
            Some((number, known)) if known.state.is_unchanged(&state) || self.writers.contains(number) => Ok(number),
            Some((number, known)) if state.kind().is_dir() && known.state.kind().is_dir() => {
                known.state = state;
                before.met.push(Met { file: number, state, details: Details::default() });
                Ok(number)
            }
            // What someone else has changed is saved anew, so an undo goes back to their version.
            _ => {
                let details = Details::of(file, &state)?;
                // A file that is closed to its owner had to be opened for that, which changed its `ctime`.
                let number = self.add(if state.mode & libc::S_IRUSR == 0 { State::of(file)? } else { state }, false);
                before.met.push(Met { file: number, state, details });
                Ok(number)
            }
        }
    }

    fn add(&mut self, state: State, is_new: bool) -> Number {
        self.next += 1;
        self.numbers.insert(state.id, self.next);
        self.known.insert(self.next, Known { state, is_new, is_linked: false, is_copied: false });
        self.next
    }

    /// The number of a file that a change has left somewhere.
    fn identify(&mut self, file: BorrowedFd<'_>, after: &mut After) -> Option<Number> {
        let state = State::of(file).ok()?;
        self.numbers.get(&state.id).copied().or_else(|| {
            let number = self.add(state, true);
            after.states.push((number, state));
            Some(number)
        })
    }

    fn refresh(&mut self, number: Number, file: BorrowedFd<'_>, after: &mut After) {
        let (Some(known), Ok(state)) = (self.known.get_mut(&number), State::of(file)) else { return };
        if after.states.iter().any(|(done, _)| *done == number) {
            return;
        }
        self.numbers.remove(&std::mem::replace(&mut known.state, state).id);
        after.states.push((number, state));
        // The next file may get its inode, and within one tick the same birth.
        if state.links == 0 && !self.writers.contains(number) {
            self.known.remove(&number);
        } else {
            self.numbers.insert(state.id, number);
        }
    }

    fn saved(&self, file: Number) -> Saved {
        Saved { run: Arc::clone(&self.run), file }
    }

    /// The file, if it was there before the run and is no directory.
    fn original(&mut self, number: Number) -> Option<&mut Known> {
        self.known.get_mut(&number).filter(|known| !known.is_new && !known.state.kind().is_dir())
    }

    fn reserve(&self, size: u64) -> Result<(), JournalGap> {
        let fits = self.is_undo || self.saved_bytes.saturating_add(size) <= MAX_BYTES;
        if fits { Ok(()) } else { Err(JournalGap::TooLarge { gibibytes: MAX_BYTES >> 30 }) }
    }

    fn copy(&mut self, number: Number, file: BorrowedFd<'_>) -> Result<(), JournalGap> {
        let Some(size) =
            self.original(number).filter(|it| !it.is_copied && it.state.kind().is_file()).map(|it| it.state.size)
        else {
            return Ok(());
        };
        self.reserve(size)?;
        self.saved(number).make_copy(file, size)?;
        self.saved_bytes += size;
        self.known.entry(number).and_modify(|known| known.is_copied = true);
        Ok(())
    }

    /// Saves a file that is about to lose a name, and says whether it made a link.
    fn keep(&mut self, number: Number, file: BorrowedFd<'_>, path: &AbsPath) -> Result<bool, JournalGap> {
        let Some(&mut Known { is_linked: false, is_copied, .. }) = self.original(number) else { return Ok(false) };
        let state = State::of(file)?;
        // Only a link can make a name of the same file again.
        if (is_copied || !state.kind().is_file()) && state.links == 1 {
            return Ok(false);
        }
        let size = if is_copied { 0 } else { state.size };
        self.reserve(size)?;
        if !self.saved(number).make_link(path, &state) {
            return self.copy(number, file).map(|()| false);
        }
        self.saved_bytes += size;
        self.known.entry(number).and_modify(|known| known.is_linked = true);
        Ok(true)
    }

    fn note_closes(&mut self, all: bool) {
        let mut after = After::default();
        for Closed { file, handle, has_other_writer } in self.writers.take_closed(all) {
            match self.known.get(&file) {
                // It then differs from what the log says, and so is kept.
                Some(known) if has_other_writer => after.states.push((file, known.state)),
                _ => self.refresh(file, handle.as_fd(), &mut after),
            }
        }
        if !after.states.is_empty() {
            self.log.push(&Record::After(after));
        }
    }

    /// Logs the files that have been closed, and says whether files may change with nothing being logged.
    pub fn settle(&mut self) -> bool {
        self.note_closes(false);
        self.log.flush().is_err() || self.is_undo || !self.writers.is_empty()
    }

    /// Gives the room that the run takes up.
    pub fn close(&mut self) -> io::Result<u64> {
        if !std::mem::replace(&mut self.is_closed, true) {
            self.note_closes(true);
            self.log.push(&Record::End(Time::now()));
        }
        self.log.flush().map(|()| self.log.bytes + self.saved_bytes)
    }
}

fn look(name: Name<'_>, is_lost: bool) -> Result<Found<'_>, Errno> {
    Ok(Found { file: handle_in(name.directory, name.path.name())?, name, is_lost })
}

/// Programs try many a call that must fail, and those need no record.
fn vacant(name: Name<'_>) -> Result<Found<'_>, Errno> {
    Some(look(name, false)?).filter(|found| found.file.is_none()).ok_or(Errno::EXIST)
}

fn occupied(name: Name<'_>, is_lost: bool) -> Result<Found<'_>, Errno> {
    Some(look(name, is_lost)?).filter(|found| found.file.is_some()).ok_or(Errno::NOENT)
}
