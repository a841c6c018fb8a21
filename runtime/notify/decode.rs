//! From a reported call's number and arguments to what it is meant to do.

use std::ffi::c_int;
use std::net::{IpAddr, SocketAddr};

use sbxc_compiler::backend::seccomp::Arch;
use sbxc_compiler::backend::seccomp::notify::PathCall;

use super::call::{Intent, Operation};
use super::caller::Caller;

pub(crate) const ARCH: Arch = if cfg!(target_arch = "x86_64") { Arch::X86_64 } else { Arch::Aarch64 };

/// Which arguments hold a path: a directory's descriptor if there is one, and the name.
#[derive(Clone, Copy)]
struct At(Option<usize>, usize);

const PLAIN: At = At(None, 0);
const RELATIVE: At = At(Some(0), 1);

#[derive(Clone, Copy)]
enum Signature {
    /// It follows a symlink.
    Follow(Operation, At),
    /// It acts on a symlink itself.
    NoFollow(Operation, At),
    /// The argument holds `AT_` flags.
    Flagged(Operation, At, usize),
    /// The flags follow the path, as do the next two's.
    Open(At),
    OpenHow,
    Access(At),
    /// What it does to the first path, before it creates the second.
    Pair(Operation, At, At),
    Symlink(At),
    Connect,
    Bind,
}

/// `None` for a call that only the broker asks for.
fn signature(call: PathCall) -> Option<Signature> {
    use Operation::{Create, Execute, MakeDirectory, Remove, Save, Stat, Write};
    use Signature::*;
    Some(match call {
        PathCall::Open => Open(PLAIN),
        PathCall::Openat => Open(RELATIVE),
        PathCall::Openat2 => OpenHow,
        PathCall::Creat => Follow(Save, PLAIN),
        PathCall::Stat | PathCall::Chdir => Follow(Stat, PLAIN),
        PathCall::Lstat | PathCall::Readlink => NoFollow(Stat, PLAIN),
        PathCall::Readlinkat => NoFollow(Stat, RELATIVE),
        PathCall::Newfstatat => Flagged(Stat, RELATIVE, 3),
        PathCall::Statx => Flagged(Stat, RELATIVE, 2),
        PathCall::Access => Access(PLAIN),
        PathCall::Faccessat | PathCall::Faccessat2 => Access(RELATIVE),
        PathCall::Execve => Follow(Execute, PLAIN),
        PathCall::Execveat => Flagged(Execute, RELATIVE, 4),
        PathCall::Mkdir => NoFollow(MakeDirectory, PLAIN),
        PathCall::Mkdirat => NoFollow(MakeDirectory, RELATIVE),
        PathCall::Mknod => NoFollow(Create, PLAIN),
        PathCall::Mknodat => NoFollow(Create, RELATIVE),
        PathCall::Rmdir | PathCall::Unlink => NoFollow(Remove, PLAIN),
        PathCall::Unlinkat => NoFollow(Remove, RELATIVE),
        PathCall::Rename => Pair(Remove, PLAIN, At(None, 1)),
        PathCall::Renameat | PathCall::Renameat2 => Pair(Remove, RELATIVE, At(Some(2), 3)),
        PathCall::Link => Pair(Stat, PLAIN, At(None, 1)),
        PathCall::Linkat => Pair(Stat, RELATIVE, At(Some(2), 3)),
        PathCall::Symlink => Symlink(At(None, 1)),
        PathCall::Symlinkat => Symlink(At(Some(1), 2)),
        PathCall::Truncate | PathCall::Chmod | PathCall::Chown => Follow(Write, PLAIN),
        PathCall::Lchown => NoFollow(Write, PLAIN),
        PathCall::Fchmodat => Follow(Write, RELATIVE),
        PathCall::Fchmodat2 | PathCall::Utimensat => Flagged(Write, RELATIVE, 3),
        PathCall::Fchownat => Flagged(Write, RELATIVE, 4),
        PathCall::Connect => Connect,
        PathCall::Bind => Bind,
        PathCall::Fchmod | PathCall::Fchown | PathCall::Utime | PathCall::Utimes | PathCall::Futimesat => return None,
        PathCall::Setxattr | PathCall::Lsetxattr | PathCall::Fsetxattr => return None,
        PathCall::Removexattr | PathCall::Lremovexattr | PathCall::Fremovexattr => return None,
    })
}

/// What a call is meant to do; nothing, where an argument cannot be read.
pub(super) fn decode(call: &libc::seccomp_data, caller: &Caller) -> [Option<Intent>; 2] {
    let Some(signature) = PathCall::numbered(call.nr as u32, ARCH).and_then(signature) else { return [None, None] };
    let word = |index: usize| call.args.get(index).copied().unwrap_or_default();
    let spell = |At(directory, name)| {
        caller.absolute(directory.map_or(libc::AT_FDCWD, |index| word(index) as c_int), caller.path(word(name)).ok()?)
    };
    let path = |operation, at, follow| Some(Intent::Path { operation, spelled: spell(at)?, follow });
    let open = |at, flags: c_int| {
        let is_new = flags & libc::O_CREAT != 0 && flags & libc::O_EXCL != 0;
        path(opening(flags), at, flags & libc::O_NOFOLLOW == 0 && !is_new)
    };
    let only = match signature {
        Signature::Follow(operation, at) => path(operation, at, true),
        Signature::NoFollow(operation, at) => path(operation, at, false),
        Signature::Flagged(operation, at, flags) => {
            path(operation, at, word(flags) as c_int & libc::AT_SYMLINK_NOFOLLOW == 0)
        }
        Signature::Open(at) => open(at, word(at.1 + 1) as c_int),
        Signature::OpenHow => {
            let mut flags = [0; 8];
            caller.read(word(2), &mut flags).ok().and_then(|()| open(RELATIVE, u64::from_ne_bytes(flags) as c_int))
        }
        Signature::Access(at) if word(at.1 + 1) as c_int & libc::W_OK != 0 => path(Operation::TestWrite, at, true),
        Signature::Access(at) => path(Operation::Stat, at, true),
        Signature::Pair(operation, from, to) => {
            return [path(operation, from, false), path(Operation::Create, to, false)];
        }
        Signature::Symlink(at) => {
            let Some(link) = spell(at) else { return [None, None] };
            // The host never has a link that lies in a scratch directory, so its target is judged now.
            let parent = link
                .get(..link.iter().rposition(|byte| *byte == b'/').map_or(0, |slash| slash + 1))
                .unwrap_or_default();
            let target = caller.path(word(0)).ok().map(|target| Intent::Path {
                operation: Operation::Stat,
                spelled: if target.starts_with(b"/") { target } else { [parent, &target].concat() },
                follow: true,
            });
            return [Some(Intent::Path { operation: Operation::Create, spelled: link, follow: false }), target];
        }
        Signature::Connect => address(caller, word(1), word(2), false),
        Signature::Bind => {
            let intent = address(caller, word(1), word(2), true);
            let own = if let Some(Intent::Path { spelled, .. }) = &intent { Some(spelled.clone()) } else { None };
            return [intent, own.map(Intent::OwnSocket)];
        }
    };
    [only, None]
}

fn opening(flags: c_int) -> Operation {
    let has = |flag| flags & flag == flag;
    if has(libc::O_PATH) {
        Operation::Stat
    } else if has(libc::O_CREAT) {
        if has(libc::O_EXCL) { Operation::Create } else { Operation::Save }
    } else if flags & libc::O_ACCMODE != libc::O_RDONLY {
        Operation::Write
    } else if has(libc::O_DIRECTORY) {
        Operation::List
    } else {
        Operation::Read
    }
}

fn address(caller: &Caller, pointer: u64, length: u64, binds: bool) -> Option<Intent> {
    let mut buffer = [0; size_of::<libc::sockaddr_storage>()];
    let bytes = buffer.get_mut(..length as libc::socklen_t as usize)?;
    caller.read(pointer, bytes).ok()?;
    let (family, rest) = bytes.split_first_chunk()?;
    let ip = match c_int::from(u16::from_ne_bytes(*family)) {
        libc::AF_UNIX => {
            // An abstract name starts with a NUL, and so is empty here.
            let name = rest.split(|byte| *byte == 0).next().filter(|name| !name.is_empty())?;
            let operation = if binds { Operation::Create } else { Operation::Connect };
            return Some(Intent::Path {
                operation,
                spelled: caller.absolute(libc::AT_FDCWD, name.into())?,
                follow: !binds,
            });
        }
        libc::AF_INET => IpAddr::from(*rest.get(2..)?.first_chunk::<4>()?),
        libc::AF_INET6 => IpAddr::from(*rest.get(6..)?.first_chunk::<16>()?),
        _ => return None,
    };
    let port = u16::from_be_bytes(*rest.first_chunk()?);
    Some(if binds { Intent::Bind { port } } else { Intent::Connect(SocketAddr::new(ip.to_canonical(), port)) })
}
