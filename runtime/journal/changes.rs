//! What a run created, changed, moved and removed, from its start to its end.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io;
use std::os::fd::AsFd as _;

use rustix::fs::FileType;
use sbxc_compiler::path::AbsPath;
use sbxc_compiler::text::Bytes;
use serde::Serialize;

use super::files::{handle, open_to_read};
use super::history::{History, Node, NodeId, Side, SlotId};
use super::saving::Saved;
use super::state::{State, Time, link_target};
use crate::event::Counts;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ChangeKind {
    Created,
    Changed,
    Moved,
    Removed,
}

pub(crate) struct Change {
    pub kind: ChangeKind,
    /// Where it is after the run, unless it was removed.
    pub path: AbsPath,
    /// Where it was moved from.
    pub from: Option<AbsPath>,
    /// Where it was before the run. That differs from `path` also if a directory above it was moved.
    pub earlier_path: AbsPath,
    pub before: Option<Version>,
    pub after: Option<Version>,
    /// Whether the two may hold different things.
    pub has_new_contents: bool,
    pub(super) slot: SlotId,
}

/// A file on one side of a change.
pub(crate) struct Version {
    state: State,
    source: Source,
}

enum Source {
    Saved(Option<Saved>, Option<Bytes>),
    /// With the time up to which the run went on writing it.
    InPlace(AbsPath, Option<Time>),
}

impl Version {
    pub fn kind(&self) -> FileType {
        self.state.kind()
    }

    pub fn permissions(&self) -> u32 {
        self.state.mode & 0o7777
    }

    /// What a file holds, or where a symlink leads. `None` if someone has changed it since the run.
    pub fn open(&self) -> io::Result<Option<Box<dyn io::Read>>> {
        let text = |bytes: Bytes| Box::new(io::Cursor::new(bytes.0)) as Box<dyn io::Read>;
        let file = |file: File| Box::new(file) as Box<dyn io::Read>;
        match &self.source {
            Source::Saved(_, Some(target)) => Ok(Some(text(target.clone()))),
            Source::Saved(saved, None) => {
                let contents = saved.as_ref().and_then(Saved::contents);
                Ok(contents.map(|it| open_to_read(it.as_fd())).transpose()?.map(file))
            }
            Source::InPlace(path, open_until) => {
                let Ok(found) = handle(path) else { return Ok(None) };
                let state = State::of(found.as_fd())?;
                let is_runs = state.kind() == self.kind() && open_until.is_some_and(|until| state.ctime <= until);
                Ok(match state.kind() {
                    _ if !is_runs && !state.looks_like(&self.state) => None,
                    FileType::Symlink => Some(text(link_target(found.as_fd())?)),
                    FileType::RegularFile => {
                        Some(file(super::files::reopen(found.as_fd(), rustix::fs::OFlags::RDONLY)?.into()))
                    }
                    _ => None,
                })
            }
        }
    }
}

fn earlier(node: &Node) -> Option<Version> {
    let original = node.before.as_ref()?;
    Some(Version {
        state: original.state,
        source: Source::Saved(original.saved.clone(), original.details.target.clone()),
    })
}

fn later(node: &Node, path: &AbsPath) -> Option<Version> {
    Some(Version { state: node.after?, source: Source::InPlace(path.clone(), node.open_until) })
}

/// In the order of their paths. What lies in a moved directory is not listed for that alone.
pub(super) fn list(history: &History) -> Vec<Change> {
    let after: HashMap<_, _> = history.walk(Side::After).into_iter().collect();
    let arrived = |slot: &SlotId| history[*slot].before != history[*slot].after && after.contains_key(slot);
    let (mut changes, mut explained, mut left) = (Vec::new(), HashSet::new(), Vec::new());
    let mut add = |kind, path: &AbsPath, from, slot, old: Option<NodeId>, new: Option<NodeId>| {
        let has_new_contents = old != new || new.is_some_and(|node| history[node].is_rewritten);
        let (before, after) = (old.and_then(|it| earlier(&history[it])), new.and_then(|it| later(&history[it], path)));
        let earlier_path = old.and_then(|_| history.path(slot, Side::Before)).unwrap_or_else(|| path.clone());
        changes.push(Change { kind, path: path.clone(), earlier_path, from, before, after, has_new_contents, slot });
    };
    for (slot, path) in history.walk(Side::Before) {
        let Some(old) = history[slot].before else { continue };
        if history[slot].after == Some(old) {
            if let Some(now) = after.get(&slot)
                && history[old].is_changed()
            {
                add(ChangeKind::Changed, now, None, slot, Some(old), Some(old));
            }
            continue;
        }
        let name = history[old].slots_after.iter().find(|name| arrived(name) && explained.insert(**name));
        match name.and_then(|name| after.get(name)) {
            Some(now) => add(ChangeKind::Moved, now, Some(path), slot, Some(old), Some(old)),
            None => left.push((slot, path, old)),
        }
    }
    for (slot, path, old) in left {
        let is_like = |new: &NodeId| history[*new].is_directory() == history[old].is_directory();
        match history[slot].after.filter(is_like).zip(after.get(&slot)).filter(|_| explained.insert(slot)) {
            Some((new, now)) => add(ChangeKind::Changed, now, None, slot, Some(old), Some(new)),
            None => add(ChangeKind::Removed, &path, None, slot, Some(old), None),
        }
    }
    for (&slot, path) in after.iter().filter(|(slot, _)| arrived(slot) && !explained.contains(*slot)) {
        if let Some(new) = history[slot].after {
            add(ChangeKind::Created, path, None, slot, None, Some(new));
        }
    }
    changes.sort_by_cached_key(|change| (change.path.clone(), change.kind != ChangeKind::Removed));
    changes
}

pub(crate) fn count<'a>(changes: impl IntoIterator<Item = &'a Change>) -> Counts {
    let mut counts = Counts::default();
    for change in changes {
        *match change.kind {
            ChangeKind::Created => &mut counts.created,
            ChangeKind::Changed => &mut counts.changed,
            ChangeKind::Moved => &mut counts.moved,
            ChangeKind::Removed => &mut counts.removed,
        } += 1;
    }
    counts
}
