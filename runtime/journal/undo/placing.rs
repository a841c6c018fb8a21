//! Gives each slot the file that it had: by removing, moving, linking, or making the file again.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd as _, OwnedFd};

use rustix::fs::{AtFlags, CWD, FileType, Mode, OFlags, RenameFlags};
use rustix::io::Errno;
use sbxc_compiler::path::AbsPath;

use super::{Obstacle, Undo};
use crate::host::cause;
use crate::journal::files::{alias, handle, open_to_read};
use crate::journal::history::{NodeId, Original, Side, SlotId};
use crate::journal::recorder::{Edit, Name, RecordError, Recorder, Subject};
use crate::journal::saving::Saved;
use crate::journal::state::State;

impl From<Errno> for Obstacle {
    fn from(errno: Errno) -> Self {
        Self::Failed(cause(errno))
    }
}

impl From<io::Error> for Obstacle {
    fn from(error: io::Error) -> Self {
        Self::Failed(cause(error))
    }
}

impl From<RecordError> for Obstacle {
    fn from(error: RecordError) -> Self {
        Self::Failed(error.to_string())
    }
}

/// A slot on the disk.
struct Place {
    directory: OwnedFd,
    path: AbsPath,
}

impl Place {
    fn at(path: AbsPath) -> Result<Self, Errno> {
        Ok(Self { directory: handle(&path.parent().ok_or(Errno::INVAL)?)?, path })
    }

    fn name(&self) -> Name<'_> {
        Name { directory: self.directory.as_fd(), path: self.path.clone() }
    }
}

impl Undo<'_> {
    pub(super) fn place_all(&mut self, recorder: &Recorder) {
        let in_order = |side| self.history.walk(side).into_iter().map(|(slot, _)| slot).collect::<Vec<_>>();
        let (mut to_empty, mut to_fill) = (in_order(Side::After), in_order(Side::Before));
        to_empty.reverse();
        let mut parked = Vec::new();
        loop {
            to_empty.retain(|slot| self.pending.contains(slot) && self.history[*slot].after.is_some());
            to_fill.retain(|slot| self.pending.contains(slot) && self.history[*slot].before.is_some());
            let mut has_moved_on = false;
            for &slot in &to_empty {
                has_moved_on |= self.attempt(slot, |this| this.empty(slot, recorder));
            }
            for &slot in &to_fill {
                has_moved_on |= self.attempt(slot, |this| this.fill(slot, recorder));
            }
            if !has_moved_on
                && !to_fill.iter().any(|&slot| self.attempt(slot, |this| this.park(slot, &mut parked, recorder)))
            {
                break;
            }
        }
        let is_unfinished = |slot: &SlotId| self.history[*slot].before != self.history[*slot].after;
        let unfinished: Vec<_> = self.pending.iter().copied().filter(is_unfinished).collect();
        // What lies in a directory that is missing needs no line of its own.
        let unfinished = unfinished.into_iter().filter(|slot| self.history.lineage(*slot, Side::After).is_some());
        unfinished.collect::<Vec<_>>().into_iter().for_each(|slot| self.report(slot, Obstacle::Blocked));
    }

    /// `step` says whether it could do anything yet.
    fn attempt(&mut self, slot: SlotId, step: impl FnOnce(&mut Self) -> Result<bool, Obstacle>) -> bool {
        if !self.pending.contains(&slot) {
            return false;
        }
        let result = step(self);
        if result.is_err() || self.history[slot].before == self.history[slot].after {
            self.pending.remove(&slot);
        }
        result.map_err(|obstacle| self.report(slot, obstacle)).unwrap_or(false)
    }

    /// Opens a file, and makes sure that no one has changed it while this undo was at work.
    pub(super) fn take(&mut self, node: NodeId, path: &AbsPath) -> Result<(OwnedFd, State), Obstacle> {
        let file = handle(path)?;
        let (state, known) = (State::of(file.as_fd())?, &self.history[node]);
        let is_it = match known.is_directory() || self.touched.contains(&node) {
            true => known.after.is_none_or(|left| left.kind() == state.kind()),
            false => self.is_as_left(known, &state),
        };
        if !is_it {
            return Err(Obstacle::ChangedSince);
        }
        self.touched.insert(node);
        Ok((file, state))
    }

    fn empty(&mut self, slot: SlotId, recorder: &Recorder) -> Result<bool, Obstacle> {
        let (Some(id), Some(path)) = (self.history[slot].after, self.history.path(slot, Side::After)) else {
            return Ok(false);
        };
        let (node, other) = (&self.history[id], self.names_of(id).find(|(name, _)| *name != slot));
        let is_needed = node.had_slot_before && (other.is_none() || node.is_directory());
        if is_needed || node.children.values().any(|inner| self.history[*inner].after.is_some()) {
            return Ok(false);
        }
        let flags = if node.is_directory() { AtFlags::REMOVEDIR } else { AtFlags::empty() };
        // It lives on under a name that the log does not know.
        if other.is_none() && self.needs_repair(id) {
            self.repair(id, &path, recorder)?;
        }
        let ((file, _), place) = (self.take(id, &path)?, Place::at(path)?);
        let other = other.map(|(_, path)| Subject { file: file.as_fd(), path: Some(path) });
        let remove = || rustix::fs::unlinkat(&place.directory, place.path.name(), flags);
        recorder.record(Edit::Remove(place.name(), other), remove)?;
        self.history.set_after(slot, None);
        Ok(true)
    }

    fn fill(&mut self, slot: SlotId, recorder: &Recorder) -> Result<bool, Obstacle> {
        let (Some(node), None) = (self.history[slot].before, self.history[slot].after) else { return Ok(false) };
        let Some(path) = self.history.path(slot, Side::After) else { return Ok(false) };
        match self.names_of(node).max_by_key(|(name, _)| self.pending.contains(name)) {
            Some((_, from)) if path.is_within(&from) => return Ok(false),
            Some((name, from)) if self.pending.contains(&name) => self.relocate(node, (name, from), path, recorder)?,
            // It could not be moved.
            Some(_) if self.history[node].is_directory() => return Ok(false),
            Some((_, from)) => {
                let (file, _) = self.take(node, &from)?;
                link(Subject { file: file.as_fd(), path: Some(from) }, &Place::at(path)?, recorder)?;
            }
            None => self.make(node, &Place::at(path)?, recorder)?,
        }
        self.history.set_after(slot, Some(node));
        Ok(true)
    }

    fn relocate(
        &mut self,
        node: NodeId,
        (slot, from): (SlotId, AbsPath),
        to: AbsPath,
        recorder: &Recorder,
    ) -> Result<(), Obstacle> {
        self.take(node, &from)?;
        let (from, to) = (Place::at(from)?, Place::at(to)?);
        let rename =
            |flags| rustix::fs::renameat_with(&from.directory, from.path.name(), &to.directory, to.path.name(), flags);
        // NFS has no such flag. The survey found the name free.
        let call = || {
            rename(RenameFlags::NOREPLACE)
                .or_else(|errno| if errno == Errno::INVAL { rename(RenameFlags::empty()) } else { Err(errno) })
        };
        recorder.record(Edit::Rename(from.name(), to.name(), true), call)?;
        self.history.set_after(slot, None);
        Ok(())
    }

    /// Where files wait for each other's places, this moves the one that `slot` waits for out of the way.
    fn park(&mut self, slot: SlotId, parked: &mut Vec<NodeId>, recorder: &Recorder) -> Result<bool, Obstacle> {
        let Some(node) = self.history[slot].before.filter(|node| !parked.contains(node)) else { return Ok(false) };
        let Some((name, from)) = self.names_of(node).find(|(name, _)| self.pending.contains(name)) else {
            return Ok(false);
        };
        let mut above = self.history.lineage(slot, Side::Before).unwrap_or_default().into_iter();
        let is_clear = |it: &SlotId| self.history.path(*it, Side::After).is_some_and(|path| !path.is_beneath(&from));
        let Some(beside) = above.find(is_clear) else { return Ok(false) };
        let temporary = format!(".sbxc-undo-{}-{}", recorder.run.id, parked.len());
        let parking = self.history.slot(self.history[beside].directory, temporary.as_bytes());
        let to = self.history.path(parking, Side::After).ok_or(Errno::NOENT)?;
        self.relocate(node, (name, from), to, recorder)?;
        self.history.set_after(parking, Some(node));
        self.pending.insert(parking);
        parked.push(node);
        Ok(true)
    }

    fn make(&mut self, id: NodeId, place: &Place, recorder: &Recorder) -> Result<(), Obstacle> {
        let node = &self.history[id];
        let original = node.before.as_ref().ok_or(Obstacle::NotSaved)?;
        // If it has a name that the run never touched, it must be that file again.
        let saved = original.saved.as_ref();
        let shared = saved
            .and_then(Saved::link)
            .and_then(|link| Some((State::of(link.as_fd()).ok().filter(|it| it.links > 1)?, link)));
        let shared = shared.map(|(state, link)| (self.is_as_left(node, &state), link));
        let needs_repair = match shared.filter(|(is_as_left, _)| *is_as_left || saved.and_then(Saved::copy).is_none()) {
            Some((is_as_left, file)) => {
                link(Subject { file: file.as_fd(), path: None }, place, recorder).map(|()| is_as_left)?
            }
            None => {
                create(original, place, recorder)?;
                self.history[id].is_rewritten = false;
                true
            }
        };
        self.touched.insert(id);
        self.history[id].has_new_attributes = true;
        self.damaged.extend(needs_repair.then_some(id));
        Ok(())
    }
}

/// It is private until its mode is put back.
fn create(Original { state, details, saved }: &Original, place: &Place, recorder: &Recorder) -> Result<(), Obstacle> {
    let (directory, name, edit) = (&place.directory, place.path.name(), Edit::Create(place.name()));
    let private = Mode::RUSR | Mode::WUSR;
    match (state.kind(), &details.target) {
        (FileType::Directory, _) => recorder.record(edit, || rustix::fs::mkdirat(directory, name, Mode::RWXU))?,
        (_, Some(target)) => recorder.record(edit, || rustix::fs::symlinkat(&**target, directory, name))?,
        (FileType::RegularFile, _) => {
            let mut contents =
                open_to_read(saved.as_ref().and_then(Saved::contents).ok_or(Obstacle::NotSaved)?.as_fd())?;
            let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
            let file = recorder.record_open(edit, || rustix::fs::openat(directory, name, flags, private))?;
            io::copy(&mut contents, &mut File::from(file))?;
        }
        (kind, None) => {
            let device = details.device.unwrap_or_default();
            recorder.record(edit, || rustix::fs::mknodat(directory, name, kind, private, device))?;
        }
    }
    Ok(())
}

fn link(subject: Subject<'_>, place: &Place, recorder: &Recorder) -> Result<(), RecordError> {
    let source = alias(subject.file);
    let link = || rustix::fs::linkat(CWD, &source, &place.directory, place.path.name(), AtFlags::SYMLINK_FOLLOW);
    recorder.record(Edit::Link(subject, place.name()), link)
}
