//! Reads a log into a [`History`].

use std::collections::HashMap;
use std::os::fd::AsFd as _;
use std::path::Path;
use std::sync::Arc;

use sbxc_compiler::path::{AbsPath, components};

use super::error::JournalError;
use super::files::handle;
use super::history::{History, Node, NodeId, Original, ROOT, Side, SlotId};
use super::log::{After, Aspect, Before, Entry, FILE_NAME, LogReader, Met, Number, Record};
use super::saving::Saved;
use super::state::{Details, FileId, State, Time};

/// Stands in for the end of a log that has none yet.
const STILL_OPEN: Time = Time(i64::MAX, 0);

#[derive(Default)]
pub(super) struct Replayed {
    pub ended: Option<Time>,
    pub unfinished: Option<Unfinished>,
    /// Of the whole lines.
    pub bytes: u64,
}

/// A change that was about to be tried where the log breaks off.
pub(super) struct Unfinished {
    /// Each with what it held.
    entries: Vec<(AbsPath, Option<Number>)>,
    touched: Vec<(Number, State)>,
}

impl Unfinished {
    /// Looks at what became of it. Nothing that changed after `ended` is the run's.
    pub fn outcome(&self, ended: Time) -> After {
        let open = self.touched.iter().map(|(number, _)| *number).collect();
        let mut after = After { states: self.touched.clone(), open, left: Vec::new() };
        let number_of = |id: FileId| self.touched.iter().find(|(_, state)| state.id.0 == id.0).map(|(it, _)| *it);
        for (path, held) in &self.entries {
            let left = match handle(path).and_then(|file| State::of(file.as_fd())) {
                Err(rustix::io::Errno::NOENT) => None,
                Ok(found) if number_of(found.id).is_some() => number_of(found.id),
                Ok(found) if found.ctime <= ended => {
                    after.states.push((Number::MAX, found));
                    Some(Number::MAX)
                }
                _ => *held,
            };
            after.left.push(left);
        }
        after
    }
}

struct Replay<'a> {
    history: &'a mut History,
    run: Arc<Path>,
    /// Whether the history holds an earlier log, whose work this one takes back.
    is_later: bool,
    nodes: HashMap<Number, NodeId>,
    /// Those that have been met, and not yet found in a slot.
    met: HashMap<Number, Met>,
    /// The change that is under way, with the slots that it may change.
    change: Option<(Before, Vec<SlotId>)>,
}

/// `run` is the run's directory.
pub(super) fn replay(history: &mut History, run: &Path) -> Result<Replayed, JournalError> {
    let path = run.join(FILE_NAME);
    let Some((_, mut log)) = LogReader::open(&path)? else { return Ok(Replayed::default()) };
    let is_later = history.slots().next().is_some();
    let (nodes, met) = Default::default();
    let mut replay = Replay { history, run: run.into(), is_later, nodes, met, change: None };
    let mut ended = None;
    while let Some(record) = log.next()? {
        match record {
            Record::Before(before) => replay.before(before),
            Record::After(after) => replay.after(after),
            Record::End(time) => ended.replace(time).is_none().then_some(()),
        }
        .ok_or_else(|| log.damaged("a line does not fit those before it"))?;
    }
    let unfinished = replay.unfinished();
    for node in history.nodes() {
        history[node].open_until = history[node].open_until.map(|until| until.min(ended.unwrap_or(STILL_OPEN)));
    }
    merge_directories(history);
    Ok(Replayed { ended, unfinished, bytes: log.bytes })
}

impl Replay<'_> {
    fn before(&mut self, mut before: Before) -> Option<()> {
        for met in std::mem::take(&mut before.met) {
            match self.nodes.get(&met.file) {
                Some(node) => self.history[*node].rebase_directory(met.state),
                None => drop(self.met.insert(met.file, met)),
            }
        }
        let mut slots = Vec::new();
        for Entry { path, directory, file } in &before.entries {
            let mut above = ROOT;
            let mut names = components(path.bytes()).peekable();
            names.next_back();
            while let Some(name) = names.next() {
                let slot = self.history.slot(above, name);
                above = match directory.filter(|_| names.peek().is_none()) {
                    Some(number) => self.place(number, slot)?,
                    None => self.directory_in(slot),
                };
            }
            let slot = self.history.slot(above, path.name());
            match file {
                Some(number) => drop(self.place(*number, slot)?),
                None => self.find(slot, None),
            }
            slots.extend(directory.map(|_| slot));
        }
        // These have no name that the log knows.
        for met in std::mem::take(&mut self.met).into_values() {
            self.add(met);
        }
        if let Some((number, aspect)) = before.subject {
            let node = &mut self.history[*self.nodes.get(&number)?];
            node.is_rewritten |= aspect == Aspect::Contents;
            node.has_new_attributes |= aspect == Aspect::ExtendedAttributes;
        }
        self.change.replace((before, slots)).is_none().then_some(())
    }

    fn after(&mut self, After { states, open, left }: After) -> Option<()> {
        for (number, state) in states {
            let made = Node { is_new: true, is_from_undo: self.is_later, ..Node::default() };
            let node = *self.nodes.entry(number).or_insert_with(|| self.history.add(made));
            self.history[node].after = Some(state);
            self.history[node].open_until = open.contains(&number).then_some(STILL_OPEN);
        }
        let slots = self.change.take().map(|(_, slots)| slots).unwrap_or_default();
        for (slot, number) in slots.into_iter().zip(left) {
            let node = match number {
                Some(number) => Some(*self.nodes.get(&number)?),
                None => None,
            };
            if let Some(node) = node.filter(|node| self.history[slot].after != Some(*node)) {
                let node = &mut self.history[node];
                node.moved = node.moved.or(node.after.map(|state| state.ctime));
            }
            self.history.set_after(slot, node);
        }
        Some(())
    }

    fn unfinished(&self) -> Option<Unfinished> {
        let (Before { entries, subject, .. }, _) = self.change.as_ref()?;
        let numbers = entries.iter().flat_map(|entry| [entry.directory, entry.file]).chain([subject.map(|it| it.0)]);
        let touched =
            numbers.flatten().filter_map(|it| Some((it, self.history[*self.nodes.get(&it)?].after?))).collect();
        let entries = entries.iter().filter(|entry| entry.directory.is_some());
        Some(Unfinished { entries: entries.map(|entry| (entry.path.clone(), entry.file)).collect(), touched })
    }

    fn original(&self, Met { file, state, details }: Met) -> Original {
        Original { state, details, saved: Some(Saved { run: Arc::clone(&self.run), file }) }
    }

    fn add(&mut self, met: Met) -> NodeId {
        let (number, after) = (met.file, Some(met.state));
        let node = Node { before: Some(self.original(met)), after, is_from_undo: self.is_later, ..Node::default() };
        let node = self.history.add(node);
        self.nodes.insert(number, node);
        node
    }

    /// The node of a file that was found in a slot.
    fn place(&mut self, number: Number, slot: SlotId) -> Option<NodeId> {
        let node = match (self.met.remove(&number), self.history[slot].after) {
            (None, _) => *self.nodes.get(&number)?,
            // A directory is known by its place.
            (Some(met), _) if met.state.kind().is_dir() => {
                let node = self.directory_in(slot);
                self.history[node].rebase_directory(met.state);
                if self.history[node].before.is_none() && !self.history[node].is_new {
                    self.history[node].before = Some(self.original(met));
                }
                node
            }
            // An undo touches a file only if it is as the run left it.
            (Some(_), Some(node)) if self.is_later && !self.history[node].is_directory() => node,
            (Some(met), _) => self.add(met),
        };
        self.nodes.insert(number, node);
        self.find(slot, Some(node));
        Some(node)
    }

    fn directory_in(&mut self, slot: SlotId) -> NodeId {
        if let Some(node) = self.history[slot].after.filter(|node| self.history[*node].is_directory()) {
            return node;
        }
        // Someone else has made it again.
        if let Some(node) = self.history.removed_directory(slot) {
            self.history.set_after(slot, Some(node));
            return node;
        }
        let node = self.history.add(Node::default());
        self.find(slot, Some(node));
        node
    }

    /// Notes what a change found in a slot. Unless the run left it there, that is what the slot held before.
    fn find(&mut self, slot: SlotId, found: Option<NodeId>) {
        let history = &mut *self.history;
        let (before, after) = (history[slot].before, history[slot].after);
        if history[slot].is_seen && after == found {
            return;
        }
        let was_changed = before != after || after.is_some_and(|node| history[node].is_changed());
        history[slot].is_rebased |= history[slot].is_seen && was_changed && before.or(found).is_some();
        if let Some(moved) = found.filter(|node| history[*node].is_directory()) {
            history[moved].slots_after.clone().into_iter().for_each(|name| history.set_after(name, None));
            history[moved].slots_before.clone().into_iter().for_each(|home| history.set_before(home, None));
            mark_preexisting(&mut history[moved]);
        }
        history.set_after(slot, found);
        let home = if found.is_some() { slot_before_for(history, slot) } else { slot };
        history[home].is_rebased |= home != slot && history[home].before.is_some();
        history.set_before(home, found);
    }
}

/// Makes a directory count as one that was there before the run.
fn mark_preexisting(node: &mut Node) {
    if let Some(state) = node.after.filter(|_| std::mem::take(&mut node.is_new)) {
        node.before =
            Some(Original { state, details: Details { atime: state.mtime, ..Details::default() }, saved: None });
    }
}

/// Where someone else's file belongs, if it lies in directories that the run made. Those then have to stay.
fn slot_before_for(history: &mut History, slot: SlotId) -> SlotId {
    if !history[history[slot].directory].is_new {
        return slot;
    }
    let lineage = history.lineage(slot, Side::After).unwrap_or_default();
    let Some(top) = lineage.iter().position(|it| !history[history[*it].directory].is_new) else { return slot };
    let mut downwards = lineage.iter().copied().take(top + 1).rev();
    let mut home = downwards.next().unwrap_or(slot);
    for inner in downwards {
        let made = history[inner].directory;
        let directory = history[home].before.filter(|node| history[*node].is_directory()).unwrap_or(made);
        if directory == made {
            mark_preexisting(&mut history[made]);
            history.set_before(home, Some(made));
        }
        let name = history[inner].name.clone();
        home = history.slot(directory, &name);
    }
    home
}

/// A directory that was removed and made again is the same one. It may hold someone else's files by now.
fn merge_directories(history: &mut History) {
    let mut pending: Vec<_> = history.slots().collect();
    while let Some(slot) = pending.pop() {
        let made = history[slot].after.filter(|node| history[*node].is_new && history[*node].is_directory());
        let Some((old, made)) = history.removed_directory(slot).zip(made) else { continue };
        for (name, inner) in std::mem::take(&mut history[made].children) {
            let (node, merged) = (history[inner].after, history.slot(old, &name));
            history.set_after(inner, None);
            history.set_after(merged, node);
            pending.push(merged);
        }
        (history[old].after, history[old].open_until) = (history[made].after, history[made].open_until);
        history[old].has_new_attributes |=
            history[made].has_new_attributes || history[old].before.as_ref().is_some_and(|it| it.has_attributes());
        history.set_after(slot, Some(old));
    }
}
