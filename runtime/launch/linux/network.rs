//! The gateway's ports on Linux.
//!
//! A sandbox with namespaces has a loopback of its own, and a socket stays in the network namespace that it was made in. So the init makes sockets and hands
//! them out, and the launcher listens and connects with them: nothing else crosses between the two networks.

use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::os::fd::{AsFd as _, OwnedFd};
use std::sync::Arc;

use sbxc_compiler::backend::gateway::GatewayPlan;
use sbxc_compiler::ir::Policy;
use socket2::{Domain, Socket};

use crate::event::Refusal;
use crate::gateway::{Ports, Sockets};
use crate::launch::child::control::{self, ControlMessage};
use crate::launch::error::LaunchError;

/// Each request carries its own socket for the answer, so any thread may send one at any time.
/// Gives a function that waits for the answer.
fn request_socket(
    control: &OwnedFd,
    request: ControlMessage,
) -> io::Result<impl FnOnce() -> io::Result<Socket> + use<>> {
    let (answer, theirs) = control::pair()?;
    control::send_with(control.as_fd(), request, &[theirs.as_fd()])?;
    Ok(move || match control::receive(answer.as_fd())? {
        Some((ControlMessage::Ready, Some(socket))) => Ok(socket.into()),
        Some((ControlMessage::Ready, None)) => Err(rustix::io::Errno::MFILE.into()),
        Some((ControlMessage::Failed(error), _)) => Err(error.errno.into()),
        _ => Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the sandbox has ended")),
    })
}

/// The init finds the request waiting, so the proxy costs the launch no exchange.
pub(super) fn request_proxy(ports: &mut Ports, plan: &GatewayPlan, control: &OwnedFd) -> Result<(), LaunchError> {
    if let Some(port) = plan.proxy {
        ports.proxy_inside(Box::new(
            request_socket(control, ControlMessage::Listen { port }).map_err(LaunchError::cannot("start the proxy"))?,
        ));
    }
    Ok(())
}

/// The launcher binds these itself, since in the sandbox no one may have a port below 1024.
pub(super) fn bind(
    ports: &mut Ports,
    plan: &GatewayPlan,
    policy: &Policy,
    control: &Arc<OwnedFd>,
) -> Result<(), LaunchError> {
    let control = Arc::clone(control);
    let inside: Arc<Sockets> = Arc::new(move |domain| {
        request_socket(&control, ControlMessage::MakeSocket { ipv6: domain == Domain::IPV6 })?()
    });
    for &port in &plan.published {
        ports.publish(&inside, port).map_err(|error| unavailable(policy, port, error))?;
    }
    for &port in &plan.forwarded {
        ports.forward(&*inside, port).map_err(LaunchError::cannot(&format!("listen on port {port} in the sandbox")))?;
    }
    Ok(())
}

/// Without a loopback of its own, the command binds these itself.
pub(super) fn check_published(plan: &GatewayPlan, policy: &Policy) -> Result<(), Refusal> {
    let check = |port| TcpListener::bind((Ipv4Addr::LOCALHOST, port)).map_err(|error| unavailable(policy, port, error));
    plan.published.iter().try_for_each(|&port| check(port).map(drop))
}

fn unavailable(policy: &Policy, port: u16, error: io::Error) -> Refusal {
    let place = policy.network.published().find(|rule| rule.port == port).map(|rule| rule.place.clone());
    Refusal::PortUnavailable { port, place, cause: error.into() }
}
