//! The connections that are open: how many there may be, and how they end with the run.

use std::collections::HashMap;
use std::io;
use std::net::{Shutdown, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use rustix::process::{Resource, Rlimit};
use socket2::SockRef;

const MOST: u64 = 4096;
/// Descriptors that are left for the launcher's other work, and for the relay's pipes.
const SPARE: u64 = 96;
/// After the command's end, what it sent has this long to move on, and this many times over.
const SETTLE: (Duration, usize) = (Duration::from_secs(1), 10);

pub(super) struct Links {
    state: Mutex<State>,
    changed: Condvar,
    has_moved: AtomicBool,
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
        let (state, changed, has_moved, limit) = Default::default();
        Self { state, changed, has_moved, owns_process, limit }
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

    /// Wakes every thread that waits on a socket, which then ends.
    pub fn close(&self) {
        let (mut state, (pause, rounds)) = (self.state(), SETTLE);
        for _ in 0..rounds {
            self.has_moved.store(false, Ordering::Relaxed);
            let owing = |state: &mut State| state.open.values().any(|entry| entry.owes);
            let waited = self.changed.wait_timeout_while(state, pause, owing).unwrap_or_else(PoisonError::into_inner);
            state = waited.0;
            if !waited.1.timed_out() || !self.has_moved.load(Ordering::Relaxed) {
                break;
            }
        }
        state.is_closed = true;
        for socket in state.open.values().flat_map(|entry| &entry.sockets) {
            // It fails for one that its peer has closed.
            let _ = socket.shutdown(Shutdown::Both);
        }
    }
}

impl Link {
    /// Makes a socket ready for relaying, and part of this link.
    pub fn hold(&self, socket: TcpStream) -> io::Result<Arc<TcpStream>> {
        socket.set_nonblocking(false)?;
        socket.set_nodelay(true)?;
        // No connection is ever timed out, so this is how a peer that has vanished is noticed.
        SockRef::from(&socket).set_keepalive(true)?;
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

    /// Says that bytes of the command's have been passed on.
    pub fn note_progress(&self) {
        self.links.has_moved.store(true, Ordering::Relaxed);
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.links.state().open.remove(&self.id);
        self.links.changed.notify_all();
    }
}
