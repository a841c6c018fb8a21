//! Gives a launch its gateway.

use std::sync::Arc;

use sbxc_compiler::host::Host as _;
use sbxc_compiler::ir::{Network, Subject};
use sbxc_compiler::network::HostSet;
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
    if !policy.network.asks.is_empty() {
        router.asks = Some(attempt.granting.offer_hosts(policy, job, attempt.sidecars.sender()));
    }
    if let Some(observer) = job.observer.as_ref().map(Arc::clone) {
        router.on_allowed = Some(Box::new(move |destination| observer.connection_allowed(destination)));
    }
    Ok(Some(router))
}

pub(super) fn intercepted(network: &Network) -> Vec<HostSet> {
    let mut hosts = network.intercepted_over_tls();
    if !network.asks.is_empty() {
        hosts.extend(network.granting_asks().intercepted_over_tls());
        hosts.sort();
        hosts.dedup();
    }
    hosts
}

/// Plans the files for a certificate authority, if the run needs one. The command will find them in `directory`.
pub(super) fn plan_certificates(attempt: &mut Attempt<'_>, directory: AbsPath) {
    if !intercepted(&attempt.policy.network).is_empty() {
        let variables = attempt.policy.environment.apply(&attempt.machine.facts().variables);
        attempt.certificates = Some(Certificates::new(variables, directory));
    }
}

/// Makes that authority, and the contents of its files.
pub(super) fn make_certificates(attempt: &mut Attempt<'_>, router: &mut Router) -> Result<(), LaunchError> {
    let Some(certificates) = &mut attempt.certificates else { return Ok(()) };
    let authority = Authority::new(&intercepted(&attempt.policy.network))
        .map_err(LaunchError::cannot("make a certificate authority"))?;
    certificates.fill(authority.certificate(), attempt.policy, attempt.machine);
    (router.roots.given, router.authority) = (Arc::clone(&certificates.all), Some(authority));
    Ok(())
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
