//! How to tell a placeholder: an empty file or directory that a launch makes to mount a cap on.

use std::fs::Metadata;
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt as _;

use sbxc_compiler::path::AbsPath;

use super::os_path;

/// The sticky bit means nothing where only the owner has access, so no one else sets it there.
pub(crate) const DIRECTORY_MARK: u32 = 0o1700;
pub(crate) const FILE_MARK: u32 = 0o1600;
/// A tree of more placeholders than this is taken for the command's.
const MAX_NESTED: usize = 1000;

pub(crate) fn is_placeholder(metadata: &Metadata) -> bool {
    // A directory inherits the set-group-id bit.
    match metadata.mode() & 0o5777 {
        DIRECTORY_MARK => metadata.is_dir(),
        FILE_MARK => metadata.is_file(),
        _ => false,
    }
}

/// Whether a path that was absent exists now. Another run's placeholder does not count.
///
/// The command can give anything a placeholder's mode. So it counts as one only if it holds no data:
/// it is an empty file, or a directory of nothing but placeholders.
pub(crate) fn has_appeared(path: &AbsPath) -> io::Result<bool> {
    let mut pending = vec![os_path(path).to_owned()];
    for _ in 0..MAX_NESTED {
        let Some(path) = pending.pop() else { return Ok(false) };
        let entries = match std::fs::symlink_metadata(&path) {
            Ok(found) if !is_placeholder(&found) || (found.is_file() && found.len() > 0) => return Ok(true),
            Ok(found) if found.is_file() => continue,
            found => found.and_then(|_| path.read_dir()),
        };
        match entries {
            Ok(entries) => {
                for entry in entries.take(MAX_NESTED) {
                    pending.push(entry?.path());
                }
            }
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {}
            Err(error) => return Err(error),
        }
    }
    Ok(true)
}
