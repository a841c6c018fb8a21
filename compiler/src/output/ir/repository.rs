//! The IR's git repositories.

use schemars::JsonSchema;
use serde::Serialize;

use crate::ir::{self, Access};
use crate::path::AbsPath;
use crate::source::Place;

/// A work tree that the sandbox can see.
#[derive(Serialize, JsonSchema)]
pub(super) struct Repository<'a> {
    tree: &'a AbsPath,
    /// Null if the tree vouches for none.
    git_dir: Option<&'a AbsPath>,
    /// Whether `git write` names it.
    guarded: bool,
    /// What `with worktrees` grants, and where that is written.
    worktrees: Option<&'a (Access, Place)>,
    /// Files that git would obey if they appeared, and that are renamed aside if they do.
    redirects: &'a [AbsPath],
    submodules: &'a [AbsPath],
    /// Absent paths where git would obey a new repository.
    vacant: &'a [AbsPath],
    /// The user's own `core.excludesFile`.
    excludes: Option<&'a AbsPath>,
}

impl<'a> From<&'a ir::Repository> for Repository<'a> {
    fn from(repository: &'a ir::Repository) -> Self {
        let ir::Repository { tree, git_dir, guarded, worktrees, redirects, submodules, vacant, excludes, baseline: _ } =
            repository;
        let (git_dir, worktrees, excludes) = (git_dir.as_ref(), worktrees.as_ref(), excludes.as_ref());
        Self { tree, git_dir, guarded: *guarded, worktrees, redirects, submodules, vacant, excludes }
    }
}
