//! Whether the command can connect to a host, or to a Unix socket.

use super::query::{Answer, Reason, line_of};
use crate::eval::{Evaluator, Reading};
use crate::host::Host as Machine;
use crate::ir::{Access, CapOrigin, Policy, Rule};
use crate::locate::Locator;
use crate::network::{Destination, Host, Hosts, Pattern, Scope, USUAL_PORT};
use crate::source::Place;
use crate::target::Lowered;
use crate::target::grade::{Grade, Shortfall};

fn reason(role: &'static str, place: &Place, rule: String, shortfall: Option<&Shortfall>) -> Reason {
    Reason {
        role,
        source: place.clone(),
        line: line_of(place),
        rule,
        grade: Some(shortfall.map_or(Grade::Sealed, |shortfall| shortfall.grade)),
        reason: shortfall.map(|shortfall| shortfall.reason.clone()),
        lowered: Vec::new(),
    }
}

/// The error says why `address` names no one host.
pub fn connect_query(policy: &Policy, lowered: &Lowered, address: &str) -> Result<Answer, &'static str> {
    let Pattern { hosts: Hosts::One(host), port } = Pattern::parse(address)? else { return Err("it holds a `*`") };
    let (network, destination) = (&policy.network, Destination { host, port: port.unwrap_or(USUAL_PORT) });
    let verdict = network.verdict(&destination);
    let cite = |role, place: &Place, rule: String| reason(role, place, rule, lowered.grades.of_statement(place));
    let capped =
        verdict.denied_by.map(|cap| cite("capped by", &cap.place, format!("deny connect \"{}\"", cap.pattern)));
    let granted = verdict.grant.map(|(place, _)| {
        let item = network.connect.iter().find(|rule| rule.place == *place && rule.pattern.covers(&destination));
        cite("granted by", place, item.map_or("connect any".into(), |rule| format!("connect \"{}\"", rule.pattern)))
    });
    let forbidden = matches!(destination.host, Host::Address(address) if Scope::of(address) == Scope::Forbidden);
    let (outcome, change) = match (verdict.denied_by, verdict.grant, &network.any) {
        (Some(cap), ..) => ("denied", format!("remove the `deny connect` at {}", cap.place)),
        (None, Some(_), Some(any)) => ("allowed", format!("remove the `connect any` at {any}")),
        (None, Some(_), None) => ("allowed", format!("add `deny connect \"{destination}\"`")),
        (None, None, _) if forbidden => {
            ("denied, as no host list leads to a loopback, link-local or metadata address", "add `connect any`".into())
        }
        (None, None, _) if network.connect.is_empty() => {
            ("denied, as the profile has no network", format!("add `connect \"{destination}\"`"))
        }
        (None, None, _) => ("denied, as no `connect` covers it", format!("add `connect \"{destination}\"`")),
    };
    let note = match (verdict.passes(), &destination.host) {
        (Some((_, Scope::Public)), Host::Name(_)) => Some("`*` leads there only if the name has a public address"),
        (Some((_, Scope::Public)), Host::Address(_)) => Some("`*` does not lead there if it is this machine's own"),
        (_, Host::Local) if network.any.is_none() => Some("this is about the host's loopback, not the sandbox's own"),
        _ => None,
    };
    Ok(Answer {
        allowed: verdict.passes().is_some(),
        summary: format!("connect `{destination}`: {outcome}"),
        path: None,
        view: None,
        rules: capped.into_iter().chain(granted).collect(),
        notes: note.into_iter().map(Into::into).collect(),
        change: Some(change),
    })
}

/// `spelled` is absolute. The error says why no file could have that path.
pub fn socket_query(
    policy: &Policy,
    lowered: Option<&Lowered>,
    machine: &dyn Machine,
    spelled: &[u8],
) -> Result<Answer, String> {
    let path = Locator::new(machine).locate(spelled)?.route.path;
    let verdict = Evaluator::new(policy, Reading::Effective).verdict(&path);
    let cap = verdict.cap.filter(|_| verdict.socket.is_none() && verdict.limit < Access::Write);
    let skipped = Evaluator::new(policy, Reading::Written).verdict(&path).socket.filter(|_| verdict.socket.is_none());
    let quoted = policy.quote(&path);
    let (outcome, change) = match cap.and_then(|id| policy.caps.get(id)) {
        _ if verdict.socket.is_some() => ("allowed", format!("add `deny {quoted}`")),
        _ if skipped.is_some() => ("denied, as no socket is there at launch", "start its server first".into()),
        Some(cap) if cap.origin == CapOrigin::Own => ("denied", "nothing: it lies among sbxc's own files".into()),
        Some(cap) if cap.place.file() == 0 => {
            ("denied", format!("narrow the `{}` at {}", cap.kind.keyword(), cap.place))
        }
        Some(_) => ("denied", format!("add `override socket {quoted} because \"…\"`")),
        None => ("denied, as no `socket` names it", format!("add `socket {quoted}`")),
    };
    let rules = [
        cap.map(|id| ("capped by", Rule::Cap(id))),
        verdict.socket.map(|id| ("granted by", Rule::Grant(id))),
        skipped.map(|id| ("skipped", Rule::Grant(id))),
    ];
    let cite = |(role, rule)| {
        let shortfall = lowered.and_then(|lowered| lowered.grades.shortfall(rule));
        Some(reason(role, policy.place(rule)?, policy.describe(rule), shortfall))
    };
    let ambient = lowered.and_then(|lowered| lowered.grades.other_sockets()).filter(|_| verdict.socket.is_none());
    Ok(Answer {
        allowed: verdict.socket.is_some(),
        summary: format!("socket `{}`: {outcome}", policy.show(&path)),
        rules: rules.into_iter().flatten().filter_map(cite).collect(),
        notes: ambient.map(|(_, shortfall)| shortfall.reason.clone()).into_iter().collect(),
        change: Some(change),
        view: None,
        path: Some(path),
    })
}
