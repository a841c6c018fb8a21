//! The environment that a command gets.

use std::collections::BTreeMap;

use super::pattern::name_matches;
use super::syntax::Source;

pub type Variables = BTreeMap<String, String>;

/// The command's value of `name`, given the launcher's variables and those of `--env`.
pub fn value(source: &Source, name: &str, launcher: &Variables, given: &Variables) -> Option<String> {
    let keeps = || source.with_verb("env keep").filter(|keep| keep.items.iter().any(|item| name_matches(item, name)));
    for drop in source.with_verb("env drop") {
        let covers = drop.items.iter().any(|item| name_matches(&item.to_lowercase(), &name.to_lowercase()));
        if covers && !keeps().any(|keep| keep.is_override && source.uses(keep.file, drop.file)) {
            return None;
        }
    }
    let kept = if keeps().next().is_some() { launcher.get(name) } else { None };
    let assigned = |verb| assigned(source, &format!("env {verb} {name} ="));
    assigned("set").or(given.get(name).or(kept).cloned()).or(assigned("default"))
}

/// Where files disagree, the value is that of a file which uses the others.
fn assigned(source: &Source, verb: &str) -> Option<String> {
    let is_overruled = |file| source.with_verb(verb).any(|other| source.uses(other.file, file));
    source.with_verb(verb).find(|statement| !is_overruled(statement.file)).map(|statement| statement.items[0].clone())
}
