//! The kernel's mount table: what a series of calls leaves at each witness.

use std::fmt;

use super::Mismatch;
use super::witness::{Id, Witnesses};
use crate::host::FileKind;
use crate::ir::Access;
use crate::path::AbsPath;

/// What either Linux target asks of the kernel. The root starts as an empty, writable tmpfs.
pub(super) struct MountSetup<'a> {
    pub calls: Vec<MountCall<'a>>,
    pub host_network: bool,
    pub workdir: AbsPath,
    /// What the writable tmpfs mounts hold together, if each has a size.
    pub scratch_bytes: Option<u64>,
}

pub(super) struct MountCall<'a> {
    pub operation: MountOperation<'a>,
    pub path: AbsPath,
    pub creation: Creation,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum MountOperation<'a> {
    /// Of the host's own file at that path. An optional one is skipped if that is absent.
    Bind {
        writable: bool,
        optional: bool,
        directory: Option<bool>,
    },
    Device,
    /// Of the host's file at another path, read-only.
    Connector {
        source: &'a [u8],
    },
    /// `/dev/null`, read-only and without device access.
    Null,
    Tmpfs {
        mode: u32,
    },
    ReadOnly,
    Directory {
        mode: u32,
    },
    Symlink {
        target: &'a [u8],
    },
    Copy {
        input: usize,
    },
    PinLink,
    Proc,
    Dev,
}

/// Whether the mount point is made first.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Creation {
    Always,
    Never,
    /// With its parents, as bubblewrap does.
    AsNeeded,
}

/// What the host has at a witness once it is prepared.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum OnHost {
    Absent,
    Is(FileKind),
    /// No rule leads there, so the compiler did not look.
    Unknown,
}

/// What the command finds at a path.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Found<'a> {
    /// The host's own file.
    Host(Access),
    Device,
    Connector(&'a [u8]),
    Null,
    /// A directory that sbxc makes.
    Directory {
        mode: u32,
        writable: bool,
    },
    Link(&'a [u8]),
    /// `bare` if the host's file would show, were the copy left out.
    Copy {
        input: usize,
        bare: bool,
    },
    Proc {
        writable: bool,
    },
    Absent(CreateTarget),
}

/// Where a file would end up, if the command created it.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum CreateTarget {
    Nowhere,
    Private,
    Host,
}

#[derive(Clone, Copy, Default)]
struct Slot<'a> {
    /// The latest mount here. It shows unless a later one stands above it.
    mount: Option<usize>,
    /// What was created here, and in which mount.
    made: Option<(usize, Found<'a>)>,
    /// Whether the host's file has been a mount point. It stays busy when that mount is covered.
    busy: bool,
}

/// What is at a path, and the mount that it belongs to.
#[derive(Clone, Copy)]
pub(super) struct Lookup<'a> {
    pub found: Found<'a>,
    mount: usize,
    pub is_mount_point: bool,
    pub is_directory: bool,
    /// Whether every directory above it can be passed through.
    pub reachable: bool,
    /// The widest of the host's own directories above it.
    pub beneath: Access,
}

pub(super) struct Table<'a> {
    pub witnesses: &'a Witnesses,
    host: &'a [OnHost],
    /// The root of each mount, in order.
    mounts: Vec<Found<'a>>,
    slots: Vec<Slot<'a>>,
    /// The mount that holds the minimal `/dev`.
    dev: Option<usize>,
}

impl<'a> Table<'a> {
    pub fn new(witnesses: &'a Witnesses, host: &'a [OnHost]) -> Self {
        let mounts = vec![Found::Directory { mode: 0o755, writable: true }];
        Self { witnesses, host, mounts, slots: vec![Slot::default(); witnesses.len()], dev: None }
    }

    pub fn on_host(&self, id: Id) -> OnHost {
        self.host.get(id).copied().unwrap_or(OnHost::Unknown)
    }

    pub fn is_busy(&self, id: Id) -> bool {
        self.slots.get(id).is_some_and(|slot| slot.busy)
    }

    pub fn is_minimal_dev(&self, lookup: &Lookup<'_>) -> bool {
        lookup.is_mount_point && self.dev == Some(lookup.mount)
    }

    /// What is at every witness.
    pub fn lookups(&self) -> Vec<Lookup<'a>> {
        let mut lookups: Vec<Lookup<'a>> = Vec::with_capacity(self.slots.len());
        for id in 0..self.slots.len() {
            let above = self.witnesses.parent(id).and_then(|parent| lookups.get(parent)).copied();
            lookups.push(self.descend(above, id));
        }
        lookups
    }

    fn look(&self, id: Id) -> Lookup<'a> {
        self.descend(self.witnesses.parent(id).map(|parent| self.look(parent)), id)
    }

    fn descend(&self, above: Option<Lookup<'a>>, id: Id) -> Lookup<'a> {
        let slot = self.slots.get(id).copied().unwrap_or_default();
        let own = match above {
            Some(above) => slot.mount.filter(|mount| *mount > above.mount),
            None => slot.mount.or(Some(0)),
        };
        let found = match (own.and_then(|mount| self.mounts.get(mount)), above) {
            (Some(root), _) => *root,
            (None, None) => Found::Absent(CreateTarget::Nowhere),
            (None, Some(above)) => match (above.other_child(), slot.made.filter(|(mount, _)| *mount == above.mount)) {
                (Found::Absent(target), Some((_, Found::Directory { mode, .. }))) => {
                    Found::Directory { mode, writable: target == CreateTarget::Private }
                }
                (_, Some((_, made))) => made,
                (Found::Host(access), None) if self.on_host(id) == OnHost::Absent => {
                    Found::Absent(if access == Access::Write { CreateTarget::Host } else { CreateTarget::Nowhere })
                }
                (inherited, None) => inherited,
            },
        };
        let is_directory = match found {
            Found::Host(_) => matches!(self.on_host(id), OnHost::Is(FileKind::Directory) | OnHost::Unknown),
            Found::Directory { .. } | Found::Proc { .. } => true,
            Found::Device
            | Found::Connector(_)
            | Found::Null
            | Found::Link(_)
            | Found::Copy { .. }
            | Found::Absent(_) => false,
        };
        Lookup {
            found,
            mount: own.or(above.map(|above| above.mount)).unwrap_or(0),
            is_mount_point: own.is_some(),
            is_directory,
            reachable: above.is_none_or(|above| above.is_passable()),
            beneath: above.map_or(Access::None, |above| match above.other_child() {
                Found::Host(access) => above.beneath.max(access),
                _ => above.beneath,
            }),
        }
    }

    /// Makes one call. The error says why the kernel would refuse it, or why it would harm the host.
    pub fn apply(&mut self, id: Id, call: &MountCall<'a>) -> Result<(), Mismatch> {
        let mismatch = |cause| Mismatch(format!("at `{}` {cause}", call.path));
        let is_directory = |kind| kind == FileKind::Directory;
        let (root, directory) = match (call.operation, self.on_host(id)) {
            (MountOperation::ReadOnly, _) => return self.remount(id).map_err(mismatch),
            (MountOperation::Directory { mode }, _) => {
                return self.make(id, Found::Directory { mode, writable: true }, call.creation).map_err(mismatch);
            }
            (MountOperation::Symlink { target }, _) => {
                return self.make(id, Found::Link(target), call.creation).map_err(mismatch);
            }
            (MountOperation::Bind { optional: true, .. }, OnHost::Absent) => return Ok(()),
            (MountOperation::Bind { optional: true, writable, directory }, OnHost::Unknown) => {
                (live(writable), directory)
            }
            (MountOperation::Bind { writable, directory, .. }, OnHost::Is(kind))
                if kind != FileKind::Symlink && directory.is_none_or(|claim| claim == is_directory(kind)) =>
            {
                (live(writable), Some(is_directory(kind)))
            }
            (MountOperation::Device, OnHost::Is(FileKind::Device)) => (Found::Device, Some(false)),
            (MountOperation::PinLink, OnHost::Is(FileKind::Symlink)) => (live(false), Some(false)),
            (MountOperation::Bind { .. } | MountOperation::Device | MountOperation::PinLink, _) => {
                return Err(mismatch("something is mounted that the host does not have"));
            }
            (MountOperation::Connector { source }, _) => (Found::Connector(source), Some(false)),
            (MountOperation::Null, _) => (Found::Null, Some(false)),
            (MountOperation::Tmpfs { mode }, _) => (Found::Directory { mode, writable: true }, Some(true)),
            (MountOperation::Dev, _) => (Found::Directory { mode: 0o755, writable: true }, Some(true)),
            (MountOperation::Proc, _) => (Found::Proc { writable: true }, Some(true)),

            (MountOperation::Copy { input }, _) => (
                Found::Copy { input, bare: matches!(self.look(id).found, Found::Host(_) | Found::Device) },
                Some(false),
            ),
        };
        self.mount(id, call, root, directory).map_err(mismatch)
    }

    fn mount(
        &mut self,
        id: Id,
        call: &MountCall<'a>,
        root: Found<'a>,
        directory: Option<bool>,
    ) -> Result<(), &'static str> {
        let point = self.look(id);
        let on_host = matches!(point.found, Found::Host(_));
        let is_link =
            matches!(point.found, Found::Link(_)) || (on_host && self.on_host(id) == OnHost::Is(FileKind::Symlink));
        match (point.found, call.creation) {
            (Found::Absent(_), Creation::Never) => return Err("the mount point is missing"),
            (Found::Absent(_), _) | (_, Creation::Always) => self.make(id, Found::Null, call.creation)?,
            _ if is_link != (call.operation == MountOperation::PinLink) => {
                return Err("a mount would follow a symlink");
            }
            _ if on_host && self.on_host(id) == OnHost::Unknown => return Err("the mount point may be missing"),
            _ if directory.is_some_and(|directory| directory != point.is_directory) => {
                return Err("a file and a directory are mounted on each other");
            }
            _ => {}
        }
        if call.operation == MountOperation::Dev {
            self.dev = Some(self.mounts.len());
        }
        if let Some(slot) = self.slots.get_mut(id) {
            slot.mount = Some(self.mounts.len());
            slot.busy |= on_host;
        }
        self.mounts.push(root);
        Ok(())
    }

    fn make(&mut self, id: Id, made: Found<'a>, creation: Creation) -> Result<(), &'static str> {
        let parent = self.witnesses.parent(id).ok_or("the root is created")?;
        let mut above = self.look(parent);
        if creation == Creation::AsNeeded && matches!(above.found, Found::Absent(_)) {
            self.make(parent, Found::Directory { mode: 0o755, writable: true }, creation)?;
            above = self.look(parent);
        }
        match (above.found, self.descend(Some(above), id).found) {
            (Found::Directory { writable: true, .. }, Found::Absent(_)) => {}
            (Found::Host(_), Found::Absent(_)) => {
                return Err("something would be created in a directory of the host's");
            }
            (_, Found::Absent(_)) => return Err("something is created where there is no writable directory"),
            _ => return Err("something is created that is already there"),
        }
        if let Some(slot) = self.slots.get_mut(id) {
            slot.made = Some((above.mount, made));
        }
        Ok(())
    }

    /// Changes one mount, and none of those beneath it.
    fn remount(&mut self, id: Id) -> Result<(), &'static str> {
        let lookup = self.look(id);
        if !lookup.is_mount_point {
            return Err("something is remounted that is no mount point");
        }
        match self.mounts.get_mut(lookup.mount) {
            Some(Found::Directory { writable, .. } | Found::Proc { writable }) => *writable = false,
            Some(Found::Host(access)) => *access = Access::Read,
            _ => {}
        }
        Ok(())
    }
}

fn live(writable: bool) -> Found<'static> {
    Found::Host(if writable { Access::Write } else { Access::Read })
}

impl<'a> Lookup<'a> {
    /// What is at a child that no call mentions, supposing that the host has it.
    pub fn other_child(&self) -> Found<'a> {
        match self.found {
            Found::Host(_) | Found::Proc { .. } if self.is_directory => self.found,
            Found::Directory { writable: true, .. } => Found::Absent(CreateTarget::Private),
            Found::Absent(target) => Found::Absent(target),
            _ => Found::Absent(CreateTarget::Nowhere),
        }
    }

    pub fn is_passable(&self) -> bool {
        self.reachable && !matches!(self.found, Found::Directory { mode, .. } if mode & 0o100 == 0)
    }
}

impl fmt::Display for Found<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mutability = |writable| if writable { "writable" } else { "read-only" };
        match *self {
            Self::Host(access) => write!(f, "the host's file, {}", mutability(access == Access::Write)),
            Self::Device => f.write_str("the host's device"),
            Self::Connector(source) => write!(f, "the host's `{}`", crate::text::visible(source)),
            Self::Null => f.write_str("a mask"),
            Self::Directory { mode, writable } => {
                write!(f, "a synthetic, {} directory of mode {mode:03o}", mutability(writable))
            }
            Self::Link(target) => write!(f, "a symlink to `{}`", crate::text::visible(target)),
            Self::Copy { input, bare: false } => write!(f, "a copy of input {input}"),
            Self::Copy { input, bare: true } => write!(f, "a copy of input {input}, with the host's file beneath it"),
            Self::Proc { writable } => write!(f, "a {} proc", mutability(writable)),
            Self::Absent(CreateTarget::Nowhere) => f.write_str("nothing"),
            Self::Absent(CreateTarget::Private) => f.write_str("room for a private file"),
            Self::Absent(CreateTarget::Host) => f.write_str("room for a file on the host"),
        }
    }
}
