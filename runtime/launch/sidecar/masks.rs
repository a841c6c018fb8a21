//! Puts back the masks that are lost when a program outside replaces a masked file.
//!
//! When a file is replaced or removed, the kernel detaches what is mounted on it in every other
//! namespace. A reader inside can win the race against this module, so such caps stay graded `launch`.

use std::os::fd::{AsFd as _, OwnedFd};

use rustix::io::Errno;
use sbxc_compiler::backend::mounts::{Action, Role, Step};
use sbxc_compiler::path::AbsPath;

use super::Sidecar;
use crate::event::{EventSink, Warning};
use crate::launch::child::c_string;
use crate::launch::child::control::{self, ControlMessage, SetupStep};
use crate::launch::child::remask::Remask;
use crate::launch::ending::Ending;
use crate::sys;

/// A mount on a file of the host's.
struct Mask {
    path: AbsPath,
    /// If not, it only makes the file read-only.
    hides: bool,
}

pub(crate) struct Masks {
    masks: Vec<Mask>,
    /// The sandbox's mount namespace, until the command ends.
    namespace: Option<OwnedFd>,
}

impl Masks {
    pub fn new(steps: &[Step], namespace: OwnedFd) -> Self {
        let mask = |step: &Step| {
            let hides = match step.action {
                Action::MaskFile | Action::MaskDirectory | Action::Tmpfs { mode: 0o111 } => true,
                Action::Bind { writable: false, role: Role::Rule, .. } if !step.path.is_root() => false,
                _ => return None,
            };
            (!step.create).then(|| Mask { path: step.path.clone(), hides })
        };
        let masks: Vec<_> = steps.iter().filter_map(mask).collect();
        Self { namespace: (!masks.is_empty()).then_some(namespace), masks }
    }
}

impl Sidecar for Masks {
    fn watched(&self) -> Vec<&AbsPath> {
        self.masks.iter().map(|mask| &mask.path).collect()
    }

    fn on_change(&mut self, sink: EventSink<'_>) -> Result<(), Errno> {
        let Some(namespace) = &self.namespace else { return Ok(()) };
        let (ours, theirs) = control::pair()?;
        let paths: Vec<_> = self.masks.iter().map(|mask| (c_string(mask.path.bytes()), mask.hides)).collect();
        let child = sys::fork(0, &Remask { paths: &paths, namespace: namespace.as_fd(), report: theirs.as_fd() })?;
        drop(theirs);
        let mut outcome = Ok(());
        while let Some((message, _)) = control::receive(ours.as_fd())? {
            let path = |index: usize| self.masks.get(index).map(|mask| mask.path.clone()).ok_or(Errno::PROTO);
            match message {
                ControlMessage::Restored { index } => sink(Warning::MaskRestored(path(index)?).into()),
                ControlMessage::Failed(error) if error.step == SetupStep::Mount => {
                    sink(Warning::MaskLost { path: path(error.index)?, cause: error.errno.into() }.into());
                }
                ControlMessage::Failed(error) => outcome = Err(error.errno),
                _ => break,
            }
        }
        sys::reap(child)?;
        outcome
    }

    /// The last holder of a namespace has to take it down, which is better left to the init.
    fn command_ended(&mut self) {
        self.namespace = None;
    }

    fn finish(self: Box<Self>, _: Option<Ending>, _: EventSink<'_>) {}
}
