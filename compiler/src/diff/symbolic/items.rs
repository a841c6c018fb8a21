//! Pairs the hosts, requests, secrets, services, time limits and expectations of two outlines.

use std::collections::BTreeSet;

use super::outline::{Condition, Item, ItemKind, Outline};
use super::{Findings, Profile};
use crate::diff::Side;

pub(super) fn gains(before: &Profile, after: &Profile, findings: &mut Findings) {
    let (old, new) = (&before.outline, &after.outline);
    let [in_old, in_new] =
        [old, new].map(|outline| outline.items.iter().map(|item| (item.kind, &item.location)).collect::<BTreeSet<_>>());
    let had_any_host = before.fixed.network.any.is_some();
    for item in new.items.iter().filter(|item| !in_old.contains(&(item.kind, &item.location))) {
        let kind = match item.kind {
            ItemKind::Connect { .. } if !had_any_host => "connect",
            ItemKind::Service(kind) => kind.keywords(),
            ItemKind::Request { .. } if !had_any_host => "request",
            ItemKind::Secret { .. } => "secret",
            ItemKind::Connect { .. }
            | ItemKind::Request { .. }
            | ItemKind::DenyConnect { .. }
            | ItemKind::DenyRequest { .. }
            | ItemKind::Only { .. }
            | ItemKind::Limit(_)
            | ItemKind::Journal
            | ItemKind::Cannot(_) => continue,
        };
        if let Some(condition) = &item.condition {
            let (was, is) = (Side::new("no grant is known to cover it", None), Side::new("allowed", Some(&item.place)));
            findings.add(kind, &item.place, condition, was, is);
        }
    }

    let connects = |item: &&Item| matches!(item.kind, ItemKind::Connect { .. } | ItemKind::Request { .. });
    let open_host = new.items.iter().filter(connects).find_map(|item| item.condition.as_ref());
    let has_hosts = new.items.iter().any(|item| connects(&item));
    let open = OpenConditions::of(new);
    for item in old.items.iter().filter(|item| !in_new.contains(&(item.kind, &item.location))) {
        let (kind, was, is, condition) = match item.kind {
            ItemKind::DenyConnect { .. } if has_hosts => ("connect", "denied", "no cap is known to hold it", None),
            ItemKind::DenyRequest { .. } if has_hosts => ("request", "denied", "no cap is known to hold it", open_host),
            ItemKind::Only { .. } if has_hosts => ("secret", "`only`", "other credentials may pass", open_host),
            ItemKind::Limit(limit) => ("limit", limit, "no limit is known to be as tight", None),
            ItemKind::Journal => ("journal", "recorded", "no journal is known to cover it", None),
            ItemKind::Cannot("write") if in_new.contains(&(ItemKind::Cannot("read"), &item.location)) => continue,
            // The old profile refused to run with a value that breaks the expectation.
            ItemKind::Cannot(kind) => (kind, "`expect cannot`", "not checked", open.about(kind)),
            ItemKind::Connect { .. }
            | ItemKind::DenyConnect { .. }
            | ItemKind::Request { .. }
            | ItemKind::DenyRequest { .. }
            | ItemKind::Secret { .. }
            | ItemKind::Only { .. }
            | ItemKind::Service(_) => continue,
        };
        if let Some(condition) = item.condition.as_ref().or(condition) {
            findings.add(kind, &item.place, condition, Side::new(was, Some(&item.place)), Side::new(is, None));
        }
    }

    // A host that comes from a variable may be any of those that were denied.
    let Some(condition) = open_host else { return };
    for cap in &before.fixed.network.deny {
        let mut kept = after.fixed.network.deny.iter().filter_map(|new| new.pattern.intersect(&cap.pattern));
        if !kept.any(|part| part == cap.pattern) {
            let (was, is) = (Side::new("denied", Some(&cap.place)), Side::new("no cap is known to hold it", None));
            findings.add("connect", &cap.place, condition, was, is);
        }
    }
}

/// For each subject of `expect`, the condition of some rule that is not fixed.
struct OpenConditions {
    paths: Condition,
    variables: Condition,
    hosts: Condition,
}

impl OpenConditions {
    fn of(outline: &Outline) -> Self {
        let grants = outline.grants.iter().map(|grant| &grant.condition);
        let is_host = |item: &&Item| {
            matches!(
                item.kind,
                ItemKind::Connect { .. }
                    | ItemKind::DenyConnect { .. }
                    | ItemKind::Request { .. }
                    | ItemKind::DenyRequest { .. }
            )
        };
        Self {
            paths: grants.chain(outline.caps.iter().map(|cap| &cap.condition)).find_map(Clone::clone),
            variables: outline.keeps.iter().chain(&outline.drops).find_map(|name| name.condition.clone()),
            hosts: outline.items.iter().filter(is_host).find_map(|item| item.condition.clone()),
        }
    }

    fn about(&self, kind: &str) -> Option<&std::rc::Rc<str>> {
        match kind {
            "env" => self.variables.as_ref(),
            "connect" | "request" => self.hosts.as_ref(),
            _ => self.paths.as_ref(),
        }
    }
}
