//! Which of the host's processes are the command's: those beneath the init, which adopts all orphans.

use std::io::Read as _;
use std::os::fd::OwnedFd;

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::process::Pid;

use crate::broker::files::{Files, list};
use crate::broker::process::Relations;

/// Ids can be reused while a line of parents is followed, so it could have no end.
const MAX_DEPTH: usize = 4096;

pub(in crate::broker) struct ProcessTree<'a> {
    files: &'a Files,
    /// The parent of the init.
    reaper: u32,
}

fn number(name: &[u8]) -> Option<u32> {
    str::from_utf8(name).ok().filter(|name| name.bytes().all(|byte| byte.is_ascii_digit()))?.parse().ok()
}

impl<'a> ProcessTree<'a> {
    pub fn new(files: &'a Files, reaper: Pid) -> Self {
        Self { files, reaper: reaper.as_raw_pid().unsigned_abs() }
    }

    fn open(&self, path: String, flags: OFlags) -> Result<OwnedFd, Errno> {
        rustix::fs::openat(&self.files.proc, path, flags | OFlags::CLOEXEC, Mode::empty())
    }

    pub fn relations(&self, id: u32) -> Result<Relations, Errno> {
        Relations::read(&self.open(format!("{id}/stat"), OFlags::RDONLY)?)
    }

    /// Whether it is one of the command's. It fails if there is no such process or thread.
    pub fn contains(&self, id: u32) -> Result<bool, Errno> {
        let (mut parent, mut depth) = (self.relations(id)?.parent, 0);
        for _ in 0..MAX_DEPTH {
            if parent == self.reaper || parent == 0 {
                return Ok(parent != 0 && depth > 0);
            }
            (parent, depth) = match self.relations(parent) {
                Ok(above) => (above.parent, depth + 1),
                // It has just ended, and its children have another parent now.
                Err(Errno::NOENT | Errno::SRCH) => (self.relations(id)?.parent, 0),
                Err(errno) => return Err(errno),
            };
        }
        Ok(false)
    }

    /// The same, for the name of a directory in `/proc`. `None` if that is not a number.
    pub fn has_directory(&self, name: &[u8]) -> Option<bool> {
        number(name).map(|id| self.contains(id) == Ok(true))
    }

    /// The numbered entries of a directory of `/proc`. A process that has ended has none.
    fn numbers_in(&self, path: String) -> Result<Vec<u32>, Errno> {
        let names = self.open(path, OFlags::RDONLY | OFlags::DIRECTORY).and_then(list).and_then(Iterator::collect);
        match names {
            Ok::<Vec<_>, _>(names) => Ok(names.iter().filter_map(|(name, _)| number(name)).collect()),
            Err(Errno::NOENT | Errno::SRCH | Errno::ACCESS) => Ok(Vec::new()),
            Err(errno) => Err(errno),
        }
    }

    fn children(&self, id: u32) -> Result<Vec<u32>, Errno> {
        let mut text = Vec::new();
        for thread in self.numbers_in(format!("{id}/task"))? {
            match self.open(format!("{id}/task/{thread}/children"), OFlags::RDONLY) {
                // A thread that ends meanwhile has none.
                Ok(file) => drop(std::fs::File::from(file).read_to_end(&mut text)),
                Err(Errno::NOENT | Errno::SRCH) => {}
                Err(errno) => return Err(errno),
            }
        }
        Ok(text.split(|byte| *byte == b' ').filter_map(number).collect())
    }

    /// It can miss a process that starts or is adopted meanwhile.
    pub fn members(&self) -> Result<Vec<u32>, Errno> {
        let (mut members, mut pending) = (Vec::new(), self.children(self.reaper)?);
        while let Some(id) = pending.pop() {
            let children = self.children(id)?;
            members.extend(&children);
            pending.extend(children);
        }
        Ok(members)
    }

    /// The inode numbers of the sockets that its processes have open.
    pub fn open_sockets(&self) -> Result<Vec<u64>, Errno> {
        let mut inodes = Vec::new();
        for id in self.members()? {
            let inode = |descriptor| {
                let link =
                    rustix::fs::readlinkat(&self.files.proc, format!("{id}/fd/{descriptor}"), Vec::new()).ok()?;
                link.to_str().ok()?.strip_prefix("socket:[")?.strip_suffix(']')?.parse::<u64>().ok()
            };
            inodes.extend(self.numbers_in(format!("{id}/fd"))?.into_iter().filter_map(inode));
        }
        Ok(inodes)
    }
}
