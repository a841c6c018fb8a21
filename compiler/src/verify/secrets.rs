//! A secret's source cannot be read inside, as a file or through any variable.

use super::ensure;
use crate::diagnostic::{Code, Diagnostic};
use crate::eval::{Backing, Evaluator, Reading, Supply, View};
use crate::ir::{Grant, PathRule, Policy, Route, Secret, SecretSource, ValuePart};
use crate::network::HostSet;

pub(super) fn check(policy: &Policy) -> Vec<Diagnostic> {
    if policy.network.secrets.is_empty() {
        return Vec::new();
    }
    // A file that is absent today must be hidden on the day that it is there.
    let evaluator = Evaluator::new(policy, Reading::Written);
    let check = |secret: &Secret| {
        let is_spelled_out = secret.hosts.iter().all(|host| matches!(host.pattern.hosts, HostSet::One(_)));
        ensure(is_spelled_out, Code::SecretReadable, "a secret is for hosts that are not spelled out", &secret.place)?;
        let supply = policy.environment.verdict(secret.name.as_bytes(), true).passes();
        let message = "a secret's variable holds something other than its dummy";
        ensure(matches!(supply, Some(Supply::Dummy(_))), Code::SecretReadable, message, &secret.place)?;
        match &secret.source {
            SecretSource::Variable => check_variable(policy, secret),
            SecretSource::File { route, .. } => check_file(&evaluator, secret, route),
            SecretSource::Unnamed => Ok(()),
        }
    };
    policy.network.secrets.iter().filter_map(|secret| check(secret).err()).collect()
}

fn check_variable(policy: &Policy, secret: &Secret) -> Result<(), Diagnostic> {
    let (environment, name) = (&policy.environment, &secret.name);
    let part = ValuePart::Variable(name.clone());
    let mut assignments = environment.set.values().chain(environment.default.values());
    let assigned = assignments.find(|assignment| assignment.value.contains(&part)).map(|assignment| &assignment.place);
    let Some(place) = environment.bound.get(name).or(assigned) else { return Ok(()) };
    Err(Diagnostic::new(Code::SecretReadable, format!("the value of the secret `{name}` could reach the command"))
        .at(place, "read here")
        .at(&secret.place, "a secret here")
        .help(format!("remove the `let`; in the value of an `env set`, `${{{name}}}` is the dummy")))
}

/// The launcher puts the dummy into a copy, so a copy may be there.
fn check_file(evaluator: &Evaluator<'_>, secret: &Secret, route: &Route) -> Result<(), Diagnostic> {
    let (policy, verdict) = (evaluator.policy(), evaluator.verdict(&route.path));
    let shown = policy.show(&route.path);
    if !matches!(verdict.view.backing, Backing::None | Backing::Scratch | Backing::Copy) {
        let opens =
            |grant: &&Grant| grant.is_live() && !grant.opens.is_empty() && route.path.is_within(&grant.route.path);
        let opener = policy.grants.iter().find(opens).map(|grant| &grant.place);
        let grant = opener.or_else(|| policy.place(PathRule::Grant(verdict.grant?)));
        let message = format!("the command could read `{shown}`, which holds the secret `{}`", secret.name);
        let error = Diagnostic::new(Code::SecretReadable, message).at(&secret.place, "a secret here");
        let error = grant.into_iter().fold(error, |error, place| error.at(place, "granted here"));
        return Err(error.help(format!(
            "add `deny {}`; an `expose` gives the command a copy with the dummy in it",
            policy.quote(&route.path)
        )));
    }
    let mut links = route.links.iter();
    let Some(link) = links.find(|link| link.at.parent().is_some_and(|up| evaluator.view(&up) == View::WRITE)) else {
        return Ok(());
    };
    let message = format!("this secret is read through the symlink `{}`, from `{shown}`", policy.show(&link.at));
    Err(Diagnostic::new(Code::SelfWidening, message)
        .at(&secret.place, super::widening::PLANTED)
        .help(format!("if the link is yours, name where it leads: `from file {}`", policy.quote(&route.path))))
}
