//! The kernel's mount calls, by descriptor and with no symlink followed. Only [`relative`] allocates.

use std::ffi::{CStr, CString};
use std::os::fd::{AsFd as _, BorrowedFd, OwnedFd};

use rustix::fs::{FileType, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;
use rustix::mount::{FsMountFlags, FsOpenFlags, MountAttrFlags, MoveMountFlags, OpenTreeFlags};
use rustix::path::DecInt;
use sbxc_compiler::host::Identity;
use sbxc_compiler::path::AbsPath;

use super::c_string;
use crate::sys;

pub(super) const INERT: MountAttrFlags = MountAttrFlags::MOUNT_ATTR_NOSUID.union(MountAttrFlags::MOUNT_ATTR_NODEV);

pub(super) const READ_ONLY: MountAttrFlags = MountAttrFlags::MOUNT_ATTR_RDONLY;

pub(super) fn relative(path: &AbsPath) -> CString {
    c_string(path.strip(&AbsPath::root()).filter(|rest| !rest.is_empty()).unwrap_or(b"."))
}

pub(super) fn open(from: BorrowedFd<'_>, path: &CStr, flags: OFlags) -> Result<OwnedFd, Errno> {
    rustix::fs::openat2(from, path, flags | OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), ResolveFlags::NO_SYMLINKS)
}

pub(super) fn new_mount(kind: &CStr, options: &[(&CStr, &CStr)], flags: MountAttrFlags) -> Result<OwnedFd, Errno> {
    let context = rustix::mount::fsopen(kind, FsOpenFlags::FSOPEN_CLOEXEC)?;
    rustix::mount::fsconfig_set_string(&context, c"source", kind)?;
    options.iter().try_for_each(|(name, value)| rustix::mount::fsconfig_set_string(&context, *name, *value))?;
    rustix::mount::fsconfig_create(&context)?;
    rustix::mount::fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, flags)
}

/// For a scratch directory that is mounted during a run, since the launch has given out all of `limit scratch`.
pub(super) const ONE_PAGE: u64 = 4096;

/// Empty files take memory too, so their number is limited with the size.
pub(super) fn limited_tmpfs(bytes: u64) -> Result<OwnedFd, Errno> {
    let [size, files] = [bytes, (bytes / 1024).max(4096)].map(DecInt::new);
    new_mount(c"tmpfs", &[(c"mode", c"755"), (c"size", size.as_c_str()), (c"nr_inodes", files.as_c_str())], INERT)
}

/// A detached copy of the tree at `source`, with `flags` added to every mount in it.
pub(super) fn clone_tree(source: BorrowedFd<'_>, flags: MountAttrFlags) -> Result<OwnedFd, Errno> {
    clone_entry(source, c"", flags)
}

/// The same for an entry of `directory`. If that is a symlink, the copy is of the symlink.
pub(super) fn clone_entry(directory: BorrowedFd<'_>, name: &CStr, flags: MountAttrFlags) -> Result<OwnedFd, Errno> {
    let how = OpenTreeFlags::OPEN_TREE_CLONE
        | OpenTreeFlags::OPEN_TREE_CLOEXEC
        | OpenTreeFlags::AT_EMPTY_PATH
        | OpenTreeFlags::AT_SYMLINK_NOFOLLOW
        | OpenTreeFlags::AT_NO_AUTOMOUNT
        | OpenTreeFlags::AT_RECURSIVE;
    let tree = rustix::mount::open_tree(directory, name, how)?;
    if !flags.is_empty() {
        sys::restrict_mount(tree.as_fd(), flags, true)?;
    }
    Ok(tree)
}

/// Makes a mount point in a directory of the sandbox's own, and mounts `tree` on it.
pub(super) fn attach_new(tree: &OwnedFd, parent: BorrowedFd<'_>, name: &CStr, is_directory: bool) -> Result<(), Errno> {
    if is_directory {
        rustix::fs::mkdirat(parent, name, Mode::from_raw_mode(0o755))?;
    } else {
        rustix::fs::mknodat(parent, name, FileType::RegularFile, Mode::from_raw_mode(0o444), 0)?;
    }
    rustix::mount::move_mount(tree, c"", parent, name, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)
}

pub(super) fn attach(tree: &OwnedFd, point: &OwnedFd) -> Result<(), Errno> {
    rustix::mount::move_mount(
        tree,
        c"",
        point,
        c"",
        MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH,
    )
}

/// Fails with `ESTALE` unless the file is what the plan says.
pub(super) fn expect(file: &OwnedFd, fits: impl Fn(FileType) -> bool, identity: Option<Identity>) -> Result<(), Errno> {
    let found = rustix::fs::fstat(file)?;
    let same = identity.is_none_or(|identity| identity == Identity { device: found.st_dev, inode: found.st_ino });
    if same && fits(FileType::from_raw_mode(found.st_mode)) { Ok(()) } else { Err(Errno::STALE) }
}
