//! The seccomp program of the Linux targets.
//!
//! It is a deny list: the namespaces hold the policy, and this refuses the calls that get round
//! them. The program is classic BPF, emitted here so that it can be built on any system.

pub mod bare;
mod bpf;
pub mod notify;

pub use self::bpf::Arch;
use self::bpf::{
    ALLOW, ARCH, Assembler, ENOSYS, EPERM, IF_ANY_BIT, IF_AT_LEAST, IF_EQUAL, KILL, NUMBER, SKIP, argument,
};
use crate::ir::Process;

/// Marks a call of the x32 ABI, which shares x86-64's architecture number.
const X32: u32 = 0x4000_0000;
const TIOCSTI: u32 = 0x5412;
const TIOCLINUX: u32 = 0x541c;
/// Not confined by a network namespace.
const AF_VSOCK: u32 = 40;
/// The kernel's own ciphers: little uses them, and they have had serious bugs.
const AF_ALG: u32 = 38;
const AF_UNIX: u32 = 1;
const AF_INET: u32 = 2;
const AF_INET6: u32 = 10;
/// The bits of a socket's type that `SOCK_STREAM` lacks.
const NOT_STREAM: u32 = 0xe;
const IPPROTO_TCP: u32 = 6;
/// Set in `SOCK_DGRAM` and `SOCK_RAW`, whose ends can send to any address.
const DATAGRAM: u32 = 2;
const NEW_NAMESPACES: u32 = 0x7e02_0000;
const NEW_TIME_NAMESPACE: u32 = 0x80;

/// A system call's name, and its numbers on x86-64 and on aarch64.
type Syscall = (&'static str, u32, u32);

const IOCTL: Syscall = ("ioctl", 16, 29);
const SOCKET: Syscall = ("socket", 41, 198);
const CLONE: Syscall = ("clone", 56, 220);
const UNSHARE: Syscall = ("unshare", 272, 97);
/// Its flags are behind a pointer, out of seccomp's reach. C libraries fall back on `clone`.
const CLONE3: Syscall = ("clone3", 435, 435);
const SOCKETPAIR: Syscall = ("socketpair", 53, 199);
/// Each with the argument that holds its flags. Arm has only the first.
const OPENS: [(Syscall, u32); 2] = [(("openat", 257, 56), 2), (("open", 2, 56), 1)];
const OPENAT2: Syscall = ("openat2", 437, 437);
const PRLIMIT: Syscall = ("prlimit64", 302, 261);
/// Each with the argument that holds the user, which the group's follows. Arm has only the first two.
const CHOWN: [(Syscall, u32); 4] =
    [(("fchownat", 260, 54), 2), (("fchown", 93, 55), 1), (("chown", 92, 55), 1), (("lchown", 94, 55), 1)];
const IPC: &[Syscall] = &[
    ("shmget", 29, 194),
    ("shmat", 30, 196),
    ("shmctl", 31, 195),
    ("semget", 64, 190),
    ("semop", 65, 193),
    ("semctl", 66, 191),
    ("semtimedop", 220, 192),
    ("msgget", 68, 186),
    ("msgsnd", 69, 189),
    ("msgrcv", 70, 188),
    ("msgctl", 71, 187),
    ("mq_open", 240, 180),
    ("mq_unlink", 241, 181),
];
const IO_URING: &[Syscall] =
    &[("io_uring_setup", 425, 425), ("io_uring_enter", 426, 426), ("io_uring_register", 427, 427)];
const KERNEL: &[Syscall] = &[
    ("add_key", 248, 217),
    ("request_key", 249, 218),
    ("keyctl", 250, 219),
    ("bpf", 321, 280),
    ("userfaultfd", 323, 282),
    ("open_by_handle_at", 304, 265),
    ("syslog", 103, 116),
    ("kexec_load", 246, 104),
    ("kexec_file_load", 320, 294),
    ("init_module", 175, 105),
    ("finit_module", 313, 273),
    ("delete_module", 176, 106),
];
const DEBUGGING: &[Syscall] = &[
    ("ptrace", 101, 117),
    ("process_vm_readv", 310, 270),
    ("process_vm_writev", 311, 271),
    ("pidfd_getfd", 438, 438),
    ("perf_event_open", 298, 241),
];
const NESTING: &[Syscall] = &[
    ("setns", 308, 268),
    ("mount", 165, 40),
    ("umount2", 166, 39),
    ("pivot_root", 155, 41),
    ("chroot", 161, 51),
    ("open_tree", 428, 428),
    ("move_mount", 429, 429),
    ("fsopen", 430, 430),
    ("fsconfig", 431, 431),
    ("fsmount", 432, 432),
    ("fspick", 433, 433),
    ("mount_setattr", 442, 442),
    ("open_tree_attr", 467, 467),
];

/// For a command that shares the host's namespaces: which sockets it may have all the same.
#[derive(Clone, Copy, Debug)]
pub struct Sharing {
    pub network: Protocols,
    /// Whether Landlock tells the host's Unix sockets from the command's own.
    pub unix_sockets: bool,
    /// Whether the broker makes every socket, and judges the calls that name another process.
    pub is_brokered: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Protocols {
    None,
    /// The one that Landlock filters.
    Tcp,
    All,
}

#[derive(Clone, Debug)]
pub struct Seccomp {
    pub arch: Arch,
    /// In words, for people.
    pub refuses: Vec<String>,
    /// An array of `struct sock_filter`.
    pub program: Vec<u8>,
}

/// The only user and group that a sandbox's namespace has.
#[derive(Clone, Copy, Debug)]
pub struct Owner {
    pub user: u32,
    pub group: u32,
}

struct Filter {
    code: Assembler,
    arch: Arch,
    refuses: Vec<String>,
}

fn number((_, x86_64, aarch64): &Syscall, arch: Arch) -> u32 {
    match arch {
        Arch::X86_64 => *x86_64,
        Arch::Aarch64 => *aarch64,
    }
}

impl Filter {
    fn number(&self, call: &Syscall) -> u32 {
        number(call, self.arch)
    }

    fn refuse(&mut self, calls: &[Syscall], result: u32) {
        let numbers: Vec<_> = calls.iter().map(|call| self.number(call)).collect();
        self.code.exit_if_any(&numbers, result);
        self.refuses.extend(calls.iter().map(|call| call.0.into()));
    }

    /// MPTCP and SCTP are streams too, and Landlock lets them pass.
    fn only_tcp(&mut self, unix_sockets: bool) {
        self.code.jump(IF_EQUAL, 0, 11, self.number(&SOCKET));
        self.code.load(argument(0));
        self.code.jump(IF_EQUAL, if unix_sockets { 8 } else { 7 }, 0, AF_UNIX);
        self.code.jump(IF_EQUAL, 1, 0, AF_INET);
        self.code.jump(IF_EQUAL, 0, 5, AF_INET6);
        self.code.load(argument(1));
        self.code.jump(IF_ANY_BIT, 3, 0, NOT_STREAM);
        self.code.load(argument(2));
        self.code.jump(IF_EQUAL, 2, 0, 0);
        self.code.jump(IF_EQUAL, 1, 0, IPPROTO_TCP);
        self.code.exit(EPERM);
        self.code.exit(ALLOW);
        self.refuses.push(format!("socket(all but TCP{})", if unix_sockets { " and AF_UNIX" } else { "" }));
    }

    /// The kernel answers `EINVAL` for any other owner, which programs do not expect. An ordinary
    /// user gets `EPERM`, as outside. For root the call does nothing, so that archives unpack.
    fn answer_chown(&mut self, Owner { user, group }: Owner) {
        for (call, index) in CHOWN.iter().take(if self.arch == Arch::X86_64 { 4 } else { 2 }) {
            self.code.jump(IF_EQUAL, 0, 8, self.number(call));
            self.code.load(argument(*index));
            self.code.jump(IF_EQUAL, 1, 0, u32::MAX);
            self.code.jump(IF_EQUAL, 0, 3, user);
            self.code.load(argument(index + 1));
            self.code.jump(IF_EQUAL, 2, 0, u32::MAX);
            self.code.jump(IF_EQUAL, 1, 0, group);
            self.code.exit(if user == 0 { SKIP } else { EPERM });
            self.code.exit(ALLOW);
        }
        self.refuses.push("chown(another owner)".into());
    }

    /// With both bits of the access mode, an open is for `ioctl` alone, and Landlock lets it pass for any file.
    /// The flags of `openat2` are out of seccomp's reach.
    fn refuse_ungoverned_opens(&mut self) {
        for (call, flags) in OPENS.iter().take(if self.arch == Arch::X86_64 { 2 } else { 1 }) {
            self.code.exit_when(self.number(call), &[(*flags, IF_ANY_BIT, 1), (*flags, IF_ANY_BIT, 2)], EPERM);
        }
        self.refuses.push("open(neither to read nor to write)".into());
        self.refuse(&[OPENAT2], ENOSYS);
    }

    /// Compares only the low 32 bits of the argument, as the kernel ignores the rest.
    fn refuse_when(&mut self, call: &Syscall, index: u32, tests: &[(u16, u32)], what: &str) {
        self.code.jump(IF_EQUAL, 0, 2 * tests.len() as u8 + 2, self.number(call));
        self.code.load(argument(index));
        for (test, value) in tests {
            self.code.jump(*test, 0, 1, *value);
            self.code.exit(EPERM);
        }
        self.code.exit(ALLOW);
        self.refuses.push(format!("{}({what})", call.0));
    }
}

pub(super) fn lower(process: &Process, arch: Arch, sharing: Option<Sharing>, owner: Option<Owner>) -> Seccomp {
    let mut out = Filter { code: Assembler::default(), arch, refuses: vec!["foreign ABIs".into()] };
    out.code.load(ARCH);
    out.code.jump(IF_EQUAL, 1, 0, arch.audit());
    out.code.exit(KILL);
    out.code.load(NUMBER);
    out.code.jump(IF_AT_LEAST, 0, 1, X32);
    out.code.exit(ENOSYS);
    out.refuse_when(&IOCTL, 1, &[(IF_EQUAL, TIOCSTI), (IF_EQUAL, TIOCLINUX)], "TIOCSTI, TIOCLINUX");
    match sharing
        .filter(|sharing| !sharing.is_brokered)
        .map_or((Protocols::All, true), |sharing| (sharing.network, sharing.unix_sockets))
    {
        (Protocols::All, true) => {
            out.refuse_when(&SOCKET, 0, &[(IF_EQUAL, AF_VSOCK), (IF_EQUAL, AF_ALG)], "AF_VSOCK, AF_ALG")
        }
        (Protocols::All, false) => out.refuse_when(
            &SOCKET,
            0,
            &[(IF_EQUAL, AF_VSOCK), (IF_EQUAL, AF_ALG), (IF_EQUAL, AF_UNIX)],
            "AF_VSOCK, AF_ALG, AF_UNIX",
        ),
        (Protocols::Tcp, unix_sockets) => out.only_tcp(unix_sockets),
        (Protocols::None, true) => out.refuse_when(&SOCKET, 0, &[(IF_AT_LEAST, AF_UNIX + 1)], "all but AF_UNIX"),
        (Protocols::None, false) => out.refuse(&[SOCKET], EPERM),
    }
    if let Some(sharing) = sharing {
        if !sharing.unix_sockets {
            out.refuse_when(&SOCKETPAIR, 1, &[(IF_ANY_BIT, DATAGRAM)], "SOCK_DGRAM");
        }
        if !sharing.is_brokered {
            out.refuse_when(&PRLIMIT, 0, &[(IF_AT_LEAST, 1)], "another process");
        }
        out.refuse(IPC, EPERM);
        out.refuse_ungoverned_opens();
    }
    out.refuse(IO_URING, ENOSYS);
    out.refuse(KERNEL, EPERM);
    if process.debugging.is_none() {
        out.refuse(DEBUGGING, EPERM);
    }
    if process.nesting.is_none() {
        out.refuse_when(&CLONE, 0, &[(IF_ANY_BIT, NEW_NAMESPACES)], "CLONE_NEW*");
        out.refuse_when(&UNSHARE, 0, &[(IF_ANY_BIT, NEW_NAMESPACES | NEW_TIME_NAMESPACE)], "CLONE_NEW*");
        out.refuse(&[CLONE3], ENOSYS);
        out.refuse(NESTING, EPERM);
        // A nested namespace has other numbers for them.
        if let Some(owner) = owner {
            out.answer_chown(owner);
        }
    }
    out.code.exit(ALLOW);
    Seccomp { arch, refuses: out.refuses, program: out.code.finish() }
}
