//! The `landlock` target, for hosts that forbid namespaces: Landlock, seccomp and the broker.
//!
//! With the broker, Landlock lets the command change nothing and connect nowhere. Without it, Landlock gives all
//! that the command has, so a writable tree can hold no cap.

mod allowances;
mod grading;
mod ruleset;

pub use self::allowances::{DEVICES, PROC_FILES};
pub use self::ruleset::{Allowance, Ruleset, SCOPES_ABI, SOCKETS_ABI, rights};
use super::broker::BrokerPlan;
use super::gateway::GatewayPlan;
use super::grade::Grades;
use super::linux::{Limits, LinuxPlan};
use super::mounts::{self, Input, MountPlan};
use super::seccomp::bare::Duties;
use super::seccomp::{self, Protocols, Sharing};
use super::{Artifact, LaunchFacts};
use crate::diagnostic::{Code, Diagnostic, Report};
use crate::eval::{Evaluator, Reading, View};
use crate::host::Host;
use crate::ir::{Access, Grant, Policy, Process};
use crate::path::{AbsPath, PathMap};
use crate::text::{Bytes, quoted};
use crate::verify::Verified;

/// Below this, file rights forbid every rename across directories.
const OLDEST_ABI: u32 = 2;
/// Below this, `truncate` empties a file that is only readable, unless the broker makes it.
const TRUNCATION_ABI: u32 = 3;
/// From this ABI on, Landlock filters TCP by port.
const PORTS_ABI: u32 = 4;

/// Whether the run has the broker.
fn choose_broker(host: &dyn Host, launch: &LaunchFacts, report: &mut Report) -> Result<bool, Diagnostic> {
    let abi = host.facts().landlock;
    let obstacle = (launch.offers_broker && abi >= OLDEST_ABI).then(|| host.broker_obstacle(false)).flatten();
    if let Some(obstacle) = obstacle {
        let message = format!("the landlock target holds fewer rules, as there can be no broker: {obstacle}");
        report.push(Diagnostic::new(Code::NoBroker, message).help("pass `--broker never` to accept that"));
    }
    let is_brokered = launch.offers_broker && obstacle.is_none();
    let (oldest, linux, without) =
        if is_brokered { (OLDEST_ABI, "5.19", "") } else { (TRUNCATION_ABI, "6.2", " without the broker") };
    if abi < oldest {
        let message = format!("the landlock target needs Landlock ABI {oldest}{without}, and this host has {abi}");
        return Err(Diagnostic::new(Code::WrongTarget, message)
            .help(format!("use Linux {linux} or later, with `landlock` in its `lsm=` list")));
    }
    Ok(is_brokered)
}

pub(super) fn lower(
    policy: &Verified,
    host: &dyn Host,
    launch: &LaunchFacts,
    report: &mut Report,
) -> Result<(Artifact, Grades), Diagnostic> {
    let (abi, is_brokered) = (host.facts().landlock, choose_broker(host, launch, report)?);
    let (evaluator, host_network) = (Evaluator::new(policy, Reading::Effective), policy.network.any.is_some());
    let most = if is_brokered { Access::Read } else { Access::Write };
    let (mut paths, split) = allowances::trees(&evaluator, host, most);
    paths.extend(allowances::single_files(&evaluator, launch, most));
    let allowed = Allowed::of(&paths);
    let duties = is_brokered.then_some(Duties { network: !host_network, signals: abi < SCOPES_ABI });
    let is_readable = |path: &AbsPath| allowed.at(path) > Access::None;
    let broker = duties.map(|duties| BrokerPlan::bare(&evaluator, host, duties, launch.scratch.as_ref(), is_readable));
    let level = broker.as_ref().map(|broker| broker.level);
    let (grades, vacant) = grading::grade(&evaluator, host, launch, &allowed, &split, level);
    report.push(grading::gaps(abi, is_brokered));

    let (mut ruleset, mut gateway) = (Ruleset::new(abi, paths), GatewayPlan::default());
    let network = if host_network {
        Protocols::All
    } else if is_brokered {
        if abi >= PORTS_ABI {
            ruleset.filter_ports(&gateway);
        }
        gateway = GatewayPlan::new(&policy.network, launch.proxy);
        Protocols::None
    } else if filters_ports(policy, abi) {
        gateway = GatewayPlan::on_host_loopback(&policy.network, launch.proxy);
        ruleset.filter_ports(&gateway);
        Protocols::Tcp
    } else {
        Protocols::None
    };
    let sharing = Sharing { network, unix_sockets: abi >= SOCKETS_ABI, is_brokered };
    let (process, arch) =
        (Process { nesting: None, ..policy.process.clone() }, seccomp::Arch::named(&host.facts().arch)?);
    let mut mounts = MountPlan { preparation: mounts::materialised(policy), vacant, ..MountPlan::default() };
    if is_brokered {
        mounts.inputs = copies(&evaluator, launch);
    }
    if let Some(directory) = launch.scratch.as_ref().filter(|_| is_brokered) {
        mounts.add_git_excludes(policy, &hidden(&evaluator), directory.join(".git-excludes"));
    }
    let plan = LinuxPlan {
        namespaces: 0,
        mounts,
        host_network,
        gateway,
        workdir: policy.workdir.clone(),
        landlock: ruleset,
        seccomp: seccomp::lower(&process, arch, Some(sharing), None),
        notify: seccomp::notify::lower(arch, launch.observes_calls, level, duties, abi),
        broker,
        limits: Limits::of(&process),
    };
    Ok((Artifact::Landlock(plan), grades))
}

/// What the Landlock rules give.
pub struct Allowed(PathMap<Access>);

impl Allowed {
    pub fn of(allowances: &[Allowance]) -> Self {
        let mut allowed = PathMap::default();
        for allowance in allowances {
            let access = allowed.entry(allowance.path.clone()).or_insert(Access::None);
            *access = allowance.access().max(*access);
        }
        Self(allowed)
    }

    pub fn at(&self, path: &AbsPath) -> Access {
        path.prefixes().filter_map(|prefix| self.0.get(prefix).copied()).max().unwrap_or(Access::None)
    }
}

/// The exposures, whose copies the broker hands out.
fn copies(evaluator: &Evaluator<'_>, launch: &LaunchFacts) -> Vec<Input> {
    let grants = evaluator.policy().grants.iter().enumerate().filter(|(_, grant)| grant.present);
    let copy = |(id, grant): (_, &Grant)| {
        let (path, exposure) = (&grant.route.path, grant.exposure()?);
        (evaluator.view(path) == View::COPY && !launch.withheld.contains(path)).then(|| Input {
            path: path.clone(),
            from: Some(exposure.from.path.clone()),
            appended: Bytes::default(),
            on_failure: exposure.on_failure,
            grant: Some(id),
        })
    };
    grants.filter_map(copy).collect()
}

/// The host's files that a rule hides in a directory that the command can list.
fn hidden(evaluator: &Evaluator<'_>) -> Vec<AbsPath> {
    let policy = evaluator.policy();
    let routes = policy.grants.iter().flat_map(|grant| std::iter::once(&grant.route).chain(&grant.holes));
    let paths = policy.caps.iter().flat_map(|cap| cap.roots()).chain(routes.map(|route| &route.path));
    let is_listed = |path: &AbsPath| path.parent().is_some_and(|up| evaluator.view(&up).on_host_tree() > Access::None);
    paths
        .filter(|path| policy.exists(path) && evaluator.view(path) == View::HIDDEN && is_listed(path))
        .cloned()
        .collect()
}

/// Whether the command gets TCP without the broker, on the ports of the gateway alone.
fn filters_ports(policy: &Policy, abi: u32) -> bool {
    abi >= PORTS_ABI && policy.network.served().next().is_some()
}

pub fn render(policy: &Policy, plan: &LinuxPlan) -> String {
    let name = policy.files.first().map_or("", |file| file.name.as_str());
    let mut lines = vec![format!(
        "# The landlock plan for {name}, in the project {}, at ABI {}.",
        policy.project, plan.landlock.abi
    )];
    lines.extend(
        plan.mounts.preparation.iter().map(|step| format!("on the host: materialise {}", quoted(step.path.bytes()))),
    );
    lines.extend(plan.landlock.paths.iter().map(
        |allowance| match allowance.rule.and_then(|rule| policy.place(rule)) {
            Some(place) => format!("{}  # {place}", allowance.describe()),
            None => allowance.describe(),
        },
    ));
    lines.extend(plan.gateway.describe());
    lines.push(format!("seccomp refuses: {}", plan.seccomp.refuses.join(", ")));
    lines.join("\n") + "\n"
}
