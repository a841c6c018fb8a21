//! The plan for the broker, which holds caps in writable trees whatever appears there.
//!
//! Landlock gives the command no right to change a file of the host's. A seccomp filter sends each call
//! that would to the launcher, which asks the [`Judge`] about the real path and makes the call itself.

mod bare;
mod judge;
mod level;

use std::collections::BTreeMap;

pub use self::bare::Bare;
pub use self::judge::{Children, Judge};
pub(super) use self::level::choose;
use super::mounts::{Action, Role, Step};
use crate::eval::{Evaluator, Reading, View};
use crate::ir::{Access, GrantKind, PathRule, Policy, Route};
use crate::path::AbsPath;

/// Which calls go to the broker.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    /// Those that change a file.
    Changes,
    /// Every open as well.
    Opens,
}

impl Level {
    /// Whether the broker alone holds a rule that leaves `left`.
    pub fn holds(self, left: Access) -> bool {
        left > Access::None || self == Self::Opens
    }
}

#[derive(Clone, Debug)]
pub struct BrokerPlan {
    pub level: Level,
    /// The paths in writable trees that are, or lead to, a cap, a hole or a mount point. No symlink may be put at one.
    pub ways: BTreeMap<AbsPath, Way>,
    /// The roots of the sandbox's own file systems.
    pub private: Vec<AbsPath>,
    /// Only on the `landlock` target.
    pub bare: Option<Bare>,
}

#[derive(Clone, Copy, Debug)]
pub struct Way {
    pub rule: Option<PathRule>,
    /// Whether what is there must stay: it is a mount point, or a symlink or directory that a rule leads through.
    pub is_pinned: bool,
}

impl BrokerPlan {
    pub(super) fn new(policy: &Policy, level: Level, steps: &[Step]) -> Self {
        let is_writable = |step: &&Step| matches!(step.action, Action::Bind { writable: true, directory: true, .. });
        let scratch = steps.iter().filter(|step| is_scratch(step) && holds_host_files(policy, steps, &step.path));
        let trees: Vec<_> = steps.iter().filter(is_writable).chain(scratch).map(|step| &step.path).collect();
        let is_mount = |step: &&Step| !matches!(step.action, Action::Directory { .. } | Action::Symlink { .. });
        let mount_points = steps.iter().filter(is_mount).map(|step| (&step.path, step.rule));
        let ways = ways(&Evaluator::new(policy, Reading::Effective), &trees, mount_points);

        let own = steps.iter().filter(|step| matches!(step.action, Action::Tmpfs { .. } | Action::Dev));
        let has_own_root = !steps.first().is_some_and(|first| first.path.is_root());
        let private = has_own_root.then(AbsPath::root).into_iter().chain(own.map(|step| step.path.clone())).collect();
        Self { level, ways, private, bare: None }
    }
}

/// The directories of the host's that the command can write.
fn writable_trees<'a>(effective: &Evaluator<'a>) -> Vec<&'a AbsPath> {
    let grants = effective.policy().grants.iter();
    let writes = grants.filter(|grant| grant.present && matches!(grant.kind, GrantKind::Write));
    writes.map(|grant| &grant.route.path).filter(|tree| effective.view(tree) == View::WRITE).collect()
}

fn ways<'a>(
    effective: &Evaluator<'_>,
    trees: &[&AbsPath],
    pinned: impl Iterator<Item = (&'a AbsPath, Option<PathRule>)>,
) -> BTreeMap<AbsPath, Way> {
    let mut ways = BTreeMap::<_, Way>::new();
    let mut add = |path: &AbsPath, rule, is_pinned| {
        let is_inside = |path: &AbsPath| trees.iter().any(|tree| path.is_beneath(tree));
        if is_inside(path) {
            ways.entry(path.clone()).or_insert(Way { rule, is_pinned }).is_pinned |= is_pinned;
            for above in path.ancestors().take_while(is_inside) {
                ways.entry(above).or_insert(Way { rule, is_pinned: false });
            }
        }
    };
    for Restriction { rule, route, .. } in restrictions(effective) {
        add(&route.path, Some(rule), false);
        route.stops().for_each(|stop| add(stop, Some(rule), true));
    }
    pinned.for_each(|(path, rule)| add(path, rule, true));
    ways
}

fn is_scratch(step: &Step) -> bool {
    step.action == Action::Tmpfs { mode: 0o755 }
}

/// Whether a tree or file of the host's is mounted beneath `directory`, or may be later. A Landlock rule there would
/// reach it.
pub(super) fn holds_host_files(policy: &Policy, steps: &[Step], directory: &AbsPath) -> bool {
    let is_host_file = |step: &&Step| matches!(step.action, Action::Bind { role, .. } if role != Role::Socket);
    steps.iter().filter(is_host_file).any(|step| step.path.is_beneath(directory))
        || policy.asks.iter().any(|ask| ask.route.path.is_within(directory))
}

/// A cap, a hole or a scratch directory: what takes something of the host's away.
struct Restriction<'a> {
    rule: PathRule,
    /// For a glob, it ends where the search starts.
    route: &'a Route,
    /// The most that it leaves.
    left: Access,
}

fn restrictions<'a>(effective: &'a Evaluator<'a>) -> impl Iterator<Item = Restriction<'a>> {
    let policy = effective.policy();
    let caps = policy.caps.iter().enumerate().map(|(id, cap)| {
        let opened = if cap.search.is_some() { Access::None } else { effective.verdict(&cap.route.path).limit };
        Restriction { rule: PathRule::Cap(id), route: &cap.route, left: cap.kind.limit().max(opened) }
    });
    let grants = policy.grants.iter().enumerate().filter(|(_, grant)| grant.present).flat_map(move |(id, grant)| {
        let scratch = Some(&grant.route).filter(|_| matches!(grant.kind, GrantKind::Scratch));
        let restriction = move |route: &'a Route| {
            let left = effective.view(&route.path).on_host();
            (left < grant.kind.access()).then_some(Restriction { rule: PathRule::Grant(id), route, left })
        };
        grant.holes.iter().chain(scratch).filter_map(restriction)
    });
    caps.filter(|cap| cap.left < Access::Write).chain(grants)
}
