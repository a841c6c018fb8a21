//! What the policy lets the command do with a file that the broker has in hand.

use std::os::fd::{AsFd as _, BorrowedFd, OwnedFd};
use std::sync::Mutex;

use rustix::fs::{AtFlags, MemfdFlags, OFlags, StatxAttributes, StatxFlags, UTIME_NOW};
use rustix::io::Errno;
use sbxc_compiler::backend::broker::{BrokerPlan, Judge};
use sbxc_compiler::backend::landlock::{Ruleset, rights};
use sbxc_compiler::eval::{Backing, View};
use sbxc_compiler::ir::{self, Policy};
use sbxc_compiler::path::{AbsPath, components};

use super::bare::Bare;
use super::files::{Files, HANDLE, Object, identity, is_in_proc, without_deleted_suffix};
use super::layers::Layers;
use super::outcome::{Reason, Stop};
use super::process::Process;
use super::request::Attribute;
use crate::sys::lock;

/// The files of the init in `/proc` that the command could read by itself.
const PUBLIC_OF_INIT: [&[u8]; 7] = [b"cgroup", b"cmdline", b"comm", b"mountinfo", b"stat", b"statm", b"status"];

/// Whether a path that the command may change is the host's, or lies in a scratch directory.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Place {
    Host,
    Scratch,
}

/// A standard stream. The command may use its file again as it was given it, wherever that lies.
pub(super) struct Stream {
    identity: (u64, u64),
    mode: OFlags,
}

impl Stream {
    pub fn of(stream: BorrowedFd<'_>) -> Result<Self, Errno> {
        let stat = rustix::fs::fstat(stream)?;
        Ok(Self { identity: identity(&stat), mode: rustix::fs::fcntl_getfl(stream)? & OFlags::ACCMODE })
    }
}

pub(super) struct Access<'a> {
    /// For the policy of the launch.
    judge: Judge<'a>,
    layers: &'a Layers,
    plan: &'a BrokerPlan,
    pub files: &'a Files,
    pub bare: Option<&'a Bare<'a>>,
    /// The scratch directories in which Landlock lets the command do everything.
    unbrokered: Vec<&'a AbsPath>,
    streams: Vec<Stream>,
    /// The devices that are known to be the sandbox's own. The descriptor keeps each number from being reused.
    private: Mutex<Vec<(u64, OwnedFd)>>,
}

impl<'a> Access<'a> {
    pub fn new(
        policy: &'a Policy,
        plan: &'a BrokerPlan,
        landlock: &'a Ruleset,
        files: &'a Files,
        bare: Option<&'a Bare<'a>>,
        streams: Vec<Stream>,
        layers: &'a Layers,
    ) -> Self {
        let unbrokered = landlock
            .paths
            .iter()
            .filter(|rule| rule.rights == rights::WRITE && bare.is_none())
            .map(|rule| &rule.path)
            .collect();
        Self {
            judge: Judge::new(policy, plan),
            layers,
            plan,
            files,
            bare,
            unbrokered,
            streams,
            private: Mutex::default(),
        }
    }

    pub fn policy(&self) -> &'a Policy {
        self.judge.policy()
    }

    /// The judge of the last tree granted during the run that holds the path, or else that of the launch.
    pub fn judge(&self, path: &AbsPath) -> &Judge<'_> {
        self.layers.judge(path).unwrap_or(&self.judge)
    }

    /// Whether a person has granted a tree that holds the path.
    pub fn was_granted(&self, path: &AbsPath) -> bool {
        self.layers.judge(path).is_some()
    }

    /// Whether it is a private directory in which a granted tree is mounted, or may be.
    pub fn may_hold_a_grant(&self, path: &AbsPath) -> bool {
        let is_private = |judge: &Judge<'_>, path| judge.view(path, sbxc_compiler::ir::Access::Write) == View::SCRATCH;
        let mut asks = self.policy().asks.iter().map(|ask| &ask.route.path);
        asks.any(|ask| ask.overlaps(path) && is_private(&self.judge, ask)) && is_private(self.judge(path), path)
    }

    /// Whether the kernel would make a change at this path by itself.
    pub fn is_unbrokered(&self, path: &AbsPath) -> bool {
        self.unbrokered.iter().any(|scratch| path.is_within(scratch))
    }

    /// Whether `path` may be changed. `near` is its file, or its directory.
    pub fn changeable(&self, path: &AbsPath, near: BorrowedFd<'_>) -> Result<Place, Stop> {
        if let Some(bare) = self.bare
            && let Some(original) = bare.view.original(path)
        {
            return if bare.view.is_changeable(&original) { Ok(Place::Scratch) } else { Err(Stop::NotOurs) };
        }
        match self.judge(path).view(path, ir::Access::Write) {
            View::WRITE => Ok(Place::Host),
            // When the host removes the mount point, the path is the host's again.
            View::SCRATCH if self.is_private(path, rustix::fs::fstat(near)?.st_dev)? => Ok(Place::Scratch),
            _ => Err(self
                .judge(path)
                .restriction(path)
                .map_or(Stop::NotOurs, |rule| Stop::refused(path, Reason::Covered(rule)))),
        }
    }

    /// The same, for a file that exists.
    pub fn changeable_object(&self, path: &AbsPath, object: &Object) -> Result<Place, Stop> {
        if is_in_proc(object)? {
            return Err(Stop::NotOurs);
        }
        if let Some(former) = without_deleted_suffix(path) {
            self.changeable(&former, object.fd.as_fd())?;
        }
        self.changeable(path, object.fd.as_fd())
    }

    /// Whether a file that no grant makes writable is the command's all the same, as its terminal is.
    pub fn is_commands_own(&self, path: &AbsPath, object: &Object) -> bool {
        self.is_stream(object, OFlags::RDONLY)
            || matches!(self.judge(path).view(path, ir::Access::None).backing, Backing::System | Backing::Device)
    }

    /// The same, for its mode and the like. Without mounts, the devices are the host's own.
    pub fn has_own_attributes(&self, path: &AbsPath, object: &Object, attribute: &Attribute) -> bool {
        let Some(bare) = self.bare else { return self.is_commands_own(path, object) };
        let is_touch = matches!(attribute, Attribute::Times(times) if times.last_modification.tv_nsec == UTIME_NOW);
        bare.terminals.contains(object)
            || (is_touch && (Bare::is_basic_device(path) || self.is_stream(object, OFlags::RDONLY)))
    }

    /// Whether it is a standard stream whose access mode is other than `only`.
    fn is_stream(&self, object: &Object, only: OFlags) -> bool {
        self.streams.iter().any(|stream| stream.identity == object.identity() && stream.mode != only)
    }

    pub fn is_readable(&self, object: &Object, reader: &Process<'_>) -> Result<bool, Errno> {
        let Some(path) = self.files.path_of(object.fd.as_fd())? else { return Ok(true) };
        if is_in_proc(object)? {
            let is_public = match self.bare {
                Some(bare) => bare.shows_in_proc(&path, object, reader)?,
                None => is_public_in_proc(&path, reader)?,
            };
            return Ok(is_public && self.files.is_in_own_proc(object)?);
        }
        let is_shown = |path: &AbsPath| {
            let view = self.judge(path).view(path, ir::Access::Read);
            match self.bare {
                Some(bare) => matches!(view.backing, Backing::Host | Backing::Device) || bare.shows(path, object),
                None => view == View::SYSTEM || view.on_host() > ir::Access::None,
            }
        };
        Ok((is_shown(&path) && without_deleted_suffix(&path).as_ref().is_none_or(is_shown))
            || self.is_stream(object, OFlags::WRONLY)
            || self.is_private(&path, object.stat.st_dev)?
            || is_in_memory(object)?)
    }

    /// Whether `device`, on which `path` lies, is a tmpfs that the sandbox mounted.
    fn is_private(&self, path: &AbsPath, device: u64) -> Result<bool, Errno> {
        if lock(&self.private).iter().any(|(known, _)| *known == device) {
            return Ok(true);
        }
        for root in self.plan.private.iter().filter(|root| path.is_within(root)) {
            let Ok(mount) = self.files.open(root, HANDLE).and_then(Object::new) else { continue };
            let attributes =
                rustix::fs::statx(&mount.fd, c"", AtFlags::EMPTY_PATH, StatxFlags::empty())?.stx_attributes;
            if mount.stat.st_dev == device
                && attributes.contains(StatxAttributes::MOUNT_ROOT)
                && rustix::fs::fstatfs(&mount.fd)?.f_type == libc::TMPFS_MAGIC
            {
                lock(&self.private).push((device, mount.fd));
                return Ok(true);
            }
        }
        Ok(false)
    }
}

/// The broker owns the sandbox's namespaces and is outside them, so `/proc` would show it more than the command.
fn is_public_in_proc(path: &AbsPath, reader: &Process<'_>) -> Result<bool, Errno> {
    Ok(match components(path.bytes()).nth(1) {
        Some(b"1") => PUBLIC_OF_INIT.contains(&path.name()) || matches!(path.name(), b"1" | b"task"),
        Some(process) if path.name() == b"mem" => {
            process == reader.status()?.number("NStgid", 10)?.to_string().as_bytes()
        }
        _ => true,
    })
}

/// Whether it comes from `memfd_create`.
fn is_in_memory(object: &Object) -> Result<bool, Errno> {
    Ok(object.stat.st_nlink == 0
        && rustix::fs::fstat(rustix::fs::memfd_create(c"sbxc", MemfdFlags::CLOEXEC)?)?.st_dev == object.stat.st_dev)
}
