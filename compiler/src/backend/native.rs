//! The `native` target: the runtime carries out the mount plan itself.

use super::grade::Grades;
use super::linux::{self, LinuxPlan};
use super::mounts::{Abilities, Action, Prepare, Role, Step};
use super::{Artifact, LaunchFacts};
use crate::diagnostic::{Diagnostic, Report};
use crate::host::Host;
use crate::ir::Policy;
use crate::text::quoted;
use crate::verify::Verified;

pub(super) fn lower(
    policy: &Verified,
    host: &dyn Host,
    launch: &LaunchFacts,
    report: &mut Report,
) -> Result<(Artifact, Grades), Diagnostic> {
    let abilities = Abilities {
        pins_symlinks: true,
        pools_scratch: true,
        mounts_cheaply: true,
        landlock: host.facts().landlock,
        has_supervisor: true,
        broker: None,
    };
    let (plan, grades) = linux::with_mounts(policy, host, abilities, launch, report)?;
    Ok((Artifact::Native(plan), grades))
}

pub fn describe(step: &Step) -> String {
    let path = quoted(step.path.bytes());
    match &step.action {
        Action::Bind { role: Role::Pin, .. } => format!("pin {path}"),
        Action::Bind { writable: true, .. } => format!("bind {path} writable"),
        Action::Bind { role: Role::Sibling, .. } => {
            format!("bind {path} read-only, if still there")
        }
        Action::Bind { role: Role::Socket, .. } => format!("bind {path} as a socket"),
        Action::Connector { source } => format!("bind {} at {path} read-only", quoted(source.bytes())),
        Action::Bind { .. } => format!("bind {path} read-only"),
        Action::Device => format!("bind {path} as a device"),
        Action::Tmpfs { mode } => format!("tmpfs {path} mode {mode:03o}"),
        Action::ReadOnly => format!("remount {path} read-only"),
        Action::Directory { mode } => format!("directory {path} mode {mode:03o}"),
        Action::Symlink { target } => format!("symlink {path} to {}", quoted(target)),
        Action::MaskDirectory => format!("mask directory {path}"),
        Action::MaskFile => format!("mask file {path}"),
        Action::Copy { .. } => format!("copy {path} read-only"),
        Action::PinLink => format!("pin symlink {path}"),
        Action::Proc => format!("proc {path}"),
        Action::Dev => format!("minimal dev {path}"),
    }
}

pub fn render(policy: &Policy, plan: &LinuxPlan) -> String {
    let name = policy.files.first().map_or("", |file| file.name.as_str());
    let network = if plan.host_network { "" } else { ", network" };
    let mut lines = vec![
        format!("# The native plan for {name}, in the project {}.", policy.project),
        format!("new namespaces: user, mount, pid, ipc, uts, cgroup{network}"),
    ];
    lines.extend(plan.mounts.preparation.iter().map(|step| {
        let what = match step.action {
            Prepare::Materialise => "materialise",
            Prepare::PlaceholderDirectory => "placeholder directory",
            Prepare::PlaceholderFile => "placeholder file",
        };
        format!("on the host: {what} {}", quoted(step.path.bytes()))
    }));
    lines.extend(plan.mounts.steps.iter().map(|step| match step.rule.and_then(|rule| policy.place(rule)) {
        Some(place) => format!("{}  # {place}", describe(step)),
        None => describe(step),
    }));
    lines.extend(plan.gateway.describe());
    lines.push(format!("start in {}", quoted(plan.workdir.bytes())));
    lines.push("drop all capabilities; no new privileges".into());
    if plan.landlock.abi > 0 {
        lines.push(format!("landlock, ABI {}", plan.landlock.abi));
    }
    lines.push(format!("seccomp refuses: {}", plan.seccomp.refuses.join(", ")));
    lines.join("\n") + "\n"
}
