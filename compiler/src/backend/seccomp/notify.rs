//! The seccomp program that sends calls to the launcher: for a trace, for the broker, or for both.
//!
//! A refusal by the sandbox's own filter, which also deals with foreign ABIs, outranks it.

use super::bare::{self, Duties};
use super::bpf::{
    ALLOW, Arch, Assembler, ENOSYS, EOPNOTSUPP, IF_ANY_BIT, IF_AT_LEAST, IF_EQUAL, NOTIFY, NUMBER, argument,
};
use super::{IOCTL, number};
use crate::backend::broker::Level;

const AT_EMPTY_PATH: u32 = 0x1000;
const W_OK: u32 = 2;
const O_PATH: u32 = 0x20_0000;
/// `O_WRONLY`, `O_RDWR`, `O_CREAT` and `O_TRUNC`.
const CHANGING_FLAGS: u32 = 0x243;

/// What the broker makes the kernel seem to lack. Programs probe for each.
///
/// The first is `landlock_create_ruleset`, as the broker would not keep to the rules that a program gave
/// itself. The rest are `setxattrat`, `removexattrat` and `file_setattr`.
const ABSENT_CALLS: [u32; 4] = [444, 463, 466, 469];
/// No call from this number on was known when the table below was written.
const FIRST_UNKNOWN: u32 = 470;

/// Requests that change a file through a read-only descriptor, where Landlock has no say.
#[rustfmt::skip]
const CHANGING_IOCTLS: [u32; 16] = [
    // A file's flags, project, generation, verity and encryption.
    0x4008_6602, 0x401c_5820, 0x4008_7602, 0x4008_6604, 0x4080_6685, 0x800c_6613,
    // The attributes of FAT.
    0x4004_7211,
    // Snapshots and subvolumes of btrfs and bcachefs, which make and remove directories under any name.
    0x5000_9401, 0x5000_940e, 0x5000_940f, 0x5000_9417, 0x5000_9418, 0x5000_943f, 0x4008_941a, 0x4020_bc10, 0x4020_bc11,
];

macro_rules! calls {
    ($($name:ident $x86_64:literal $aarch64:expr,)*) => {
        /// A system call that is reported.
        #[derive(Clone, Copy, Debug, PartialEq)]
        pub enum PathCall { $($name,)* }

        impl PathCall {
            pub const ALL: &[Self] = &[$(Self::$name,)*];

            /// `None` if the architecture lacks it.
            pub fn number(self, arch: Arch) -> Option<u32> {
                match (self, arch) {
                    $((Self::$name, Arch::X86_64) => Some($x86_64), (Self::$name, Arch::Aarch64) => $aarch64,)*
                }
            }
        }
    };
}

calls! {
    Openat 257 Some(56),
    Openat2 437 Some(437),
    Newfstatat 262 Some(79),
    Statx 332 Some(291),
    Faccessat 269 Some(48),
    Faccessat2 439 Some(439),
    Readlinkat 267 Some(78),
    Chdir 80 Some(49),
    Execve 59 Some(221),
    Execveat 322 Some(281),
    Mkdirat 258 Some(34),
    Mknodat 259 Some(33),
    Unlinkat 263 Some(35),
    Renameat 264 Some(38),
    Renameat2 316 Some(276),
    Linkat 265 Some(37),
    Symlinkat 266 Some(36),
    Truncate 76 Some(45),
    Fchmodat 268 Some(53),
    Fchmodat2 452 Some(452),
    Fchownat 260 Some(54),
    Utimensat 280 Some(88),
    Connect 42 Some(203),
    Bind 49 Some(200),
    Open 2 None,
    Creat 85 None,
    Stat 4 None,
    Lstat 6 None,
    Access 21 None,
    Readlink 89 None,
    Mkdir 83 None,
    Mknod 133 None,
    Rmdir 84 None,
    Unlink 87 None,
    Rename 82 None,
    Link 86 None,
    Symlink 88 None,
    Chmod 90 None,
    Chown 92 None,
    Lchown 94 None,
    Fchmod 91 Some(52),
    Fchown 93 Some(55),
    Setxattr 188 Some(5),
    Lsetxattr 189 Some(6),
    Fsetxattr 190 Some(7),
    Removexattr 197 Some(14),
    Lremovexattr 198 Some(15),
    Fremovexattr 199 Some(16),
    Utime 132 None,
    Utimes 235 None,
    Futimesat 261 None,
}

impl PathCall {
    pub fn numbered(number: u32, arch: Arch) -> Option<Self> {
        Self::ALL.iter().copied().find(|call| call.number(arch) == Some(number))
    }

    fn only_looks(self) -> bool {
        use PathCall::*;
        [
            Newfstatat, Statx, Faccessat, Faccessat2, Readlinkat, Chdir, Execve, Execveat, Connect, Stat, Lstat,
            Access, Readlink,
        ]
        .contains(&self)
    }

    /// A trace leaves out the rare calls, and those that name no path.
    fn is_traced(self) -> bool {
        use PathCall::*;
        let attributes = [Setxattr, Lsetxattr, Fsetxattr, Removexattr, Lremovexattr, Fremovexattr];
        !attributes.contains(&self) && ![Fchmod, Fchown, Utime, Utimes, Futimesat].contains(&self)
    }
}

/// `None` if nothing listens. `landlock` is the ABI. Only a broker for a sandbox without namespaces has `duties`.
pub fn lower(
    arch: Arch,
    is_traced: bool,
    broker: Option<Level>,
    duties: Option<Duties>,
    landlock: u32,
) -> Option<Vec<u8>> {
    if !is_traced && broker.is_none() {
        return None;
    }
    let mut code = Assembler::default();
    code.load(NUMBER);
    if let Some(duties) = duties {
        bare::lower(&mut code, arch, duties);
    }
    let mut always = Vec::new();
    for &call in PathCall::ALL {
        let Some(number) = call.number(arch) else { continue };
        let flags = |calls: &[(PathCall, u32)]| calls.iter().find(|(it, _)| *it == call).map(|(_, at)| *at);
        let is_seen = is_traced || (duties.is_some() && bare::is_answered(call));
        // Its flags are behind a pointer. So it cannot be left to the kernel where an open that only reads, or
        // that truncates, must not be; and the broker cannot hand over what `O_PATH` opens.
        if call == PathCall::Openat2 && broker.is_some_and(|level| level == Level::Opens || landlock < 3) {
            code.exit_if_any(&[number], ENOSYS);
        } else if let Some(at) = flags(&[(PathCall::Newfstatat, 3), (PathCall::Statx, 2)]).filter(|_| is_seen) {
            // C libraries spell `fstat` as one of these two with `AT_EMPTY_PATH`, which names no path.
            notify_by_flags(&mut code, number, at, Some(AT_EMPTY_PATH), None);
        } else if let Some(at) = flags(&[(PathCall::Open, 1), (PathCall::Openat, 2)]).filter(|_| !is_traced) {
            notify_by_flags(
                &mut code,
                number,
                at,
                Some(O_PATH),
                // Only the broker can open a stand-in, or a process's own part of the host's `/proc`.
                (broker == Some(Level::Changes) && duties.is_none()).then_some(CHANGING_FLAGS),
            );
        } else if let Some(at) =
            flags(&[(PathCall::Access, 1), (PathCall::Faccessat, 2), (PathCall::Faccessat2, 2)]).filter(|_| !is_seen)
        {
            // The mount is writable, so the kernel would call a protected file writable too.
            notify_by_flags(&mut code, number, at, None, Some(W_OK));
        } else if (is_seen && call.is_traced()) || (broker.is_some() && !call.only_looks()) {
            always.push(number);
        }
    }
    code.exit_if_any(&always, NOTIFY);
    if broker.is_some() {
        code.exit_if_any(&ABSENT_CALLS, ENOSYS);
        code.jump(IF_AT_LEAST, 0, 1, FIRST_UNKNOWN);
        code.exit(ENOSYS);
        code.jump(IF_EQUAL, 0, CHANGING_IOCTLS.len() as u8 + 2, number(&IOCTL, arch));
        code.load(argument(1));
        code.exit_if_any(&CHANGING_IOCTLS, EOPNOTSUPP);
    }
    code.exit(ALLOW);
    Some(code.finish())
}

/// Reports a call unless its argument `at` has a bit of `unless`, or has none of `only_with`.
fn notify_by_flags(code: &mut Assembler, number: u32, at: u32, unless: Option<u32>, only_with: Option<u32>) {
    let tests = u8::from(unless.is_some()) + u8::from(only_with.is_some());
    code.jump(IF_EQUAL, 0, tests + 3, number);
    code.load(argument(at));
    if let Some(bits) = unless {
        code.jump(IF_ANY_BIT, tests, 0, bits);
    }
    if let Some(bits) = only_with {
        code.jump(IF_ANY_BIT, 0, 1, bits);
    }
    code.exit(NOTIFY);
    code.exit(ALLOW);
}
