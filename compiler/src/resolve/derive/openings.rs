//! Which caps an `override` loosens, and where an exposure's copy goes.

use crate::diagnostic::{Code, Diagnostic};
use crate::eval::{Evaluator, Reading};
use crate::host::{FileKind, HostError};
use crate::ir::{Access, Cap, CapId, CapKind, CapOrigin, Grant, OnFailure, Policy, Route};
use crate::path::{AbsPath, PathMap};
use crate::resolve::Resolver;

/// Whether an exposure would copy a denied file other than the one that it names.
fn copies_a_secret(evaluator: &Evaluator<'_>, grant: &Grant) -> bool {
    grant.exposure().is_some_and(|exposure| {
        exposure.from.path != grant.route.path && evaluator.verdict(&exposure.from.path).limit == Access::None
    })
}

/// Whether an override in the file of `grant` may loosen `cap`.
pub(crate) fn may_open(policy: &Policy, grant: &Grant, cap: &Cap) -> bool {
    let (ours, theirs) = (grant.place.file(), cap.place.file());
    match cap.origin {
        CapOrigin::Own => false,
        // Git's caps count as standing in a file that the `git write` statement's file uses.
        CapOrigin::Git if ours == theirs => true,
        _ => policy.uses(ours, theirs),
    }
}

impl Resolver<'_> {
    pub(in crate::resolve) fn open_caps(&mut self) {
        if !self.policy.grants.iter().any(Grant::is_override) {
            return;
        }
        let policy = &self.policy;
        let evaluator = Evaluator::new(policy, Reading::Written);
        let denied = |path: &AbsPath| evaluator.caps_over(path).iter().any(|(_, cap)| cap.kind == CapKind::Deny);
        let mut changes = Vec::new();
        for (id, grant) in policy.grants.iter().enumerate().filter(|(_, grant)| grant.is_override()) {
            let mut route = grant.route.clone();
            // A link inside a denied directory is one of its secrets: the override names the
            // link, and opens nothing else that is denied.
            let inside = |link: &crate::ir::Link| link.at.parent().is_some_and(|up| denied(&up));
            if let Some(hop) = route.links.iter().position(inside) {
                if grant.exposure().is_some() {
                    route = stop_at_link(route, hop);
                } else if denied(&route.path) {
                    changes.push((id, None));
                    continue;
                }
            }
            let loosened =
                |(_, cap): &(CapId, &Cap)| may_open(policy, grant, cap) && cap.kind.limit() < grant.kind.access();
            let opens = evaluator.caps_over(&route.path).into_iter().filter(loosened).map(|(id, _)| id);
            changes.push((id, Some((opens.collect(), route))));
        }
        for (id, change) in changes {
            let Some(grant) = self.policy.grants.get_mut(id) else { continue };
            let Some(opening) = change else {
                grant.present = false;
                let (place, path) = (grant.place.clone(), grant.route.path.clone());
                let shown = self.policy.show(&path);
                let message =
                    format!("this override is dropped: it leads through a symlink to `{shown}`, which is denied");
                self.note(&place, message.clone());
                let help = "name the file that the link leads to, if that is meant to be open";
                self.report.push(Diagnostic::new(Code::OpeningDropped, message).at(&place, "here").help(help));
                continue;
            };
            (grant.opens, grant.route) = opening;
        }
    }

    /// Applies the `or` clause of each exposure that is already known to fail.
    pub(in crate::resolve) fn skip_failing_exposures(&mut self) {
        if self.policy.grants.iter().all(|grant| grant.exposure().is_none()) {
            return;
        }
        let evaluator = Evaluator::new(&self.policy, Reading::Effective);
        let mut skipped = Vec::new();
        let present = self.policy.grants.iter().filter(|grant| grant.present);
        let followed: PathMap<()> =
            present.flat_map(|grant| &grant.route.links).map(|link| (link.at.clone(), ())).collect();
        for (id, grant) in self.policy.grants.iter().enumerate().filter(|(_, grant)| grant.present) {
            let Some(exposure) = grant.exposure() else { continue };
            let from = &exposure.from.path;
            let cause = if crate::ir::is_always_present(self.policy.os, from) {
                format!("it leads to `{from}`, which is not a regular file")
            } else if copies_a_secret(&evaluator, grant) {
                format!("it leads to `{}`, which is denied", self.policy.show(from))
            } else if let Some(kind @ (FileKind::Directory | FileKind::Symlink)) =
                self.locator.nodes.get(from).map(|node| node.kind)
            {
                HostError::NotAFile(kind).to_string()
            } else if let Some(link) = grant.route.path.ancestors().find(|above| followed.contains_key(above)) {
                format!("its copy would lie beneath `{}`, which must stay a symlink", self.policy.show(&link))
            } else {
                continue;
            };
            let code = match exposure.on_failure {
                OnFailure::Warn => Code::ExposureSkipped,
                OnFailure::Refuse => Code::ExposureRefused,
            };
            let message = format!("cannot expose `{}`: {cause}", self.policy.show(&grant.route.path));
            let help = "make it a regular file, or a link to one that no cap denies";
            self.report.push(Diagnostic::new(code, &message).at(&grant.place, "exposed here").help(help));
            skipped.push((id, grant.place.clone(), message));
        }
        for (id, place, message) in skipped {
            self.note(&place, message);
            if let Some(grant) = self.policy.grants.get_mut(id) {
                grant.present = false;
            }
        }
    }
}

/// The route to what an exposure names, without following the link at `hop` or any later one.
fn stop_at_link(mut route: Route, hop: usize) -> Route {
    let unfollowed = route.links.split_off(hop);
    let Some(link) = unfollowed.first() else { return route };
    route.path = link.at.join(&*link.rest);
    route
}
