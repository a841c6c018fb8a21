//! Decides which slots can get back what they had, with no loss to what must stay.

use std::collections::HashSet;
use std::os::fd::AsFd as _;

use rustix::fs::{Dir, OFlags};
use rustix::io::Errno;
use sbxc_compiler::path::AbsPath;

use super::survey::look;
use super::{Obstacle, Undo};
use crate::journal::files::{handle, reopen};
use crate::journal::history::{History, NodeId, ROOT, Side, SlotId};
use crate::journal::saving::Saved;
use crate::journal::state::State;

/// The slots within `paths` on either side, with the other end of each move, and the directories that they need.
pub(super) fn select(history: &History, paths: &[AbsPath]) -> HashSet<SlotId> {
    if paths.is_empty() {
        return history.slots().collect();
    }
    let all = [Side::Before, Side::After].into_iter().flat_map(|side| history.walk(side));
    let mut pending: Vec<_> =
        all.filter(|(_, path)| paths.iter().any(|it| path.is_within(it))).map(|it| it.0).collect();
    let mut selected = HashSet::new();
    while let Some(slot) = pending.pop() {
        if !selected.insert(slot) || history[slot].before == history[slot].after {
            continue;
        }
        let is_changed = |slot: &&SlotId| history[**slot].before != history[**slot].after;
        for node in [history[slot].before, history[slot].after].into_iter().flatten().map(|node| &history[node]) {
            let (left, reached) =
                (node.slots_before.iter().filter(is_changed), node.slots_after.iter().filter(is_changed));
            if left.clone().next().and(reached.clone().next()).is_some() {
                pending.extend(left.chain(reached));
            }
        }
        let directory = &history[history[slot].directory];
        pending.extend(directory.slots_before.iter().filter(|_| directory.slots_after.is_empty()));
        // A directory that is in the way has to be emptied.
        let made = history[slot].after.map(|node| &history[node]).filter(|node| node.is_new);
        pending.extend(made.into_iter().flat_map(|node| node.children.values()));
    }
    selected
}

impl Undo<'_> {
    pub(super) fn plan(&mut self) {
        let slots: Vec<_> = self.history.slots().filter(|it| self.selected.contains(it)).collect();
        for &slot in &slots {
            if self.foreign.contains(&slot) {
                continue;
            } else if self.history[slot].is_rebased {
                self.report(slot, Obstacle::ChangedDuring);
            }
            let (before, after) = (self.history[slot].before, self.history[slot].after);
            let is_live = self.history.lineage(slot, Side::After).is_some();
            if before != after
                && (before.is_some() || is_live)
                && !after.is_some_and(|it| self.holds_others_work(it, slot))
            {
                self.pending.insert(slot);
            }
        }
        // Leaving one slot alone can hold up others, above it and beneath it.
        let mut count = usize::MAX;
        while std::mem::replace(&mut count, self.pending.len()) != self.pending.len() {
            for &slot in slots.iter().chain(slots.iter().rev()) {
                if self.pending.contains(&slot) && !(self.can_be_emptied(slot) && self.can_be_filled(slot)) {
                    self.pending.remove(&slot);
                }
            }
        }
        for &slot in slots.iter().filter(|slot| !self.foreign.contains(slot)) {
            let stays = self.history[slot].before == self.history[slot].after || self.pending.contains(&slot);
            let node = self.history[slot].before.filter(|node| stays && self.names_of(*node).next().is_some());
            self.damaged.extend(node.filter(|node| self.needs_repair(*node)));
        }
    }

    /// Names what someone else has put into a directory that is to be removed, or changed in one that is to be moved.
    fn holds_others_work(&mut self, top: NodeId, slot: SlotId) -> bool {
        let path = self.history.path(slot, Side::After).filter(|_| self.history[top].is_directory());
        let (since, mut found) = (
            (!self.history[top].is_new).then(|| self.history[top].moved.unwrap_or_default().max(self.started)),
            Vec::new(),
        );
        let mut pending = Vec::from_iter(path.map(|path| (Some(top), path)));
        while let Some((directory, above)) = pending.pop() {
            // What cannot be listed cannot be removed either, and moves along as it is.
            for (name, state) in list(&above).unwrap_or_default() {
                let known = directory.and_then(|node| self.history[node].children.get(&name).copied());
                let (path, node) = (above.join(&name), known.and_then(|slot| self.history[slot].after));
                let is_others = match (known, since) {
                    (Some(slot), _) => self.foreign.contains(&slot),
                    // The run may have changed it under another name.
                    (None, Some(since)) => {
                        state.ctime > self.stamps.get(&state.id.0).map_or(since, |last| since.max(*last))
                            && !self.explains_ctime(&state)
                    }
                    (None, None) => true,
                };
                if is_others {
                    found.push(path);
                } else if state.kind().is_dir() && since.is_some() {
                    pending.push((node, path));
                }
            }
        }
        let holds_any = !found.is_empty();
        for path in found {
            let obstacle = if since.is_some() { Obstacle::InMovedDirectory } else { Obstacle::InNewDirectory };
            self.kept.entry(path).or_insert(obstacle);
        }
        holds_any
    }

    fn can_be_emptied(&mut self, slot: SlotId) -> bool {
        let Some(id) = self.history[slot].after else { return true };
        let node = &self.history[id];
        if node.had_slot_before {
            let is_open = |home: &SlotId| {
                self.pending.contains(home) || (self.history[*home].after == Some(id) && !self.foreign.contains(home))
            };
            let has_place = node.slots_before.iter().any(is_open);
            if !has_place {
                self.report(slot, Obstacle::Blocked);
            }
            return has_place;
        }
        let stays = |inner: &SlotId| self.history[*inner].after.is_some() && !self.pending.contains(inner);
        let is_held = node.children.values().any(stays);
        if is_held && self.history[slot].before.is_some() {
            self.report(slot, Obstacle::Blocked);
        }
        !is_held
    }

    fn can_be_filled(&mut self, slot: SlotId) -> bool {
        let Some(id) = self.history[slot].before else { return true };
        let directory = self.history[slot].directory;
        let home = self.history[directory].slots_before.first().copied();
        if directory != ROOT
            && self.names_of(directory).next().is_none()
            && !home.is_some_and(|it| self.pending.contains(&it))
        {
            // One line stands for all that lies beneath the path that someone changed.
            let lineage = self.history.lineage(slot, Side::Before).unwrap_or_default();
            if let Some(top) = lineage.into_iter().rfind(|it| self.foreign.contains(it)) {
                let obstacle =
                    if self.history[top].after.is_some() { Obstacle::ChangedSince } else { Obstacle::RemovedSince };
                self.report(top, obstacle);
            }
            return false;
        }
        let node = &self.history[id];
        let is_held = !node.slots_after.is_empty() || self.gone.contains(&id);
        let is_available = match (&node.before, self.names_of(id).next()) {
            (_, Some((name, _))) => !node.is_directory() || self.pending.contains(&name),
            (Some(original), None) if original.state.kind().is_file() => {
                original.saved.as_ref().and_then(Saved::contents).is_some()
            }
            (Some(_), None) => !(node.is_directory() && is_held),
            (None, None) => false,
        };
        if !is_available {
            self.report(slot, if is_held { Obstacle::Blocked } else { Obstacle::NotSaved });
        }
        is_available
    }
}

fn list(path: &AbsPath) -> Result<Vec<(Vec<u8>, State)>, Errno> {
    let (directory, mut all) = (handle(path)?, Vec::new());
    for entry in Dir::new(reopen(directory.as_fd(), OFlags::RDONLY | OFlags::DIRECTORY)?)? {
        let name = entry?.file_name().to_bytes().to_vec();
        if name != b"." && name != b".." {
            all.extend(look(directory.as_fd(), &name)?.map(|(_, state)| (name, state)));
        }
    }
    Ok(all)
}
