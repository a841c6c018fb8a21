//! Reaching the user's files without following a symlink, which the command may have planted.

use std::fs::File;
use std::io::{self, BufRead as _, BufReader};
use std::os::fd::{AsFd as _, AsRawFd as _, BorrowedFd, OwnedFd};

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use sbxc_compiler::path::{AbsPath, components};

use crate::host::open_canonical;

/// Opens a file without reading it or following it.
pub(super) const HANDLE: OFlags = OFlags::PATH.union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);

/// A path to the very file that a descriptor stands for.
pub(super) fn alias(file: BorrowedFd<'_>) -> String {
    format!("/proc/self/fd/{}", file.as_raw_fd())
}

/// What has that name, symlink or not. `None` if nothing has.
pub(super) fn handle_in(directory: BorrowedFd<'_>, name: &[u8]) -> Result<Option<OwnedFd>, Errno> {
    match rustix::fs::openat(directory, name, HANDLE, Mode::empty()) {
        Err(Errno::NOENT) => Ok(None),
        found => found.map(Some),
    }
}

/// What is at a real path. Moving directories can make one longer than the kernel takes.
pub(super) fn handle(path: &AbsPath) -> Result<OwnedFd, Errno> {
    match open_canonical(path, HANDLE) {
        Err(Errno::NAMETOOLONG) => components(path.bytes())
            .try_fold(handle(&AbsPath::root())?, |above, name| handle_in(above.as_fd(), name)?.ok_or(Errno::NOENT)),
        other => other,
    }
}

pub(super) fn reopen(file: BorrowedFd<'_>, flags: OFlags) -> Result<OwnedFd, Errno> {
    rustix::fs::open(alias(file), flags | OFlags::CLOEXEC, Mode::empty())
}

pub(super) fn set_mode(file: BorrowedFd<'_>, mode: u32) -> Result<(), Errno> {
    rustix::fs::chmod(alias(file), Mode::from_raw_mode(mode))
}

/// Runs `read`, also on a file whose owner has taken that right from themselves.
pub(super) fn as_readable<T>(file: BorrowedFd<'_>, read: impl Fn() -> Result<T, Errno>) -> Result<T, Errno> {
    match read() {
        Err(Errno::ACCESS) => {
            let mode = rustix::fs::fstat(file)?.st_mode;
            set_mode(file, mode | libc::S_IRUSR).map_err(|_| Errno::ACCESS)?;
            let result = read();
            set_mode(file, mode).and(result)
        }
        result => result,
    }
}

pub(super) fn open_to_read(file: BorrowedFd<'_>) -> Result<File, Errno> {
    as_readable(file, || reopen(file, OFlags::RDONLY)).map(File::from)
}

pub(super) fn have_same_contents(a: File, b: File) -> io::Result<bool> {
    if a.metadata()?.len() != b.metadata()?.len() {
        return Ok(false);
    }
    let [mut a, mut b] = [a, b].map(|file| BufReader::with_capacity(1 << 16, file));
    loop {
        let (ours, theirs) = (a.fill_buf()?, b.fill_buf()?);
        let length = ours.len().min(theirs.len());
        if length == 0 || ours.get(..length) != theirs.get(..length) {
            return Ok(ours.is_empty() && theirs.is_empty());
        }
        a.consume(length);
        b.consume(length);
    }
}
