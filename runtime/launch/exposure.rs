//! Reads exposed files, with the outcome that the profile chose for every failure.

use rustix::fs::OFlags;
use rustix::io::Errno;
use sbxc_compiler::diagnostic::Code;
use sbxc_compiler::ir::OnFailure;
use sbxc_compiler::limits::EXPOSURE_BYTES;
use sbxc_compiler::path::AbsPath;

use super::Failure;
use super::event::{Event, Message};
use super::prepare::open_canonical;
use crate::host::{cause, read_regular};

/// `None` if the file is absent. Nothing is decided by `stat` or `access`, which can succeed where
/// `open` does not.
pub(super) fn read(path: &AbsPath) -> Result<Option<Vec<u8>>, String> {
    match open_canonical(path, OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY) {
        Ok(file) => read_regular(file.into(), EXPOSURE_BYTES).map(Some).map_err(|error| error.to_string()),
        Err(Errno::NOENT | Errno::NOTDIR) => Ok(None),
        Err(error) => Err(cause(error)),
    }
}

/// The warning, or the refusal, for an exposure that failed.
pub(super) fn failed(path: &AbsPath, cause: &str, on_failure: OnFailure) -> Result<Event, Failure> {
    let message =
        |code: Code| Message { code: Some(code.as_str()), ..format!("cannot expose `{path}`: {cause}").into() };
    match on_failure {
        OnFailure::Warn => Ok(Event::Warning(message(Code::ExposureSkipped))),
        OnFailure::Refuse => Err(Failure::Refused(vec![message(Code::ExposureRefused)])),
    }
}
