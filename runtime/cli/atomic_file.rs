//! Writing a file under a temporary name and then renaming it, so that no reader finds it half written.

use std::io::{self, Write as _};
use std::os::unix::fs::PermissionsExt as _;
use std::path::Path;

pub(super) fn replace(file: &Path, text: &str, executable: bool) -> io::Result<()> {
    stage(file, text, executable)?.persist(file).map(drop).map_err(|error| error.error)
}

/// Fails if anything has the name, a dangling symlink included.
pub(super) fn create_new(file: &Path, text: &str) -> io::Result<()> {
    stage(file, text, false)?.persist_noclobber(file).map(drop).map_err(|error| error.error)
}

/// Writes `text` beside `file`, under a temporary name.
fn stage(file: &Path, text: &str, executable: bool) -> io::Result<tempfile::NamedTempFile> {
    let directory = file.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let mode = std::fs::Permissions::from_mode(if executable { 0o777 } else { 0o666 });
    let mut temporary = tempfile::Builder::new()
        .permissions(mode)
        .tempfile_in(directory)
        .map_err(|error| io::Error::from(error.kind()))?;
    temporary.write_all(text.as_bytes())?;
    Ok(temporary)
}
