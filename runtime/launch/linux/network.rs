//! The gateway's ports on Linux.
//!
//! A sandbox with namespaces has a loopback of its own, and a socket stays in the network namespace that it was made in. So the init makes sockets and hands
//! them out, and the launcher listens and connects with them: nothing else crosses between the two networks.

use std::collections::BTreeSet;
use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpListener, UdpSocket};
use std::os::fd::{AsFd as _, OwnedFd};
use std::sync::{Arc, mpsc};

use sbxc_compiler::backend::gateway::{GatewayPlan, is_intercepted};
use sbxc_compiler::ir::{HostRule, Network, Policy};
use sbxc_compiler::network::{HostSet, Hostname};
use socket2::{Domain, Socket};

use super::routes;
use crate::event::Refusal;
use crate::gateway::{Ports, Sockets};
use crate::launch::attempt::Attempt;
use crate::launch::child::control::{self, ControlMessage, SocketKind};
use crate::launch::error::LaunchError;

const DNS_PORT: u16 = 53;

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

fn sockets_inside(control: &Arc<OwnedFd>) -> Arc<Sockets> {
    let control = Arc::clone(control);
    Arc::new(move |domain| {
        let kind = if domain == Domain::IPV6 { SocketKind::Tcp6 } else { SocketKind::Tcp };
        request_socket(&control, ControlMessage::MakeSocket { kind })?()
    })
}

/// The name server's socket, which the gateway is waiting for. It must be bound before the command starts.
pub(super) struct NameServerPort {
    socket: Box<dyn FnOnce() -> io::Result<Socket>>,
    gateway: mpsc::Sender<UdpSocket>,
}

impl NameServerPort {
    pub fn request(ports: &mut Ports, control: &Arc<OwnedFd>) -> Result<Self, LaunchError> {
        let socket = request_socket(control, ControlMessage::MakeSocket { kind: SocketKind::Udp });
        let socket = Box::new(socket.map_err(LaunchError::cannot("start the name server"))?);
        let (gateway, bound) = mpsc::channel();
        let wait = move || bound.recv().map_err(|_| io::ErrorKind::UnexpectedEof.into());
        ports.answer_lookups(Box::new(wait), sockets_inside(control));
        Ok(Self { socket, gateway })
    }

    pub fn bind(self) -> Result<(), LaunchError> {
        let bind = || {
            let socket = (self.socket)()?;
            socket.bind(&SocketAddr::from((Ipv4Addr::LOCALHOST, DNS_PORT)).into())?;
            self.gateway.send(socket.into()).map_err(io::Error::other)
        };
        bind().map_err(LaunchError::cannot("start the name server"))
    }
}

/// Whether the gateway must know the command's connections from others, or stand before a port of the host's.
pub(super) fn needs_callers(attempt: &Attempt<'_>) -> bool {
    let network = &attempt.policy.network;
    !attempt.secrets.is_empty() || network.local_ports().any(|(port, _)| is_intercepted(network, port))
}

/// The addresses that the profile lists. A port that is published stays free for the command's server.
fn listed_addresses(plan: &GatewayPlan, network: &Network) -> BTreeSet<SocketAddr> {
    let address = |rule: &HostRule| {
        let HostSet::One(Hostname::Address(address)) = rule.pattern.hosts else { return None };
        rule.pattern.port.filter(|port| !plan.published.contains(port)).map(|port| SocketAddr::new(address, port))
    };
    network.proxied().filter_map(address).collect()
}

/// Whether [`bind`] has anything to do.
pub(super) fn has_ports(plan: &GatewayPlan, network: &Network) -> bool {
    !(plan.forwarded.is_empty() && plan.published.is_empty() && listed_addresses(plan, network).is_empty())
}

/// The launcher binds these itself, since in the sandbox no one may have a port below 1024.
pub(super) fn bind(
    ports: &mut Ports,
    plan: &GatewayPlan,
    policy: &Policy,
    control: &Arc<OwnedFd>,
) -> Result<(), LaunchError> {
    let inside = sockets_inside(control);
    for address in listed_addresses(plan, &policy.network) {
        let netlink = request_socket(control, ControlMessage::MakeSocket { kind: SocketKind::Routes });
        let routed = netlink.and_then(|netlink| routes::add_local(&netlink()?, address.ip()));
        match routed.and_then(|()| ports.forward_address(&*inside, address)) {
            // Without IPv6 inside, the proxy still leads there.
            Err(_) if address.is_ipv6() => {}
            other => other.map_err(LaunchError::cannot(&format!("listen on `{address}` in the sandbox")))?,
        }
    }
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
