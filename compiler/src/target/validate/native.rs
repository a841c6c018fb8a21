//! The native plan as the system calls that the runtime makes of it.

use super::table::{Call, Creation, Operation, Setup};
use crate::target::LinuxPlan;
use crate::target::mounts::{Action, Role};

pub(super) fn read(plan: &LinuxPlan) -> Setup<'_> {
    let mut calls = Vec::with_capacity(2 * plan.mounts.steps.len());
    for step in &plan.mounts.steps {
        let creation = if step.create { Creation::Always } else { Creation::Never };
        let mut call = |operation| calls.push(Call { operation, path: step.path.clone(), creation });
        match step.action {
            Action::Bind { writable, directory, role, .. } => {
                call(Operation::Bind { writable, optional: role == Role::Sibling, directory: Some(directory) });
            }
            Action::Connector { ref source } => call(Operation::Connector { source: source.bytes() }),
            Action::Device => call(Operation::Device),
            Action::Tmpfs { mode } => call(Operation::Tmpfs { mode }),
            Action::ReadOnly => call(Operation::ReadOnly),
            Action::Directory { mode } => call(Operation::Directory { mode }),
            Action::Symlink { ref target } => call(Operation::Symlink { target }),
            Action::MaskDirectory => {
                call(Operation::Tmpfs { mode: 0 });
                call(Operation::ReadOnly);
            }
            Action::MaskFile => call(Operation::Null),
            Action::Copy { input } => call(Operation::Copy { input }),
            Action::PinLink => call(Operation::PinLink),
            Action::Proc => call(Operation::Proc),
            Action::Dev => call(Operation::Dev),
        }
    }
    Setup { calls, host_network: plan.host_network, workdir: plan.workdir.clone() }
}
