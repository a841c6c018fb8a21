//! What the broker needs to know of the thread that made a call, besides its memory.

use std::cell::Cell;
use std::ffi::c_int;
use std::os::fd::{BorrowedFd, OwnedFd};

use rustix::fs::{AtFlags, Mode, OFlags};
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags};
use sbxc_compiler::path::AbsPath;

use super::files::kind_in;
use super::umask::{Masked, ThreadUmask};
use crate::sys;

/// From Linux 6.9, a pidfd can stand for any thread.
const PIDFD_THREAD: PidfdFlags = PidfdFlags::from_bits_retain(libc::O_EXCL as u32);

pub(super) struct Process<'a> {
    /// The launcher's `/proc`.
    pub proc: BorrowedFd<'a>,
    pub id: u32,
    pub recent: &'a Recent,
}

/// What one of the broker's threads keeps from call to call.
pub(super) struct Recent {
    pidfd: CachedFd,
    status: CachedFd,
    /// False once a seccomp filter around the launcher has refused `pidfd_getfd`.
    can_duplicate: Cell<bool>,
    umask: ThreadUmask,
}

impl Recent {
    pub fn new(proc: BorrowedFd<'_>) -> Result<Self, Errno> {
        let own = rustix::fs::openat(proc, c"thread-self/status", OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())?;
        let umask = ThreadUmask::new(Status(read(&own)?).umask()?);
        Ok(Self { pidfd: CachedFd::default(), status: CachedFd::default(), can_duplicate: true.into(), umask })
    }
}

/// From `/proc/ID/stat`.
pub(super) struct Relations {
    pub parent: u32,
    pub group: i32,
    session: i32,
    /// The device number of its terminal, or 0.
    pub terminal: u32,
}

impl Relations {
    pub fn read(file: &OwnedFd) -> Result<Self, Errno> {
        let stat = read(file)?;
        let stat = String::from_utf8_lossy(&stat);
        // The name comes in brackets, and can hold anything.
        let mut fields = stat.rsplit(')').next().unwrap_or_default().split_whitespace().skip(1);
        let mut next = || fields.next().and_then(|field| field.parse::<i32>().ok()).ok_or(Errno::IO);
        Ok(Self { parent: next()? as u32, group: next()?, session: next()?, terminal: next()? as u32 })
    }

    /// A session whose leader is outside the launcher's PID namespace has the number 0, on both sides of this test.
    pub fn is_in_launchers_session(&self) -> Result<bool, Errno> {
        Ok(self.session == nix::unistd::getsid(None).map_err(sys::errno)?.as_raw())
    }
}

/// A descriptor for the last caller, with its id. It fails with `ESRCH` once that id is another thread's.
#[derive(Default)]
struct CachedFd(Cell<Option<(u32, OwnedFd)>>);

impl CachedFd {
    fn with<T>(
        &self,
        id: u32,
        open: impl FnOnce() -> Result<OwnedFd, Errno>,
        action: impl Fn(&OwnedFd) -> Result<T, Errno>,
    ) -> Result<T, Errno> {
        let kept = self.0.take().filter(|(of, _)| *of == id).map(|(_, handle)| (action(&handle), handle));
        let (result, handle) = match kept {
            None | Some((Err(Errno::SRCH), _)) => open().map(|handle| (action(&handle), handle))?,
            Some(kept) => kept,
        };
        self.0.set(Some((id, handle)));
        result
    }
}

/// The text of `/proc/ID/status`.
pub(super) struct Status(Vec<u8>);

/// The kernel gives all of such a file at once, and only a list of groups can make it longer than a page.
fn read(file: &OwnedFd) -> Result<Vec<u8>, Errno> {
    let mut bytes = Vec::with_capacity(4096);
    while rustix::io::pread(file, rustix::buffer::spare_capacity(&mut bytes), 0)? == bytes.capacity() {
        bytes = Vec::with_capacity(2 * bytes.len());
    }
    Ok(bytes)
}

impl Process<'_> {
    fn open(&self, name: &str, flags: OFlags) -> Result<OwnedFd, Errno> {
        rustix::fs::openat(self.proc, format!("{}/{name}", self.id), flags | OFlags::CLOEXEC, Mode::empty())
    }

    pub fn status(&self) -> Result<Status, Errno> {
        self.recent.status.with(self.id, || self.open("status", OFlags::RDONLY), read).map(Status)
    }

    /// The working directory for `AT_FDCWD`, and else the file of a descriptor.
    pub fn directory(&self, number: c_int) -> Result<OwnedFd, Errno> {
        if number == libc::AT_FDCWD { self.open("cwd", OFlags::PATH) } else { self.descriptor(number) }
    }

    /// The path of [`Self::directory`], if it has one.
    pub fn directory_path(&self, number: c_int) -> Result<Option<AbsPath>, Errno> {
        let link =
            if number == libc::AT_FDCWD { format!("{}/cwd", self.id) } else { format!("{}/fd/{number}", self.id) };
        match rustix::fs::readlinkat(self.proc, link, Vec::new()) {
            Ok(path) => Ok(path.as_bytes().starts_with(b"/").then(|| AbsPath::new(path.as_bytes()))),
            Err(Errno::NOENT) => Err(Errno::BADF),
            Err(errno) => Err(errno),
        }
    }

    /// An `O_PATH` descriptor for the file of one of its descriptors.
    pub fn handle(&self, number: c_int) -> Result<OwnedFd, Errno> {
        self.open(&format!("fd/{number}"), OFlags::PATH)
            .map_err(|errno| if errno == Errno::NOENT { Errno::BADF } else { errno })
    }

    /// A duplicate of one of its descriptors, or a [`Self::handle`] where there can be none.
    pub fn descriptor(&self, number: c_int) -> Result<OwnedFd, Errno> {
        if number < 0 {
            return Err(Errno::BADF);
        }
        match if self.has_duplicates() { self.duplicate(number) } else { Err(Errno::NOSYS) } {
            Err(Errno::PERM | Errno::NOSYS) => self.handle(number).inspect(|_| self.recent.can_duplicate.set(false)),
            found => found,
        }
    }

    /// Whether one of its descriptors was opened with `O_PATH`. Its link has the rights that it is open for.
    pub fn is_handle(&self, number: c_int) -> Result<bool, Errno> {
        let link = rustix::fs::statat(self.proc, format!("{}/fd/{number}", self.id), AtFlags::SYMLINK_NOFOLLOW)?;
        Ok(link.st_mode & 0o600 == 0)
    }

    /// Whether the last [`Self::descriptor`] was a duplicate.
    pub fn has_duplicates(&self) -> bool {
        self.recent.can_duplicate.get()
    }

    fn duplicate(&self, number: c_int) -> Result<OwnedFd, Errno> {
        let pidfd = |id: u32, flags| rustix::process::pidfd_open(Pid::from_raw(id as i32).ok_or(Errno::SRCH)?, flags);
        let open = || pidfd(self.id, PIDFD_THREAD).or_else(|_| pidfd(self.id, PidfdFlags::empty()));
        let take = |pidfd: &OwnedFd| rustix::process::pidfd_getfd(pidfd, number, PidfdGetfdFlags::empty());
        match self.recent.pidfd.with(self.id, open, take) {
            // The process's pidfd outlives this thread, so it is not kept.
            Err(Errno::INVAL | Errno::NOENT) => {
                take(&pidfd(self.status()?.number("Tgid", 10)? as u32, PidfdFlags::empty())?)
            }
            taken => taken,
        }
    }

    /// Fails with `EMFILE` if it has no room for another descriptor. The kernel looks before it changes a file.
    pub fn check_room(&self, status: &Status) -> Result<(), Errno> {
        let is_taken =
            |number| kind_in(self.proc, format!("{}/fd/{number}", self.id).as_bytes()).is_ok_and(|it| it.is_some());
        let limit = sys::descriptor_limit(self.id)?;
        let is_full = status.number("FDSize", 10)? >= limit && (0..limit).rev().all(is_taken);
        if is_full { Err(Errno::MFILE) } else { Ok(()) }
    }

    /// How to make a file in `directory` as it would.
    pub fn mask(&self, status: &Status, directory: BorrowedFd<'_>, mode: Mode) -> Result<Masked, Errno> {
        Ok(self.recent.umask.mask(status.umask()?, directory, mode))
    }

    /// For writing. It stays that process's, whoever gets its id.
    pub fn memory(&self) -> Result<OwnedFd, Errno> {
        self.open("mem", OFlags::WRONLY)
    }

    pub fn relations(&self) -> Result<Relations, Errno> {
        Relations::read(&self.open("stat", OFlags::RDONLY)?)
    }
}

impl Status {
    /// The last number of a field. For an id, that is the one in the sandbox's namespace.
    pub fn number(&self, field: &str, radix: u32) -> Result<u64, Errno> {
        let mut lines = self.0.split(|byte| *byte == b'\n');
        let value = lines.find_map(|line| line.strip_prefix(field.as_bytes())?.strip_prefix(b":"));
        let last = value.and_then(|value| str::from_utf8(value).ok()?.split_whitespace().next_back());
        last.and_then(|number| u64::from_str_radix(number, radix).ok()).ok_or(Errno::IO)
    }

    pub fn umask(&self) -> Result<u32, Errno> {
        Ok(self.number("Umask", 8)? as u32)
    }

    /// Whether a signal waits for this very thread. The kernel gives one for the process to its first thread.
    pub fn has_signal(&self) -> Result<bool, Errno> {
        let is_first = self.number("Pid", 10)? == self.number("Tgid", 10)?;
        let shared = if is_first { self.number("ShdPnd", 16)? } else { 0 };
        Ok((self.number("SigPnd", 16)? | shared) & !self.number("SigBlk", 16)? != 0)
    }
}
