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
    /// The sandbox is built. Comes with its mount namespace.
    Ready,
    Failed(SetupError),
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
    Exited {
        status: i32,
    },
    /// A mask is back in place.
    Restored {
        index: usize,
    },
    /// Comes with a socket to answer on: `Ready` with a TCP socket of the sandbox's network, or `Failed`.
    MakeSocket {
        ipv6: bool,
    },
    /// The same, for one that listens on this port of the loopback. Its failure ends the launch.
    Listen {
        port: u16,
    },
    /// Comes with the listener of the command's calls, which wait for an answer from here on.
    CallListener,
}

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

impl ControlMessage {
    fn encode(self) -> [i32; 4] {
        match self {
            Self::Ready => [0; 4],
            Self::Failed(SetupError { step, index, errno }) => [1, step as i32, index as i32, errno.raw_os_error()],
            Self::Go => [2, 0, 0, 0],
            Self::Started => [3, 0, 0, 0],
            Self::Signal { signal, foreground, relayed } => [4, signal, foreground.into(), relayed.into()],
            Self::Stopped { signal, resumes } => [5, signal, resumes, 0],
            Self::Exited { status } => [6, status, 0, 0],
            Self::Restored { index } => [7, index as i32, 0, 0],
            Self::MakeSocket { ipv6 } => [8, ipv6.into(), 0, 0],
            Self::CallListener => [9, 0, 0, 0],
            Self::Listen { port } => [10, port.into(), 0, 0],
        }
    }

    fn decode(words: [i32; 4]) -> Option<Self> {
        Some(match words {
            [0, ..] => Self::Ready,
            [1, step, index, errno @ 1..4096] => Self::Failed(SetupError {
                step: STEPS.into_iter().find(|known| *known as i32 == step)?,
                index: index as usize,
                errno: Errno::from_raw_os_error(errno),
            }),
            [2, ..] => Self::Go,
            [3, ..] => Self::Started,
            [4, signal, foreground, relayed] => {
                Self::Signal { signal, foreground: foreground != 0, relayed: relayed != 0 }
            }
            [5, signal, resumes, _] => Self::Stopped { signal, resumes },
            [6, status, ..] => Self::Exited { status },
            [7, index, ..] => Self::Restored { index: index as usize },
            [8, ipv6, ..] => Self::MakeSocket { ipv6: ipv6 != 0 },
            [9, ..] => Self::CallListener,
            [10, port, ..] => Self::Listen { port: port.try_into().ok()? },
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
    let words = message.encode().map(i32::to_ne_bytes);
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if !rights.is_empty() && !control.push(SendAncillaryMessage::ScmRights(rights)) {
        return Err(Errno::NOBUFS);
    }
    retry_on_intr(|| {
        rustix::net::sendmsg(socket, &[IoSlice::new(words.as_flattened())], &mut control, SendFlags::NOSIGNAL)
    })
    .map(drop)
}

/// `None` once the other side is gone.
pub(crate) fn receive(socket: BorrowedFd<'_>) -> Result<Option<(ControlMessage, Option<OwnedFd>)>, Errno> {
    let mut words = [[0; 4]; 4];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let length = loop {
        match rustix::net::recvmsg(
            socket,
            &mut [IoSliceMut::new(words.as_flattened_mut())],
            &mut control,
            RecvFlags::CMSG_CLOEXEC,
        ) {
            // A peer that leaves messages unread is reported once, ahead of what it sent last.
            Err(Errno::INTR | Errno::CONNRESET) => {}
            other => break other?.bytes,
        }
    };
    if length == 0 {
        return Ok(None);
    }
    let right = control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut rights) => rights.next(),
        _ => None,
    });
    Ok(Some((ControlMessage::decode(words.map(i32::from_ne_bytes)).ok_or(Errno::PROTO)?, right)))
}
