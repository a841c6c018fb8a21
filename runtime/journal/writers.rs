//! The files that a run has open for writing. Once it has closed one, any further change is someone else's.

use std::collections::HashMap;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd as _, OwnedFd};
use std::sync::Arc;

use rustix::fs::inotify::{self, ReadFlags, WatchFlags};

use super::files::alias;
use super::log::Number;

pub(super) struct Writers {
    /// Without one, as past the user's limit on them, each file counts as open until the run ends.
    inotify: Option<Arc<OwnedFd>>,
    files: HashMap<Number, Written>,
    watches: HashMap<i32, Number>,
}

struct Written {
    handle: OwnedFd,
    /// Opens by the run, less closes by anyone.
    count: i32,
    watch: Option<i32>,
}

pub(super) struct Closed {
    pub file: Number,
    pub handle: OwnedFd,
    /// Whether it was closed more often than the run opened it.
    pub has_other_writer: bool,
}

impl Writers {
    pub fn new(inotify: Option<Arc<OwnedFd>>) -> Self {
        Self { inotify, files: HashMap::new(), watches: HashMap::new() }
    }

    pub fn contains(&self, file: Number) -> bool {
        self.files.contains_key(&file)
    }

    pub fn is_empty(&self) -> bool {
        self.files.is_empty()
    }

    /// Call it before the command has the descriptor.
    pub fn add(&mut self, file: Number, handle: OwnedFd) {
        let written = self.files.entry(file).or_insert_with(|| {
            // The kernel merges two equal events in a row. An open between two closes keeps them apart.
            let events = WatchFlags::CLOSE_WRITE | WatchFlags::OPEN;
            let watch = self.inotify.as_ref().and_then(|it| inotify::add_watch(it, alias(handle.as_fd()), events).ok());
            self.watches.extend(watch.map(|watch| (watch, file)));
            Written { handle, count: 0, watch }
        });
        written.count += 1;
    }

    /// Those that have been closed since the last call, or all.
    pub fn take_closed(&mut self, all: bool) -> Vec<Closed> {
        let mut closed = Vec::new();
        if let Some(inotify) = &self.inotify {
            let mut buffer = [MaybeUninit::uninit(); 1024];
            let mut events = inotify::Reader::new(inotify, &mut buffer);
            while let Ok(event) = events.next() {
                let file = self.watches.get(&event.wd()).filter(|_| event.events().contains(ReadFlags::CLOSE_WRITE));
                if let Some((file, written)) = file.and_then(|file| Some((*file, self.files.get_mut(file)?))) {
                    written.count -= 1;
                    closed.extend((written.count == 0).then_some(file));
                }
            }
        }
        if all {
            closed = self.files.keys().copied().collect();
        }
        closed.into_iter().filter_map(|file| self.remove(file)).collect()
    }

    fn remove(&mut self, file: Number) -> Option<Closed> {
        let Written { handle, count, watch } = self.files.remove(&file)?;
        if let Some((inotify, watch)) = self.inotify.as_ref().zip(watch) {
            self.watches.remove(&watch);
            // It fails only if the kernel has removed it already.
            let _ = inotify::remove_watch(inotify, watch);
        }
        Some(Closed { file, handle, has_other_writer: count < 0 })
    }
}
