//! What a run left in a repository for git to run or obey.

use sbxc_compiler::path::AbsPath;
use sbxc_compiler::resolve::{Finding, Redirection};
use thiserror::Error;

use super::optional;
use crate::sys::OsError;

#[derive(Debug, Error)]
pub(crate) enum GitWarning {
    #[error(
        "`{0}` appeared during the run; it belongs to a repository whose hooks and config were not protected, so check them before you run git there"
    )]
    PathAppeared(AbsPath),
    #[error("the symlink `{0}` was replaced during the run; check it before you run git there")]
    LinkReplaced(AbsPath),
    #[error("`{path}` would redirect git to another configuration, and was renamed to `{name}`")]
    RedirectRenamed { path: AbsPath, name: String },
    #[error(
        "`{path}` would redirect git to another configuration, and cannot be renamed ({cause}); remove it before you run git there"
    )]
    RedirectRemains { path: AbsPath, cause: OsError },
    #[error(
        "the index gained the repository `{0}`; git obeys its hooks and config, which were not protected, so check them before you run git here"
    )]
    RepositoryAdded(AbsPath),
    #[error(
        "cannot check the index in `{git_dir}` for new repositories and changed hooks: {cause}; delete it, and run `git reset` to rebuild it"
    )]
    IndexUnreadable { git_dir: AbsPath, cause: String },
    #[error(
        "the index entry of `{path}` changed during the run{}; a checkout would put that version in place of what is protected, so review it and the new commits first",
 optional(" (", &(*.count > 1).then_some(.count), " entries in all under that rule)")
    )]
    IndexEntryChanged { path: AbsPath, count: usize },
    #[error("{0}; this happened during the run, so restore it or delete the worktree before you run git there")]
    WorktreeRedirected(Redirection),
    #[error("`{0}` was written during the run, and git would run or obey it; review it before you run git there")]
    UnprotectedWritten(AbsPath),
    #[error("cannot check `{path}` for what git would run or obey: {cause}; look at it before you run git there")]
    NotChecked { path: AbsPath, cause: String },
}

impl From<Finding> for GitWarning {
    fn from(finding: Finding) -> Self {
        match finding {
            Finding::Gitlink(path) => Self::RepositoryAdded(path),
            Finding::IndexEntry { path, count } => Self::IndexEntryChanged { path, count },
            Finding::IndexUnreadable { git_dir, cause } => Self::IndexUnreadable { git_dir, cause: cause.to_string() },
            Finding::Redirection(redirection) => Self::WorktreeRedirected(redirection),
            Finding::Module(path) => Self::PathAppeared(path),
            Finding::Unprotected(path) => Self::UnprotectedWritten(path),
            Finding::NotChecked { path, cause } => Self::NotChecked { path, cause: cause.to_string() },
        }
    }
}
