//! Notices when a path on the host is created or replaced.

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd as _, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt as _;

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;
use sbxc_compiler::path::AbsPath;

use crate::host::os_path;

pub(super) struct Watcher {
    inotify: OwnedFd,
    /// Every directory above a watched path.
    directories: Vec<AbsPath>,
    /// The names that matter, in whichever directory.
    names: HashSet<OsString>,
}

impl Watcher {
    /// It sees nothing until [`Self::add_watches`].
    pub fn new(paths: &[&AbsPath]) -> Result<Self, Errno> {
        let all: HashSet<_> = paths.iter().flat_map(|&path| path.ancestors().chain([path.clone()])).collect();
        let names = all.iter().map(|path| OsStr::from_bytes(path.name()).into()).collect();
        let directories = all.iter().filter_map(AbsPath::parent).collect::<HashSet<_>>().into_iter().collect();
        Ok(Self { inotify: inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?, directories, names })
    }

    pub fn fd(&self) -> BorrowedFd<'_> {
        self.inotify.as_fd()
    }

    /// Reads the pending events, and says whether any of them may be about a watched path.
    pub fn has_changes(&self) -> Result<bool, Errno> {
        let mut buffer = [MaybeUninit::uninit(); 8192];
        let mut reader = inotify::Reader::new(&self.inotify, &mut buffer);
        let mut has_changes = false;
        // Bounded, so that a busy directory cannot keep the supervisor from its other work.
        for _ in 0..10_000 {
            let event = match reader.next() {
                Err(Errno::AGAIN) => return Ok(has_changes),
                other => other?,
            };
            let named = event.file_name().is_some_and(|name| self.names.contains(OsStr::from_bytes(name.to_bytes())));
            has_changes |= named || event.events().contains(ReadFlags::QUEUE_OVERFLOW);
        }
        Ok(true)
    }

    /// Watches the directories as they are now.
    pub fn add_watches(&self) -> Result<(), Errno> {
        for directory in &self.directories {
            let flags = WatchFlags::CREATE | WatchFlags::MOVED_TO | WatchFlags::ONLYDIR | WatchFlags::DONT_FOLLOW;
            match inotify::add_watch(&self.inotify, os_path(directory), flags) {
                // The watch on its parent tells when it is back. One that cannot be listed is not ours.
                Ok(_) | Err(Errno::NOENT | Errno::NOTDIR | Errno::ACCESS) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}
