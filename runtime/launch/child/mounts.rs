//! Carries out a mount plan, in a new mount namespace. Nothing in [`RootBuilder`] allocates.
//!
//! Sources and mount points are opened by descriptor, with no symlink followed, and a source is
//! compared with what the compiler saw. So a path that changes underneath gives an error, never a
//! mount of something else.

use std::cell::{Cell, OnceCell};
use std::ffi::{CStr, CString};
use std::os::fd::{AsFd as _, BorrowedFd, OwnedFd};

use rustix::fs::{CWD, FileType, Mode, OFlags};
use rustix::io::Errno;
use rustix::mount::{MountAttrFlags, MountPropagationFlags, UnmountFlags};
use rustix::path::DecInt;
use sbxc_compiler::backend::mounts::{Action, Role, Step};
use sbxc_compiler::host::Identity;
use sbxc_compiler::path::AbsPath;

use super::c_string;
use super::control::{self, ControlMessage, SetupError, SetupStep};
use super::mount_calls::{
    INERT, READ_ONLY, attach, attach_new, clone_entry, clone_tree, expect, limited_tmpfs, new_mount, open, relative,
};
use crate::sys;

/// An empty directory of mode 000 in the staging area, on a read-only mount.
const MASK: &CStr = c"/proc/mask";

const DEVICES: [&CStr; 6] = [c"null", c"zero", c"full", c"random", c"urandom", c"tty"];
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

/// The directory that a run of steps lies in. Each side of it is opened once, when a step needs it.
struct Parent<'p> {
    path: &'p CStr,
    inside: OnceCell<OwnedFd>,
    on_host: OnceCell<OwnedFd>,
    /// Whether it is the working directory.
    is_entered: Cell<bool>,
}

impl<'p> Parent<'p> {
    fn new(path: &'p CStr) -> Self {
        Self { path, inside: OnceCell::new(), on_host: OnceCell::new(), is_entered: Cell::new(false) }
    }

    fn open<'s>(&self, side: &'s OnceCell<OwnedFd>, root: &OwnedFd) -> Result<BorrowedFd<'s>, Errno> {
        if let Some(directory) = side.get() {
            return Ok(directory.as_fd());
        }
        let directory = open(root.as_fd(), self.path, OFlags::DIRECTORY)?;
        Ok(side.get_or_init(|| directory).as_fd())
    }
}

pub(super) struct RootBuilder<'a> {
    /// The host's root.
    host: OwnedFd,
    root: OwnedFd,
    /// A tmpfs that holds the new root and the copies. It covers the host's `/proc`, where no source lies.
    staging: OwnedFd,

    /// The one tmpfs of which each scratch directory is a part. So they share a limit, and cost a launch less.
    pool: OwnedFd,
    scratch_count: Cell<u32>,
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
        let builder = Self::new(whole, inputs, console, scratch_bytes).map_err(SetupStep::Root.failed())?;
        let mut parent = Parent::new(c".");
        for (index, prepared) in steps.iter().enumerate().skip(whole.into_iter().count()) {
            // A step that mounts on this directory, or above it, has another parent. So it is never stale.
            if parent.path != prepared.parent.as_c_str() {
                parent = Parent::new(&prepared.parent);
            }
            builder.apply(prepared, &parent).map_err(SetupStep::Mount.at(index))?;
        }
        drop(parent);
        builder.pivot().map_err(SetupStep::Pivot.failed())
    }

    fn new(
        whole: Option<&PreparedStep<'_>>,
        inputs: &'a [Option<OwnedFd>],
        console: Option<&'a CStr>,
        scratch_bytes: Option<u64>,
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
        attach_new(&root, staging.as_fd(), c"root", true)?;
        let pool = scratch_bytes.map_or_else(|| new_mount(c"tmpfs", &[(c"mode", c"755")], INERT), limited_tmpfs)?;
        attach_new(&pool, staging.as_fd(), c"pool", true)?;
        Ok(Self {
            host,
            root,
            staging,
            pool,
            scratch_count: Cell::new(0),
            mask: Identity { device: found.st_dev, inode: found.st_ino },
            inputs,
            console,
        })
    }

    fn tmpfs(&self, mode: u32, spelled: &CStr) -> Result<OwnedFd, Errno> {
        if mode != 0o755 {
            return new_mount(c"tmpfs", &[(c"mode", spelled)], INERT);
        }
        let name = DecInt::new(self.scratch_count.replace(self.scratch_count.get() + 1));
        rustix::fs::mkdirat(&self.pool, name.as_c_str(), Mode::from_raw_mode(mode))?;
        // The copy has the pool's flags.
        clone_entry(self.pool.as_fd(), name.as_c_str(), MountAttrFlags::empty())
    }

    fn pivot(self) -> Result<(), Errno> {
        rustix::process::fchdir(&self.root)?;
        rustix::process::pivot_root(c".", c".")?;
        // The old root now lies on the new one.
        rustix::mount::unmount(c".", UnmountFlags::DETACH)?;
        rustix::process::chdir(c"/")
    }

    fn inside<'p>(&self, parent: &'p Parent<'_>) -> Result<BorrowedFd<'p>, Errno> {
        parent.open(&parent.inside, &self.root)
    }

    /// Mounts `tree` at the step's path.
    fn place(
        &self,
        tree: &OwnedFd,
        prepared: &PreparedStep<'_>,
        parent: &Parent<'_>,
        directory: bool,
    ) -> Result<(), Errno> {
        if prepared.step.create {
            return attach_new(tree, self.inside(parent)?, &prepared.name, directory);
        }
        let point = open(self.root.as_fd(), &prepared.path, OFlags::empty())?;
        match attach(tree, &point) {
            Err(Errno::INVAL) => expect(&point, |kind| kind.is_dir() == directory, None).and(Err(Errno::INVAL)),
            other => other,
        }
    }

    /// Masks come by the thousand, and `mount` takes a third of the time that descriptors do. It
    /// follows a symlink in the last component, so what the name leads to is checked afterwards.
    fn mask_directory(&self, prepared: &PreparedStep<'_>, parent: &Parent<'_>) -> Result<(), Errno> {
        let name = prepared.name.as_c_str();
        if !parent.is_entered.replace(true) {
            rustix::process::fchdir(self.inside(parent)?)?;
        }
        if prepared.step.create {
            rustix::fs::mkdir(name, Mode::empty())?;
        }
        rustix::mount::mount_bind(MASK, name)?;
        let found = rustix::fs::lstat(name)?;
        if (Identity { device: found.st_dev, inode: found.st_ino }) == self.mask { Ok(()) } else { Err(Errno::STALE) }
    }

    /// An entry of a shadowed directory, which is left out if it has gone.
    fn bind_sibling(
        &self,
        prepared: &PreparedStep<'_>,
        parent: &Parent<'_>,
        directory: bool,
        flags: MountAttrFlags,
    ) -> Result<(), Errno> {
        let name = prepared.name.as_c_str();
        // It gets no `stat`, which could hang on a dead mount.
        let source = match parent.open(&parent.on_host, &self.host).and_then(|above| open(above, name, OFlags::empty()))
        {
            Err(Errno::NOENT) => return Ok(()),
            other => other?,
        };
        match self.place(&clone_tree(source.as_fd(), flags)?, prepared, parent, directory) {
            Err(Errno::NOENT) => rustix::fs::unlinkat(self.inside(parent)?, name, removal(directory)),
            // It has changed between a file and a directory.
            Err(Errno::INVAL) => expect(&source, |kind| kind.is_dir() == directory, None).and(Err(Errno::INVAL)),
            other => other,
        }
    }

    fn apply(&self, prepared: &PreparedStep<'_>, parent: &Parent<'_>) -> Result<(), Errno> {
        let (path, name) = (prepared.path.as_c_str(), prepared.name.as_c_str());
        let on_host = |flags| open(self.host.as_fd(), path, flags);
        let place = |tree: &OwnedFd, directory| self.place(tree, prepared, parent, directory);
        match prepared.step.action {
            Action::Bind { writable, directory, role, identity } => {
                let flags = if writable { INERT } else { INERT | READ_ONLY };
                if role == Role::Sibling {
                    return self.bind_sibling(prepared, parent, directory, flags);
                }
                let tree = clone_entry(parent.open(&parent.on_host, &self.host)?, name, flags)?;
                expect(&tree, |kind| kind.is_dir() == directory && !kind.is_symlink(), identity)?;
                place(&tree, directory)
            }
            Action::Connector { .. } => {
                let source = open(self.host.as_fd(), &prepared.detail, OFlags::empty())?;
                expect(&source, FileType::is_file, None)?;
                place(&clone_tree(source.as_fd(), INERT | READ_ONLY)?, false)
            }
            Action::Device => {
                let source = on_host(OFlags::empty())?;
                expect(&source, |kind| kind.is_char_device() || kind.is_block_device(), None)?;
                // A device stays usable on a read-only mount, but its mode cannot be changed.
                place(&clone_tree(source.as_fd(), READ_ONLY)?, false)
            }
            Action::Tmpfs { mode } => place(&self.tmpfs(mode, &prepared.detail)?, true),
            Action::ReadOnly => {
                sys::restrict_mount(open(self.root.as_fd(), path, OFlags::empty())?.as_fd(), READ_ONLY, false)
            }
            Action::Directory { mode } => rustix::fs::mkdirat(self.inside(parent)?, name, Mode::from_raw_mode(mode)),
            Action::Symlink { .. } => rustix::fs::symlinkat(prepared.detail.as_c_str(), self.inside(parent)?, name),
            Action::MaskDirectory => self.mask_directory(prepared, parent),
            Action::MaskFile => {
                let null = open(self.host.as_fd(), c"dev/null", OFlags::empty())?;
                place(&clone_tree(null.as_fd(), INERT | READ_ONLY)?, false)
            }
            Action::Copy { input } => match self.inputs.get(input) {
                Some(Some(contents)) => place(&self.stage_copy(contents, &prepared.detail)?, false),
                _ => Ok(()),
            },
            Action::PinLink => {
                let link = open(self.root.as_fd(), path, OFlags::NOFOLLOW)?;
                expect(&link, FileType::is_symlink, None)?;
                // A nested bubblewrap remounts whatever lacks one of these flags, and would follow the link.
                attach(&clone_tree(link.as_fd(), READ_ONLY | INERT)?, &link)
            }
            Action::Proc => place(&new_mount(c"proc", &[], INERT | MountAttrFlags::MOUNT_ATTR_NOEXEC)?, true),
            Action::Dev => {
                let dev = new_mount(c"tmpfs", &[(c"mode", c"755")], INERT)?;
                place(&dev, true)?;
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
        let bind =
            |source: OwnedFd, name| attach_new(&clone_tree(source.as_fd(), READ_ONLY)?, dev.as_fd(), name, false);
        let on_host = open(self.host.as_fd(), c"dev", OFlags::DIRECTORY)?;
        for name in DEVICES {
            bind(open(on_host.as_fd(), name, OFlags::empty())?, name)?;
        }
        if let Some(console) = self.console {
            bind(open(self.host.as_fd(), console, OFlags::empty())?, c"console")?;
        }
        DEVICE_LINKS.iter().try_for_each(|(target, name)| rustix::fs::symlinkat(*target, dev, *name))?;
        let flags = MountAttrFlags::MOUNT_ATTR_NOSUID | MountAttrFlags::MOUNT_ATTR_NOEXEC;
        let terminals = new_mount(c"devpts", &[(c"ptmxmode", c"666"), (c"mode", c"620")], flags)?;
        attach_new(&terminals, dev.as_fd(), c"pts", true)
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
