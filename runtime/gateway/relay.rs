//! Moving bytes between two sockets, so that each end sees what it would without the gateway: a
//! half-close as a half-close, a reset as a reset, and no time limit.

use std::io::{self, Write as _};
use std::net::{Shutdown, TcpStream};
use std::time::Duration;

use rustix::buffer::spare_capacity;
use rustix::event::{PollFd, PollFlags};
use socket2::SockRef;

use super::links::Link;

const BUFFER_BYTES: usize = if cfg!(target_os = "linux") { 16 << 10 } else { 64 << 10 };
/// Enough for the C library's resolver. Only what is touched takes memory.
const STACK_BYTES: usize = 512 << 10;

/// The side of a copy that failed.
enum Broken {
    Source,
    Sink,
}

pub(super) fn thread() -> std::thread::Builder {
    std::thread::Builder::new().name("sbxc-gateway".into()).stack_size(STACK_BYTES)
}

/// Makes the socket send a reset when it is closed, and wakes whoever reads it.
pub(super) fn reset(socket: &TcpStream) {
    // Each fails only for a connection that is over already.
    let _ = SockRef::from(socket).set_linger(Some(Duration::ZERO));
    let _ = socket.shutdown(Shutdown::Read);
}

/// Relays both ways, until both have ended. `inner` leads to the sandbox.
pub(super) fn join(inner: &TcpStream, outer: &TcpStream, link: &Link) -> io::Result<()> {
    std::thread::scope(|scope| {
        let inward = thread().spawn_scoped(scope, || pump(outer, inner, None));
        inward.inspect_err(|_| [inner, outer].into_iter().for_each(reset))?;
        pump(inner, outer, Some(link));
        link.set_owes(false);
        outlast(inner, outer)
    })
}

/// A client that has said all may still be listening, or may be gone, which only a keep-alive probe
/// tells. Waits until either side is over, so that a silent server cannot hold the link for ever.
pub(super) fn outlast(client: &TcpStream, server: &TcpStream) -> io::Result<()> {
    let mut fds = [client, server].map(|socket| PollFd::new(socket, PollFlags::HUP));
    rustix::io::retry_on_intr(|| rustix::event::poll(&mut fds, None))?;
    if client.take_error()?.is_some() {
        reset(server);
    }
    Ok(())
}

/// Relays one way, and passes on how it ended. `link` is given for the command's bytes.
pub(super) fn pump(from: &TcpStream, to: &TcpStream, link: Option<&Link>) {
    match copy(from, to, link) {
        Ok(()) => drop(to.shutdown(Shutdown::Write)),
        Err(Broken::Source) => reset(to),
        // The other way still delivers what that peer sent before it went, and then ends.
        Err(Broken::Sink) => {}
    }
}

fn copy(from: &TcpStream, to: &TcpStream, link: Option<&Link>) -> Result<(), Broken> {
    let mut buffer = Vec::with_capacity(BUFFER_BYTES);
    loop {
        buffer.clear();
        let read = rustix::io::retry_on_intr(|| rustix::io::read(from, spare_capacity(&mut buffer)));
        if read.map_err(|_| Broken::Source)? == 0 {
            return Ok(());
        }
        let send = || {
            { to }.write_all(&buffer).map_err(|_| Broken::Sink)?;
            #[cfg(target_os = "linux")]
            if buffer.len() == buffer.capacity() {
                bulk::splice(from, to)?;
            }
            Ok(())
        };
        link.map_or_else(send, |link| link.sending(send))?;
    }
}

/// A stream that outruns the buffer goes through a pipe, which spares both copies.
#[cfg(target_os = "linux")]
mod bulk {
    use std::net::TcpStream;
    use std::os::fd::OwnedFd;
    use std::sync::Mutex;

    use rustix::io::retry_on_intr;
    use rustix::pipe::{PipeFlags, SpliceFlags};

    use super::Broken;

    const PIPE_BYTES: usize = 256 << 10;

    /// Pipes count against a budget that all the user's programs share, so there are few.
    static PIPES: [Mutex<Option<(OwnedFd, OwnedFd)>>; 8] = [const { Mutex::new(None) }; 8];

    fn new_pipe() -> Option<(OwnedFd, OwnedFd)> {
        let pipe = rustix::pipe::pipe_with(PipeFlags::CLOEXEC).ok()?;
        rustix::pipe::fcntl_setpipe_size(&pipe.1, PIPE_BYTES).ok().map(|_| pipe)
    }

    /// Moves what has arrived, and never waits for more. Without a pipe, the buffer will do it.
    pub(super) fn splice(from: &TcpStream, to: &TcpStream) -> Result<(), Broken> {
        let Some(mut slot) = PIPES.iter().find_map(|slot| slot.try_lock().ok()) else { return Ok(()) };
        // Only a pipe that is empty again goes back, so no bytes reach another connection.
        let Some((out, into)) = slot.take().or_else(new_pipe) else { return Ok(()) };
        let flags = SpliceFlags::MOVE;
        while rustix::io::ioctl_fionread(from).map_err(|_| Broken::Source)? > 0 {
            let moved = retry_on_intr(|| rustix::pipe::splice(from, None, &into, None, PIPE_BYTES, flags));
            let mut left = moved.map_err(|_| Broken::Source)?;
            if left == 0 {
                break;
            }
            while left > 0 {
                let moved = retry_on_intr(|| rustix::pipe::splice(&out, None, to, None, left, flags));
                left -= moved.ok().filter(|moved| *moved > 0).ok_or(Broken::Sink)?;
            }
        }
        *slot = Some((out, into));
        Ok(())
    }
}
