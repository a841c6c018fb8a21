//! The document that `sbxc compile --format json` prints.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::Serialize;

use super::common::Hex;
use super::ir;
use crate::backend::bwrap::{self, Group};
use crate::backend::grade::Grade;
use crate::backend::linux::LinuxPlan;
use crate::backend::mounts::{self, Prepare, Role};
use crate::backend::{Artifact, Lowered};
use crate::host::Host;
use crate::ir::{Access, OnFailure, PathRule, Policy, RuleId};
use crate::path::AbsPath;
use crate::source::Place;
use crate::text::Bytes;

#[derive(Serialize, JsonSchema)]
pub struct Plan<'a> {
    #[serde(flatten)]
    target: ForTarget<'a>,
    environment: PlanEnvironment<'a>,
    /// How well the target holds each rule.
    grades: Vec<Graded<'a>>,
}

#[derive(Serialize, JsonSchema)]
#[serde(tag = "target", rename_all = "snake_case")]
enum ForTarget<'a> {
    Native {
        /// What to make on the host first, in order.
        preparation: Vec<Preparation<'a>>,
        /// In order. The root starts as an empty tmpfs.
        steps: Vec<Step<'a>>,
        /// The contents of the `copy` steps.
        inputs: Vec<Input<'a>>,
        /// Each cap or `except` that is absent and so not held, to look at afterwards.
        vacant: &'a [(AbsPath, PathRule)],
        /// As in `environment`.
        git_excludes: Option<&'a AbsPath>,
        /// Whether the command shares the host's network, unfiltered.
        host_network: bool,
        #[serde(skip_serializing_if = "Option::is_none")]
        gateway: Option<GatewayPlan<'a>>,
        /// Where the command starts.
        workdir: &'a AbsPath,
        /// The Landlock ABI in use, or 0.
        landlock: u32,
        seccomp: Seccomp<'a>,
    },
    Bwrap {
        #[serde(flatten)]
        launcher: Launcher<'a>,
    },
    Landlock {
        /// What to make on the host first, in order.
        preparation: Vec<Preparation<'a>>,
        /// What the Landlock ruleset allows.
        rules: Vec<Allowance<'a>>,
        /// Whether the command shares the host's network, unfiltered.
        host_network: bool,
        /// Where the command starts.
        workdir: &'a AbsPath,
        /// The Landlock ABI in use.
        landlock: u32,
        seccomp: Seccomp<'a>,
        #[serde(skip_serializing_if = "Option::is_none")]
        gateway: Option<GatewayPlan<'a>>,
    },
    Seatbelt {
        #[serde(flatten)]
        launcher: Launcher<'a>,
    },
}

#[derive(Serialize, JsonSchema)]
struct Launcher<'a> {
    /// The launcher and its arguments, which the command follows.
    argv: Vec<Bytes>,
    /// What `argv` expects to be open.
    descriptors: Vec<Descriptor<'a>>,
    /// What to make on the host first, in order.
    preparation: Vec<Preparation<'a>>,
    /// Where the command starts.
    workdir: &'a AbsPath,
}

#[derive(Serialize, JsonSchema)]
struct Descriptor<'a> {
    fd: usize,
    #[serde(flatten)]
    contents: Contents<'a>,
}

#[derive(Serialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
enum Contents<'a> {
    Seccomp {
        hex: Hex,
    },
    Copy {
        #[serde(flatten)]
        input: Input<'a>,
        /// What to remove from `argv` to go without it: from the first position up to, but not including, the second.
        arguments: [usize; 2],
    },
}

#[derive(Serialize, JsonSchema)]
struct Preparation<'a> {
    action: Prepare,
    path: &'a AbsPath,
}

#[derive(Serialize, JsonSchema)]
struct Step<'a> {
    #[serde(flatten)]
    action: Action<'a>,
    path: &'a AbsPath,
    /// Whether the mount point must be made first.
    create: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    rule: Option<PathRule>,
}

#[derive(Serialize, JsonSchema)]
#[serde(tag = "action", rename_all = "snake_case")]
enum Action<'a> {
    Bind {
        writable: bool,
        directory: bool,
        role: Role,
    },
    Device,
    Tmpfs {
        mode: u32,
    },
    ReadOnly,
    Directory {
        mode: u32,
    },
    Symlink {
        target: &'a Bytes,
    },
    MaskDirectory,
    MaskFile,
    Copy {
        /// The position in `inputs`.
        input: usize,
    },
    PinLink,
    Proc,
    Dev,
}

#[derive(Serialize, JsonSchema)]
struct Input<'a> {
    /// Where it appears.
    path: &'a AbsPath,
    /// The host's file that it starts with.
    from: Option<&'a AbsPath>,
    appended: &'a Bytes,
    on_failure: OnFailure,
}

#[derive(Serialize, JsonSchema)]
struct Allowance<'a> {
    access: Access,
    path: &'a AbsPath,
    /// It allows connecting to the socket there.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    socket: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    rule: Option<PathRule>,
}

/// The loopback ports that the launcher serves. Absent if there are none.
#[derive(Serialize, JsonSchema)]
struct GatewayPlan<'a> {
    /// Where the command finds the proxy.
    proxy: Option<u16>,
    /// From the sandbox to the same port of the host.
    forwarded: &'a BTreeSet<u16>,
    /// From the host to the same port of the sandbox.
    published: &'a BTreeSet<u16>,
}

#[derive(Serialize, JsonSchema)]
struct Seccomp<'a> {
    arch: &'static str,
    /// In words, for people.
    refuses: &'a [String],
    /// An array of `struct sock_filter`.
    hex: Hex,
}

#[derive(Serialize, JsonSchema)]
struct PlanEnvironment<'a> {
    /// The variables that the command gets.
    names: Vec<Bytes>,
    /// A file in the sandbox that lists the masks, for git's `core.excludesFile`.
    git_excludes: Option<&'a AbsPath>,
    #[serde(flatten)]
    rules: ir::Environment<'a>,
}

#[derive(Serialize, JsonSchema)]
struct Graded<'a> {
    /// In the words of the language.
    rule: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<PathRule>,
    source: &'a Place,
    grade: Grade,
    /// Why it is not `sealed`.
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<&'a str>,
}

impl<'a> Plan<'a> {
    pub fn new(policy: &'a Policy, Lowered { artifact, grades, .. }: &'a Lowered, host: &dyn Host) -> Self {
        let (target, git_excludes) = match artifact {
            Artifact::Native(plan) => (native(plan), plan.mounts.git_excludes.as_ref()),
            Artifact::Bwrap(plan, groups) => (bubblewrap(plan, groups), plan.mounts.git_excludes.as_ref()),
            Artifact::Landlock(plan) => (landlock(plan), None),
            Artifact::Seatbelt(plan) => {
                let argv = ["/usr/bin/sandbox-exec", "-p", &plan.profile, "--"].map(Bytes::from).into();
                let (preparation, workdir) = (preparation(&plan.preparation), &plan.workdir);
                (
                    ForTarget::Seatbelt { launcher: Launcher { argv, descriptors: Vec::new(), preparation, workdir } },
                    None,
                )
            }
        };
        let names = policy.environment.apply(&host.facts().variables).into_keys().collect();
        let grades = grades.reported(policy).map(|(id, rule)| Graded {
            rule: rule.describe(policy),
            id: if let RuleId::Path(id) = id { Some(id) } else { None },
            source: rule.place(),
            grade: grades.of(id),
            reason: grades.shortfall(id).map(|shortfall| shortfall.reason.as_str()),
        });
        let environment = PlanEnvironment { names, git_excludes, rules: (&policy.environment).into() };
        Self { target, environment, grades: grades.collect() }
    }
}

fn native(plan: &LinuxPlan) -> ForTarget<'_> {
    ForTarget::Native {
        preparation: preparation(&plan.mounts.preparation),
        steps: plan.mounts.steps.iter().filter_map(step).collect(),
        inputs: plan.mounts.inputs.iter().map(input).collect(),
        vacant: &plan.mounts.vacant,
        git_excludes: plan.mounts.git_excludes.as_ref(),
        host_network: plan.host_network,
        gateway: gateway(plan),
        workdir: &plan.workdir,
        landlock: plan.landlock.abi,
        seccomp: seccomp(plan),
    }
}

fn bubblewrap<'a>(plan: &'a LinuxPlan, groups: &[Group]) -> ForTarget<'a> {
    let mut argv: Vec<Bytes> = vec!["bwrap".into(), "--die-with-parent".into()];
    let contents = Contents::Seccomp { hex: Hex::new(&plan.seccomp.program) };
    let mut descriptors = vec![Descriptor { fd: bwrap::Descriptor::Seccomp.usual_number(), contents }];
    for group in groups {
        if let Some((index, copied)) = group.input().and_then(|index| Some((index, plan.mounts.inputs.get(index)?))) {
            let contents =
                Contents::Copy { input: input(copied), arguments: [argv.len(), argv.len() + group.words.len()] };
            descriptors.push(Descriptor { fd: bwrap::Descriptor::Input(index).usual_number(), contents });
        }
        argv.extend(group.spell(bwrap::Descriptor::usual_number));
    }
    argv.push("--".into());
    let preparation = preparation(&plan.mounts.preparation);
    ForTarget::Bwrap { launcher: Launcher { argv, descriptors, preparation, workdir: &plan.workdir } }
}

fn landlock(plan: &LinuxPlan) -> ForTarget<'_> {
    let rules = plan.landlock.paths.iter().map(|allowance| Allowance {
        access: allowance.access(),
        path: &allowance.path,
        socket: allowance.is_socket(),
        rule: allowance.rule,
    });
    ForTarget::Landlock {
        preparation: preparation(&plan.mounts.preparation),
        rules: rules.collect(),
        host_network: plan.host_network,
        workdir: &plan.workdir,
        landlock: plan.landlock.abi,
        seccomp: seccomp(plan),
        gateway: gateway(plan),
    }
}

fn preparation(steps: &[mounts::Preparation]) -> Vec<Preparation<'_>> {
    steps.iter().map(|step| Preparation { action: step.action, path: &step.path }).collect()
}

/// `None` for the connector, which only a launch by sbxc itself has.
fn step(step: &mounts::Step) -> Option<Step<'_>> {
    let action = match step.action {
        mounts::Action::Bind { writable, directory, role, .. } => Action::Bind { writable, directory, role },
        mounts::Action::Device => Action::Device,
        mounts::Action::Connector { .. } => return None,
        mounts::Action::Tmpfs { mode } => Action::Tmpfs { mode },
        mounts::Action::ReadOnly => Action::ReadOnly,
        mounts::Action::Directory { mode } => Action::Directory { mode },
        mounts::Action::Symlink { ref target } => Action::Symlink { target },
        mounts::Action::MaskDirectory => Action::MaskDirectory,
        mounts::Action::MaskFile => Action::MaskFile,
        mounts::Action::Copy { input } => Action::Copy { input },
        mounts::Action::PinLink => Action::PinLink,
        mounts::Action::Proc => Action::Proc,
        mounts::Action::Dev => Action::Dev,
    };
    Some(Step { action, path: &step.path, create: step.create, rule: step.rule })
}

fn input(mounts::Input { path, from, appended, on_failure, .. }: &mounts::Input) -> Input<'_> {
    Input { path, from: from.as_ref(), appended, on_failure: *on_failure }
}

fn gateway(LinuxPlan { gateway, .. }: &LinuxPlan) -> Option<GatewayPlan<'_>> {
    (!gateway.is_empty()).then_some(GatewayPlan {
        proxy: gateway.proxy,
        forwarded: &gateway.forwarded,
        published: &gateway.published,
    })
}

fn seccomp(LinuxPlan { seccomp, .. }: &LinuxPlan) -> Seccomp<'_> {
    Seccomp { arch: seccomp.arch.name(), refuses: &seccomp.refuses, hex: Hex::new(&seccomp.program) }
}
