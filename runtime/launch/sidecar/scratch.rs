//! The private directory that stands in for every `scratch` on the targets that have no mounts.
//!
//! Its run holds a lock on it. The kernel drops a killed run's lock, so the next run clears up.

use std::ffi::CStr;
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd as _, BorrowedFd};
use std::os::unix::fs::{MetadataExt as _, OpenOptionsExt as _, PermissionsExt as _};
use std::path::{Path, PathBuf};

use nix::sys::stat::{FchmodatFlags, Mode, fchmodat};
use rustix::fs::OFlags;
use sbxc_compiler::path::AbsPath;

use super::{Sidecar, Sidecars};
use crate::event::{EventSink, Warning};
use crate::host::bytes;
use crate::launch::ending::Ending;
use crate::launch::error::LaunchError;

const PREFIX: &str = "sbxc-scratch-";
const ATTEMPTS: usize = 20;
/// How deep a directory that the command has closed can lie, and still be removed.
const MAX_DEPTH: usize = 200;

/// Dropping it removes the directory.
struct Scratch {
    path: PathBuf,
    lock: File,
}

/// Gives its path.
pub(in crate::launch) fn create(sidecars: &mut Sidecars) -> Result<AbsPath, LaunchError> {
    let scratch = Scratch::new().map_err(LaunchError::cannot("make a scratch directory"))?;
    let path = AbsPath::new(&*bytes(&scratch.path));
    sidecars.add(Box::new(scratch));
    Ok(path)
}

impl Scratch {
    fn new() -> io::Result<Self> {
        let parent = std::env::temp_dir().canonicalize()?;
        for _ in 0..ATTEMPTS {
            let private = fs::Permissions::from_mode(0o700);
            let directory = tempfile::Builder::new().prefix(PREFIX).permissions(private).tempdir_in(&parent)?;
            // Until it is locked, another run can take it for a killed run's.
            if let Some(scratch) = Self::claim(directory.path())? {
                drop(directory.keep());
                return Ok(scratch);
            }
        }
        Err(io::ErrorKind::ResourceBusy.into())
    }

    /// `None` if it is gone, another user's, or in use.
    fn claim(path: &Path) -> io::Result<Option<Self>> {
        let lock = match File::options().read(true).custom_flags(libc::O_DIRECTORY | libc::O_NOFOLLOW).open(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            other => other?,
        };
        match rustix::fs::flock(&lock, rustix::fs::FlockOperation::NonBlockingLockExclusive) {
            Err(rustix::io::Errno::WOULDBLOCK) => return Ok(None),
            other => other?,
        }
        let is_ours = lock.metadata()?.uid() == rustix::process::geteuid().as_raw() && path.try_exists()?;
        Ok(is_ours.then(|| Self { path: path.into(), lock }))
    }

    fn remove(&self, sink: EventSink<'_>) {
        let removed = fs::remove_dir_all(&self.path).or_else(|error| match error.kind() {
            io::ErrorKind::PermissionDenied => {
                unlock(self.lock.as_fd(), c".", MAX_DEPTH).and_then(|()| fs::remove_dir_all(&self.path))
            }
            _ => Err(error),
        });
        if let Err(error) = removed {
            sink(Warning::ScratchNotRemoved { path: bytes(&self.path), cause: error.into() }.into());
        }
    }
}

/// Gives the user all rights on a directory and those in it. Go, for one, makes its modules read-only.
fn unlock(parent: BorrowedFd<'_>, name: &CStr, depth: usize) -> io::Result<()> {
    fchmodat(parent, name, Mode::S_IRWXU, FchmodatFlags::NoFollowSymlink)?;
    let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let directory = rustix::fs::openat(parent, name, flags, rustix::fs::Mode::empty())?;
    for entry in rustix::fs::Dir::read_from(&directory)? {
        let entry = entry?;
        let (name, kind) = (entry.file_name(), entry.file_type());
        if depth > 0 && kind.is_dir() && name != c"." && name != c".." {
            unlock(directory.as_fd(), name, depth - 1)?;
        }
    }
    Ok(())
}

impl Sidecar for Scratch {
    fn finish(self: Box<Self>, _: Option<Ending>, sink: EventSink<'_>) {
        self.remove(sink);
        // What cannot be listed or opened is not this user's to clear.
        let entries = self.path.parent().and_then(|parent| parent.read_dir().ok()).into_iter().flatten().flatten();
        let others = entries.filter(|entry| bytes(entry.file_name()).starts_with(PREFIX.as_bytes()));
        others.filter_map(|entry| Self::claim(&entry.path()).ok()?).for_each(|left| left.remove(sink));
    }
}

impl Drop for Scratch {
    /// After a launch that failed. Whatever stays is cleared by the next run.
    fn drop(&mut self) {
        self.remove(&mut |_| {});
    }
}
