//! Requests that newly pass, and secrets that newly can be used.

use super::{Change, Side, gain};
use crate::eval::RequestSearch;
use crate::ir::{Network, Policy, Route, Secret};
use crate::network::{Destination, HttpRequest, RequestSet};

/// A new `connect` is reported as such, so here one counts only where a `deny request` cut into it.
pub(super) fn gains(before: &Network, after: &Network) -> Vec<Change> {
    if before.any.is_some() || after.any.is_some() {
        return Vec::new();
    }
    let (networks, all) = ([before, after], RequestSet::all());
    let is_kept = |cap: &&crate::ir::RequestRule| {
        after.deny_requests.iter().any(|twin| twin.host.pattern == cap.host.pattern && twin.set == cap.set)
    };
    let lost = before.deny_requests.iter().filter(|cap| !is_kept(cap)).map(|cap| (&cap.host, &all));
    let scope = |network: &Network, request: &HttpRequest| network.request_verdict(request).passes().map(|it| it.1);
    let (mut search, mut changes) = (RequestSearch::new(&networks), Vec::<Change>::new());
    for (host, set) in after.requests.iter().map(|rule| (&rule.host, &rule.set)).chain(lost) {
        let change = match search.find(&host.pattern, set, |request| scope(after, request) > scope(before, request)) {
            Ok(None) => continue,
            Ok(Some(example)) => {
                let (old, new) = (before.request_verdict(&example.request), after.request_verdict(&example.request));
                let was = match (old.cap(), old.grant) {
                    (Some(cap), _) => Side::new("denied", Some(cap)),
                    (None, Some((earlier, _))) => Side::new("public addresses only", Some(earlier)),
                    (None, None) => Side::new("not granted", None),
                };
                gain("request", example.to_string(), was, Side::new("allowed", new.grant.map(|(place, _)| place)))
            }
            Err(cause) => {
                let (was, is) = (Side::new("not compared", None), Side::new(cause.to_string(), Some(&host.place)));
                changes.push(Change { certain: false, ..gain("request", host.pattern.to_string(), was, is) });
                break;
            }
        };
        if changes.iter().all(|known| known.witness != change.witness) {
            changes.push(change);
        }
    }
    changes
}

/// A secret counts whether or not its source is there today.
pub(super) fn secret_gains(before: &Policy, after: &Policy) -> Vec<Change> {
    let (old, new) = (&before.network, &after.network);
    let (mut changes, reaches) =
        (Vec::new(), |network: &Network, to: &Destination| network.verdict(to).passes().is_some());
    for (secret, host) in new.secrets.iter().flat_map(|secret| secret.hosts.iter().map(move |host| (secret, host))) {
        let destination = host.pattern.witness();
        let had = |earlier: &Secret| earlier.has_source_of(secret) && earlier.is_for(&destination);
        if reaches(new, &destination) && !(reaches(old, &destination) && old.secrets.iter().any(had)) {
            let witness = format!("{} for {destination}", secret.title(after));
            changes.push(gain("secret", witness, Side::new("not sent", None), Side::new("sent", Some(&secret.place))));
        }
    }
    for secret in old.secrets.iter().filter(|secret| secret.only) {
        for destination in secret.hosts.iter().map(|host| host.pattern.witness()) {
            if reaches(new, &destination) && !new.secrets.iter().any(|it| it.only && it.is_for(&destination)) {
                let (was, is) = (Side::new("refused by `only`", Some(&secret.place)), Side::new("passed on", None));
                changes.push(gain("secret", format!("other credentials for {destination}"), was, is));
            }
        }
    }
    changes.extend(old.secrets.iter().filter_map(|secret| lost_from_copies(after, secret)));
    changes
}

/// A copy has the dummy only while there is a secret. Which files hold its value, apart from its source, is not known.
fn lost_from_copies(after: &Policy, secret: &Secret) -> Option<Change> {
    if after.network.secrets.iter().any(|kept| kept.has_source_of(secret)) {
        return None;
    }
    let copies = after.grants.iter().filter_map(|grant| Some((grant, grant.exposure()?)));
    let copies = copies.filter(|(_, copy)| copy.appended.is_empty());
    let is_source = |from: &Route| secret.file().is_some_and(|file| file.path == from.path);
    let (grant, copy) = copies.max_by_key(|(_, copy)| is_source(&copy.from))?;
    let (was, is) = (Side::new("only a dummy", Some(&secret.place)), Side::new("copied as it is", Some(&grant.place)));
    let witness = format!("{} in {}", secret.name, after.show(&copy.from.path));
    Some(Change { certain: is_source(&copy.from), ..gain("secret", witness, was, is) })
}
