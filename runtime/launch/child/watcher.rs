//! Notices when a path is created, removed or replaced. Only making a [`Watcher`] allocates.

use std::collections::{BTreeSet, HashSet};
use std::ffi::CString;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd as _, BorrowedFd, OwnedFd};

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;
use sbxc_compiler::path::AbsPath;

use super::c_string;

pub(crate) struct Watcher {
    inotify: OwnedFd,
    /// Every directory above a watched path.
    directories: Vec<CString>,
    /// The names that matter, in whichever directory.
    names: HashSet<Vec<u8>>,
}

impl Watcher {
    /// It sees nothing until [`Self::add_watches`].
    pub fn new(paths: &[&AbsPath]) -> Result<Self, Errno> {
        let all: HashSet<_> = paths.iter().flat_map(|&path| path.ancestors().chain([path.clone()])).collect();
        let names = all.iter().map(|path| path.name().into()).collect();
        // Parents first, so that a directory that is made meanwhile is either watched or reported.
        let directories: BTreeSet<_> = all.iter().filter_map(AbsPath::parent).collect();
        let directories = directories.iter().map(|directory| c_string(directory.bytes())).collect();
        Ok(Self { inotify: inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?, directories, names })
    }

    pub fn fd(&self) -> BorrowedFd<'_> {
        self.inotify.as_fd()
    }

    /// Reads the pending events, and says whether any of them may be about a watched path.
    /// `on_removal` gets each such name that was removed or moved away.
    pub fn has_changes(&self, on_removal: impl Fn(&[u8])) -> Result<bool, Errno> {
        let mut buffer = [MaybeUninit::uninit(); 8192];
        let mut reader = inotify::Reader::new(&self.inotify, &mut buffer);
        let mut has_changes = false;
        // Bounded, so that a busy directory cannot keep the supervisor from its other work.
        for _ in 0..10_000 {
            let event = match reader.next() {
                Err(Errno::AGAIN) => return Ok(has_changes),
                other => other?,
            };
            let name = event.file_name().map(|name| name.to_bytes()).filter(|name| self.names.contains(*name));
            if let Some(name) = name
                && event.events().intersects(ReadFlags::DELETE | ReadFlags::MOVED_FROM)
            {
                on_removal(name);
            }
            has_changes |= name.is_some() || event.events().contains(ReadFlags::QUEUE_OVERFLOW);
        }
        Ok(true)
    }

    /// Watches the directories as they are now.
    pub fn add_watches(&self) -> Result<(), Errno> {
        for directory in &self.directories {
            let flags = WatchFlags::CREATE
                | WatchFlags::DELETE
                | WatchFlags::MOVE
                | WatchFlags::ONLYDIR
                | WatchFlags::DONT_FOLLOW;
            match inotify::add_watch(&self.inotify, directory.as_c_str(), flags) {
                // The watch on its parent tells when it is back. One that cannot be listed is not ours.
                Ok(_) | Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP | Errno::ACCESS) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}
