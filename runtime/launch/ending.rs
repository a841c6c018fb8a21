//! How a command ends, and how it is signalled until then.

use std::os::unix::process::ExitStatusExt as _;
use std::process::ExitStatus;

/// The exit code of a command that hit `limit time`, as with `timeout`.
pub(crate) const OUT_OF_TIME: u8 = 124;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Ending {
    Status(ExitStatus),
    OutOfTime,
}

impl Ending {
    pub(super) fn killed() -> Self {
        Self::Status(ExitStatus::from_raw(libc::SIGKILL))
    }

    pub fn is_success(self) -> bool {
        matches!(self, Self::Status(status) if status.success())
    }
}

/// Sends signals to a running command from any thread.
pub(crate) type SignalSender = Box<dyn Fn(i32) -> std::io::Result<()> + Send + Sync>;
