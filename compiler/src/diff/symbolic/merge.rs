//! Joins lists of changes, so that each is reported once.

use std::collections::HashSet;

use crate::diff::{Change, Side};
use crate::host::Os;

/// The rule on each side, in a form that does not depend on the system.
fn rules(change: &Change) -> [Option<String>; 2] {
    let rule = |name, side: &Side| {
        side.source.as_ref().map(|place| format!("{} {name} {place} {}", change.kind, place.span.start))
    };
    [rule("new", &change.new), rule("old", &change.old)]
}

/// The rule that a change is about, if its witness is that rule's string and not a path or a name.
fn unpaired(change: &Change) -> Option<String> {
    let [new, old] = rules(change);
    if change.witness.starts_with('"') { new.or(old) } else { None }
}

fn key(change: &Change) -> (&'static str, String, Option<String>) {
    (change.kind, change.witness.clone(), unpaired(change))
}

/// The changes that `others` does not have from the same rules.
pub(super) fn only_in(mut changes: Vec<Change>, others: &[Change]) -> Vec<Change> {
    let others: HashSet<_> = others.iter().map(|change| (key(change), rules(change))).collect();
    changes.retain(|change| !others.contains(&(key(change), rules(change))));
    changes
}

/// A change that only one system has says so.
pub(super) fn systems(first: (Os, Vec<Change>), second: (Os, Vec<Change>)) -> Vec<Change> {
    let [in_first, in_second] = [&first, &second].map(|(_, changes)| changes.iter().map(key).collect::<HashSet<_>>());
    let mut all = Vec::new();
    for ((os, changes), other) in [(first, in_second), (second, in_first)] {
        let system = if os == Os::Linux { "on Linux" } else { "on macOS" };
        for mut change in changes {
            if !other.contains(&key(&change)) {
                change.condition = Some(change.condition.map_or(system.into(), |rest| format!("{system}, {rest}")));
            }
            all.push(change);
        }
    }
    all
}

/// Leaves out repeats, and the rules that a `known` change already points at.
pub(super) fn besides(mut changes: Vec<Change>, known: &[Change]) -> Vec<Change> {
    let mut seen: HashSet<_> = known.iter().map(key).collect();
    let shown: HashSet<_> = known.iter().flat_map(rules).flatten().collect();
    changes.retain(|change| !unpaired(change).is_some_and(|rule| shown.contains(&rule)) && seen.insert(key(change)));
    changes
}
