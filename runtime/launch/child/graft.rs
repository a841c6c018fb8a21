//! Mounts one more tree in a running sandbox.
//!
//! The tree is built with all its masks in a namespace of this process's own, and only then attached. So the command
//! never sees it in part.

use std::cell::Cell;
use std::ffi::CString;
use std::os::fd::{AsFd as _, BorrowedFd, OwnedFd};

use rustix::fs::{CWD, FileType, Mode, OFlags};
use rustix::io::Errno;
use rustix::mount::MountAttrFlags;
use rustix::thread::LinkNameSpaceType;
use sbxc_compiler::backend::mounts::{Action, Role, Step};
use sbxc_compiler::ir::Route;
use sbxc_compiler::path::AbsPath;

use super::c_string;
use super::control::{self, ControlMessage, SetupError, SetupStep};
use super::mount_calls::{ONE_PAGE, attach, clone_tree, open, relative};
use super::mounts::{PreparedStep, RootBuilder};
use crate::sys::{self, Detached, ForkSafe};

pub(crate) struct Graft<'a> {
    tree: CString,
    steps: Vec<PreparedStep<'a>>,
    inputs: &'a [Option<OwnedFd>],
    /// What must be in the sandbox for the tree to be reached as it was spelled, parents first.
    way: Vec<Stop>,
    carried: Vec<Carried>,
    pub limits_scratch: bool,
    namespace: BorrowedFd<'a>,
    report: BorrowedFd<'a>,
}

struct Stop {
    parent: CString,
    name: CString,
    kind: FileType,
    target: CString,
}

/// A mount that the new tree would cover, and that the command has to keep.
struct Carried {
    path: CString,
    /// A move takes the command's working directory along. It is only for a mount that covers nothing.
    is_moved: bool,
    mount: Cell<Option<OwnedFd>>,
}

#[expect(unsafe_code, reason = "it vouches for code that runs after a fork")]
// SAFETY: it only makes system calls on what `new` prepared.
unsafe impl ForkSafe for Graft<'_> {
    fn run(&self, detached: &Detached) -> i32 {
        let ready = |()| control::send(self.report, ControlMessage::Ready).map_err(SetupStep::Process.failed());
        super::init::report(self.report, self.build(detached).and_then(ready))
    }
}

impl<'a> Graft<'a> {
    /// `steps` are those of the new plan at, above and beneath the tree. `mounted` is what the sandbox has.
    pub fn new(
        route: &Route,
        is_directory: bool,
        steps: &[&'a Step],
        inputs: &'a [Option<OwnedFd>],
        mounted: &[Step],
        [namespace, report]: [BorrowedFd<'a>; 2],
    ) -> Self {
        let stop = |path: &AbsPath, kind, target: &[u8]| {
            let parent = relative(&path.parent().unwrap_or_else(AbsPath::root));
            Stop { parent, name: c_string(path.name()), kind, target: c_string(target) }
        };
        let end = (&route.path, if is_directory { FileType::Directory } else { FileType::RegularFile }, [].as_slice());
        let links = route.links.iter().map(|link| (&link.at, FileType::Symlink, &*link.target));
        let mut way = Vec::new();
        for (path, kind, target) in
            links.chain(route.detours.iter().map(|it| (it, FileType::Directory, end.2))).chain([end])
        {
            let above = path.prefixes().skip(1).map(AbsPath::new).filter(|it| it != path);
            way.extend(above.map(|it| stop(&it, FileType::Directory, b"")).chain([stop(path, kind, target)]));
        }
        let (mut carried, mut tops) = (Vec::new(), Vec::<&AbsPath>::new());
        for step in mounted.iter().filter(|step| step.path.is_beneath(&route.path)) {
            let is_moved = step.create && matches!(step.action, Action::Bind { writable: true, role: Role::Rule, .. });
            let is_closed = |other: &Step| other.action == Action::ReadOnly && other.path == step.path;
            let is_private = step.action == Action::Tmpfs { mode: 0o755 } && !mounted.iter().any(is_closed);
            if (is_moved || is_private) && !tops.iter().any(|top| step.path.is_within(top)) {
                tops.push(&step.path);
                carried.push(Carried { path: relative(&step.path), is_moved, mount: Cell::new(None) });
            }
        }
        let steps = steps.iter().map(|step| PreparedStep::new(step)).collect();
        Self { tree: relative(&route.path), steps, inputs, way, carried, limits_scratch: false, namespace, report }
    }

    fn build(&self, detached: &Detached) -> Result<(), SetupError> {
        let enter = || {
            let owner = sys::owner_of(self.namespace)?;
            rustix::thread::move_into_link_name_space(owner.as_fd(), Some(LinkNameSpaceType::User))?;
            detached.unshare_mounts()
        };
        enter().map_err(SetupStep::Identity.failed())?;
        rustix::process::umask(Mode::empty());
        RootBuilder::build(&self.steps, self.inputs, None, self.limits_scratch.then_some(ONE_PAGE))?;
        self.attach().map_err(SetupStep::Mount.failed())
    }

    fn attach(&self) -> Result<(), Errno> {
        let copy = |mount: OwnedFd| clone_tree(mount.as_fd(), MountAttrFlags::empty());
        let tree = copy(open(CWD, &self.tree, OFlags::empty())?)?;
        rustix::thread::move_into_link_name_space(self.namespace, Some(LinkNameSpaceType::Mount))?;
        self.way.iter().try_for_each(Stop::make)?;
        for Carried { path, is_moved, mount } in &self.carried {
            match open(CWD, path, OFlags::empty()) {
                // The host has removed its mount point.
                Err(Errno::NOENT) => {}
                old => mount.set(Some(if *is_moved { old? } else { copy(old?)? })),
            }
        }
        attach(&tree, &open(CWD, &self.tree, OFlags::empty())?)?;
        let mut carried = self.carried.iter().filter_map(|it| Some((it.mount.take()?, &it.path)));
        carried.try_for_each(|(mount, path)| attach(&mount, &open(CWD, path, OFlags::empty())?))
    }
}

impl Stop {
    /// The directories that lead to grants are on a tmpfs of the sandbox's, which is mounted read-only.
    fn make(&self) -> Result<(), Errno> {
        let parent = open(CWD, &self.parent, OFlags::DIRECTORY)?;
        match open(parent.as_fd(), &self.name, OFlags::NOFOLLOW) {
            Err(Errno::NOENT) => {}
            found => return found.map(drop),
        }
        // Every mask shows one and the same directory.
        if rustix::fs::fstatfs(&parent)?.f_type != libc::TMPFS_MAGIC || rustix::fs::fstat(&parent)?.st_mode & 0o100 == 0
        {
            return Err(Errno::ACCESS);
        }
        let (writable, name) = (clone_tree(parent.as_fd(), MountAttrFlags::empty())?, self.name.as_c_str());
        sys::make_mount_writable(writable.as_fd())?;
        match self.kind {
            FileType::Directory => rustix::fs::mkdirat(&writable, name, Mode::from_raw_mode(0o755)),
            FileType::Symlink => rustix::fs::symlinkat(self.target.as_c_str(), &writable, name),
            kind => rustix::fs::mknodat(&writable, name, kind, Mode::from_raw_mode(0o444), 0),
        }
    }
}
