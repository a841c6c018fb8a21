//! Watching what a command asks for, and reporting what the policy makes of it.
//!
//! ```text
//! notify ─call─▶ queue ─▶ classifier ─path use─▶ access ─refusal─▶ record ─▶ advisor ─▶ summary
//! ```
//!
//! It only observes. The kernel does not say how a call ended, so the policy is asked instead, and
//! nothing found here has any part in enforcement.

pub(crate) mod access;
pub(crate) mod advisor;
mod blocks;
mod classifier;
mod network;
mod queue;
pub(crate) mod record;
pub(crate) mod summary;
mod suspects;
#[cfg(test)]
#[cfg(target_os = "linux")]
mod tests;

use std::io;

use sbxc_compiler::network::Destination;

pub(crate) use self::record::Tracer;
use crate::event::{Event, Warning};
use crate::launch::{ObservedSandbox, Observer, Sidecar};
use crate::notify::Subscriber;

impl Observer for Tracer {
    fn attach(&self, sandbox: ObservedSandbox) -> io::Result<(Box<dyn Subscriber>, Box<dyn Sidecar>)> {
        self.record().policy = Some(sandbox.policy.clone());
        let tracer = self.clone();
        queue::start(self, move |batches| classifier::run(&sandbox, &tracer, batches))
    }

    fn connection_allowed(&self, destination: &Destination) {
        self.record().reached(destination);
    }

    fn event(&self, event: &Event) {
        if let Event::Warning(Warning::ConnectionRefused(refusal)) = event {
            self.record().add_proxy_refusal(refusal);
        }
    }
}
