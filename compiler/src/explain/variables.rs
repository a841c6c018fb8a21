//! Whether a variable reaches the command.

use super::answer::{Answer, Reason};
use crate::backend::proxy_variables;
use crate::eval::Supply;
use crate::host::Host;
use crate::ir::Policy;
use crate::source::Place;
use crate::text::{quoted, visible};

pub fn variable_query(policy: &Policy, host: &dyn Host, name: &[u8]) -> Answer {
    let verdict = policy.environment.verdict(name, true);
    let (shown, text) = (visible(name), quoted(name));
    let reason = |role, place: &Place| {
        let rule = policy.rules().map(|(_, rule)| rule).find(|rule| rule.place() == place);
        Reason::new(role, place, rule.map(|rule| rule.describe(policy)).unwrap_or_default(), None)
    };
    let mut rules = Vec::from_iter(verdict.dropped_by.map(|drop| reason("dropped by", &drop.place)));
    let mut notes = Vec::new();
    match verdict.supply {
        Some(Supply::Set(assignment) | Supply::Default(assignment)) => rules.push(reason("set by", &assignment.place)),
        Some(Supply::Dummy(place)) => rules.push(reason("replaced by", place)),
        Some(Supply::Given(_)) => notes.push("`--env` gives it".into()),
        Some(Supply::Kept(keep)) => {
            rules.push(reason("kept by", &keep.place));
            notes.extend(
                (!host.facts().variables.contains_key(&name.into()))
                    .then(|| "the launcher does not have it now".into()),
            );
        }
        None => {}
    }
    let is_set_for_proxy = proxy_variables::sets_variable(&policy.network, &policy.environment, name);
    notes.extend(is_set_for_proxy.then(|| "`sbxc run` sets it, to point programs at its proxy".into()));
    let secret = if let Some(Supply::Dummy(place)) = verdict.supply { Some(place) } else { None };
    let has_dummy = policy.network.secrets.iter().any(|secret| secret.present && secret.name.as_bytes() == name);
    let allowed = secret.is_none() && (is_set_for_proxy || verdict.passes().is_some());
    let (outcome, change) = match (verdict.dropped_by, secret) {
        (_, Some(place)) => (
            if has_dummy {
                "denied: the command gets a dummy"
            } else {
                "denied, and there is no dummy, as the secret is missing"
            },
            format!("remove the `secret` at {place}"),
        ),
        _ if allowed => ("allowed", format!("add `env drop {text}`")),
        (Some(drop), _) if drop.place.file() == 0 => ("denied", format!("remove the `env drop` at {}", drop.place)),
        (Some(_), _) => ("denied", format!("add `override env keep {text} because \"…\"`")),
        (None, _) => ("denied, as nothing keeps or sets it", format!("add `env keep {text}`")),
    };
    Answer {
        allowed,
        summary: format!("variable `{shown}`: {outcome}"),
        path: None,
        view: None,
        rules,
        notes,
        change: Some(change),
    }
}
