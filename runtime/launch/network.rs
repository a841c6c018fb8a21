//! Gives a launch its gateway.

use std::sync::Arc;

use sbxc_compiler::host::Facts;
use sbxc_compiler::ir::{Policy, Subject};

use super::ending::Ending;
use super::error::LaunchError;
use super::job::Job;
use super::sidecar::{Sidecar, Sidecars};
use crate::event::EventSink;
use crate::gateway::{Gateway, Ports, Router};

/// `None` if the profile needs no gateway.
pub(super) fn router(
    policy: &Policy,
    facts: &Facts,
    job: &Job,
    sidecars: &mut Sidecars,
) -> Result<Option<Router>, LaunchError> {
    let network = &policy.network;
    if network.served().next().is_none() {
        return Ok(None);
    }
    let mut router = Router::new(network, facts, sidecars.sender(), job.probes.is_some())?;
    for expectation in policy.expectations.iter().filter(|expectation| !expectation.can) {
        if let Subject::Connect(pattern) = &expectation.subject {
            router.expected_refusals.push(pattern.clone());
        }
    }
    if let Some(observer) = job.observer.as_ref().map(Arc::clone) {
        router.on_allowed = Some(Box::new(move |destination| observer.connection_allowed(destination)));
    }
    Ok(Some(router))
}

/// Starts accepting connections.
pub(super) fn serve(ports: Ports, job: &Job, sidecars: &mut Sidecars) -> Result<(), LaunchError> {
    sidecars.add(Box::new(ports.serve(job.wraps_command).map_err(LaunchError::cannot("start the proxy"))?));
    Ok(())
}

impl Sidecar for Gateway {
    /// Its thread ends while the kernel takes the sandbox down, which costs the run no time.
    fn command_ended(&mut self) {
        self.pause();
    }

    fn finish(self: Box<Self>, ending: Option<Ending>, _: EventSink<'_>) {
        self.close(ending.is_some_and(Ending::is_success));
    }
}
