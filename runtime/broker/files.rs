//! The sandbox's files, as the broker reaches them from outside: by descriptor.

use std::os::fd::{AsFd, AsRawFd as _, BorrowedFd, OwnedFd};

use rustix::fs::{AtFlags, FileType, Mode, OFlags, ResolveFlags, Stat};
use rustix::io::Errno;
use rustix::path::DecInt;
use sbxc_compiler::path::AbsPath;

/// What opens a file without reading it or following it.
pub(super) const HANDLE: OFlags = OFlags::PATH.union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);

/// How many entries beneath a directory are checked before it is moved. Past that the call fails with `EXDEV`,
/// at which `mv` copies.
pub(super) const MAX_CHECKED: usize = 1_000_000;

pub(super) struct Files {
    /// The sandbox's root directory.
    pub root: OwnedFd,
    /// The launcher's `/proc`.
    pub proc: OwnedFd,
    /// The launcher's `/proc/self/fd`.
    pub descriptors: OwnedFd,
}

/// A file that exists.
pub(super) struct Object {
    pub fd: OwnedFd,
    pub stat: Stat,
}

/// A name in a directory, whether or not anything has it.
pub(super) struct Entry {
    pub parent: OwnedFd,
    pub name: Vec<u8>,
    /// Whether a slash followed it, so that it must be a directory.
    pub has_slash: bool,
}

impl Object {
    pub fn new(fd: OwnedFd) -> Result<Self, Errno> {
        Ok(Self { stat: rustix::fs::fstat(&fd)?, fd })
    }

    pub fn identity(&self) -> (u64, u64) {
        identity(&self.stat)
    }

    pub fn kind(&self) -> FileType {
        FileType::from_raw_mode(self.stat.st_mode)
    }
}

impl Entry {
    /// The name as the caller wrote it. No call on an entry follows a symlink there, even with a slash.
    pub fn spelling(&self) -> Vec<u8> {
        [self.name.as_slice(), if self.has_slash { b"/" } else { b"" }].concat()
    }

    /// Fails as the kernel does before it looks at the name.
    pub fn search(&self) -> Result<(), Errno> {
        kind_in(&self.parent, b".").map(drop)
    }

    pub fn exists(&self) -> bool {
        self.kind().is_ok_and(|kind| kind.is_some())
    }

    pub fn kind(&self) -> Result<Option<FileType>, Errno> {
        kind_in(&self.parent, &self.name)
    }
}

/// The device and the inode, which tell one file from another.
pub(super) fn identity(stat: &Stat) -> (u64, u64) {
    (stat.st_dev, stat.st_ino)
}

/// Whether it is the device number of `/dev/tty`, which stands for the terminal of whoever opens it.
pub(super) fn is_dev_tty(device: u64) -> bool {
    device == rustix::fs::makedev(5, 0)
}

pub(super) fn is_for_writing(flags: OFlags) -> bool {
    [OFlags::WRONLY, OFlags::RDWR].contains(&(flags & OFlags::ACCMODE))
}

/// The path without the ` (deleted)` that the kernel adds once a file is unlinked. A real name can also end so.
pub(super) fn without_deleted_suffix(path: &AbsPath) -> Option<AbsPath> {
    let name = path.name().strip_suffix(b" (deleted)").filter(|name| !matches!(*name, b"" | b"." | b".."))?;
    Some(path.parent()?.join(name))
}

/// `None` if nothing is there.
pub(super) fn kind_in(directory: impl AsFd, name: &[u8]) -> Result<Option<FileType>, Errno> {
    match rustix::fs::statat(directory, name, AtFlags::SYMLINK_NOFOLLOW) {
        Err(Errno::NOENT) => Ok(None),
        found => Ok(Some(FileType::from_raw_mode(found?.st_mode))),
    }
}

/// Opens a path without `..` beneath a directory, and fails with `ELOOP` at any symlink before its end.
pub(super) fn open_beneath(directory: impl AsFd, path: &[u8], flags: OFlags) -> Result<OwnedFd, Errno> {
    let start = path.iter().position(|byte| *byte != b'/');
    let path = start.and_then(|start| path.get(start..)).unwrap_or(b".");
    rustix::fs::openat2(directory, path, flags | OFlags::CLOEXEC, Mode::empty(), ResolveFlags::NO_SYMLINKS)
}

/// The names in an open directory, with their kinds.
pub(super) fn list(directory: OwnedFd) -> Result<impl Iterator<Item = Result<(Vec<u8>, FileType), Errno>>, Errno> {
    let mut entries = rustix::fs::Dir::new(directory)?;
    Ok(std::iter::from_fn(move || {
        let entry =
            entries.find(|entry| !entry.as_ref().is_ok_and(|it| matches!(it.file_name().to_bytes(), b"." | b"..")))?;
        Some(entry.and_then(|entry| {
            let name = entry.file_name().to_bytes();
            let kind = match entry.file_type() {
                FileType::Unknown => kind_in(entries.fd()?, name)?.unwrap_or(FileType::Unknown),
                kind => kind,
            };
            Ok((name.into(), kind))
        }))
    }))
}

impl Files {
    pub fn new(root: OwnedFd) -> Result<Self, Errno> {
        let open = |path| rustix::fs::open(path, OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty());
        Ok(Self { root, proc: open(c"/proc")?, descriptors: open(c"/proc/self/fd")? })
    }

    /// Where the file is now, in the sandbox. `None` for a pipe, a socket and the like.
    pub fn path_of(&self, file: BorrowedFd<'_>) -> Result<Option<AbsPath>, Errno> {
        let mut buffer = [std::mem::MaybeUninit::uninit(); sbxc_compiler::limits::PATH_BYTES];
        let (path, rest) = rustix::fs::readlinkat_raw(&self.descriptors, DecInt::from_fd(file), &mut buffer)?;
        if rest.is_empty() { Err(Errno::NAMETOOLONG) } else { Ok(path.starts_with(b"/").then(|| AbsPath::new(path))) }
    }

    /// Whether no directory holds the file. Some FUSE file systems count no links at all.
    pub fn is_nameless(&self, file: &Object) -> Result<bool, Errno> {
        let is_suspect = file.stat.st_nlink == 0 || !(file.kind().is_file() || file.kind().is_dir());
        let is_lost = |path: AbsPath| file.stat.st_nlink == 0 && without_deleted_suffix(&path).is_some();
        Ok(is_suspect && self.path_of(file.fd.as_fd())?.is_none_or(is_lost))
    }

    /// Opens the very file that a descriptor stands for.
    pub fn reopen(&self, file: impl AsFd, flags: OFlags) -> Result<OwnedFd, Errno> {
        let flags = flags | OFlags::NOCTTY | OFlags::CLOEXEC;
        rustix::fs::openat(&self.descriptors, DecInt::from_fd(&file), flags, Mode::empty())
    }

    /// A path to that file, for a call that takes no descriptor.
    pub fn alias(file: BorrowedFd<'_>) -> String {
        format!("/proc/self/fd/{}", file.as_raw_fd())
    }

    /// Opens a real path of the sandbox's.
    pub fn open(&self, path: &AbsPath, flags: OFlags) -> Result<OwnedFd, Errno> {
        open_beneath(&self.root, path.bytes(), flags)
    }

    /// Whether a file of a `/proc` belongs to the sandbox's own, and not to one that shows the host's processes.
    pub fn is_in_own_proc(&self, file: &Object) -> Result<bool, Errno> {
        Ok(rustix::fs::statat(&self.root, c"proc", AtFlags::SYMLINK_NOFOLLOW)?.st_dev == file.stat.st_dev)
    }
}

pub(super) fn is_in_proc(file: &Object) -> Result<bool, Errno> {
    Ok(rustix::fs::major(file.stat.st_dev) == 0
        && rustix::fs::fstatfs(&file.fd)?.f_type == rustix::fs::PROC_SUPER_MAGIC)
}
