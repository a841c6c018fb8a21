//! The pseudo-terminals that the command makes, among those of the host.

use std::os::fd::{AsFd as _, OwnedFd};
use std::sync::Mutex;

use rustix::fs::{FileType, Stat};
use rustix::io::Errno;
use sbxc_compiler::path::AbsPath;

use crate::broker::files::{Files, HANDLE, Object, identity};
use crate::sys::lock;

/// The device numbers of `/dev/ptmx`.
const MULTIPLEXER: (u32, u32) = (5, 2);

/// A handle on each. Its file loses its name when the terminal is closed, and its number goes to the next one.
#[derive(Default)]
pub(in crate::broker) struct Terminals(Mutex<Vec<OwnedFd>>);

fn if_open(handle: &OwnedFd) -> Option<Stat> {
    rustix::fs::fstat(handle).ok().filter(|stat| stat.st_nlink > 0)
}

impl Terminals {
    /// Whether opening it makes a terminal in `/dev/pts`. One in a chroot would give a number that is another's there.
    pub fn is_multiplexer(files: &Files, file: &Object) -> Result<bool, Errno> {
        let device = file.stat.st_rdev;
        Ok(file.kind() == FileType::CharacterDevice
            && (rustix::fs::major(device), rustix::fs::minor(device)) == MULTIPLEXER
            && files
                .path_of(file.fd.as_fd())?
                .is_some_and(|path| matches!(path.bytes(), b"/dev/ptmx" | b"/dev/pts/ptmx")))
    }

    pub fn add(&self, files: &Files, master: &OwnedFd) -> Result<(), Errno> {
        let handle = files.open(&AbsPath::new(rustix::pty::ptsname(master, Vec::new())?.as_bytes()), HANDLE)?;
        let mut handles = lock(&self.0);
        handles.retain(|handle| if_open(handle).is_some());
        handles.push(handle);
        Ok(())
    }

    pub fn contains(&self, file: &Object) -> bool {
        let is_same = |own: Stat| identity(&own) == file.identity();
        file.kind() == FileType::CharacterDevice && lock(&self.0).iter().filter_map(if_open).any(is_same)
    }
}
