//! The files that a run touched, as two trees in one: as they were before it, and as it left them.
//!
//! A *slot* is a name in a directory, and a *node* is a file. A slot belongs to its directory's node and not to a path,
//! so moving a directory changes two slots, however much lies beneath it.

use std::collections::BTreeMap;
use std::ops::{Index, IndexMut};

use sbxc_compiler::path::AbsPath;

use super::saving::Saved;
use super::state::{Details, State, Time};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct NodeId(usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct SlotId(usize);

pub(super) const ROOT: NodeId = NodeId(0);

#[derive(Clone, Copy)]
pub(super) enum Side {
    Before,
    After,
}

pub(super) struct Original {
    pub state: State,
    pub details: Details,
    pub saved: Option<Saved>,
}

/// With neither state, it is a directory on the way to something else.
#[derive(Default)]
pub(super) struct Node {
    pub before: Option<Original>,
    pub after: Option<State>,
    /// Whether the run made it.
    pub is_new: bool,
    /// Whether it comes from the log of an undo that followed the run.
    pub is_from_undo: bool,
    /// The slots that hold it on each side. Hard links make several.
    pub slots_before: Vec<SlotId>,
    pub slots_after: Vec<SlotId>,
    /// Whether `slots_before` has had an entry at any point of the replay.
    pub had_slot_before: bool,
    pub children: BTreeMap<Vec<u8>, SlotId>,
    /// Whether it went on changing after `after` was taken, and until when, once that is known.
    pub open_until: Option<Time>,
    pub is_rewritten: bool,
    pub has_new_attributes: bool,
    /// When the run first moved it.
    pub moved: Option<Time>,
}

pub(super) struct Slot {
    pub directory: NodeId,
    pub name: Vec<u8>,
    pub before: Option<NodeId>,
    pub after: Option<NodeId>,
    /// Whether a log has said yet what it holds.
    pub is_seen: bool,
    /// Someone else changed it between two changes of the run's, so `before` is their version.
    pub is_rebased: bool,
}

pub(super) struct History {
    nodes: Vec<Node>,
    slots: Vec<Slot>,
}

macro_rules! indexed {
    ($id:ty, $item:ty, $list:ident) => {
        impl Index<$id> for History {
            type Output = $item;

            #[expect(clippy::indexing_slicing, reason = "only its history makes an id")]
            fn index(&self, id: $id) -> &$item {
                &self.$list[id.0]
            }
        }

        impl IndexMut<$id> for History {
            #[expect(clippy::indexing_slicing, reason = "only its history makes an id")]
            fn index_mut(&mut self, id: $id) -> &mut $item {
                &mut self.$list[id.0]
            }
        }
    };
}

indexed!(NodeId, Node, nodes);
indexed!(SlotId, Slot, slots);

impl Original {
    pub fn has_attributes(&self) -> bool {
        self.details.attributes.as_ref().is_some_and(|all| !all.is_empty())
    }
}

impl Node {
    pub fn is_directory(&self) -> bool {
        self.after.is_none_or(|state| state.kind().is_dir())
    }

    /// Whether the file itself may be other than it was. A directory's time does not count.
    pub fn is_changed(&self) -> bool {
        let (Some(Original { state: before, .. }), Some(after)) = (&self.before, &self.after) else { return false };
        if self.is_directory() {
            return (before.mode, before.owner) != (after.mode, after.owner) || self.has_new_attributes;
        }
        let is_hidden = (self.is_rewritten || self.has_new_attributes) && before.ctime != after.ctime;
        !before.looks_like(after) || is_hidden || (self.is_rewritten && self.open_until.is_some())
    }

    /// Takes what someone else has changed of a directory as how it was.
    pub fn rebase_directory(&mut self, found: State) {
        let is_runs_doing = self.open_until.take().is_some_and(|until| found.ctime <= until);
        if let (Some(Original { state: before, .. }), Some(after), false) =
            (&mut self.before, self.after, is_runs_doing)
        {
            before.mode = if found.mode == after.mode { before.mode } else { found.mode };
            before.owner = if found.owner == after.owner { before.owner } else { found.owner };
            before.mtime = if found.mtime == after.mtime { before.mtime } else { found.mtime };
        }
        self.after = Some(found);
    }
}

impl Slot {
    pub fn node(&self, side: Side) -> Option<NodeId> {
        match side {
            Side::Before => self.before,
            Side::After => self.after,
        }
    }
}

impl History {
    pub fn new() -> Self {
        Self { nodes: vec![Node::default()], slots: Vec::new() }
    }

    pub fn add(&mut self, node: Node) -> NodeId {
        self.nodes.push(node);
        NodeId(self.nodes.len() - 1)
    }

    pub fn nodes(&self) -> impl Iterator<Item = NodeId> + use<> {
        (0..self.nodes.len()).map(NodeId)
    }

    pub fn slots(&self) -> impl DoubleEndedIterator<Item = SlotId> + use<> {
        (0..self.slots.len()).map(SlotId)
    }

    pub fn slot(&mut self, directory: NodeId, name: &[u8]) -> SlotId {
        self[directory].children.get(name).copied().unwrap_or_else(|| {
            let id = SlotId(self.slots.len());
            self.slots.push(Slot {
                directory,
                name: name.into(),
                before: None,
                after: None,
                is_seen: false,
                is_rebased: false,
            });
            self[directory].children.insert(name.into(), id);
            id
        })
    }

    pub fn set_before(&mut self, slot: SlotId, node: Option<NodeId>) {
        if let Some(old) = std::mem::replace(&mut self[slot].before, node) {
            self[old].slots_before.retain(|home| *home != slot);
        }
        if let Some(node) = node {
            self[node].slots_before.push(slot);
            self[node].had_slot_before = true;
        }
    }

    pub fn set_after(&mut self, slot: SlotId, node: Option<NodeId>) {
        self[slot].is_seen = true;
        if let Some(old) = std::mem::replace(&mut self[slot].after, node) {
            self[old].slots_after.retain(|name| *name != slot);
        }
        if let Some(node) = node {
            self[node].slots_after.push(slot);
        }
    }

    /// The directory that was in a slot, if it has been removed.
    pub fn removed_directory(&self, slot: SlotId) -> Option<NodeId> {
        self[slot].before.filter(|node| self[*node].is_directory() && self[*node].slots_after.is_empty())
    }

    /// The slots from this one up to the root's. `None` if a directory on the way has no place on that side.
    pub fn lineage(&self, slot: SlotId, side: Side) -> Option<Vec<SlotId>> {
        let mut lineage = vec![slot];
        let mut directory = self[slot].directory;
        while directory != ROOT {
            let node = &self[directory];
            let above = *(if matches!(side, Side::Before) { &node.slots_before } else { &node.slots_after }).first()?;
            // Moves by someone else that the log never saw can make a loop.
            if lineage.len() > self.nodes.len() {
                return None;
            }
            lineage.push(above);
            directory = self[above].directory;
        }
        Some(lineage)
    }

    pub fn path(&self, slot: SlotId, side: Side) -> Option<AbsPath> {
        let names: Vec<_> = self.lineage(slot, side)?.into_iter().rev().map(|it| self[it].name.as_slice()).collect();
        Some(AbsPath::new(names.join(&b'/')))
    }

    /// Every slot that has a path on that side, each before those beneath it.
    pub fn walk(&self, side: Side) -> Vec<(SlotId, AbsPath)> {
        let (mut all, mut pending) = (Vec::new(), vec![(ROOT, AbsPath::root())]);
        while let Some((directory, above)) = pending.pop() {
            for (name, &slot) in &self[directory].children {
                let path = above.join(name);
                let inner = self[slot].node(side).filter(|node| !self[*node].children.is_empty());
                pending.extend(inner.map(|node| (node, path.clone())));
                all.push((slot, path));
            }
        }
        all
    }
}
