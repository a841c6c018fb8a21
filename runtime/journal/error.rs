//! Why a journal cannot be kept or read.

use std::io;
use std::path::Path;

use sbxc_compiler::text::Bytes;

use crate::host::bytes;
use crate::sys::OsError;

#[derive(Debug, thiserror::Error)]
pub(crate) enum JournalError {
    #[error("there is no home directory to keep the journal in; set `HOME` or `XDG_STATE_HOME`")]
    NoHome,
    #[error("cannot {action} `{path}`: {cause}")]
    Failed { action: &'static str, path: Bytes, cause: OsError },
    #[error("the journal `{path}` is damaged: {cause}")]
    Damaged { path: Bytes, cause: String },
    #[error("the journal `{path}` is of version {version}, and this sbxc knows version {known}")]
    OtherVersion { path: Bytes, version: u32, known: u32 },
    #[error("run {0} is still going on; end it first")]
    StillRunning(String),
    #[error("another undo is under way in this project")]
    OtherUndo,
}

impl JournalError {
    pub(super) fn cannot<E: Into<io::Error>>(action: &'static str, path: &Path) -> impl FnOnce(E) -> Self {
        move |error| Self::Failed { action, path: bytes(path), cause: error.into().into() }
    }
}
