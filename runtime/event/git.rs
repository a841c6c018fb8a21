//! What a run left in a repository for git to run or obey.

use sbxc_compiler::path::AbsPath;
use thiserror::Error;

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
    #[error("cannot check the index in `{git_dir}` for new repositories: {cause}")]
    IndexUnreadable { git_dir: AbsPath, cause: String },
}
