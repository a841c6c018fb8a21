//! Tells whether the masks of a running sandbox are in place, and mounts lost ones again.

use std::cell::Cell;
use std::ffi::{CStr, CString};
use std::os::fd::{AsFd as _, BorrowedFd, OwnedFd};

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::fs::{AtFlags, CWD, OFlags, StatVfsMountFlags, Statx, StatxAttributes, StatxFlags};
use rustix::io::{Errno, retry_on_intr};
use rustix::thread::LinkNameSpaceType;
use sbxc_compiler::path::AbsPath;

use super::c_string;
use super::control::{self, ControlMessage, SetupStep};
use super::mount_calls::{INERT, ONE_PAGE, READ_ONLY, attach, clone_tree, limited_tmpfs, new_mount, open, relative};
use super::watcher::Watcher;
use crate::event::MaskKind;
use crate::sys::{self, Detached, ForkSafe};

/// Like the init's, it does not hold `sbxc`.
const TITLE: &CStr = c"sandbox-masks";

/// A mount that takes access away from a file of the host's.
pub(crate) struct Mask {
    pub path: AbsPath,
    pub kind: MaskKind,
    /// From the sandbox's root.
    parent: CString,
    name: CString,
    /// The next three are for the process that restores masks.
    was_removed: Cell<bool>,
    unsent: Cell<Option<ControlMessage>>,
    sent: Cell<Option<ControlMessage>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum MaskState {
    InPlace,
    Absent,
    /// Something is at the path, with no mask on it.
    Uncovered,
}

/// Looks at masks one after another. Neighbours share the look at their directory.
pub(crate) struct Inspector<'a> {
    root: BorrowedFd<'a>,
    /// With the file system that it lies on.
    parent: Option<(&'a CStr, OwnedFd, (u32, u32))>,
}

impl Mask {
    pub fn new(path: &AbsPath, kind: MaskKind) -> Self {
        let (parent, name) = (relative(&path.parent().unwrap_or_else(AbsPath::root)), c_string(path.name()));
        // Nothing is known of the time before the first look.
        let (was_removed, (unsent, sent)) = (Cell::new(true), Default::default());
        Self { path: path.clone(), kind, parent, name, was_removed, unsent, sent }
    }

    fn restore(&self, root: BorrowedFd<'_>, limits_scratch: bool) -> Result<(), Errno> {
        let point = open(open(root, &self.parent, OFlags::DIRECTORY)?.as_fd(), &self.name, OFlags::empty())?;
        let is_directory = rustix::fs::FileType::from_raw_mode(rustix::fs::fstat(&point)?.st_mode).is_dir();
        let mount = match (self.kind, is_directory) {
            (MaskKind::ReadOnly, _) => clone_tree(point.as_fd(), READ_ONLY)?,
            (MaskKind::Scratch, true) if limits_scratch => limited_tmpfs(ONE_PAGE)?,
            (MaskKind::Scratch, true) => new_mount(c"tmpfs", &[(c"mode", c"755")], INERT)?,
            (MaskKind::Hidden, true) => new_mount(c"tmpfs", &[(c"mode", c"0")], INERT | READ_ONLY)?,
            (MaskKind::Scratch | MaskKind::Hidden, false) => {
                clone_tree(open(root, c"dev/null", OFlags::empty())?.as_fd(), INERT | READ_ONLY)?
            }
        };
        attach(&mount, &point)
    }
}

fn look(directory: &OwnedFd, name: &CStr) -> Result<Statx, Errno> {
    let flags = AtFlags::EMPTY_PATH | AtFlags::SYMLINK_NOFOLLOW | AtFlags::STATX_DONT_SYNC;
    rustix::fs::statx(directory, name, flags, StatxFlags::TYPE)
}

fn device(found: &Statx) -> (u32, u32) {
    (found.stx_dev_major, found.stx_dev_minor)
}

impl<'a> Inspector<'a> {
    /// `root` is the sandbox's. It can be used from outside, for as long as the namespace exists.
    pub fn new(root: BorrowedFd<'a>) -> Self {
        Self { root, parent: None }
    }

    pub fn state(&mut self, mask: &'a Mask) -> Result<MaskState, Errno> {
        match self.is_in_place(mask) {
            Ok(true) => Ok(MaskState::InPlace),
            Ok(false) | Err(Errno::LOOP) => Ok(MaskState::Uncovered),
            Err(Errno::NOENT | Errno::NOTDIR) => Ok(MaskState::Absent),
            Err(errno) => Err(errno),
        }
    }

    /// Any mount will not do: when the host renames a mount point, its mount goes along.
    fn is_in_place(&mut self, mask: &'a Mask) -> Result<bool, Errno> {
        let known = match self.parent.take() {
            Some(known) if known.0 == mask.parent.as_c_str() => known,
            _ => {
                let directory = open(self.root, &mask.parent, OFlags::DIRECTORY)?;
                let file_system = device(&look(&directory, c"")?);
                (mask.parent.as_c_str(), directory, file_system)
            }
        };
        let (_, directory, file_system) = self.parent.insert(known);
        let found = look(directory, &mask.name)?;
        if !found.stx_attributes.contains(StatxAttributes::MOUNT_ROOT) {
            return Ok(false);
        }
        Ok(match mask.kind {
            MaskKind::Hidden | MaskKind::Scratch => device(&found) != *file_system,
            MaskKind::ReadOnly => {
                let mount = open(directory.as_fd(), &mask.name, OFlags::NOFOLLOW)?;
                rustix::fs::fstatvfs(mount)?.f_flag.contains(StatVfsMountFlags::RDONLY)
            }
        })
    }
}

/// Restores masks until the launcher closes its side of `report`.
///
/// It is a process, since one with threads cannot enter a user namespace, and has a session of its
/// own, since it must go on while the launcher is stopped. It stays outside the sandbox's PID
/// namespace, so the command cannot see it.
pub(crate) struct Remask<'a> {
    pub masks: &'a [Mask],
    pub watcher: &'a Watcher,
    pub limits_scratch: bool,
    pub namespace: BorrowedFd<'a>,
    pub report: BorrowedFd<'a>,
}

#[expect(unsafe_code, reason = "it vouches for code that runs after a fork")]
// SAFETY: it only makes system calls on what `masks` and `watcher` have prepared.
unsafe impl ForkSafe for Remask<'_> {
    fn run(&self, detached: &Detached) -> i32 {
        super::init::report(self.report, self.serve(detached).map_err(SetupStep::Process.failed()))
    }
}

impl Remask<'_> {
    fn serve(&self, detached: &Detached) -> Result<(), Errno> {
        // The launcher's locks on its placeholders must end with the launcher.
        detached.close_from(0, &[self.namespace, self.report, self.watcher.fd()])?;
        rustix::process::setsid()?;
        rustix::thread::set_name(TITLE)?;
        let owner = sys::owner_of(self.namespace)?;
        rustix::thread::move_into_link_name_space(owner.as_fd(), Some(LinkNameSpaceType::User))?;
        rustix::thread::move_into_link_name_space(self.namespace, Some(LinkNameSpaceType::Mount))?;
        let root = open(CWD, c"/", OFlags::DIRECTORY)?;
        let mut has_changes = true;
        loop {
            if has_changes {
                // First, so that nothing that changes after the look is missed.
                self.watcher.add_watches()?;
                self.restore_all(root.as_fd());
            }
            self.send_reports(Some(&Timespec::default()))?;
            let mut fds = [self.report, self.watcher.fd()].map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
            retry_on_intr(|| rustix::event::poll(&mut fds, None))?;
            let [launcher, _] = fds;
            if !launcher.revents().is_empty() {
                self.send_reports(None)?;
                return control::send(self.report, ControlMessage::Ready);
            }
            has_changes = self.watcher.has_changes(|name| {
                self.masks
                    .iter()
                    .filter(|mask| mask.name.to_bytes() == name)
                    .for_each(|mask| mask.was_removed.set(true));
            })?;
        }
    }

    fn restore_all(&self, root: BorrowedFd<'_>) {
        let mut inspector = Inspector::new(root);
        for (index, mask) in self.masks.iter().enumerate() {
            let state = inspector.state(mask);
            let was_removed = mask.was_removed.replace(state == Ok(MaskState::Absent));
            let restored = match state {
                Ok(MaskState::InPlace | MaskState::Absent) => continue,
                Ok(MaskState::Uncovered) => mask.restore(root, self.limits_scratch),
                Err(errno) => Err(errno),
            };
            let report = match restored {
                // If it has gone again, it was there all the same.
                Ok(()) | Err(Errno::NOENT) => ControlMessage::Restored { index, was_removed },
                Err(errno) => ControlMessage::Failed(SetupStep::Mount.at(index)(errno)),
            };
            if mask.sent.get() != Some(report) {
                mask.unsent.set(Some(report));
            }
        }
    }

    /// A launcher that is stopped reads nothing, and waiting for it would hold up the next mask.
    fn send_reports(&self, patience: Option<&Timespec>) -> Result<(), Errno> {
        for (mask, report) in self.masks.iter().filter_map(|mask| Some((mask, mask.unsent.get()?))) {
            let mut fds = [PollFd::from_borrowed_fd(self.report, PollFlags::OUT)];
            if retry_on_intr(|| rustix::event::poll(&mut fds, patience))? == 0 {
                break;
            }
            control::send(self.report, report)?;
            mask.sent.set(mask.unsent.take());
        }
        Ok(())
    }
}
