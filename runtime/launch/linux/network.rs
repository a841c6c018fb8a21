//! The gateway's ports in a sandbox that has a loopback of its own.
//!
//! A socket stays in the network namespace that it was made in. So the init makes sockets and hands
//! them out, and the launcher listens and connects with them: nothing else crosses the wall.

use std::io;
use std::os::fd::{AsFd as _, OwnedFd};
use std::sync::Arc;

use sbxc_compiler::ir::Policy;
use sbxc_compiler::target::gateway::Gateway;
use socket2::{Domain, Socket};

use super::wire::{self, Message};
use crate::gateway::{Ports, Sockets};
use crate::host::cause;
use crate::launch::Failure;

/// Each request brings its own way back, so any thread may ask at any time. Gives the wait for the answer.
fn ask(control: &OwnedFd, request: Message) -> io::Result<impl FnOnce() -> io::Result<Socket> + use<>> {
    let (answer, theirs) = wire::pair()?;
    wire::send_with(control.as_fd(), request, &[theirs.as_fd()])?;
    Ok(move || match wire::receive(answer.as_fd())? {
        Some((Message::Ready, Some(socket))) => Ok(socket.into()),
        Some((Message::Failed(fault), _)) => Err(fault.errno.into()),
        _ => Err(io::Error::other("the sandbox has ended")),
    })
}

/// The init finds the request waiting, so the proxy costs the launch no exchange.
pub(super) fn order_proxy(ports: &mut Ports, plan: &Gateway, control: &OwnedFd) -> Result<(), Failure> {
    if let Some(port) = plan.proxy {
        ports.proxy_inside(Box::new(ask(control, Message::Listen { port }).map_err(Failure::of("start the proxy"))?));
    }
    Ok(())
}

/// The launcher binds these itself, since in the sandbox no one may have a port below 1024.
pub(super) fn bind(ports: &mut Ports, plan: &Gateway, policy: &Policy, control: &Arc<OwnedFd>) -> Result<(), Failure> {
    let control = Arc::clone(control);
    let inside: Arc<Sockets> =
        Arc::new(move |domain| ask(&control, Message::MakeSocket { six: domain == Domain::IPV6 })?());
    for &port in &plan.published {
        ports.publish(&inside, port).map_err(|error| {
            let rule = policy.network.published().find(|rule| rule.port == port);
            let place = rule.map(|rule| format!(" ({})", rule.place)).unwrap_or_default();
            let why = match error.kind() {
                io::ErrorKind::AddrInUse => "another program listens there; stop it, or choose another port".into(),
                io::ErrorKind::PermissionDenied if port < 1024 => "it is for root; choose one above 1023".into(),
                _ => cause(error),
            };
            Failure::refused(format!("`listen {port}`{place} cannot have port {port} of the host's loopback: {why}"))
        })?;
    }
    for &port in &plan.forwarded {
        ports.forward(&*inside, port).map_err(Failure::of(&format!("listen on port {port} in the sandbox")))?;
    }
    Ok(())
}
