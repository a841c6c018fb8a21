//! Linux's own calls.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::os::fd::{AsRawFd as _, BorrowedFd, FromRawFd as _, OwnedFd, RawFd};

use rustix::io::Errno;
use rustix::mount::MountAttrFlags;

use super::check;

pub(super) fn adopt(status: libc::c_long) -> Result<OwnedFd, Errno> {
    let number = check(status)? as RawFd;
    // SAFETY: every caller passes the result of a call that has just made a descriptor.
    Ok(unsafe { OwnedFd::from_raw_fd(number) })
}

pub(crate) fn exit(status: i32) -> ! {
    // SAFETY: it takes no pointer, and runs no handler.
    unsafe { libc::_exit(status) }
}

pub(super) fn close_on_exec_from(first: u32) -> Result<(), Errno> {
    // SAFETY: no pointer is passed, and this flag closes nothing.
    check(unsafe { libc::syscall(libc::SYS_close_range, first, u32::MAX, libc::CLOSE_RANGE_CLOEXEC) }).map(drop)
}

/// Adds flags to a mount, and with `recursive` to all beneath it.
pub(crate) fn restrict_mount(mount: BorrowedFd<'_>, flags: MountAttrFlags, recursive: bool) -> Result<(), Errno> {
    change_mount(mount, [flags.bits().into(), 0, 0, 0], recursive)
}

pub(crate) fn make_mount_writable(mount: BorrowedFd<'_>) -> Result<(), Errno> {
    change_mount(mount, [0, MountAttrFlags::MOUNT_ATTR_RDONLY.bits().into(), 0, 0], false)
}

fn change_mount(mount: BorrowedFd<'_>, attributes: [u64; 4], recursive: bool) -> Result<(), Errno> {
    let how = libc::AT_EMPTY_PATH | if recursive { libc::AT_RECURSIVE } else { 0 };
    let (fd, size) = (mount.as_raw_fd(), size_of_val(&attributes));
    // SAFETY: `attributes` has the layout of `struct mount_attr`, and outlives the call.
    check(unsafe { libc::syscall(libc::SYS_mount_setattr, fd, c"".as_ptr(), how, attributes.as_ptr(), size) }).map(drop)
}

/// The user namespace that owns a namespace.
pub(crate) fn owner_of(namespace: BorrowedFd<'_>) -> Result<OwnedFd, Errno> {
    // SAFETY: this request takes no argument.
    adopt(unsafe { libc::ioctl(namespace.as_raw_fd(), libc::NS_GET_USERNS) }.into())
}

/// The network namespace that a socket was made in.
pub(crate) fn network_of(socket: BorrowedFd<'_>) -> Result<OwnedFd, Errno> {
    const SIOCGSKNS: u32 = 0x894c;
    // SAFETY: this request takes no argument.
    adopt(unsafe { libc::ioctl(socket.as_raw_fd(), SIOCGSKNS as _) }.into())
}

pub(crate) fn raise_loopback(socket: BorrowedFd<'_>) -> Result<(), Errno> {
    let mut ifr_name = [0; libc::IFNAMSIZ];
    (ifr_name[0], ifr_name[1]) = (b'l' as c_char, b'o' as c_char);
    // SAFETY: all zeroes is a valid `ifreq`.
    let mut request = libc::ifreq { ifr_name, ..unsafe { std::mem::zeroed() } };
    request.ifr_ifru.ifru_flags = (libc::IFF_UP | libc::IFF_LOOPBACK) as libc::c_short;
    // SAFETY: this request reads one `ifreq`, which outlives the call.
    check(unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &request) }).map(drop)
}

/// Empties the bounding set, however many capabilities this kernel has.
pub(crate) fn drop_bounding_set() -> Result<(), Errno> {
    for capability in 0..64 as libc::c_ulong {
        // SAFETY: no pointer is passed.
        match check(unsafe { libc::prctl(libc::PR_CAPBSET_DROP, capability, 0, 0, 0) }) {
            Err(Errno::INVAL) if capability > 0 => break,
            other => other?,
        };
    }
    Ok(())
}

/// `program` is an array of `struct sock_filter`.
pub(super) fn add_filter(program: &[u8], flags: libc::c_ulong) -> Result<libc::c_long, Errno> {
    let len = u16::try_from(program.len() / 8).map_err(|_| Errno::INVAL)?;
    let header = libc::sock_fprog { len, filter: program.as_ptr().cast_mut().cast() };
    // SAFETY: the kernel copies `len` instructions from `program`, and writes nothing.
    check(unsafe { libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &header) })
}

pub(crate) fn install_seccomp(program: &[u8]) -> Result<(), Errno> {
    add_filter(program, 0).map(drop)
}

/// 0 when the kernel has no Landlock, or it is switched off.
pub(crate) fn landlock_abi() -> u32 {
    // SAFETY: with this flag, the call takes no attributes and only returns a number.
    let status = unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, 0usize, 0usize, 1u32) };
    u32::try_from(status).unwrap_or(0)
}

/// The attributes are the handled file rights, network rights and scopes.
pub(crate) fn landlock_ruleset(attributes: [u64; 3]) -> Result<OwnedFd, Errno> {
    // SAFETY: this is `struct landlock_ruleset_attr`; an older kernel accepts a zeroed tail.
    adopt(unsafe {
        libc::syscall(libc::SYS_landlock_create_ruleset, attributes.as_ptr(), size_of_val(&attributes), 0u32)
    })
}

pub(crate) fn landlock_allow(ruleset: BorrowedFd<'_>, beneath: BorrowedFd<'_>, rights: u64) -> Result<(), Errno> {
    #[repr(C, packed)]
    struct PathBeneath(u64, RawFd);
    let rule = PathBeneath(rights, beneath.as_raw_fd());
    // SAFETY: rule type 1 takes this structure, which outlives the call.
    check(unsafe { libc::syscall(libc::SYS_landlock_add_rule, ruleset.as_raw_fd(), 1u32, &rule, 0u32) }).map(drop)
}

pub(crate) fn landlock_allow_port(ruleset: BorrowedFd<'_>, port: u16, rights: u64) -> Result<(), Errno> {
    let rule: [u64; 2] = [rights, port.into()];
    // SAFETY: rule type 2 takes `struct landlock_net_port_attr`, which this is, and it outlives the call.
    check(unsafe { libc::syscall(libc::SYS_landlock_add_rule, ruleset.as_raw_fd(), 2u32, rule.as_ptr(), 0u32) })
        .map(drop)
}

pub(crate) fn landlock_restrict(ruleset: BorrowedFd<'_>) -> Result<(), Errno> {
    // SAFETY: no pointer is passed.
    check(unsafe { libc::syscall(libc::SYS_landlock_restrict_self, ruleset.as_raw_fd(), 0u32) }).map(drop)
}

/// Takes a signal if it is pending, and says whether it was.
pub(crate) fn take_pending(signal: nix::sys::signal::Signal) -> bool {
    let (set, now) = (nix::sys::signal::SigSet::from(signal), libc::timespec { tv_sec: 0, tv_nsec: 0 });
    // SAFETY: the set and the time are live values of the right types, and no record is asked for.
    unsafe { libc::sigtimedwait(set.as_ref(), std::ptr::null_mut(), &now) > 0 }
}

/// Whether any of these signals is pending. It stays so.
pub(crate) fn is_any_pending(signals: &[nix::sys::signal::Signal]) -> Result<bool, Errno> {
    let mut pending = *nix::sys::signal::SigSet::empty().as_ref();
    // SAFETY: the call writes one set, which outlives it.
    check(unsafe { libc::sigpending(&mut pending) })?;
    // SAFETY: the set is initialised, and is only read.
    Ok(signals.iter().any(|signal| unsafe { libc::sigismember(&pending, *signal as c_int) } == 1))
}

/// Takes real-time signals and 0 too.
pub(crate) fn signal(process: u32, signal: c_int) -> Result<(), Errno> {
    let process = libc::pid_t::try_from(process).ok().filter(|id| *id > 0).ok_or(Errno::SRCH)?;
    // SAFETY: no pointer is passed.
    check(unsafe { libc::kill(process, signal) }).map(drop)
}

/// The process group of a process, or 0 for one whose leader is outside this PID namespace.
pub(crate) fn group_of(process: rustix::process::Pid) -> Result<libc::pid_t, Errno> {
    // SAFETY: no pointer is passed.
    check(unsafe { libc::getpgid(process.as_raw_pid()) })
}

/// The arguments or the environment of a program, ready for `execve`. Making one allocates.
pub(crate) struct Strings {
    _owned: Vec<CString>,
    pointers: Vec<*const c_char>,
}

impl Strings {
    pub fn new(owned: Vec<CString>) -> Self {
        let pointers = owned.iter().map(|string| string.as_ptr()).chain([std::ptr::null()]).collect();
        Self { _owned: owned, pointers }
    }
}

/// Returns only if it fails.
pub(crate) fn execute(program: &CStr, arguments: &Strings, environment: &Strings) -> Errno {
    // SAFETY: each array ends in a null, and points into strings that its `Strings` owns.
    unsafe { libc::execve(program.as_ptr(), arguments.pointers.as_ptr(), environment.pointers.as_ptr()) };
    super::errno(nix::Error::last())
}

/// The paths of the shared objects in this process, and which of them is the loader. Allocates.
pub(crate) fn shared_objects() -> Vec<(CString, bool)> {
    extern "C" fn visit(info: *mut libc::dl_phdr_info, _: usize, found: *mut c_void) -> c_int {
        // SAFETY: the loader passes a valid record.
        let info = unsafe { &*info };
        // SAFETY: `found` is the vector below, which nothing else touches meanwhile.
        let found = unsafe { &mut *found.cast::<Vec<(CString, bool)>>() };
        // SAFETY: no pointer is passed.
        let loader = unsafe { libc::getauxval(libc::AT_BASE) };
        if !info.dlpi_name.is_null() {
            // SAFETY: the name is a C string that lives as long as the object.
            let name = unsafe { CStr::from_ptr(info.dlpi_name) };
            found.push((name.into(), loader != 0 && info.dlpi_addr == loader));
        }
        0
    }
    let mut found: Vec<(CString, bool)> = Vec::new();
    // SAFETY: `visit` has the expected signature, and `found` outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut found).cast()) };
    // The first is the program itself, and the vDSO has no path.
    found.into_iter().skip(1).filter(|(name, _)| name.to_bytes().starts_with(b"/")).collect()
}
