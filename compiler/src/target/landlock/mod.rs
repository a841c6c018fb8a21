//! The `landlock` target: Landlock and seccomp alone, for hosts that forbid namespaces.
//!
//! A Landlock rule only ever adds rights, to a file and all beneath it. So a read-only tree with
//! something hidden in it is granted entry by entry, and a writable one cannot hold a cap at all.

mod grading;

use std::collections::BTreeMap;

use serde::Serialize;

use super::gateway::Gateway;
use super::grade::{Grade, Grades, Shortfall};
use super::mounts::{self, MountPlan};
use super::seccomp::{self, Protocols, Sharing};
use super::{LinuxPlan, Session};
use crate::diagnostic::{Code, Diagnostic, Report};
use crate::eval::{Evaluator, Reading, View};
use crate::host::{FileKind, Host, Identity};
use crate::ir::{Access, Policy, Process, Rule};
use crate::limits;
use crate::path::AbsPath;
use crate::text::quoted;
use crate::verify::Verified;

/// Below this, `truncate` empties a file that is only readable.
const OLDEST_ABI: u32 = 3;
/// From this ABI on, Landlock filters TCP by port.
const PORTS_ABI: u32 = 4;
/// From this ABI on, Landlock scopes abstract sockets and signals.
pub const SCOPES_ABI: u32 = 6;
/// From this ABI on, Landlock keeps the command from the host's pathname sockets.
pub const SOCKETS_ABI: u32 = 9;

const DEVICES: [&str; 6] = ["null", "zero", "full", "random", "urandom", "tty"];
/// The rest of the host's `/proc` would show its other processes.
const PROC_FILES: [&str; 7] = ["cpuinfo", "filesystems", "loadavg", "meminfo", "stat", "uptime", "version"];

/// One Landlock rule.
#[derive(Clone, Debug, Serialize)]
pub struct Allowance {
    pub access: Access,
    pub path: AbsPath,
    /// Whether it allows connecting to the socket there.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub socket: bool,
    /// What the compiler saw there. Without one, the rule is skipped if the path is absent.
    #[serde(skip)]
    pub identity: Option<Identity>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rule: Option<Rule>,
}

impl Allowance {
    pub fn describe(&self) -> String {
        format!("allow {} {}", if self.socket { "socket" } else { self.access.keyword() }, quoted(self.path.bytes()))
    }
}

pub(super) fn lower(
    policy: &Verified,
    host: &dyn Host,
    session: &Session,
    grades: &mut Grades,
    report: &mut Report,
) -> Result<(LinuxPlan, Vec<Allowance>), Diagnostic> {
    let abi = host.facts().landlock;
    if abi < OLDEST_ABI {
        let message = format!("the landlock target needs Landlock ABI {OLDEST_ABI}, and this host has {abi}");
        return Err(Diagnostic::new(Code::WrongTarget, message)
            .help("use Linux 6.2 or later, with `landlock` in its `lsm=` list"));
    }
    let evaluator = Evaluator::new(policy, Reading::Effective);
    let mut allowances = trees(&evaluator, host, grades);
    allowances.extend(single_files(&evaluator, session));
    let vacant = grading::grade(&evaluator, host, session, &allowances, grades, report);
    let host_network = policy.network.any.is_some();
    let has_ports = filters_ports(policy, abi);
    let gateway = if has_ports { Gateway::new(&policy.network, session.proxy) } else { Gateway::default() };
    let network = match (host_network, has_ports) {
        (true, _) => Protocols::All,
        (false, true) => Protocols::Tcp,
        (false, false) => Protocols::None,
    };
    let sharing = Sharing { network, unix_sockets: abi >= SOCKETS_ABI };
    let process = Process { nesting: None, ..policy.process.clone() };
    let plan = LinuxPlan {
        mounts: MountPlan { preparation: mounts::materialised(policy), vacant, ..MountPlan::default() },
        host_network,
        gateway,
        workdir: policy.workdir.clone(),
        landlock: abi,
        seccomp: seccomp::lower(&process, &host.facts().arch, Some(sharing))?,
    };
    Ok((plan, allowances))
}

/// Whether the command gets TCP, on the ports of the gateway alone.
pub fn filters_ports(policy: &Policy, abi: u32) -> bool {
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
        let live = |path: &AbsPath| match evaluator.view(path) {
            view @ (View::Read | View::Write) => view.on_host(),
            _ => Access::None,
        };
        let floor = live(path);
        for above in std::iter::once(path.clone()).chain(path.ancestors()) {
            let (_, least) = points.entry(above).or_insert_with_key(|above| (live(above), live(above)));
            *least = floor.min(*least);
        }
    }
    points
}

fn trees(evaluator: &Evaluator<'_>, host: &dyn Host, grades: &mut Grades) -> Vec<Allowance> {
    let (policy, points) = (evaluator.policy(), points(evaluator));
    let mut allowances = Vec::new();
    let mut open: Vec<(&AbsPath, Access)> = Vec::new();
    for (path, &(access, least)) in &points {
        while open.pop_if(|(above, _)| !path.is_within(above)).is_some() {}
        let Some(node) = policy.nodes.get(path).filter(|node| node.kind != FileKind::Symlink) else { continue };
        if access <= open.last().map_or(Access::None, |(_, inherited)| *inherited) {
            continue;
        }
        let rule = evaluator.verdict(path).grant.map(Rule::Grant);
        // The root is always split, or it would give every device and process.
        if least >= access || node.kind != FileKind::Directory || (access == Access::Write && !path.is_root()) {
            allowances.push(Allowance { access, path: path.clone(), socket: false, identity: node.identity, rule });
            open.push((path, access));
            continue;
        }
        let shown = policy.show(path);
        let reason = match host.list(path, limits::RULES) {
            Err(error) => format!("`{shown}` holds something hidden, and cannot be granted entry by entry: {error}"),
            Ok(mut entries) => {
                entries.retain(|entry| matches!(entry.kind, FileKind::Directory | FileKind::File));
                entries.sort_by(|a, b| a.name.cmp(&b.name));
                let siblings = entries.iter().map(|entry| path.join(&*entry.name));
                let siblings = siblings
                    .filter(|sibling| !points.contains_key(sibling) && evaluator.view(sibling).on_host() >= access);
                allowances.extend(siblings.map(|path| Allowance { access, path, socket: false, identity: None, rule }));
                format!("`{shown}` holds something hidden, so it cannot be listed and new entries stay closed")
            }
        };
        let shortfall = Shortfall::new(Grade::Narrower, reason, "grant the parts of it that are needed");
        rule.into_iter().for_each(|rule| grades.lower(rule, shortfall.clone()));
    }
    allowances
}

/// An exposure is a live rule on one file: there is nowhere to put a copy.
fn single_files(evaluator: &Evaluator<'_>, session: &Session) -> Vec<Allowance> {
    let policy = evaluator.policy();
    let own = |access, path| Allowance { access, path, socket: false, identity: None, rule: None };
    let mut allowances: Vec<_> =
        DEVICES.iter().map(|name| own(Access::Write, AbsPath::new("/dev").join(name))).collect();
    allowances.extend(PROC_FILES.iter().map(|name| own(Access::Read, AbsPath::new("/proc").join(name))));
    allowances.extend(session.scratch.iter().map(|scratch| own(Access::Write, scratch.clone())));
    allowances.extend(session.connector.iter().map(|program| own(Access::Read, program.clone())));
    allowances.extend(evaluator.sockets().map(|(id, path)| Allowance {
        socket: true,
        identity: policy.nodes.get(path).and_then(|node| node.identity),
        rule: Some(Rule::Grant(id)),
        ..own(Access::None, path.clone())
    }));
    for (id, grant) in policy.grants.iter().enumerate().filter(|(_, grant)| grant.present) {
        let (access, path, kind) = match (evaluator.view(&grant.route.path), grant.exposure()) {
            (View::Copy, Some(exposure)) if !session.withheld.contains(&grant.route.path) => {
                (Access::Read, &exposure.from.path, FileKind::File)
            }
            (View::Device, _) => (Access::Write, &grant.route.path, FileKind::Device),
            _ => continue,
        };
        let node = policy.nodes.get(path).filter(|node| node.kind == kind);
        allowances.extend(node.map(|node| Allowance {
            access,
            path: path.clone(),
            socket: false,
            identity: node.identity,
            rule: Some(Rule::Grant(id)),
        }));
    }
    allowances
}

pub fn render(policy: &Policy, plan: &LinuxPlan, allowances: &[Allowance]) -> String {
    let name = policy.files.first().map_or("", |file| file.name.as_str());
    let mut lines =
        vec![format!("# The landlock plan for {name}, in the project {}, at ABI {}.", policy.project, plan.landlock)];
    lines.extend(
        plan.mounts.preparation.iter().map(|step| format!("on the host: materialise {}", quoted(step.path.bytes()))),
    );
    lines.extend(allowances.iter().map(|allowance| match allowance.rule.and_then(|rule| policy.place(rule)) {
        Some(place) => format!("{}  # {place}", allowance.describe()),
        None => allowance.describe(),
    }));
    lines.extend(plan.gateway.describe());
    lines.push(format!("seccomp refuses: {}", plan.seccomp.refuses.join(", ")));
    lines.join("\n") + "\n"
}
