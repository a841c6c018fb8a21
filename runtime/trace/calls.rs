//! The system calls that name a path or an address: the filter that reports them, and what each asks.

use std::ffi::{c_int, c_long};
use std::net::{IpAddr, SocketAddr};

use super::listen::Caller;
use super::sighting::{Asked, Operation};

/// Which arguments hold a path: a directory's descriptor if there is one, and the name.
#[derive(Clone, Copy)]
struct At(Option<usize>, usize);

const PLAIN: At = At(None, 0);
const RELATIVE: At = At(Some(0), 1);

#[derive(Clone, Copy)]
enum Shape {
    /// It follows a symlink.
    Through(Operation, At),
    /// It acts on a symlink itself.
    Entry(Operation, At),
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

const CALLS: &[(c_long, Shape)] = {
    use Operation::{Create, Execute, Look, MakeDirectory, Remove, Write};
    use Shape::*;
    &[
        (libc::SYS_openat, Open(RELATIVE)),
        (libc::SYS_openat2, OpenHow),
        (libc::SYS_newfstatat, Flagged(Look, RELATIVE, 3)),
        (libc::SYS_statx, Flagged(Look, RELATIVE, 2)),
        (libc::SYS_faccessat, Access(RELATIVE)),
        (libc::SYS_faccessat2, Access(RELATIVE)),
        (libc::SYS_readlinkat, Entry(Look, RELATIVE)),
        (libc::SYS_chdir, Through(Look, PLAIN)),
        (libc::SYS_execve, Through(Execute, PLAIN)),
        (libc::SYS_execveat, Flagged(Execute, RELATIVE, 4)),
        (libc::SYS_mkdirat, Entry(MakeDirectory, RELATIVE)),
        (libc::SYS_mknodat, Entry(Create, RELATIVE)),
        (libc::SYS_unlinkat, Entry(Remove, RELATIVE)),
        // `renameat`, which the `libc` crate does not name for aarch64.
        (if cfg!(target_arch = "x86_64") { 264 } else { 38 }, Pair(Remove, RELATIVE, At(Some(2), 3))),
        (libc::SYS_renameat2, Pair(Remove, RELATIVE, At(Some(2), 3))),
        (libc::SYS_linkat, Pair(Look, RELATIVE, At(Some(2), 3))),
        (libc::SYS_symlinkat, Symlink(At(Some(1), 2))),
        (libc::SYS_truncate, Through(Write, PLAIN)),
        (libc::SYS_fchmodat, Through(Write, RELATIVE)),
        (libc::SYS_fchmodat2, Flagged(Write, RELATIVE, 3)),
        (libc::SYS_fchownat, Flagged(Write, RELATIVE, 4)),
        (libc::SYS_utimensat, Flagged(Write, RELATIVE, 3)),
        (libc::SYS_connect, Connect),
        (libc::SYS_bind, Bind),
    ]
};

#[cfg(not(target_arch = "x86_64"))]
const OLDER_CALLS: &[(c_long, Shape)] = &[];
#[cfg(target_arch = "x86_64")]
const OLDER_CALLS: &[(c_long, Shape)] = {
    use Operation::{Create, Look, MakeDirectory, Remove, Save, Write};
    use Shape::*;
    &[
        (libc::SYS_open, Open(PLAIN)),
        (libc::SYS_creat, Through(Save, PLAIN)),
        (libc::SYS_stat, Through(Look, PLAIN)),
        (libc::SYS_lstat, Entry(Look, PLAIN)),
        (libc::SYS_access, Access(PLAIN)),
        (libc::SYS_readlink, Entry(Look, PLAIN)),
        (libc::SYS_mkdir, Entry(MakeDirectory, PLAIN)),
        (libc::SYS_mknod, Entry(Create, PLAIN)),
        (libc::SYS_rmdir, Entry(Remove, PLAIN)),
        (libc::SYS_unlink, Entry(Remove, PLAIN)),
        (libc::SYS_rename, Pair(Remove, PLAIN, At(None, 1))),
        (libc::SYS_link, Pair(Look, PLAIN, At(None, 1))),
        (libc::SYS_symlink, Symlink(At(None, 1))),
        (libc::SYS_chmod, Through(Write, PLAIN)),
        (libc::SYS_chown, Through(Write, PLAIN)),
        (libc::SYS_lchown, Entry(Write, PLAIN)),
    ]
};

fn calls() -> impl Iterator<Item = &'static (c_long, Shape)> {
    CALLS.iter().chain(OLDER_CALLS)
}

/// An array of `struct sock_filter`. It never refuses, and a refusal by the sandbox's own filter,
/// which also sees to foreign ABIs, outranks it.
pub(crate) fn filter() -> Vec<u8> {
    let mut program = Vec::new();
    let mut emit = |code: u32, skip_if_not: u8, value: u32| {
        program.extend((code as u16).to_ne_bytes().into_iter().chain([0, skip_if_not]).chain(value.to_ne_bytes()));
    };
    let (load, jump) = (libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, libc::BPF_JMP);
    emit(load, 0, 0);
    for (number, shape) in calls() {
        if let Shape::Flagged(Operation::Look, _, flags) = shape {
            // This is how C libraries spell `fstat`.
            emit(jump | libc::BPF_JEQ, 4, *number as u32);
            emit(load, 0, 16 + 8 * *flags as u32);
            emit(jump | libc::BPF_JSET, 1, libc::AT_EMPTY_PATH as u32);
            emit(libc::BPF_RET, 0, libc::SECCOMP_RET_ALLOW);
        } else {
            emit(jump | libc::BPF_JEQ, 1, *number as u32);
        }
        emit(libc::BPF_RET, 0, libc::SECCOMP_RET_USER_NOTIF);
    }
    emit(libc::BPF_RET, 0, libc::SECCOMP_RET_ALLOW);
    program
}

/// What a call asks. An argument that cannot be read asks nothing.
pub(super) fn decode(call: &libc::seccomp_data, caller: &Caller) -> [Option<Asked>; 2] {
    let Some((_, shape)) = calls().find(|(number, _)| *number == c_long::from(call.nr)) else { return [None, None] };
    let word = |index: usize| call.args.get(index).copied().unwrap_or_default();
    let spell = |At(directory, name)| {
        caller.absolute(directory.map_or(libc::AT_FDCWD, |index| word(index) as c_int), caller.string(word(name))?)
    };
    let path = |operation, at, follow| Some(Asked::Path { operation, spelled: spell(at)?, follow });
    let open = |at, flags: c_int| {
        let is_new = flags & libc::O_CREAT != 0 && flags & libc::O_EXCL != 0;
        path(opening(flags), at, flags & libc::O_NOFOLLOW == 0 && !is_new)
    };
    let only = match *shape {
        Shape::Through(operation, at) => path(operation, at, true),
        Shape::Entry(operation, at) => path(operation, at, false),
        Shape::Flagged(operation, at, flags) => {
            path(operation, at, word(flags) as c_int & libc::AT_SYMLINK_NOFOLLOW == 0)
        }
        Shape::Open(at) => open(at, word(at.1 + 1) as c_int),
        Shape::OpenHow => {
            let mut flags = [0; 8];
            caller.read(word(2), &mut flags).and_then(|()| open(RELATIVE, u64::from_ne_bytes(flags) as c_int))
        }
        Shape::Access(at) if word(at.1 + 1) as c_int & libc::W_OK != 0 => path(Operation::TestWrite, at, true),
        Shape::Access(at) => path(Operation::Look, at, true),
        Shape::Pair(operation, from, to) => return [path(operation, from, false), path(Operation::Create, to, false)],
        Shape::Symlink(at) => {
            let Some(link) = spell(at) else { return [None, None] };
            // The host never has a link that lies in a scratch directory, so its target is judged now.
            let beside = link.get(..link.iter().rposition(|byte| *byte == b'/').map_or(0, |slash| slash + 1));
            let target = caller.string(word(0)).map(|target| Asked::Path {
                operation: Operation::Look,
                spelled: [beside.filter(|_| !target.starts_with(b"/")).unwrap_or_default(), &target].concat(),
                follow: true,
            });
            return [Some(Asked::Path { operation: Operation::Create, spelled: link, follow: false }), target];
        }
        Shape::Connect => address(caller, word(1), word(2), false),
        Shape::Bind => {
            let asked = address(caller, word(1), word(2), true);
            let own = if let Some(Asked::Path { spelled, .. }) = &asked { Some(spelled.clone()) } else { None };
            return [asked, own.map(Asked::OwnSocket)];
        }
    };
    [only, None]
}

fn opening(flags: c_int) -> Operation {
    let has = |flag| flags & flag == flag;
    if has(libc::O_PATH) {
        Operation::Look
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

fn address(caller: &Caller, pointer: u64, length: u64, binds: bool) -> Option<Asked> {
    let mut room = [0; size_of::<libc::sockaddr_storage>()];
    let bytes = room.get_mut(..length as libc::socklen_t as usize)?;
    caller.read(pointer, bytes)?;
    let (family, rest) = bytes.split_first_chunk()?;
    let ip = match c_int::from(u16::from_ne_bytes(*family)) {
        libc::AF_UNIX => {
            // An abstract name starts with a NUL, and so is empty here.
            let name = rest.split(|byte| *byte == 0).next().filter(|name| !name.is_empty())?;
            let operation = if binds { Operation::Create } else { Operation::Connect };
            return Some(Asked::Path {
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
    Some(if binds { Asked::Bind { port } } else { Asked::Connect(SocketAddr::new(ip.to_canonical(), port)) })
}
