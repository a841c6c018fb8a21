//! Variables that newly reach the command, or reach it with another value.

use super::{Change, Side, gain};
use crate::eval::Supply;
use crate::host::Host;
use crate::ir::{Environment, NamePattern, Policy, ValuePart};
use crate::names;
use crate::path::{AbsPath, components};
use crate::source::Place;

const MAX_PARTS: usize = 256;

fn side(environment: &Environment, name: &[u8], inherited: bool) -> Side {
    let verdict = environment.verdict(name, inherited);
    match (verdict.dropped_by, verdict.supply) {
        (Some(drop), _) => Side::new("dropped", Some(&drop.place)),
        (None, Some(Supply::Dummy(place))) => Side::new("only a dummy", Some(place)),
        (None, Some(Supply::Set(assignment))) => Side::new("set", Some(&assignment.place)),
        (None, Some(Supply::Default(assignment))) => Side::new("defaulted", Some(&assignment.place)),
        (None, Some(Supply::Kept(keep))) => Side::new("kept", Some(&keep.place)),
        (None, Some(Supply::Given(_))) => Side::new("given by `--env`", None),
        (None, None) => Side::new("not passed", None),
    }
}

/// The parts of `pattern` that may escape every `env drop`; if they are too many, `pattern` itself.
fn surviving(environment: &Environment, pattern: NamePattern) -> Vec<NamePattern> {
    let (mut found, mut pending) = (Vec::new(), vec![pattern.clone()]);
    for _ in 0..MAX_PARTS {
        let Some(part) = pending.pop() else { return found };
        let Some(drop) = environment.dropped_by(&names::generic(&part)) else {
            found.push(part);
            continue;
        };
        let is_it = |id: &usize| environment.drop.get(*id).is_some_and(|other| std::ptr::eq(other, drop));
        let overrides = environment.keep.iter().filter(|keep| keep.opens.iter().any(is_it));
        pending.extend(overrides.flat_map(|keep| names::intersect(&part, &keep.name, false)));
    }
    vec![pattern]
}

fn inherits(environment: &Environment, name: &[u8]) -> bool {
    matches!(environment.verdict(name, true).passes(), Some(Supply::Kept(_) | Supply::Given(_)))
}

/// Whether `after` merely sets or defaults the variable: `before` neither drops nor fixes it, and the value reveals no
/// variable of the launcher's that `before` keeps back.
pub(super) fn is_harmless_assignment(before: &Environment, after: &Environment, name: &[u8]) -> bool {
    let Some(Supply::Set(assignment) | Supply::Default(assignment)) = after.verdict(name, false).passes() else {
        return false;
    };
    let reveals = |part: &ValuePart| matches!(part, ValuePart::Variable(from) if !before.keeps(from.as_bytes()));
    let old = before.verdict(name, false);
    old.dropped_by.is_none()
        && !matches!(old.supply, Some(Supply::Set(_) | Supply::Dummy(_)))
        && (!inherits(after, name) || inherits(before, name))
        && !assignment.value.iter().any(reveals)
}

/// The launcher's variables that a `let` of the user's reads, and that the ceiling does not pass. Such a value can reach
/// the command in parts, or as the name of a directory or a host. One that is a path on this host is let through, unless
/// the ceiling drops it or makes it a secret.
pub(super) fn bound_beyond_ceiling(ceiling: &Policy, policy: &Policy, host: &dyn Host) -> Vec<Change> {
    let old = &ceiling.environment;
    let is_path = |value: &[u8]| {
        let top = components(value).next().filter(|_| value.starts_with(b"/"));
        top.is_some_and(|top| matches!(host.stat(&AbsPath::new(top)), Ok(Some(_))))
    };
    let is_beyond = |name: &str| {
        let is_guarded = old.dropped_by(name.as_bytes()).is_some() || old.secrets.contains_key(name);
        host.facts().variable(name).is_some_and(|value| is_guarded || !is_path(value))
            && !old.bound.contains_key(name)
            && !old.keeps(name.as_bytes())
    };
    let is_users = |place: &Place| policy.files.get(place.file()).is_some_and(|file| !file.is_built_in);
    let read = policy.environment.bound.iter().filter(|(name, place)| is_users(place) && is_beyond(name));
    read.map(|(name, place)| {
        gain("env", name, side(old, name.as_bytes(), true), Side::new("read by `let`", Some(place)))
    })
    .collect()
}

pub(super) fn gains(before: &Environment, after: &Environment) -> Vec<Change> {
    let Environment { keep, set, default, drop: _, given, secrets, bound: _ } = after;
    let mut changes = Vec::new();
    for keep in keep {
        // What `before` kept back of a pattern is all of it, a dropped part, or a name that it set.
        let overwritten = before.set.keys().chain(before.secrets.keys());
        let overwritten =
            overwritten.filter(|name| keep.name.matches(name.as_bytes())).map(|name| NamePattern(name.clone()));
        let parts =
            std::iter::once(keep.name.clone()).chain(names::dropped_part(before, &keep.name)).chain(overwritten);
        for part in parts.flat_map(|part| surviving(after, part)) {
            let name = names::generic(&part);
            if !inherits(before, &name) && !set.contains_key(&part.0) && !secrets.contains_key(&part.0) {
                changes.push(gain(
                    "env",
                    names::example(&part),
                    side(before, &name, true),
                    Side::new("kept", Some(&keep.place)),
                ));
            }
        }
    }
    let takes = |environment: &Environment, name: &[u8]| {
        matches!(environment.verdict(name, false).passes(), Some(Supply::Given(_)))
    };
    for name in given.keys().filter(|name| takes(after, name) && !takes(before, name)) {
        changes.push(gain("env", name.to_string(), side(before, name, false), side(after, name, false)));
    }
    // A value that a profile chooses can steer a program, as `LD_PRELOAD` does.
    for name in set.keys().chain(default.keys()).map(String::as_bytes) {
        let chosen = |environment: &'_ Environment| match environment.verdict(name, false).passes() {
            Some(Supply::Set(assignment) | Supply::Default(assignment)) => Some(assignment.value.clone()),
            Some(Supply::Given(_) | Supply::Kept(_) | Supply::Dummy(_)) | None => None,
        };
        if chosen(after).is_some() && chosen(after) != chosen(before) {
            changes.push(gain("env", crate::text::visible(name), side(before, name, false), side(after, name, false)));
        }
    }
    let mut seen = std::collections::HashSet::new();
    changes.retain(|change| seen.insert(change.witness.clone()));
    changes
}
