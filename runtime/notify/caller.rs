//! Reading a reported call's arguments out of the process that made it.

use std::cell::Cell;
use std::ffi::{CStr, c_int};
use std::io::IoSliceMut;
use std::sync::Arc;

use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use rustix::io::Errno;
use sbxc_compiler::limits::PATH_BYTES;
use sbxc_compiler::text::Bytes;

/// Every page size is a multiple, so a read that stays within one of these cannot half succeed.
const CHUNK: u64 = 512;

/// A thread that waits in a reported call.
pub(crate) struct Caller {
    pub id: u32,
    is_unreadable: Cell<bool>,
}

impl Caller {
    pub fn new(id: u32) -> Self {
        Self { id, is_unreadable: Cell::new(false) }
    }

    /// Whether the kernel refused the last read of its memory.
    pub fn is_unreadable(&self) -> bool {
        self.is_unreadable.get()
    }

    pub fn read(&self, address: u64, into: &mut [u8]) -> Result<(), Errno> {
        let (id, len) = (nix::unistd::Pid::from_raw(self.id as i32), into.len());
        let read = process_vm_readv(id, &mut [IoSliceMut::new(into)], &[RemoteIoVec { base: address as usize, len }]);
        self.is_unreadable.set(matches!(read, Err(nix::Error::EPERM | nix::Error::ENOSYS)));
        if read == Ok(len) { Ok(()) } else { Err(Errno::FAULT) }
    }

    /// A string that must be shorter than `limit`. The errors are those that the kernel would give.
    pub fn text(&self, mut address: u64, limit: usize) -> Result<Vec<u8>, Errno> {
        let (mut string, mut buffer) = (Vec::new(), [0; CHUNK as usize]);
        while string.len() < limit {
            let chunk = buffer.get_mut((address % CHUNK) as usize..).unwrap_or_default();
            self.read(address, chunk)?;
            if let Ok(end) = CStr::from_bytes_until_nul(chunk) {
                string.extend_from_slice(end.to_bytes());
                return if string.len() < limit { Ok(string) } else { Err(Errno::NAMETOOLONG) };
            }
            string.extend_from_slice(chunk);
            address = address.checked_add(chunk.len() as u64).ok_or(Errno::FAULT)?;
        }
        Err(Errno::NAMETOOLONG)
    }

    /// A path. Like the kernel, it refuses one that is empty or too long.
    pub fn path(&self, address: u64) -> Result<Vec<u8>, Errno> {
        let path = self.text(address, PATH_BYTES)?;
        if path.is_empty() { Err(Errno::NOENT) } else { Ok(path) }
    }

    /// `name` taken from a directory of the caller's, in the sandbox's own spelling.
    pub fn absolute(&self, directory: c_int, name: Vec<u8>) -> Option<Vec<u8>> {
        if name.starts_with(b"/") {
            return Some(name);
        }
        let base = if directory == libc::AT_FDCWD { self.link("cwd") } else { self.link(&format!("fd/{directory}")) };
        base.filter(|base| base.starts_with(b"/")).map(|base| [&base, b"/".as_slice(), &name].concat())
    }

    fn link(&self, name: &str) -> Option<Vec<u8>> {
        rustix::fs::readlink(format!("/proc/{}/{name}", self.id), Vec::new()).ok().map(|link| link.into_bytes())
    }

    /// The name of its executable, if that can be read.
    fn executable(&self) -> Option<Bytes> {
        self.link("exe")?.rsplit(|byte| *byte == b'/').next().map(Bytes::from)
    }

    /// What a warning calls it.
    pub fn name(&self) -> Bytes {
        self.executable().unwrap_or_else(|| "a program".into())
    }

    /// The name of its executable; `None` while its thread is still called `launcher`.
    pub fn program(&self, launcher: &CStr) -> Option<Arc<Bytes>> {
        let title = std::fs::read(format!("/proc/{}/comm", self.id)).ok()?;
        let title = Some(title.trim_ascii_end()).filter(|title| *title != launcher.to_bytes())?;
        Some(Arc::new(self.executable().unwrap_or_else(|| title.into())))
    }
}
