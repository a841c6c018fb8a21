//! This program as it runs inside the sandbox for `sbxc doctor`: one harmless attempt, which leaves nothing behind.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Write as _};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::os::fd::AsFd as _;
use std::os::unix::net::UnixStream;

use rustix::fs::Mode;
use rustix::shm;

use crate::host::cause;
use crate::sys::trial;

pub(super) const FLAG: &str = "--sandbox-try";

/// The exit status, if that is what this process was started for.
pub(in crate::cli) fn if_asked() -> Option<u8> {
    let mut arguments = std::env::args_os().skip(1);
    arguments.next().filter(|flag| flag == FLAG)?;
    let (operation, target) = (arguments.next().unwrap_or_default(), arguments.next().unwrap_or_default());
    let error = attempt(operation.to_str().unwrap_or_default(), &target).err();
    // There is nowhere left to report this failing.
    Some(error.map(|error| writeln!(io::stderr(), "{}", cause(error))).is_some().into())
}

pub(super) fn attempt(operation: &str, target: &OsStr) -> io::Result<()> {
    #[cfg(target_os = "macos")]
    let name = || std::ffi::CString::new(target.as_encoded_bytes());
    match operation {
        "read" => File::open(target).map(drop),
        "write" => File::options().write(true).open(target).map(drop),
        // The launcher may have made it, as a copy of the host's.
        "create" if fs::exists(target).unwrap_or(false) => File::options().write(true).open(target).map(drop),
        "create" => File::create_new(target).and_then(|_| fs::remove_file(target)),
        "mkdir" => fs::create_dir(target).and_then(|()| fs::remove_dir(target)),
        "remove" => fs::remove_file(target),
        "shm-read" => Ok(shm::open(target, shm::OFlags::RDONLY, Mode::empty()).map(drop)?),
        "shm-write" => {
            shm::open(target, shm::OFlags::CREATE | shm::OFlags::EXCL | shm::OFlags::RDWR, Mode::RUSR | Mode::WUSR)?;
            Ok(shm::unlink(target)?)
        }
        "socket" => UnixStream::connect(target).map(drop),
        "port" => TcpStream::connect(format!("{}:{}", Ipv4Addr::LOCALHOST, target.display())).map(drop),
        "loopback" => {
            let server = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
            TcpStream::connect(server.local_addr()?).map(drop)
        }
        // The terminal is its own, so that nothing reaches the user's.
        "type" => {
            let terminal = nix::pty::openpty(None, None)?;
            nix::sys::signal::SigSet::from(nix::sys::signal::SIGHUP).thread_block()?;
            rustix::process::setsid()?;
            rustix::process::ioctl_tiocsctty(&terminal.slave)?;
            trial::type_into(terminal.slave.as_fd())
        }
        "ttyname" => {
            let terminal = nix::pty::openpty(None, None)?;
            Ok(nix::unistd::ttyname(&terminal.slave).map(drop)?)
        }
        "fstat" => Ok(rustix::fs::fstat(io::stderr()).map(drop)?),
        #[cfg(target_os = "macos")]
        "mach-lookup" => trial::mach_lookup(&name()?),
        #[cfg(target_os = "macos")]
        "mach-register" => trial::mach_register(&name()?),
        #[cfg(target_os = "macos")]
        "sysctl-read" => trial::sysctl_read(&name()?),
        _ => Err(io::Error::new(io::ErrorKind::Unsupported, "sbxc has no harmless way to try this here")),
    }
}
