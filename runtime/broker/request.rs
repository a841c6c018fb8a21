//! A call's arguments, copied once out of the caller.

use std::ffi::c_int;

use rustix::fs::{AtFlags, Mode, OFlags, RenameFlags, ResolveFlags, Timespec, Timestamps, XattrFlags};
use rustix::io::Errno;
use sbxc_compiler::backend::broker::Level;
use sbxc_compiler::backend::seccomp::notify::PathCall;

use super::files::is_for_writing;
use super::outcome::Stop;
use crate::notify::Caller;

const XATTR_NAME_BYTES: usize = 256;
pub(super) const XATTR_VALUE_BYTES: u64 = 65_536;
/// The size of `struct open_how`.
const OPEN_HOW_BYTES: u64 = 24;
/// The [verb](Request::verb) of a removal.
pub(super) const REMOVE: &str = "remove";

/// A path, and the descriptor of the directory that a relative one starts in.
pub(super) struct At {
    pub directory: c_int,
    pub path: Vec<u8>,
}

impl At {
    /// Reads a path that starts in the working directory if it is relative.
    pub fn read(caller: &Caller, address: u64) -> Result<Self, Errno> {
        Ok(Self { directory: libc::AT_FDCWD, path: caller.path(address)? })
    }

    /// The last name, and what comes before it. `.`, `..` and `/` name no entry that a call could change.
    pub fn last_name(&self) -> Option<(&[u8], &[u8])> {
        let path = self.path.get(..=self.path.iter().rposition(|byte| *byte != b'/')?)?;
        let (directory, name) = path.split_at(path.iter().rposition(|byte| *byte == b'/').map_or(0, |slash| slash + 1));
        (!matches!(name, b"." | b"..")).then_some((directory, name))
    }
}

/// A file that exists.
pub(super) enum Subject {
    Path {
        at: At,
        follow: bool,
    },
    /// With `AT_EMPTY_PATH`, which also takes an `O_PATH` descriptor and the working directory.
    Handle(c_int),
    Open(c_int),
}

pub(super) struct Open {
    pub at: At,
    pub flags: OFlags,
    pub mode: Mode,
    pub resolve: ResolveFlags,
}

pub(super) enum NewEntry {
    Directory(Mode),
    Node { mode: u32, device: u32 },
    Symlink(Vec<u8>),
    Socket { socket: c_int },
}

pub(super) enum Attribute {
    Length(i64),
    Mode(Mode),
    Owner { user: u32, group: u32 },
    Times(Timestamps),
    SetExtended { name: Vec<u8>, value: Vec<u8>, flags: XattrFlags },
    RemoveExtended(Vec<u8>),
}

pub(super) enum Question {
    /// With the mode of `access`.
    Access(c_int),
    /// The fields that `statx` is asked for, and where its answer goes.
    Status { mask: u32, answer: u64 },
}

pub(super) enum Request {
    Open(Open),
    Make(At, NewEntry),
    Remove(At, AtFlags),
    Link(Subject, At),
    Rename(At, At, RenameFlags),
    Set(Subject, Attribute),
    /// Asks whether a file could be written.
    TestWrite(Subject),
    Look {
        at: At,
        follow: bool,
        question: Question,
    },
}

impl Request {
    /// As a warning names it.
    pub fn verb(&self) -> &'static str {
        match self {
            Self::Open(_) | Self::TestWrite(_) | Self::Set(_, Attribute::Length(_)) => "write",
            Self::Look { .. } => "read",
            Self::Make(..) => "create",
            Self::Remove(..) => REMOVE,
            Self::Link(..) => "link",
            Self::Rename(..) => "rename or replace",
            Self::Set(..) => "change",
        }
    }
}

/// Whether the kernel alone would keep this call within the policy. It goes by the registers, which the
/// caller cannot change while it waits, and never by what they point to.
pub(super) fn is_safe_in_kernel(call: PathCall, arguments: &[u64; 6], level: Level) -> bool {
    use PathCall::*;
    let opens_safely = |flags: u64| {
        let flags = OFlags::from_bits_retain(flags as u32);
        // Old Landlock does not govern truncation.
        is_for_writing(flags)
            || flags.contains(OFlags::PATH)
            || (level == Level::Changes && !flags.contains(OFlags::TRUNC))
    };
    match call {
        Open => opens_safely(arguments[1]),
        Openat => opens_safely(arguments[2]),
        // The filter reports `openat2` only where every open is safe.
        Openat2 | Creat | Mkdir | Mkdirat | Mknod | Mknodat | Symlink | Symlinkat | Bind => true,
        Rmdir | Unlink | Unlinkat | Link | Linkat | Rename | Renameat | Renameat2 => true,
        Stat | Lstat | Newfstatat | Statx | Access | Faccessat | Faccessat2 | Readlink | Readlinkat => true,
        Chdir | Execve | Execveat | Connect => true,
        Truncate | Chmod | Fchmod | Fchmodat | Fchmodat2 | Chown | Fchown | Lchown | Fchownat => false,
        Utime | Utimes | Futimesat | Utimensat => false,
        Setxattr | Lsetxattr | Fsetxattr | Removexattr | Lremovexattr | Fremovexattr => false,
    }
}

fn open_flags(word: u64) -> Result<OFlags, Errno> {
    let flags = OFlags::from_bits_retain(word as u32);
    let is_valid = if flags.intersects(OFlags::TMPFILE - OFlags::DIRECTORY) {
        flags & (OFlags::TMPFILE | OFlags::CREATE) == OFlags::TMPFILE && flags & OFlags::ACCMODE != OFlags::RDONLY
    } else {
        !flags.contains(OFlags::CREATE | OFlags::DIRECTORY)
    };
    if is_valid || flags.contains(OFlags::PATH) { Ok(flags) } else { Err(Errno::INVAL) }
}

pub(super) fn attribute_name(caller: &Caller, address: u64) -> Result<Vec<u8>, Errno> {
    caller
        .text(address, XATTR_NAME_BYTES)
        .map_err(|errno| if errno == Errno::NAMETOOLONG { Errno::RANGE } else { errno })
}

struct Arguments<'a> {
    words: &'a [u64; 6],
    caller: &'a Caller,
}

pub(super) fn read(call: PathCall, words: &[u64; 6], caller: &Caller) -> Result<Request, Stop> {
    use PathCall::*;
    let it = Arguments { words, caller };
    let named = |follow| it.plain(0).map(|at| Subject::Path { at, follow });
    let open = || Subject::Open(it.int(0));
    Ok(match call {
        Open => it.open(it.plain(0), 1)?,
        Openat => it.open(it.relative(0), 2)?,
        Openat2 => it.open_how()?,
        Creat => {
            let flags = OFlags::CREATE | OFlags::WRONLY | OFlags::TRUNC;
            Request::Open(self::Open { at: it.plain(0)?, flags, mode: it.mode(1), resolve: ResolveFlags::empty() })
        }
        Mkdir => Request::Make(it.plain(0)?, NewEntry::Directory(it.mode(1))),
        Mkdirat => Request::Make(it.relative(0)?, NewEntry::Directory(it.mode(2))),
        Mknod => Request::Make(it.plain(0)?, it.node(1)),
        Mknodat => Request::Make(it.relative(0)?, it.node(2)),
        Symlink => Request::Make(it.plain(1)?, NewEntry::Symlink(it.path(0)?)),
        Symlinkat => Request::Make(it.relative(1)?, NewEntry::Symlink(it.path(0)?)),
        Bind => Request::Make(it.socket_path()?, NewEntry::Socket { socket: it.int(0) }),
        Rmdir => Request::Remove(it.plain(0)?, AtFlags::REMOVEDIR),
        Unlink => Request::Remove(it.plain(0)?, AtFlags::empty()),
        Unlinkat => {
            let flags = it.flags(2, AtFlags::REMOVEDIR)?;
            Request::Remove(it.relative(0)?, flags)
        }
        Link => Request::Link(named(false)?, it.plain(1)?),
        Linkat => {
            let flags = it.flags(4, AtFlags::SYMLINK_FOLLOW | AtFlags::EMPTY_PATH)?;
            Request::Link(it.subject(flags, flags.contains(AtFlags::SYMLINK_FOLLOW))?, it.relative(2)?)
        }
        Rename => Request::Rename(it.plain(0)?, it.plain(1)?, RenameFlags::empty()),
        Renameat => Request::Rename(it.relative(0)?, it.relative(2)?, RenameFlags::empty()),
        Renameat2 => {
            let flags = RenameFlags::from_bits_retain(it.word(4) as u32);
            if flags != RenameFlags::EXCHANGE && !(RenameFlags::NOREPLACE | RenameFlags::WHITEOUT).contains(flags) {
                return Err(Errno::INVAL.into());
            }
            Request::Rename(it.relative(0)?, it.relative(2)?, flags)
        }
        Truncate if (it.word(1) as i64) < 0 => return Err(Errno::INVAL.into()),
        Truncate => Request::Set(named(true)?, Attribute::Length(it.word(1) as i64)),
        Chmod => Request::Set(named(true)?, Attribute::Mode(it.mode(1))),
        Fchmod => Request::Set(open(), Attribute::Mode(it.mode(1))),
        Fchmodat => Request::Set(it.subject(AtFlags::empty(), true)?, Attribute::Mode(it.mode(2))),
        Fchmodat2 => Request::Set(it.flagged(3)?, Attribute::Mode(it.mode(2))),
        Chown | Lchown => Request::Set(named(call == Chown)?, it.owner(1)),
        Fchown => Request::Set(open(), it.owner(1)),
        Fchownat => Request::Set(it.flagged(4)?, it.owner(2)),
        Utime => Request::Set(named(true)?, it.times(1, None)?),
        Utimes => Request::Set(named(true)?, it.times(1, Some(1000))?),
        Futimesat if it.names_descriptor() => Request::Set(open(), it.times(2, Some(1000))?),
        Futimesat => Request::Set(it.subject(AtFlags::empty(), true)?, it.times(2, Some(1000))?),
        Utimensat if it.names_descriptor() => {
            it.flags(3, AtFlags::empty())?;
            Request::Set(open(), it.times(2, Some(1))?)
        }
        Utimensat => Request::Set(it.flagged(3)?, it.times(2, Some(1))?),
        Setxattr | Lsetxattr => Request::Set(named(call == Setxattr)?, it.extended()?),
        Fsetxattr => Request::Set(open(), it.extended()?),
        Removexattr | Lremovexattr => Request::Set(named(call == Removexattr)?, Attribute::RemoveExtended(it.name()?)),
        Fremovexattr => Request::Set(open(), Attribute::RemoveExtended(it.name()?)),
        Access if it.int(1) & libc::W_OK != 0 => Request::TestWrite(named(true)?),
        Faccessat | Faccessat2 if it.int(2) & libc::W_OK != 0 => {
            let flags = AtFlags::from_bits_retain(if call == Faccessat2 { it.word(3) as u32 } else { 0 });
            Request::TestWrite(it.subject(flags, !flags.contains(AtFlags::SYMLINK_NOFOLLOW))?)
        }
        Access => Request::Look { at: it.plain(0)?, follow: true, question: Question::Access(it.int(1)) },
        Faccessat | Faccessat2 => {
            let follow = call == Faccessat || it.int(3) & libc::AT_SYMLINK_NOFOLLOW == 0;
            Request::Look { at: it.relative(0)?, follow, question: Question::Access(it.int(2)) }
        }
        Statx => {
            let question = Question::Status { mask: it.word(3) as u32, answer: it.word(4) };
            Request::Look { at: it.relative(0)?, follow: it.int(2) & libc::AT_SYMLINK_NOFOLLOW == 0, question }
        }
        Stat | Lstat | Newfstatat | Readlink | Readlinkat | Chdir | Execve | Execveat | Connect => {
            return Err(Stop::NotOurs);
        }
    })
}

impl Arguments<'_> {
    fn word(&self, index: usize) -> u64 {
        self.words.get(index).copied().unwrap_or_default()
    }

    fn int(&self, index: usize) -> c_int {
        self.word(index) as c_int
    }

    fn mode(&self, index: usize) -> Mode {
        Mode::from_raw_mode(self.word(index) as u32 & 0o7777)
    }

    fn flags(&self, index: usize, known: AtFlags) -> Result<AtFlags, Errno> {
        Some(AtFlags::from_bits_retain(self.word(index) as u32)).filter(|it| known.contains(*it)).ok_or(Errno::INVAL)
    }

    fn path(&self, index: usize) -> Result<Vec<u8>, Errno> {
        self.caller.path(self.word(index))
    }

    fn plain(&self, index: usize) -> Result<At, Errno> {
        At::read(self.caller, self.word(index))
    }

    /// A directory's descriptor, and then a path.
    fn relative(&self, index: usize) -> Result<At, Errno> {
        Ok(At { directory: self.int(index), path: self.path(index + 1)? })
    }

    /// The file that the first two arguments name.
    fn subject(&self, flags: AtFlags, follow: bool) -> Result<Subject, Errno> {
        match self.relative(0) {
            Err(Errno::NOENT) if flags.contains(AtFlags::EMPTY_PATH) => Ok(Subject::Handle(self.int(0))),
            at => Ok(Subject::Path { at: at?, follow }),
        }
    }

    /// The same, with the usual flags at `index`.
    fn flagged(&self, index: usize) -> Result<Subject, Errno> {
        let flags = self.flags(index, AtFlags::SYMLINK_NOFOLLOW | AtFlags::EMPTY_PATH)?;
        self.subject(flags, !flags.contains(AtFlags::SYMLINK_NOFOLLOW))
    }

    /// The calls that set times take a null path for the descriptor's own file.
    fn names_descriptor(&self) -> bool {
        self.word(1) == 0 && self.int(0) != libc::AT_FDCWD
    }

    fn open(&self, at: Result<At, Errno>, flags: usize) -> Result<Request, Errno> {
        let (flags, mode) = (open_flags(self.word(flags))?, self.mode(flags + 1));
        Ok(Request::Open(Open { at: at?, flags, mode, resolve: ResolveFlags::empty() }))
    }

    /// What is not valid, or is newer than this code, is left to the kernel.
    fn open_how(&self) -> Result<Request, Stop> {
        if self.word(3) != OPEN_HOW_BYTES {
            return Err(Stop::NotOurs);
        }
        let [flags, mode, resolve] = self.numbers::<3>(self.word(2))?.map(|number| number as u64);
        let creates = flags & (libc::O_CREAT | (libc::O_TMPFILE & !libc::O_DIRECTORY)) as u64 != 0;
        let scopes = (ResolveFlags::BENEATH | ResolveFlags::IN_ROOT).bits();
        let is_known = flags < 1 << 23 && resolve < ResolveFlags::CACHED.bits() && resolve & scopes != scopes;
        if !is_known || mode > if creates { 0o7777 } else { 0 } {
            return Err(Stop::NotOurs);
        }
        let (flags, mode) = (open_flags(flags)?, Mode::from_raw_mode(mode as u32));
        Ok(Request::Open(Open { at: self.relative(0)?, flags, mode, resolve: ResolveFlags::from_bits_retain(resolve) }))
    }

    fn node(&self, index: usize) -> NewEntry {
        NewEntry::Node { mode: u32::from(self.word(index) as u16), device: self.word(index + 1) as u32 }
    }

    /// Only a Unix socket with a path makes a file.
    fn socket_path(&self) -> Result<At, Stop> {
        let mut buffer = [0; size_of::<libc::sockaddr_un>()];
        let address = buffer.get_mut(..self.int(2) as usize).ok_or(Stop::NotOurs)?;
        self.caller.read(self.word(1), address).map_err(|_| Stop::NotOurs)?;
        let path = address.strip_prefix(&(libc::AF_UNIX as u16).to_ne_bytes()).unwrap_or_default();
        let path = path.split(|byte| *byte == 0).next().filter(|path| !path.is_empty()).ok_or(Stop::NotOurs)?;
        Ok(At { directory: libc::AT_FDCWD, path: path.into() })
    }

    fn owner(&self, index: usize) -> Attribute {
        Attribute::Owner { user: self.word(index) as u32, group: self.word(index + 1) as u32 }
    }

    fn numbers<const N: usize>(&self, address: u64) -> Result<[i64; N], Errno> {
        let mut words = [[0; 8]; N];
        self.caller.read(address, words.as_flattened_mut())?;
        Ok(words.map(i64::from_ne_bytes))
    }

    /// `unit` is that of the fractions of a second, in nanoseconds, if the call has any.
    fn times(&self, index: usize, unit: Option<i64>) -> Result<Attribute, Errno> {
        let time = |tv_sec, tv_nsec| Timespec { tv_sec, tv_nsec };
        let [last_access, last_modification] = match (self.word(index), unit) {
            (0, _) => [time(0, rustix::fs::UTIME_NOW); 2],
            (address, None) => self.numbers(address)?.map(|seconds| time(seconds, 0)),
            (address, Some(unit)) => {
                let [accessed, first, modified, second] = self.numbers(address)?;
                [time(accessed, first.saturating_mul(unit)), time(modified, second.saturating_mul(unit))]
            }
        };
        Ok(Attribute::Times(Timestamps { last_access, last_modification }))
    }

    fn name(&self) -> Result<Vec<u8>, Errno> {
        attribute_name(self.caller, self.word(1))
    }

    fn extended(&self) -> Result<Attribute, Errno> {
        let name = self.name()?;
        if self.word(3) > XATTR_VALUE_BYTES {
            return Err(Errno::TOOBIG);
        }
        let mut value = vec![0; self.word(3) as usize];
        self.caller.read(self.word(2), &mut value)?;
        Ok(Attribute::SetExtended { name, value, flags: XattrFlags::from_bits_retain(self.word(4) as u32) })
    }
}
