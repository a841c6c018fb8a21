//! What accompanies a run on the host.
//!
//! Each sidecar is set up during the launch and added to the [`Sidecars`]. They are all called in the
//! reverse of that order, so each can rely on those before it until it has finished.

pub(super) mod absent_caps;

#[cfg(target_os = "linux")]
pub(super) mod capped_links;
#[cfg(target_os = "linux")]
pub(super) mod cgroup;
pub(super) mod git;
#[cfg(target_os = "linux")]
pub(super) mod journal;
#[cfg(target_os = "linux")]
pub(super) mod new_links;
#[cfg(target_os = "linux")]
pub(super) mod new_matches;

pub(super) mod placeholders;
pub(super) mod scratch;
#[cfg(target_os = "linux")]
pub(super) mod stale_grants;

use std::io;
use std::sync::Arc;

use rustix::io::Errno;
use sbxc_compiler::path::AbsPath;

use super::ending::Ending;
use crate::event::{EventQueue, EventSender, EventSink, Log};

/// If the launch fails, a sidecar is dropped without being finished, and must then undo what it made.
#[cfg_attr(not(target_os = "linux"), expect(dead_code, reason = "only Linux watches paths"))]
pub(crate) trait Sidecar {
    /// The paths on the host whose creation, removal or replacement it has to act on.
    fn watched(&self) -> Vec<&AbsPath> {
        Vec::new()
    }

    /// Called once watching has begun, and whenever a watched path may have changed.
    fn on_change(&mut self, _: EventSink<'_>) -> Result<(), Errno> {
        Ok(())
    }

    /// This process is about to stop, or has been continued.
    fn set_stopped(&self, _is_stopped: bool) {}

    /// How the command ended, if this knows better than its status tells.
    fn explain(&self, ending: Ending) -> Ending {
        ending
    }

    /// The command has ended, and the sandbox is about to be taken down.
    fn command_ended(&mut self) {}

    /// The sandbox is gone. `ending` is `None` if it is not known.
    fn finish(self: Box<Self>, ending: Option<Ending>, sink: EventSink<'_>);
}

#[cfg(target_os = "linux")]
impl Sidecar for crate::broker::Broker {
    fn set_stopped(&self, is_stopped: bool) {
        self.set_paused(is_stopped);
    }

    /// Dropping it waits for its last calls.
    fn finish(self: Box<Self>, _: Option<Ending>, _: EventSink<'_>) {}
}

#[derive(Default)]
pub(super) struct Sidecars {
    list: Vec<Box<dyn Sidecar>>,
    queue: EventQueue,
}

impl Sidecars {
    pub fn new(log: Option<Arc<Log>>) -> Self {
        Self { list: Vec::new(), queue: EventQueue::new(log) }
    }

    pub fn add(&mut self, sidecar: Box<dyn Sidecar>) {
        self.list.push(sidecar);
    }

    /// For a sidecar that reports from its own threads.
    pub fn sender(&mut self) -> EventSender {
        self.queue.sender()
    }

    /// For the run, once no more senders are made.
    pub fn take_queue(&mut self) -> EventQueue {
        std::mem::take(&mut self.queue)
    }

    /// Tells them when `supervise` has seen the command end.
    pub fn run_during(
        &mut self,
        supervise: impl FnOnce(&mut [Box<dyn Sidecar>]) -> io::Result<Ending>,
    ) -> io::Result<Ending> {
        let ending = supervise(&mut self.list);
        self.list.iter_mut().rev().for_each(|sidecar| sidecar.command_ended());
        Ok(self.list.iter().fold(ending?, |ending, sidecar| sidecar.explain(ending)))
    }

    pub fn finish(mut self, ending: Option<Ending>, sink: EventSink<'_>) {
        while let Some(sidecar) = self.list.pop() {
            sidecar.finish(ending, sink);
        }
    }
}

impl Drop for Sidecars {
    fn drop(&mut self) {
        self.list.drain(..).rev().for_each(drop);
    }
}
