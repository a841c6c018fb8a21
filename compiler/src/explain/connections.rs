//! Whether the command can connect to a host, or to a Unix socket.

use super::answer::{Answer, OTHER_TARGET, Reason, TARGET_GIVES_LESS, grantable};
use crate::backend::Lowered;
use crate::backend::reach::Reach;
use crate::eval::{Evaluator, Reading};
use crate::host::Host;
use crate::ir::{Access, CapOrigin, PathRule, Policy, Rule, RuleId};
use crate::locate::{Locator, PathError};
use crate::network::{Hostname, HostnameError, Pattern, Scope};

pub(super) fn connect_query(policy: &Policy, lowered: &Lowered, address: &str) -> Result<Answer, HostnameError> {
    let (network, destination) = (&policy.network, Pattern::parse(address)?.into_destination()?);
    let verdict = network.verdict(&destination);
    let cite = |role, wanted: &dyn Fn(Rule<'_>) -> bool| {
        let (id, rule) = policy.rules().find(|(_, rule)| wanted(*rule))?;
        Some(Reason::new(role, rule.place(), rule.describe(policy), lowered.grades.shortfall(id)))
    };
    let capped = verdict
        .denied_by
        .and_then(|cap| cite("capped by", &|rule| matches!(rule, Rule::DenyConnect(host) if std::ptr::eq(host, cap))));
    let granted = verdict.grant.and_then(|(place, _)| {
        cite("granted by", &|rule| match rule {
            Rule::ConnectAny(any) => any == place,
            Rule::Connect(host) => host.place == *place && host.pattern.covers(&destination),
            Rule::Request(rule) => rule.host.place == *place && rule.host.pattern.covers(&destination),
            _ => false,
        })
    });
    let forbidden = matches!(destination.host, Hostname::Address(address) if Scope::of(address) == Scope::Forbidden);
    let (outcome, change) = match (verdict.denied_by, verdict.grant, &network.any) {
        (Some(cap), ..) => ("denied", format!("remove the `deny connect` at {}", cap.place)),
        (None, Some(_), Some(any)) => ("allowed", format!("remove the `connect any` at {any}")),
        (None, Some(_), None) if verdict.whole.is_none() => {
            ("allowed, for the requests that are listed", format!("add `deny connect \"{destination}\"`"))
        }
        (None, Some(_), None) => ("allowed", format!("add `deny connect \"{destination}\"`")),
        (None, None, _) if forbidden => {
            ("denied, as no host list leads to a loopback, link-local or metadata address", "add `connect any`".into())
        }
        (None, None, _) if network.grants().next().is_none() => {
            ("denied, as the profile has no network", format!("add `connect \"{destination}\"`"))
        }
        (None, None, _) => ("denied, as no `connect` covers it", format!("add `connect \"{destination}\"`")),
    };
    let allowed = Reach::new(policy, lowered).connects(&destination);
    let (outcome, change) = match (allowed, verdict.passes()) {
        (true, None) => ("allowed, as this target opens the port for every host", OTHER_TARGET.into()),
        (false, Some(_)) => (TARGET_GIVES_LESS, OTHER_TARGET.into()),
        _ => (outcome, change),
    };
    let note = match (verdict.passes(), &destination.host) {
        (Some((_, Scope::Public)), Hostname::Name(_)) => Some("`*` leads there only if the name has a public address"),
        (Some((_, Scope::Public)), Hostname::Address(_)) => Some("`*` does not lead there if it is this machine's own"),
        (_, Hostname::Local) if network.any.is_none() => {
            Some("this is about the host's loopback, not the sandbox's own")
        }
        _ => None,
    };
    let ask = network.ask_for(&destination).map(|(place, _)| grantable(place, &format!("connect \"{destination}\"")));
    let intercepted = verdict.passes().and(network.interceptor(&destination));
    let intercepted =
        intercepted.map(|place| format!("only HTTP passes, as the proxy reads it for the rule at {place}"));
    Ok(Answer {
        allowed,
        summary: format!("connect `{destination}`: {outcome}"),
        path: None,
        view: None,
        rules: capped.into_iter().chain(granted).collect(),
        notes: note.into_iter().map(Into::into).chain(intercepted).chain(ask).collect(),
        change: Some(change),
    })
}

/// `spelled` is absolute.
pub(super) fn socket_query(
    policy: &Policy,
    lowered: &Lowered,
    machine: &dyn Host,
    spelled: &[u8],
) -> Result<Answer, PathError> {
    let path = Locator::new(machine).locate(spelled)?.route.path;
    let verdict = Evaluator::new(policy, Reading::Effective).verdict(&path);
    let (cap, skipped, other_sockets) = match verdict.socket {
        Some(_) => (None, None, None),
        None => (
            verdict.cap_below(Access::Write),
            Evaluator::new(policy, Reading::Written).verdict(&path).socket,
            lowered.grades.shortfall(RuleId::OtherSockets),
        ),
    };
    let allowed = Reach::new(policy, lowered).connects_to_socket(&path);
    let quoted = policy.quote(&path);
    let (outcome, change) = match cap.and_then(|id| policy.caps.get(id)) {
        _ if allowed => ("allowed", format!("add `deny {quoted}`")),
        _ if verdict.socket.is_some() => (TARGET_GIVES_LESS, OTHER_TARGET.into()),
        _ if skipped.is_some() => ("denied, as no socket is there at launch", "start its server first".into()),
        Some(cap) if cap.origin == CapOrigin::Own => ("denied", "nothing: it lies among sbxc's own files".into()),
        Some(cap) if cap.place.file() == 0 => {
            ("denied", format!("narrow the `{}` at {}", cap.kind.keyword(), cap.place))
        }
        Some(_) => ("denied", format!("add `override socket {quoted} because \"…\"`")),
        None => ("denied, as no `socket` names it", format!("add `socket {quoted}`")),
    };
    let rules = [
        cap.map(|id| ("capped by", PathRule::Cap(id))),
        verdict.socket.map(|id| ("granted by", PathRule::Grant(id))),
        skipped.map(|id| ("skipped", PathRule::Grant(id))),
    ];
    let cite = |(role, rule): (_, PathRule)| {
        Some(Reason::new(role, policy.place(rule)?, policy.describe(rule), lowered.grades.shortfall(rule)))
    };

    Ok(Answer {
        allowed,
        summary: format!("socket `{}`: {outcome}", policy.show(&path)),
        rules: rules.into_iter().flatten().filter_map(cite).collect(),
        notes: other_sockets.map(|shortfall| shortfall.reason.clone()).into_iter().collect(),
        change: Some(change),
        view: None,
        path: Some(path),
    })
}
