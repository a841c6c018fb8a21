//! The mount plan as bubblewrap's arguments.

pub mod model;
mod recheck;
pub mod script;

use super::LinuxPlan;
use super::mounts::{Action, Role, Step};
use crate::diagnostic::{Code, Diagnostic};
use crate::ir::Rule;
use crate::text::Bytes;

/// bubblewrap takes 9,000, the command's own among them.
const MOST_ARGUMENTS: usize = 8900;
pub const SECCOMP_DESCRIPTOR: usize = 4;
/// The descriptor of the first input; the others follow it.
pub const FIRST_INPUT_DESCRIPTOR: usize = 5;

/// A few arguments that belong together.
#[derive(Clone, Debug)]
pub struct Group {
    pub words: Vec<Bytes>,
    pub rule: Option<Rule>,
    /// The input whose descriptor it reads. Leave the group out if that input is missing.
    pub input: Option<usize>,
}

fn group<const N: usize>(words: [&[u8]; N]) -> Group {
    Group { words: words.map(Bytes::from).into(), rule: None, input: None }
}

/// Everything but the environment and the command. `descriptor` renumbers the descriptors.
pub fn arguments(plan: &LinuxPlan, descriptor: impl Fn(usize) -> usize) -> Vec<Group> {
    let number = |default| descriptor(default).to_string();
    let mut groups = vec![
        group([b"--unshare-user", b"--unshare-pid", b"--unshare-ipc", b"--unshare-uts", b"--unshare-cgroup-try"]),
        // Started by root, bubblewrap would keep them all.
        group([b"--cap-drop", b"ALL"]),
        group([b"--seccomp", number(SECCOMP_DESCRIPTOR).as_bytes()]),
    ];
    groups.extend((!plan.host_network).then(|| group([b"--unshare-net"])));
    for step in &plan.mounts.steps {
        let input = if let Action::Copy { input } = step.action { Some(input) } else { None };
        let words = words(step, &number(FIRST_INPUT_DESCRIPTOR + input.unwrap_or_default()));
        groups.push(Group { rule: step.rule, input, ..words });
    }
    groups.push(group([b"--chdir", plan.workdir.bytes()]));
    groups
}

fn words(step: &Step, descriptor: &str) -> Group {
    let path = step.path.bytes();
    let octal = |mode: &u32| format!("{mode:04o}").into_bytes();
    match &step.action {
        Action::Bind { writable: true, .. } => group([b"--bind", path, path]),
        Action::Bind { role: Role::Sibling, .. } => group([b"--ro-bind-try", path, path]),
        Action::Bind { .. } => group([b"--ro-bind", path, path]),
        Action::Connector { source } => group([b"--ro-bind", source.bytes(), path]),
        Action::Device => group([b"--dev-bind", path, path]),
        Action::Tmpfs { mode } => group([b"--perms", &octal(mode), b"--tmpfs", path]),
        Action::ReadOnly => group([b"--remount-ro", path]),
        Action::Directory { mode } => group([b"--perms", &octal(mode), b"--dir", path]),
        Action::Symlink { target } => group([b"--symlink", target, path]),
        Action::MaskDirectory => group([b"--perms", b"0000", b"--tmpfs", path, b"--remount-ro", path]),
        Action::MaskFile => group([b"--ro-bind", b"/dev/null", path]),
        Action::Copy { .. } => group([b"--perms", b"0400", b"--ro-bind-data", descriptor.as_bytes(), path]),
        Action::Proc => group([b"--proc", path]),
        Action::Dev => group([b"--dev", path]),
        // The planner is told that bubblewrap cannot, and grades the rule for it.
        Action::PinLink => group([]),
    }
}

pub fn flatten(groups: &[Group]) -> Vec<Bytes> {
    groups.iter().flat_map(|group| group.words.iter().cloned()).collect()
}

pub(super) fn check_size(groups: &[Group]) -> Result<(), Diagnostic> {
    let count: usize = groups.iter().map(|group| group.words.len()).sum();
    if count <= MOST_ARGUMENTS {
        return Ok(());
    }
    let message = format!("this policy needs {count} arguments, and bubblewrap takes at most 9000");
    Err(Diagnostic::new(Code::TargetLimit, message)
        .help("use `--target native`, or cap a few directories instead of many files"))
}

/// The arguments for one step, as they could be typed.
pub fn describe(step: &Step) -> String {
    words(step, "FD").words.iter().map(|word| script::quote(word)).collect::<Vec<_>>().join(" ")
}
