//! This machine, as the compiler sees it.

mod account;
#[cfg(target_os = "linux")]
pub(crate) mod cgroup;
mod contents;
mod interpreter;
#[cfg(target_os = "linux")]
mod listening;
mod open;
pub(crate) mod placeholder;
mod remote;
mod sockets;
mod tables;

use std::ffi::OsStr;
use std::fs;
use std::io;
use std::os::unix::ffi::{OsStrExt as _, OsStringExt as _};
use std::os::unix::fs::{DirEntryExt as _, FileTypeExt as _, MetadataExt as _};
use std::path::Path;
use std::sync::{Mutex, OnceLock};

use sbxc_compiler::diagnostic::{Code, Diagnostic};
use sbxc_compiler::host::{Contents, DirEntry, Facts, FileKind, Host, HostError, Identity, Meta, Mount, Obstacle, Os};
use sbxc_compiler::locate::{Located, Locator, PathError};
use sbxc_compiler::path::AbsPath;
use sbxc_compiler::text::Bytes;

use self::contents::RegularFile;
pub(crate) use self::contents::{read_bounded, read_regular};
#[cfg(any(target_os = "linux", feature = "cli"))]
pub(crate) use self::interpreter::interpreter;
pub(crate) use self::open::{open_canonical, open_parent};
use self::placeholder::is_placeholder;
use self::remote::RemoteMounts;
use self::tables::TableWatch;
use crate::sys::OsError;

pub(crate) const OS: Os = if cfg!(target_os = "macos") { Os::Macos } else { Os::Linux };

pub(crate) struct Machine {
    facts: Facts,
    mounts: OnceLock<Result<Vec<Mount>, HostError>>,
    remote: OnceLock<RemoteMounts>,
    /// Older than the table, if it is to be passed on.
    watch: Mutex<Option<TableWatch>>,
    /// The remote mounts that an earlier look found, for as long as the table stays as it is.
    earlier: Option<(TableWatch, Vec<Mount>)>,
    /// For a broker without namespaces. A launch asks more than once, and relies on one answer.
    #[cfg_attr(not(target_os = "linux"), expect(dead_code, reason = "only Linux has the broker"))]
    bare_obstacle: OnceLock<Option<Obstacle>>,
}

pub(crate) fn os_path(path: &AbsPath) -> &Path {
    Path::new(OsStr::from_bytes(path.bytes()))
}

pub(crate) fn bytes(text: impl AsRef<OsStr>) -> Bytes {
    text.as_ref().as_bytes().into()
}

/// Where this user's journals and the channels of their runs lie.
pub(crate) fn state_directory(facts: &Facts) -> Option<std::path::PathBuf> {
    facts.state_directories().next().map(|path| std::ffi::OsString::from_vec(path).into())
}

/// An error without std's `(os error N)`.
pub(crate) fn cause(error: impl Into<io::Error>) -> String {
    let error = OsError::from(error);
    let hint = if error.0.raw_os_error() == Some(libc::EMFILE) { " for `ulimit -n`" } else { "" };
    format!("{error}{hint}")
}

impl Machine {
    /// `os` says which `when` blocks apply; the paths are this machine's either way.
    pub fn new(os: Os) -> Result<Self, Diagnostic> {
        let cwd = std::env::current_dir().map_err(|error| {
            let message = format!("cannot tell the working directory: {}", cause(error));
            Diagnostic::new(Code::BadDirectory, message).help("change to a directory that exists")
        })?;
        let variables = std::env::vars_os().map(|(name, value)| (Bytes(name.into_vec()), Bytes(value.into_vec())));
        let mut facts = Facts {
            os,
            arch: std::env::consts::ARCH.into(),
            home: None,
            cwd: AbsPath::new(&*bytes(cwd)),
            is_root: rustix::process::geteuid().is_root(),
            landlock: crate::sys::landlock_abi(),
            variables: variables.collect(),
        };
        facts.home = match facts.variable("HOME") {
            Some(home) => Some(Bytes(facts.cwd.spell(home))),
            None => nix::unistd::User::from_uid(nix::unistd::geteuid()).ok().flatten().map(|user| bytes(user.dir)),
        };
        let pretended = facts.variable("SBXC_LANDLOCK_ABI").and_then(|abi| abi.to_string().parse().ok());
        facts.landlock = facts.landlock.min(pretended.unwrap_or(u32::MAX));
        Ok(Self {
            facts,
            mounts: OnceLock::new(),
            remote: OnceLock::new(),
            watch: Mutex::default(),
            earlier: None,
            bare_obstacle: OnceLock::new(),
        })
    }

    /// The same launcher, looking at the machine afresh.
    pub fn refreshed(&self, os: Os) -> Self {
        Self {
            facts: Facts { os, ..self.facts.clone() },
            mounts: OnceLock::new(),
            remote: OnceLock::new(),
            watch: Mutex::default(),
            earlier: None,
            bare_obstacle: OnceLock::new(),
        }
    }

    /// The same, for a launch that will call [`Self::later`].
    pub fn refreshed_for_launch(&self) -> Self {
        Self { watch: TableWatch::start().into(), ..self.refreshed(OS) }
    }

    /// For a look after the run. It need not read the table of mounts again only to avoid the dead ones.
    pub fn later(&self) -> Self {
        let remote = self.mounts().ok().map(|all| all.iter().filter(|mount| mount.remote).cloned().collect());
        Self { earlier: crate::sys::lock(&self.watch).take().zip(remote), ..self.refreshed(OS) }
    }

    /// For reading the machine's ceiling, in which no name may mean a profile of the user's.
    pub fn without_user_profiles(&self) -> Self {
        let mut this = self.refreshed(self.facts.os);
        this.facts.variables.insert("XDG_CONFIG_HOME".into(), sbxc_compiler::load::SYSTEM_CONFIG_HOME.into());
        this
    }

    /// Where an absolute path leads now. On Linux, one with no symlink on the way takes a single lookup.
    pub fn locate(&self, spelled: &[u8]) -> Result<Located, PathError> {
        #[cfg(target_os = "linux")]
        if let Some(found) = self.locate_plain(spelled) {
            return Ok(found);
        }
        Locator::new(self).locate(spelled)
    }

    #[cfg(target_os = "linux")]
    fn locate_plain(&self, spelled: &[u8]) -> Option<Located> {
        use sbxc_compiler::locate::{End, check_size};
        let path = AbsPath::new(spelled);
        let is_plain = check_size(spelled).is_ok()
            && !spelled.split(|byte| *byte == b'/').any(|name| name == b"..")
            && !self.remote_mounts().lie_above(&path);
        // No answer about the host's file depends on whether it is there.
        let found = is_plain.then(|| open_canonical(&path, rustix::fs::OFlags::PATH))?;
        matches!(found, Ok(_) | Err(rustix::io::Errno::NOENT)).then(|| Located { route: path.into(), end: End::Absent })
    }

    /// Only Linux has a table of mounts, and there the compiler refuses to go on without it.
    fn remote_mounts(&self) -> &RemoteMounts {
        self.remote.get_or_init(|| match &self.earlier {
            Some((watch, remote)) if watch.is_unchanged() => RemoteMounts::new(remote, &self.facts),
            _ => RemoteMounts::new(self.mounts().unwrap_or_default(), &self.facts),
        })
    }
}

fn host_error(error: io::Error) -> HostError {
    match error.kind() {
        io::ErrorKind::NotFound => HostError::Absent,
        io::ErrorKind::NotADirectory => HostError::NotAFile(FileKind::File),
        _ => HostError::Other(cause(error)),
    }
}

fn kind(file_type: fs::FileType) -> FileKind {
    match file_type {
        _ if file_type.is_file() => FileKind::File,
        _ if file_type.is_dir() => FileKind::Directory,
        _ if file_type.is_symlink() => FileKind::Symlink,
        _ if file_type.is_socket() => FileKind::Socket,
        _ if file_type.is_fifo() => FileKind::Fifo,
        _ => FileKind::Device,
    }
}

pub(crate) fn identity(metadata: &fs::Metadata) -> Identity {
    Identity { device: metadata.dev(), inode: metadata.ino() }
}

impl Host for Machine {
    fn facts(&self) -> &Facts {
        &self.facts
    }

    fn stat(&self, path: &AbsPath) -> Result<Option<Meta>, HostError> {
        self.remote_mounts().check(path)?;
        let metadata = match fs::symlink_metadata(os_path(path)) {
            Ok(metadata) => metadata,
            // A name that is too long for the file system names nothing.
            Err(error) if matches!(error.raw_os_error(), Some(libc::ENOENT | libc::ENOTDIR | libc::ENAMETOOLONG)) => {
                return Ok(None);
            }
            Err(error) => return Err(host_error(error)),
        };
        let (kind, placeholder) = (kind(metadata.file_type()), is_placeholder(&metadata));
        Ok(Some(Meta { kind, identity: identity(&metadata), links: metadata.nlink(), placeholder }))
    }

    fn read_link(&self, path: &AbsPath) -> Result<Bytes, HostError> {
        fs::read_link(os_path(path)).map(bytes).map_err(host_error)
    }

    fn list(&self, path: &AbsPath, limit: usize) -> Result<Vec<DirEntry>, HostError> {
        self.remote_mounts().check(path)?;
        let mut entries = Vec::new();
        for entry in fs::read_dir(os_path(path)).map_err(host_error)? {
            let entry = entry.map_err(host_error)?;
            if entries.len() == limit {
                return Err(HostError::TooLarge(limit));
            }
            // The type comes with the listing, so a dead mount is not disturbed.
            match entry.file_type().map_err(host_error) {
                Ok(found) => entries.push(DirEntry {
                    name: Bytes(entry.file_name().into_vec()),
                    kind: kind(found),
                    inode: entry.ino(),
                }),
                Err(HostError::Absent) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(entries)
    }

    fn read(&self, path: &AbsPath, limit: usize) -> Result<Vec<u8>, HostError> {
        read_regular(contents::open(path)?, limit)
    }

    fn open(&self, path: &AbsPath, limit: usize) -> Result<Box<dyn Contents>, HostError> {
        Ok(Box::new(RegularFile::new(contents::open(path)?, limit)?))
    }

    fn is_unwritable(&self, directory: &AbsPath) -> bool {
        use rustix::fs::{Access, AtFlags, CWD};
        // A wrong "no" only means that the placeholder is tried. The owner could `chmod` the directory.
        let is_others = |found: fs::Metadata| found.uid() != rustix::process::geteuid().as_raw();
        match rustix::fs::accessat(CWD, os_path(directory), Access::WRITE_OK, AtFlags::EACCESS) {
            Err(rustix::io::Errno::ROFS) => true,
            Err(rustix::io::Errno::ACCESS) => fs::symlink_metadata(os_path(directory)).is_ok_and(is_others),
            _ => false,
        }
    }

    fn home_of(&self, user: &[u8]) -> Option<Bytes> {
        nix::unistd::User::from_name(std::str::from_utf8(user).ok()?).ok().flatten().map(|user| bytes(user.dir))
    }

    fn is_public(&self, path: &AbsPath) -> bool {
        let needed = |found: &fs::Metadata| if found.is_dir() { 0o005 } else { 0o004 };
        fs::symlink_metadata(os_path(path)).is_ok_and(|found| found.mode() & needed(&found) == needed(&found))
    }

    /// On macOS the command may ask the directory service itself.
    fn unlisted_account(&self) -> Vec<(AbsPath, Bytes)> {
        if self.facts.os == Os::Linux { account::unlisted() } else { Vec::new() }
    }

    #[cfg(target_os = "linux")]
    fn broker_obstacle(&self, has_namespaces: bool) -> Option<Obstacle> {
        if has_namespaces {
            listening::obstacle(true)
        } else {
            *self.bare_obstacle.get_or_init(|| listening::obstacle(false))
        }
    }

    #[cfg(target_os = "linux")]
    fn cgroup_mounts(&self, controller: &'static str) -> Result<Vec<AbsPath>, sbxc_compiler::host::CgroupObstacle> {
        cgroup::Delegation::find(&[controller]).map(|found| found.mounts)
    }

    fn mounts(&self) -> Result<&[Mount], HostError> {
        self.mounts.get_or_init(tables::mounts).as_deref().map_err(Clone::clone)
    }

    fn sockets(&self) -> Result<Vec<AbsPath>, HostError> {
        sockets::find(self.mounts()?)
    }
}

/// The path of the regular file that a descriptor is open on.
pub(crate) fn file_behind(fd: std::os::fd::BorrowedFd<'_>) -> Option<AbsPath> {
    rustix::fs::fstat(fd).ok().filter(|found| rustix::fs::FileType::from_raw_mode(found.st_mode).is_file())?;
    #[cfg(target_os = "linux")]
    let path = rustix::fs::readlink(format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(&fd)), Vec::new());
    #[cfg(not(target_os = "linux"))]
    let path = rustix::fs::getpath(fd);
    path.ok().map(|path| AbsPath::new(path.as_bytes()))
}
