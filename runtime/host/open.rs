//! Opening a path that the compiler resolved, without following a symlink that has appeared since.

use std::os::fd::OwnedFd;

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use sbxc_compiler::path::AbsPath;

use super::os_path;

/// Opens a canonical path, and fails if any part of it has become a symlink.
pub(crate) fn open_canonical(path: &AbsPath, flags: OFlags) -> Result<OwnedFd, Errno> {
    let flags = flags | OFlags::CLOEXEC;
    #[cfg(target_os = "linux")]
    return rustix::fs::openat2(
        rustix::fs::CWD,
        os_path(path),
        flags,
        Mode::empty(),
        rustix::fs::ResolveFlags::NO_SYMLINKS,
    );
    #[cfg(target_os = "macos")]
    return rustix::fs::open(os_path(path), flags | OFlags::from_bits_retain(libc::O_NOFOLLOW_ANY as _), Mode::empty());
}

pub(crate) fn open_parent(path: &AbsPath) -> Result<OwnedFd, Errno> {
    #[cfg(target_os = "linux")]
    let flags = OFlags::PATH | OFlags::DIRECTORY;
    #[cfg(not(target_os = "linux"))]
    let flags = OFlags::RDONLY | OFlags::DIRECTORY;
    open_canonical(&path.parent().unwrap_or_else(AbsPath::root), flags)
}
