//! New processes that do not start with `exec`, and what only such a process may do.
//!
//! The parent may have other threads, whose locks stay held in the child for ever. So the child
//! must not allocate, lock or unwind. The compiler cannot check that, so only a type that
//! implements [`ForkSafe`] can run in one.

use std::ops::Range;
use std::os::fd::{AsRawFd as _, BorrowedFd, FromRawFd as _, IntoRawFd as _, OwnedFd};
use std::sync::atomic::{AtomicI32, Ordering};

use rustix::io::Errno;
use rustix::mm::{MapFlags, ProtFlags};
use rustix::net::{AddressFamily, SocketFlags, SocketType};
use rustix::process::{Pid, WaitOptions};
use rustix::thread::UnshareFlags;

use super::{check, exit};

/// Proof that this process will never return to the code that owns its descriptors and memory.
/// Its holder blocks every signal before it does anything with one.
pub(crate) struct Detached(());

/// What a new process runs in place of a program.
///
/// # Safety
///
/// `run` must be async-signal-safe: it makes raw system calls on data that was prepared before the
/// fork, and never allocates, locks or unwinds. Under [`vfork`] it must also fit a 64 KiB stack.
pub(crate) unsafe trait ForkSafe {
    /// Gives the status to exit with.
    fn run(&self, detached: &Detached) -> i32;
}

/// `namespaces` are `CLONE_NEW*` flags.
pub(crate) fn fork(namespaces: u32, child: &impl ForkSafe) -> Result<Pid, Errno> {
    // SAFETY: `ForkSafe` vouches for the child.
    unsafe { clone(namespaces, |detached| child.run(detached)) }
}

/// The child of a process with one thread may do anything. `area` must have been found since the last thread was started.
pub(crate) fn fork_alone(
    namespaces: u32,
    area: &ArgumentArea,
    child: impl FnOnce(&Detached) -> i32,
) -> Result<Pid, Errno> {
    if area.threads != 1 {
        return Err(Errno::BUSY);
    }
    // SAFETY: no other thread can hold a lock.
    unsafe { clone(namespaces, child) }
}

/// # Safety
///
/// If this process has other threads, `child` must be async-signal-safe.
unsafe fn clone(namespaces: u32, child: impl FnOnce(&Detached) -> i32) -> Result<Pid, Errno> {
    use libc::{CLONE_NEWCGROUP, CLONE_NEWIPC, CLONE_NEWNS, CLONE_NEWPID, CLONE_NEWUSER, CLONE_NEWUTS};
    let known = CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWIPC | CLONE_NEWUTS | CLONE_NEWCGROUP;
    let namespaces = libc::c_int::try_from(namespaces).ok().filter(|flags| flags & !known == 0).ok_or(Errno::INVAL)?;
    // SAFETY: with no stack and no sharing flags this is `fork`, less the C library's handlers, and
    // the caller answers for the child.
    let pid = check(unsafe {
        libc::syscall(libc::SYS_clone, libc::c_long::from(namespaces | libc::SIGCHLD), 0usize, 0usize, 0usize, 0usize)
    })?;
    match Pid::from_raw(pid as i32) {
        Some(pid) => Ok(pid),
        None => exit(child(&Detached(()))),
    }
}

/// Waits for a child to end.
pub(crate) fn reap(child: Pid) -> Result<(), Errno> {
    match rustix::io::retry_on_intr(|| rustix::process::waitpid(Some(child), WaitOptions::empty())) {
        // A program that ignores `SIGCHLD` has its children reaped for it.
        Ok(_) | Err(Errno::CHILD) => Ok(()),
        Err(error) => Err(error),
    }
}

/// For a child that shares its parent's memory, and only makes raw system calls.
///
/// It is mapped, since the compiler would touch every page of an array on the stack.
struct Stack(*mut libc::c_void);

impl Stack {
    const BYTES: usize = 64 << 10;

    fn new() -> Result<Self, Errno> {
        let (access, flags) = (ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE | MapFlags::STACK);
        // SAFETY: the kernel chooses the address, so no other mapping is replaced.
        unsafe { rustix::mm::mmap_anonymous(std::ptr::null_mut(), Self::BYTES, access, flags) }.map(Self)
    }
}

impl Drop for Stack {
    fn drop(&mut self) {
        // SAFETY: this is the whole of that mapping, and its child no longer uses it. A failure only leaks it.
        let _ = unsafe { rustix::mm::munmap(self.0, Self::BYTES) };
    }
}

/// # Safety
///
/// `child` must be async-signal-safe and shallow, every signal must be blocked, and `stack` and
/// `child` must outlive the new process's use of this memory.
unsafe fn share_memory<F: Fn() -> i32>(flags: libc::c_int, stack: &Stack, child: &F) -> Result<Pid, Errno> {
    extern "C" fn enter<F: Fn() -> i32>(child: *mut libc::c_void) -> libc::c_int {
        // SAFETY: this is the reference below, which the caller keeps alive.
        (unsafe { &*child.cast::<F>() })()
    }
    let (top, child) = (stack.0.wrapping_byte_add(Stack::BYTES), std::ptr::from_ref(child).cast_mut());
    // SAFETY: the child has a stack of its own, and the caller answers for the rest.
    let pid = check(unsafe { libc::clone(enter::<F>, top, flags | libc::CLONE_VM | libc::SIGCHLD, child.cast()) })?;
    Pid::from_raw(pid).ok_or(Errno::CHILD)
}

/// The child shares this process's memory, which saves copying it. Returns once the child has
/// executed a program or exited.
pub(crate) fn vfork(detached: &Detached, child: &impl ForkSafe) -> Result<Pid, Errno> {
    let stack = Stack::new()?;
    // SAFETY: a detached process has its signals blocked, `ForkSafe` vouches for the child, and
    // this process is suspended for as long as the child uses its memory.
    unsafe { share_memory(libc::CLONE_VFORK, &stack, &|| child.run(detached)) }
}

/// Runs `meanwhile` while another process makes a network namespace, which takes the kernel as long
/// as all the mounts do. Gives a socket in that namespace.
pub(crate) fn with_new_network<T>(_: &Detached, meanwhile: impl FnOnce() -> T) -> (Result<OwnedFd, Errno>, T) {
    // A descriptor, or a negated error. Neither call touches `errno`, which the two would share.
    let made = AtomicI32::new(-libc::ECHILD);
    let make = || {
        // SAFETY: only the network namespace is unshared, so every descriptor stays valid.
        let socket = unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWNET) }.and_then(|()| {
            rustix::net::socket_with(AddressFamily::INET, SocketType::DGRAM, SocketFlags::CLOEXEC, None)
        });
        made.store(socket.map_or_else(|errno| -errno.raw_os_error(), OwnedFd::into_raw_fd), Ordering::SeqCst);
        0
    };
    let stack = match Stack::new() {
        Ok(stack) => stack,
        Err(errno) => return (Err(errno), meanwhile()),
    };
    // SAFETY: a detached process has its signals blocked, `make` only makes raw system calls, and
    // the child is waited for below.
    let child = unsafe { share_memory(libc::CLONE_FILES, &stack, &make) };
    let result = meanwhile();
    let socket = child.and_then(|child| {
        // With `SIGCHLD` ignored this fails, but likewise only once the child has ended.
        let _ = rustix::io::retry_on_intr(|| rustix::process::waitpid(Some(child), WaitOptions::empty()));
        match made.load(Ordering::SeqCst) {
            errno @ ..0 => Err(Errno::from_raw_os_error(-errno)),
            // SAFETY: the child made this descriptor in the shared table, and gave it up.
            socket => Ok(unsafe { OwnedFd::from_raw_fd(socket) }),
        }
    });
    (socket, result)
}

/// Runs the rest of this process, which has just been executed and has one thread.
pub(crate) fn detach(rest: impl FnOnce(&Detached) -> i32) -> ! {
    exit(rest(&Detached(())))
}

impl Detached {
    /// Gives this process a mount namespace of its own.
    pub fn unshare_mounts(&self) -> Result<(), Errno> {
        // SAFETY: only the mount namespace is unshared, so every descriptor stays valid.
        unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWNS) }
    }

    /// Gives this process IPC, UTS and cgroup namespaces of its own.
    pub fn unshare_others(&self) -> Result<(), Errno> {
        // SAFETY: only namespaces are unshared, so every descriptor stays valid.
        unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWIPC | UnshareFlags::NEWUTS | UnshareFlags::NEWCGROUP) }
    }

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
        let strings = unsafe { std::slice::from_raw_parts_mut(area.range.start as *mut u8, area.range.len()) };
        strings.fill(0);
        strings.iter_mut().zip(title).for_each(|(byte, letter)| *byte = *letter);
    }
}

/// Where this process's arguments and environment lie in its memory.
#[derive(Clone)]
pub(crate) struct ArgumentArea {
    range: Range<usize>,
    argument_bytes: usize,
    /// How many this process had at the look.
    threads: usize,
}

impl ArgumentArea {
    /// Allocates.
    pub fn find() -> std::io::Result<Self> {
        let stat = std::fs::read("/proc/self/stat")?;
        // The name may hold anything, so count from the field after it, which is the third.
        let after_name = stat.rsplit(|byte| *byte == b')').next().unwrap_or_default();
        let text = String::from_utf8_lossy(after_name);
        let field = |index| text.split_whitespace().nth(index).and_then(|field| field.parse().ok()).unwrap_or(0);
        match [17, 45, 46, 47, 48].map(field) {
            [threads, start, middle, again, end]
                if start != 0 && start <= middle && middle == again && again <= end =>
            {
                Ok(Self { range: start..end, argument_bytes: middle - start, threads })
            }
            _ => Err(std::io::Error::other("`/proc/self/stat` does not say where the arguments are")),
        }
    }

    /// Unlike `std::env::args_os`, it leaves no copy of them in memory.
    pub fn arguments(&self) -> impl Iterator<Item = &[u8]> + Clone {
        // SAFETY: the kernel reported this range as the process's arguments, which only a detached process writes to.
        let strings = unsafe { std::slice::from_raw_parts(self.range.start as *const u8, self.argument_bytes) };
        strings.split(|byte| *byte == 0)
    }
}
