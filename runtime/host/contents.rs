//! Reading files and streams within a limit.

use std::fs::File;
use std::io::{self, Read as _};
use std::os::unix::fs::{FileExt as _, OpenOptionsExt as _};

use sbxc_compiler::host::{Contents, FileKind, HostError};
use sbxc_compiler::path::AbsPath;

use super::{host_error, kind, os_path};

/// Reads at most `limit` bytes from a stream, and fails if there are more.
pub(crate) fn read_bounded(stream: impl io::Read, limit: usize) -> Result<Vec<u8>, HostError> {
    let mut bytes = Vec::with_capacity(4096);
    stream.take(limit as u64 + 1).read_to_end(&mut bytes).map_err(host_error)?;
    if bytes.len() > limit { Err(HostError::TooLarge(limit)) } else { Ok(bytes) }
}

/// Reads an open file if it is a regular one within the limit.
pub(crate) fn read_regular(file: File, limit: usize) -> Result<Vec<u8>, HostError> {
    read_bounded(RegularFile::new(file, limit)?.file, limit)
}

/// Follows no symlink at the end of `path`, and does not wait at a FIFO.
pub(super) fn open(path: &AbsPath) -> Result<File, HostError> {
    let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK | libc::O_NOCTTY;
    File::options().read(true).custom_flags(flags).open(os_path(path)).map_err(host_error)
}

pub(super) struct RegularFile {
    file: File,
    size: usize,
}

impl RegularFile {
    pub fn new(file: File, limit: usize) -> Result<Self, HostError> {
        let metadata = file.metadata().map_err(host_error)?;
        match kind(metadata.file_type()) {
            FileKind::File if metadata.len() > limit as u64 => Err(HostError::TooLarge(limit)),
            FileKind::File => Ok(Self { file, size: metadata.len() as usize }),
            other => Err(HostError::NotAFile(other)),
        }
    }
}

impl Contents for RegularFile {
    fn size(&self) -> usize {
        self.size
    }

    fn read_at(&self, offset: usize, buffer: &mut [u8]) -> Result<(), HostError> {
        self.file.read_exact_at(buffer, offset as u64).map_err(host_error)
    }
}
