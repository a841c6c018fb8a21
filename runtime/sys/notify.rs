//! Seccomp user notification.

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
pub(crate) fn set_sync_wakeup(listener: BorrowedFd<'_>, is_on: bool) -> Result<(), Errno> {
    let flags = if is_on { SYNC_WAKE_UP } else { 0 };
    // SAFETY: this request takes a number.
    check(unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS, flags) }).map(drop)
}

pub(crate) fn receive_notification(listener: BorrowedFd<'_>) -> Result<libc::seccomp_notif, Errno> {
    // SAFETY: all zeroes is a valid `seccomp_notif`, and the kernel insists on it.
    let mut call: libc::seccomp_notif = unsafe { std::mem::zeroed() };
    // SAFETY: this request writes one `seccomp_notif`, which outlives the call.
    check(unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &mut call) })?;
    Ok(call)
}

#[derive(Clone, Copy)]
pub(crate) enum Answer {
    /// The kernel makes the call, with whatever its pointers lead to by then.
    Continue,
    Succeed(i32),
    Fail(Errno),
}

/// Fails with `ENOENT` if the caller is no longer waiting.
pub(crate) fn answer_call(listener: BorrowedFd<'_>, id: u64, answer: Answer) -> Result<(), Errno> {
    let (val, error, flags) = match answer {
        Answer::Continue => (0, 0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
        Answer::Succeed(result) => (result.into(), 0, 0),
        Answer::Fail(errno) => (0, -errno.raw_os_error(), 0),
    };
    let answer = libc::seccomp_notif_resp { id, val, error, flags };
    // SAFETY: this request reads one `seccomp_notif_resp`, which outlives the call.
    let send = || check(unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &answer) });
    rustix::io::retry_on_intr(send).map(drop)
}

/// Fails with `ENOENT` if the caller is no longer waiting.
pub(crate) fn is_waiting(listener: BorrowedFd<'_>, id: u64) -> Result<(), Errno> {
    // SAFETY: this request reads one `u64`, which outlives the call.
    let ask = || check(unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &id) });
    rustix::io::retry_on_intr(ask).map(drop)
}

/// Gives a waiting caller a duplicate of `file`, and says which number it has there. With `answers`, the call
/// then returns that number.
pub(crate) fn give_descriptor(
    listener: BorrowedFd<'_>,
    id: u64,
    file: BorrowedFd<'_>,
    closes_on_exec: bool,
    answers: bool,
) -> Result<i32, Errno> {
    let request = libc::seccomp_notif_addfd {
        id,
        flags: if answers { libc::SECCOMP_ADDFD_FLAG_SEND as u32 } else { 0 },
        srcfd: file.as_raw_fd() as u32,
        newfd: 0,
        newfd_flags: if closes_on_exec { libc::O_CLOEXEC as u32 } else { 0 },
    };
    // SAFETY: this request reads one `seccomp_notif_addfd`, which outlives the call.
    check(unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_ADDFD, &request) })
}

/// The `struct statx` of a file, as the kernel would write it for the caller.
pub(crate) fn status_bytes(file: BorrowedFd<'_>, mask: u32) -> Result<[u8; 256], Errno> {
    let (mut status, flags) = ([0; 256], libc::AT_EMPTY_PATH);
    // SAFETY: the kernel writes one `struct statx`, which has this size, however it is aligned.
    check(unsafe { libc::syscall(libc::SYS_statx, file.as_raw_fd(), c"".as_ptr(), flags, mask, status.as_mut_ptr()) })?;
    Ok(status)
}

/// Gives this thread a umask and a working directory of its own.
pub(crate) fn own_umask() -> Result<(), Errno> {
    // SAFETY: this flag leaves the thread's descriptors and memory shared.
    unsafe { rustix::thread::unshare_unsafe(rustix::thread::UnshareFlags::FS) }
}

/// The soft limit on the descriptors of the process that a thread belongs to.
pub(crate) fn descriptor_limit(thread: u32) -> Result<u64, Errno> {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: the call writes only to `limit`, and a null pointer sets no new one.
    check(unsafe { libc::prlimit(thread as libc::pid_t, libc::RLIMIT_NOFILE, std::ptr::null(), &raw mut limit) })?;
    Ok(limit.rlim_cur)
}
