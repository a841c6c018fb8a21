//! The only network paths out of the sandbox and into it: the proxy, and ports that lead out or in.
//!
//! It lives in the launcher's process. Each listener exists before the command does, and each
//! connection has threads of its own, so one that stalls holds up no other.

mod accept;
mod asks;
mod callers;
mod client;
mod connections;
pub(crate) mod connector;
mod dial;
mod dns;
mod exchange;
mod http;
mod inspect;
mod intercept;
mod listener;
mod name_range;
mod names;
mod probe;
mod proxy;
mod reader;
mod relay;
mod reply;
mod reporter;
mod resolver;
mod route;
mod secrets;
mod session;
mod socks;
mod stream;
#[cfg(test)]
mod tests;
mod tls;
mod upstream;
mod websocket;

use std::io::{self, PipeReader, PipeWriter, Write as _};
use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::sync::Arc;
use std::thread::JoinHandle;

use sbxc_compiler::backend::gateway::is_intercepted;
use sbxc_compiler::network::{Destination, Hostname};
use socket2::Socket;

use self::accept::Acceptor;
pub(crate) use self::asks::{Asks, Question};
pub(crate) use self::callers::{BrokeredPorts, Login};
use self::connections::Connections;
pub(crate) use self::dial::Sockets;
use self::dial::{loopback, on_host};
use self::listener::{Listener, Service, listen};
pub(crate) use self::name_range::stands_for_a_name;
use self::names::NameServer;
pub(crate) use self::route::Router;
pub(crate) use self::secrets::Secrets;
pub(crate) use self::tls::{Authority, ROOT_VARIABLES};
use crate::event::Warning;
use crate::sys::without_signals;

pub(crate) const BACKLOG: i32 = 4096;
/// How long what a command has sent may take to move on after it has succeeded. One that has failed,
/// or was interrupted, gets a second.
const DRAIN_SECONDS: usize = 30;

/// A gateway that listens, and does not answer yet.
pub(crate) struct Ports {
    pub router: Router,
    listeners: Vec<(Listener, Service)>,
    pending_proxy: Option<Pending<Socket>>,
    pending_names: Option<(Pending<UdpSocket>, Arc<Sockets>)>,
    brokered: Option<Arc<BrokeredPorts>>,
}

/// Waits for a socket that another process is making.
type Pending<T> = Box<dyn FnOnce() -> io::Result<T> + Send>;

/// Dropping it closes every port and connection.
pub(crate) struct Gateway {
    /// Both ends, so that writing cannot raise `SIGPIPE`.
    stop: (Arc<PipeReader>, PipeWriter),
    thread: Option<JoinHandle<Acceptor>>,
    /// What that thread has handed back.
    acceptor: Option<Acceptor>,
}

impl Ports {
    pub fn new(router: Router) -> Self {
        Self { router, listeners: Vec::new(), pending_proxy: None, pending_names: None, brokered: None }
    }

    /// For a command that shares the host's loopback. Gives the port.
    pub fn proxy_on_host(&mut self) -> io::Result<u16> {
        self.on_host(Service::Proxy)
    }

    fn on_host(&mut self, service: Service) -> io::Result<u16> {
        let listener = listen(&on_host, (Ipv4Addr::LOCALHOST, 0).into())?;
        let address = listener.0.local_addr()?;
        self.listeners.push((listener, service));
        Ok(address.port())
    }

    /// With `owns_process`, it may raise the limit on open files once the command connects.
    pub fn serve(self, owns_process: bool) -> io::Result<Gateway> {
        let (Self { router, listeners, pending_proxy, pending_names, brokered }, (stopped, stop)) = (self, io::pipe()?);
        let (router, connections) = (Arc::new(router), Arc::new(Connections::new(owns_process)));
        let mut acceptor = Acceptor { listeners, names: None, brokered, router, connections };
        let stop = (Arc::new(stopped), stop);
        let stopped = Arc::clone(&stop.0);
        let run = move || {
            let wait = || {
                if let Some(socket) = pending_proxy {
                    acceptor.listeners.push((Listener(socket()?.into()), Service::Proxy));
                }
                acceptor.names =
                    pending_names.map(|(socket, inside)| NameServer::new(socket()?, inside)).transpose()?;
                io::Result::Ok(())
            };
            match wait() {
                Ok(()) => {}
                // The sandbox has failed, and that is reported.
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return acceptor,
                Err(error) => acceptor.router.reporter.warn_once(Warning::ProxyStopped(error.into())),
            }
            acceptor.run(&stopped);
            acceptor
        };
        let thread = without_signals(|| relay::thread().spawn(run))?;
        Ok(Gateway { stop, thread: Some(thread), acceptor: None })
    }
}

#[cfg_attr(not(target_os = "linux"), expect(dead_code, reason = "only Linux has a second loopback, and the broker"))]
impl Ports {
    /// From here on, the gateway takes only the connections that the broker announces.
    pub fn behind_broker(&mut self) -> io::Result<Arc<BrokeredPorts>> {
        let network = &self.router.network;
        let ports: Vec<_> =
            network.local_ports().map(|(port, _)| port).filter(|it| is_intercepted(network, *it)).collect();
        let mut brokered = BrokeredPorts::default();
        for port in ports {
            brokered
                .redirects
                .insert(port, self.on_host(Service::Direct(Destination { host: Hostname::Local, port }))?);
        }
        Ok(Arc::clone(self.brokered.insert(brokered.into())))
    }

    pub fn proxy_inside(&mut self, listener: Pending<Socket>) {
        self.pending_proxy = Some(listener);
    }

    pub fn answer_lookups(&mut self, socket: Pending<UdpSocket>, inside: Arc<Sockets>) {
        self.pending_names = Some((socket, inside));
    }

    pub fn forward(&mut self, inside: &Sockets, port: u16) -> io::Result<()> {
        self.on_both_loopbacks(inside, port, &Service::Direct(Destination { host: Hostname::Local, port }))
    }

    /// For a listed address, which the sandbox routes to its own loopback.
    pub fn forward_address(&mut self, inside: &Sockets, address: SocketAddr) -> io::Result<()> {
        let destination = Destination { host: address.ip().into(), port: address.port() };
        self.listeners.push((listen(inside, address)?, Service::Direct(destination)));
        Ok(())
    }

    pub fn publish(&mut self, inside: &Arc<Sockets>, port: u16) -> io::Result<()> {
        self.on_both_loopbacks(&on_host, port, &Service::Publish(port, Arc::clone(inside)))
    }

    /// `localhost` is either address, so another program must not be left to answer on one.
    fn on_both_loopbacks(&mut self, sockets: &Sockets, port: u16, service: &Service) -> io::Result<()> {
        for address in loopback(port) {
            let unknown = |error: &io::Error| {
                address.is_ipv6() && matches!(error.raw_os_error(), Some(libc::EAFNOSUPPORT | libc::EADDRNOTAVAIL))
            };
            match listen(sockets, address) {
                Err(error) if unknown(&error) => {}
                listener => self.listeners.push((listener?, service.clone())),
            }
        }
        Ok(())
    }
}

impl Gateway {
    /// Leaves new connections waiting. Those that are open go on.
    pub fn pause(&mut self) {
        if let Some(thread) = self.thread.take()
            && self.stop.1.write_all(b".").is_ok()
        {
            self.acceptor = thread.join().ok();
        }
    }

    /// Passes on what the command had sent. Call it once the command is gone.
    pub fn close(mut self, has_succeeded: bool) {
        self.pause();
        let Some(acceptor) = self.acceptor.take() else { return };
        // A command may connect, send and exit before its connection is accepted. The threads must take no signal.
        let swept = without_signals(|| {
            acceptor.all_listeners().for_each(|(listener, service)| acceptor.accept(&listener.0, service, BACKLOG));
            Ok(())
        });
        let Acceptor { listeners, names, router, connections, .. } = acceptor;
        drop((listeners, names));
        let is_cut = connections.close(if has_succeeded { DRAIN_SECONDS } else { 1 }) || swept.is_err();
        if is_cut && has_succeeded {
            router.reporter.warn_once(Warning::ConnectionCutOff { seconds: DRAIN_SECONDS });
        }
    }
}

impl Drop for Gateway {
    fn drop(&mut self) {
        self.pause();
        if let Some(acceptor) = &self.acceptor {
            acceptor.connections.close(0);
        }
    }
}
