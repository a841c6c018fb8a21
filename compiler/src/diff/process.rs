//! `allow` rules that are new, and limits that were raised or removed.

use super::{Change, Side, gain};
use crate::ir::{Limit, LimitKind, Process, Service};

pub(super) fn gains(before: &Process, after: &Process) -> Vec<Change> {
    let Process { nesting, debugging, keychain, loopback, services, limits } = after;
    let mut changes = Vec::new();
    for (what, had, has) in [
        ("nesting", &before.nesting, nesting),
        ("debugging", &before.debugging, debugging),
        ("keychain", &before.keychain, keychain),
        ("loopback", &before.loopback, loopback),
    ] {
        if let (None, Some(place)) = (had, has) {
            changes.push(gain("allow", what, Side::new("refused", None), Side::new("allowed", Some(place))));
        }
    }
    let is_new =
        |service: &&Service| before.services.iter().all(|had| (had.kind, &had.name) != (service.kind, &service.name));
    for service in services.iter().filter(is_new) {
        changes.push(gain(
            service.kind.keywords(),
            &service.name,
            Side::new("refused", None),
            Side::new("allowed", Some(&service.place)),
        ));
    }
    // A limit that `before` lacks cannot have been raised.
    for (kind, had) in &before.limits {
        let (what, unit) = match kind {
            LimitKind::Time => ("time", " ms"),
            LimitKind::Files => ("files", ""),
            LimitKind::Processes => ("processes", ""),
            LimitKind::Memory => ("memory", " bytes"),
            LimitKind::Cpu => ("cpu", ""),
            LimitKind::Scratch => ("scratch", " bytes"),
        };
        let side = |limit: &Limit| Side::new(format!("{}{unit}", limit.value), Some(&limit.place));
        match limits.get(kind) {
            None => changes.push(gain("limit", what, side(had), Side::new("no limit", None))),
            Some(has) if has.value > had.value => changes.push(gain("limit", what, side(had), side(has))),
            Some(_) => {}
        }
    }
    changes
}
