//! The native plan as the system calls that the runtime makes of it.

use super::Mismatch;
use super::table::{Creation, MountCall, MountOperation, MountSetup};
use crate::backend::linux::LinuxPlan;
use crate::backend::mounts::{Action, Role};

/// `CLONE_NEWNS`, and `CLONE_NEWCGROUP` to `CLONE_NEWPID`.
const NAMESPACES: u32 = (1 << 17) | (0b1_1111 << 25);

pub(super) fn read(plan: &LinuxPlan) -> Result<MountSetup<'_>, Mismatch> {
    Mismatch::unless(plan.namespaces == NAMESPACES, "the set of new namespaces is wrong")?;
    let mut calls = Vec::with_capacity(2 * plan.mounts.steps.len());
    for step in &plan.mounts.steps {
        let creation = if step.create { Creation::Always } else { Creation::Never };
        let mut call = |operation| calls.push(MountCall { operation, path: step.path.clone(), creation });
        match step.action {
            Action::Bind { writable, directory, role, .. } => {
                call(MountOperation::Bind { writable, optional: role == Role::Sibling, directory: Some(directory) });
            }
            Action::Connector { ref source } => call(MountOperation::Connector { source: source.bytes() }),
            Action::Device => call(MountOperation::Device),
            Action::Tmpfs { mode } => call(MountOperation::Tmpfs { mode }),
            Action::ReadOnly => call(MountOperation::ReadOnly),
            Action::Directory { mode } => call(MountOperation::Directory { mode }),
            Action::Symlink { ref target } => call(MountOperation::Symlink { target }),
            Action::MaskDirectory => {
                call(MountOperation::Tmpfs { mode: 0 });
                call(MountOperation::ReadOnly);
            }
            Action::MaskFile => call(MountOperation::Null),
            Action::Copy { input } => call(MountOperation::Copy { input }),
            Action::PinLink => call(MountOperation::PinLink),
            Action::Proc => call(MountOperation::Proc),
            Action::Dev => call(MountOperation::Dev),
        }
    }
    Ok(MountSetup {
        calls,
        host_network: plan.host_network,
        workdir: plan.workdir.clone(),
        scratch_bytes: plan.limits.scratch,
    })
}
