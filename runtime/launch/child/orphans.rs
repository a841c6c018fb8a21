//! Ends the processes that a command leaves behind. Nothing here allocates.

use std::ffi::CStr;
use std::io::Write as _;
use std::os::fd::{AsFd as _, BorrowedFd, OwnedFd};

use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{Id, WaitPidFlag, WaitStatus, waitid};
use nix::unistd::Pid;
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::process::{DumpableBehavior, WaitOptions};

use crate::sys::{self, Detached, ForkSafe};

/// More than the part of the list that is read in a round can hold.
const REAPED_PER_ROUND: usize = 4096;

/// The processes that become this one's children when their parents end. Dropping it ends them.
pub(super) enum Orphans {
    /// This is process 1 of their PID namespace.
    InNamespace,
    /// There is no namespace. This holds the kernel's list of this process's children.
    Adopted(OwnedFd),
}

impl Orphans {
    pub fn adopt() -> Result<Self, Errno> {
        rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
        let flags = OFlags::RDONLY | OFlags::CLOEXEC;
        rustix::fs::open(c"/proc/thread-self/children", flags, Mode::empty()).map(Self::Adopted)
    }

    /// Returns once none is left, with the name of one that would have run on.
    pub fn end(&self) -> Option<[u8; 16]> {
        if !reap() {
            return None;
        }
        if let Self::InNamespace = self {
            // This fails only if they have all ended meanwhile.
            let _ = kill(Pid::from_raw(-1), Signal::SIGKILL);
        }
        let mut name = None;
        loop {
            // Each that dies hands its own children to this process, and the list can miss one that is on its way.
            let may_block = if let Self::Adopted(list) = self { kill_children(list) > 0 } else { true };
            let how = WaitPidFlag::WEXITED | WaitPidFlag::WNOWAIT;
            let ended = match waitid(Id::All, if may_block { how } else { how | WaitPidFlag::WNOHANG }) {
                Err(nix::Error::ECHILD) => return name,
                // One that the command had signalled already dies of that signal.
                Ok(WaitStatus::Signaled(pid, Signal::SIGKILL, _)) => Some(pid),
                _ => None,
            };
            name = name.or_else(|| ended.map(name_of));
            // The dead would fill the list, and a process that keeps forking could stay behind them.
            reap();
        }
    }
}

impl Drop for Orphans {
    /// The kernel ends a namespace's processes with its first one.
    fn drop(&mut self) {
        if let Self::Adopted(_) = self {
            self.end();
        }
    }
}

/// Reaps the children that have ended. False if there is no other.
fn reap() -> bool {
    let mut results = (0..REAPED_PER_ROUND).map(|_| rustix::process::wait(WaitOptions::NOHANG));
    !matches!(results.find(|result| !matches!(result, Ok(Some(_)))), Some(Err(Errno::CHILD)))
}

/// Gives their number. They are this process's own children, so no id can have been reused.
fn kill_children(list: &OwnedFd) -> usize {
    let mut text = [0; 4096];
    let length = rustix::io::pread(list, &mut text, 0).unwrap_or_default();
    // Each id ends in a space, so one that the buffer cut short is left for the next round.
    // The youngest is last, and the most likely to fork before it is killed.
    let words = text.get(..length).unwrap_or_default().split_inclusive(|byte| *byte == b' ').rev();
    let ids = words.filter_map(|word| str::from_utf8(word.strip_suffix(b" ")?).ok()?.parse().ok().map(Pid::from_raw));
    ids.filter(|id| kill(*id, Signal::SIGKILL).is_ok()).count()
}

/// With a line break and zeroes after it. It is only for a message, so one that cannot be read stays empty.
fn name_of(process: Pid) -> [u8; 16] {
    let (mut path, mut name) = ([0; 32], [0; 16]);
    if write!(path.as_mut_slice(), "/proc/{process}/comm").is_ok()
        && let Ok(path) = CStr::from_bytes_until_nul(&path)
        && let Ok(file) = rustix::fs::open(path, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())
    {
        let _ = rustix::io::read(file, &mut name);
    }
    name
}

/// Stands in for a PID namespace on `landlock`: forks the init, and ends all that is left when that
/// has ended, also if it was killed. A signal to the launcher's process group does not reach it.
pub(super) fn supervise_init(detached: &Detached, init: &impl ForkSafe) -> Result<(), Errno> {
    sys::default_action(Signal::SIGCHLD)?;
    let orphans = Orphans::adopt()?;
    let init = sys::fork(0, init)?;
    rustix::process::setsid()?;
    rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    let list: &[BorrowedFd<'_>] = if let Orphans::Adopted(list) = &orphans { &[list.as_fd()] } else { &[] };
    detached.close_from(0, list)?;
    sys::reap(init)
}
