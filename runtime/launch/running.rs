//! The stages of a launch after the command has started.

use std::sync::Arc;

use sbxc_compiler::backend::Target;

use super::ending::{Ending, SignalSender};
use super::granting::GrantFunction;
use super::observer::Observer;
use super::seatbelt;
use super::sidecar::Sidecars;
use crate::event::{Event, EventSink, Warning};

/// The program has been executed.
pub(crate) struct Running {
    // First, so that it is dropped before the sidecars.
    process: CommandProcess,
    sidecars: Sidecars,
    observer: Option<Arc<dyn Observer>>,
    pub target: Target,
    /// `None` if the run takes no grants.
    pub grant: Option<Arc<GrantFunction>>,
}

/// The command has ended, and the sandbox is gone.
struct Finished {
    ending: Ending,
    sidecars: Sidecars,
}

pub(super) enum CommandProcess {
    #[cfg(target_os = "linux")]
    Linux(super::linux::Supervisor),
    Seatbelt(seatbelt::SandboxExec),
}

impl Running {
    pub(super) fn new(
        process: CommandProcess,
        sidecars: Sidecars,
        observer: Option<Arc<dyn Observer>>,
        target: Target,
        grant: Option<Arc<GrantFunction>>,
    ) -> Self {
        Self { process, sidecars, observer, target, grant }
    }

    pub fn signal_sender(&self) -> SignalSender {
        match &self.process {
            #[cfg(target_os = "linux")]
            CommandProcess::Linux(supervisor) => supervisor.signal_sender(),
            CommandProcess::Seatbelt(child) => child.signal_sender(),
        }
    }

    /// Waits for the command, clears up, and reports what it left behind.
    pub fn wait(mut self, sink: EventSink<'_>) -> Ending {
        let observer = self.observer.take();
        let mut sink = |event: Event| {
            if let Some(observer) = &observer {
                observer.event(&event);
            }
            sink(event);
        };
        // The clean-up checks what the command left behind, so no reader may hold that up either.
        let mut queue = self.sidecars.take_queue();
        queue.deliver_during(&mut sink, |sink| self.supervise(sink).clean_up(sink))
    }

    fn supervise(self, sink: EventSink<'_>) -> Finished {
        let Self { process, mut sidecars, grant: _grant, .. } = self;
        let ending = match process {
            #[cfg(target_os = "linux")]
            CommandProcess::Linux(mut supervisor) => {
                let ending = sidecars.run_during(|sidecars| supervisor.supervise(sidecars, sink));
                if let Err(error) = supervisor.close() {
                    sink(Warning::SupervisionFailed(error.into()).into());
                }
                ending
            }
            CommandProcess::Seatbelt(child) => sidecars.run_during(|_| {
                // The first failure is the one to report.
                child.wait().inspect_err(|_| drop(child.signal_sender()(libc::SIGKILL)))
            }),
        };
        // The command has started, so this is no refusal.
        let ending = ending.unwrap_or_else(|error| {
            sink(Warning::SupervisionFailed(error.into()).into());
            Ending::killed()
        });
        Finished { ending, sidecars }
    }
}

impl Finished {
    fn clean_up(self, sink: EventSink<'_>) -> Ending {
        self.sidecars.finish(Some(self.ending), sink);
        self.ending
    }
}
