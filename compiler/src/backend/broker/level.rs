//! Whether a run has the broker, and which calls it must see.

use super::{Level, Restriction, restrictions, writable_trees};
use crate::diagnostic::{Code, Diagnostic, Report};
use crate::eval::{Backing, Evaluator, Reading};
use crate::host::{Host, Obstacle};
use crate::ir::{Absence, Access, PathRule, Policy};
use crate::path::AbsPath;

/// The lowest level that holds the policy, if it needs the broker and the host can have one.
pub(in crate::backend) fn choose(policy: &Policy, host: &dyn Host, report: &mut Report) -> Option<Level> {
    let effective = Evaluator::new(policy, Reading::Effective);
    let trees = writable_trees(&effective);
    // The broker can say how to grant a path only if it sees the refused read.
    let for_control =
        (!policy.asks.is_empty()).then_some(Level::Opens).or((!policy.journals.is_empty()).then_some(Level::Changes));
    if trees.is_empty() && for_control.is_none() {
        return None;
    }
    let needs = restrictions(&effective).filter_map(|restriction| needed(&effective, &trees, &restriction));
    let guards_git = policy.repositories.iter().any(|repository| repository.guarded);
    let for_caps = needs.chain(guards_git.then_some(Level::Changes)).max();
    let level = for_caps.max(for_control)?;
    let obstacle = if policy.process.nesting.is_some() {
        Some(Obstacle::Nesting)
    } else if host.facts().landlock < 2 {
        Some(Obstacle::NoLandlock)
    } else if trees.iter().any(|tree| tree.bytes().starts_with(b"/dev/")) {
        // The Landlock rule for the sandbox's devices would reach it.
        Some(Obstacle::WritableDev)
    } else {
        host.broker_obstacle(true)
    };
    let Some(obstacle) = obstacle else { return Some(level) };
    // The profile chose that itself, and is not told so at every launch.
    if obstacle != Obstacle::Nesting || for_control.is_some() || policy.caps.iter().any(|cap| cap.sealed) {
        let loss = match for_caps {
            Some(_) => "caps in writable trees cover only what is there at launch",
            None => "`journal` and `ask` do not hold in full",
        };
        let message = format!("{loss}, as there can be no broker: {obstacle}");
        report.push(Diagnostic::new(Code::NoBroker, message).help("pass `--broker never` to accept that"));
    }
    None
}

fn needed(effective: &Evaluator<'_>, trees: &[&AbsPath], restriction: &Restriction<'_>) -> Option<Level> {
    let (policy, &Restriction { rule, route, left }) = (effective.policy(), restriction);
    let is_inside = |path: &AbsPath| trees.iter().any(|tree| path.is_beneath(tree));
    let cap = match rule {
        PathRule::Cap(id) => policy.caps.get(id),
        // Only a mount can give a scratch directory.
        PathRule::Grant(id) if !policy.grants.get(id)?.is_live() => return None,
        PathRule::Grant(_) => None,
    };
    let search = cap.and_then(|cap| cap.search.as_ref());
    let acts_there = match search {
        Some(search) => trees.iter().any(|tree| search.pattern.enter(tree).is_some()),
        None => {
            let is_shown = |parent: AbsPath| effective.view(&parent).backing == Backing::Host;
            is_inside(&route.path) && route.path.parent().is_some_and(is_shown)
        }
    };
    if !acts_there {
        return route.stops().any(is_inside).then_some(Level::Changes);
    }
    // A mask hides what is there. Nothing but the broker can hide what is yet to come.
    let hides_newcomers = cap.is_some_and(|cap| {
        cap.sealed || (search.is_none() && cap.absence != Absence::Existing && !policy.exists(&route.path))
    });
    Some(if left == Access::None && hides_newcomers { Level::Opens } else { Level::Changes })
}
