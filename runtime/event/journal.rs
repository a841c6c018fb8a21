//! What the journal has to say during a run.

#![cfg_attr(not(target_os = "linux"), allow(dead_code, reason = "only Linux has the journal"))]

use std::{fmt, io};

use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use crate::sys::OsError;

/// How many paths a run changed, by the kind of change.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Counts {
    pub created: usize,
    pub changed: usize,
    pub moved: usize,
    pub removed: usize,
}

impl Counts {
    pub fn is_empty(self) -> bool {
        self == Self::default()
    }
}

impl fmt::Display for Counts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let all =
            [(self.created, "created"), (self.changed, "changed"), (self.moved, "moved"), (self.removed, "removed")];
        let parts: Vec<_> =
            all.iter().filter(|(count, _)| *count > 0).map(|(count, word)| format!("{count} {word}")).collect();
        f.write_str(&if parts.is_empty() { "nothing changed".into() } else { parts.join(", ") })
    }
}

/// Why a change cannot be recorded.
#[derive(Debug, thiserror::Error)]
pub(crate) enum JournalGap {
    #[error("the run would save more than {gibibytes} GiB; start a new run, or leave large files out of the `journal`")]
    TooLarge { gibibytes: u64 },
    #[error("the run's log is full; start a new run")]
    TooManyChanges,
    #[error("the run is over")]
    Closed,
    #[error("{0}")]
    Failed(OsError),
}

impl JournalGap {
    /// What the command's call fails with.
    pub fn errno(&self) -> Errno {
        match self {
            Self::TooLarge { .. } | Self::TooManyChanges => Errno::DQUOT,
            Self::Closed => Errno::ROFS,
            Self::Failed(OsError(error)) => Errno::from_io_error(error).unwrap_or(Errno::IO),
        }
    }
}

impl From<io::Error> for JournalGap {
    fn from(error: io::Error) -> Self {
        Self::Failed(error.into())
    }
}

impl From<Errno> for JournalGap {
    fn from(errno: Errno) -> Self {
        Self::Failed(errno.into())
    }
}
