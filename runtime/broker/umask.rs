//! Makes new files with the caller's umask.

use std::cell::Cell;
use std::os::fd::{AsFd as _, BorrowedFd};

use rustix::fs::{AtFlags, Mode};
use rustix::io::Errno;
use rustix::path::DecInt;

use super::call::Call;
use super::files::{Entry, Files, HANDLE};
use super::process::Status;
use crate::sys;

/// The umask of one of the broker's threads.
pub(super) struct ThreadUmask {
    /// False where it is the whole launcher's, as containers refuse `unshare`.
    is_own: bool,
    bits: Cell<u32>,
}

impl ThreadUmask {
    pub fn new(files: &Files) -> Result<Self, Errno> {
        let is_own = sys::own_umask().is_ok();
        Ok(Self { is_own, bits: Status::own(files.proc.as_fd())?.umask()?.into() })
    }
}

/// How to give a new file the mode that the caller's own call would.
pub(super) struct Masked {
    /// To create it with.
    pub mode: Mode,
    /// The bits that the launcher's umask takes away, and the caller's does not.
    lost: Mode,
}

impl Call<'_> {
    pub fn mask(&self, status: &Status, directory: BorrowedFd<'_>, mode: Mode) -> Result<Masked, Errno> {
        let (ours, theirs) = (&self.process.recent.umask, status.umask()?);
        if ours.is_own && ours.bits.replace(theirs) != theirs {
            rustix::process::umask(Mode::from_raw_mode(theirs));
        }
        // The kernel applies no umask in a directory that has a default ACL.
        let has_acl =
            || rustix::fs::getxattr(Files::alias(directory), c"system.posix_acl_default", &mut [0_u8; 0]).is_ok();
        if ours.bits.get() == theirs || has_acl() {
            return Ok(Masked { mode, lost: Mode::empty() });
        }
        let mode = mode - Mode::from_raw_mode(theirs);
        Ok(Masked { mode, lost: mode & Mode::from_raw_mode(ours.bits.get()) })
    }
}

impl Masked {
    /// Call it on the new file.
    pub fn restore(&self, files: &Files, file: BorrowedFd<'_>) -> Result<(), Errno> {
        if self.lost.is_empty() {
            return Ok(());
        }
        let mode = Mode::from_raw_mode(rustix::fs::fstat(file)?.st_mode) | self.lost;
        rustix::fs::chmodat(&files.descriptors, DecInt::from_fd(file), mode, AtFlags::empty())
    }

    /// The same, for one that was not opened.
    pub fn restore_at(&self, files: &Files, entry: &Entry) -> Result<(), Errno> {
        if self.lost.is_empty() {
            return Ok(());
        }
        self.restore(files, rustix::fs::openat(&entry.parent, &*entry.name, HANDLE, Mode::empty())?.as_fd())
    }
}
