//! The descriptors that an executed init, or bubblewrap, is started with.
//!
//! This program, its loader and its libraries are reached through descriptors, so the init needs nothing from the policy.

use std::ffi::OsStr;
use std::io::{self, Write as _};
use std::os::fd::{AsRawFd as _, OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt as _;

use rustix::fs::{Mode, OFlags};

use super::setup::memory_file;
use crate::launch::child::executed::{INIT_FLAG, InitInput};
use crate::sys;

#[derive(Default)]
pub(super) struct Inherited(pub Vec<OwnedFd>);

impl Inherited {
    pub fn add(&mut self, fd: impl Into<OwnedFd>) -> RawFd {
        let fd = fd.into();
        let number = fd.as_raw_fd();
        self.0.push(fd);
        number
    }

    /// A pipe where that will do, since a file counts against the limit on file size.
    pub fn feed(&mut self, bytes: &[u8]) -> io::Result<RawFd> {
        let (reader, mut writer) = io::pipe()?;
        if rustix::pipe::fcntl_setpipe_size(&writer, bytes.len().max(1)).is_ok_and(|capacity| capacity >= bytes.len()) {
            writer.write_all(bytes)?;
            // A child of another thread may hold the write end, but only until its `exec`.
            return Ok(self.add(reader));
        }
        Ok(self.add(memory_file(bytes)?))
    }

    fn path_to(&mut self, path: &OsStr) -> io::Result<String> {
        let file = rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
        Ok(format!("/proc/self/fd/{}", self.add(file)))
    }

    /// The words that start this program as the init.
    pub fn init_words(&mut self, input: &InitInput) -> io::Result<Vec<String>> {
        let (mut words, mut libraries) = (Vec::new(), Vec::new());
        for (path, is_loader) in sys::shared_objects() {
            let path = self.path_to(OsStr::from_bytes(path.as_bytes()))?;
            if is_loader { words.push(path) } else { libraries.push(path) }
        }
        if !words.is_empty() && !libraries.is_empty() {
            words.extend(["--preload".into(), libraries.join(":")]);
        }
        words.push(self.path_to("/proc/self/exe".as_ref())?);
        words.extend([INIT_FLAG.into(), self.feed(&serde_json::to_vec(input)?)?.to_string()]);
        Ok(words)
    }
}
