//! Binding a Unix socket for the broker. The init does it, as it alone has the sandbox's root and no Landlock rules.

use std::io::{IoSlice, IoSliceMut};
use std::os::fd::{AsFd as _, BorrowedFd, OwnedFd};

use rustix::fs::Mode;
use rustix::io::Errno;
use rustix::net::SocketAddrUnix;

use super::control::{self, ControlMessage, SetupStep};
use crate::broker::BindRequest;

/// In the launcher. Any thread may ask at any time, since the request travels on a socket of its own.
pub(crate) fn ask(
    control: BorrowedFd<'_>,
    BindRequest { socket, directory, path, umask }: BindRequest<'_>,
) -> Result<(), Errno> {
    let (ours, theirs) = control::pair()?;
    control::send_packet(
        ours.as_fd(),
        &[IoSlice::new(&umask.to_ne_bytes()), IoSlice::new(path)],
        &[socket, directory],
    )?;
    control::send_with(control, ControlMessage::Bind, &[theirs.as_fd()])?;
    drop(theirs);
    match control::receive(ours.as_fd())? {
        Some((ControlMessage::Ready, _)) => Ok(()),
        Some((ControlMessage::Failed(error), _)) => Err(error.errno),
        _ => Err(Errno::IO),
    }
}

/// In the init. A socket that cannot be bound is no reason to end the command.
pub(super) fn answer(request: Option<OwnedFd>) {
    let Some(request) = request else { return };
    let answer = bind(request.as_fd())
        .map_or_else(|errno| ControlMessage::Failed(SetupStep::Network.failed()(errno)), |()| ControlMessage::Ready);
    // The launcher sees the end of `request` if this fails.
    let _ = control::send(request.as_fd(), answer);
}

fn bind(request: BorrowedFd<'_>) -> Result<(), Errno> {
    let (mut umask, mut path) = ([0; 4], [0; size_of::<libc::sockaddr_un>()]);
    let (length, rights) =
        control::receive_packet(request, &mut [IoSliceMut::new(&mut umask), IoSliceMut::new(&mut path)])?;
    let [Some(socket), Some(directory)] = rights else { return Err(Errno::MFILE) };
    let path = length.checked_sub(umask.len()).and_then(|length| path.get(..length)).ok_or(Errno::PROTO)?;
    if !path.starts_with(b"/") {
        rustix::process::fchdir(directory)?;
    }
    rustix::process::umask(Mode::from_raw_mode(u32::from_ne_bytes(umask)));
    rustix::net::bind(socket, &SocketAddrUnix::new(path)?)
}
