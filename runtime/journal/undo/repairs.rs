//! Gives each file, once it is in its place, the contents, owner, attributes, mode and times that it had.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd as _, BorrowedFd};

use rustix::fs::{AtFlags, CWD, FileType, Gid, OFlags, Timestamps, Uid, XattrFlags};
use rustix::io::Errno;
use sbxc_compiler::path::AbsPath;

use super::{Obstacle, Undo};
use crate::journal::files::{alias, handle, open_to_read, reopen, set_mode};
use crate::journal::history::{NodeId, Original, Side};
use crate::journal::log::Aspect;
use crate::journal::recorder::{Edit, Recorder, Subject};
use crate::journal::state::{Attributes, State, attributes};

impl Undo<'_> {
    /// Whether a file that has a name differs from what it was. A directory's time does not count.
    pub(super) fn needs_repair(&self, id: NodeId) -> bool {
        let node = &self.history[id];
        let (Some(original), Some(now), true) = (&node.before, &node.after, node.is_changed()) else { return false };
        let was = &original.state;
        let is_alike =
            if node.is_directory() { (was.mode, was.owner) == (now.mode, now.owner) } else { was.looks_like(now) };
        let Some(file) = self.names_of(id).next().and_then(|(_, path)| handle(&path).ok()).filter(|_| is_alike) else {
            return true;
        };
        let has_contents = !node.is_rewritten || self.holds_original(id, file.as_fd(), now);
        !has_contents || (node.has_new_attributes && lost_attributes(original, file.as_fd()).is_some())
    }

    pub(super) fn repair_all(&mut self, recorder: &Recorder) {
        // What lies in a directory comes first, since its mode may close it.
        for (slot, path) in self.history.walk(Side::After).into_iter().rev() {
            let Some(node) = self.history[slot].after.filter(|_| !self.foreign.contains(&slot)) else { continue };
            let is_back = self.history[slot].before == Some(node) && self.selected.contains(&slot);
            let result = match (self.damaged.remove(&node), self.opened.get(&node).copied()) {
                (true, _) => self.repair(node, &path, recorder),
                (false, _) if is_back && self.history[node].is_directory() => self.repair(node, &path, recorder),
                (false, Some(mode)) => self.close_again(node, &path, mode, recorder),
                (false, None) => Ok(()),
            };
            if let Err(obstacle) = result {
                self.kept.insert(path, obstacle);
            }
        }
        // The journal's own name for a file would count among its links.
        for node in self.history.nodes() {
            let saved = self.history[node].before.as_ref().and_then(|original| original.saved.as_ref());
            let is_back = || self.history[node].slots_before.iter().all(|home| self.history[*home].after == Some(node));
            let is_shared = |link: std::os::fd::OwnedFd| State::of(link.as_fd()).is_ok_and(|state| state.links > 1);
            if let Some(saved) = saved
                .filter(|saved| self.history[node].had_slot_before && is_back() && saved.link().is_some_and(is_shared))
            {
                saved.remove_link();
            }
        }
    }

    fn close_again(&mut self, node: NodeId, path: &AbsPath, mode: u32, recorder: &Recorder) -> Result<(), Obstacle> {
        let (file, _) = self.take(node, path)?;
        let edit = Edit::Modify(Subject { file: file.as_fd(), path: Some(path.clone()) }, Aspect::Status);
        Ok(recorder.record(edit, || set_mode(file.as_fd(), mode))?)
    }

    pub(super) fn repair(&mut self, id: NodeId, path: &AbsPath, recorder: &Recorder) -> Result<(), Obstacle> {
        if self.history[id].before.is_none() {
            return Ok(());
        }
        let (file, now) = self.take(id, path)?;
        let (file, node) = (file.as_fd(), &self.history[id]);
        let original @ Original { state: was, details, saved } = node.before.as_ref().ok_or(Obstacle::NotSaved)?;
        let edit = |aspect| Edit::Modify(Subject { file, path: Some(path.clone()) }, aspect);
        let copy = saved
            .as_ref()
            .and_then(|saved| saved.copy())
            .filter(|_| node.is_rewritten && !self.holds_original(id, file, &now));
        let is_closed = now.mode & 0o600 != 0o600 && now.kind() != FileType::Symlink;
        if is_closed && (copy.is_some() || node.has_new_attributes) {
            // If that is not for this user to do, the next step says so.
            let _ = recorder.record(edit(Aspect::Status), || set_mode(file, now.mode | 0o600));
        }
        if let Some(copy) = copy {
            let mut contents = open_to_read(copy.as_fd())?;
            let opened =
                recorder.record_open(edit(Aspect::Contents), || reopen(file, OFlags::WRONLY | OFlags::TRUNC))?;
            io::copy(&mut contents, &mut File::from(opened))?;
        }
        if let Some((wanted, found)) = node.has_new_attributes.then(|| lost_attributes(original, file)).flatten() {
            recorder.record(edit(Aspect::ExtendedAttributes), || set_attributes(file, &wanted, &found))?;
        }
        let now = State::of(file)?;
        if (now.mode, now.owner, now.mtime) != (was.mode, was.owner, was.mtime) {
            let times = Timestamps { last_access: details.atime.into(), last_modification: was.mtime.into() };
            recorder.record(edit(Aspect::Status), || set_status(file, was, &now, &times))?;
        }
        Ok(())
    }
}

/// The extended attributes that it had and those that it has, if they differ.
fn lost_attributes(original: &Original, file: BorrowedFd<'_>) -> Option<(Attributes, Attributes)> {
    let wanted = Attributes::from_iter(original.details.attributes.clone()?);
    let found = attributes(file).ok();
    (found.as_ref() != Some(&wanted)).then(|| (wanted, found.unwrap_or_default()))
}

fn set_attributes(file: BorrowedFd<'_>, wanted: &Attributes, found: &Attributes) -> Result<(), Errno> {
    let path = alias(file);
    found
        .keys()
        .filter(|name| !wanted.contains_key(name))
        .try_for_each(|name| rustix::fs::removexattr(&path, &**name))?;
    // An ACL sorts first, and can take away the right to set the others.
    wanted.iter().rev().try_for_each(|(name, value)| rustix::fs::setxattr(&path, &**name, value, XattrFlags::empty()))
}

fn set_status(file: BorrowedFd<'_>, was: &State, now: &State, times: &Timestamps) -> Result<(), Errno> {
    let mut mode = was.mode;
    if now.owner != was.owner {
        let (user, group) = (Uid::from_raw(was.owner.0), Gid::from_raw(was.owner.1));
        match rustix::fs::chownat(file, c"", Some(user), Some(group), AtFlags::EMPTY_PATH) {
            // Another user's file comes back as this one's, and so must not run with an owner's rights.
            Err(Errno::PERM | Errno::INVAL) => mode &= !(libc::S_ISUID | libc::S_ISGID),
            other => other?,
        }
    }
    if was.kind() != FileType::Symlink && (mode != now.mode || now.owner != was.owner) {
        set_mode(file, mode)?;
    }
    match rustix::fs::utimensat(CWD, alias(file), times, AtFlags::empty()) {
        // Only its owner can set them, and the run may have changed a file that is only writable.
        Err(Errno::PERM) => Ok(()),
        other => other,
    }
}
