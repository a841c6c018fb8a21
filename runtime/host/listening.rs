//! Whether this process could be a broker.

use std::io::IoSliceMut;

use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use sbxc_compiler::host::Obstacle;

use crate::sys;

/// One `struct sock_filter`, which allows every call.
const ALLOW_ALL: [u8; 8] = [0x06, 0, 0, 0, 0, 0, 0xff, 0x7f];

pub(super) fn obstacle(has_namespaces: bool) -> Option<Obstacle> {
    // At 2, Yama asks for a capability, which the owner of a user namespace has in it.
    let is_too_strict = |scope: Vec<u8>| scope.first() >= Some(if has_namespaces { &b'3' } else { &b'2' });
    let own_id = std::process::id().to_string();
    let is_filtered = rustix::thread::secure_computing_mode() != Ok(rustix::thread::SecureComputingMode::Disabled);
    if !std::fs::read_link("/proc/self").is_ok_and(|found| *found == *own_id) {
        Some(Obstacle::ForeignProc)
    } else if std::fs::read("/proc/sys/kernel/yama/ptrace_scope").is_ok_and(is_too_strict) {
        Some(Obstacle::NoMemoryAccess)
    } else if is_filtered {
        // A filter stays with the thread that adds it.
        let thread = sys::without_signals(|| std::thread::Builder::new().spawn(under_filter));
        thread.ok()?.join().ok()?
    } else {
        None
    }
}

/// Tries the calls that the filter around this process may refuse.
fn under_filter() -> Option<Obstacle> {
    let (source, mut copy) = ([0_u8], [0]);
    let from = [RemoteIoVec { base: source.as_ptr().addr(), len: 1 }];
    let can_read = process_vm_readv(nix::unistd::getpid(), &mut [IoSliceMut::new(&mut copy)], &from).is_ok();
    if rustix::thread::set_no_new_privs(true).and_then(|()| sys::install_listener(&ALLOW_ALL)).is_err() {
        return Some(Obstacle::ListenerTaken);
    }
    (!can_read).then_some(Obstacle::NoMemoryAccess)
}
