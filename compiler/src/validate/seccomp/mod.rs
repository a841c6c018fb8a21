//! Runs a seccomp program as the kernel would, and compares its answers with a table of its own.

mod bare;
pub(super) mod notify;

use crate::backend::seccomp::{Owner, Protocols, Sharing};
use crate::ir::Process;
use crate::validate::Mismatch;

#[derive(Clone, Copy, Debug, PartialEq)]
enum FilterResult {
    Allow,
    Notify,
    /// With this `errno`.
    Fail(u32),
    Kill,
}

const FORBIDDEN: FilterResult = FilterResult::Fail(1);
const UNIMPLEMENTED: FilterResult = FilterResult::Fail(38);

/// One architecture's numbers, from the kernel's system call tables.
struct Abi {
    audit: u32,
    ioctl: u32,
    socket: u32,
    clone: u32,
    unshare: u32,
    /// Keyrings, bpf, userfaultfd, file handles, the kernel's log, kexec and modules.
    kernel: [u32; 12],
    /// ptrace, perf, and other processes' memory.
    debugging: [u32; 4],
    /// The old mount calls, chroot and setns.
    nesting: [u32; 5],
    socketpair: u32,
    prlimit: u32,
    /// System V IPC and message queues.
    ipc: [u32; 13],
    fchownat: u32,
    /// The calls that take the user and the group as their second and third arguments.
    chown: &'static [u32],
    /// `newfstatat` and `statx`.
    stat: [u32; 2],
    /// The other calls that name a path or an address, and are reported.
    reported: &'static [u32],
    /// Each with the argument that holds its flags.
    open: &'static [(u32, usize)],
    /// Each with the argument that holds the access that it asks about.
    access: &'static [(u32, usize)],
    /// The other calls that can change a file by its path, or its mode, owner, times or attributes.
    changing: &'static [u32],
}

const X86_64: Abi = Abi {
    audit: 0xc000_003e,
    ioctl: 16,
    socket: 41,
    clone: 56,
    unshare: 272,
    kernel: [103, 175, 176, 246, 248, 249, 250, 304, 313, 320, 321, 323],
    debugging: [101, 298, 310, 311],
    nesting: [155, 161, 165, 166, 308],
    socketpair: 53,
    prlimit: 302,
    ipc: [29, 30, 31, 64, 65, 66, 68, 69, 70, 71, 220, 240, 241],
    fchownat: 260,
    chown: &[92, 93, 94],
    stat: [262, 332],
    reported: &[
        2, 4, 6, 21, 42, 49, 59, 76, 80, 82, 83, 84, 85, 86, 87, 88, 89, 90, 92, 94, 133, 257, 258, 259, 260, 263, 264,
        265, 266, 267, 268, 269, 280, 316, 322, 437, 439, 452,
    ],
    open: &[(2, 1), (257, 2)],
    access: &[(21, 1), (269, 2), (439, 2)],
    changing: &[
        49, 76, 82, 83, 84, 85, 86, 87, 88, 90, 91, 92, 93, 94, 132, 133, 188, 189, 190, 197, 198, 199, 235, 258, 259,
        260, 261, 263, 264, 265, 266, 268, 280, 316, 437, 452,
    ],
};
const AARCH64: Abi = Abi {
    audit: 0xc000_00b7,
    ioctl: 29,
    socket: 198,
    clone: 220,
    unshare: 97,
    kernel: [104, 105, 106, 116, 217, 218, 219, 265, 273, 280, 282, 294],
    debugging: [117, 241, 270, 271],
    nesting: [39, 40, 41, 51, 268],
    socketpair: 199,
    prlimit: 261,
    ipc: [180, 181, 186, 187, 188, 189, 190, 191, 192, 193, 194, 195, 196],
    fchownat: 54,
    chown: &[55],
    stat: [79, 291],
    reported: &[33, 34, 35, 36, 37, 38, 45, 48, 49, 53, 54, 56, 78, 88, 200, 203, 221, 276, 281, 437, 439, 452],
    open: &[(56, 2)],
    access: &[(48, 2), (439, 2)],
    changing: &[5, 6, 7, 14, 15, 16, 33, 34, 35, 36, 37, 38, 45, 52, 53, 54, 55, 88, 200, 276, 437, 452],
};

// Calls from 424 on have one number everywhere.
const IO_URING: [u32; 3] = [425, 426, 427];
const NEW_MOUNT_CALLS: [u32; 8] = [428, 429, 430, 431, 432, 433, 442, 467];
const CLONE3: u32 = 435;
const OPENAT2: u32 = 437;
const PIDFD_GETFD: u32 = 438;

const X32_BIT: u32 = 1 << 30;
/// i386, 32-bit Arm, and the two above.
const AUDITS: [u32; 4] = [0x4000_0003, 0x4000_0028, X86_64.audit, AARCH64.audit];
/// `TIOCSTI` and `TIOCLINUX`.
const INJECTIONS: [u32; 2] = [0x5412, 0x541c];
/// `AF_ALG` and `AF_VSOCK`.
const CLOSED_FAMILIES: [u32; 2] = [38, 40];
/// The bits of `CLONE_NEWNS`, and of `CLONE_NEWCGROUP` to `CLONE_NEWNET`.
const NAMESPACES: u32 = (1 << 17) | (0b11_1111 << 25);
/// In `clone` this bit is part of the exit signal.
const TIME_NAMESPACE: u32 = 1 << 7;

/// `struct seccomp_data`, as far as it matters.
#[derive(Clone, Copy)]
struct SeccompData {
    audit: u32,
    number: u32,
    /// The low halves of the first two arguments.
    arguments: [u32; 2],
    /// The next two, which matter to few calls.
    third: u32,
    fourth: u32,
    /// The high half of each, which the kernel ignores in these calls.
    high: u32,
}

impl Abi {
    /// Whether it reaches the host in a way that a namespace would have stopped.
    fn escapes(
        &self,
        sharing: Sharing,
        SeccompData { number, arguments: [first, second], third, .. }: SeccompData,
    ) -> bool {
        // The kernel itself refuses domain 0 and type 0.
        let domain_allowed = match (first, sharing.network) {
            (1, _) | (0, Protocols::None) => sharing.unix_sockets,
            (2 | 10, Protocols::Tcp) => second & 0xf <= 1 && [0, 6].contains(&third),
            (_, network) => network == Protocols::All,
        };
        let flags = self.open.iter().find(|call| call.0 == number).map(|call| if call.1 == 1 { second } else { third });
        self.ipc.contains(&number)
            || flags.is_some_and(|flags| flags & 3 == 3)
            || (number == self.socket && !domain_allowed && !sharing.is_brokered)
            || (number == self.socketpair && second & 2 != 0 && !sharing.unix_sockets)
            || (number == self.prlimit && first != 0 && !sharing.is_brokered)
    }

    fn names_another_owner(&self, Owner { user, group }: Owner, data: SeccompData) -> bool {
        let (to_user, to_group) = match data.number {
            number if number == self.fchownat => (data.third, data.fourth),
            number if self.chown.contains(&number) => (data.arguments[1], data.third),
            _ => return false,
        };
        ![user, u32::MAX].contains(&to_user) || ![group, u32::MAX].contains(&to_group)
    }

    fn answer(
        &self,
        process: &Process,
        sharing: Option<Sharing>,
        owner: Option<Owner>,
        data: SeccompData,
    ) -> FilterResult {
        let SeccompData { audit, number, arguments: [first, second], .. } = data;
        let (no_nesting, no_debugging) = (process.nesting.is_none(), process.debugging.is_none());
        let forbidden = || {
            self.kernel.contains(&number)
                || (number == self.ioctl && INJECTIONS.contains(&second))
                || (number == self.socket && CLOSED_FAMILIES.contains(&first))
                || (no_debugging && (self.debugging.contains(&number) || number == PIDFD_GETFD))
                || (no_nesting && (self.nesting.contains(&number) || NEW_MOUNT_CALLS.contains(&number)))
                || (no_nesting && number == self.clone && first & NAMESPACES != 0)
                || (no_nesting && number == self.unshare && first & (NAMESPACES | TIME_NAMESPACE) != 0)
        };
        if audit != self.audit {
            FilterResult::Kill
        } else if number >= X32_BIT
            || IO_URING.contains(&number)
            || (no_nesting && number == CLONE3)
            || (sharing.is_some() && number == OPENAT2)
        {
            UNIMPLEMENTED
        } else if forbidden() || sharing.is_some_and(|sharing| self.escapes(sharing, data)) {
            FORBIDDEN
        } else if let Some(owner) = owner.filter(|owner| no_nesting && self.names_another_owner(*owner, data)) {
            if owner.user == 0 { FilterResult::Fail(0) } else { FORBIDDEN }
        } else {
            FilterResult::Allow
        }
    }
}

/// `None` for a program that the kernel would not load, or that does more than is modelled.
fn run(program: &[[u8; 8]], data: SeccompData) -> Option<FilterResult> {
    let (mut next, mut accumulator) = (0, 0);
    loop {
        let [low, high, yes, no, operand @ ..] = *program.get(next)?;
        let operand = u32::from_le_bytes(operand);
        let branch = |taken| usize::from(if taken { yes } else { no });
        next += 1 + match u16::from_le_bytes([low, high]) {
            0x20 => {
                accumulator = match operand {
                    0 => data.number,
                    4 => data.audit,
                    16 => data.arguments[0],
                    24 => data.arguments[1],
                    32 => data.third,
                    40 => data.fourth,
                    20 | 28 => data.high,
                    _ => return None,
                };
                0
            }
            0x15 => branch(accumulator == operand),
            0x35 => branch(accumulator >= operand),
            0x45 => branch(accumulator & operand != 0),
            0x06 => {
                return match (operand >> 16, operand & 0xffff) {
                    (0x7fff, 0) => Some(FilterResult::Allow),
                    (0x7fc0, 0) => Some(FilterResult::Notify),
                    (0x8000, 0) => Some(FilterResult::Kill),
                    (0x0005, errno) => Some(FilterResult::Fail(errno)),
                    _ => None,
                };
            }
            _ => return None,
        };
    }
}

fn abi(arch: &str) -> Result<Abi, Mismatch> {
    match arch {
        "x86_64" => Ok(X86_64),
        "aarch64" => Ok(AARCH64),
        _ => Err(Mismatch(format!("the system calls of `{arch}` are not known"))),
    }
}

fn instructions(program: &[u8]) -> Result<&[[u8; 8]], Mismatch> {
    let (program, rest) = program.as_chunks::<8>();
    Mismatch::unless(rest.is_empty(), "the seccomp program ends within an instruction")?;
    Ok(program)
}

/// A program can only tell apart what it compares with, so its own constants are witnesses.
fn constants(program: &[[u8; 8]]) -> Vec<u32> {
    let compared = program.iter().filter(|[code, ..]| [0x15, 0x35].contains(code));
    compared.map(|&[_, _, _, _, operand @ ..]| u32::from_le_bytes(operand)).collect()
}

fn expect(program: &[[u8; 8]], data: SeccompData, wanted: FilterResult) -> Result<(), Mismatch> {
    let found = run(program, data);
    if found == Some(wanted) {
        return Ok(());
    }
    let SeccompData { audit, number, arguments: [first, second], .. } = data;
    let witness = format!("system call {number}({first:#x}, {second:#x}) of architecture {audit:#x}");
    let words = |outcome| match outcome {
        Some(FilterResult::Allow) => "allow".to_owned(),
        Some(FilterResult::Notify) => "notify".into(),
        Some(FilterResult::Fail(errno)) => format!("error {errno}"),
        Some(FilterResult::Kill) => "kill".into(),
        None => "an invalid program".into(),
    };
    Err(Mismatch::at(witness, words(Some(wanted)), words(found)))
}

pub(super) fn compare(
    program: &[u8],
    arch: &str,
    process: &Process,
    sharing: Option<Sharing>,
    owner: Option<Owner>,
) -> Result<(), Mismatch> {
    let (abi, program) = (abi(arch)?, instructions(program)?);
    let ask = |data| expect(program, data, abi.answer(process, sharing, owner, data));
    let call = |number, arguments, high| SeccompData { audit: abi.audit, number, arguments, third: 0, fourth: 0, high };

    let mut constants = constants(program);
    constants.extend(abi.kernel.iter().chain(&abi.debugging).chain(&abi.nesting).chain(&IO_URING));
    constants.extend(NEW_MOUNT_CALLS.iter().chain(&INJECTIONS).chain(&CLOSED_FAMILIES));
    constants.extend([CLONE3, OPENAT2, PIDFD_GETFD, 0, 1, X32_BIT - 1, X32_BIT, X32_BIT | abi.ioctl]);
    constants.push(2);
    if sharing.is_some() {
        constants.extend(abi.ipc);
    }
    constants.sort_unstable();
    constants.dedup();
    for &value in &constants {
        ask(call(value, [0, 0], 0))?;
        for high in [0, u32::MAX] {
            ask(call(abi.ioctl, [0, value], high))?;
            ask(call(abi.socket, [value, 0], high))?;
        }
    }
    // TCP, UDP, SCTP and MPTCP, with `SOCK_CLOEXEC` set.
    for (domain, protocol) in [2, 10].into_iter().flat_map(|domain| [0, 6, 17, 132, 262].map(|it| (domain, it))) {
        for kind in 0..if sharing.is_some() { 16 } else { 0 } {
            ask(SeccompData { third: protocol, ..call(abi.socket, [domain, kind | 1 << 19], 0) })?;
        }
    }
    for value in 0..6 {
        ask(call(abi.socketpair, [1, value], u32::MAX))?;
        ask(call(abi.prlimit, [value, 0], u32::MAX))?;
        for (number, _) in abi.open {
            ask(call(*number, [0, value], 0))?;
            ask(SeccompData { third: value, ..call(*number, [0, 0], 0) })?;
        }
    }
    for ids in owner.map(|Owner { user, group }| [user, group, u32::MAX, u32::MAX - 1]).iter() {
        for (user, group) in ids.iter().flat_map(|user| ids.map(|group| (*user, group))) {
            ask(SeccompData { third: user, fourth: group, ..call(abi.fchownat, [0, 0], 0) })?;
            abi.chown.iter().try_for_each(|number| ask(SeccompData { third: group, ..call(*number, [0, user], 0) }))?;
        }
    }
    for bit in 0..32 {
        ask(call(abi.clone, [1 << bit, 0], u32::MAX))?;
        ask(call(abi.unshare, [1 << bit, 0], u32::MAX))?;
    }
    AUDITS.into_iter().try_for_each(|audit| ask(SeccompData { audit, ..call(0, [0, 0], 0) }))
}
