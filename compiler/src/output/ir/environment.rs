//! The IR's rules on variables.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Serialize;

use super::Named;
use crate::ir;
use crate::source::Place;
use crate::text::Bytes;

#[derive(Serialize, JsonSchema)]
pub(in crate::output) struct Environment<'a> {
    /// The `env keep` items. `*` in a name stands for any run of characters.
    keep: Vec<EnvKeep<'a>>,
    /// The `env drop` items, which ignore case, and then the names of secrets.
    drop: Vec<Named<'a>>,
    /// By the name of the variable.
    set: BTreeMap<&'a str, Assignment<'a>>,
    /// By the name of the variable.
    default: BTreeMap<&'a str, Assignment<'a>>,
    /// The names that `--env` gave. Their values are never printed.
    given: Vec<&'a Bytes>,
}

#[derive(Serialize, JsonSchema)]
struct EnvKeep<'a> {
    name: &'a str,
    /// The reason of an `override`.
    #[serde(skip_serializing_if = "Option::is_none")]
    because: Option<&'a str>,
    /// The positions in `drop` that give way to it.
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    opens: &'a [usize],
    source: &'a Place,
}

#[derive(Serialize, JsonSchema)]
struct Assignment<'a> {
    /// Parts to join: literal text, or the launcher's value of a variable.
    value: Vec<ValuePart<'a>>,
    source: &'a Place,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum ValuePart<'a> {
    Text(&'a Bytes),
    Variable(&'a str),
    /// The dummy of the secret with this name.
    Dummy(&'a str),
}

impl<'a> From<&'a ir::Environment> for Environment<'a> {
    fn from(ir::Environment { keep, drop, set, default, given, secrets, bound: _ }: &'a ir::Environment) -> Self {
        static TMP: std::sync::LazyLock<Bytes> = std::sync::LazyLock::new(|| ir::TMP.into());
        let part = |part: &'a ir::ValuePart| match part {
            ir::ValuePart::Text(text) => ValuePart::Text(text),
            ir::ValuePart::Scratch => ValuePart::Text(&TMP),
            ir::ValuePart::Variable(name) => ValuePart::Variable(name),
            ir::ValuePart::Dummy(name) => ValuePart::Dummy(name),
        };
        let assignment = |(name, ir::Assignment { value, place, .. }): (&'a String, &'a ir::Assignment)| {
            (name.as_str(), Assignment { value: value.iter().map(part).collect(), source: place })
        };
        let kept = |ir::KeepRule { name, because, opens, place, .. }: &'a ir::KeepRule| EnvKeep {
            name: &name.0,
            because: because.as_deref(),
            opens,
            source: place,
        };
        let dropped = drop.iter().map(|rule| (&rule.name.0, &rule.place)).chain(secrets);
        Self {
            keep: keep.iter().map(kept).collect(),
            drop: dropped.map(|(name, source)| Named { name, source }).collect(),
            set: set.iter().map(assignment).collect(),
            default: default.iter().map(assignment).collect(),
            given: given.keys().collect(),
        }
    }
}
