//! Runs a seccomp program as the kernel would, and compares its answers with a table of its own.

use super::{Protocols, Sharing};
use crate::ir::Process;
use crate::target::validate::Mismatch;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Answer {
    Allow,
    /// With this `errno`.
    Fail(u32),
    Kill,
}

const FORBIDDEN: Answer = Answer::Fail(1);
const UNIMPLEMENTED: Answer = Answer::Fail(38);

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
};

// Calls from 424 on have one number everywhere.
const IO_URING: [u32; 3] = [425, 426, 427];
const NEW_MOUNT_CALLS: [u32; 8] = [428, 429, 430, 431, 432, 433, 442, 467];
const CLONE3: u32 = 435;
const PIDFD_GETFD: u32 = 438;

const X32_BIT: u32 = 1 << 30;
/// i386, 32-bit Arm, and the two above.
const AUDITS: [u32; 4] = [0x4000_0003, 0x4000_0028, X86_64.audit, AARCH64.audit];
/// `TIOCSTI` and `TIOCLINUX`.
const INJECTIONS: [u32; 2] = [0x5412, 0x541c];
const VSOCK: u32 = 40;
/// The bits of `CLONE_NEWNS`, and of `CLONE_NEWCGROUP` to `CLONE_NEWNET`.
const NAMESPACES: u32 = (1 << 17) | (0b11_1111 << 25);
/// In `clone` this bit is part of the exit signal.
const TIME_NAMESPACE: u32 = 1 << 7;

/// `struct seccomp_data`, as far as it matters.
#[derive(Clone, Copy)]
struct Request {
    audit: u32,
    number: u32,
    /// The low halves of the first two arguments.
    arguments: [u32; 2],
    /// The third, which only matters to `socket`.
    protocol: u32,
    /// The high half of each, which the kernel ignores in these calls.
    high: u32,
}

impl Abi {
    /// Whether it reaches the host in a way that a namespace would have stopped.
    fn escapes(&self, sharing: Sharing, Request { number, arguments: [first, second], protocol, .. }: Request) -> bool {
        // The kernel itself refuses domain 0 and type 0.
        let domain_allowed = match (first, sharing.network) {
            (1, _) | (0, Protocols::None) => sharing.unix_sockets,
            (2 | 10, Protocols::Tcp) => second & 0xf <= 1 && [0, 6].contains(&protocol),
            (_, network) => network == Protocols::All,
        };
        self.ipc.contains(&number)
            || (number == self.socket && !domain_allowed)
            || (number == self.socketpair && second & 2 != 0 && !sharing.unix_sockets)
            || (number == self.prlimit && first != 0)
    }

    fn answer(&self, process: &Process, sharing: Option<Sharing>, request: Request) -> Answer {
        let Request { audit, number, arguments: [first, second], .. } = request;
        let (flat, opaque) = (process.nesting.is_none(), process.debugging.is_none());
        let forbidden = || {
            self.kernel.contains(&number)
                || (number == self.ioctl && INJECTIONS.contains(&second))
                || (number == self.socket && first == VSOCK)
                || (opaque && (self.debugging.contains(&number) || number == PIDFD_GETFD))
                || (flat && (self.nesting.contains(&number) || NEW_MOUNT_CALLS.contains(&number)))
                || (flat && number == self.clone && first & NAMESPACES != 0)
                || (flat && number == self.unshare && first & (NAMESPACES | TIME_NAMESPACE) != 0)
        };
        if audit != self.audit {
            Answer::Kill
        } else if number >= X32_BIT || IO_URING.contains(&number) || (flat && number == CLONE3) {
            UNIMPLEMENTED
        } else if forbidden() || sharing.is_some_and(|sharing| self.escapes(sharing, request)) {
            FORBIDDEN
        } else {
            Answer::Allow
        }
    }
}

/// `None` for a program that the kernel would not load, or that does more than is modelled.
fn run(program: &[[u8; 8]], request: Request) -> Option<Answer> {
    let (mut next, mut accumulator) = (0, 0);
    loop {
        let [low, high, yes, no, operand @ ..] = *program.get(next)?;
        let operand = u32::from_le_bytes(operand);
        let branch = |taken| usize::from(if taken { yes } else { no });
        next += 1 + match u16::from_le_bytes([low, high]) {
            0x20 => {
                accumulator = match operand {
                    0 => request.number,
                    4 => request.audit,
                    16 => request.arguments[0],
                    24 => request.arguments[1],
                    32 => request.protocol,
                    20 | 28 => request.high,
                    _ => return None,
                };
                0
            }
            0x15 => branch(accumulator == operand),
            0x35 => branch(accumulator >= operand),
            0x45 => branch(accumulator & operand != 0),
            0x06 => {
                return match (operand >> 16, operand & 0xffff) {
                    (0x7fff, 0) => Some(Answer::Allow),
                    (0x8000, 0) => Some(Answer::Kill),
                    (0x0005, errno) => Some(Answer::Fail(errno)),
                    _ => None,
                };
            }
            _ => return None,
        };
    }
}

pub(in crate::target) fn compare(
    program: &[u8],
    arch: &str,
    process: &Process,
    sharing: Option<Sharing>,
) -> Result<(), Mismatch> {
    let abi = match arch {
        "x86_64" => X86_64,
        "aarch64" => AARCH64,
        _ => return Err(Mismatch(format!("the system calls of `{arch}` are not known"))),
    };
    let (program, rest) = program.as_chunks::<8>();
    Mismatch::unless(rest.is_empty(), "the seccomp program ends within an instruction")?;
    let ask = |request: Request| {
        let (wanted, found) = (abi.answer(process, sharing, request), run(program, request));
        if found == Some(wanted) {
            return Ok(());
        }
        let Request { audit, number, arguments: [first, second], .. } = request;
        let witness = format!("system call {number}({first:#x}, {second:#x}) of architecture {audit:#x}");
        let words = |answer| match answer {
            Some(Answer::Allow) => "allow".to_owned(),
            Some(Answer::Fail(errno)) => format!("error {errno}"),
            Some(Answer::Kill) => "kill".into(),
            None => "an invalid program".into(),
        };
        Err(Mismatch::at(witness, words(Some(wanted)), words(found)))
    };
    let call = |number, arguments, high| Request { audit: abi.audit, number, arguments, protocol: 0, high };

    // A program can only tell apart what it compares with, so its own constants are witnesses too.
    let compared = program.iter().filter(|[code, ..]| [0x15, 0x35].contains(code));
    let mut constants: Vec<_> = compared.map(|&[_, _, _, _, operand @ ..]| u32::from_le_bytes(operand)).collect();
    constants.extend(abi.kernel.iter().chain(&abi.debugging).chain(&abi.nesting).chain(&IO_URING));
    constants.extend(NEW_MOUNT_CALLS.iter().chain(&INJECTIONS));
    constants.extend([CLONE3, PIDFD_GETFD, VSOCK, 0, 1, X32_BIT - 1, X32_BIT, X32_BIT | abi.ioctl]);
    constants.extend(abi.ipc.iter().filter(|_| sharing.is_some()).chain(&[2]));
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
        for kind in (0..16).filter(|_| sharing.is_some()) {
            ask(Request { protocol, ..call(abi.socket, [domain, kind | 1 << 19], 0) })?;
        }
    }
    for value in 0..6 {
        ask(call(abi.socketpair, [1, value], u32::MAX))?;
        ask(call(abi.prlimit, [value, 0], u32::MAX))?;
    }
    for bit in 0..32 {
        ask(call(abi.clone, [1 << bit, 0], u32::MAX))?;
        ask(call(abi.unshare, [1 << bit, 0], u32::MAX))?;
    }
    AUDITS.into_iter().try_for_each(|audit| ask(Request { audit, ..call(0, [0, 0], 0) }))
}
