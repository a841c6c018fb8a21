//! Files of a repository that a program writes in place, as `cp -r` and `tar` do.
//!
//! What it will write is not known when it opens one. So the real file stays empty, and the program gets a
//! file in memory. Once it has closed that, the broker checks the contents before it answers another call.
//! A lock stays empty until it is renamed over its configuration, so that no unchecked text is ever on disk.

use std::os::fd::OwnedFd;
use std::sync::Mutex;

use rustix::fs::{FlockOperation, MemfdFlags, Mode, OFlags};
use rustix::io::Errno;
use sbxc_compiler::text::Bytes;

use super::parts::is_lock_name;
use crate::broker::files::{Entry, Files, Object};
use crate::sys::lock;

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

    /// The file in memory that holds what was written to a real one.
    pub fn stand_in_for(&self, real: &Object) -> Result<Option<Object>, Errno> {
        let all = lock(&self.0);
        let staged = all.iter().find(|it| it.empty.identity() == real.identity());
        staged.map(|staged| Object::new(rustix::io::fcntl_dupfd_cloexec(&staged.stand_in, 0)?)).transpose()
    }

    pub fn put_back(&self, staged: Staged) {
        lock(&self.0).push(staged);
    }

    pub fn awaits_close(&self) -> bool {
        lock(&self.0).iter().any(|staged| !is_lock_name(&staged.name))
    }

    /// Those that the command has closed, or all, but for the locks.
    pub fn take(&self, all: bool) -> Vec<Staged> {
        let is_closed =
            |staged: &Staged| rustix::fs::flock(&staged.stand_in, FlockOperation::NonBlockingLockExclusive).is_ok();
        let mut list = lock(&self.0);
        list.retain(|staged| !rustix::fs::fstat(&staged.empty.fd).is_ok_and(|now| now.st_nlink == 0));
        list.extract_if(.., |staged| !is_lock_name(&staged.name) && (all || is_closed(staged))).collect()
    }
}
