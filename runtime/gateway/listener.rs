//! A socket that the gateway listens on, and what it is for.

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;

use sbxc_compiler::network::Destination;
use socket2::Domain;

use super::BACKLOG;
use super::dial::Sockets;

/// What a listener is for.
#[derive(Clone)]
pub(super) enum Service {
    Proxy,
    /// To this destination, for a client that knows no proxy.
    Direct(Destination),
    /// To this port of the sandbox's loopback, where those sockets lie.
    Publish(u16, Arc<Sockets>),
}

pub(super) struct Listener(pub TcpListener);

impl Drop for Listener {
    /// Closing is not enough: a sandbox that another thread is building holds a copy for a moment.
    fn drop(&mut self) {
        // macOS refuses this, and has no such copies.
        let _ = rustix::net::shutdown(&self.0, rustix::net::Shutdown::Both);
    }
}

pub(super) fn listen(sockets: &Sockets, address: SocketAddr) -> io::Result<Listener> {
    let socket = sockets(Domain::for_address(address))?;
    // The connections of an earlier run must not keep the port for a minute.
    socket.set_reuse_address(true)?;
    // An address that is routed to the loopback is not yet one of its own.
    #[cfg(target_os = "linux")]
    if address.is_ipv6() && !address.ip().is_loopback() {
        rustix::net::sockopt::set_ipv6_freebind(&socket, true)?;
    }
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    socket.set_nonblocking(true)?;
    Ok(Listener(socket.into()))
}
