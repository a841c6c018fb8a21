//! Moving bytes between two sockets, so that each end sees what it would without the gateway: a
//! half-close as a half-close, a reset as a reset, and no time limit.

use std::io::{self, Write as _};
use std::net::{Shutdown, TcpStream};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread::Scope;
use std::time::Duration;

use rustix::buffer::spare_capacity;

use super::connections::{Connection, reset};

const BUFFER_BYTES: usize = if cfg!(target_os = "linux") { 16 << 10 } else { 64 << 10 };
/// Enough for the C library's resolver. Only what is touched takes memory.
const STACK_BYTES: usize = 512 << 10;

/// How often a half-closed client is checked for being gone.
const CLIENT_CHECK: Duration = Duration::from_millis(250);

/// The side of a copy that failed.
enum FailedSide {
    Source,
    Sink,
}

pub(super) fn thread() -> std::thread::Builder {
    std::thread::Builder::new().name("sbxc-gateway".into()).stack_size(STACK_BYTES)
}

/// Relays both ways, until both have ended. `inner` leads to the sandbox.
pub(super) fn join(inner: &TcpStream, outer: &TcpStream, connection: &Connection) -> io::Result<()> {
    std::thread::scope(|scope| {
        let inbound = InboundThread::spawn(scope, || pump(outer, inner, None));
        let inbound = inbound.inspect_err(|_| [inner, outer].into_iter().for_each(reset))?;
        pump(inner, outer, Some(connection));
        connection.set_unflushed(false);
        inbound.wait(inner, outer);
        Ok(())
    })
}

/// The thread that passes the server's bytes to the client.
pub(super) struct InboundThread<T>(Receiver<T>);

impl<T: Send> InboundThread<T> {
    pub fn spawn<'a>(scope: &'a Scope<'a, '_>, pass: impl FnOnce() -> T + Send + 'a) -> io::Result<Self>
    where
        T: 'a,
    {
        let (result, ended) = mpsc::channel();
        // No one may be waiting any more.
        thread().spawn_scoped(scope, move || drop(result.send(pass())))?;
        Ok(Self(ended))
    }

    /// Gives its result, unless `has_client` fails first. So a silent server cannot hold a connection for ever.
    pub fn wait_while(&self, mut has_client: impl FnMut() -> bool) -> Option<T> {
        loop {
            match self.0.recv_timeout(CLIENT_CHECK) {
                Err(RecvTimeoutError::Timeout) if has_client() => {}
                result => return result.ok(),
            }
        }
    }

    /// A client that has closed its sending side may still be reading, or may be gone, which only a keep-alive probe
    /// tells. This does not `poll`, which on macOS takes a half-close for a hang-up.
    pub fn wait(self, client: &TcpStream, server: &TcpStream) {
        if self.wait_while(|| matches!(client.take_error(), Ok(None))).is_none() {
            reset(server);
        }
    }
}

/// Relays one way, and passes on how it ended. `connection` is given for the command's bytes.
fn pump(from: &TcpStream, to: &TcpStream, connection: Option<&Connection>) {
    match copy(from, to, connection) {
        Ok(()) => drop(to.shutdown(Shutdown::Write)),
        Err(FailedSide::Source) => reset(to),
        // The other way still delivers what that peer sent before it went, and then ends.
        Err(FailedSide::Sink) => {}
    }
}

fn copy(from: &TcpStream, to: &TcpStream, connection: Option<&Connection>) -> Result<(), FailedSide> {
    let mut buffer = Vec::with_capacity(BUFFER_BYTES);
    loop {
        buffer.clear();
        let read = rustix::io::retry_on_intr(|| rustix::io::read(from, spare_capacity(&mut buffer)));
        if read.map_err(|_| FailedSide::Source)? == 0 {
            return Ok(());
        }
        let send = || {
            { to }.write_all(&buffer).map_err(|_| FailedSide::Sink)?;
            #[cfg(target_os = "linux")]
            if buffer.len() == buffer.capacity() {
                bulk::splice(from, to)?;
            }
            Ok(())
        };
        connection.map_or_else(send, |connection| connection.sending(send))?;
    }
}

/// A stream that outruns the buffer goes through a pipe, which avoids copying it into and out of this process.
#[cfg(target_os = "linux")]
mod bulk {
    use std::net::TcpStream;
    use std::os::fd::OwnedFd;
    use std::sync::Mutex;

    use rustix::io::retry_on_intr;
    use rustix::pipe::{PipeFlags, SpliceFlags};

    use super::FailedSide;

    const PIPE_BYTES: usize = 256 << 10;

    /// Pipes count against a budget that all the user's programs share, so there are few.
    static PIPES: [Mutex<Option<(OwnedFd, OwnedFd)>>; 8] = [const { Mutex::new(None) }; 8];

    fn new_pipe() -> Option<(OwnedFd, OwnedFd)> {
        let pipe = rustix::pipe::pipe_with(PipeFlags::CLOEXEC).ok()?;
        rustix::pipe::fcntl_setpipe_size(&pipe.1, PIPE_BYTES).ok().map(|_| pipe)
    }

    /// Moves what has arrived, and never waits for more. If no pipe is free, it leaves that to the caller's buffer.
    pub(super) fn splice(from: &TcpStream, to: &TcpStream) -> Result<(), FailedSide> {
        let Some(mut slot) = PIPES.iter().find_map(|slot| slot.try_lock().ok()) else { return Ok(()) };
        // Only a pipe that is empty again goes back, so no bytes reach another connection.
        let Some((out, into)) = slot.take().or_else(new_pipe) else { return Ok(()) };
        let flags = SpliceFlags::MOVE;
        while rustix::io::ioctl_fionread(from).map_err(|_| FailedSide::Source)? > 0 {
            let moved = retry_on_intr(|| rustix::pipe::splice(from, None, &into, None, PIPE_BYTES, flags));
            let mut left = moved.map_err(|_| FailedSide::Source)?;
            if left == 0 {
                break;
            }
            while left > 0 {
                let moved = retry_on_intr(|| rustix::pipe::splice(&out, None, to, None, left, flags));
                left -= moved.ok().filter(|moved| *moved > 0).ok_or(FailedSide::Sink)?;
            }
        }
        *slot = Some((out, into));
        Ok(())
    }
}
