//! Grades each cap and exception by the ground that it ended up on.

use super::Abilities;
use super::planner::{Footing, Ground, Outcome};
use super::points::Points;
use crate::eval::{Evaluator, Reading};
use crate::ir::{Access, Policy, Route, Rule};
use crate::path::AbsPath;
use crate::source::Place;
use crate::target::grade::{Grade, Grades, Shortfall};
use crate::target::landlock::SCOPES_ABI;

struct Grader<'a> {
    policy: &'a Policy,
    points: &'a Points,
    outcome: &'a Outcome,
    abilities: Abilities,
    evaluator: Evaluator<'a>,
}

pub(super) fn grade(policy: &Policy, points: &Points, outcome: &Outcome, abilities: Abilities, grades: &mut Grades) {
    let grader = Grader { policy, points, outcome, abilities, evaluator: Evaluator::new(policy, Reading::Effective) };
    for (id, cap) in policy.caps.iter().enumerate() {
        if cap.search.is_some() {
            let reason = "a glob covers only what matched at launch";
            grades.lower(Rule::Cap(id), Shortfall::new(Grade::Launch, reason, "name the paths without `glob`"));
        }
        grader.route(Rule::Cap(id), &cap.route, cap.kind.limit(), grades);
    }
    for (id, grant) in policy.grants.iter().enumerate().filter(|(_, grant)| grant.present) {
        grant.holes.iter().for_each(|hole| grader.route(Rule::Grant(id), hole, Access::None, grades));
    }
    for rule in &outcome.unplaced {
        let reason = "it is absent from a directory in which no mount point can be made";
        grades.lower(*rule, Shortfall::new(Grade::Narrower, reason, "create the directory on the host"));
    }
    if let Some(place) = policy.network.any.as_ref().filter(|_| abilities.landlock < SCOPES_ABI) {
        let reason =
            "the host's abstract Unix sockets come with its network, and nothing here keeps the command from them";
        let remedy = "list the hosts instead, or use `sbxc run` on Linux 6.12 or later, where Landlock does";
        grades
            .lower_statement(place, Shortfall { tolerated: true, ..Shortfall::new(Grade::Unenforced, reason, remedy) });
    }
    if abilities.must_mask_sockets(policy) {
        let reason = "the host's sockets in granted trees are masked as the kernel lists them at launch";
        let remedy = "use `sbxc run` without `allow nesting` on Linux 7.1 or later";
        grades.lower_statement(&Place::built_in(), Shortfall::new(Grade::Launch, reason, remedy));
    }
}

impl Grader<'_> {
    fn footing(&self, path: &AbsPath) -> Option<Footing> {
        *self.outcome.footings.get(self.points.position(path)?)?
    }

    fn route(&self, rule: Rule, route: &Route, limit: Access, grades: &mut Grades) {
        let verdict = self.evaluator.verdict(&route.path);
        let left = limit.max(match rule {
            // A glob's route ends where its search starts, which it does not cap.
            Rule::Cap(id) if self.policy.caps.get(id).is_some_and(|cap| cap.search.is_some()) => limit,
            Rule::Cap(_) => verdict.limit,
            Rule::Grant(_) => verdict.view.on_host(),
        });
        if left == Access::Write {
            return;
        }
        let links = || route.links.iter().map(|link| &link.at);
        // Beneath a device or a copy the walk stops, so the nearest footing counts.
        let nearest = |path: &AbsPath| self.footing(path).or_else(|| path.ancestors().find_map(|up| self.footing(&up)));
        let exposed = |path: &&AbsPath| nearest(path).is_some_and(|footing| footing.exposure > left);
        if let Some(path) = links().chain([&route.path]).find(exposed) {
            grades.lower(rule, self.weakness(path));
        }
        let replaceable =
            |link: &&AbsPath| self.footing(link).is_some_and(|footing| footing.parent == Ground::Live(Access::Write));
        if let Some(link) = links().find(replaceable).filter(|_| !self.abilities.pins_symlinks) {
            // Replacing a link to a secret reveals nothing now. Replacing one to a protected file
            // is as good as writing that file.
            let grade = if left == Access::None { Grade::Launch } else { Grade::Unenforced };
            let reason = format!(
                "the command could replace the symlink `{}`, which this target cannot pin",
                self.policy.show(link)
            );
            let remedy =
                "use `sbxc run --target native` without `allow nesting`, or put the file itself in place of the link";
            grades.lower(rule, Shortfall { noticeable: true, ..Shortfall::new(grade, reason, remedy) });
        }
    }

    fn weakness(&self, path: &AbsPath) -> Shortfall {
        if let Some((directory, why)) = self.outcome.unshadowed.iter().find(|(at, _)| path.is_beneath(at)) {
            let reason = format!("`{}` cannot be shadowed, as {why}", self.policy.show(directory));
            return Shortfall::new(Grade::Launch, reason, "grant the parts of that directory that are needed");
        }
        let reason = match self.policy.exists(path) {
            true => "it lies in a writable tree, where the host can replace it and so knock the mount off",
            false => "it lies in a writable tree, where the host can create or replace it during the run",
        };
        Shortfall::new(
            Grade::Launch,
            reason,
            "move it out of the writable tree, or make the directories above it read-only",
        )
    }
}
