//! The calls that `sbxc doctor` makes only to see whether the sandbox refuses them.

use std::io;
use std::os::fd::{AsRawFd as _, BorrowedFd};

#[cfg(target_os = "macos")]
pub(crate) use self::macos::*;

/// `TIOCSTI`, of one space.
pub(crate) fn type_into(terminal: BorrowedFd<'_>) -> io::Result<()> {
    // SAFETY: the request reads one byte, which outlives the call.
    super::check(unsafe { libc::ioctl(terminal.as_raw_fd(), libc::TIOCSTI as _, c" ".as_ptr()) })?;
    Ok(())
}

#[cfg(target_os = "macos")]
mod macos {
    use std::ffi::{CStr, c_char};
    use std::io;
    use std::ptr::null_mut;

    type Call = unsafe extern "C" fn(u32, *const c_char, *mut u32) -> i32;

    unsafe extern "C" {
        static bootstrap_port: u32;
        fn bootstrap_look_up(bootstrap: u32, name: *const c_char, port: *mut u32) -> i32;
        fn bootstrap_check_in(bootstrap: u32, name: *const c_char, port: *mut u32) -> i32;
    }

    fn bootstrap(call: Call, name: &CStr) -> io::Result<()> {
        // SAFETY: the system sets it before `main`, and nothing changes it afterwards.
        let bootstrap = unsafe { bootstrap_port };
        // SAFETY: the name is terminated, and the port has room for the answer.
        match unsafe { call(bootstrap, name.as_ptr(), &mut 0) } {
            0 => Ok(()),
            code => Err(io::Error::other(format!("launchd answers {code}"))),
        }
    }

    pub(crate) fn mach_lookup(name: &CStr) -> io::Result<()> {
        bootstrap(bootstrap_look_up, name)
    }

    pub(crate) fn mach_register(name: &CStr) -> io::Result<()> {
        bootstrap(bootstrap_check_in, name)
    }

    /// Asks for the size of its value.
    pub(crate) fn sysctl_read(name: &CStr) -> io::Result<()> {
        // SAFETY: the name is terminated, and without a buffer the call writes only the size.
        crate::sys::check(unsafe { libc::sysctlbyname(name.as_ptr(), null_mut(), &mut 0, null_mut(), 0) })?;
        Ok(())
    }
}
