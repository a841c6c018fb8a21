//! How the broker's work on a call ends.

use std::os::fd::OwnedFd;

use rustix::io::Errno;
use sbxc_compiler::ir::PathRule;
use sbxc_compiler::path::AbsPath;

/// The call was made.
pub(super) enum Made {
    Change,
    /// It returns this.
    Number(i32),
    /// It is within the policy whatever its pointers lead to, so the kernel may make it.
    ByKernel,
    /// The caller gets this descriptor.
    Open {
        file: OwnedFd,
        closes_on_exec: bool,
        /// Whether it is open for writing and may be a program, which cannot run while the broker holds it.
        is_busy_program: bool,
    },
}

/// The call was not made.
pub(super) enum Stop {
    /// It concerns no file that the broker looks after.
    NotOurs,
    Failed(Errno),
    Refused(Box<Refusal>),
}

pub(super) struct Refusal {
    pub path: AbsPath,
    pub reason: Reason,
}

pub(super) enum Reason {
    /// A cap or an `except` covers the path.
    Covered(PathRule),
    /// The path is, or leads to, what a rule names. `None` stands for a mount point of sbxc's own.
    OnTheWay(Option<PathRule>),
    /// A directory that is to be moved cannot be searched for what a rule covers.
    Unlistable,
    /// Git would run or obey the file.
    GitFile,
    /// It would change the setting of this name.
    GitSetting(String),
}

impl Stop {
    pub fn refused(path: &AbsPath, reason: Reason) -> Self {
        Self::Refused(Box::new(Refusal { path: path.clone(), reason }))
    }

    /// Puts an error that the kernel would have given anyway in place of a refusal, which then needs no warning.
    pub fn unless(self, error: impl FnOnce() -> Option<Errno>) -> Self {
        if matches!(self, Self::Refused(_)) { error().map_or(self, Self::Failed) } else { self }
    }
}

impl From<Errno> for Stop {
    fn from(errno: Errno) -> Self {
        Self::Failed(errno)
    }
}
