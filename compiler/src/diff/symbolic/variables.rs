//! Pairs the `env` rules of two outlines.
//!
//! `--env` can give any name, so every `env drop` and every `env set` holds something back.

use super::outline::Name;
use super::{Budget, Findings, Profile};
use crate::diff::Side;
use crate::names;

pub(super) fn gains(before: &Profile, after: &Profile, budget: &Budget, findings: &mut Findings) {
    let kept: std::collections::BTreeSet<_> = before.outline.keeps.iter().map(|keep| keep.term).collect();
    let keeps_all = before.outline.keeps.iter().any(|keep| keep.pattern.as_ref().is_some_and(|name| name.0 == "*"));
    for keep in after.outline.keeps.iter().filter(|keep| !keeps_all && !kept.contains(&keep.term)) {
        if let Some(condition) = &keep.condition {
            let (was, is) = (Side::new("not known to be kept", None), Side::new("kept", Some(&keep.place)));
            findings.add("env", &keep.place, condition, was, is);
        }
    }
    lost_drops(before, after, budget, findings);
    assignments(before, after, findings);
}

/// Whether `outer` is known to match every name that `inner` does.
fn includes(outer: &Name, inner: &Name, any_case: bool) -> bool {
    let Some((outer, inner)) = outer.pattern.as_ref().zip(inner.pattern.as_ref()) else {
        return outer.term == inner.term;
    };
    let name = names::generic(inner);
    if any_case { outer.matches_any_case(&name) } else { outer.matches(&name) }
}

fn lost_drops(before: &Profile, after: &Profile, budget: &Budget, findings: &mut Findings) {
    let [old_overrides, new_overrides] =
        [before, after].map(|side| side.outline.keeps.iter().filter(|keep| keep.is_override).collect::<Vec<_>>());
    for old in &before.outline.drops {
        let is_apart = |keep: &Name| {
            let patterns = keep.pattern.as_ref().zip(old.pattern.as_ref());
            patterns.is_some_and(|(kept, dropped)| names::intersect(kept, dropped, true).is_empty())
        };
        let was_opened = |keep: &Name| {
            let opens = |twin: &&Name| before.fixed.uses(twin.place.file(), old.place.file());
            budget.spend(old_overrides.len())
                && old_overrides.iter().copied().filter(opens).any(|twin| includes(twin, keep, false))
        };
        let opening = |new: &Name| {
            let keeps = new_overrides.iter().take_while(|_| budget.spend(1));
            let mut keeps = keeps.filter(|keep| after.fixed.uses(keep.place.file(), new.place.file()));
            keeps.find(|keep| !was_opened(keep) && !is_apart(keep))
        };
        let drops = after.outline.drops.iter().take_while(|_| budget.spend(1));
        let mut openings = drops.filter(|new| includes(new, old, true)).map(opening);
        let (was, condition) = (Side::new("dropped", Some(&old.place)), old.condition.as_deref());
        let by_env = "when `--env` gives it";
        match openings.next() {
            None => findings.add("env", &old.place, condition.unwrap_or(by_env), was, Side::new("not dropped", None)),
            Some(Some(keep)) if openings.all(|opening| opening.is_some()) => {
                let condition = keep.condition.as_deref().or(condition).unwrap_or(by_env);
                findings.add("env", &keep.place, condition, was, Side::new("may open that cap", Some(&keep.place)));
            }
            Some(_) => {}
        }
    }
}

fn assignments(before: &Profile, after: &Profile, findings: &mut Findings) {
    let (old, new) = (&before.outline.assignments, &after.outline.assignments);
    // Such an override may bring back a value that the fixed part drops.
    let reopens = after.outline.keeps.iter().filter(|keep| keep.is_override).find_map(|keep| keep.condition.as_ref());
    for (key @ (name, only_default), has) in new {
        let (had, verb) = (old.get(key), if *only_default { "defaulted" } else { "set" });
        let condition = has.condition.as_ref().or(had.and_then(|had| had.condition.as_ref())).or(reopens);
        if let Some(condition) = condition
            && had.is_none_or(|had| had.values != has.values)
        {
            let was = had.map_or(Side::new(format!("not {verb}"), None), |had| Side::new(verb, Some(&had.place)));
            findings.add_named(
                "env",
                name,
                condition,
                was,
                Side::new(format!("{verb} to a new value"), Some(&has.place)),
            );
        }
    }
    for (key @ (name, only_default), had) in old {
        let is_dropped = reopens.is_none() && after.fixed.environment.dropped_by(name.as_bytes()).is_some();
        if !only_default && !is_dropped && !new.contains_key(key) {
            let default = new.get(&(name.clone(), true)).map(|default| &default.place);
            let is = Side::new(if default.is_some() { "only a default" } else { "not set" }, default);
            findings.add_named("env", name, "when `--env` gives it", Side::new("set", Some(&had.place)), is);
        }
    }
}
