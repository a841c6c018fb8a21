//! The connections that are open: how many there may be, and how they end with the run.

use std::collections::HashMap;
use std::io;
use std::net::{Shutdown, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use rustix::process::{Resource, Rlimit};
use socket2::{SockRef, TcpKeepalive};

use super::relay;

const MOST: u64 = 4096;
/// Descriptors that are left for the launcher's other work, and for the relay's pipes.
const SPARE: u64 = 96;
/// A peer that has been silent for this long is asked whether it is still there.
const QUIET: Duration = Duration::from_secs(60);

pub(super) struct Links {
    state: Mutex<State>,
    changed: Condvar,
    /// How many writes of the command's bytes are under way, and whether one has ended lately.
    sending: AtomicUsize,
    has_sent: AtomicBool,
    owns_process: bool,
    limit: OnceLock<u64>,
}

#[derive(Default)]
struct State {
    open: HashMap<u64, Entry>,
    next: u64,
    is_closed: bool,
}

struct Entry {
    sockets: Vec<Arc<TcpStream>>,
    /// Whether bytes that the command has sent may still be on their way.
    owes: bool,
}

/// One client's connection, and the one made for it.
pub(super) struct Link {
    links: Arc<Links>,
    id: u64,
}

impl Links {
    pub fn new(owns_process: bool) -> Self {
        let (state, changed, sending, has_sent, limit) = Default::default();
        Self { state, changed, sending, has_sent, owns_process, limit }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Each takes two descriptors. A program that embeds sbxc keeps half of its own.
    fn capacity(&self) -> u64 {
        let Rlimit { current, maximum } = rustix::process::getrlimit(Resource::Nofile);
        let (has, wanted) = (current.unwrap_or(u64::MAX), (2 * MOST + SPARE).min(maximum.unwrap_or(u64::MAX)));
        let raise = || rustix::process::setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), maximum }).is_ok();
        let files = match self.owns_process {
            true if has < wanted && raise() => wanted,
            true => has,
            false => has / 2,
        };
        (files.saturating_sub(SPARE) / 2).clamp(8, MOST)
    }

    pub fn open(self: &Arc<Self>) -> io::Result<Link> {
        let (limit, mut state) = (*self.limit.get_or_init(|| self.capacity()), self.state());
        if state.open.len() as u64 >= limit {
            return Err(io::Error::other(format!("{limit} are open, which is the limit")));
        }
        state.next += 1;
        let id = state.next;
        state.open.insert(id, Entry { sockets: Vec::new(), owes: true });
        Ok(Link { links: Arc::clone(self), id })
    }

    /// Gives what the command has sent up to `seconds` to move on, and then wakes every thread that
    /// waits on a socket. True if some of it was cut off.
    pub fn close(&self, seconds: usize) -> bool {
        let (mut state, mut is_busy) = (self.state(), false);
        for _ in 0..seconds {
            self.has_sent.store(false, Ordering::SeqCst);
            let owing = |state: &mut State| state.open.values().any(|entry| entry.owes);
            let waited = self.changed.wait_timeout_while(state, Duration::from_secs(1), owing);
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
            if entry.owes && is_busy {
                // The peer must not take what it has for the whole.
                relay::reset(socket);
            }
            // It fails for one that its peer has closed.
            let _ = socket.shutdown(Shutdown::Both);
        }
        is_busy
    }
}

impl Link {
    /// Makes a socket ready for relaying, and part of this link.
    pub fn hold(&self, socket: TcpStream) -> io::Result<Arc<TcpStream>> {
        socket.set_nonblocking(false)?;
        socket.set_nodelay(true)?;
        // No connection is ever timed out, so this is how a peer that has vanished is noticed.
        SockRef::from(&socket).set_tcp_keepalive(&TcpKeepalive::new().with_time(QUIET))?;
        let (socket, mut state) = (Arc::new(socket), self.links.state());
        let is_open = !state.is_closed;
        let entry = state.open.get_mut(&self.id).filter(|_| is_open).ok_or(io::ErrorKind::ConnectionAborted)?;
        entry.sockets.push(Arc::clone(&socket));
        Ok(socket)
    }

    pub fn set_owes(&self, owes: bool) {
        self.links.state().open.entry(self.id).and_modify(|entry| entry.owes = owes);
        self.links.changed.notify_all();
    }

    /// Runs a write of the command's bytes, which the end of the run waits for.
    pub fn sending<T>(&self, write: impl FnOnce() -> T) -> T {
        self.links.sending.fetch_add(1, Ordering::SeqCst);
        let result = write();
        self.links.has_sent.store(true, Ordering::SeqCst);
        self.links.sending.fetch_sub(1, Ordering::SeqCst);
        result
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.links.state().open.remove(&self.id);
        self.links.changed.notify_all();
    }
}
