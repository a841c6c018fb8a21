//! Compares the disk with what the run left.

use std::os::fd::{AsFd as _, BorrowedFd, OwnedFd};

use rustix::fs::{FileType, OFlags};
use rustix::io::Errno;
use sbxc_compiler::path::AbsPath;

use super::{Obstacle, Undo};
use crate::host::cause;
use crate::journal::files::{handle, handle_in, have_same_contents, open_to_read, reopen, set_mode};
use crate::journal::history::{NodeId, Original, ROOT, SlotId};
use crate::journal::log::Aspect;
use crate::journal::recorder::{Edit, Subject};
use crate::journal::saving::Saved;
use crate::journal::state::{State, link_target};

impl Undo<'_> {
    pub(super) fn survey(&mut self) {
        let mut pending = vec![(ROOT, AbsPath::root())];
        while let Some((directory, above)) = pending.pop() {
            let opened = handle(&above);
            for slot in self.history[directory].children.values().copied().collect::<Vec<_>>() {
                let path = above.join(&self.history[slot].name);
                match opened.as_ref().map_err(|errno| *errno).and_then(|it| look(it.as_fd(), path.name())) {
                    Ok(found) => pending.extend(self.compare(slot, &path, found).map(|node| (node, path))),
                    // An undo would have opened the directory.
                    Err(Errno::ACCESS) if self.recorder.is_none() => {}
                    Err(errno) => self.leave(slot, Obstacle::Failed(cause(errno))),
                }
            }
        }
    }

    /// Gives the directory that is there, if the history knows it.
    fn compare(&mut self, slot: SlotId, path: &AbsPath, found: Option<(OwnedFd, State)>) -> Option<NodeId> {
        let left = self.history[slot].after;
        let Some((file, state)) = found else {
            let node = left?;
            if self.history[slot].before.is_some() {
                self.leave(slot, Obstacle::RemovedSince);
            }
            self.history.set_after(slot, None);
            self.gone.insert(node);
            return None;
        };
        if state.kind().is_dir() {
            let known = left.filter(|node| self.is_same_directory(*node, slot, &state));
            let Some(node) = known.or_else(|| self.history.removed_directory(slot)) else {
                self.leave(slot, Obstacle::ChangedSince);
                return None;
            };
            self.gone.extend(left.filter(|left| *left != node));
            self.history.set_after(slot, Some(node));
            self.history[node].rebase_directory(state);
            self.make_accessible(node, path, file.as_fd(), &state);
            return Some(node);
        }
        let original = self.history[slot].before;
        match left.filter(|node| self.is_as_left(&self.history[*node], &state)) {
            Some(node) => {
                self.history[node].after = Some(state);
                if let Some(original) = original.filter(|it| self.stands_for(node, *it, file.as_fd(), &state)) {
                    self.history.set_after(slot, Some(original));
                    let original = &mut self.history[original];
                    (original.after, original.has_new_attributes) = (Some(state), true);
                }
            }
            // Someone has put it back already.
            None if original.is_some_and(|it| self.holds_original(it, file.as_fd(), &state)) => {
                self.foreign.extend([slot])
            }
            None => self.leave(slot, Obstacle::ChangedSince),
        }
        None
    }

    /// Marks a slot as someone else's, and reports it if there was something to put back.
    fn leave(&mut self, slot: SlotId, obstacle: Obstacle) {
        let (before, after) = (self.history[slot].before, self.history[slot].after);
        if self.selected.contains(&slot)
            && (before != after || after.is_some_and(|node| self.history[node].is_changed()))
        {
            self.report(slot, obstacle);
        }
        self.foreign.insert(slot);
    }

    /// Any directory will do, unless it is to be moved.
    fn is_same_directory(&self, node: NodeId, slot: SlotId, found: &State) -> bool {
        let is_it = |left: State| left.id == found.id || self.is_by_undo(found.id.1);
        let known = &self.history[node];
        known.is_directory()
            && (known.is_new || self.history[slot].before == Some(node) || known.after.is_none_or(is_it))
    }

    /// The command may have closed a directory to its own owner.
    fn make_accessible(&mut self, node: NodeId, path: &AbsPath, file: BorrowedFd<'_>, state: &State) {
        let was_open =
            self.history[node].before.as_ref().is_none_or(|it| it.state.mode & libc::S_IRWXU == libc::S_IRWXU);
        let is_needed = self.history[node].is_new
            || self.history[node].is_changed()
            || (was_open && self.history[node].before.is_some());
        if let Some(recorder) = self.recorder.filter(|_| is_needed && state.mode & libc::S_IRWXU != libc::S_IRWXU) {
            let edit = Edit::Modify(Subject { file, path: Some(path.clone()) }, Aspect::Status);
            // If it stays closed, what lies in it is reported.
            if recorder.record(edit, || set_mode(file, state.mode | libc::S_IRWXU)).is_ok() {
                self.opened.insert(node, state.mode);
            }
        }
    }

    /// Whether `node` is what an earlier undo has made of `original`.
    fn stands_for(&self, node: NodeId, original: NodeId, file: BorrowedFd<'_>, found: &State) -> bool {
        let history = &self.history;
        if node == original || !history[node].is_from_undo {
            return false;
        } else if self.names_of(original).next().is_some() {
            return history[original].after.is_some_and(|it| it.id == found.id);
        }
        if history[original].before.as_ref().is_some_and(|it| it.state.id == found.id) {
            return true;
        }
        let link = history[original].before.as_ref().and_then(|it| it.saved.as_ref()?.link());
        let is_shared = link.is_some_and(|link| State::of(link.as_fd()).is_ok_and(|it| it.links > 1));
        !is_shared
            && history[node].slots_after.iter().all(|name| history[*name].before == Some(original))
            && self.holds_original(original, file, found)
    }

    pub(super) fn holds_original(&self, node: NodeId, file: BorrowedFd<'_>, found: &State) -> bool {
        let Some(Original { state, details, saved }) = &self.history[node].before else { return false };
        let compare =
            |saved: OwnedFd| have_same_contents(open_to_read(saved.as_fd())?, reopen(file, OFlags::RDONLY)?.into());
        state.kind() == found.kind()
            && match found.kind() {
                FileType::RegularFile => {
                    saved.as_ref().and_then(Saved::contents).is_some_and(|it| compare(it).unwrap_or(false))
                }
                FileType::Symlink => link_target(file).ok() == details.target,
                _ => true,
            }
    }
}

pub(super) fn look(directory: BorrowedFd<'_>, name: &[u8]) -> Result<Option<(OwnedFd, State)>, Errno> {
    handle_in(directory, name)?.map(|file| State::of(file.as_fd()).map(|state| (file, state))).transpose()
}
