//! Seccomp user notification, used only to watch: the one answer that can be given here is "continue".

use std::os::fd::{AsRawFd as _, BorrowedFd, OwnedFd};

use rustix::io::Errno;

use super::check;
use super::linux::{add_filter, adopt};

const SYNC_WAKE_UP: libc::c_ulong = 1;

/// Adds a filter to this thread, and gives its close-on-exec listener. `program` is an array of
/// `struct sock_filter`.
pub(crate) fn install_listener(program: &[u8]) -> Result<OwnedFd, Errno> {
    let install = |flags| add_filter(program, flags | libc::SECCOMP_FILTER_FLAG_NEW_LISTENER).and_then(adopt);
    // From Linux 5.19, a signal cannot interrupt a call that the listener has taken.
    match install(libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV) {
        Err(Errno::INVAL) => install(0),
        other => other,
    }
}

/// Has the caller and the listener take turns on one processor. It needs Linux 6.6.
pub(crate) fn enable_sync_wakeup(listener: BorrowedFd<'_>) -> Result<(), Errno> {
    // SAFETY: this request takes a number.
    check(unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS, SYNC_WAKE_UP) }).map(drop)
}

pub(crate) fn receive_notification(listener: BorrowedFd<'_>) -> Result<libc::seccomp_notif, Errno> {
    // SAFETY: all zeroes is a valid `seccomp_notif`, and the kernel insists on it.
    let mut call: libc::seccomp_notif = unsafe { std::mem::zeroed() };
    // SAFETY: this request writes one `seccomp_notif`, which outlives the call.
    check(unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &mut call) })?;
    Ok(call)
}

/// Fails with `ENOENT` if the caller is no longer waiting.
pub(crate) fn continue_call(listener: BorrowedFd<'_>, id: u64) -> Result<(), Errno> {
    let answer =
        libc::seccomp_notif_resp { id, val: 0, error: 0, flags: libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32 };
    // SAFETY: this request reads one `seccomp_notif_resp`, which outlives the call.
    check(unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &answer) }).map(drop)
}
