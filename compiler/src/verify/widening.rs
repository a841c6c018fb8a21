//! No self-widening: a run cannot make the next one wider.

use super::ensure;
use crate::diagnostic::{Code, Diagnostic};
use crate::eval::{Evaluator, Reading, View};
use crate::ir::{Absence, Access, Grant, GrantKind, Link, PathRule};
use crate::source::Place;

pub(super) const PLANTED: &str = "the link stands in a writable tree, so an earlier run may have planted it";

pub(super) fn check(evaluator: &Evaluator<'_>) -> Vec<Diagnostic> {
    let policy = evaluator.policy();
    let own = policy.files.iter().filter_map(|file| file.path.as_ref()).chain(&policy.configuration);
    let mut errors: Vec<_> = own
        .filter_map(|path| {
            let message = format!("the run could rewrite `{path}`, which governs it");
            let safe = evaluator.verdict(path).limit < Access::Write;
            ensure(safe, Code::SelfWidening, &message, Place::built_in()).err()
        })
        .collect();

    errors.extend(policy.state.iter().filter_map(|path| {
        let message = format!("the run could read `{path}`, which holds the journals");
        let safe = evaluator.verdict(path).limit == Access::None;
        ensure(safe, Code::SelfWidening, &message, Place::built_in()).err()
    }));

    let plantable = |link: &&Link| link.at.parent().is_some_and(|up| evaluator.view(&up) == View::WRITE);
    for cap in policy.caps.iter().filter(|cap| cap.absence == Absence::Materialise) {
        let path = &cap.route.path;
        let holder = std::iter::once(path.clone())
            .chain(path.ancestors())
            .find(|at| policy.nodes.get(at).is_some_and(|node| node.identity.is_some()));
        let outside = holder.is_some_and(|holder| holder != *path && evaluator.view(&holder) != View::WRITE);
        if outside && let Some(link) = cap.route.links.iter().find(plantable) {
            let message = format!(
                "this would create `{}`, outside the writable trees, through the symlink `{}`",
                policy.show(path),
                policy.show(&link.at)
            );
            errors.push(
                Diagnostic::new(Code::SelfWidening, message)
                    .at(&cap.place, PLANTED)
                    .help("if the link is yours, create the directory that it leads to"),
            );
        }
    }
    let suspects: Vec<Vec<&Link>> = policy
        .grants
        .iter()
        .map(|grant| if gives_host_files(grant) { links(grant).filter(plantable).collect() } else { Vec::new() })
        .collect();
    if suspects.iter().all(Vec::is_empty) {
        return errors;
    }
    let others = Evaluator::with_rules(policy, Reading::Effective, |rule| match rule {
        PathRule::Grant(id) => suspects.get(id).is_some_and(Vec::is_empty),
        PathRule::Cap(_) => true,
    });
    for (grant, links) in policy.grants.iter().zip(&suspects) {
        let Some(link) = links.first() else { continue };
        let target = grant.exposure().map_or(&grant.route.path, |exposure| &exposure.from.path);
        let verdict = others.verdict(target);
        // A link that a cap also takes cannot lead an override into that cap by surprise.
        let opened = || grant.opens.iter().filter_map(|id| policy.caps.get(*id));
        let shared = links.iter().all(|link| opened().all(|cap| cap.route.links.iter().any(|own| own.at == link.at)));
        let otherwise = if shared { verdict.granted } else { verdict.view.on_host() };
        let gains = match grant.kind {
            GrantKind::Socket => verdict.socket.is_none(),
            GrantKind::Device if verdict.view != View::DEVICE => true,
            GrantKind::Read | GrantKind::Write | GrantKind::Scratch | GrantKind::Device | GrantKind::Expose(_) => {
                otherwise < grant.kind.access()
            }
        };
        if verdict.view != View::SYSTEM && gains {
            let (at, to) = (policy.show(&link.at), policy.show(target));
            let message =
                format!("this grant leads through the symlink `{at}` to `{to}`, which is not otherwise granted");
            errors.push(Diagnostic::new(Code::SelfWidening, message).at(&grant.place, PLANTED).help(format!(
                "if the link is yours, grant where it leads: `{} {}`",
                grant.kind.keyword(),
                policy.quote(target)
            )));
        }
    }
    errors
}

fn gives_host_files(grant: &Grant) -> bool {
    grant.present && !matches!(grant.kind, GrantKind::Scratch)
}

/// The symlinks that decide which of the host's files a grant gives.
fn links(grant: &Grant) -> impl Iterator<Item = &Link> {
    let copied = grant.exposure().into_iter().flat_map(|exposure| &exposure.from.links);
    grant.route.links.iter().chain(copied)
}
