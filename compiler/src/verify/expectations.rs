//! The profile's own `expect` lines.

use std::collections::{BTreeMap, BTreeSet};

use crate::diagnostic::{Code, Diagnostic};
use crate::eval::{Evaluator, Reading, RequestSearch, Supply, View};
use crate::ir::{
    Access, CapId, Expectation, Grant, GrantId, NamePattern, Network, OnFailure, PathRule, Policy, Subject,
};
use crate::names;
use crate::network::Pattern;
use crate::path::AbsPath;
use crate::source::Place;

/// What went wrong, the rule that causes it and its label, and the help.
pub(super) type Counterexample<'a> = (String, Option<(&'a Place, &'static str)>, String);

pub(super) fn check(policy: &Policy) -> Vec<Diagnostic> {
    if policy.expectations.is_empty() {
        Vec::new()
    } else if policy.has_asks() {
        // `can` must hold before anyone has granted anything, and `cannot` after they have granted all.
        [check_some(policy, |it| it.can), check_some(&policy.granting_asks(), |it| !it.can)].concat()
    } else {
        check_some(policy, |_| true)
    }
}

fn check_some(policy: &Policy, is_chosen: fn(&&Expectation) -> bool) -> Vec<Diagnostic> {
    // An expectation is about the profile, so it holds whether or not its path exists today.
    let evaluator = Evaluator::new(policy, Reading::Written);
    let granted = policy
        .grants
        .iter()
        .flat_map(|grant| std::iter::once(&grant.route).chain(grant.exposure().map(|copy| &copy.from)))
        .map(|route| &route.path);
    // Access only ever rises at the path of a grant.
    let reachable: BTreeMap<_, _> = granted.map(|path| (path, evaluator.view_with_copies(path).0.on_host())).collect();
    let [readable, writable] = [Access::Read, Access::Write].map(|access| {
        reachable.iter().filter(|(_, it)| **it >= access).map(|(path, _)| *path).collect::<BTreeSet<_>>()
    });
    let sockets: BTreeMap<_, _> = evaluator.sockets().map(|(id, path)| (path, id)).collect();
    let networks = [&policy.network];
    let mut search = RequestSearch::new(&networks);
    let check = |Expectation { can, subject, place }: &Expectation| {
        let (message, cause, help) = match (subject, can) {
            (Subject::Path { access, path }, true) => can_reach(&evaluator, *access, path),
            (Subject::Path { access, path }, false) => {
                let reachable = if *access == Access::Write { &writable } else { &readable };
                cannot_reach(&evaluator, *access, path).or_else(|| {
                    let beneath =
                        reachable.range::<&AbsPath, _>(path..).next().filter(|grant| grant.is_within(path))?;
                    cannot_reach(&evaluator, *access, beneath)
                })
            }
            (Subject::Socket { path }, true) => can_use_socket(&evaluator, path),
            (Subject::Socket { path }, false) => cannot_use_socket(policy, &sockets, path),
            (Subject::Connect(pattern), true) => can_connect(&policy.network, pattern),
            (Subject::Connect(pattern), false) => cannot_connect(&policy.network, pattern),
            (Subject::Request(hosts, set), _) => {
                super::requests::counterexample(&mut search, &policy.network, *can, (hosts, set))
            }
            (Subject::Variable { name }, true) => can_pass(policy, name),
            (Subject::Variable { name }, false) => cannot_pass(policy, name),
        }?;
        // A profile can always be tightened, so `can` gives way to a cap that its own file knows nothing of.
        let is_foreign = |(cause, _): &(&Place, _)| {
            let is_known =
                cause.is_built_in() || cause.file() == place.file() || policy.uses(place.file(), cause.file());
            !is_known || cause.is_later_cap()
        };
        let error = if *can && cause.as_ref().is_some_and(is_foreign) {
            Diagnostic::new(Code::ExpectationTightened, format!("another file overrules an expectation: {message}"))
                .help("the cap holds; narrow it if the command needs this")
        } else {
            Diagnostic::new(Code::ExpectationFails, format!("expectation fails: {message}")).help(help)
        };
        let error = error.at(place, "expected here");
        Some(cause.into_iter().fold(error, |error, (place, label)| error.at(place, label)))
    };
    let mut errors = 0;
    let is_within_limit = |found: &Diagnostic| {
        errors += usize::from(found.is_error());
        errors <= sbxc_grammar::MAX_ERRORS
    };
    policy.expectations.iter().filter(is_chosen).filter_map(check).take_while(is_within_limit).collect()
}

fn can_reach<'a>(evaluator: &Evaluator<'a>, access: Access, path: &AbsPath) -> Option<Counterexample<'a>> {
    let (policy, verdict) = (evaluator.policy(), evaluator.verdict(path));
    let (verb, shown) = (access.keyword(), policy.show(path));
    if verdict.view.access >= access {
        let grant = policy.grants.get(verdict.grant?)?;
        let may_vanish = verdict.view == View::COPY && grant.exposure()?.on_failure == OnFailure::Warn;
        return may_vanish.then(|| {
            let message = format!("`{shown}` may go missing with only a warning");
            (message, Some((&grant.place, "exposed `or warn`")), "write `or refuse`".into())
        });
    }
    let capped = verdict.cap_below(access).map(|id| (PathRule::Cap(id), "capped here"));
    let cause = capped.or(verdict.hole.map(|id| (PathRule::Grant(id), "excepted from this grant")));
    let help = match capped {
        Some(_) => "open the cap with a carve-out or an `override`, or change the expectation".into(),
        None => format!("add `{verb} {}`", policy.quote(path)),
    };
    let cause = cause.and_then(|(rule, label)| Some((policy.place(rule)?, label)));
    Some((format!("the command cannot {verb} `{shown}`"), cause, help))
}

fn cannot_reach<'a>(evaluator: &Evaluator<'a>, access: Access, path: &AbsPath) -> Option<Counterexample<'a>> {
    let (policy, (view, rule)) = (evaluator.policy(), evaluator.view_with_copies(path));
    (view.on_host() >= access).then(|| {
        let grant = if view == View::COPY { rule } else { evaluator.verdict(path).grant.map(PathRule::Grant) };
        let cap = if access == Access::Read { "deny" } else { "protect" };
        // Where a cap would have held, what opens it is the cause.
        let caps = evaluator.caps_over(path);
        let opens = |grant: &&Grant| {
            let is_decisive = |id: &CapId| policy.caps.get(*id).is_some_and(|cap| cap.kind.limit() < access);
            (grant.is_live() && grant.kind.access() >= access && path.is_within(&grant.route.path))
                && grant.opens.iter().any(|id| is_decisive(id) && caps.iter().any(|(over, _)| over == id))
        };
        let (cause, help) = match policy.grants.iter().find(opens) {
            Some(opener) => (Some((&opener.place, "opened here")), "narrow this, or change the expectation".into()),
            None => (
                grant.and_then(|grant| Some((policy.place(grant)?, "granted here"))),
                format!("narrow the grant, or add `{cap} {}`", policy.quote(path)),
            ),
        };
        (format!("the command can {} `{}`", access.keyword(), policy.show(path)), cause, help)
    })
}

fn can_use_socket<'a>(evaluator: &Evaluator<'a>, path: &AbsPath) -> Option<Counterexample<'a>> {
    let (policy, verdict) = (evaluator.policy(), evaluator.verdict(path));
    let cap = verdict.cap.and_then(|id| Some((policy.place(PathRule::Cap(id))?, "capped here")));
    let help = match cap {
        Some(_) => format!("add `override socket {} because \"…\"`", policy.quote(path)),
        None => format!("add `socket {}`", policy.quote(path)),
    };
    verdict.socket.is_none().then(|| (format!("the command cannot connect to `{}`", policy.show(path)), cap, help))
}

fn cannot_use_socket<'a>(
    policy: &'a Policy,
    sockets: &BTreeMap<&AbsPath, GrantId>,
    root: &AbsPath,
) -> Option<Counterexample<'a>> {
    let (path, &id) = sockets.range::<&AbsPath, _>(root..).next().filter(|(path, _)| path.is_within(root))?;
    Some((
        format!("the command can connect to `{}`", policy.show(path)),
        policy.place(PathRule::Grant(id)).map(|place| (place, "granted here")),
        format!("remove the grant, or add `deny {}`", policy.quote(path)),
    ))
}

/// All of the pattern passes, if its own witness does and that of each part that a cap covers.
fn can_connect<'a>(network: &'a Network, pattern: &Pattern) -> Option<Counterexample<'a>> {
    let capped = network.deny.iter().filter_map(|cap| cap.pattern.intersect(pattern));
    std::iter::once(pattern.clone()).chain(capped).find_map(|part| {
        let verdict = network.verdict(&part.witness());
        let help = match verdict.denied_by {
            Some(_) => "narrow the `deny connect`, or change the expectation".into(),
            None => format!("add `connect \"{part}\"`"),
        };
        let cause = verdict.denied_by.map(|cap| (&cap.place, "denied here"));
        (verdict.passes().and(verdict.whole))
            .is_none()
            .then(|| (format!("the command cannot connect to `{part}`"), cause, help))
    })
}

fn cannot_connect<'a>(network: &'a Network, pattern: &Pattern) -> Option<Counterexample<'a>> {
    let granted = network.grants().filter_map(|grant| grant.pattern.intersect(pattern));
    std::iter::once(pattern.clone()).chain(granted).find_map(|part| {
        let (place, _) = network.verdict(&part.witness()).passes()?;
        let help = match network.any {
            Some(_) => "list the hosts that are needed, in place of `connect any`".into(),
            None => format!("narrow the grant, or add `deny connect \"{part}\"`"),
        };
        Some((format!("the command can connect to `{part}`"), Some((place, "granted here")), help))
    })
}

fn can_pass<'a>(policy: &'a Policy, name: &NamePattern) -> Option<Counterexample<'a>> {
    let environment = &policy.environment;
    if environment.secrets.contains_key(&name.0) {
        return None;
    }
    if let Some(part) = names::dropped_part(environment, name).next() {
        let drop = environment.dropped_by(&names::generic(&part)).map(|drop| (&drop.place, "dropped here"));
        let help = format!("write `override env keep \"{}\" because \"…\"`", name.0);
        return Some((format!("`{}` does not reach the command", names::example(&part)), drop, help));
    }
    environment.verdict(&names::generic(name), true).supply.is_none().then(|| {
        (
            format!("`{}` does not reach the command", names::example(name)),
            None,
            format!("add `env keep \"{}\"`", name.0),
        )
    })
}

/// A secret's dummy does not count: this is about the launcher's value.
fn cannot_pass<'a>(policy: &'a Policy, name: &NamePattern) -> Option<Counterexample<'a>> {
    let environment = &policy.environment;
    let kept = environment.keep.iter().find_map(|keep| {
        let parts = names::intersect(name, &keep.name, false);
        let mut parts = parts.iter().filter(|part| !environment.secrets.contains_key(&part.0));
        let part = parts.find(|part| names::may_survive(environment, part))?;
        Some((names::example(part), Some((&keep.place, "kept here"))))
    });
    let assigned = || {
        let passes = |assigned: &crate::text::Bytes| {
            name.matches(assigned)
                && !matches!(environment.verdict(assigned, false).passes(), None | Some(Supply::Dummy(_)))
        };
        let found = environment.assigned().find(passes)?.to_string();
        let written = environment.set.get(&found).or(environment.default.get(&found));
        Some((found, written.map(|assignment| (&assignment.place, "set here"))))
    };
    let (example, cause) = kept.or_else(assigned)?;
    Some((format!("`{example}` can reach the command"), cause, format!("add `env drop \"{}\"`", name.0)))
}
