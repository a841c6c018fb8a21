//! Puts back what a run changed, as far as no one has changed it since.
//!
//! The history holds the run and every undo that followed from it, so its `after` side is where the last of them stopped.
//! [`survey`] compares that with the disk, [`plan`] decides what must stay, and [`placing`] and [`repairs`] do the rest.

mod placing;
mod plan;
mod repairs;
mod survey;

use std::cell::OnceCell;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs::{File, TryLockError};
use std::ops::RangeInclusive;

use sbxc_compiler::path::AbsPath;

use super::changes::{self, Change};
use super::error::JournalError;
use super::history::{History, Node, NodeId, Side, SlotId};
use super::log::Head;
use super::recorder::Recorder;
use super::replay::replay;
use super::run::{Progress, Run};
use super::state::{State, Time};
use super::store::Store;

/// Why a path is not as it was before the run.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Obstacle {
    #[error("it was changed since")]
    ChangedSince,
    #[error("it was removed since")]
    RemovedSince,
    #[error("someone else changed it during the run, so it is back to their version")]
    ChangedDuring,
    #[error("someone else put it there, so its directory stays")]
    InNewDirectory,
    #[error("someone else changed it, so its directory is not moved back")]
    InMovedDirectory,
    #[error("it depends on a path that was left alone")]
    Blocked,
    #[error("the journal no longer has it")]
    NotSaved,
    #[error("it cannot be put back: {0}")]
    Failed(String),
}

pub(crate) struct Undone {
    /// The undo's own run, unless it had nothing to do.
    pub run: Option<Run>,
    /// The run's changes that were taken back.
    pub changes: Vec<Change>,
    pub kept: BTreeMap<AbsPath, Obstacle>,
}

struct Undo<'a> {
    history: History,
    /// `None` in a dry run.
    recorder: Option<&'a Recorder>,
    /// When undos were at work. They cannot put a file's `ctime` back.
    spans: Vec<RangeInclusive<Time>>,
    /// By inode, the last `ctime` that the run gave each file.
    stamps: HashMap<u64, Time>,
    started: Time,
    later: Vec<Run>,
    /// The inodes and `ctime`s of the files that the later runs touched, and left as they were.
    touched_by_later_runs: OnceCell<HashSet<(u64, Time)>>,
    selected: HashSet<SlotId>,
    /// The slots that do not hold what the history says.
    foreign: HashSet<SlotId>,
    /// The files that someone has removed since.
    gone: HashSet<NodeId>,
    /// The slots that are yet to get what they had.
    pending: HashSet<SlotId>,
    /// The files whose contents or attributes are yet to be put back.
    damaged: HashSet<NodeId>,
    /// The files that this undo has touched, and so no longer compares with the history.
    touched: HashSet<NodeId>,
    /// The directories that were opened to get at what lies in them, with the modes that they had.
    opened: BTreeMap<NodeId, u32>,
    kept: BTreeMap<AbsPath, Obstacle>,
}

/// `head` names the run and the paths. Without an `id` for the undo's own run, nothing is changed.
pub(crate) fn undo(store: &Store, target: &Run, head: &Head, id: Option<&str>) -> Result<Undone, JournalError> {
    let lock = File::open(&store.directory).map_err(JournalError::cannot("open", &store.directory))?;
    lock.try_lock().map_err(|error| match error {
        TryLockError::WouldBlock => JournalError::OtherUndo,
        TryLockError::Error(error) => JournalError::cannot("lock", &store.directory)(error),
    })?;
    let Past { history, spans, stamps } = read(store, target)?;
    let recorder = id.map(|id| Recorder::start(store, id, head)).transpose()?;
    let (foreign, gone, pending, damaged, touched, opened, kept) = Default::default();
    let selected = plan::select(&history, &head.paths);
    let mut undo = Undo {
        history,
        recorder: recorder.as_ref(),
        spans,
        stamps,
        started: target.created,
        later: store.runs()?.into_iter().filter(|run| run.created > target.created).collect(),
        touched_by_later_runs: OnceCell::new(),
        selected,
        foreign,
        gone,
        pending,
        damaged,
        touched,
        opened,
        kept,
    };
    undo.survey();
    undo.plan();
    let mut changes = changes::list(&undo.history);
    let is_damaged = |slot: SlotId| undo.history[slot].after.is_some_and(|node| undo.damaged.contains(&node));
    changes.retain(|change| undo.pending.contains(&change.slot) || is_damaged(change.slot));
    if let Some(recorder) = undo.recorder {
        undo.place_all(recorder);
        undo.repair_all(recorder);
    }
    let kept = undo.kept;
    changes.retain(|change| !matches!(kept.get(&change.path), Some(Obstacle::Failed(_) | Obstacle::Blocked)));
    let Some(recorder) = recorder.filter(|it| !it.discard_if_unused()) else {
        return Ok(Undone { run: None, changes, kept });
    };
    recorder.finish()?;
    Ok(Undone { run: Some(recorder.run.clone()), changes, kept })
}

/// The fields of an [`Undo`] that come from the logs.
struct Past {
    history: History,
    spans: Vec<RangeInclusive<Time>>,
    stamps: HashMap<u64, Time>,
}

/// Reads the run, and the undos that followed from it.
fn read(store: &Store, target: &Run) -> Result<Past, JournalError> {
    let (mut history, mut spans, mut stamps, mut related) =
        (History::new(), Vec::new(), HashMap::new(), HashSet::new());
    for run in store.runs()?.into_iter().filter(|run| run.created >= target.created) {
        let Some(head) = run.head()?.filter(|head| head.undoes.is_some() || run.id == target.id) else { continue };
        let Progress::Over(summary) = run.progress()? else { return Err(JournalError::StillRunning(run.id)) };
        spans.extend(head.undoes.as_ref().map(|_| head.started..=summary.ended));
        if run.id == target.id || head.undoes.is_some_and(|id| related.contains(&id)) {
            replay(&mut history, &run.directory)?;
            let stamp = |node: &Node| node.after.map(|state| (state.id.0, node.open_until.unwrap_or(state.ctime)));
            for (inode, time) in history.nodes().filter_map(|node| stamp(&history[node])) {
                stamps.entry(inode).and_modify(|last| *last = time.max(*last)).or_insert(time);
            }
            related.insert(run.id);
        }
    }
    Ok(Past { history, spans, stamps })
}

impl Undo<'_> {
    fn is_by_undo(&self, time: Time) -> bool {
        self.spans.iter().any(|span| span.contains(&time))
    }

    /// Whether a file has its `ctime` from sbxc's own work, or from a call of a later run's that changed nothing.
    fn explains_ctime(&self, found: &State) -> bool {
        let touched_by = |run: &Run| {
            let mut history = History::new();
            // What a damaged log does not tell is taken for a change.
            let nodes = replay(&mut history, &run.directory).map(|_| history.nodes()).into_iter().flatten();
            // An undo leaves alone a file that was written with what it held.
            let undoes_it =
                |other: &Run| other.head().is_ok_and(|it| it.is_some_and(|it| it.undoes.as_ref() == Some(&run.id)));
            let is_undone = self.later.iter().any(undoes_it);
            let unchanged = nodes
                .map(|node| &history[node])
                .filter(|node| node.before.is_some() && (is_undone || !node.is_changed()));
            unchanged.filter_map(|node| node.after).map(|state| (state.id.0, state.ctime)).collect::<Vec<_>>()
        };
        self.is_by_undo(found.ctime)
            || self
                .touched_by_later_runs
                .get_or_init(|| self.later.iter().flat_map(touched_by).collect())
                .contains(&(found.id.0, found.ctime))
    }

    /// Whether a file that is no directory is as the run left it.
    fn is_as_left(&self, node: &Node, found: &State) -> bool {
        let Some(left) = node.after else { return false };
        let is_last_write = left.id.0 == found.id.0 && node.open_until.is_some_and(|until| found.ctime <= until);
        left.kind() == found.kind()
            && (is_last_write || left.is_unchanged(found) || (left.looks_like(found) && self.explains_ctime(found)))
    }

    /// The names under which a file is as the run left it.
    fn names_of(&self, node: NodeId) -> impl Iterator<Item = (SlotId, AbsPath)> {
        let names = self.history[node].slots_after.iter().filter(|name| !self.foreign.contains(name));
        names.filter_map(|name| Some((*name, self.history.path(*name, Side::After)?)))
    }

    /// Tells the user that a slot stays as it is, and why.
    fn report(&mut self, slot: SlotId, obstacle: Obstacle) {
        if let Some(path) = self.history.path(slot, Side::After).or_else(|| self.history.path(slot, Side::Before)) {
            self.kept.entry(path).or_insert(obstacle);
        }
    }
}
