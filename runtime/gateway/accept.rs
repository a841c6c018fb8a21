//! Listening, and giving each connection its thread.

use std::io::{self, PipeReader};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags};
use socket2::Domain;

use super::connections::{Connection, Connections, reset};
use super::dial::{self, Sockets, loopback, on_host};
use super::route::Router;
use super::{BACKLOG, proxy, relay};
use crate::event::Warning;

/// What a listener is for.
#[derive(Clone)]
pub(super) enum Service {
    Proxy,
    /// To this port of the host's loopback.
    Forward(u16),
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
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    socket.set_nonblocking(true)?;
    Ok(Listener(socket.into()))
}

pub(super) struct Acceptor {
    pub listeners: Vec<(Listener, Service)>,
    pub router: Arc<Router>,
    pub connections: Arc<Connections>,
}

impl Acceptor {
    pub fn run(&self, stopped: &PipeReader) {
        let listeners = self.listeners.iter().map(|(listener, _)| PollFd::new(&listener.0, PollFlags::IN));
        let mut fds: Vec<_> = listeners.chain([PollFd::new(stopped, PollFlags::IN)]).collect();
        loop {
            if let Err(error) = rustix::io::retry_on_intr(|| rustix::event::poll(&mut fds, None)) {
                return self.router.reporter.warn_once(Warning::ProxyStopped(error.into()));
            }
            if fds.last().is_some_and(|fd| !fd.revents().is_empty()) {
                return;
            }
            for ((listener, service), _) in self.listeners.iter().zip(&fds).filter(|(_, fd)| !fd.revents().is_empty()) {
                self.accept(&listener.0, service, 16);
            }
        }
    }

    pub fn accept(&self, listener: &TcpListener, service: &Service, limit: i32) {
        for _ in 0..limit {
            match listener.accept().and_then(|(client, _)| self.admit(client, service)) {
                Ok(()) => {}
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return,
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                Err(error) => {
                    self.router.reporter.warn_once(Warning::ConnectionDropped(error.into()));
                    // Out of descriptors, the listener stays readable.
                    return std::thread::sleep(Duration::from_millis(5));
                }
            }
        }
    }

    fn admit(&self, client: TcpStream, service: &Service) -> io::Result<()> {
        let connection = self.connections.open().inspect_err(|_| reset(&client))?;
        let (router, service) = (Arc::clone(&self.router), service.clone());
        // A connection that fails has sent its client the error, or has lost the client.
        let serve =
            move || drop(connection.add_socket(client).and_then(|client| service.serve(&client, &connection, &router)));
        // Not `WouldBlock`, which is how the kernel says that there are too many threads.
        relay::thread().spawn(serve).map(drop).map_err(|_| io::Error::other("no thread can be started for it"))
    }
}

impl Service {
    fn serve(&self, client: &TcpStream, connection: &Connection, router: &Router) -> io::Result<()> {
        let reach = |sockets: &Sockets, port| {
            let server = dial::first(sockets, &loopback(port)).and_then(|server| connection.add_socket(server));
            server.inspect_err(|_| reset(client))
        };
        match self {
            Self::Proxy => proxy::serve(client, connection, router),
            Self::Forward(port) => relay::join(client, &*reach(&on_host, *port)?, connection),
            Self::Publish(port, inside) => relay::join(&*reach(&**inside, *port)?, client, connection),
        }
    }
}
