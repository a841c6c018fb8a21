//! How well `native` and `bwrap` hold each rule.

use super::Abilities;
use super::planner::{DirectoryBacking, ParentMount, Placement};
use super::points::Points;
use crate::backend::grade::{Grade, Grades, SEALED, Shortfall, worst};
use crate::backend::landlock::SCOPES_ABI;
use crate::backend::{gateway, linux};
use crate::eval::{Evaluator, Reading};
use crate::host::Host;
use crate::ir::{Access, Cap, Grant, GrantKind, LimitKind, PathRule, Policy, Route, Rule, RuleId};
use crate::path::AbsPath;

struct Grader<'a> {
    policy: &'a Policy,
    host: &'a dyn Host,
    points: &'a Points,
    placement: &'a Placement,
    abilities: Abilities,
    evaluator: Evaluator<'a>,
    /// The rules that need a gateway, if there is none.
    unserved: Vec<RuleId>,
}

pub(super) fn grade(
    policy: &Policy,
    host: &dyn Host,
    points: &Points,
    placement: &Placement,
    abilities: Abilities,
) -> Grades {
    let evaluator = Evaluator::new(policy, Reading::Effective);
    let unserved = if abilities.has_supervisor { Vec::new() } else { policy.network.served().collect() };
    let grader = Grader { policy, host, points, placement, abilities, evaluator, unserved };
    Grades::assess(policy, |id, rule| grader.rule(id, rule))
}

impl Grader<'_> {
    fn rule(&self, id: RuleId, rule: Rule<'_>) -> Option<Shortfall> {
        match rule {
            // Nothing is mounted for it.
            Rule::Grant(_, grant) if !grant.present => SEALED,
            Rule::Grant(index, grant) => match grant.kind {
                GrantKind::Read | GrantKind::Write => self.holes(grant),
                GrantKind::Scratch => self.placement.unplaced.contains(&PathRule::Grant(index)).then(|| {
                    let reason = "it is absent from a directory in which no mount point can be made";
                    Shortfall::new(Grade::Narrower, reason, "create the directory on the host")
                }),
                GrantKind::Device | GrantKind::Socket | GrantKind::Expose(_) => SEALED,
            },
            Rule::Cap(_, cap) => self.cap(cap),
            Rule::EnvKeep(_) | Rule::EnvDrop(_) | Rule::EnvSet(..) | Rule::EnvDefault(..) => SEALED,
            Rule::ConnectAny(_) => (self.abilities.landlock < SCOPES_ABI).then(|| {
                let reason =
                    "the host's abstract Unix sockets come with its network, and nothing here keeps the command from them";
                let remedy = "list the hosts instead, or use `sbxc run` on Linux 6.12 or later, where Landlock does";
                Shortfall { tolerated: true, ..Shortfall::new(Grade::Unenforced, reason, remedy) }
            }),
            Rule::Connect(_) | Rule::Listen(_) => {
                gateway::grade_if_closed(id, &self.unserved, "bubblewrap alone has no proxy, so no host or port is open")
            }
            Rule::DenyConnect(_) | Rule::Debugging(_) => SEALED,
            // Linux has neither.
            Rule::Mach(_) | Rule::Keychain(_) => SEALED,
            Rule::Nesting(_) => linux::nesting_as_root(self.host),
            Rule::Limit(LimitKind::Time | LimitKind::Files, _) => self.limit(),
            Rule::Limit(LimitKind::Processes, _) => worst([self.limit(), linux::process_limit_as_root(self.host)]),
            Rule::OtherSockets => self.abilities.must_mask_sockets(self.policy).then(|| {
                let reason = "the host's sockets in granted trees are masked as the kernel lists them at launch";
                Shortfall::new(Grade::Launch, reason, "use `sbxc run` without `allow nesting` on Linux 7.1 or later")
            }),
        }
    }

    fn limit(&self) -> Option<Shortfall> {
        (!self.abilities.has_supervisor)
            .then(|| Shortfall::new(Grade::Unenforced, "only sbxc's own launcher sets limits", "use `sbxc run`"))
    }

    fn holes(&self, grant: &Grant) -> Option<Shortfall> {
        worst(grant.holes.iter().map(|hole| self.route(hole, self.evaluator.view(&hole.path).on_host())))
    }

    fn cap(&self, cap: &Cap) -> Option<Shortfall> {
        match cap.search {
            // A glob's route ends where its search starts, which it does not cap.
            Some(_) => worst([Some(linux::glob_at_launch()), self.route(&cap.route, cap.kind.limit())]),
            None => self.route(&cap.route, cap.kind.limit().max(self.evaluator.verdict(&cap.route.path).limit)),
        }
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
                && self.parent_mount(link).is_some_and(|above| above.backing == DirectoryBacking::Live(Access::Write))
        };
        worst([
            links().chain([&route.path]).find(host_can_replace).map(|path| self.replaceable_by_host(path)),
            links().find(command_can_replace).map(|link| self.unpinned(link, left)),
        ])
    }

    fn replaceable_by_host(&self, path: &AbsPath) -> Shortfall {
        if let Some((directory, why)) = self.placement.unshadowed.iter().find(|(at, _)| path.is_beneath(at)) {
            let reason = format!("`{}` cannot be shadowed, as {why}", self.policy.show(directory));
            return Shortfall::new(Grade::Launch, reason, "grant the parts of that directory that are needed");
        }
        let reason = match self.policy.exists(path) {
            true => "it lies in a writable tree, where the host can replace it and so knock the mount off",
            false => "it lies in a writable tree, where the host can create or replace it during the run",
        };
        let remedy = "move it out of the writable tree, or make the directories above it read-only";
        Shortfall::new(Grade::Launch, reason, remedy)
    }

    /// Replacing a link to a secret reveals nothing in this run. Replacing one to a protected file
    /// is as good as writing that file.
    fn unpinned(&self, link: &AbsPath, left: Access) -> Shortfall {
        let grade = if left == Access::None { Grade::Launch } else { Grade::Unenforced };
        let link = self.policy.show(link);
        let reason = format!("the command could replace the symlink `{link}`, which this target cannot pin");
        let remedy =
            "use `sbxc run --target native` without `allow nesting`, or put the file itself in place of the link";
        Shortfall::new(grade, reason, remedy).noticeable(true)
    }
}
