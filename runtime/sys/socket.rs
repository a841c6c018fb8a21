//! Sockets of any family, with addresses as the kernel takes them.

use std::ffi::c_int;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsRawFd as _, BorrowedFd, OwnedFd};

use rustix::io::Errno;

use super::check;
use super::linux::adopt;

pub(crate) fn socket(family: c_int, kind: c_int, protocol: c_int) -> Result<OwnedFd, Errno> {
    // SAFETY: no pointer is passed.
    adopt(unsafe { libc::socket(family, kind, protocol) }.into())
}

pub(crate) fn bind(socket: BorrowedFd<'_>, address: &[u8]) -> Result<(), Errno> {
    // SAFETY: the kernel copies that many bytes, however they are aligned.
    check(unsafe { libc::bind(socket.as_raw_fd(), address.as_ptr().cast(), address.len() as _) }).map(drop)
}

pub(crate) fn connect(socket: BorrowedFd<'_>, address: &[u8]) -> Result<(), Errno> {
    // SAFETY: as above.
    check(unsafe { libc::connect(socket.as_raw_fd(), address.as_ptr().cast(), address.len() as _) }).map(drop)
}

fn set_option<T>(socket: BorrowedFd<'_>, level: c_int, name: c_int, value: &T) -> Result<(), Errno> {
    let (pointer, size) = (std::ptr::from_ref(value).cast(), size_of::<T>() as libc::socklen_t);
    // SAFETY: the kernel reads at most `size` bytes of `value`, which outlives the call.
    check(unsafe { libc::setsockopt(socket.as_raw_fd(), level, name, pointer, size) }).map(drop)
}

/// Undoing it takes `CAP_NET_RAW`.
pub(crate) fn bind_to_loopback(socket: BorrowedFd<'_>) -> Result<(), Errno> {
    const LOOPBACK_INDEX: c_int = 1;
    set_option(socket, libc::SOL_SOCKET, libc::SO_BINDTOIFINDEX, &LOOPBACK_INDEX)
}

/// Has a TCP socket sign its packets to every peer of the same kind as `any`, and take only signed ones from them.
pub(crate) fn sign_tcp(socket: BorrowedFd<'_>, any: IpAddr, key: &[u8; 16]) -> Result<(), Errno> {
    /// `struct tcp_md5sig`.
    #[repr(C)]
    struct Signature {
        peer: socket2::SockAddrStorage,
        flags: u8,
        prefix_length: u8,
        key_length: u16,
        interface: c_int,
        key: [u8; 16],
        unused: [u8; 64],
    }
    const HAS_PREFIX: u8 = 1;
    let peer = socket2::SockAddr::from(SocketAddr::new(any, 0)).as_storage();
    let signature = Signature {
        peer,
        flags: HAS_PREFIX,
        prefix_length: 0,
        key_length: 16,
        interface: 0,
        key: *key,
        unused: [0; 64],
    };
    set_option(socket, libc::IPPROTO_TCP, libc::TCP_MD5SIG_EXT, &signature)
}

/// Leaves a UDP socket unable to send or to receive, for good.
pub(crate) fn disable_traffic(socket: BorrowedFd<'_>) -> Result<(), Errno> {
    let mut drop_all = libc::sock_filter { code: (libc::BPF_RET | libc::BPF_K) as u16, jt: 0, jf: 0, k: 0 };
    set_option(
        socket,
        libc::SOL_SOCKET,
        libc::SO_ATTACH_FILTER,
        &libc::sock_fprog { len: 1, filter: &raw mut drop_all },
    )?;
    set_option(socket, libc::SOL_SOCKET, libc::SO_LOCK_FILTER, &1)?;
    // It has its effect in spite of this error.
    match rustix::net::shutdown(socket, rustix::net::Shutdown::Write) {
        Err(Errno::NOTCONN) => Ok(()),
        other => other,
    }
}
