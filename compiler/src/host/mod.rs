//! All that the compiler may know about a machine.

mod described;

use std::collections::BTreeMap;
use std::fmt;

pub use described::DescribedHost;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::path::AbsPath;
use crate::text::Bytes;

/// A machine, read-only. No method follows a symlink in the last component of its path.
pub trait Host {
    fn facts(&self) -> &Facts;

    /// `None` when nothing is there.
    fn stat(&self, path: &AbsPath) -> Result<Option<Meta>, HostError>;

    fn read_link(&self, path: &AbsPath) -> Result<Bytes, HostError>;

    /// The entries of a directory in no particular order, if there are at most `limit`.
    fn list(&self, path: &AbsPath, limit: usize) -> Result<Vec<DirEntry>, HostError>;

    /// The contents of a regular file of at most `limit` bytes. Never blocks on a FIFO.
    fn read(&self, path: &AbsPath, limit: usize) -> Result<Vec<u8>, HostError>;

    /// The same, to be read in parts.
    fn open(&self, path: &AbsPath, limit: usize) -> Result<Box<dyn Contents>, HostError> {
        Ok(Box::new(self.read(path, limit)?))
    }

    /// Whether the user can neither make an entry in a directory nor give themselves that right.
    fn is_unwritable(&self, _directory: &AbsPath) -> bool {
        false
    }

    /// The home directory of the account with this name, if there is one.
    fn home_of(&self, _user: &[u8]) -> Option<Bytes> {
        None
    }

    /// Whether every user may read it, and if it is a directory, enter it.
    fn is_public(&self, _path: &AbsPath) -> bool {
        true
    }

    /// The lines that `/etc/passwd` and `/etc/group` lack for the user, who is known to a directory service.
    fn unlisted_account(&self) -> Vec<(AbsPath, Bytes)> {
        Vec::new()
    }

    /// What keeps a launcher here from reading and answering the command's system calls.
    fn broker_obstacle(&self, _has_namespaces: bool) -> Option<Obstacle> {
        None
    }

    /// Where cgroup v2 is mounted, if a launcher here can make a cgroup that has this controller.
    fn cgroup_mounts(&self, _controller: &'static str) -> Result<Vec<AbsPath>, CgroupObstacle> {
        Ok(vec![AbsPath::new("/sys/fs/cgroup")])
    }

    fn mounts(&self) -> Result<&[Mount], HostError>;

    /// The canonical paths of the Unix sockets that are bound now.
    fn sockets(&self) -> Result<Vec<AbsPath>, HostError>;
}

/// A file that stays the same one, whatever takes its name.
pub trait Contents {
    /// In bytes, when it was opened.
    fn size(&self) -> usize;

    /// Fills all of `buffer`.
    fn read_at(&self, offset: usize, buffer: &mut [u8]) -> Result<(), HostError>;
}

impl Contents for Vec<u8> {
    fn size(&self) -> usize {
        self.len()
    }

    fn read_at(&self, offset: usize, buffer: &mut [u8]) -> Result<(), HostError> {
        let part = self.get(offset..).and_then(|rest| rest.get(..buffer.len()));
        part.map(|part| buffer.copy_from_slice(part)).ok_or_else(|| HostError::Other("it is too short".into()))
    }
}

/// Why a run cannot have the broker that its policy needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Obstacle {
    #[error("it needs Landlock, which Linux 5.19 and later have unless it is switched off")]
    NoLandlock,
    #[error("`allow nesting` rules out the Landlock rights that it relies on")]
    Nesting,
    #[error("a writable directory of the host's lies in `/dev`")]
    WritableDev,
    #[error("a sandbox or tracer around sbxc already listens to its system calls")]
    ListenerTaken,
    #[error("this host lets no process read the memory of another")]
    NoMemoryAccess,
    #[error("`/proc` does not show sbxc's own processes")]
    ForeignProc,
}

/// Why a run cannot have a cgroup of its own.
#[derive(Clone, Debug, thiserror::Error)]
pub enum CgroupObstacle {
    #[error("this host has no cgroup v2 with the {0} controller")]
    NoController(&'static str),
    #[error("sbxc runs in the cgroup `{0}`, where it may not make one with the {1} controller")]
    NotDelegated(AbsPath, &'static str),
}

#[derive(Clone, Debug)]
pub struct Facts {
    pub os: Os,
    /// As Rust names it: `x86_64`, `aarch64`.
    pub arch: String,
    /// Absolute, but not canonical.
    pub home: Option<Bytes>,
    /// The launcher's working directory.
    pub cwd: AbsPath,
    pub is_root: bool,
    /// The Landlock ABI, or 0.
    pub landlock: u32,
    /// The launcher's environment.
    pub variables: BTreeMap<Bytes, Bytes>,
}

impl Facts {
    /// A variable that is set and not empty.
    pub fn variable(&self, name: &str) -> Option<&Bytes> {
        self.variables.get(&name.into()).filter(|value| !value.is_empty())
    }

    /// The directory for users' configuration, then the default if that was overridden.
    pub fn config_homes(&self) -> Vec<Vec<u8>> {
        self.homes("XDG_CONFIG_HOME", b"/.config")
    }

    /// The same for sbxc's own state.
    pub fn state_directories(&self) -> impl Iterator<Item = Vec<u8>> + use<> {
        self.homes("XDG_STATE_HOME", b"/.local/state").into_iter().map(|home| [&home, b"/sbxc".as_slice()].concat())
    }

    fn homes(&self, variable: &str, default: &[u8]) -> Vec<Vec<u8>> {
        // The XDG specification says to ignore a relative value.
        let set = self.variable(variable).filter(|value| value.starts_with(b"/"));
        let default = self.home.as_ref().map(|home| [home, default].concat());
        set.map(|value| value.to_vec()).into_iter().chain(default).collect()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Os {
    Linux,
    Macos,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileKind {
    Directory,
    File,
    Symlink,
    Device,
    Socket,
    Fifo,
}

/// Which file a name stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Identity {
    pub device: u64,
    pub inode: u64,
}

#[derive(Clone, Copy, Debug)]
pub struct Meta {
    pub kind: FileKind,
    pub identity: Identity,
    pub links: u64,
    /// Whether some run of sbxc made this to hold a cap, and will remove it.
    pub placeholder: bool,
}

#[derive(Clone, Debug)]
pub struct DirEntry {
    pub name: Bytes,
    pub kind: FileKind,
    pub inode: u64,
}

#[derive(Clone, Debug)]
pub struct Mount {
    pub point: AbsPath,
    /// Equal for two mounts of one file system.
    pub device: String,
    /// The directory of that file system which the mount shows.
    pub root: AbsPath,
    pub automount: bool,
    /// Whether another program or machine serves it, and so may never answer.
    pub remote: bool,
    /// Whether it is of a kind that can take `.ENV` for `.env`.
    pub may_fold_case: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum HostError {
    #[error("it does not exist")]
    Absent,
    #[error("it is larger than the limit of {0}")]
    TooLarge(usize),
    #[error("it is {0}, not a regular file")]
    NotAFile(FileKind),
    #[error("the file system at `{0}` does not answer")]
    Unresponsive(AbsPath),
    #[error("{0}")]
    Other(String),
}

impl fmt::Display for FileKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Directory => "a directory",
            Self::File => "a file",
            Self::Symlink => "a symlink",
            Self::Device => "a device",
            Self::Socket => "a socket",
            Self::Fifo => "a FIFO",
        })
    }
}
