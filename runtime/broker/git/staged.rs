//! Files of a repository that a program writes in place, as `cp -r` and `tar` do.
//!
//! What it will write is not known when it opens one. So the real file stays empty, and the program gets a
//! file in memory. Once it has closed that, the broker checks the contents before it answers another call.

use std::os::fd::OwnedFd;
use std::sync::Mutex;

use rustix::fs::{FlockOperation, MemfdFlags, Mode, OFlags};
use rustix::io::Errno;
use sbxc_compiler::text::Bytes;

use crate::broker::claims::lock;
use crate::broker::files::{Entry, Files, Object};

/// How many the command can have open at once.
const MAX_STAGED: usize = 64;

pub(super) struct Staged {
    pub directory: OwnedFd,
    pub name: Vec<u8>,
    /// The real file.
    pub empty: Object,
    pub stand_in: OwnedFd,
    pub program: Bytes,
}

#[derive(Default)]
pub(super) struct Staging(Mutex<Vec<Staged>>);

impl Staging {
    /// Gives the descriptor for the command.
    pub fn add(
        &self,
        files: &Files,
        entry: &Entry,
        empty: Object,
        flags: OFlags,
        program: Bytes,
    ) -> Result<OwnedFd, Errno> {
        let mut all = lock(&self.0);
        if all.len() >= MAX_STAGED {
            return Err(Errno::NFILE);
        }
        let stand_in = rustix::fs::memfd_create(c"sbxc", MemfdFlags::CLOEXEC)?;
        let given = files.reopen(&stand_in, flags & (OFlags::ACCMODE | OFlags::APPEND))?;
        rustix::fs::fchmod(&stand_in, Mode::from_raw_mode(empty.stat.st_mode) | Mode::RUSR)?;
        // The lock ends when the last duplicate is closed.
        rustix::fs::flock(&given, FlockOperation::LockShared)?;
        let directory = rustix::io::fcntl_dupfd_cloexec(&entry.parent, 0)?;
        all.push(Staged { directory, name: entry.name.clone(), empty, stand_in, program });
        Ok(given)
    }

    /// Those that the command has closed, or all.
    pub fn take(&self, all: bool) -> Vec<Staged> {
        let is_closed =
            |staged: &Staged| rustix::fs::flock(&staged.stand_in, FlockOperation::NonBlockingLockExclusive).is_ok();
        lock(&self.0).extract_if(.., |staged| all || is_closed(staged)).collect()
    }
}
