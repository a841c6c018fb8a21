//! What one `git write` found at launch, for the broker and for the checks after the run.

use std::collections::HashSet;

use super::index::Index;
use super::pointers::Redirection;
use super::search::Budget;
use super::{config, keys};
use crate::path::AbsPath;
use crate::source::Place;

/// What one `git write` found and protected at launch.
#[derive(Debug, Default)]
pub struct Baseline {
    /// The statement.
    pub place: Option<Place>,
    /// The user's own `init.templateDir`, from which git copies hooks into each new repository.
    pub templates: Vec<AbsPath>,
    /// The granted work trees, the named one first.
    pub(super) trees: Vec<AbsPath>,
    /// Mount points in them that a search must not set off.
    pub(super) automounts: Vec<AbsPath>,
    /// Whether the search for other repositories ran out of its budget.
    pub(super) was_cut_short: bool,
    /// The git directories that it came upon, guarded or not.
    pub(super) searched: HashSet<AbsPath>,
    pub(super) checkouts: Vec<Checkout>,
    /// The main git directories.
    pub(super) git_dirs: Vec<AbsPath>,
    /// Each `.git` that was there, and each symlink among the submodules' git directories.
    pub(super) known: HashSet<AbsPath>,
    pub(super) registrations: HashSet<AbsPath>,
    pub(super) redirections: Vec<Redirection>,
    /// The text of each `config.worktree`, which `git worktree add` may copy.
    pub(super) worktree_configs: Vec<Vec<u8>>,
}

impl Baseline {
    /// Whether a `config.worktree` has only harmless settings, and those that `git worktree add` copies from another.
    pub fn is_worktree_copy(&self, text: &[u8]) -> bool {
        let copied: HashSet<_> = self.worktree_configs.iter().flat_map(|text| config::parse(text)).collect();
        // A relative include would name another file here, which nothing protects.
        let is_copy = |setting: &config::Setting| {
            let moves = keys::is_include(setting) && !matches!(setting.value.first(), Some(b'/' | b'~'));
            copied.contains(setting) && !moves && !setting.is("core.worktree")
        };
        config::parse(text).iter().all(|setting| keys::is_harmless(setting) || is_copy(setting))
    }

    /// The work trees whose repositories were protected.
    pub fn guarded_trees(&self) -> impl Iterator<Item = &AbsPath> {
        self.checkouts.iter().map(|checkout| &checkout.tree)
    }

    pub(super) fn is_repository(&self) -> bool {
        self.trees.first().is_some_and(|tree| self.known.contains(&tree.join(".git")) || self.git_dirs.contains(tree))
    }

    /// For the search that a launch makes in the named tree.
    pub(super) fn budget(&self) -> Budget {
        if self.is_repository() { Budget::REPOSITORY } else { Budget::WORKSPACE }
    }
}

#[derive(Debug)]
pub(super) struct Checkout {
    pub tree: AbsPath,
    pub git_dir: AbsPath,
    pub index: Index,
}
