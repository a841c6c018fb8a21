//! The `landlock` target: Landlock and seccomp alone, for hosts that forbid namespaces.
//!
//! A Landlock rule only ever adds rights, to a file and all beneath it. So a read-only tree with
//! something hidden in it is granted entry by entry, and a writable one cannot hold a cap at all.

mod grading;
mod ruleset;

use std::collections::BTreeMap;

pub use self::ruleset::{Allowance, Ruleset, SCOPES_ABI, SOCKETS_ABI, rights};
use super::gateway::GatewayPlan;
use super::grade::Grades;
use super::linux::{Limits, LinuxPlan};
use super::mounts::{self, MountPlan};
use super::seccomp::{self, Protocols, Sharing};
use super::{Artifact, LaunchFacts, letter_case};
use crate::diagnostic::{Code, Diagnostic, Report};
use crate::eval::{Evaluator, Reading, View};
use crate::host::{FileKind, Host};
use crate::ir::{Access, GrantId, PathRule, Policy, Process};
use crate::limits;
use crate::path::AbsPath;
use crate::text::quoted;
use crate::verify::Verified;

/// Below this, `truncate` empties a file that is only readable.
const OLDEST_ABI: u32 = 3;
/// From this ABI on, Landlock filters TCP by port.
const PORTS_ABI: u32 = 4;

const DEVICES: [&str; 6] = ["null", "zero", "full", "random", "urandom", "tty"];
/// The rest of the host's `/proc` would show its other processes.
const PROC_FILES: [&str; 7] = ["cpuinfo", "filesystems", "loadavg", "meminfo", "stat", "uptime", "version"];

/// For each grant whose tree could not be allowed whole, the reason.
type SplitTrees = BTreeMap<GrantId, String>;

pub(super) fn lower(
    policy: &Verified,
    host: &dyn Host,
    launch: &LaunchFacts,
    report: &mut Report,
) -> Result<(Artifact, Grades), Diagnostic> {
    let abi = host.facts().landlock;
    if abi < OLDEST_ABI {
        let message = format!("the landlock target needs Landlock ABI {OLDEST_ABI}, and this host has {abi}");
        return Err(Diagnostic::new(Code::WrongTarget, message)
            .help("use Linux 6.2 or later, with `landlock` in its `lsm=` list"));
    }
    let evaluator = Evaluator::new(policy, Reading::Effective);
    let (mut allowances, split) = trees(&evaluator, host);
    allowances.extend(single_files(&evaluator, launch));
    let (grades, vacant) = grading::grade(&evaluator, host, launch, &allowances, &split);
    report.push(grading::gaps(abi));

    let (mut ruleset, mut gateway) = (Ruleset::new(abi, allowances), GatewayPlan::default());
    let network = if policy.network.any.is_some() {
        Protocols::All
    } else if filters_ports(policy, abi) {
        gateway = GatewayPlan::new(&policy.network, launch.proxy);
        ruleset.filter_ports(&gateway);
        Protocols::Tcp
    } else {
        Protocols::None
    };
    let sharing = Sharing { network, unix_sockets: abi >= SOCKETS_ABI };
    let (process, arch) =
        (Process { nesting: None, ..policy.process.clone() }, seccomp::Arch::named(&host.facts().arch)?);
    let plan = LinuxPlan {
        namespaces: 0,
        mounts: MountPlan { preparation: mounts::materialised(policy), vacant, ..MountPlan::default() },
        host_network: network == Protocols::All,
        gateway,
        workdir: policy.workdir.clone(),
        landlock: ruleset,
        seccomp: seccomp::lower(&process, arch, Some(sharing), None),
        notify: seccomp::notify::lower(arch, launch.observes_calls, None, host.facts().landlock),
        broker: None,
        limits: Limits::of(&process),
    };
    Ok((Artifact::Landlock(plan), grades))
}

/// Whether the command gets TCP, on the ports of the gateway alone.
fn filters_ports(policy: &Policy, abi: u32) -> bool {
    abi >= PORTS_ABI && policy.network.served().next().is_some()
}

/// Each path at which access can change, with the access there and the least at or beneath it.
fn points(evaluator: &Evaluator<'_>) -> BTreeMap<AbsPath, (Access, Access)> {
    let policy = evaluator.policy();
    let grants = policy.grants.iter().filter(|grant| grant.present);
    let granted = grants.flat_map(|grant| std::iter::once(&grant.route).chain(&grant.holes)).map(|route| &route.path);
    let own = ["/dev", "/proc"].map(AbsPath::new);
    let mut points = BTreeMap::new();
    for path in granted.chain(policy.caps.iter().flat_map(|cap| cap.roots())).chain(&own) {
        let live = |path: &AbsPath| evaluator.view(path).on_host_tree();
        let floor = live(path);
        for above in std::iter::once(path.clone()).chain(path.ancestors()) {
            let (_, least) = points.entry(above).or_insert_with_key(|above| (live(above), live(above)));
            *least = floor.min(*least);
        }
    }
    points
}

fn trees(evaluator: &Evaluator<'_>, host: &dyn Host) -> (Vec<Allowance>, SplitTrees) {
    let (policy, points) = (evaluator.policy(), points(evaluator));
    let (mut allowances, mut split) = (Vec::new(), SplitTrees::new());
    let mut open: Vec<(&AbsPath, Access)> = Vec::new();
    for (path, &(access, least)) in &points {
        while open.pop_if(|(above, _)| !path.is_within(above)).is_some() {}
        let Some(node) = policy.nodes.get(path).filter(|node| node.kind != FileKind::Symlink) else { continue };
        if access <= open.last().map_or(Access::None, |(_, inherited)| *inherited) {
            continue;
        }
        let grant = evaluator.verdict(path).grant;
        let rule = grant.map(PathRule::Grant);
        // The root is always split, or it would give every device and process.
        if least >= access || node.kind != FileKind::Directory || (access == Access::Write && !path.is_root()) {
            allowances.push(Allowance::new(access, path.clone(), node.identity, rule));
            open.push((path, access));
            continue;
        }
        let shown = policy.show(path);
        let reason = match host.list(path, limits::RULES) {
            Err(error) => format!("`{shown}` holds something hidden, and cannot be granted entry by entry: {error}"),
            Ok(mut entries) => {
                entries.retain(|entry| matches!(entry.kind, FileKind::Directory | FileKind::File));
                let beneath = points
                    .range::<AbsPath, _>(path..)
                    .map(|(point, _)| point)
                    .take_while(|point| point.is_within(path));
                letter_case::drop_respelled(&mut entries, policy, beneath);
                entries.sort_by(|a, b| a.name.cmp(&b.name));
                let siblings = entries.iter().map(|entry| path.join(&*entry.name));
                let siblings = siblings
                    .filter(|sibling| !points.contains_key(sibling) && evaluator.view(sibling).on_host() >= access);
                allowances.extend(siblings.map(|path| Allowance::new(access, path, None, rule)));
                format!("`{shown}` holds something hidden, so it cannot be listed and new entries stay closed")
            }
        };
        if let Some(grant) = grant {
            split.entry(grant).or_insert(reason);
        }
    }
    (allowances, split)
}

/// An exposure is a live rule on one file: there is nowhere to put a copy.
fn single_files(evaluator: &Evaluator<'_>, launch: &LaunchFacts) -> Vec<Allowance> {
    let policy = evaluator.policy();
    let own = |access, path| Allowance::new(access, path, None, None);
    let mut allowances: Vec<_> =
        DEVICES.iter().map(|name| own(Access::Write, AbsPath::new("/dev").join(name))).collect();
    allowances.extend(PROC_FILES.iter().map(|name| own(Access::Read, AbsPath::new("/proc").join(name))));
    allowances.extend(launch.scratch.iter().map(|scratch| own(Access::Write, scratch.clone())));
    allowances.extend(launch.connector.iter().map(|program| own(Access::Read, program.clone())));
    allowances.extend(evaluator.sockets().map(|(id, path)| {
        let identity = policy.nodes.get(path).and_then(|node| node.identity);
        Allowance::new(Access::None, path.clone(), identity, Some(PathRule::Grant(id)))
    }));
    for (id, grant) in policy.grants.iter().enumerate().filter(|(_, grant)| grant.present) {
        let (access, path, kind) = match (evaluator.view(&grant.route.path), grant.exposure()) {
            (View::COPY, Some(exposure)) if !launch.withheld.contains(&grant.route.path) => {
                (Access::Read, &exposure.from.path, FileKind::File)
            }
            (View::DEVICE, _) => (Access::Write, &grant.route.path, FileKind::Device),
            _ => continue,
        };
        let node = policy.nodes.get(path).filter(|node| node.kind == kind);
        allowances
            .extend(node.map(|node| Allowance::new(access, path.clone(), node.identity, Some(PathRule::Grant(id)))));
    }
    allowances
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
