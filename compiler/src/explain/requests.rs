//! Whether the command can send one HTTP request.

use super::answer::{Answer, OTHER_TARGET, Reason, TARGET_GIVES_LESS};
use crate::backend::Lowered;
use crate::backend::reach::Reach;
use crate::ir::{Policy, Rule};
use crate::network::{HttpRequest, RequestError};
use crate::source::Place;

pub(super) fn request_query(policy: &Policy, lowered: &Lowered, text: &str) -> Result<Answer, RequestError> {
    let (network, request) = (&policy.network, HttpRequest::parse(text)?);
    let (verdict, destination) = (network.request_verdict(&request), &request.destination);
    let cite = |role, place: &Place| {
        let is_it = |rule: Rule<'_>| match rule {
            Rule::Connect(host) | Rule::DenyConnect(host) => host.pattern.covers(destination),
            Rule::Request(rule) | Rule::DenyRequest(rule) => rule.host.pattern.covers(destination),
            _ => true,
        };
        let (id, rule) = policy.rules().find(|(_, rule)| rule.place() == place && is_it(*rule))?;
        Some(Reason::new(role, place, rule.describe(policy), lowered.grades.shortfall(id)))
    };
    let rule = format!("request {} \"{destination}{}\"", request.method, request.path);
    let allowed = Reach::new(policy, lowered).sends(&request);
    let (outcome, change) = match (verdict.cap(), verdict.grant, &network.any) {
        _ if allowed && verdict.passes().is_none() => {
            ("allowed, as this target does not hold the rule", OTHER_TARGET.into())
        }
        _ if !allowed && request.path.ambiguity.is_some() && verdict.host_denied_by.is_none() => {
            ("denied, as its path has two readings", "write the path plainly".into())
        }
        (Some(cap), ..) => ("denied", format!("remove the cap at {cap}")),
        (None, None, _) => ("denied, as no `connect` or `request` covers it", format!("add `{rule}`")),
        _ if !allowed => (TARGET_GIVES_LESS, OTHER_TARGET.into()),
        (None, Some(_), Some(any)) => ("allowed", format!("remove the `connect any` at {any}")),
        (None, Some(_), None) => ("allowed", format!("add `deny {rule}`")),
    };
    let secrets = network.secrets.iter().filter(|secret| allowed && secret.present && secret.is_for(destination));
    let rules = [verdict.cap().map(|cap| ("capped by", cap)), verdict.grant.map(|(place, _)| ("granted by", place))];
    Ok(Answer {
        allowed,
        summary: format!("request `{request}`: {outcome}"),
        path: None,
        view: None,
        rules: rules.into_iter().flatten().filter_map(|(role, place)| cite(role, place)).collect(),
        notes: secrets.map(|secret| format!("it can carry the secret `{}` ({})", secret.name, secret.place)).collect(),
        change: Some(change),
    })
}
