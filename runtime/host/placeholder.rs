//! How to tell a placeholder: an empty file or directory that a launch makes to mount a cap on.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt as _;

use sbxc_compiler::path::AbsPath;

use super::os_path;

/// The sticky bit means nothing where only the owner has access, so no one else sets it there.
pub(crate) const DIRECTORY_MARK: u32 = 0o1700;
pub(crate) const FILE_MARK: u32 = 0o1600;

pub(crate) fn is_placeholder(metadata: &Metadata) -> bool {
    // A directory inherits the set-group-id bit.
    match metadata.mode() & 0o5777 {
        DIRECTORY_MARK => metadata.is_dir(),
        FILE_MARK => metadata.is_file(),
        _ => false,
    }
}

/// Whether a path that was absent exists now. Another run's placeholder does not count.
pub(crate) fn has_appeared(path: &AbsPath) -> bool {
    std::fs::symlink_metadata(os_path(path)).is_ok_and(|found| !is_placeholder(&found))
}
