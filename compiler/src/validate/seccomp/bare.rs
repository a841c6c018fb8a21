//! What the program that reports calls must answer besides, for a command that has no namespaces.

use super::{Abi, FORBIDDEN, FilterResult, SeccompData, UNIMPLEMENTED, X86_64};
use crate::backend::seccomp::bare::Duties;

/// From the kernel's system call tables.
pub(super) struct Numbers {
    /// `socket`, `connect`, `bind`, `listen`, `setpriority`, `ioprio_set`, and the four that read extended attributes by path.
    always: [u32; 10],
    /// `prlimit64`, and the four that set a process's scheduling.
    by_process: [u32; 5],
    signalling: [u32; 5],
    setpgid: u32,
    /// `sendto` and `sendmmsg`.
    flags_fourth: [u32; 2],
    sendmsg: u32,
    setsockopt: u32,
    fcntl: u32,
    prctl: u32,
}

const ON_X86_64: Numbers = Numbers {
    always: [41, 42, 49, 50, 141, 251, 191, 192, 194, 195],
    by_process: [302, 142, 144, 203, 314],
    signalling: [62, 129, 200, 234, 297],
    setpgid: 109,
    flags_fourth: [44, 307],
    sendmsg: 46,
    setsockopt: 54,
    fcntl: 72,
    prctl: 157,
};
const ON_AARCH64: Numbers = Numbers {
    always: [198, 203, 200, 201, 140, 30, 8, 9, 11, 12],
    by_process: [261, 118, 119, 122, 274],
    signalling: [129, 130, 131, 138, 240],
    setpgid: 154,
    flags_fourth: [206, 269],
    sendmsg: 211,
    setsockopt: 208,
    fcntl: 25,
    prctl: 167,
};

const PIDFD_SEND_SIGNAL: u32 = 424;
const ATTRIBUTES_AT: [u32; 2] = [464, 465];
const ASYNC: u32 = 1 << 13;
const FAST_OPEN: u32 = 1 << 29;
const PRETENDED: FilterResult = FilterResult::Fail(0);
const UNSUPPORTED: FilterResult = FilterResult::Fail(95);

impl Numbers {
    pub fn of(abi: &Abi) -> &'static Self {
        if abi.audit == X86_64.audit { &ON_X86_64 } else { &ON_AARCH64 }
    }

    /// `None` for a call that is answered as it is with namespaces.
    pub fn answer(&self, abi: &Abi, duties: Duties, data: SeccompData) -> Option<FilterResult> {
        let SeccompData { number, arguments: [first, second], third, fourth, .. } = data;
        let connects = (self.flags_fourth.contains(&number) && fourth & FAST_OPEN != 0)
            || (number == self.sendmsg && third & FAST_OPEN != 0);
        let option = (duties.network && number == self.setsockopt).then_some((second, third));
        let command = (duties.signals && number == self.fcntl).then_some(second);
        Some(match number {
            _ if self.always.contains(&number) || (self.by_process.contains(&number) && first != 0) => {
                FilterResult::Notify
            }
            _ if (duties.signals && self.signalling.contains(&number)) || command == Some(8) => FilterResult::Notify,
            _ if (number == self.setpgid && second != 0) || (number == abi.ioctl && second == 0x5410) => {
                FilterResult::Notify
            }
            _ if command == Some(15) || (command == Some(4) && third & ASYNC != 0) => FORBIDDEN,
            _ if matches!(option, Some((0, 35 | 39) | (41, 20) | (0 | 41, 42 | 46))) => FORBIDDEN,
            _ if duties.signals && number == abi.ioctl && second == 0x5452 => PRETENDED,
            _ if ATTRIBUTES_AT.contains(&number) => UNIMPLEMENTED,
            _ if duties.signals && number == abi.ioctl && matches!(second, 0x8901 | 0x8902) => FORBIDDEN,
            PIDFD_SEND_SIGNAL if duties.signals => UNIMPLEMENTED,
            _ if (number == self.prctl && first == 4) || option == Some((1, 15)) => PRETENDED,
            _ if matches!(option, Some((6, 14 | 32))) => FilterResult::Fail(92),
            _ if (number == abi.socketpair && first > 1) || (duties.network && connects) => UNSUPPORTED,
            _ => return None,
        })
    }

    /// A call and its first four arguments, for each case above and its neighbours.
    pub fn witnesses(&self, abi: &Abi) -> impl Iterator<Item = (u32, [u32; 4])> {
        let plain = self.always.into_iter().chain(self.by_process).chain(self.signalling);
        let by_first = plain.chain([self.prctl, abi.socketpair, PIDFD_SEND_SIGNAL]).chain(ATTRIBUTES_AT);
        let by_first = by_first.flat_map(|number| [0, 1, 2, 4, u32::MAX].map(|first| (number, [first, 0, 0, 0])));
        let by_second = [self.fcntl, abi.ioctl, self.setpgid].into_iter();
        let by_second = by_second
            .flat_map(|number| {
                [0, 4, 8, 15, 0x5410, 0x5452, 0x8901, 0x8902].map(|second| (number, [0, second, !ASYNC, 0]))
            })
            .chain([(self.fcntl, [0, 4, ASYNC, 0])]);
        let sends = self.flags_fourth.into_iter().chain([self.sendmsg]);
        let sends =
            sends.flat_map(|number| [(number, [0, 0, FAST_OPEN, !FAST_OPEN]), (number, [0, 0, !FAST_OPEN, FAST_OPEN])]);
        let options = [0, 1, 6, 41]
            .into_iter()
            .flat_map(|level| [2, 14, 15, 20, 32, 35, 39, 42, 46].map(|name| (self.setsockopt, [0, level, name, 0])));
        by_first.chain(by_second).chain(sends).chain(options)
    }
}
