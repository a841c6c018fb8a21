//! Puts back, and reports, the masks that are lost when a program outside replaces a masked file.
//!
//! When a file is replaced or removed, the kernel detaches what is mounted on it in every other
//! namespace. A reader inside can win the race against this module, so such caps stay graded `launch`.

use std::collections::HashSet;
use std::os::fd::{AsFd as _, BorrowedFd, OwnedFd};

use rustix::io::Errno;
use rustix::process::Pid;
use sbxc_compiler::backend::broker::Level;
use sbxc_compiler::backend::linux::LinuxPlan;
use sbxc_compiler::backend::mounts::{Action, Role, Step};

use crate::event::{EventSink, Lapse, MaskKind, MaskLapse, Warning};
use crate::host::os_path;
use crate::launch::child::control::{self, ControlMessage, Rights, SetupStep};
use crate::launch::child::remask::{Inspector, Mask, MaskState, Remask};
use crate::launch::child::watcher::Watcher;
use crate::sys;

#[derive(Default)]
pub(super) struct Masks {
    masks: Vec<Mask>,
    /// The sandbox's mount namespace and its root, until the command has ended.
    sandbox: Option<(OwnedFd, OwnedFd)>,
    /// The socket of the process that restores masks, for as long as it reports.
    reports: Option<OwnedFd>,
    process: Option<Pid>,
    limits_scratch: bool,
    reported: HashSet<(usize, Lapse)>,
}

impl Masks {
    /// `rights` came with the init's [`ControlMessage::Ready`].
    pub fn new(plan: &LinuxPlan, rights: Rights) -> Result<Self, Errno> {
        let is_backed = plan.broker.as_ref().is_some_and(|broker| broker.level == Level::Opens);
        let mask = |step: &Step| {
            let kind = match step.action {
                // The broker refuses to open what is there, whether or not it has a mask.
                Action::MaskFile | Action::MaskDirectory | Action::Tmpfs { mode: 0o111 } if is_backed => return None,
                Action::MaskFile | Action::MaskDirectory | Action::Tmpfs { mode: 0o111 } => MaskKind::Hidden,
                Action::Tmpfs { .. } => MaskKind::Scratch,
                Action::Bind { writable: false, role: Role::Rule, .. } if !step.path.is_root() => MaskKind::ReadOnly,
                _ => return None,
            };
            (!step.create).then(|| Mask::new(&step.path, kind))
        };
        let mut this = Self::default();
        this.limits_scratch = plan.limits.scratch.is_some();
        this.masks = plan.mounts.steps.iter().filter_map(mask).collect();
        if !this.masks.is_empty() {
            let [Some(namespace), Some(root)] = rights else { return Err(Errno::MFILE) };
            this.sandbox = Some((namespace, root));
        }
        Ok(this)
    }

    /// Starts the process that restores masks.
    pub fn watch(&mut self) -> Result<(), Errno> {
        let Some((namespace, _)) = &self.sandbox else { return Ok(()) };
        let watcher = Watcher::new(&self.masks.iter().map(|mask| &mask.path).collect::<Vec<_>>())?;
        let (ours, theirs) = control::pair()?;
        let child = Remask {
            masks: &self.masks,
            watcher: &watcher,
            limits_scratch: self.limits_scratch,
            namespace: namespace.as_fd(),
            report: theirs.as_fd(),
        };
        self.process = Some(sys::without_signals(|| Ok(sys::fork(0, &child))).map_err(|_| Errno::INVAL)??);
        self.reports = Some(ours);
        Ok(())
    }

    /// Readable when [`Self::read_report`] would not wait.
    pub fn reports(&self) -> Option<BorrowedFd<'_>> {
        self.reports.as_ref().map(OwnedFd::as_fd)
    }

    pub fn read_report(&mut self, sink: EventSink<'_>) {
        let Some(reports) = self.reports() else { return };
        let failure = match control::receive(reports).map(|received| received.map(|(message, _)| message)) {
            Ok(Some(ControlMessage::Restored { index, was_removed })) => {
                return self.report(index, if was_removed { Lapse::Recreated } else { Lapse::Replaced }, sink);
            }
            Ok(Some(ControlMessage::Failed(error))) if error.step == SetupStep::Mount => {
                return self.report(error.index, Lapse::NotRestored(error.errno), sink);
            }
            Ok(Some(ControlMessage::Ready)) => None,
            Ok(Some(ControlMessage::Failed(error))) => Some(error.errno),
            Ok(_) => Some(Errno::SRCH),
            Err(errno) => Some(errno),
        };
        self.reports = None;
        if let Some(errno) = failure {
            sink(Warning::WatchFailed(errno.into()).into());
        }
    }

    fn report(&mut self, index: usize, lapse: Lapse, sink: EventSink<'_>) {
        if let Some(Mask { path, kind, .. }) = self.masks.get(index)
            && self.reported.insert((index, lapse))
        {
            sink(Warning::MaskLapsed(MaskLapse { path: path.clone(), kind: *kind, lapse }).into());
        }
    }

    /// Call it once the command is gone. It finds what a run was too short for the watcher to see.
    pub fn finish(&mut self, sink: EventSink<'_>) {
        if self.reports().is_some_and(|reports| rustix::net::shutdown(reports, rustix::net::Shutdown::Write).is_ok()) {
            while self.reports.is_some() {
                self.read_report(sink);
            }
        }
        let Some((_namespace, root)) = self.sandbox.take() else { return };
        let mut inspector = Inspector::new(root.as_fd());
        // As when a worktree is removed: with its directory gone, there is nothing to review.
        let went_with_directory = |mask: &Mask| {
            mask.kind == MaskKind::ReadOnly && mask.path.parent().is_some_and(|parent| !os_path(&parent).exists())
        };
        let lapse = |(index, mask)| match inspector.state(mask) {
            Ok(MaskState::InPlace) => None,
            Ok(MaskState::Absent) if went_with_directory(mask) => None,
            Ok(MaskState::Absent) => Some((index, Lapse::Removed)),
            Ok(MaskState::Uncovered) => Some((index, Lapse::Uncovered)),
            Err(errno) => Some((index, Lapse::Unknown(errno))),
        };
        for (index, lapse) in self.masks.iter().enumerate().filter_map(lapse).collect::<Vec<_>>() {
            self.report(index, lapse, sink);
        }
    }
}

impl Drop for Masks {
    fn drop(&mut self) {
        // The process ends when its socket does. These fail only if it is gone already.
        let _ = self.reports.take().map(|reports| rustix::net::shutdown(reports, rustix::net::Shutdown::Both));
        let _ = self.process.map(sys::reap);
    }
}
