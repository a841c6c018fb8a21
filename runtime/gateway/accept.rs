//! Listening, and giving each connection its thread.

use std::io::{self, PipeReader};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags};

use super::callers::BrokeredPorts;
use super::connections::{Connection, Connections, reset};
use super::dial::{self, loopback};
use super::listener::{Listener, Service};
use super::names::NameServer;
use super::route::Router;
use super::{proxy, relay};
use crate::event::Warning;

pub(super) struct Acceptor {
    pub listeners: Vec<(Listener, Service)>,
    pub names: Option<NameServer>,
    pub brokered: Option<Arc<BrokeredPorts>>,
    pub router: Arc<Router>,
    pub connections: Arc<Connections>,
}

impl Acceptor {
    pub fn all_listeners(&self) -> impl Iterator<Item = &(Listener, Service)> {
        self.listeners.iter().chain(self.names.iter().flat_map(|names| &names.listeners))
    }

    pub fn run(&mut self, stopped: &PipeReader) {
        loop {
            let listeners = self.all_listeners().map(|(listener, _)| PollFd::new(&listener.0, PollFlags::IN));
            let names = self.names.iter().map(|names| PollFd::new(&names.socket, PollFlags::IN));
            let mut fds: Vec<_> = listeners.chain(names).chain([PollFd::new(stopped, PollFlags::IN)]).collect();
            if let Err(error) = rustix::io::retry_on_intr(|| rustix::event::poll(&mut fds, None)) {
                return self.router.reporter.warn_once(Warning::ProxyStopped(error.into()));
            }
            let mut ready: Vec<_> = fds.iter().map(|fd| !fd.revents().is_empty()).collect();
            if ready.pop() == Some(true) {
                return;
            }
            for ((listener, service), _) in self.all_listeners().zip(&ready).filter(|(_, is_ready)| **is_ready) {
                self.accept(&listener.0, service, 16);
            }
            if let Some(names) = self.names.as_mut().filter(|_| ready.last() == Some(&true)) {
                names.serve(&self.router);
            }
        }
    }

    pub fn accept(&self, listener: &TcpListener, service: &Service, limit: i32) {
        for _ in 0..limit {
            match listener.accept().and_then(|(client, from)| self.admit(client, from, service)) {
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

    fn admit(&self, client: TcpStream, from: SocketAddr, service: &Service) -> io::Result<()> {
        if self.brokered.as_ref().is_some_and(|brokered| !brokered.claim(from)) {
            reset(&client);
            return Ok(());
        }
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
    fn serve(&self, client: &Arc<TcpStream>, connection: &Connection, router: &Router) -> io::Result<()> {
        match self {
            Self::Proxy => proxy::serve(client, connection, router),
            Self::Direct(destination) => proxy::serve_direct(client, destination, connection, router),
            Self::Publish(port, inside) => {
                let server = dial::first(&**inside, &loopback(*port)).and_then(|server| connection.add_socket(server));
                relay::join(&*server.inspect_err(|_| reset(client))?, client, connection)
            }
        }
    }
}
