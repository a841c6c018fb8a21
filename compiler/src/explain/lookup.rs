//! Where a path leads inside the sandbox, which may lack a symlink that the host follows.

use crate::backend::{Artifact, Lowered};
use crate::eval::{Backing, Evaluator, Reading, View};
use crate::ir::{Access, Grant, Link, Policy, Route};
use crate::path::AbsPath;

/// Where the command's lookup of a route ends: as on the host, or at the first symlink that it does not follow.
pub(super) fn destination(evaluator: &Evaluator<'_>, lowered: Option<&Lowered>, route: &Route) -> AbsPath {
    let is_unfollowed = |link: &&Link| match lowered.map(|lowered| &lowered.artifact) {
        // Landlock does not govern lookups, so only the broker's stand-in for a scratch directory hides a link.
        Some(Artifact::Landlock(plan)) => plan.bare().is_some_and(|bare| bare.hides(evaluator, &link.at)),
        _ => is_replaced_or_hidden(evaluator, link),
    };
    route.links.iter().find(is_unfollowed).map_or_else(|| route.path.clone(), |link| link.at.join(&*link.rest))
}

/// Whether a copy takes the place of a symlink, or a `deny` or a scratch directory hides it. A hidden link is still
/// there if a grant leads through it.
fn is_replaced_or_hidden(evaluator: &Evaluator<'_>, link: &Link) -> bool {
    let is_hidden = link.at.parent().map(|up| evaluator.verdict(&up)).is_some_and(|up| {
        up.view.backing == Backing::Scratch || (up.limit == Access::None && evaluator.view(&link.at) == View::HIDDEN)
    });
    let leads_through = |grant: &Grant| grant.present && grant.route.links.iter().any(|own| own.at == link.at);
    evaluator.view(&link.at.join(&*link.rest)) == View::COPY
        || (is_hidden && !evaluator.policy().grants.iter().any(leads_through))
}

/// Whether a grant lies at or beneath `path`, or leads through there.
pub(super) fn leads_to_grant(policy: &Policy, path: &AbsPath) -> bool {
    let evaluator = Evaluator::new(policy, Reading::Effective);
    let passes = |route: &Route| route.stops().chain([&route.path]).any(|stop| stop.is_within(path));
    let is_shown = |grant: &Grant| {
        let verdict = evaluator.verdict(&grant.route.path);
        verdict.view != View::HIDDEN || verdict.socket.is_some()
    };
    policy.workdir.is_within(path)
        || policy.grants.iter().any(|grant| grant.present && passes(&grant.route) && is_shown(grant))
}

/// The first symlink or `..` directory of a route that the sandbox lacks. `end` is the route's [`destination`]: a
/// lookup that ends early passes through none.
pub(super) fn missing_stop<'a>(policy: &Policy, route: &'a Route, end: &AbsPath) -> Option<&'a AbsPath> {
    if *end != route.path || route.links.iter().any(|link| link.at == *end) {
        return None;
    }
    let evaluator = Evaluator::new(policy, Reading::Launch);
    let is_live = |path: &AbsPath| evaluator.view(path).backing == Backing::Host;
    let links = route.links.iter().map(|link| &link.at).filter(|link| !link.parent().is_some_and(|up| is_live(&up)));
    let detours = route.detours.iter().filter(|directory| !is_live(directory));
    links.chain(detours).find(|stop| !leads_to_grant(policy, stop))
}
