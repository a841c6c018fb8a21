//! The Landlock rules on files, for a sandbox that has no mounts.
//!
//! A rule only ever adds rights, to a file and all beneath it. So a read-only tree with something hidden in
//! it is granted entry by entry, and a writable one is granted whole.

use std::collections::BTreeMap;

use super::Allowance;
use crate::backend::{LaunchFacts, letter_case};
use crate::eval::{Evaluator, View};
use crate::host::{FileKind, Host};
use crate::ir::{Access, GrantId, PathRule};
use crate::limits;
use crate::path::AbsPath;

pub const DEVICES: [&str; 6] = ["null", "zero", "full", "random", "urandom", "tty"];
/// The rest of the host's `/proc` would show its other processes.
pub const PROC_FILES: [&str; 7] = ["cpuinfo", "filesystems", "loadavg", "meminfo", "stat", "uptime", "version"];

/// For each grant whose tree could not be allowed whole, the reason.
pub(super) type SplitTrees = BTreeMap<GrantId, String>;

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

/// The rules on granted trees. None gives more than `most`, which is `Read` if the broker makes the changes.
pub(super) fn trees(evaluator: &Evaluator<'_>, host: &dyn Host, most: Access) -> (Vec<Allowance>, SplitTrees) {
    let (policy, points) = (evaluator.policy(), points(evaluator));
    let (mut allowances, mut split) = (Vec::new(), SplitTrees::new());
    let mut open: Vec<(&AbsPath, Access)> = Vec::new();
    for (path, &(access, least)) in &points {
        let (is_writable, access) = (access == Access::Write, access.min(most));
        while open.pop_if(|(above, _)| !path.is_within(above)).is_some() {}
        let Some(node) = policy.nodes.get(path).filter(|node| node.kind != FileKind::Symlink) else { continue };
        if access <= open.last().map_or(Access::None, |(_, inherited)| *inherited) {
            continue;
        }
        let grant = evaluator.verdict(path).grant;
        let rule = grant.map(PathRule::Grant);
        // The root is always split, or it would give every device and process.
        if least >= access || node.kind != FileKind::Directory || (is_writable && !path.is_root()) {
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
                // The broker opens the rest.
                if most < Access::Write {
                    continue;
                }
                format!("`{shown}` holds something hidden, so it cannot be listed and new entries stay closed")
            }
        };
        if let Some(grant) = grant {
            split.entry(grant).or_insert(reason);
        }
    }
    (allowances, split)
}

/// Without the broker, an exposure is a live rule on one file: there is nowhere to put a copy.
pub(super) fn single_files(evaluator: &Evaluator<'_>, launch: &LaunchFacts, most: Access) -> Vec<Allowance> {
    let policy = evaluator.policy();
    let own = |access, path| Allowance::new(access, path, None, None);
    let mut allowances: Vec<_> =
        DEVICES.iter().map(|name| own(Access::Write, AbsPath::new("/dev").join(name))).collect();
    allowances.extend(PROC_FILES.iter().map(|name| own(Access::Read, AbsPath::new("/proc").join(name))));
    let in_scratch = if policy.has_scratch() { most } else { Access::Read };
    allowances.extend(launch.scratch.iter().map(|scratch| own(in_scratch, scratch.clone())));
    allowances.extend(launch.connector.iter().map(|program| own(Access::Read, program.clone())));
    allowances.extend(evaluator.sockets().map(|(id, path)| {
        let identity = policy.nodes.get(path).and_then(|node| node.identity);
        Allowance::new(Access::None, path.clone(), identity, Some(PathRule::Grant(id)))
    }));
    for (id, grant) in policy.grants.iter().enumerate().filter(|(_, grant)| grant.present) {
        let (access, path, kind) = match (evaluator.view(&grant.route.path), grant.exposure()) {
            (View::COPY, Some(exposure)) if most == Access::Write && !launch.withheld.contains(&grant.route.path) => {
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
