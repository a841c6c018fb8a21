//! Connecting to addresses that have been checked. No name is resolved here.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec};
use socket2::{Domain, Socket, Type};

/// How long a host has to accept a connection.
pub(super) const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// How long one address is tried alone before the next joins in, as RFC 8305 advises.
const ATTEMPT_DELAY: Duration = Duration::from_millis(250);
const MAX_ADDRESSES: usize = 8;

/// Makes TCP sockets in one network: the host's, or the sandbox's.
pub(crate) type Sockets = dyn Fn(Domain) -> io::Result<Socket> + Send + Sync;

pub(super) fn on_host(domain: Domain) -> io::Result<Socket> {
    Socket::new(domain, Type::STREAM, None)
}

pub(super) fn loopback(port: u16) -> [SocketAddr; 2] {
    [(Ipv4Addr::LOCALHOST, port).into(), (Ipv6Addr::LOCALHOST, port).into()]
}

/// The first of these to answer. The error is that of the first to fail.
pub(super) fn first(sockets: &Sockets, addresses: &[SocketAddr]) -> io::Result<TcpStream> {
    let (deadline, mut waiting) = (Instant::now() + CONNECT_TIMEOUT, alternating(addresses).into_iter());
    let (mut pending, mut failure) = (Vec::<Socket>::new(), None);
    loop {
        match waiting.next().map(|address| begin(sockets, address)) {
            Some(Ok(socket)) => pending.push(socket),
            Some(Err(error)) => {
                failure.get_or_insert(error);
                continue;
            }
            None if pending.is_empty() => return Err(failure.unwrap_or(io::ErrorKind::AddrNotAvailable.into())),
            None => {}
        }
        let left = deadline.checked_duration_since(Instant::now()).ok_or(io::ErrorKind::TimedOut)?;
        let wait =
            Timespec::try_from(if waiting.len() > 0 { ATTEMPT_DELAY } else { left }).map_err(io::Error::other)?;
        let mut fds: Vec<_> = pending.iter().map(|socket| PollFd::new(socket, PollFlags::OUT)).collect();
        rustix::io::retry_on_intr(|| rustix::event::poll(&mut fds, Some(&wait)))?;
        let Some(done) = fds.iter().position(|fd| !fd.revents().is_empty()) else { continue };
        let socket = pending.remove(done);
        match socket.take_error()? {
            None => return Ok(socket.into()),
            Some(error) => drop(failure.get_or_insert(error)),
        }
    }
}

fn begin(sockets: &Sockets, address: SocketAddr) -> io::Result<Socket> {
    let socket = sockets(Domain::for_address(address))?;
    socket.set_nonblocking(true)?;
    match socket.connect(&address.into()) {
        Err(error) if error.raw_os_error() != Some(libc::EINPROGRESS) => Err(error),
        _ => Ok(socket),
    }
}

/// Alternates IPv4 and IPv6, so that a network where one is broken costs only one [`ATTEMPT_DELAY`].
fn alternating(addresses: &[SocketAddr]) -> Vec<SocketAddr> {
    let mut seen = [0, 0];
    let turn = |address: &SocketAddr| {
        let [four, six] = &mut seen;
        let count = if address.is_ipv4() { four } else { six };
        *count += 1;
        (*count, *address)
    };
    let mut turns: Vec<_> = addresses.iter().map(turn).collect();
    turns.sort_by_key(|(turn, _)| *turn);
    turns.into_iter().map(|(_, address)| address).take(MAX_ADDRESSES).collect()
}
