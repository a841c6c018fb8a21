//! Every `unsafe` block of the runtime: the calls that no dependency wraps safely.
//!
//! Nothing here allocates unless it says so, so it may be used between `fork` and `exec`.

#![expect(unsafe_code, reason = "this is the one module that may")]

#[cfg(target_os = "linux")]
mod fork;
#[cfg(target_os = "linux")]
mod linux;
#[cfg(target_os = "linux")]
mod notify;
#[cfg(target_os = "linux")]
mod socket;
#[cfg(feature = "cli")]
pub(crate) mod trial;

use std::io;
use std::os::fd::{FromRawFd as _, OwnedFd, RawFd};
use std::os::unix::process::CommandExt as _;

use nix::sys::signal::{SigHandler, SigSet, SigmaskHow, Signal};
use rustix::io::Errno;
#[cfg(target_os = "linux")]
pub(crate) use {fork::*, linux::*, notify::*, socket::*};

#[cfg(not(target_os = "linux"))]
pub(crate) fn landlock_abi() -> u32 {
    0
}

/// An I/O error that displays without std's `(os error N)`.
#[derive(Debug)]
pub(crate) struct OsError(pub io::Error);

impl<E: Into<io::Error>> From<E> for OsError {
    fn from(error: E) -> Self {
        Self(error.into())
    }
}

impl std::fmt::Display for OsError {
    /// Allocates.
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let text = self.0.to_string();
        f.write_str(text.rsplit_once(" (os error ").map_or(&text, |(cause, _)| cause))
    }
}

/// Runs `action` with every signal blocked. A thread that it starts stays so, and so never takes a
/// signal that is for another, nor dies of `SIGPIPE`.
pub(crate) fn without_signals<T>(action: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
    let result = action();
    mask.thread_set_mask()?;
    result
}

/// For a mutex whose contents no thread leaves half changed.
pub(crate) fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

pub(crate) fn errno(error: nix::Error) -> Errno {
    Errno::from_raw_os_error(error as i32)
}

fn check<T: Default + PartialOrd>(status: T) -> Result<T, Errno> {
    if status < T::default() { Err(errno(nix::Error::last())) } else { Ok(status) }
}

pub(crate) fn default_action(signal: Signal) -> Result<(), Errno> {
    // SAFETY: the default action runs none of our code.
    unsafe { nix::sys::signal::signal(signal, SigHandler::SigDfl) }.map(drop).map_err(errno)
}

/// A close-on-exec duplicate of a descriptor that is known only by its number.
pub(crate) fn duplicate(number: RawFd) -> Result<OwnedFd, Errno> {
    // SAFETY: the call takes no pointer, and fails if the number is not open.
    let copy = check(unsafe { libc::fcntl(number, libc::F_DUPFD_CLOEXEC, 3) })?;
    // SAFETY: the descriptor was just made, and nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(copy) })
}

fn set_inheritable(number: RawFd, inherit: bool) -> Result<(), Errno> {
    // SAFETY: the call takes no pointer and closes nothing.
    check(unsafe { libc::fcntl(number, libc::F_SETFD, if inherit { 0 } else { libc::FD_CLOEXEC }) }).map(drop)
}

/// Makes `command` start with exactly the standard descriptors, `passed`, and this signal mask.
/// Allocates.
pub(crate) fn isolate(command: &mut std::process::Command, passed: Vec<RawFd>, mask: SigSet) -> io::Result<()> {
    #[cfg(not(target_os = "linux"))]
    let open: Vec<RawFd> =
        std::fs::read_dir("/dev/fd")?.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()).collect();
    let hook = move || {
        #[cfg(target_os = "linux")]
        close_on_exec_from(3)?;
        #[cfg(not(target_os = "linux"))]
        for number in open.iter().filter(|number| **number > 2) {
            match set_inheritable(*number, false) {
                Ok(()) | Err(Errno::BADF) => {}
                Err(error) => return Err(error.into()),
            }
        }
        passed.iter().try_for_each(|number| set_inheritable(*number, true))?;
        Ok(mask.thread_set_mask()?)
    };
    // SAFETY: the hook makes only async-signal-safe calls, and does not allocate.
    unsafe { command.pre_exec(hook) };
    Ok(())
}

/// Makes `command` start with at most this limit on open files, which it cannot raise. Allocates.
pub(crate) fn limit_files(command: &mut std::process::Command, files: u64) {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let hook = move || {
        let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
        let [current, maximum] = [current, maximum].map(|old| Some(old.map_or(files, |old| old.min(files))));
        Ok(setrlimit(Resource::Nofile, Rlimit { current, maximum })?)
    };
    // SAFETY: the hook makes only async-signal-safe calls, and does not allocate.
    unsafe { command.pre_exec(hook) };
}

/// Sends this process a signal by number, real-time ones included.
pub(crate) fn raise(signal: i32) {
    // SAFETY: the call takes no pointer. The caller exits if the signal does not end it.
    unsafe { libc::raise(signal) };
}
