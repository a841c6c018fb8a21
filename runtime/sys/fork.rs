//! New processes that do not start with `exec`, and what only such a process may do.
//!
//! The parent may have other threads, whose locks stay held in the child for ever. So the child
//! must not allocate, lock or unwind. That cannot be checked, which is why [`fork`] is private
//! and the functions that may run in a child are named here.

use std::ops::Range;
use std::os::fd::{AsRawFd as _, BorrowedFd};

use rustix::io::Errno;
use rustix::process::Pid;

use super::{check, exit};
use crate::launch::linux::{command, native, remask};

/// Proof that this process will never return to the code that owns its descriptors and memory.
pub(crate) struct Detached(());

/// # Safety
///
/// `child` must be async-signal-safe.
unsafe fn fork(namespaces: libc::c_int, child: impl FnOnce(&Detached) -> i32) -> Result<Pid, Errno> {
    // SAFETY: with no stack and no sharing flags this is `fork`, less the C library's handlers.
    let pid = check(unsafe {
        libc::syscall(libc::SYS_clone, libc::c_long::from(namespaces | libc::SIGCHLD), 0usize, 0usize, 0usize, 0usize)
    })?;
    match Pid::from_raw(pid as i32) {
        Some(pid) => Ok(pid),
        None => exit(child(&Detached(()))),
    }
}

pub(crate) fn fork_sandbox(namespaces: libc::c_int, sandbox: &native::Sandbox<'_>) -> Result<Pid, Errno> {
    // SAFETY: `enter` works from data that was prepared for it, with raw system calls.
    unsafe { fork(namespaces, |detached| sandbox.enter(detached)) }
}

pub(crate) fn fork_command(start: &command::Start<'_>) -> Result<Pid, Errno> {
    // SAFETY: `execute` works from data that was prepared for it, with raw system calls.
    unsafe { fork(0, |_| start.execute()) }
}

pub(crate) fn fork_remask(job: &remask::Job<'_>) -> Result<Pid, Errno> {
    // SAFETY: `run` works from data that was prepared for it, with raw system calls.
    unsafe { fork(0, |_| job.run()) }
}

/// Runs the rest of this process, which has just been executed and has one thread.
pub(crate) fn detach(rest: impl FnOnce(&Detached) -> i32) -> ! {
    exit(rest(&Detached(())))
}

impl Detached {
    /// Closes every descriptor from `first` on, but for `kept`. Their owners must not be used again.
    pub fn close_from(&self, first: u32, kept: &[BorrowedFd<'_>]) -> Result<(), Errno> {
        let mut from = first;
        loop {
            let next = kept.iter().map(|fd| fd.as_raw_fd() as u32).filter(|fd| *fd >= from).min();
            if next != Some(from) {
                let last = next.map_or(u32::MAX, |fd| fd - 1);
                // SAFETY: the owners of these descriptors are in frames that are never returned to.
                check(unsafe { libc::syscall(libc::SYS_close_range, from, last, 0u32) })?;
            }
            match next {
                Some(fd) => from = fd + 1,
                None => return Ok(()),
            }
        }
    }

    /// Overwrites the strings that the kernel shows in `/proc/PID/cmdline` and `environ`.
    pub fn wipe(&self, area: &ArgumentArea, title: &[u8]) {
        // SAFETY: the kernel reported this range as the process's argument and environment
        // strings. They are writable, and nothing in a detached process reads them again.
        let strings = unsafe { std::slice::from_raw_parts_mut(area.0.start as *mut u8, area.0.len()) };
        strings.fill(0);
        strings.iter_mut().zip(title).for_each(|(byte, letter)| *byte = *letter);
    }
}

/// Where this process's arguments and environment lie in its memory.
pub(crate) struct ArgumentArea(Range<usize>);

impl ArgumentArea {
    /// Allocates.
    pub fn find() -> std::io::Result<Self> {
        let stat = std::fs::read("/proc/self/stat")?;
        // The name may hold anything, so count from the field after it, which is the third.
        let after_name = stat.rsplit(|byte| *byte == b')').next().unwrap_or_default();
        let text = String::from_utf8_lossy(after_name);
        let fields: Vec<usize> =
            text.split_whitespace().skip(45).take(4).filter_map(|field| field.parse().ok()).collect();
        match fields[..] {
            [start, middle, again, end] if start != 0 && start <= middle && middle == again && again <= end => {
                Ok(Self(start..end))
            }
            _ => Err(std::io::Error::other("`/proc/self/stat` does not say where the arguments are")),
        }
    }
}
