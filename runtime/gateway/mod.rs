//! The only way through the sandbox's wall: the proxy, and ports that lead out or in.
//!
//! It lives in the launcher's process. Each listener exists before the command does, and each
//! connection has threads of its own, so one that stalls holds up no other.

pub(crate) mod connector;
mod dial;
mod http;
mod incoming;
mod links;
mod plain;
mod proxy;
mod refusal;
mod relay;
mod resolver;
mod route;
mod socks;
#[cfg(test)]
mod tests;
mod upstream;

use std::io::{self, PipeReader, PipeWriter, Write as _};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags};
use socket2::{Domain, Socket};

pub(crate) use self::dial::Sockets;
use self::dial::{loopback, on_host};
use self::links::{Link, Links};
pub(crate) use self::route::Router;
use crate::host::cause;
use crate::launch::aside;

pub(crate) const BACKLOG: i32 = 4096;
/// How long what a command has sent may take to move on after it has succeeded. One that has failed,
/// or was interrupted, gets a second.
const DRAIN_SECONDS: usize = 30;

/// What a listener is for.
#[derive(Clone)]
enum Service {
    Proxy,
    /// To this port of the host's loopback.
    Forward(u16),
    /// To this port of the sandbox's loopback, where those sockets lie.
    Publish(u16, Arc<Sockets>),
}

struct Listener(TcpListener);

impl Drop for Listener {
    /// Closing is not enough: a sandbox that another thread is building holds a copy for a moment.
    fn drop(&mut self) {
        // macOS refuses this, and has no such copies.
        let _ = rustix::net::shutdown(&self.0, rustix::net::Shutdown::Both);
    }
}

/// A gateway that listens, and does not answer yet.
pub(crate) struct Ports {
    router: Router,
    listeners: Vec<(Listener, Service)>,
    promised: Option<Promise>,
}

/// Waits for a listening socket that another process is making.
type Promise = Box<dyn FnOnce() -> io::Result<Socket> + Send>;

/// Dropping it passes on what the command had sent, and closes every connection.
pub(crate) struct Gateway {
    /// Both ends, so that writing cannot raise `SIGPIPE`.
    stop: (Arc<PipeReader>, PipeWriter),
    acceptor: Option<JoinHandle<()>>,
    links: Arc<Links>,
    has_succeeded: bool,
    router: Arc<Router>,
}

impl Ports {
    pub fn new(router: Router) -> Self {
        Self { router, listeners: Vec::new(), promised: None }
    }

    /// For a command that shares the host's loopback. Gives the port.
    pub fn proxy_on_host(&mut self) -> Result<u16, String> {
        let bound = listen(&on_host, (Ipv4Addr::LOCALHOST, 0).into()).and_then(|it| Ok((it.0.local_addr()?, it)));
        let (address, listener) = bound.map_err(|error| format!("cannot start the proxy: {}", cause(error)))?;
        self.listeners.push((listener, Service::Proxy));
        Ok(address.port())
    }

    #[cfg_attr(not(target_os = "linux"), expect(dead_code, reason = "only Linux has a second loopback"))]
    pub fn proxy_inside(&mut self, listener: Promise) {
        self.promised = Some(listener);
    }

    #[cfg_attr(not(target_os = "linux"), expect(dead_code, reason = "only Linux has a second loopback"))]
    pub fn forward(&mut self, inside: &Sockets, port: u16) -> io::Result<()> {
        self.on_both_loopbacks(inside, port, &Service::Forward(port))
    }

    #[cfg_attr(not(target_os = "linux"), expect(dead_code, reason = "only Linux has a second loopback"))]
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

    /// With `owns_process`, it may raise the limit on open files once the command connects.
    pub fn serve(self, owns_process: bool) -> io::Result<Gateway> {
        let ((stopped, stop), links) = (io::pipe()?, Arc::new(Links::new(owns_process)));
        let (router, stop) = (Arc::new(self.router), (Arc::new(stopped), stop));
        let mut acceptor =
            Acceptor { listeners: self.listeners, router: Arc::clone(&router), links: Arc::clone(&links) };
        let stopped = Arc::clone(&stop.0);
        let run = move || {
            // It fails only with the sandbox, whose own failure is reported.
            if let Ok(promised) = self.promised.map(|wait| wait()).transpose() {
                acceptor.listeners.extend(promised.map(|socket| (Listener(socket.into()), Service::Proxy)));
                acceptor.run(&stopped);
            }
        };
        let acceptor = aside::without_signals(|| relay::thread().spawn(run))?;
        Ok(Gateway { stop, acceptor: Some(acceptor), links, has_succeeded: false, router })
    }
}

fn listen(sockets: &Sockets, address: SocketAddr) -> io::Result<Listener> {
    let socket = sockets(Domain::for_address(address))?;
    // The connections of an earlier run must not keep the port for a minute.
    socket.set_reuse_address(true)?;
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    socket.set_nonblocking(true)?;
    Ok(Listener(socket.into()))
}

struct Acceptor {
    listeners: Vec<(Listener, Service)>,
    router: Arc<Router>,
    links: Arc<Links>,
}

impl Acceptor {
    fn run(&self, stopped: &PipeReader) {
        let listeners = self.listeners.iter().map(|(listener, _)| PollFd::new(&listener.0, PollFlags::IN));
        let mut fds: Vec<_> = listeners.chain([PollFd::new(stopped, PollFlags::IN)]).collect();
        loop {
            if let Err(error) = rustix::io::retry_on_intr(|| rustix::event::poll(&mut fds, None)) {
                return self.router.refusals.trouble(format!("the proxy has stopped: {}", cause(error)));
            }
            // A command may connect, send and exit before it is heard, so the last round takes all.
            let is_last = fds.last().is_some_and(|fd| !fd.revents().is_empty());
            for ((listener, service), _) in self.listeners.iter().zip(&fds).filter(|(_, fd)| !fd.revents().is_empty()) {
                self.accept(&listener.0, service, if is_last { BACKLOG } else { 16 });
            }
            if is_last {
                return;
            }
        }
    }

    fn accept(&self, listener: &TcpListener, service: &Service, most: i32) {
        for _ in 0..most {
            match listener.accept().and_then(|(client, _)| self.admit(client, service)) {
                Ok(()) => {}
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return,
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                Err(error) => {
                    self.router.refusals.trouble(format!("a connection was turned away: {}", cause(error)));
                    // Out of descriptors, the listener stays readable.
                    return std::thread::sleep(Duration::from_millis(5));
                }
            }
        }
    }

    fn admit(&self, client: TcpStream, service: &Service) -> io::Result<()> {
        let link = self.links.open().inspect_err(|_| relay::reset(&client))?;
        let (router, service) = (Arc::clone(&self.router), service.clone());
        // A connection that fails has told its client, or has none left to tell.
        let serve = move || drop(link.hold(client).and_then(|client| service.serve(&client, &link, &router)));
        // Not `WouldBlock`, which is how the kernel says that there are too many threads.
        relay::thread().spawn(serve).map(drop).map_err(|_| io::Error::other("no thread can be started for it"))
    }
}

impl Service {
    fn serve(&self, client: &TcpStream, link: &Link, router: &Router) -> io::Result<()> {
        let reach = |sockets: &Sockets, port| {
            let server = dial::first(sockets, &loopback(port)).and_then(|server| link.hold(server));
            server.inspect_err(|_| relay::reset(client))
        };
        match self {
            Self::Proxy => proxy::serve(client, link, router),
            Self::Forward(port) => relay::join(client, &*reach(&on_host, *port)?, link),
            Self::Publish(port, inside) => relay::join(&*reach(&**inside, *port)?, client, link),
        }
    }
}

impl Gateway {
    pub fn close(mut self, has_succeeded: bool) {
        self.has_succeeded = has_succeeded;
    }
}

impl Drop for Gateway {
    fn drop(&mut self) {
        if self.stop.1.write_all(b".").is_ok() {
            drop(self.acceptor.take().map(JoinHandle::join));
        }
        if self.links.close(if self.has_succeeded { DRAIN_SECONDS } else { 1 }) && self.has_succeeded {
            let text = format!("not all that the command sent had gone out {DRAIN_SECONDS} seconds after its end");
            self.router.refusals.trouble(format!("{text}, so the connection was reset"));
        }
    }
}
