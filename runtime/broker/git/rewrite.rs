//! Puts the broker's own copy in the place of a file, so that what was checked is what git reads.

use std::fs::File;
use std::hash::BuildHasher as _;
use std::io::Write as _;
use std::os::fd::OwnedFd;

use rustix::fs::{AtFlags, Mode, OFlags, RenameFlags, Timespec, Timestamps};
use rustix::io::Errno;
use sbxc_compiler::host::HostError;
use sbxc_compiler::limits::GIT_CONFIG_BYTES;

use crate::broker::files::{Files, Object};
use crate::broker::recording::Recording;
use crate::host::read_bounded;

pub(super) struct Contents {
    pub bytes: Vec<u8>,
    pub mode: Mode,
    modified: Timespec,
}

impl Contents {
    pub fn read(files: &Files, file: &Object) -> Result<Self, Errno> {
        if !file.kind().is_file() {
            return Err(Errno::ACCESS);
        }
        let failed = |error| if matches!(error, HostError::TooLarge(_)) { Errno::FBIG } else { Errno::IO };
        let bytes =
            read_bounded(File::from(files.reopen(&file.fd, OFlags::RDONLY)?), GIT_CONFIG_BYTES).map_err(failed)?;
        let modified = Timespec { tv_sec: file.stat.st_mtime, tv_nsec: file.stat.st_mtime_nsec as _ };
        Ok(Self { bytes, mode: Mode::from_raw_mode(file.stat.st_mode & 0o777), modified })
    }

    /// Call it with an exclusive claim on the directory, or the command could open the copy.
    pub fn install(&self, recording: &Recording<'_>, directory: &OwnedFd, name: &[u8]) -> Result<(), Errno> {
        let temporary = format!(".sbxc-{:016x}", std::hash::RandomState::new().hash_one(name));
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let create = || rustix::fs::openat(directory, &temporary, flags, Mode::RUSR | Mode::WUSR);
        let mut copy = File::from(recording.create_open(directory, temporary.as_bytes(), create)?);
        let mut fill = || {
            copy.write_all(&self.bytes).map_err(|error| Errno::from_io_error(&error).unwrap_or(Errno::IO))?;
            rustix::fs::fchmod(&copy, self.mode)?;
            rustix::fs::futimens(&copy, &Timestamps { last_access: self.modified, last_modification: self.modified })?;
            // A crash must leave the old text or the new one.
            rustix::fs::fdatasync(&copy)?;
            recording.rename((directory, temporary.as_bytes()), (directory, name), RenameFlags::empty())
        };
        // The first failure is the one to report.
        fill().inspect_err(|_| {
            let _ = recording.remove(directory, temporary.as_bytes(), AtFlags::empty());
        })
    }
}
