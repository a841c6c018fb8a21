//! The git repositories of a policy.

use std::sync::Arc;

use super::Access;
use crate::path::AbsPath;
use crate::resolve::Baseline;
use crate::source::Place;

/// A work tree that the sandbox can see, and what to watch in it.
#[derive(Clone, Debug)]
pub struct Repository {
    pub tree: AbsPath,
    /// `None` when the tree has no repository that it vouches for.
    pub git_dir: Option<AbsPath>,
    /// Whether `git write` names it, so that what the command adds is checked afterwards.
    pub guarded: bool,
    /// What `with worktrees` grants to each of the repository's other worktrees, and where.
    pub worktrees: Option<(Access, Place)>,
    /// Files that git would obey if they appeared, and that can have no placeholder: a `commondir` in a
    /// main git directory, and an absent include in a work tree.
    pub redirects: Vec<AbsPath>,
    /// The paths that the index records as submodules.
    pub submodules: Vec<AbsPath>,
    /// Absent paths that would make git obey a new repository if they appeared.
    pub vacant: Vec<AbsPath>,
    /// The user's own `core.excludesFile`.
    pub excludes: Option<AbsPath>,
    /// What `git write` found at launch, for the check after the run.
    pub baseline: Option<Arc<Baseline>>,
}
