//! `sbxc changes` and `sbxc undo`.

mod changes;
mod generated;
mod patch;
mod runs_later;
mod summary;
mod undo;

use sbxc_compiler::host::Host as _;
use sbxc_compiler::path::AbsPath;
use sbxc_compiler::text::{Bytes, shell_word, visible};

pub(super) use self::changes::changes;
pub(super) use self::undo::undo;
use super::TROUBLE;
use super::arguments::Shared;
use super::console::Console;
use super::context::Context;
use crate::host::Machine;
use crate::journal::{Head, JournalError, Run, Store};

/// How much of a command a line shows.
const SHOWN_CHARACTERS: usize = 60;
/// A shorter word is more likely a path that lacks its `--`, and `sbxc undo a` must not undo whichever run starts so.
const SHORTEST_ID: usize = 4;

#[derive(Debug, thiserror::Error)]
enum Trouble {
    #[error(transparent)]
    Journal(#[from] JournalError),
    #[error("{0}")]
    Other(String),
}

/// The nearest one that has journalled runs.
struct Project {
    path: AbsPath,
    store: Store,
    /// Oldest first, and at least one.
    runs: Vec<(Run, Head)>,
    machine: Machine,
}

impl Project {
    fn find(shared: &Shared) -> Result<Self, Trouble> {
        let context = Context::new(shared, None).map_err(|error| Trouble::Other(error.summary()))?;
        let start = context.start();
        for path in std::iter::once(start.clone()).chain(start.ancestors()) {
            let store = Store::of(&path, context.machine.facts())?;
            let with_head = |run: Run| Some(run.head().transpose()?.map(|head| (run, head)));
            let runs = store.runs()?.into_iter().filter_map(with_head).collect::<Result<Vec<_>, _>>()?;
            if !runs.is_empty() {
                return Ok(Self { path, store, runs, machine: context.machine });
            }
        }
        Err(Trouble::Other(format!(
            "no run in `{start}` or above it has a journal; to keep one, pass `--journal` to `sbxc run`, or add `journal \".\"` to the profile"
        )))
    }

    /// The run whose id starts so, or else the last.
    fn run(&self, wanted: Option<&str>) -> Result<&(Run, Head), Trouble> {
        let is_meant =
            |(run, _): &&(Run, Head)| wanted.is_none_or(|id| id.len() >= SHORTEST_ID && run.id.starts_with(id));
        let mut found = self.runs.iter().rev().filter(is_meant);
        match (found.next(), wanted.and_then(|_| found.next())) {
            (Some(run), None) => Ok(run),
            (first, _) => {
                let (count, id) = (if first.is_some() { "more than one" } else { "no" }, wanted.unwrap_or_default());
                Err(Trouble::Other(format!(
                    "{count} run here has the id `{id}`; `sbxc changes --list` lists them, and paths go after `--`"
                )))
            }
        }
    }

    /// From the project, where it lies in that.
    fn spell(&self, path: &AbsPath) -> Bytes {
        path.strip(&self.path).map_or(path.bytes(), |rest| if rest.is_empty() { b"." } else { rest }).into()
    }
}

/// What a run did, in a few words.
fn title(head: &Head) -> String {
    if let Some(other) = &head.undoes {
        return format!("undo of {}", visible(other));
    }
    let words = head.command.iter().map(|word| shell_word(word)).collect::<Vec<_>>().join(" ");
    let shown: String = words.chars().take(SHOWN_CHARACTERS).collect();
    if shown.len() < words.len() { shown + "…" } else { shown }
}

fn conclude(console: &Console, result: Result<u8, Trouble>) -> u8 {
    result.unwrap_or_else(|trouble| {
        console.fail(&trouble.to_string());
        TROUBLE
    })
}
