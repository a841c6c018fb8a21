//! The stages of a launch after the command has started.

use std::io;
use std::sync::Arc;

use super::ending::{Ending, SignalSender};
use super::observer::Observer;
use super::seatbelt;
use super::sidecar::Sidecars;
use crate::event::{Event, EventSink};

/// The program has been executed.
pub(crate) struct Running {
    // First, so that it is dropped before the sidecars.
    process: CommandProcess,
    sidecars: Sidecars,
    observer: Option<Arc<dyn Observer>>,
}

/// The command has ended, and the sandbox is gone.
struct Finished {
    ending: io::Result<Ending>,
    sidecars: Sidecars,
}

pub(super) enum CommandProcess {
    #[cfg(target_os = "linux")]
    Linux(super::linux::Supervisor),
    Seatbelt(seatbelt::SandboxExec),
}

impl Running {
    pub(super) fn new(process: CommandProcess, sidecars: Sidecars, observer: Option<Arc<dyn Observer>>) -> Self {
        Self { process, sidecars, observer }
    }

    pub fn signal_sender(&self) -> SignalSender {
        match &self.process {
            #[cfg(target_os = "linux")]
            CommandProcess::Linux(supervisor) => supervisor.signal_sender(),
            CommandProcess::Seatbelt(child) => child.signal_sender(),
        }
    }

    /// Waits for the command, clears up, and reports what it left behind.
    pub fn wait(mut self, sink: EventSink<'_>) -> io::Result<Ending> {
        let observer = self.observer.take();
        let mut sink = |event: Event| {
            if let Some(observer) = &observer {
                observer.event(&event);
            }
            sink(event);
        };
        self.supervise(&mut sink).clean_up(&mut sink)
    }

    fn supervise(self, sink: EventSink<'_>) -> Finished {
        let Self { process, mut sidecars, .. } = self;
        let ending = match process {
            #[cfg(target_os = "linux")]
            CommandProcess::Linux(mut supervisor) => {
                let ending = sidecars.run_during(sink, |sidecars, sink| supervisor.supervise(sidecars, sink));
                supervisor.close().map_err(Into::into).and(ending)
            }
            CommandProcess::Seatbelt(child) => sidecars.run_during(sink, |_, _| child.wait()),
        };
        Finished { ending, sidecars }
    }
}

impl Finished {
    fn clean_up(self, sink: EventSink<'_>) -> io::Result<Ending> {
        self.sidecars.finish(self.ending.as_ref().ok().copied(), sink);
        self.ending
    }
}
