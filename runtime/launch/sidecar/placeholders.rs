//! What a launch makes on the host: materialised directories, and placeholders.
//!
//! A placeholder keeps all its state in itself, so runs share it whatever their environments. It
//! is marked by its mode, which it has from the moment that it exists, and each run that relies on
//! it holds a shared `flock` on it. Whoever can get the exclusive lock afterwards was the last
//! one out and removes it. The kernel drops a killed run's lock, so the next run clears up.

use std::fs::{File, Metadata};
use std::os::fd::OwnedFd;
use std::time::Duration;

use rustix::fs::{AtFlags, FlockOperation, Mode, OFlags};
use rustix::io::Errno;
use sbxc_compiler::backend::mounts::{Preparation, Prepare};
use sbxc_compiler::path::AbsPath;

use super::Sidecar;
use crate::event::{Advice, EventSink, Refusal, Warning};
use crate::host::placeholder::{DIRECTORY_MARK, FILE_MARK, is_placeholder};
use crate::host::{identity, open_parent, os_path};
use crate::launch::ending::Ending;
use crate::launch::error::LaunchError;

const LOCK_ATTEMPTS: usize = 2000;
/// Stands for a file that came out with less than its owner's permissions. No call here gives it.
const UMASK_TOO_WIDE: Errno = Errno::DOM;

/// The placeholders that one run holds. Dropping it lets go of them.
#[derive(Default)]
pub(crate) struct Placeholders {
    held: Vec<(AbsPath, File)>,
}

pub(crate) fn prepare(steps: &[Preparation]) -> Result<Placeholders, LaunchError> {
    let mut placeholders = Placeholders::default();
    for Preparation { action, path } in steps {
        let (done, verb) = match action {
            Prepare::Materialise => (materialise(path), "materialise"),
            Prepare::PlaceholderDirectory | Prepare::PlaceholderFile => {
                let held = hold(path, *action == Prepare::PlaceholderDirectory);
                (held.map(|file| placeholders.held.push((path.clone(), file))), "make a placeholder for the cap on")
            }
        };
        done.map_err(|error| {
            let refusal = |advice| Refusal::failed(format!("{verb} `{path}`"), error, advice);
            match error {
                Errno::NOENT | Errno::LOOP | Errno::NOTDIR | Errno::ISDIR | Errno::STALE => {
                    LaunchError::Changed(refusal(None))
                }
                UMASK_TOO_WIDE => {
                    Refusal::failed(format!("{verb} `{path}`"), Errno::ACCESS, Some(Advice::Umask)).into()
                }
                _ if *action == Prepare::Materialise => refusal(None).into(),
                _ => refusal(Some(Advice::CreateCappedPath)).into(),
            }
        })?;
    }
    Ok(placeholders)
}

fn metadata(file: &File) -> Result<Metadata, Errno> {
    file.metadata().map_err(|error| Errno::from_io_error(&error).unwrap_or(Errno::IO))
}

fn open_directory(parent: &OwnedFd, name: &[u8], mode: u32) -> Result<File, Errno> {
    // A directory that cannot be opened for lack of a descriptor would never be removed.
    drop(rustix::io::fcntl_dupfd_cloexec(parent, 0)?);
    match rustix::fs::mkdirat(parent, name, Mode::from_raw_mode(mode as _)) {
        Ok(()) => remove_if_closed(parent, name, Mode::RWXU, AtFlags::REMOVEDIR)?,
        Err(Errno::EXIST) => {}
        Err(error) => return Err(error),
    }
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    rustix::fs::openat(parent, name, flags, Mode::empty()).map(File::from)
}

/// What the umask has closed to its owner could not be told from a user's file, nor be used by a later run.
fn remove_if_closed(parent: &OwnedFd, name: &[u8], needed: Mode, how: AtFlags) -> Result<(), Errno> {
    if Mode::from_raw_mode(rustix::fs::statat(parent, name, AtFlags::SYMLINK_NOFOLLOW)?.st_mode).contains(needed) {
        return Ok(());
    }
    rustix::fs::unlinkat(parent, name, how).and(Err(UMASK_TOO_WIDE))
}

fn open_file(parent: &OwnedFd, name: &[u8]) -> Result<File, Errno> {
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    match rustix::fs::openat(parent, name, flags | OFlags::CREATE | OFlags::EXCL, Mode::from_raw_mode(FILE_MARK as _)) {
        Ok(file) => remove_if_closed(parent, name, Mode::RUSR | Mode::WUSR, AtFlags::empty()).map(|()| file.into()),
        Err(Errno::EXIST) => rustix::fs::openat(parent, name, flags, Mode::empty()).map(File::from),
        Err(error) => Err(error),
    }
}

fn materialise(path: &AbsPath) -> Result<(), Errno> {
    let directory = open_directory(&open_parent(path)?, path.name(), 0o700)?;
    if is_placeholder(&metadata(&directory)?) {
        rustix::fs::fchmod(&directory, Mode::RWXU)?;
    }
    Ok(())
}

/// Makes a placeholder, or joins the runs that hold it.
fn hold(path: &AbsPath, directory: bool) -> Result<File, Errno> {
    let (parent, name) = (open_parent(path)?, path.name());
    for _ in 0..LOCK_ATTEMPTS {
        let opened = if directory { open_directory(&parent, name, DIRECTORY_MARK) } else { open_file(&parent, name) };
        let file = match opened {
            Err(Errno::NOENT) if rustix::fs::fstat(&parent)?.st_nlink > 0 => continue,
            other => other?,
        };
        match rustix::fs::flock(&file, FlockOperation::NonBlockingLockShared) {
            // The last run out may have removed it between the open and the lock.
            Ok(()) if is_at(&file, path) => return Ok(file),
            Ok(()) => {}
            Err(Errno::WOULDBLOCK) => std::thread::sleep(Duration::from_millis(1)),
            Err(error) => return Err(error),
        }
    }
    Err(Errno::WOULDBLOCK)
}

fn is_at(file: &File, path: &AbsPath) -> bool {
    let (open, named) = (file.metadata(), std::fs::symlink_metadata(os_path(path)));
    open.is_ok_and(|open| named.is_ok_and(|named| identity(&open) == identity(&named)))
}

/// Gives true for a directory that stays, because something was put into it.
fn release(path: &AbsPath, file: &File) -> Result<bool, Errno> {
    // A failed upgrade drops the shared lock too, so of two runs that end together one succeeds.
    match rustix::fs::flock(file, FlockOperation::NonBlockingLockExclusive) {
        Err(Errno::WOULDBLOCK) => return Ok(false),
        other => other?,
    }
    let found = metadata(file)?;
    if !is_placeholder(&found) || !is_at(file, path) {
        return Ok(false);
    }
    let parent = open_parent(path)?;
    let removed = match found.is_dir() {
        true => rustix::fs::unlinkat(&parent, path.name(), AtFlags::REMOVEDIR),
        false if found.len() == 0 => rustix::fs::unlinkat(&parent, path.name(), AtFlags::empty()),
        false => Err(Errno::NOTEMPTY),
    };
    if !matches!(removed, Err(Errno::NOTEMPTY | Errno::EXIST)) {
        return removed.map(|()| false);
    }
    // Someone put something in it, so it is theirs now, with the mode that its parent suggests.
    let inherited = rustix::fs::fstat(&parent)?.st_mode & if found.is_dir() { 0o755 } else { 0o644 };
    rustix::fs::fchmod(file, Mode::from_raw_mode(inherited)).map(|()| found.is_dir())
}

impl Placeholders {
    fn release(&mut self, sink: EventSink<'_>) {
        // Children first, and each stays locked until its parent has been dealt with.
        let mut child: Option<&AbsPath> = None;
        for (path, file) in self.held.iter().rev() {
            let is_parent = child.replace(path).is_some_and(|child| child.is_beneath(path));
            match release(path, file) {
                // One that holds another cap was always meant to be a directory.
                Ok(true) if !is_parent => sink(Warning::PlaceholderFilled(path.clone()).into()),
                Ok(_) => {}
                Err(error) => sink(Warning::PlaceholderNotRemoved { path: path.clone(), cause: error.into() }.into()),
            }
        }
        for (_, file) in self.held.drain(..) {
            // A child that another thread has forked may still share the descriptor.
            let _ = rustix::fs::flock(&file, FlockOperation::Unlock);
        }
    }
}

impl Sidecar for Placeholders {
    fn finish(mut self: Box<Self>, _: Option<Ending>, sink: EventSink<'_>) {
        self.release(sink);
    }
}

impl Drop for Placeholders {
    /// After a launch that failed. Whatever stays is cleared by the next run.
    fn drop(&mut self) {
        self.release(&mut |_| {});
    }
}
