//! The messages between the launcher and the sandbox's init. Nothing here allocates.

use std::io::{IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};

use rustix::io::{Errno, retry_on_intr};
use rustix::net::{
    AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage,
    SendFlags, SocketFlags, SocketType,
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum ControlMessage {
    /// The sandbox is built. Comes with its mount namespace and its root.
    Ready,
    Failed(SetupError),
    /// For an init that was forked early. Comes with what to build, and then once with each input.
    Build,
    /// The launcher has reported its warnings; start the command.
    Go,
    Started,
    /// For the command. `foreground` says that the launcher has the terminal to give, and `relayed`
    /// that it passes on every signal that it gets.
    Signal {
        signal: i32,
        foreground: bool,
        relayed: bool,
    },
    /// `resumes` counts the relayed `SIGCONT`s that the init has had. If another is on its way, the
    /// report may be out of date, and the init repeats it if it is not.
    Stopped {
        signal: i32,
        resumes: i32,
    },
    /// A process with this name outlived the command, and was killed.
    LeftRunning {
        name: [u8; 16],
    },
    /// The command and all that it started are gone.
    Exited {
        status: i32,
        is_out_of_time: bool,
    },
    /// A mask is back in place. `was_removed` says that for a time nothing was at its path.
    Restored {
        index: usize,
        was_removed: bool,
    },
    /// Comes with a socket to answer on: `Ready` with a socket of the sandbox's network, or `Failed`.
    MakeSocket {
        kind: SocketKind,
    },
    /// The same, for a TCP socket that listens on this port of the loopback. Its failure ends the launch.
    Listen {
        port: u16,
    },
    /// Comes with the listener of the command's calls, which wait for an answer from here on.
    CallListener,
    /// A bind or an open for the broker. Comes with a socket that holds the request, and takes the answer.
    Errand {
        binds: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum SocketKind {
    Tcp,
    Tcp6,
    Udp,
    /// For rtnetlink(7).
    Routes,
}

const SOCKET_KINDS: [SocketKind; 4] = [SocketKind::Tcp, SocketKind::Tcp6, SocketKind::Udp, SocketKind::Routes];

/// A system call that failed in a child.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct SetupError {
    pub step: SetupStep,
    /// Which mount, check, rule or candidate.
    pub index: usize,
    pub errno: Errno,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum SetupStep {
    Streams,
    Identity,
    Root,
    Mount,
    Check,
    Pivot,
    Network,
    Workdir,
    Capabilities,
    Seccomp,
    Landlock,
    Limits,
    Process,
    Execute,
    Trace,
}

const STEPS: [SetupStep; 15] = {
    use SetupStep::*;
    [
        Streams,
        Identity,
        Root,
        Mount,
        Check,
        Pivot,
        Network,
        Workdir,
        Capabilities,
        Seccomp,
        Landlock,
        Limits,
        Process,
        Execute,
        Trace,
    ]
};

impl SetupStep {
    /// For `map_err`.
    pub fn failed(self) -> impl Fn(Errno) -> SetupError {
        self.at(0)
    }

    pub fn at(self, index: usize) -> impl Fn(Errno) -> SetupError {
        move |errno| SetupError { step: self, index, errno }
    }
}

/// A kind, and up to four arguments.
type Words = [[u8; 4]; 5];

impl ControlMessage {
    fn encode(self) -> Words {
        let words: [i32; 5] = match self {
            Self::Ready => [0; 5],
            Self::Failed(SetupError { step, index, errno }) => [1, step as i32, index as i32, errno.raw_os_error(), 0],
            Self::Build => [13, 0, 0, 0, 0],
            Self::Go => [2, 0, 0, 0, 0],
            Self::Started => [3, 0, 0, 0, 0],
            Self::Signal { signal, foreground, relayed } => [4, signal, foreground.into(), relayed.into(), 0],
            Self::Stopped { signal, resumes } => [5, signal, resumes, 0, 0],
            Self::Exited { status, is_out_of_time } => [6, status, is_out_of_time.into(), 0, 0],
            Self::Restored { index, was_removed } => [7, index as i32, was_removed.into(), 0, 0],
            Self::MakeSocket { kind } => [8, kind as i32, 0, 0, 0],
            Self::CallListener => [9, 0, 0, 0, 0],
            Self::Listen { port } => [10, port.into(), 0, 0, 0],
            Self::Errand { binds } => [12, binds.into(), 0, 0, 0],
            Self::LeftRunning { name } => {
                let part = |index: u32| (u128::from_le_bytes(name) >> (32 * index)) as i32;
                [11, part(0), part(1), part(2), part(3)]
            }
        };
        words.map(i32::to_le_bytes)
    }

    fn decode(words: Words) -> Option<Self> {
        Some(match words.map(i32::from_le_bytes) {
            [0, ..] => Self::Ready,
            [1, step, index, errno @ 1..4096, _] => Self::Failed(SetupError {
                step: STEPS.into_iter().find(|known| *known as i32 == step)?,
                index: index as usize,
                errno: Errno::from_raw_os_error(errno),
            }),
            [13, ..] => Self::Build,
            [2, ..] => Self::Go,
            [3, ..] => Self::Started,
            [4, signal, foreground, relayed, _] => {
                Self::Signal { signal, foreground: foreground != 0, relayed: relayed != 0 }
            }
            [5, signal, resumes, ..] => Self::Stopped { signal, resumes },
            [6, status, is_out_of_time, ..] => Self::Exited { status, is_out_of_time: is_out_of_time != 0 },
            [7, index, was_removed, ..] => Self::Restored { index: index as usize, was_removed: was_removed != 0 },
            [8, kind, ..] => Self::MakeSocket { kind: SOCKET_KINDS.into_iter().find(|known| *known as i32 == kind)? },
            [9, ..] => Self::CallListener,
            [10, port, ..] => Self::Listen { port: port.try_into().ok()? },
            [11, ..] => Self::LeftRunning { name: *words.as_flattened().last_chunk()? },
            [12, binds, ..] => Self::Errand { binds: binds != 0 },
            _ => return None,
        })
    }
}

pub(crate) fn pair() -> Result<(OwnedFd, OwnedFd), Errno> {
    rustix::net::socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)
}

pub(crate) fn send(socket: BorrowedFd<'_>, message: ControlMessage) -> Result<(), Errno> {
    send_with(socket, message, &[])
}

pub(crate) fn send_with(
    socket: BorrowedFd<'_>,
    message: ControlMessage,
    rights: &[BorrowedFd<'_>],
) -> Result<(), Errno> {
    send_packet(socket, &[IoSlice::new(message.encode().as_flattened())], rights)
}

pub(super) fn send_packet(
    socket: BorrowedFd<'_>,
    parts: &[IoSlice<'_>],
    rights: &[BorrowedFd<'_>],
) -> Result<(), Errno> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if !rights.is_empty() && !control.push(SendAncillaryMessage::ScmRights(rights)) {
        return Err(Errno::NOBUFS);
    }
    retry_on_intr(|| rustix::net::sendmsg(socket, parts, &mut control, SendFlags::NOSIGNAL)).map(drop)
}

/// `None` once the other side is gone.
pub(crate) fn receive(socket: BorrowedFd<'_>) -> Result<Option<(ControlMessage, Option<OwnedFd>)>, Errno> {
    Ok(receive_all(socket)?.map(|(message, [right, _])| (message, right)))
}

/// The descriptors of one message. The kernel drops those that the receiver has no room for.
pub(crate) type Rights = [Option<OwnedFd>; 2];

pub(crate) fn receive_all(socket: BorrowedFd<'_>) -> Result<Option<(ControlMessage, Rights)>, Errno> {
    let mut words = Words::default();
    match receive_packet(socket, &mut [IoSliceMut::new(words.as_flattened_mut())])? {
        (0, _) => Ok(None),
        (_, rights) => Ok(Some((ControlMessage::decode(words).ok_or(Errno::PROTO)?, rights))),
    }
}

/// Gives its length too, which is 0 once the other side is gone.
pub(super) fn receive_packet(socket: BorrowedFd<'_>, parts: &mut [IoSliceMut<'_>]) -> Result<(usize, Rights), Errno> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let length = loop {
        match rustix::net::recvmsg(socket, parts, &mut control, RecvFlags::CMSG_CLOEXEC) {
            // A peer that leaves messages unread is reported once, ahead of what it sent last.
            Err(Errno::INTR | Errno::CONNRESET) => {}
            other => break other?.bytes,
        }
    };
    let rights = control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut rights) => Some([rights.next(), rights.next()]),
        _ => None,
    });
    Ok((length, rights.unwrap_or_default()))
}
