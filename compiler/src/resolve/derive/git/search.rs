//! A bounded search for the repositories that lie in a tree.

use std::collections::VecDeque;

use crate::host::{FileKind, Host, HostError};
use crate::path::AbsPath;

/// What is left for a search to spend.
#[derive(Clone, Copy, Debug)]
pub(super) struct Budget {
    pub levels: usize,
    /// Whether to look inside the repositories that are found, and inside `node_modules`.
    pub is_thorough: bool,
    pub directories: usize,
    pub entries: usize,
}

impl Budget {
    /// For a launch in a repository, where other repositories are rare.
    pub const REPOSITORY: Self = Self { levels: 1, is_thorough: false, directories: 100, entries: 1000 };
    /// For a launch in any other tree, which may well be a directory of checkouts.
    pub const WORKSPACE: Self = Self { levels: 2, is_thorough: false, directories: 500, entries: 2000 };
}

/// So that one huge directory does not use up a large budget.
const ENTRIES_OF_ONE_DIRECTORY: usize = 10_000;

#[derive(Default)]
pub(super) struct Found {
    /// Directories that have a `.git`.
    pub trees: Vec<AbsPath>,
    /// Directories named `*.git` that have a `HEAD`.
    pub bare: Vec<AbsPath>,
    /// Directories that are closed, but that the command could open.
    pub closed: Vec<(AbsPath, HostError)>,
    /// Whether the budget ran out before the last level did.
    pub cut_short: bool,
}

/// Looks at the directories beneath `tree` that `wanted` accepts, nearest first, and follows no symlink.
pub(super) fn search(host: &dyn Host, tree: &AbsPath, budget: &mut Budget, wanted: impl Fn(&AbsPath) -> bool) -> Found {
    let mut found = Found::default();
    let mut pending = VecDeque::from([(tree.clone(), 1)]);
    while let Some((directory, level)) = pending.pop_front() {
        if budget.entries == 0 || budget.directories == 0 {
            found.cut_short = true;
            break;
        }
        if level > 1 && !wanted(&directory) {
            continue;
        }
        let limit = budget.entries.min(ENTRIES_OF_ONE_DIRECTORY);
        let mut entries = match host.list(&directory, limit) {
            Ok(entries) => entries,
            Err(HostError::TooLarge(_)) => {
                (found.cut_short, budget.entries) = (true, budget.entries - limit);
                continue;
            }
            Err(error) => {
                found.note_failure(host, directory, error);
                continue;
            }
        };
        budget.entries = budget.entries.saturating_sub(entries.len());
        entries.retain(|entry| entry.kind == FileKind::Directory && *entry.name != *b".git");
        entries.sort_by(|a, b| a.name.cmp(&b.name));
        for child in entries.iter().map(|entry| directory.join(&*entry.name)).filter(&wanted) {
            let Some(left) = budget.directories.checked_sub(1) else {
                found.cut_short = true;
                break;
            };
            budget.directories = left;
            match host.stat(&child.join(".git")) {
                Ok(Some(_)) => found.trees.push(child.clone()),
                Ok(None)
                    if child.name().ends_with(b".git") && matches!(host.stat(&child.join("HEAD")), Ok(Some(_))) =>
                {
                    found.bare.push(child);
                    continue;
                }
                Ok(None) => {}
                Err(error) => {
                    found.note_failure(host, child, error);
                    continue;
                }
            }
            let is_skipped = found.trees.last() == Some(&child) || child.name() == b"node_modules";
            if level < budget.levels && (budget.is_thorough || !is_skipped) {
                pending.push_back((child, level + 1));
            }
        }
    }
    found
}

impl Found {
    /// Each `.git`, and each bare repository.
    pub fn git_dirs(&self) -> impl Iterator<Item = AbsPath> {
        self.trees.iter().map(|tree| tree.join(".git")).chain(self.bare.iter().cloned())
    }

    fn note_failure(&mut self, host: &dyn Host, directory: AbsPath, error: HostError) {
        if !matches!(error, HostError::Absent | HostError::NotAFile(_)) && !host.is_unwritable(&directory) {
            self.closed.push((directory, error));
        }
    }
}
