//! Which Unix sockets the command may connect to: its own, and those that the profile names.

use std::os::fd::{AsFd as _, OwnedFd};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, Ordering};

use rustix::fs::{FileType, Mode};
use rustix::io::Errno;

use super::Bare;
use super::sockets::{Address, Kept};
use crate::broker::call::Call;
use crate::broker::files::{Entry, Files, HANDLE, Object};
use crate::broker::outcome::{Made, Stop};
use crate::broker::request::{At, NewEntry};
use crate::sys::{self, lock};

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

enum Name<'a> {
    /// The kernel is to pick one.
    None,
    Abstract(&'a [u8]),
    Path(At),
}

fn parse(address: &Address) -> Result<Name<'_>, Errno> {
    Ok(match address.body(libc::AF_UNIX).filter(|name| name.len() <= NAME_BYTES).ok_or(Errno::INVAL)? {
        [] => Name::None,
        name @ [0, ..] => Name::Abstract(name),
        name => Name::Path(At {
            directory: libc::AT_FDCWD,
            path: name.split(|byte| *byte == 0).next().unwrap_or_default().into(),
        }),
    })
}

fn address(name: &[u8]) -> Address {
    Address([&(libc::AF_UNIX as libc::sa_family_t).to_ne_bytes(), name].concat())
}

impl UnixNames {
    pub(super) fn new() -> Result<Self, Errno> {
        let prefix = format!("\0sbxc-{:016x}", u64::from_ne_bytes(super::random()?)).into();
        Ok(Self { prefix, unnamed: AtomicU32::new(0), files: Mutex::default() })
    }

    /// A name that `getsockname` gave has the prefix already.
    fn own_name(&self, name: &[u8]) -> Address {
        if name.starts_with(&self.prefix) {
            address(name)
        } else if self.prefix.len() + name.len() <= NAME_BYTES {
            address(&[&self.prefix, name].concat())
        } else {
            let digest = std::hash::BuildHasher::hash_one(
                &std::hash::BuildHasherDefault::<std::hash::DefaultHasher>::new(),
                name,
            );
            address(&[&self.prefix, format!("#{digest:x}").as_bytes()].concat())
        }
    }

    pub(super) fn bind(&self, call: &Call<'_>, number: i32, socket: &Kept, to: &Address) -> Result<Made, Stop> {
        let name = match parse(to)? {
            Name::Path(at) if at.last_name().is_none() => {
                return Err(call.lookup().existing(&at, true).err().unwrap_or(Errno::ADDRINUSE).into());
            }
            Name::Path(at) => return call.make(&at, &NewEntry::Socket { socket: number }),
            Name::Abstract(name) => self.own_name(name),
            Name::None => self.own_name(format!("-{}", self.unnamed.fetch_add(1, Ordering::Relaxed)).as_bytes()),
        };
        Ok(sys::bind(socket.fd.as_fd(), &name.0).map(|()| Made::Change)?)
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

    /// The address to connect to in place of `to`. It holds while the handle is open.
    pub(super) fn destination(
        &self,
        bare: &Bare<'_>,
        call: &Call<'_>,
        to: &Address,
    ) -> Result<(Address, Option<OwnedFd>), Errno> {
        let file = match parse(to)? {
            Name::None => return Err(Errno::INVAL),
            Name::Abstract(name) => return Ok((self.own_name(name), None)),
            Name::Path(at) => call.lookup().existing(&at, true)?,
        };
        let path = call.shared.files.path_of(file.fd.as_fd())?.ok_or(Errno::ACCESS)?;
        let (judge, identity) = (&call.shared.access.judge, (file.stat.st_dev, file.stat.st_ino));
        let is_own = || lock(&self.files).iter().any(|own| (own.stat.st_dev, own.stat.st_ino) == identity);
        // Not another of the host's, which the command has moved there.
        let is_granted = || {
            let seen = judge.policy().nodes.get(&path).and_then(|node| node.identity);
            judge.evaluator().verdict(&path).socket.is_some()
                && seen.is_some_and(|it| (it.device, it.inode) == identity)
        };
        if bare.view.original(&path).is_some() || is_own() || is_granted() {
            Ok((address(Files::alias(file.fd.as_fd()).as_bytes()), Some(file.fd)))
        } else if judge.evaluator().shows(&path) {
            Err(if file.kind() == FileType::Socket { Errno::ACCESS } else { Errno::CONNREFUSED })
        } else {
            Err(bare.view.error_for_hidden(&path))
        }
    }
}
