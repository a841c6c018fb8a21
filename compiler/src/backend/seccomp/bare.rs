//! The calls by which a command without namespaces could reach the host's network and processes.

use super::bpf::{
    Arch, Assembler, ENOPROTOOPT, ENOSYS, EOPNOTSUPP, EPERM, IF_ANY_BIT, IF_AT_LEAST, IF_EQUAL, NOTIFY, SKIP,
};
use super::notify::PathCall;
use super::{AF_UNIX, IOCTL, PRLIMIT, SOCKET, SOCKETPAIR, Syscall, number};

const FCNTL: Syscall = ("fcntl", 72, 25);
const PRCTL: Syscall = ("prctl", 157, 167);
const SETSOCKOPT: Syscall = ("setsockopt", 54, 208);
const PIDFD_SEND_SIGNAL: u32 = 424;
/// Each with the argument that holds its flags.
const SENDS: [(Syscall, u32); 3] = [(("sendto", 44, 206), 3), (("sendmsg", 46, 211), 2), (("sendmmsg", 307, 269), 3)];

const PR_SET_DUMPABLE: u32 = 4;
const F_SETFL: u32 = 4;
const O_ASYNC: u32 = 0x2000;
const FIOASYNC: u32 = 0x5452;
const TIOCSPGRP: u32 = 0x5410;
const F_SETOWN: u32 = 8;
const F_SETOWN_EX: u32 = 15;
/// `FIOSETOWN` and `SIOCSPGRP`.
const OWNER_IOCTLS: [u32; 2] = [0x8901, 0x8902];
const MSG_FASTOPEN: u32 = 0x2000_0000;
const SOL_SOCKET: u32 = 1;
const SO_REUSEPORT: u32 = 15;
const SOL_TCP: u32 = 6;
/// `TCP_MD5SIG` and `TCP_MD5SIG_EXT`.
const KEY_OPTIONS: [u32; 2] = [14, 32];
/// The options that join a multicast group, each after its level.
const JOINS: [(u32, u32); 7] = [(0, 35), (0, 39), (0, 42), (0, 46), (41, 20), (41, 42), (41, 46)];
/// `getxattrat` and `listxattrat`.
const NEW_ATTRIBUTE_CALLS: [u32; 2] = [464, 465];

/// What the broker has to hold besides files.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Duties {
    /// False under `connect any`.
    pub network: bool,
    /// False where Landlock scopes them.
    pub signals: bool,
}

/// A call that is reported only where there are no namespaces.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum BareCall {
    Socket,
    Bind,
    Connect,
    Listen,
    Kill,
    /// It signals the process or thread in its first argument.
    Signal,
    /// It changes the limits or the scheduling of the process in its first argument.
    Adjust,
    /// The same for the second, if the first is this number, which stands for a single process.
    Prioritise(u32),
    JoinGroup,
    /// `F_SETOWN`.
    SetOwner,
    /// `TIOCSPGRP`.
    SetForeground,
    /// Landlock does not govern extended attributes.
    GetAttribute {
        follow: bool,
    },
    ListAttributes {
        follow: bool,
    },
}

/// Whether a call that only looks at a path is reported, so that it can find a stand-in and miss a hidden file.
///
/// A signal can make a reported call fail. Shells and Python handle signals in that way, and would take it for an
/// absent file, so their `stat` is left alone. Those that use `statx` have their calls restarted.
pub(super) fn is_answered(call: PathCall) -> bool {
    [PathCall::Statx, PathCall::Access, PathCall::Faccessat, PathCall::Faccessat2].contains(&call)
}

const CALLS: [(BareCall, Syscall); 23] = [
    (BareCall::Socket, SOCKET),
    (BareCall::Bind, ("bind", 49, 200)),
    (BareCall::Connect, ("connect", 42, 203)),
    (BareCall::Listen, ("listen", 50, 201)),
    (BareCall::Kill, ("kill", 62, 129)),
    (BareCall::Signal, ("tkill", 200, 130)),
    (BareCall::Signal, ("tgkill", 234, 131)),
    (BareCall::Signal, ("rt_sigqueueinfo", 129, 138)),
    (BareCall::Signal, ("rt_tgsigqueueinfo", 297, 240)),
    (BareCall::Adjust, PRLIMIT),
    (BareCall::Adjust, ("sched_setaffinity", 203, 122)),
    (BareCall::Adjust, ("sched_setscheduler", 144, 119)),
    (BareCall::Adjust, ("sched_setparam", 142, 118)),
    (BareCall::Adjust, ("sched_setattr", 314, 274)),
    (BareCall::Prioritise(0), ("setpriority", 141, 140)),
    (BareCall::Prioritise(1), ("ioprio_set", 251, 30)),
    (BareCall::JoinGroup, ("setpgid", 109, 154)),
    (BareCall::SetOwner, FCNTL),
    (BareCall::SetForeground, IOCTL),
    (BareCall::GetAttribute { follow: true }, ("getxattr", 191, 8)),
    (BareCall::GetAttribute { follow: false }, ("lgetxattr", 192, 9)),
    (BareCall::ListAttributes { follow: true }, ("listxattr", 194, 11)),
    (BareCall::ListAttributes { follow: false }, ("llistxattr", 195, 12)),
];

impl BareCall {
    pub fn numbered(wanted: u32, arch: Arch) -> Option<Self> {
        CALLS.iter().find(|(_, call)| number(call, arch) == wanted).map(|(kind, _)| *kind)
    }
}

/// The call's number is loaded before, and still is afterwards.
pub(super) fn lower(code: &mut Assembler, arch: Arch, duties: Duties) {
    let mut when =
        |call: &Syscall, tests: &[(u32, u16, u32)], result| code.exit_when(number(call, arch), tests, result);
    for (kind, call) in &CALLS {
        match kind {
            BareCall::Kill | BareCall::Signal | BareCall::SetOwner if !duties.signals => {}
            BareCall::Adjust => when(call, &[(0, IF_AT_LEAST, 1)], NOTIFY),
            BareCall::SetOwner => when(call, &[(1, IF_EQUAL, F_SETOWN)], NOTIFY),
            // Landlock does not scope the signals that a terminal sends to a group.
            BareCall::JoinGroup => when(call, &[(1, IF_AT_LEAST, 1)], NOTIFY),
            BareCall::SetForeground => when(call, &[(1, IF_EQUAL, TIOCSPGRP)], NOTIFY),
            BareCall::Socket
            | BareCall::Bind
            | BareCall::Connect
            | BareCall::Listen
            | BareCall::Kill
            | BareCall::Signal
            | BareCall::Prioritise(_)
            | BareCall::GetAttribute { .. }
            | BareCall::ListAttributes { .. } => when(call, &[], NOTIFY),
        }
    }
    // The broker could not read the arguments of a process that hid its memory.
    when(&PRCTL, &[(0, IF_EQUAL, PR_SET_DUMPABLE)], SKIP);
    when(&SOCKETPAIR, &[(0, IF_AT_LEAST, AF_UNIX + 1)], EOPNOTSUPP);
    if duties.network {
        // This flag connects.
        SENDS.iter().for_each(|(call, flags)| when(call, &[(*flags, IF_ANY_BIT, MSG_FASTOPEN)], EOPNOTSUPP));
        // It would take a share of the connections to a server of the user's.
        when(&SETSOCKOPT, &[(1, IF_EQUAL, SOL_SOCKET), (2, IF_EQUAL, SO_REUSEPORT)], SKIP);
        // The broker's key keeps the sandbox's connections apart from the host's.
        for option in KEY_OPTIONS {
            when(&SETSOCKOPT, &[(1, IF_EQUAL, SOL_TCP), (2, IF_EQUAL, option)], ENOPROTOOPT);
        }
        // The kernel would announce the group's address to the network.
        for (level, option) in JOINS {
            when(&SETSOCKOPT, &[(1, IF_EQUAL, level), (2, IF_EQUAL, option)], EPERM);
        }
    }
    if duties.signals {
        // These name a process by a pointer or a descriptor, which can change after a check.
        when(&FCNTL, &[(1, IF_EQUAL, F_SETOWN_EX)], EPERM);
        OWNER_IOCTLS.iter().for_each(|request| when(&IOCTL, &[(1, IF_EQUAL, *request)], EPERM));
        // On a terminal, these make its foreground group the owner. nginx insists on the second, and needs no signal.
        when(&FCNTL, &[(1, IF_EQUAL, F_SETFL), (2, IF_ANY_BIT, O_ASYNC)], EPERM);
        when(&IOCTL, &[(1, IF_EQUAL, FIOASYNC)], SKIP);
        code.exit_when(PIDFD_SEND_SIGNAL, &[], ENOSYS);
    }
    code.exit_if_any(&NEW_ATTRIBUTE_CALLS, ENOSYS);
}
