//! The seccomp program that reports each call that names a path or an address.
//!
//! It never refuses. A refusal by the sandbox's own filter, which also deals with foreign ABIs,
//! outranks it.

use super::bpf::{ALLOW, Arch, Assembler, IF_ANY_BIT, IF_EQUAL, NOTIFY, NUMBER, argument};

const AT_EMPTY_PATH: u32 = 0x1000;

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
}

pub fn lower(arch: Arch) -> Vec<u8> {
    let mut code = Assembler::default();
    code.load(NUMBER);
    for call in PathCall::ALL {
        let Some(number) = call.number(arch) else { continue };
        // C libraries spell `fstat` as one of these two with `AT_EMPTY_PATH`, which names no path.
        let fstat_flags = [(PathCall::Newfstatat, 3), (PathCall::Statx, 2)].into_iter().find(|(stat, _)| stat == call);
        if let Some((_, flags)) = fstat_flags {
            code.jump(IF_EQUAL, 0, 4, number);
            code.load(argument(flags));
            code.jump(IF_ANY_BIT, 0, 1, AT_EMPTY_PATH);
            code.exit(ALLOW);
        } else {
            code.jump(IF_EQUAL, 0, 1, number);
        }
        code.exit(NOTIFY);
    }
    code.exit(ALLOW);
    code.finish()
}
