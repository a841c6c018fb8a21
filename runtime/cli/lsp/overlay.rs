//! This machine as the editor sees it: each open buffer stands in for its file, saved or not.

use std::cell::Cell;

use sbxc_compiler::host::{DirEntry, Facts, FileKind, Host, HostError, Identity, Meta, Mount};
use sbxc_compiler::path::AbsPath;
use sbxc_compiler::text::Bytes;

use crate::host::Machine;

/// A profile is compiled at every pause in typing, so past this many entries directories look empty
/// to the search for globs. Nothing is launched from the result, and verdicts go by the pattern.
const LISTED_ENTRIES: usize = 50_000;

pub(super) struct Overlay<'a> {
    machine: Machine,
    /// By canonical path. The first one on a path counts.
    buffers: Vec<(AbsPath, &'a str)>,
    entries_left: Cell<usize>,
    buffers_read: Cell<usize>,
}

impl<'a> Overlay<'a> {
    pub fn new(machine: Machine, buffers: Vec<(AbsPath, &'a str)>) -> Self {
        Self { machine, buffers, entries_left: Cell::new(LISTED_ENTRIES), buffers_read: Cell::new(0) }
    }

    /// How many times a buffer was read in place of a file.
    pub fn buffers_read(&self) -> usize {
        self.buffers_read.get()
    }
}

impl Host for Overlay<'_> {
    fn facts(&self) -> &Facts {
        self.machine.facts()
    }

    /// A file that was never saved is there, and so are the directories above it.
    fn stat(&self, path: &AbsPath) -> Result<Option<Meta>, HostError> {
        Ok(self.machine.stat(path)?.or_else(|| {
            let (buffer, _) = self.buffers.iter().find(|(buffer, _)| buffer.is_within(path))?;
            let kind = if buffer == path { FileKind::File } else { FileKind::Directory };
            Some(Meta { kind, identity: Identity { device: 0, inode: 0 }, links: 1, placeholder: false })
        }))
    }

    fn read_link(&self, path: &AbsPath) -> Result<Bytes, HostError> {
        self.machine.read_link(path)
    }

    fn list(&self, path: &AbsPath, limit: usize) -> Result<Vec<DirEntry>, HostError> {
        let left = self.entries_left.get();
        let (entries, spent) = match self.machine.list(path, limit.min(left)) {
            Err(HostError::TooLarge(_)) if left < limit => (Vec::new(), left),
            listed => (listed?, 0),
        };
        self.entries_left.set(left.saturating_sub(spent + entries.len()));
        Ok(entries)
    }

    fn read(&self, path: &AbsPath, limit: usize) -> Result<Vec<u8>, HostError> {
        let Some((_, text)) = self.buffers.iter().find(|(buffer, _)| buffer == path) else {
            return self.machine.read(path, limit);
        };
        self.buffers_read.set(self.buffers_read.get() + 1);
        if text.len() > limit { Err(HostError::TooLarge(limit)) } else { Ok(text.as_bytes().into()) }
    }

    fn is_unwritable(&self, directory: &AbsPath) -> bool {
        self.machine.is_unwritable(directory)
    }

    fn mounts(&self) -> Result<&[Mount], HostError> {
        self.machine.mounts()
    }

    fn sockets(&self) -> Result<Vec<AbsPath>, HostError> {
        self.machine.sockets()
    }
}
