//! The connections that are open: how many there may be, and how they end with the run.

use std::collections::HashMap;
use std::io;
use std::net::{Shutdown, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use rustix::process::{Resource, Rlimit};
use socket2::{SockRef, TcpKeepalive};

use super::name_range::MAX_PORTS;
use crate::sys::lock;

const MAX_CONNECTIONS: u64 = 4096;
/// Descriptors that are left for the launcher's other work, and for the relay's pipes.
const SPARE_DESCRIPTORS: u64 = 96;
/// A peer that has been silent for this long is asked whether it is still there.
const KEEPALIVE_AFTER: Duration = Duration::from_secs(60);

pub(super) struct Connections {
    state: Mutex<ConnectionTable>,
    changed: Condvar,
    /// How many writes of the command's bytes are under way, and whether one has ended lately.
    sending: AtomicUsize,
    has_sent: AtomicBool,
    owns_process: bool,
    limit: OnceLock<u64>,
}

#[derive(Default)]
struct ConnectionTable {
    open: HashMap<u64, OpenConnection>,
    next: u64,
    is_closed: bool,
}

struct OpenConnection {
    sockets: Vec<Arc<TcpStream>>,
    /// Whether bytes that the command has sent may still be on their way.
    is_unflushed: bool,
}

/// One client's connection, and the one made for it.
pub(super) struct Connection {
    connections: Arc<Connections>,
    id: u64,
}

impl Connections {
    pub fn new(owns_process: bool) -> Self {
        let (state, changed, sending, has_sent, limit) = Default::default();
        Self { state, changed, sending, has_sent, owns_process, limit }
    }

    fn state(&self) -> MutexGuard<'_, ConnectionTable> {
        lock(&self.state)
    }

    /// How many connections may be open. Each takes two descriptors, and a program that embeds sbxc keeps half of its
    /// limit for itself.
    fn capacity(&self) -> u64 {
        let Rlimit { current, maximum } = rustix::process::getrlimit(Resource::Nofile);
        let (has, wanted) = (
            current.unwrap_or(u64::MAX),
            (2 * MAX_CONNECTIONS + SPARE_DESCRIPTORS + MAX_PORTS as u64).min(maximum.unwrap_or(u64::MAX)),
        );
        let raise = || rustix::process::setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), maximum }).is_ok();
        let files = match self.owns_process {
            true if has < wanted && raise() => wanted,
            true => has,
            false => has / 2,
        };
        (files.saturating_sub(SPARE_DESCRIPTORS) / 2).clamp(8, MAX_CONNECTIONS)
    }

    pub fn open(self: &Arc<Self>) -> io::Result<Connection> {
        let (limit, mut state) = (*self.limit.get_or_init(|| self.capacity()), self.state());
        if state.open.len() as u64 >= limit {
            return Err(io::Error::other(format!("{limit} are open, which is the limit")));
        }
        state.next += 1;
        let id = state.next;
        state.open.insert(id, OpenConnection { sockets: Vec::new(), is_unflushed: true });
        Ok(Connection { connections: Arc::clone(self), id })
    }

    /// Gives what the command has sent up to `seconds` to move on, and then wakes every thread that
    /// waits on a socket. True if some of it was cut off.
    pub fn close(&self, seconds: usize) -> bool {
        let (mut state, mut is_busy) = (self.state(), false);
        for _ in 0..seconds {
            self.has_sent.store(false, Ordering::SeqCst);
            let any_unflushed = |state: &mut ConnectionTable| state.open.values().any(|entry| entry.is_unflushed);
            let waited = self.changed.wait_timeout_while(state, Duration::from_secs(1), any_unflushed);
            let (guard, waited) = waited.unwrap_or_else(PoisonError::into_inner);
            state = guard;
            is_busy =
                waited.timed_out() && (self.sending.load(Ordering::SeqCst) > 0 || self.has_sent.load(Ordering::SeqCst));
            if !is_busy {
                break;
            }
        }
        state.is_closed = true;
        for (entry, socket) in state.open.values().flat_map(|entry| entry.sockets.iter().map(move |it| (entry, it))) {
            if entry.is_unflushed && is_busy {
                // The peer must not mistake a truncated stream for a complete one.
                reset(socket);
            }
            // It fails for one that its peer has closed.
            let _ = socket.shutdown(Shutdown::Both);
        }
        is_busy
    }
}

impl Connection {
    /// Makes a socket ready for relaying, and part of this connection.
    pub fn add_socket(&self, socket: TcpStream) -> io::Result<Arc<TcpStream>> {
        socket.set_nonblocking(false)?;
        socket.set_nodelay(true)?;
        // No connection is ever timed out, so this is how a peer that has vanished is noticed.
        SockRef::from(&socket).set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE_AFTER))?;
        let (socket, mut state) = (Arc::new(socket), self.connections.state());
        if state.is_closed {
            return Err(io::ErrorKind::ConnectionAborted.into());
        }
        let entry = state.open.get_mut(&self.id).ok_or(io::ErrorKind::ConnectionAborted)?;
        entry.sockets.push(Arc::clone(&socket));
        Ok(socket)
    }

    /// It closes once its last user lets go.
    pub fn remove_socket(&self, socket: &Arc<TcpStream>) {
        let mut state = self.connections.state();
        state.open.entry(self.id).and_modify(|entry| entry.sockets.retain(|other| !Arc::ptr_eq(other, socket)));
    }

    pub fn set_unflushed(&self, is_unflushed: bool) {
        self.connections.state().open.entry(self.id).and_modify(|entry| entry.is_unflushed = is_unflushed);
        self.connections.changed.notify_all();
    }

    /// Runs a write of the command's bytes, which the end of the run waits for.
    pub fn sending<T>(&self, write: impl FnOnce() -> T) -> T {
        self.connections.sending.fetch_add(1, Ordering::SeqCst);
        let result = write();
        self.connections.has_sent.store(true, Ordering::SeqCst);
        self.connections.sending.fetch_sub(1, Ordering::SeqCst);
        result
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.connections.state().open.remove(&self.id);
        self.connections.changed.notify_all();
    }
}

/// Makes the socket send a reset when it is closed, and wakes whoever reads it.
pub(super) fn reset(socket: &TcpStream) {
    // Each fails only for a connection that is over already.
    let _ = SockRef::from(socket).set_linger(Some(Duration::ZERO));
    let _ = socket.shutdown(Shutdown::Read);
}
