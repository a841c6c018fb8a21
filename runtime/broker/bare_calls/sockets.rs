//! Making, binding and connecting the command's sockets.

use std::os::fd::{AsFd as _, OwnedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::fs::{FileType, OFlags};
use rustix::io::Errno;
use rustix::net::sockopt::{Timeout, set_socket_timeout, socket_timeout};

use super::unix;
use crate::broker::bare::{Address, Bare, KeptSocket, Loopback};
use crate::broker::call::Call;
use crate::broker::outcome::{Made, Stop};
use crate::sys;

/// How often a blocking connect checks whether its caller is gone or has a signal.
const CONNECT_POLL_INTERVAL: Duration = Duration::from_millis(20);

impl Bare<'_> {
    /// The broker's copy of the caller's socket `number`, if it has one.
    pub fn socket(&self, call: &Call<'_>, number: i32) -> Result<Option<Arc<KeptSocket>>, Errno> {
        let stat = rustix::fs::fstat(call.process.handle(number)?)?;
        call.confirm()?;
        if FileType::from_raw_mode(stat.st_mode) != FileType::Socket {
            return Err(Errno::NOTSOCK);
        }
        Ok(self.sockets.find(stat.st_ino))
    }

    pub(super) fn make_socket(&self, call: &Call<'_>, family: i32, kind: i32, protocol: i32) -> Result<Made, Errno> {
        let base = kind & !(libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK);
        let is_stream = [libc::SOCK_STREAM, libc::SOCK_SEQPACKET].contains(&base);
        let is_allowed = match family {
            // Each datagram can name any socket of the host's.
            libc::AF_UNIX => is_stream || call.shared.landlock_abi >= sbxc_compiler::backend::landlock::SOCKETS_ABI,
            _ if self.loopback.is_none() => true,
            libc::AF_INET | libc::AF_INET6 => {
                matches!(
                    (base, protocol),
                    (libc::SOCK_STREAM, 0 | libc::IPPROTO_TCP) | (libc::SOCK_DGRAM, 0 | libc::IPPROTO_UDP)
                )
            }
            // It lists the machine's addresses, and reaches only the kernel.
            libc::AF_NETLINK => protocol == libc::NETLINK_ROUTE,
            _ => false,
        };
        if !is_allowed {
            return Err(Errno::PERM);
        }
        self.sockets.make_room(&self.processes, call.listener)?;
        let fd = sys::socket(family, kind | libc::SOCK_CLOEXEC, protocol)?;
        if self.loopback_for(family).is_some() {
            sys::bind_to_loopback(fd.as_fd())?;
            // A JVM needs one to list the machine's addresses, and Gradle to start.
            if !is_stream {
                sys::disable_traffic(fd.as_fd())?;
            }
        }
        let file = rustix::io::fcntl_dupfd_cloexec(&fd, 0)?;
        self.sockets.keep(fd, family, is_stream, call.id)?;
        Ok(Made::Open { file, closes_on_exec: kind & libc::SOCK_CLOEXEC != 0, is_busy_program: false })
    }

    fn loopback_for(&self, family: i32) -> Option<&Loopback<'_>> {
        self.loopback.as_ref().filter(|_| [libc::AF_INET, libc::AF_INET6].contains(&family))
    }

    pub(super) fn bind(&self, call: &Call<'_>, number: i32, address: &Address) -> Result<Made, Stop> {
        let socket = self.socket(call, number)?.ok_or(Errno::INVAL)?;
        let bind = || match self.loopback_for(socket.family) {
            Some(loopback) => Ok(loopback.bind(&socket, address).map(|()| Made::Change)?),
            None if socket.family == libc::AF_UNIX => unix::bind(self, call, number, &socket, address),
            None => Ok(sys::bind(socket.fd.as_fd(), &address.0).map(|()| Made::Change)?),
        };
        match bind() {
            // The address may be held by the copy of a socket that the command has closed.
            Err(Stop::Failed(Errno::ADDRINUSE)) => {
                self.sockets.sweep(&self.processes, call.listener).map_err(Stop::from).and_then(|()| bind())
            }
            ended => ended,
        }
    }

    pub(super) fn listen(&self, call: &Call<'_>, number: i32, backlog: i32) -> Result<Made, Errno> {
        // A second call could only change the backlog.
        let Some(socket) = self.socket(call, number)? else { return Ok(Made::Change) };
        match self.loopback_for(socket.family) {
            Some(loopback) => loopback.listen(&socket, backlog),
            None => rustix::net::listen(&socket.fd, backlog),
        }?;
        self.sockets.release(&socket);
        Ok(Made::Change)
    }

    pub(super) fn connect(&self, call: &Call<'_>, number: i32, address: &Address) -> Result<Made, Errno> {
        let socket = self.socket(call, number)?.ok_or(Errno::ISCONN)?;
        let result = match self.loopback_for(socket.family) {
            Some(_) if !socket.is_stream => Err(Errno::NETUNREACH),
            Some(loopback) => {
                loopback.admit(call.shared.files, &socket, address).and_then(|judged| dial(call, &socket.fd, &judged))
            }
            None if socket.family == libc::AF_UNIX => {
                let (address, _handle) = unix::destination(self, call, address)?;
                dial(call, &socket.fd, &address)
            }
            None => dial(call, &socket.fd, address),
        };
        if socket.is_stream && matches!(result, Ok(()) | Err(Errno::INPROGRESS | Errno::ISCONN)) {
            self.sockets.release(&socket);
        }
        result.map(|()| Made::Change)
    }
}

fn dial(call: &Call<'_>, socket: &OwnedFd, address: &Address) -> Result<(), Errno> {
    let attempt = || sys::connect(socket.as_fd(), &address.0);
    if rustix::fs::fcntl_getfl(socket)?.contains(OFlags::NONBLOCK) {
        let has_ended = || rustix::event::poll(&mut [PollFd::new(socket, PollFlags::OUT)], Some(&Timespec::default()));
        // On a loopback the outcome is known at once, and the command could not ask for it again.
        return call.waiting(|| match attempt() {
            Err(Errno::INPROGRESS) if has_ended()? > 0 => attempt(),
            ended => ended,
        });
    }
    // A thread that slept in the kernel could not be woken when the caller is killed or gets a signal.
    let (timeout, start) = (socket_timeout(socket, Timeout::Send)?, Instant::now());
    set_socket_timeout(socket, Timeout::Send, Some(CONNECT_POLL_INTERVAL))?;
    let ended = call.waiting(|| {
        loop {
            match attempt() {
                Err(Errno::INPROGRESS | Errno::ALREADY) if timeout.is_some_and(|it| start.elapsed() >= it) => {
                    return Err(Errno::INPROGRESS);
                }
                Err(Errno::INPROGRESS | Errno::ALREADY | Errno::AGAIN)
                    if timeout.is_none_or(|it| start.elapsed() < it) =>
                {
                    call.check_interrupted()?
                }
                ended => return ended,
            }
        }
    });
    set_socket_timeout(socket, Timeout::Send, timeout).and(ended)
}
