//! Carries out a mount plan, in a new mount namespace. Nothing in [`RootBuilder`] allocates.
//!
//! Sources and mount points are opened by descriptor, with no symlink followed, and a source is
//! compared with what the compiler saw. So a path that changes underneath gives an error, never a
//! mount of something else.

use std::cell::Cell;
use std::ffi::{CStr, CString};
use std::os::fd::{AsFd as _, BorrowedFd, OwnedFd};

use rustix::fs::{CWD, FileType, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;
use rustix::mount::{
    FsMountFlags, FsOpenFlags, MountAttrFlags, MountPropagationFlags, MoveMountFlags, OpenTreeFlags, UnmountFlags,
};
use rustix::path::DecInt;
use sbxc_compiler::backend::mounts::{Action, Role, Step};
use sbxc_compiler::host::Identity;
use sbxc_compiler::path::AbsPath;

use super::c_string;
use super::control::{self, ControlMessage, SetupError, SetupStep};
use crate::sys;

pub(super) const INERT: MountAttrFlags = MountAttrFlags::MOUNT_ATTR_NOSUID.union(MountAttrFlags::MOUNT_ATTR_NODEV);
pub(super) const READ_ONLY: MountAttrFlags = MountAttrFlags::MOUNT_ATTR_RDONLY;

/// An empty directory of mode 000 in the staging area, on a read-only mount.
const MASK: &CStr = c"/proc/mask";

const DEVICES: [(&CStr, &CStr); 6] = [
    (c"dev/null", c"null"),
    (c"dev/zero", c"zero"),
    (c"dev/full", c"full"),
    (c"dev/random", c"random"),
    (c"dev/urandom", c"urandom"),
    (c"dev/tty", c"tty"),
];
const DEVICE_LINKS: [(&CStr, &CStr); 5] = [
    (c"pts/ptmx", c"ptmx"),
    (c"/proc/self/fd", c"fd"),
    (c"/proc/self/fd/0", c"stdin"),
    (c"/proc/self/fd/1", c"stdout"),
    (c"/proc/self/fd/2", c"stderr"),
];

/// A step with its strings ready for the kernel. Paths are relative to the root.
pub(super) struct PreparedStep<'a> {
    step: &'a Step,
    path: CString,
    parent: CString,
    name: CString,
    /// A link's target, a tmpfs's mode, a source on the host, or the name of a copy in the staging area.
    detail: CString,
}

pub(super) fn relative(path: &AbsPath) -> CString {
    c_string(path.strip(&AbsPath::root()).filter(|rest| !rest.is_empty()).unwrap_or(b"."))
}

impl<'a> PreparedStep<'a> {
    pub fn new(step: &'a Step) -> Self {
        let detail = match &step.action {
            Action::Symlink { target } => c_string(target),
            Action::Tmpfs { mode } => c_string(format!("{mode:o}").as_bytes()),
            Action::Copy { input } => c_string(input.to_string().as_bytes()),
            Action::Connector { source } => relative(source),
            _ => CString::default(),
        };
        let parent = relative(&step.path.parent().unwrap_or_else(AbsPath::root));
        Self { step, path: relative(&step.path), parent, name: c_string(step.path.name()), detail }
    }
}

pub(super) fn open(from: BorrowedFd<'_>, path: &CStr, flags: OFlags) -> Result<OwnedFd, Errno> {
    rustix::fs::openat2(from, path, flags | OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), ResolveFlags::NO_SYMLINKS)
}

pub(super) fn new_mount(kind: &CStr, options: &[(&CStr, &CStr)], flags: MountAttrFlags) -> Result<OwnedFd, Errno> {
    let context = rustix::mount::fsopen(kind, FsOpenFlags::FSOPEN_CLOEXEC)?;
    rustix::mount::fsconfig_set_string(&context, c"source", kind)?;
    options.iter().try_for_each(|(name, value)| rustix::mount::fsconfig_set_string(&context, *name, *value))?;
    rustix::mount::fsconfig_create(&context)?;
    rustix::mount::fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, flags)
}

/// For a scratch directory that is mounted during a run, since the launch has given out all of `limit scratch`.
pub(super) const ONE_PAGE: u64 = 4096;

/// Empty files take memory too, so their number is limited with the size.
pub(super) fn limited_tmpfs(bytes: u64) -> Result<OwnedFd, Errno> {
    let [size, files] = [bytes, (bytes / 1024).max(4096)].map(DecInt::new);
    new_mount(c"tmpfs", &[(c"mode", c"755"), (c"size", size.as_c_str()), (c"nr_inodes", files.as_c_str())], INERT)
}

/// A detached copy of the tree at `source`, with `flags` added to every mount in it.
pub(super) fn clone_tree(source: BorrowedFd<'_>, flags: MountAttrFlags) -> Result<OwnedFd, Errno> {
    let how = OpenTreeFlags::OPEN_TREE_CLONE
        | OpenTreeFlags::OPEN_TREE_CLOEXEC
        | OpenTreeFlags::AT_EMPTY_PATH
        | OpenTreeFlags::AT_RECURSIVE;
    let tree = rustix::mount::open_tree(source, c"", how)?;
    if !flags.is_empty() {
        sys::restrict_mount(tree.as_fd(), flags, true)?;
    }
    Ok(tree)
}

pub(super) fn attach(tree: &OwnedFd, point: &OwnedFd) -> Result<(), Errno> {
    rustix::mount::move_mount(
        tree,
        c"",
        point,
        c"",
        MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH,
    )
}

fn make_file(parent: &OwnedFd, name: &CStr) -> Result<(), Errno> {
    rustix::fs::mknodat(parent, name, FileType::RegularFile, Mode::from_raw_mode(0o444), 0)
}

/// Fails with `ESTALE` unless the file is what the plan says.
pub(super) fn expect(file: &OwnedFd, fits: impl Fn(FileType) -> bool, identity: Option<Identity>) -> Result<(), Errno> {
    let found = rustix::fs::fstat(file)?;
    let same = identity.is_none_or(|identity| identity == Identity { device: found.st_dev, inode: found.st_ino });
    if same && fits(FileType::from_raw_mode(found.st_mode)) { Ok(()) } else { Err(Errno::STALE) }
}

pub(super) struct RootBuilder<'a> {
    /// The host's root.
    host: OwnedFd,
    root: OwnedFd,
    /// A tmpfs that holds the new root and the copies. It covers the host's `/proc`, where no source lies.
    staging: OwnedFd,

    /// Under `limit scratch`, the one tmpfs of which each scratch directory is a part, and how many there are.
    pool: Option<(OwnedFd, Cell<u32>)>,
    /// The directory at [`MASK`].
    mask: Identity,
    inputs: &'a [Option<OwnedFd>],
    /// The launcher's terminal, which `ttyname` must be able to find.
    console: Option<&'a CStr>,
}

impl<'a> RootBuilder<'a> {
    /// Builds the new root and moves this process into it.
    pub fn build(
        steps: &[PreparedStep<'_>],
        inputs: &'a [Option<OwnedFd>],
        console: Option<&'a CStr>,
        scratch_bytes: Option<u64>,
    ) -> Result<(), SetupError> {
        // A bind of the host's root must be taken before the staging area is mounted in that.
        let whole = steps.first().filter(|first| first.step.path.is_root() && first.step.action != Action::ReadOnly);
        let mut builder = Self::new(whole, inputs, console).map_err(SetupStep::Root.failed())?;
        builder.pool =
            scratch_bytes.map(|bytes| builder.make_pool(bytes)).transpose().map_err(SetupStep::Root.failed())?;
        let mut entered = None;
        for (index, prepared) in steps.iter().enumerate().skip(whole.into_iter().count()) {
            builder.apply(prepared, &mut entered).map_err(SetupStep::Mount.at(index))?;
        }
        builder.pivot().map_err(SetupStep::Pivot.failed())
    }

    fn new(
        whole: Option<&PreparedStep<'_>>,
        inputs: &'a [Option<OwnedFd>],
        console: Option<&'a CStr>,
    ) -> Result<Self, Errno> {
        // Not even a slave: a mount that came in later would be writable under a read-only bind.
        rustix::mount::mount_change(c"/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)?;
        let host = open(CWD, c"/", OFlags::DIRECTORY)?;
        let root = match whole.map(|prepared| &prepared.step.action) {
            Some(Action::Bind { writable, .. }) => {
                clone_tree(host.as_fd(), if *writable { INERT } else { INERT | READ_ONLY })?
            }
            Some(_) => return Err(Errno::INVAL),
            None => new_mount(c"tmpfs", &[(c"mode", c"755")], INERT)?,
        };
        let staging = new_mount(c"tmpfs", &[(c"mode", c"700")], INERT)?;
        attach(&staging, &open(host.as_fd(), c"proc", OFlags::DIRECTORY)?)?;
        rustix::fs::mkdirat(&staging, c"mask", Mode::empty())?;
        let point = open(staging.as_fd(), c"mask", OFlags::DIRECTORY)?;
        attach(&clone_tree(point.as_fd(), READ_ONLY)?, &point)?;
        let found = rustix::fs::fstat(&point)?;
        rustix::fs::mkdirat(&staging, c"root", Mode::empty())?;
        attach(&root, &open(staging.as_fd(), c"root", OFlags::DIRECTORY)?)?;
        Ok(Self {
            host,
            root,
            staging,
            pool: None,
            mask: Identity { device: found.st_dev, inode: found.st_ino },
            inputs,
            console,
        })
    }

    fn make_pool(&self, bytes: u64) -> Result<(OwnedFd, Cell<u32>), Errno> {
        let pool = limited_tmpfs(bytes)?;
        rustix::fs::mkdirat(&self.staging, c"pool", Mode::empty())?;
        attach(&pool, &open(self.staging.as_fd(), c"pool", OFlags::DIRECTORY)?)?;
        Ok((pool, Cell::new(0)))
    }

    fn tmpfs(&self, mode: u32, spelled: &CStr) -> Result<OwnedFd, Errno> {
        let Some((pool, count)) = self.pool.as_ref().filter(|_| mode == 0o755) else {
            return new_mount(c"tmpfs", &[(c"mode", spelled)], INERT);
        };
        let name = DecInt::new(count.replace(count.get() + 1));
        rustix::fs::mkdirat(pool, name.as_c_str(), Mode::from_raw_mode(mode))?;
        clone_tree(open(pool.as_fd(), name.as_c_str(), OFlags::DIRECTORY)?.as_fd(), INERT)
    }

    fn pivot(self) -> Result<(), Errno> {
        rustix::process::fchdir(&self.root)?;
        rustix::process::pivot_root(c".", c".")?;
        // The old root now lies on the new one.
        rustix::mount::unmount(c".", UnmountFlags::DETACH)?;
        rustix::process::chdir(c"/")
    }

    fn parent(&self, prepared: &PreparedStep<'_>) -> Result<OwnedFd, Errno> {
        open(self.root.as_fd(), &prepared.parent, OFlags::DIRECTORY)
    }

    /// Mounts `tree` at the step's path.
    fn place(&self, tree: &OwnedFd, prepared: &PreparedStep<'_>, directory: bool) -> Result<(), Errno> {
        let name = prepared.name.as_c_str();
        match (prepared.step.create, directory) {
            (false, _) => {}
            (true, true) => rustix::fs::mkdirat(self.parent(prepared)?, name, Mode::from_raw_mode(0o755))?,
            (true, false) => make_file(&self.parent(prepared)?, name)?,
        }
        let point = open(self.root.as_fd(), &prepared.path, OFlags::empty())?;
        match attach(tree, &point) {
            Err(Errno::INVAL) => expect(&point, |kind| kind.is_dir() == directory, None).and(Err(Errno::INVAL)),
            other => other,
        }
    }

    /// Masks come by the thousand, and `mount` takes a third of the time that descriptors do. It
    /// follows a symlink in the last component, so what the name leads to is checked afterwards.
    fn mask_directory(&self, prepared: &PreparedStep<'_>, entered: bool) -> Result<(), Errno> {
        let name = prepared.name.as_c_str();
        if !entered {
            rustix::process::fchdir(self.parent(prepared)?)?;
        }
        if prepared.step.create {
            rustix::fs::mkdir(name, Mode::empty())?;
        }
        rustix::mount::mount_bind(MASK, name)?;
        let found = rustix::fs::lstat(name)?;
        if (Identity { device: found.st_dev, inode: found.st_ino }) == self.mask { Ok(()) } else { Err(Errno::STALE) }
    }

    /// `entered` is the working directory, if the step before left it at its own parent.
    fn apply<'o>(&self, prepared: &'o PreparedStep<'_>, entered: &mut Option<&'o CStr>) -> Result<(), Errno> {
        let parent = (prepared.step.action == Action::MaskDirectory).then_some(prepared.parent.as_c_str());
        let is_entered = std::mem::replace(entered, parent) == parent;
        let (path, name) = (prepared.path.as_c_str(), prepared.name.as_c_str());
        let on_host = |flags| open(self.host.as_fd(), path, flags);
        match prepared.step.action {
            Action::Bind { writable, directory, role, identity } => {
                let source = match on_host(OFlags::empty()) {
                    Err(Errno::NOENT) if role == Role::Sibling => return Ok(()),
                    other => other?,
                };
                // A `stat` of a sibling could hang on a dead mount.
                if role != Role::Sibling {
                    expect(&source, |kind| kind.is_dir() == directory, identity)?;
                }
                let tree = clone_tree(source.as_fd(), if writable { INERT } else { INERT | READ_ONLY })?;
                match self.place(&tree, prepared, directory) {
                    Err(Errno::NOENT) if role == Role::Sibling => {
                        rustix::fs::unlinkat(self.parent(prepared)?, name, removal(directory))
                    }
                    other => other,
                }
            }
            Action::Connector { .. } => {
                let source = open(self.host.as_fd(), &prepared.detail, OFlags::empty())?;
                expect(&source, FileType::is_file, None)?;
                self.place(&clone_tree(source.as_fd(), INERT | READ_ONLY)?, prepared, false)
            }
            Action::Device => {
                let source = on_host(OFlags::empty())?;
                expect(&source, |kind| kind.is_char_device() || kind.is_block_device(), None)?;
                // A device stays usable on a read-only mount, but its mode cannot be changed.
                self.place(&clone_tree(source.as_fd(), READ_ONLY)?, prepared, false)
            }
            Action::Tmpfs { mode } => self.place(&self.tmpfs(mode, &prepared.detail)?, prepared, true),
            Action::ReadOnly => {
                sys::restrict_mount(open(self.root.as_fd(), path, OFlags::empty())?.as_fd(), READ_ONLY, false)
            }
            Action::Directory { mode } => rustix::fs::mkdirat(self.parent(prepared)?, name, Mode::from_raw_mode(mode)),
            Action::Symlink { .. } => rustix::fs::symlinkat(prepared.detail.as_c_str(), self.parent(prepared)?, name),
            Action::MaskDirectory => self.mask_directory(prepared, is_entered),
            Action::MaskFile => {
                let null = open(self.host.as_fd(), c"dev/null", OFlags::empty())?;
                self.place(&clone_tree(null.as_fd(), INERT | READ_ONLY)?, prepared, false)
            }
            Action::Copy { input } => match self.inputs.get(input) {
                Some(Some(contents)) => self.place(&self.stage_copy(contents, &prepared.detail)?, prepared, false),
                _ => Ok(()),
            },
            Action::PinLink => {
                let link = open(self.root.as_fd(), path, OFlags::NOFOLLOW)?;
                expect(&link, FileType::is_symlink, None)?;
                // A nested bubblewrap remounts whatever lacks one of these flags, and would follow the link.
                attach(&clone_tree(link.as_fd(), READ_ONLY | INERT)?, &link)
            }
            Action::Proc => {
                self.place(&new_mount(c"proc", &[], INERT | MountAttrFlags::MOUNT_ATTR_NOEXEC)?, prepared, true)
            }
            Action::Dev => {
                let dev = new_mount(c"tmpfs", &[(c"mode", c"755")], INERT)?;
                self.place(&dev, prepared, true)?;
                self.populate_dev(&dev)
            }
        }
    }

    fn stage_copy(&self, contents: &OwnedFd, name: &CStr) -> Result<OwnedFd, Errno> {
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let copy = rustix::fs::openat(&self.staging, name, flags, Mode::RUSR)?;
        // Through a socket, the launcher gets the file to fill, and does that before the command starts.
        if FileType::from_raw_mode(rustix::fs::fstat(contents)?.st_mode).is_socket() {
            control::send_with(contents.as_fd(), ControlMessage::Ready, &[copy.as_fd()])?;
        } else {
            let mut offset = 0;
            while rustix::fs::sendfile(&copy, contents, Some(&mut offset), 1 << 20)? > 0 {}
        }
        clone_tree(copy.as_fd(), READ_ONLY)
    }

    fn populate_dev(&self, dev: &OwnedFd) -> Result<(), Errno> {
        let bind = |source: OwnedFd, name: &CStr| {
            make_file(dev, name)?;
            attach(&clone_tree(source.as_fd(), READ_ONLY)?, &open(dev.as_fd(), name, OFlags::empty())?)
        };
        for (source, name) in DEVICES {
            bind(open(self.host.as_fd(), source, OFlags::empty())?, name)?;
        }
        if let Some(console) = self.console {
            bind(open(self.host.as_fd(), console, OFlags::empty())?, c"console")?;
        }
        DEVICE_LINKS.iter().try_for_each(|(target, name)| rustix::fs::symlinkat(*target, dev, *name))?;
        rustix::fs::mkdirat(dev, c"pts", Mode::from_raw_mode(0o755))?;
        let flags = MountAttrFlags::MOUNT_ATTR_NOSUID | MountAttrFlags::MOUNT_ATTR_NOEXEC;
        let terminals = new_mount(c"devpts", &[(c"ptmxmode", c"666"), (c"mode", c"620")], flags)?;
        attach(&terminals, &open(dev.as_fd(), c"pts", OFlags::DIRECTORY)?)
    }
}

fn removal(directory: bool) -> rustix::fs::AtFlags {
    if directory { rustix::fs::AtFlags::REMOVEDIR } else { rustix::fs::AtFlags::empty() }
}

/// The launcher's terminal as a path from the host's root, if it has one that can be named.
pub(super) fn console(streams: [BorrowedFd<'_>; 3]) -> Option<CString> {
    let name = streams.into_iter().find_map(|stream| rustix::termios::ttyname(stream, Vec::new()).ok())?;
    Some(relative(&AbsPath::new(name.as_bytes())))
}
