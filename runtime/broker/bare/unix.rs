//! The names of the command's own Unix sockets.

use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, Ordering};

use rustix::fs::Mode;
use rustix::io::Errno;

use super::sockets::Address;
use crate::broker::files::{Entry, HANDLE, Object};
use crate::broker::request::At;
use crate::sys::lock;

/// The size of `sun_path`.
pub(in crate::broker) const NAME_BYTES: usize = 108;
/// The most sockets that the command can have among the host's files. Each takes one of the launcher's descriptors.
const MAX_FILES: usize = 256;

pub(in crate::broker) struct UnixNames {
    /// Every abstract name of the command's is put after it, so none is a name of the host's.
    prefix: Vec<u8>,
    unnamed: AtomicU32,
    /// The files that it has bound outside its private directory. Holding one keeps its number from being reused.
    files: Mutex<Vec<Object>>,
}

pub(in crate::broker) enum Name<'a> {
    /// The kernel is to pick one.
    None,
    Abstract(&'a [u8]),
    Path(At),
}

impl Address {
    pub fn unix_name(&self) -> Result<Name<'_>, Errno> {
        Ok(match self.body(libc::AF_UNIX).filter(|name| name.len() <= NAME_BYTES).ok_or(Errno::INVAL)? {
            [] => Name::None,
            name @ [0, ..] => Name::Abstract(name),
            name => Name::Path(At {
                directory: libc::AT_FDCWD,
                path: name.split(|byte| *byte == 0).next().unwrap_or_default().into(),
            }),
        })
    }

    pub fn unix(name: &[u8]) -> Self {
        Self([&(libc::AF_UNIX as libc::sa_family_t).to_ne_bytes(), name].concat())
    }
}

impl UnixNames {
    pub(super) fn new() -> Result<Self, Errno> {
        let prefix = format!("\0sbxc-{:016x}", u64::from_ne_bytes(super::random()?)).into();
        Ok(Self { prefix, unnamed: AtomicU32::new(0), files: Mutex::default() })
    }

    /// A name that `getsockname` gave has the prefix already.
    pub fn own_name(&self, name: &[u8]) -> Address {
        if name.starts_with(&self.prefix) {
            Address::unix(name)
        } else if self.prefix.len() + name.len() <= NAME_BYTES {
            Address::unix(&[&self.prefix, name].concat())
        } else {
            let digest = std::hash::BuildHasher::hash_one(
                &std::hash::BuildHasherDefault::<std::hash::DefaultHasher>::new(),
                name,
            );
            Address::unix(&[&self.prefix, format!("#{digest:x}").as_bytes()].concat())
        }
    }

    /// Call it once a socket is bound there, and while the entry is still claimed.
    pub fn add(&self, entry: &Entry) -> Result<(), Errno> {
        let file = Object::new(rustix::fs::openat(&entry.parent, &*entry.name, HANDLE, Mode::empty())?)?;
        let mut files = lock(&self.files);
        files.retain(|file| rustix::fs::fstat(&file.fd).is_ok_and(|stat| stat.st_nlink > 0));
        // The oldest can then no longer be connected to.
        if files.len() >= MAX_FILES {
            files.remove(0);
        }
        files.push(file);
        Ok(())
    }

    /// For a socket that is bound to no name.
    pub fn fresh_name(&self) -> Address {
        self.own_name(format!("-{}", self.unnamed.fetch_add(1, Ordering::Relaxed)).as_bytes())
    }

    /// Whether the command bound this file.
    pub fn contains(&self, file: &Object) -> bool {
        lock(&self.files).iter().any(|own| own.identity() == file.identity())
    }
}
