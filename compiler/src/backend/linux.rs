//! The plan that the three Linux targets share, and the grades that they have in common.

use super::LaunchFacts;
use super::broker::{self, BrokerPlan};
use super::gateway::GatewayPlan;
use super::grade::{Grade, Grades, Shortfall};
use super::landlock::Ruleset;
use super::mounts::{self, Abilities, MountPlan};
use super::seccomp::{self, Seccomp};
use crate::diagnostic::{Diagnostic, Report};
use crate::eval::{Evaluator, Reading, View};
use crate::host::Host;
use crate::ir::{LimitKind, Policy, Process};
use crate::path::AbsPath;
use crate::verify::Verified;

/// The `clone` flags for new user, mount, PID, IPC, UTS and cgroup namespaces.
const NAMESPACES: u32 = 0x1000_0000 | 0x0002_0000 | 0x2000_0000 | 0x0800_0000 | 0x0400_0000 | 0x0200_0000;

#[derive(Clone, Debug)]
pub struct LinuxPlan {
    /// As flags of `clone`, apart from the network's. The `landlock` target has none.
    pub namespaces: u32,
    /// The `landlock` target has no steps.
    pub mounts: MountPlan,
    pub host_network: bool,
    pub gateway: GatewayPlan,
    pub workdir: AbsPath,
    pub landlock: Ruleset,
    pub seccomp: Seccomp,
    /// A second seccomp program, which reports the command's calls to the launcher.
    pub notify: Option<Vec<u8>>,
    pub broker: Option<BrokerPlan>,
    pub limits: Limits,
}

impl LinuxPlan {
    /// Whether the command has its own root, processes and, unless it shares the host's, network.
    pub fn has_namespaces(&self) -> bool {
        self.namespaces != 0
    }

    /// What the broker does in their place.
    pub fn bare(&self) -> Option<&broker::Bare> {
        self.broker.as_ref()?.bare.as_ref()
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Limits {
    pub milliseconds: Option<u64>,
    pub files: Option<u64>,
    pub processes: Option<u64>,
    pub memory: Option<u64>,
    pub cpu: Option<u64>,
    pub scratch: Option<u64>,
}

impl Limits {
    pub(super) fn of(process: &Process) -> Self {
        let mut limits = Self::default();
        for (kind, limit) in &process.limits {
            let slot = match kind {
                LimitKind::Time => &mut limits.milliseconds,
                LimitKind::Files => &mut limits.files,
                LimitKind::Processes => &mut limits.processes,
                LimitKind::Memory => &mut limits.memory,
                LimitKind::Cpu => &mut limits.cpu,
                LimitKind::Scratch => &mut limits.scratch,
            };
            *slot = Some(limit.value);
        }
        limits
    }
}

/// The plan of `native` and `bwrap`.
pub(super) fn with_mounts(
    policy: &Verified,
    host: &dyn Host,
    abilities: Abilities,
    launch: &LaunchFacts,
    report: &mut Report,
) -> Result<(LinuxPlan, Grades), Diagnostic> {
    let level =
        (launch.offers_broker && abilities.has_supervisor).then(|| broker::choose(policy, host, report)).flatten();
    let abilities = Abilities { broker: level, ..abilities };
    let (mounts, grades) = mounts::lower(policy, host, abilities, report)?;
    let mounts = mounts.with_connector(launch.connector.as_ref()).with_supplied(&launch.supplied);
    let arch = seccomp::Arch::named(&host.facts().arch)?;
    let plan = LinuxPlan {
        namespaces: NAMESPACES,
        host_network: policy.network.any.is_some(),
        gateway: if abilities.has_supervisor {
            GatewayPlan::in_namespace(&policy.network)
        } else {
            GatewayPlan::default()
        },
        workdir: policy.workdir.clone(),
        landlock: Ruleset::under_mounts(abilities, &mounts.steps, policy),
        seccomp: seccomp::lower(&policy.process, arch, None, launch.owner),
        notify: seccomp::notify::lower(arch, launch.observes_calls, level, None, abilities.landlock),
        broker: level.map(|level| BrokerPlan::new(policy, level, &mounts.steps)),
        limits: Limits::of(&policy.process),
        mounts,
    };
    Ok((plan, grades))
}

const AS_ORDINARY_USER: &str = "run sbxc as an ordinary user";

pub(super) fn nesting_as_root(host: &dyn Host) -> Option<Shortfall> {
    let reason = "root cannot map itself into a nested user namespace without capabilities";
    host.facts().is_root.then(|| Shortfall::new(Grade::Narrower, reason, AS_ORDINARY_USER))
}

pub(super) fn process_limit_as_root(host: &dyn Host) -> Option<Shortfall> {
    let reason = "the kernel exempts root from the limit on processes";
    host.facts().is_root.then(|| Shortfall::new(Grade::Unenforced, reason, AS_ORDINARY_USER))
}

/// For `limit memory` and `limit cpu`, which take the cgroup controller of that name.
pub(super) fn cgroup_limit(policy: &Policy, host: &dyn Host, controller: &'static str) -> Option<Shortfall> {
    const DELEGATE: &str =
        "start sbxc in a delegated cgroup v2, as `systemd-run --user --scope -p Delegate=yes sbxc …` does";
    let mounts = match host.cgroup_mounts(controller) {
        Ok(mounts) => mounts,
        Err(obstacle) => return Some(Shortfall::new(Grade::Unenforced, obstacle.to_string(), DELEGATE)),
    };
    if policy.process.nesting.is_some() {
        let reason = "under `allow nesting` the command could leave its cgroup";
        return Some(Shortfall::new(Grade::Unenforced, reason, "use a profile without `allow nesting`"));
    }
    let widest = policy.granting_asks();
    let evaluator = Evaluator::new(&widest, Reading::Written);
    let mut paths = widest.grants.iter().map(|grant| &grant.route.path).chain(&mounts);
    paths.any(|path| mounts.iter().any(|mount| path.is_within(mount)) && evaluator.view(path) == View::WRITE).then(
        || {
            let reason = "the command may write to the cgroup file system, and so could lift it";
            Shortfall::new(Grade::Unenforced, reason, "add `protect \"/sys/fs/cgroup\"`")
        },
    )
}

/// A mount and a Landlock rule both stay with the file that they were made for.
pub(super) fn single_file() -> Shortfall {
    let reason = "it is a single file, so if a program outside replaces it, the command keeps the old one";
    Shortfall::new(Grade::Launch, reason, "grant its directory")
}

/// Neither a mount nor a Landlock rule can cover a name that was not there when it was made.
pub(super) fn glob_at_launch() -> Shortfall {
    Shortfall::new(Grade::Launch, "a glob covers only what matched at launch", "name the paths without `glob`")
}

/// The broker cannot execute a program for the command, so the kernel keeps the right to.
pub(super) fn without_mask() -> Shortfall {
    let reason =
        "a file that a program outside puts there cannot be opened, but its name and size show, and it can be executed";
    Shortfall::new(
        Grade::Sealed,
        reason,
        "work in a project that does not hold it, or make the directories above it read-only",
    )
    .noticeable(false)
}
