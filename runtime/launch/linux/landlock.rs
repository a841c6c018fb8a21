//! Landlock, as a second layer under the mounts.
//!
//! It keeps the command from files that are reached some other way than through the sandbox's
//! root, such as `/proc/self/fd`, and from the host's sockets and processes.

use std::ffi::CString;
use std::os::fd::{AsFd as _, BorrowedFd, OwnedFd};

use rustix::fs::{FileType, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;
use sbxc_compiler::target::LinuxPlan;
use sbxc_compiler::target::mounts::{Action, Role};
use serde::{Deserialize, Serialize};

use super::c_string;
use super::wire::{Fault, Stage};
use crate::sys;

const EXECUTE: u64 = 1 << 0;
const WRITE_FILE: u64 = 1 << 1;
const READ_FILE: u64 = 1 << 2;
const READ_DIR: u64 = 1 << 3;
const TRUNCATE: u64 = 1 << 14;
/// Connecting to a pathname socket that was bound outside the sandbox.
const RESOLVE_UNIX: u64 = 1 << 16;
const ON_FILES: u64 = EXECUTE | WRITE_FILE | READ_FILE | TRUNCATE;
/// Abstract sockets and signals.
const SCOPES: u64 = 0b11;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Layer {
    handled: u64,
    scopes: u64,
    rules: Vec<(CString, u64)>,
}

impl Layer {
    pub fn new(plan: &LinuxPlan, nesting: bool) -> Self {
        let handled = match plan.landlock {
            // File rights forbid mounting, and in ABI 1 every rename across directories.
            _ if nesting => 0,
            0 | 1 => 0,
            2 => TRUNCATE - 1,
            3..=8 => 2 * TRUNCATE - 1,
            9.. => (2 * TRUNCATE - 1) | RESOLVE_UNIX,
        };
        let mut rules = vec![(c"/".into(), EXECUTE | READ_FILE | READ_DIR)];
        for step in &plan.mounts.steps {
            let rights = match step.action {
                Action::Bind { writable: true, role: Role::Rule, .. } | Action::Tmpfs { mode: 0o755 } => !RESOLVE_UNIX,
                Action::Device | Action::Dev | Action::Proc => WRITE_FILE | TRUNCATE,
                _ => continue,
            };
            rules.push((c_string(step.path.bytes()), rights));
        }
        rules.dedup();
        Self { handled, scopes: if plan.landlock >= 6 { SCOPES } else { 0 }, rules }
    }

    pub fn scopes_signals(&self) -> bool {
        self.scopes != 0
    }

    /// Call it inside the finished sandbox. Does not allocate.
    pub fn build(&self) -> Result<Option<OwnedFd>, Fault> {
        if self.handled | self.scopes == 0 {
            return Ok(None);
        }
        let ruleset = sys::landlock_ruleset([self.handled, 0, self.scopes]).map_err(Stage::Landlock.failed())?;
        if self.handled != 0 {
            for (path, rights) in &self.rules {
                let flags = OFlags::PATH | OFlags::CLOEXEC;
                let file = rustix::fs::openat2(
                    rustix::fs::CWD,
                    path.as_c_str(),
                    flags,
                    Mode::empty(),
                    ResolveFlags::NO_SYMLINKS,
                );
                file.and_then(|file| self.allow(&ruleset, file.as_fd(), *rights)).map_err(Stage::Landlock.failed())?;
            }
            for stream in [rustix::stdio::stdin(), rustix::stdio::stdout(), rustix::stdio::stderr()] {
                self.allow_stream(&ruleset, stream).map_err(Stage::Landlock.failed())?;
            }
        }
        Ok(Some(ruleset))
    }

    fn allow(&self, ruleset: &OwnedFd, file: BorrowedFd<'_>, rights: u64) -> Result<(), Errno> {
        let is_directory = FileType::from_raw_mode(rustix::fs::fstat(file)?.st_mode).is_dir();
        sys::landlock_allow(
            ruleset.as_fd(),
            file,
            rights & self.handled & if is_directory { u64::MAX } else { ON_FILES },
        )
    }

    /// `/dev/stdout` and its kin open the file again, but only in the way that it is open already.
    fn allow_stream(&self, ruleset: &OwnedFd, stream: BorrowedFd<'_>) -> Result<(), Errno> {
        let mode = rustix::fs::fcntl_getfl(stream)? & OFlags::ACCMODE;
        let read = if mode == OFlags::WRONLY { 0 } else { READ_FILE };
        let write = if mode == OFlags::RDONLY { 0 } else { WRITE_FILE | TRUNCATE };
        match self.allow(ruleset, stream, read | write) {
            // A pipe or a socket, which Landlock does not govern.
            Err(Errno::BADFD) => Ok(()),
            other => other,
        }
    }
}
