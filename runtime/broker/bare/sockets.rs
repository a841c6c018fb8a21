//! The command's sockets. The broker makes each, and keeps a copy until it is connected or listens.
//!
//! That copy is the only way to act on the socket, as containers refuse `pidfd_getfd`.

use std::collections::HashMap;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::{Arc, Mutex};

use rustix::io::Errno;

use super::processes::ProcessTree;
use crate::notify::Caller;
use crate::sys::{self, lock};

/// The most sockets that are neither connected nor listening. Each takes one of the launcher's descriptors.
const MAX_KEPT: usize = 512;
/// After this many new ones, those that the command has closed are looked for.
const SWEEP_AFTER: usize = 64;

/// A `struct sockaddr` of any family.
pub(in crate::broker) struct Address(pub Vec<u8>);

impl Address {
    pub fn read(caller: &Caller, pointer: u64, length: i32) -> Result<Self, Errno> {
        let length = usize::try_from(length).ok().filter(|length| *length <= size_of::<libc::sockaddr_storage>());
        let mut bytes = vec![0; length.ok_or(Errno::INVAL)?];
        caller.read(pointer, &mut bytes)?;
        Ok(Self(bytes))
    }

    /// What follows its family, if that is `family`.
    pub fn body(&self, family: i32) -> Option<&[u8]> {
        self.0.strip_prefix(&(family as libc::sa_family_t).to_ne_bytes())
    }
}

/// The broker's copy of a socket of the command's.
pub(in crate::broker) struct KeptSocket {
    pub fd: OwnedFd,
    pub family: i32,
    /// False for a datagram socket, which can be connected more than once.
    pub is_stream: bool,
    inode: u64,
    /// The call that made it.
    call: u64,
}

#[derive(Default)]
pub(in crate::broker) struct Sockets(Mutex<Table>);

#[derive(Default)]
struct Table {
    by_inode: HashMap<u64, Arc<KeptSocket>>,
    /// How many were left by the last sweep.
    swept: usize,
}

impl Sockets {
    /// `None` for one that is connected or listens, or that the broker did not make.
    pub fn find(&self, inode: u64) -> Option<Arc<KeptSocket>> {
        lock(&self.0).by_inode.get(&inode).cloned()
    }

    /// `call` is the id of the `socket` call that made it.
    pub fn keep(&self, fd: OwnedFd, family: i32, is_stream: bool, call: u64) -> Result<(), Errno> {
        let inode = rustix::fs::fstat(&fd)?.st_ino;
        lock(&self.0).by_inode.insert(inode, Arc::new(KeptSocket { fd, family, is_stream, inode, call }));
        Ok(())
    }

    /// Sweeps if that is due, and fails if no further socket can be kept.
    pub fn make_room(&self, processes: &ProcessTree<'_>, listener: BorrowedFd<'_>) -> Result<(), Errno> {
        let count = || lock(&self.0).by_inode.len();
        let due = MAX_KEPT.min(lock(&self.0).swept + SWEEP_AFTER);
        if count() >= due {
            self.sweep(processes, listener)?;
        }
        if count() < MAX_KEPT { Ok(()) } else { Err(Errno::NFILE) }
    }

    /// Closes the copies of those that the command has closed.
    pub fn sweep(&self, processes: &ProcessTree<'_>, listener: BorrowedFd<'_>) -> Result<(), Errno> {
        let mut closed = lock(&self.0).by_inode.clone();
        closed.retain(|_, socket| sys::is_waiting(listener, socket.call).is_err());
        for inode in processes.open_sockets()? {
            closed.remove(&inode);
        }
        let mut table = lock(&self.0);
        table.by_inode.retain(|inode, _| !closed.contains_key(inode));
        table.swept = table.by_inode.len();
        Ok(())
    }

    /// While the broker has a copy, the command's own `close` has no effect.
    pub fn release(&self, socket: &KeptSocket) {
        lock(&self.0).by_inode.remove(&socket.inode);
    }
}
