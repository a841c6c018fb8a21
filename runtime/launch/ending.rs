//! How a command ends, and how it is signalled until then.

use std::os::unix::process::ExitStatusExt as _;
use std::process::ExitStatus;

use crate::event::{Event, EventSink, Note, Outcome};

/// The exit code of a command that hit `limit time`, as with `timeout`.
pub(crate) const OUT_OF_TIME: u8 = 124;
/// That of one that hit `limit memory`, as a shell gives for `SIGKILL`.
const OUT_OF_MEMORY: i32 = 137;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Ending {
    Status(ExitStatus),
    OutOfTime,
    #[cfg_attr(not(target_os = "linux"), expect(dead_code, reason = "only Linux limits memory"))]
    OutOfMemory,
}

impl Ending {
    pub(super) fn killed() -> Self {
        Self::Status(ExitStatus::from_raw(libc::SIGKILL))
    }

    pub fn status(self) -> ExitStatus {
        match self {
            Self::Status(status) => status,
            Self::OutOfTime => ExitStatus::from_raw(i32::from(OUT_OF_TIME) << 8),
            Self::OutOfMemory => ExitStatus::from_raw(OUT_OF_MEMORY << 8),
        }
    }

    /// The last events of a run.
    pub fn report(self, sink: EventSink<'_>) {
        let (code, signal) = (self.status().code(), self.status().signal());
        let outcome = match self {
            Self::Status(_) if signal.is_some() => Outcome::Signalled,
            Self::Status(_) => Outcome::Exited,
            Self::OutOfTime => {
                sink(Note::OutOfTime.into());
                Outcome::OutOfTime
            }
            Self::OutOfMemory => {
                sink(Note::OutOfMemory.into());
                Outcome::OutOfMemory
            }
        };
        sink(Event::Exited { code, signal, outcome });
    }

    pub fn is_success(self) -> bool {
        matches!(self, Self::Status(status) if status.success())
    }
}

/// Sends signals to a running command from any thread.
pub(crate) type SignalSender = Box<dyn Fn(i32) -> std::io::Result<()> + Send + Sync>;
