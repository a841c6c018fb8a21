//! Hosts and ports that newly can be reached.
//!
//! Sets of hosts either nest or are apart. So a grant can only differ from what came before on the
//! whole, or where an earlier cap cut into it, and each of those has one witness.

use super::{Change, Side, gain};
use crate::ir::{HostRule, Network};
use crate::network::{HostSet, Hostname, Pattern};

pub(super) fn gains(before: &Network, after: &Network) -> Vec<Change> {
    let Network { any, connect, asks: _, deny: _, listen, requests: _, deny_requests: _, secrets: _ } = after;
    if before.any.is_some() {
        return Vec::new();
    }
    if let Some(source) = any {
        let was = if before.grants().next().is_none() { "no network" } else { "listed hosts" };
        return vec![gain("connect", "any host", Side::new(was, None), Side::new("connect any", Some(source)))];
    }
    let mut changes = Vec::new();
    for grant in connect {
        let capped = before.deny.iter().filter_map(|cap| cap.pattern.intersect(&grant.pattern));
        changes.extend(std::iter::once(grant.pattern.clone()).chain(capped).find_map(|part| at(before, after, &part)));
    }
    changes.extend(before.deny.iter().filter_map(|cap| lost_address(after, cap)));
    let new = listen.iter().filter(|rule| before.listen.iter().all(|old| old.port != rule.port));
    changes.extend(new.map(|rule| {
        gain("listen", rule.port.to_string(), Side::new("closed", None), Side::new("published", Some(&rule.place)))
    }));
    let mut seen = std::collections::HashSet::new();
    changes.retain(|change| seen.insert(change.witness.clone()));
    changes
}

fn at(before: &Network, after: &Network, part: &Pattern) -> Option<Change> {
    let witness = part.witness();
    let (new, old) = (after.verdict(&witness), before.verdict(&witness));
    let (place, scope) = new.passes().and(new.whole)?;
    let change = |was, is| gain("connect", part.to_string(), was, Side::new(is, Some(place)));
    match (old.denied_by, old.whole) {
        (Some(cap), _) => Some(change(Side::new("denied", Some(&cap.place)), "allowed")),
        (None, None) => {
            let was = old.grant.map(|(earlier, _)| Side::new("only some requests", Some(earlier)));
            Some(change(was.unwrap_or_else(|| Side::new("not granted", None)), "allowed"))
        }
        (None, Some((earlier, had))) => (had < scope).then(|| {
            let is_name = matches!(witness.host, Hostname::Name(_));
            let is = if is_name { "also on a private network" } else { "also if it is this machine's own" };
            Change { certain: false, ..change(Side::new("public addresses only", Some(earlier)), is) }
        }),
    }
}

/// A cap on an address also stops the names that resolve to it.
fn lost_address(after: &Network, cap: &HostRule) -> Option<Change> {
    let HostSet::One(Hostname::Address(address)) = cap.pattern.hosts else { return None };
    let grant = after.grants().find(|grant| {
        let port = grant.pattern.port.unwrap_or_default();
        matches!(grant.pattern.hosts.witness(), Hostname::Name(_))
            && after.verdict(&grant.pattern.witness()).denied_by.is_none()
            && cap.pattern.port.is_none_or(|capped| capped == port)
            && after.denies_address(address, port).is_none()
    })?;
    let (was, is) = (Side::new("denied", Some(&cap.place)), Side::new("a name may lead there", Some(&grant.place)));
    Some(Change { certain: false, ..gain("connect", cap.pattern.to_string(), was, is) })
}
