//! Makes new files with the caller's umask.

use std::cell::Cell;
use std::os::fd::{AsFd as _, BorrowedFd};

use rustix::fs::{AtFlags, Mode};
use rustix::io::Errno;
use rustix::path::DecInt;

use super::files::{Entry, Files, HANDLE};
use crate::sys;

/// The umask of one of the broker's threads.
pub(super) struct ThreadUmask {
    /// False where it is the whole launcher's, as containers refuse `unshare`.
    is_own: bool,
    bits: Cell<u32>,
}

impl ThreadUmask {
    /// `bits` are what the thread has now.
    pub fn new(bits: u32) -> Self {
        Self { is_own: sys::own_umask().is_ok(), bits: bits.into() }
    }

    /// For a new file in `directory`, of a caller whose umask is `theirs`.
    pub fn mask(&self, theirs: u32, directory: BorrowedFd<'_>, mode: Mode) -> Masked {
        if self.is_own && self.bits.replace(theirs) != theirs {
            rustix::process::umask(Mode::from_raw_mode(theirs));
        }
        // The kernel applies no umask in a directory that has a default ACL.
        let has_acl =
            || rustix::fs::getxattr(Files::alias(directory), c"system.posix_acl_default", &mut [0_u8; 0]).is_ok();
        if self.bits.get() == theirs || has_acl() {
            return Masked { mode, lost: Mode::empty() };
        }
        let mode = mode - Mode::from_raw_mode(theirs);
        Masked { mode, lost: mode & Mode::from_raw_mode(self.bits.get()) }
    }
}

/// How to give a new file the mode that the caller's own call would.
pub(super) struct Masked {
    /// To create it with.
    pub mode: Mode,
    /// The bits that the launcher's umask takes away, and the caller's does not.
    lost: Mode,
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
