//! One call that the broker is working on, and the steps that every kind of call shares.

use std::os::fd::{AsFd as _, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicUsize, Ordering};

use rustix::fs::ResolveFlags;
use rustix::io::Errno;
use sbxc_compiler::backend::broker::Level;
use sbxc_compiler::path::AbsPath;

use super::access::{Access, Place};
use super::bare::Bare;
use super::claims::{Claim, Claims, Wanted};
use super::files::{Entry, Files, Object};
use super::git::Git;
use super::lookup::Lookup;
use super::offers::Offers;
use super::outcome::{Reason, Stop};
use super::process::Process;
use super::recording::Recording;
use super::shifts::MAX_THREADS;
use crate::notify::Caller;
use crate::sys;

/// `ERESTARTSYS`: the kernel handles the signal, and then makes the call again or fails it with `EINTR`.
const RESTART: i32 = 512;
/// Each takes a thread, and some must be left for the call that ends a wait.
const MAX_WAITS: usize = MAX_THREADS - 56;

/// A process in the sandbox's namespaces, for the calls whose result depends on who makes them.
pub(crate) trait Insider: Send + Sync {
    /// A Unix socket remembers its path as it was spelled. A relative one starts in `directory`.
    fn bind(&self, socket: BorrowedFd<'_>, directory: BorrowedFd<'_>, path: &[u8], umask: u32) -> Result<(), Errno>;

    /// Opens a file of `/proc` that describes the namespaces of whoever opens it, for reading.
    fn open(&self, path: &AbsPath) -> Result<OwnedFd, Errno>;
}

/// What all of the broker's threads use.
pub(super) struct Shared<'a> {
    pub level: Level,
    pub landlock_abi: u32,
    /// Only for a sandbox without namespaces.
    pub bare: Option<&'a Bare<'a>>,
    pub files: &'a Files,
    pub claims: &'a Claims,
    pub access: &'a Access<'a>,
    pub recording: &'a Recording<'a>,
    /// Only if a person may grant paths.
    pub offers: Option<Offers<'a>>,
    /// Only under `git write`.
    pub git: Option<Git<'a>>,
    pub insider: Box<dyn Insider>,
    /// How many calls are waiting for the other end of a FIFO or a socket.
    pub waits: AtomicUsize,
}

pub(super) struct Call<'a> {
    pub shared: &'a Shared<'a>,
    pub listener: BorrowedFd<'a>,
    pub id: u64,
    pub caller: &'a Caller,
    pub process: Process<'a>,
    /// Whether it can be left to the kernel.
    pub is_safe_in_kernel: bool,
}

impl<'a> Call<'a> {
    pub fn lookup(&self) -> Lookup<'_> {
        Lookup {
            files: self.shared.files,
            bare: self.shared.bare,
            process: &self.process,
            resolve: ResolveFlags::empty(),
        }
    }

    /// Fails if the caller is gone, as what was read under its id may then be another process's.
    pub fn confirm(&self) -> Result<(), Errno> {
        sys::is_waiting(self.listener, self.id)
    }

    /// Puts a result in the caller's memory.
    pub fn write_back(&self, address: u64, bytes: &[u8]) -> Result<(), Errno> {
        let memory = self.process.memory()?;
        self.confirm()?;
        if rustix::io::pwrite(memory, bytes, address) == Ok(bytes.len()) { Ok(()) } else { Err(Errno::FAULT) }
    }

    /// Runs a step that may wait for ever, unless too many calls do so already.
    pub fn waiting<T>(&self, wait: impl FnOnce() -> Result<T, Errno>) -> Result<T, Errno> {
        let waits = &self.shared.waits;
        let result = if waits.fetch_add(1, Ordering::Relaxed) < MAX_WAITS { wait() } else { Err(Errno::NFILE) };
        waits.fetch_sub(1, Ordering::Relaxed);
        result
    }

    /// For a call that waits: fails if the caller is gone, or has a signal to handle.
    pub fn check_interrupted(&self) -> Result<(), Errno> {
        let has_signal = self.process.status()?.has_signal()?;
        self.confirm()?;
        if has_signal { Err(Errno::from_raw_os_error(RESTART)) } else { Ok(()) }
    }

    /// Fails with `EXDEV` for a link or a rename across the edge of a journalled tree or a scratch directory. With
    /// mounts, the kernel does the latter by itself.
    pub fn check_same_side(&self, from: &AbsPath, to: &AbsPath) -> Result<(), Errno> {
        let is_private = |path| self.shared.bare.is_some_and(|bare| bare.view.original(path).is_some());
        if is_private(from) == is_private(to) {
            self.shared.recording.check_same_side(from, to)
        } else {
            Err(Errno::XDEV)
        }
    }

    /// Git's rules, where they apply.
    pub fn git(&self, place: Place) -> Option<&Git<'a>> {
        self.shared.git.as_ref().filter(|_| place == Place::Host)
    }

    fn path_of(&self, file: BorrowedFd<'_>) -> Result<AbsPath, Stop> {
        let path = self.shared.files.path_of(file)?.ok_or(Stop::NotOurs)?;
        if self.is_safe_in_kernel && self.shared.access.is_unbrokered(&path) { Err(Stop::NotOurs) } else { Ok(path) }
    }

    pub fn claim_object(&self, object: &Object) -> Result<(Claim<'a>, AbsPath), Stop> {
        let wanted = |path: &AbsPath| Wanted { path: path.clone(), is_exclusive: false };
        let (claim, [path]) =
            self.shared.claims.take(|| Ok([self.path_of(object.fd.as_fd())?]), wanted, || self.confirm())?;
        self.confirm()?;
        Ok((claim, path))
    }

    /// Claims the paths that `locate` gives. For a name that can make a repository, it claims the whole directory.
    pub fn claim<const N: usize>(
        &self,
        locate: impl Fn() -> Result<[AbsPath; N], Stop>,
        is_exclusive: bool,
    ) -> Result<(Claim<'a>, [AbsPath; N]), Stop> {
        let wanted = |path: &AbsPath| match path.parent() {
            Some(path_above) if self.shared.git.is_some() && Git::affects_directory(path.name()) => {
                Wanted { path: path_above, is_exclusive: true }
            }
            _ => Wanted { path: path.clone(), is_exclusive },
        };
        let claimed = self.shared.claims.take(locate, wanted, || self.confirm())?;
        self.confirm()?;
        Ok(claimed)
    }

    pub fn locate_object(&self, object: &Object) -> Result<AbsPath, Stop> {
        self.path_of(object.fd.as_fd())
    }

    pub fn locate(&self, entry: &Entry) -> Result<AbsPath, Stop> {
        Ok(self.path_of(entry.parent.as_fd())?.join(&entry.name))
    }

    /// Whether something may be put at an entry, or taken from it.
    pub fn changeable_entry(&self, entry: &Entry, path: &AbsPath) -> Result<Place, Stop> {
        let (access, directory) = (self.shared.access, entry.parent.as_fd());
        if path.is_beneath(&AbsPath::new("/proc")) {
            if self.is_safe_in_kernel {
                return Err(Stop::NotOurs);
            }
            // It takes no new name, and the kernel says so with this error.
            if self.shared.bare.is_some() && !entry.exists() {
                return Err(Errno::NOENT.into());
            }
        }
        let own = access.changeable(path, directory);
        // The kernel lets a process outside the sandbox remove its mount points.
        if let Some(way) =
            access.judge(path).way(path).filter(|way| way.is_pinned && !matches!(own, Err(Stop::Refused(_))))
        {
            return Err(Stop::refused(path, Reason::OnTheWay(way.rule)));
        }
        let in_directory = |place| {
            let above = access.changeable(&path.parent().ok_or(Stop::NotOurs)?, directory)?;
            if above == place { Ok(place) } else { Err(Stop::NotOurs) }
        };
        own.and_then(in_directory).map_err(|stop| self.as_under_mounts(stop))
    }

    /// For a change that no grant allows. Landlock would give `EACCES`, which some programs take differently.
    pub fn as_under_mounts(&self, stop: Stop) -> Stop {
        if matches!(stop, Stop::NotOurs) && self.shared.bare.is_some() { Errno::ROFS.into() } else { stop }
    }

    /// A symlink on the way to a cap would give the capped name to a file that the command can write.
    pub fn admit_symlink(&self, path: &AbsPath) -> Result<(), Stop> {
        self.shared
            .access
            .judge(path)
            .way_through(path)
            .map_or(Ok(()), |way| Err(Stop::refused(path, Reason::OnTheWay(way.rule))))
    }
}
