//! How well `native` and `bwrap` hold each rule.

use super::planner::{DirectoryBacking, ParentMount, Placement};
use super::points::Points;
use super::{Abilities, Action, Role, Step, fifos};
use crate::backend::grade::{Grade, Grades, SEALED, Shortfall, no_later_paths, scratch_value, unrecorded, worst};
use crate::backend::landlock::SCOPES_ABI;
use crate::backend::letter_case::Spellings;
use crate::backend::{gateway, linux};
use crate::diagnostic::{Code, Diagnostic};
use crate::eval::{Evaluator, Reading, View};
use crate::host::{FileKind, Host};
use crate::ir::{
    Access, Cap, CapKind, Grant, GrantId, GrantKind, LimitKind, PathRule, Policy, Route, Rule, RuleId, TMP,
};
use crate::path::{AbsPath, PathMap};

const MOVE_IT: &str = "work in a project that does not hold it, or make the directories above it read-only";
const GRANT_PARTS: &str = "grant the parts of that directory that are needed";

struct Grader<'a> {
    policy: &'a Policy,
    host: &'a dyn Host,
    points: &'a Points,
    placement: &'a Placement,
    abilities: Abilities,
    evaluator: Evaluator<'a>,
    /// The rules that need a gateway, if there is none.
    unserved: Vec<RuleId>,
    /// The paths that have a mount of their own to show something, with whether it is a writable one of the host's.
    shown: PathMap<bool>,
    /// Each read-only tree of the host's with a writable mount in it, and that mount. When the host
    /// renames a mount point, the mount goes along, so it can end up anywhere in the tree.
    movable_writes: PathMap<AbsPath>,
}

pub(super) fn grade(
    policy: &Policy,
    host: &dyn Host,
    points: &Points,
    steps: &[Step],
    placement: &Placement,
    abilities: Abilities,
) -> Grades {
    let evaluator = Evaluator::new(policy, Reading::Effective);
    let unserved = if abilities.has_supervisor { Vec::new() } else { policy.network.served().collect() };
    let shown = steps.iter().filter_map(|step| Some((step.path.clone(), shows(&step.action)?))).collect();
    let movable_writes = PathMap::default();
    let mut grader = Grader { policy, host, points, placement, abilities, evaluator, unserved, shown, movable_writes };
    grader.movable_writes = grader.find_movable_writes();
    let spellings = Spellings::new(&grader.evaluator, host);
    Grades::assess(policy, |id, rule| worst([grader.rule(id, rule), spellings.grade(rule)]))
}

/// For a mount that carries out a grant, whether it lets the command write to the host.
fn shows(action: &Action) -> Option<bool> {
    match *action {
        Action::Bind { writable, role: Role::Rule | Role::Socket, .. } => Some(writable),
        Action::Device | Action::Copy { .. } | Action::Tmpfs { mode: 0o755 } => Some(false),
        Action::Bind { role: Role::Pin | Role::Sibling, .. }
        | Action::Connector { .. }
        | Action::Tmpfs { .. }
        | Action::ReadOnly
        | Action::Directory { .. }
        | Action::Symlink { .. }
        | Action::MaskDirectory
        | Action::MaskFile
        | Action::PinLink
        | Action::Proc
        | Action::Dev => None,
    }
}

/// One warning for each directory in which a `deny` would have been sealed, had it been shadowed.
pub(super) fn lost_seals(policy: &Policy, placement: &Placement) -> impl Iterator<Item = Diagnostic> {
    placement.unshadowed.iter().filter_map(|(directory, why)| {
        let mut caps = policy.caps.iter().filter(|cap| cap.search.is_none() && cap.kind == CapKind::Deny);
        let cap = caps.find(|cap| cap.route.path.is_beneath(directory))?;
        let message = format!(
            "a denied file that appears or is replaced in `{}` during the run can be read, as {why}",
            policy.show(directory)
        );
        Some(Diagnostic::new(Code::WeakCap, message).at(&cap.place, "graded `launch`").help(GRANT_PARTS))
    })
}

fn abstract_sockets() -> Shortfall {
    let reason = "the host's abstract Unix sockets come with its network, and nothing here keeps the command from them";
    let remedy = "list the hosts instead, or use `sbxc run` on Linux 6.12 or later, where Landlock does";
    Shortfall { tolerated: true, ..Shortfall::new(Grade::Unenforced, reason, remedy) }
}

fn readable_newcomer() -> Shortfall {
    let reason =
        "the command cannot create or change it, but can read a file that a program outside puts there during the run";
    Shortfall::new(Grade::Launch, reason, "add `sealed`")
}

impl Grader<'_> {
    fn rule(&self, id: RuleId, rule: Rule<'_>) -> Option<Shortfall> {
        match rule {
            // Nothing is mounted for it.
            Rule::Grant(_, grant) if !grant.present => SEALED,
            Rule::Grant(index, grant) => match grant.kind {
                GrantKind::Read | GrantKind::Write => self.tree(grant),
                GrantKind::Scratch => self.scratch(index, grant),
                GrantKind::Expose(_) => self.mount_point(&grant.route.path),
                GrantKind::Device | GrantKind::Socket => {
                    self.shown.contains_key(&grant.route.path).then(linux::single_file)
                }
            },
            Rule::Cap(_, cap) => self.cap(cap),
            Rule::AskPath(_) if !self.abilities.has_supervisor => Some(no_later_paths()),
            Rule::AskPath(ask) => self.abilities.broker.is_none().then(|| {
                let reason = "without the broker, only a tree with no cap in it can be granted, and only for reading";
                Shortfall::new(Grade::Narrower, reason, "launch without `--broker never` or `allow nesting`")
                    .noticeable(ask.kind.access() == Access::Write)
            }),
            Rule::Journal(_) => self.abilities.broker.is_none().then(unrecorded),
            Rule::EnvKeep(_) | Rule::EnvDrop(_) => SEALED,
            Rule::EnvSet(_, value) | Rule::EnvDefault(_, value) => {
                scratch_value(value, || self.evaluator.view(&AbsPath::new(TMP)) == View::SCRATCH)
            }
            Rule::ConnectAny(_) => (self.abilities.landlock < SCOPES_ABI).then(abstract_sockets),
            Rule::Secret(_) => (!self.abilities.has_supervisor).then(gateway::secret_without_proxy),
            Rule::Connect(_) | Rule::AskConnect(_) | Rule::Request(_) | Rule::Listen(_) => gateway::grade_if_closed(
                id,
                &self.unserved,
                "bubblewrap alone has no proxy, so no host or port is open",
            ),
            Rule::DenyConnect(_) | Rule::DenyRequest(_) | Rule::Debugging(_) | Rule::Loopback(_) => SEALED,
            // Linux has neither.
            Rule::Service(_) | Rule::Keychain(_) => SEALED,
            Rule::Nesting(_) => linux::nesting_as_root(self.host),
            Rule::Limit(LimitKind::Time | LimitKind::Files, _) => self.limit(),
            Rule::Limit(LimitKind::Processes, _) => worst([self.limit(), linux::process_limit_as_root(self.host)]),
            Rule::Limit(LimitKind::Memory, _) => {
                worst([self.limit(), linux::cgroup_limit(self.policy, self.host, "memory")])
            }
            Rule::Limit(LimitKind::Cpu, _) => worst([self.limit(), linux::cgroup_limit(self.policy, self.host, "cpu")]),
            Rule::Limit(LimitKind::Scratch, _) => (!self.abilities.pools_scratch).then(|| {
                let reason = "each scratch directory gets an equal part of it, `/dev/shm` among them";
                Shortfall::new(Grade::Narrower, reason, "use the `native` target, where they share it")
            }),
            Rule::OtherSockets => self.abilities.must_mask_sockets(self.policy).then(|| {
                let reason = "the host's sockets in granted trees are masked as the kernel lists them at launch";
                Shortfall::new(Grade::Launch, reason, "use `sbxc run` without `allow nesting` on Linux 7.1 or later")
            }),
        }
    }

    fn scratch(&self, id: GrantId, grant: &Grant) -> Option<Shortfall> {
        if self.placement.unplaced.contains(&PathRule::Grant(id)) {
            let reason = "it is absent from a directory in which no mount point can be made";
            return Some(Shortfall::new(Grade::Narrower, reason, "create the directory on the host"));
        }
        // One that has no mount of its own is held by whatever is mounted at or above it.
        grant.route.path.prefixes().find_map(|path| self.in_live_directory(&AbsPath::new(path)))
    }

    fn limit(&self) -> Option<Shortfall> {
        (!self.abilities.has_supervisor)
            .then(|| Shortfall::new(Grade::Unenforced, "only sbxc's own launcher sets limits", "use `sbxc run`"))
    }

    fn tree(&self, grant: &Grant) -> Option<Shortfall> {
        let path = &grant.route.path;
        let kind = self.policy.kind(path).filter(|_| self.shown.contains_key(path));
        let holes = grant.holes.iter().map(|hole| self.restriction(hole, self.evaluator.view(&hole.path).on_host()));
        let own = [
            kind.filter(|kind| *kind != FileKind::Directory).map(|_| linux::single_file()),
            if kind == Some(FileKind::Fifo) { self.writable_fifo(path) } else { SEALED },
            self.mount_point(path),
            self.shadow_in(path),
        ];
        worst(holes.chain(own))
    }

    fn cap(&self, cap: &Cap) -> Option<Shortfall> {
        if cap.search.is_none() {
            return self.restriction(&cap.route, cap.kind.limit().max(self.evaluator.verdict(&cap.route.path).limit));
        }
        // A glob's route ends where its search starts, which it does not cap.
        let search = match cap.kind.limit() {
            left if !self.abilities.brokers(left) && self.abilities.broker.is_some() => Some(readable_newcomer()),
            left if !self.abilities.brokers(left) => Some(linux::glob_at_launch()),
            Access::None => Some(linux::without_mask()),
            Access::Read | Access::Write => SEALED,
        };
        let own = [search, self.route(&cap.route, cap.kind.limit())];
        worst(own.into_iter().chain(cap.roots().iter().map(|root| self.writable_fifo(root))))
    }

    /// A cap or a hole on one path.
    fn restriction(&self, route: &Route, left: Access) -> Option<Shortfall> {
        if left == Access::Write {
            return SEALED;
        }
        let moved_write = if self.abilities.brokers(left) { SEALED } else { self.moved_write(&route.path) };
        worst([self.route(route, left), moved_write, self.writable_fifo(&route.path)])
    }

    fn mount_point(&self, path: &AbsPath) -> Option<Shortfall> {
        if self.shown.contains_key(path) { self.in_live_directory(path) } else { SEALED }
    }

    /// The kernel removes a mount when the host removes or replaces its mount point.
    fn in_live_directory(&self, path: &AbsPath) -> Option<Shortfall> {
        (self.parent_mount(path)?.widest_live > Access::None).then(|| {
            let reason = "it is mounted in a directory of the host's, where a program outside can remove or replace it";
            Shortfall::new(Grade::Launch, reason, "grant the parts of the directory above it that are needed")
        })
    }

    fn shadow_in(&self, tree: &AbsPath) -> Option<Shortfall> {
        let shadow = self.placement.shadowed.iter().find(|shadow| shadow.is_within(tree))?;
        let reason =
            format!("`{}` holds a cap, so it shows the entries that it had at launch", self.policy.show(shadow));
        Some(Shortfall::new(Grade::Launch, reason, GRANT_PARTS))
    }

    fn find_movable_writes(&self) -> PathMap<AbsPath> {
        let read_only_tree = |mount: &AbsPath| {
            let live = |path: AbsPath| Some((self.parent_mount(&path)?.widest_live, path));
            let (access, first) =
                mount.prefixes().map(AbsPath::new).filter_map(live).find(|(access, _)| *access > Access::None)?;
            if access == Access::Read { first.parent() } else { None }
        };
        let writable = self.shown.iter().filter(|(_, writable)| **writable);
        writable.filter_map(|(mount, _)| Some((read_only_tree(mount)?, mount.clone()))).collect()
    }

    fn moved_write(&self, root: &AbsPath) -> Option<Shortfall> {
        let (_, mount) = self.movable_writes.iter().find(|(tree, _)| root.is_within(tree) || tree.is_within(root))?;
        let reason = format!("a program outside can move the writable `{}` there", self.policy.show(mount));
        Some(Shortfall::new(Grade::Launch, reason, GRANT_PARTS))
    }

    /// Landlock stops the write, except beneath a mount on which it has to allow writing.
    fn writable_fifo(&self, root: &AbsPath) -> Option<Shortfall> {
        if self.abilities.broker.is_some() || self.evaluator.view(root) != View::READ {
            return SEALED;
        }
        let is_writable = |above: AbsPath| self.evaluator.view(&above).access == Access::Write;
        if self.abilities.has_file_rights(self.policy) && !root.ancestors().any(is_writable) {
            return SEALED;
        }
        let fifo = self.policy.show(&fifos::find(&self.evaluator, self.host, root)?);
        let reason = format!("`{fifo}` is a FIFO, and a read-only mount does not stop a write to one");
        Some(Shortfall::new(Grade::Unenforced, reason, "deny the FIFO, or remove it"))
    }

    fn parent_mount(&self, path: &AbsPath) -> Option<ParentMount> {
        *self.placement.parents.get(self.points.position(path)?)?
    }

    /// How well the end of `route` is held to `left`, the access that the policy leaves there.
    fn route(&self, route: &Route, left: Access) -> Option<Shortfall> {
        if left == Access::Write {
            return SEALED;
        }
        let links = || route.links.iter().map(|link| &link.at);
        // The planner stops at a device or a copy, so beneath one the nearest planned ancestor counts.
        let nearest =
            |path: &AbsPath| self.parent_mount(path).or_else(|| path.ancestors().find_map(|up| self.parent_mount(&up)));
        let host_can_replace = |path: &&AbsPath| nearest(path).is_some_and(|above| above.widest_live > left);
        let command_can_replace = |link: &&AbsPath| {
            !self.abilities.pins_symlinks
                && self.abilities.broker.is_none()
                && self.parent_mount(link).is_some_and(|above| above.backing == DirectoryBacking::Live(Access::Write))
        };
        worst([
            links().find(host_can_replace).map(|link| self.replaceable_by_host(link)),
            Some(&route.path).filter(host_can_replace).and_then(|end| self.replaceable_end(end, left)),
            links().find(command_can_replace).map(|link| self.unpinned(link, left)),
        ])
    }

    fn replaceable_end(&self, path: &AbsPath, left: Access) -> Option<Shortfall> {
        let is_shadowless = || self.placement.unshadowed.iter().any(|(directory, _)| path.is_beneath(directory));
        match self.abilities.broker {
            Some(level) if level.holds(left) => (left == Access::None).then(linux::without_mask),
            Some(_) if !is_shadowless() => Some(readable_newcomer()),
            Some(_) | None => Some(self.replaceable_by_host(path)),
        }
    }

    fn replaceable_by_host(&self, path: &AbsPath) -> Shortfall {
        if let Some((directory, why)) = self.placement.unshadowed.iter().find(|(at, _)| path.is_beneath(at)) {
            let reason = format!("`{}` cannot be shadowed, as {why}", self.policy.show(directory));
            return Shortfall::new(Grade::Launch, reason, GRANT_PARTS);
        }
        let reason = match self.policy.exists(path) {
            _ if self.abilities.broker.is_some() => "it leads through a symlink, which a program outside can replace",
            true => "it lies in a writable tree, where a program outside can replace it, which removes the mount",
            false => "it lies in a writable tree, where it can be created or replaced during the run",
        };
        Shortfall::new(Grade::Launch, reason, MOVE_IT)
    }

    /// Replacing a link to a secret reveals nothing in this run. Replacing one to a protected file
    /// is as good as writing that file.
    fn unpinned(&self, link: &AbsPath, left: Access) -> Shortfall {
        let grade = if left == Access::None { Grade::Launch } else { Grade::Unenforced };
        let link = self.policy.show(link);
        let reason = format!("the command could replace the symlink `{link}`, which this target cannot pin");
        let remedy = "use `sbxc run --target native`, or put the file itself in place of the link";
        Shortfall::new(grade, reason, remedy).noticeable(true)
    }
}
