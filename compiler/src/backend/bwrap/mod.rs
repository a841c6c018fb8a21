//! The mount plan as bubblewrap's arguments.

mod quoting;
mod recheck;
pub mod script;

use super::grade::Grades;
use super::linux::{self, LinuxPlan};
use super::mounts::{Abilities, Action, Role, Step};
use super::{Artifact, Options};
use crate::diagnostic::{Code, Diagnostic, Report};
use crate::host::Host;
use crate::ir::PathRule;
use crate::text::Bytes;
use crate::verify::Verified;

/// bubblewrap takes 9,000, the command's own among them.
const MAX_ARGUMENTS: usize = 8900;

/// A few arguments that belong together.
#[derive(Clone, Debug)]
pub struct Group {
    pub words: Vec<Word>,
    pub rule: Option<PathRule>,
}

#[derive(Clone, Debug)]
pub enum Word {
    Text(Bytes),
    /// The number of a descriptor, which is all that a launcher may choose.
    Descriptor(Descriptor),
}

/// Something that bubblewrap reads from a descriptor.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Descriptor {
    Seccomp,
    /// A position in the mount plan's inputs.
    Input(usize),
}

impl Descriptor {
    /// Its number in the script and the JSON plan.
    pub const fn usual_number(self) -> usize {
        match self {
            Self::Seccomp => 4,
            Self::Input(index) => 5 + index,
        }
    }
}

impl Group {
    /// The input that it reads. Leave the group out if that input is missing.
    pub fn input(&self) -> Option<usize> {
        self.words
            .iter()
            .find_map(|word| if let Word::Descriptor(Descriptor::Input(index)) = word { Some(*index) } else { None })
    }

    /// Its words, with each descriptor as `number` spells it.
    pub fn spell<T: ToString>(&self, number: impl Fn(Descriptor) -> T) -> impl Iterator<Item = Bytes> {
        self.words.iter().map(move |word| match word {
            Word::Text(text) => text.clone(),
            Word::Descriptor(descriptor) => number(*descriptor).to_string().into(),
        })
    }
}

pub(super) fn lower(
    policy: &Verified,
    host: &dyn Host,
    options: &Options,
    report: &mut Report,
) -> Result<(Artifact, Grades), Diagnostic> {
    // It is sbxc's init that applies Landlock.
    let has_supervisor = !options.standalone;
    let landlock = if has_supervisor { host.facts().landlock } else { 0 };
    let abilities = Abilities {
        pins_symlinks: false,
        pools_scratch: false,
        mounts_cheaply: false,
        landlock,
        has_supervisor,
        broker: None,
    };
    let (plan, grades) = linux::with_mounts(policy, host, abilities, &options.launch, report)?;
    let mut groups = arguments(&plan);
    if has_supervisor {
        groups.push(group([b"--as-pid-1"]));
    }
    check_size(&groups)?;
    if options.standalone {
        report.extend(script::placeholder_warning(policy, &plan));
    }
    Ok((Artifact::Bwrap(plan, groups), grades))
}

fn group<const N: usize>(words: [&[u8]; N]) -> Group {
    Group { words: words.map(|word| Word::Text(word.into())).into(), rule: None }
}

/// Everything but the environment and the command.
fn arguments(plan: &LinuxPlan) -> Vec<Group> {
    let mut groups = vec![
        group([b"--unshare-user", b"--unshare-pid", b"--unshare-ipc", b"--unshare-uts", b"--unshare-cgroup-try"]),
        // Started by root, bubblewrap would keep them all.
        group([b"--cap-drop", b"ALL"]),
        Group { words: vec![Word::Text("--seccomp".into()), Word::Descriptor(Descriptor::Seccomp)], rule: None },
    ];
    if !plan.host_network {
        groups.push(group([b"--unshare-net"]));
    }
    let is_scratch = |step: &&Step| step.action == Action::Tmpfs { mode: 0o755 };
    let count = plan.mounts.steps.iter().filter(is_scratch).count().max(1) as u64;
    // tmpfs rounds up to whole pages, and takes 0 for no limit.
    let share = plan.limits.scratch.map(|bytes| (bytes / count / 4096).max(1) * 4096);
    for step in &plan.mounts.steps {
        let mut group = Group { rule: step.rule, ..step_arguments(step) };
        let size = share.filter(|_| is_scratch(&step)).map(|bytes| ["--size".into(), bytes.to_string()]);
        group.words.splice(..0, size.into_iter().flatten().map(|word| Word::Text(word.into())));
        groups.push(group);
    }
    groups.push(group([b"--chdir", plan.workdir.bytes()]));
    groups
}

fn step_arguments(step: &Step) -> Group {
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
        Action::Copy { input } => {
            let mut copy = group([b"--perms", b"0400", b"--ro-bind-data"]);
            copy.words.extend([Word::Descriptor(Descriptor::Input(*input)), Word::Text(path.into())]);
            copy
        }
        Action::Proc => group([b"--proc", path]),
        Action::Dev => group([b"--dev", path]),
        // The planner is told that bubblewrap cannot, and grades the rule for it.
        Action::PinLink => group([]),
    }
}

/// All the words, with the descriptors at their usual numbers.
pub fn flatten(groups: &[Group]) -> Vec<Bytes> {
    groups.iter().flat_map(|group| group.spell(Descriptor::usual_number)).collect()
}

fn check_size(groups: &[Group]) -> Result<(), Diagnostic> {
    let count: usize = groups.iter().map(|group| group.words.len()).sum();
    if count <= MAX_ARGUMENTS {
        return Ok(());
    }
    let message = format!("this policy needs {count} arguments, and bubblewrap takes at most 9000");
    Err(Diagnostic::new(Code::TargetLimit, message)
        .help("use `--target native`, or cap a few directories instead of many files"))
}

/// The arguments for one step, as they could be typed.
pub fn describe(step: &Step) -> String {
    step_arguments(step).spell(|_| "FD").map(|word| quoting::quote(&word)).collect::<Vec<_>>().join(" ")
}
