//! The calls that the init makes for the broker, as it alone has the sandbox's namespaces and no Landlock rules.

use std::io::{IoSlice, IoSliceMut};
use std::os::fd::{AsFd as _, BorrowedFd, OwnedFd};
use std::sync::Arc;

use rustix::fs::{CWD, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;
use rustix::net::SocketAddrUnix;
use sbxc_compiler::path::AbsPath;

use super::control::{self, ControlMessage, SetupStep};
use crate::broker::Insider;

/// Shorter than what a system call's wrapper would allocate for.
const PATH_BYTES: usize = 255;

/// The launcher's end of the init's control socket.
pub(crate) struct InitErrands(pub Arc<OwnedFd>);

impl InitErrands {
    /// Any thread may ask at any time, since the request travels on a socket of its own.
    fn ask(&self, umask: u32, path: &[u8], rights: &[BorrowedFd<'_>]) -> Result<Option<OwnedFd>, Errno> {
        if path.len() > PATH_BYTES {
            return Err(Errno::NAMETOOLONG);
        }
        let (ours, theirs) = control::pair()?;
        control::send_packet(ours.as_fd(), &[IoSlice::new(&umask.to_ne_bytes()), IoSlice::new(path)], rights)?;
        control::send_with(self.0.as_fd(), ControlMessage::Errand { binds: !rights.is_empty() }, &[theirs.as_fd()])?;
        drop(theirs);
        match control::receive(ours.as_fd())? {
            Some((ControlMessage::Ready, file)) => Ok(file),
            Some((ControlMessage::Failed(error), _)) => Err(error.errno),
            _ => Err(Errno::IO),
        }
    }
}

impl Insider for InitErrands {
    fn bind(&self, socket: BorrowedFd<'_>, directory: BorrowedFd<'_>, path: &[u8], umask: u32) -> Result<(), Errno> {
        self.ask(umask, path, &[socket, directory]).map(drop)
    }

    fn open(&self, path: &AbsPath) -> Result<OwnedFd, Errno> {
        self.ask(0, path.bytes(), &[])?.ok_or(Errno::MFILE)
    }
}

/// In the init. An errand that fails is no reason to end the command.
pub(super) fn answer(binds: bool, request: Option<OwnedFd>) {
    let Some(request) = request else { return };
    // The launcher sees the end of `request` if this fails.
    let _ = match run(binds, request.as_fd()) {
        Ok(file) => {
            control::send_with(request.as_fd(), ControlMessage::Ready, file.as_ref().map(OwnedFd::as_fd).as_slice())
        }
        Err(errno) => control::send(request.as_fd(), ControlMessage::Failed(SetupStep::Process.failed()(errno))),
    };
}

fn run(binds: bool, request: BorrowedFd<'_>) -> Result<Option<OwnedFd>, Errno> {
    let (mut umask, mut path) = ([0; 4], [0; PATH_BYTES]);
    let (length, rights) =
        control::receive_packet(request, &mut [IoSliceMut::new(&mut umask), IoSliceMut::new(&mut path)])?;
    let path = length.checked_sub(umask.len()).and_then(|length| path.get(..length)).ok_or(Errno::PROTO)?;
    if !binds {
        let flags = OFlags::RDONLY | OFlags::CLOEXEC;
        return rustix::fs::openat2(CWD, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS).map(Some);
    }
    let [Some(socket), Some(directory)] = rights else { return Err(Errno::MFILE) };
    if !path.starts_with(b"/") {
        rustix::process::fchdir(directory)?;
    }
    rustix::process::umask(Mode::from_raw_mode(u32::from_ne_bytes(umask)));
    rustix::net::bind(socket, &SocketAddrUnix::new(path)?).map(|()| None)
}
