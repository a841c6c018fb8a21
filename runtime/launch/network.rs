//! Giving a launch its gateway.

use sbxc_compiler::host::Host as _;
use sbxc_compiler::ir::Policy;

use super::event::note;
use super::{Attempt, Failure};
use crate::gateway::{Gateway, Ports, Router};

/// `None` if the profile needs no gateway.
pub(super) fn ports(attempt: &mut Attempt<'_>, policy: &Policy) -> Result<Option<Ports>, Failure> {
    let network = &policy.network;
    if network.served().next().is_none() {
        return Ok(None);
    }
    let router = Router::new(network, attempt.machine.facts(), attempt.voice(), attempt.job.rehearsal.is_some());
    let mut router = router.map_err(Failure::refused)?;
    router.tracer.clone_from(&attempt.job.tracer);
    attempt.events.extend(router.caveat().map(note));
    Ok(Some(Ports::new(router)))
}

/// For the targets whose command shares the host's loopback. Gives the proxy's port.
pub(super) fn proxy_on_host(ports: Option<&mut Ports>, policy: &Policy) -> Result<Option<u16>, Failure> {
    let ports = ports.filter(|_| policy.network.proxied().next().is_some());
    ports.map(Ports::proxy_on_host).transpose().map_err(Failure::refused)
}

pub(super) fn serve(attempt: &Attempt<'_>, ports: Option<Ports>) -> Result<Option<Gateway>, Failure> {
    ports.map(|ports| ports.serve(attempt.job.transparent)).transpose().map_err(Failure::of("start the proxy"))
}
