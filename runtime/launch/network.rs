//! Gives a launch its gateway.

use std::sync::Arc;

use sbxc_compiler::host::Host as _;
use sbxc_compiler::ir::Subject;
use sbxc_compiler::path::AbsPath;

use super::attempt::Attempt;
use super::certificates::Certificates;
use super::ending::Ending;
use super::error::LaunchError;
use super::job::Job;
use super::sidecar::{Sidecar, Sidecars};
use crate::event::EventSink;
use crate::gateway::{Authority, Gateway, Login, Ports, Router};

/// `None` if the profile needs no gateway.
pub(super) fn router(attempt: &mut Attempt<'_>) -> Result<Option<Router>, LaunchError> {
    let Attempt { policy, machine, job, .. } = *attempt;
    if policy.network.served().next().is_none() {
        return Ok(None);
    }
    let mut router = Router::new(&policy.network, machine.facts(), attempt.sidecars.sender(), job.probes.is_some())?;
    for expectation in policy.expectations.iter().filter(|expectation| !expectation.can) {
        match &expectation.subject {
            Subject::Connect(pattern) => router.expected_refusals.push(pattern.clone()),
            Subject::Request(hosts, set) => router.expected_request_refusals.push((hosts.clone(), set.clone())),
            Subject::Path { .. } | Subject::Variable { .. } | Subject::Socket { .. } => {}
        }
    }
    router.secrets = Arc::clone(&attempt.secrets);
    let mut intercepted = policy.network.intercepted_over_tls();
    if !policy.network.asks.is_empty() {
        intercepted.extend(policy.network.granting_asks().intercepted_over_tls());
        intercepted.sort();
        intercepted.dedup();
        router.asks = Some(attempt.granting.offer_hosts(policy, job, attempt.sidecars.sender()));
    }
    let authority = (!intercepted.is_empty()).then(|| Authority::new(&intercepted));
    router.authority = authority.transpose().map_err(LaunchError::cannot("make a certificate authority"))?;
    if let Some(observer) = job.observer.as_ref().map(Arc::clone) {
        router.on_allowed = Some(Box::new(move |destination| observer.connection_allowed(destination)));
    }
    Ok(Some(router))
}

/// Makes the files for the router's authority, if it has one. The command will find them in `directory`.
pub(super) fn add_certificates(attempt: &mut Attempt<'_>, router: &mut Router, directory: AbsPath) {
    let Some(authority) = &router.authority else { return };
    let variables = attempt.policy.environment.apply(&attempt.machine.facts().variables);
    let certificates =
        Certificates::new(authority.certificate(), attempt.policy, attempt.machine, &variables, directory);
    router.roots.given = Arc::clone(&certificates.all);
    attempt.certificates = Some(certificates);
}

/// Keeps the host's other programs from using a secret, for a command that shares their loopback and has no broker.
pub(super) fn require_login(attempt: &mut Attempt<'_>, router: &mut Router) -> Result<(), LaunchError> {
    if !attempt.secrets.is_empty() {
        attempt.login = Some(Login::new().map_err(LaunchError::cannot("start the proxy"))?);
        router.login.clone_from(&attempt.login);
    }
    Ok(())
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
