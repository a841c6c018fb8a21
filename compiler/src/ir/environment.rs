//! Rules on environment variables, and what they let through.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::source::Place;
use crate::text::Bytes;

#[derive(Clone, Debug, Default, Serialize)]
pub struct Environment {
    pub keep: Vec<KeepRule>,
    pub drop: Vec<DropRule>,
    pub set: BTreeMap<String, Assignment>,
    pub default: BTreeMap<String, Assignment>,
    /// From `--env`. Only the names are printed.
    #[serde(serialize_with = "names")]
    pub given: BTreeMap<Bytes, Bytes>,
}

#[derive(Clone, Debug, Serialize)]
pub struct KeepRule {
    pub name: NamePattern,
    /// The reason of an `override`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub because: Option<String>,
    /// The drops that give way to it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub opens: Vec<usize>,
    #[serde(rename = "source")]
    pub place: Place,
}

#[derive(Clone, Debug, Serialize)]
pub struct DropRule {
    pub name: NamePattern,
    #[serde(rename = "source")]
    pub place: Place,
}

#[derive(Clone, Debug, Serialize)]
pub struct Assignment {
    pub value: Vec<ValuePart>,
    #[serde(rename = "source")]
    pub place: Place,
}

/// A part of a value. An inherited part is kept by name, so that no output holds its text.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ValuePart {
    Text(Bytes),
    Variable(String),
}

/// A variable's name, in which `*` stands for any run of characters.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct NamePattern(pub String);

/// What becomes of one name.
#[derive(Clone, Copy, Debug)]
pub struct VariableVerdict<'a> {
    pub supply: Option<Supply<'a>>,
    /// The cap that beats the supply.
    pub dropped_by: Option<&'a DropRule>,
}

#[derive(Clone, Copy, Debug)]
pub enum Supply<'a> {
    Set(&'a Assignment),
    Given(&'a Bytes),
    Kept(&'a KeepRule),
    Default(&'a Assignment),
}

impl NamePattern {
    pub fn matches(&self, name: &[u8]) -> bool {
        self.fits(name, |a, b| a == b)
    }

    pub fn matches_any_case(&self, name: &[u8]) -> bool {
        self.fits(name, <[u8]>::eq_ignore_ascii_case)
    }

    pub fn is_literal(&self) -> bool {
        !self.0.contains('*')
    }

    fn fits(&self, name: &[u8], same: fn(&[u8], &[u8]) -> bool) -> bool {
        let mut parts = self.0.split('*').map(str::as_bytes);
        let first = parts.next().unwrap_or_default();
        let Some(last) = parts.next_back() else { return same(first, name) };
        let inner = || {
            let (start, rest) = name.split_at_checked(first.len())?;
            let (middle, end) = rest.split_at_checked(rest.len().checked_sub(last.len())?)?;
            let middle = (same(first, start) && same(last, end)).then_some(middle)?;
            parts.filter(|part| !part.is_empty()).try_fold(middle, |rest, part| {
                let at = rest.windows(part.len()).position(|window| same(part, window))?;
                rest.get(at + part.len()..)
            })
        };
        inner().is_some()
    }
}

impl Assignment {
    pub fn expand(&self, inherited: &BTreeMap<Bytes, Bytes>) -> Bytes {
        let text = |part: &ValuePart| match part {
            ValuePart::Text(text) => text.to_vec(),
            ValuePart::Variable(name) => {
                inherited.get(&name.as_str().into()).map(|value| value.to_vec()).unwrap_or_default()
            }
        };
        Bytes(self.value.iter().flat_map(text).collect())
    }
}

impl<'a> VariableVerdict<'a> {
    /// Where the command's value comes from, if it gets one.
    pub fn passes(&self) -> Option<Supply<'a>> {
        self.supply.filter(|_| self.dropped_by.is_none())
    }
}

impl Environment {
    pub fn kept_by(&self, name: &[u8]) -> Option<&KeepRule> {
        self.keep.iter().find(|keep| keep.name.matches(name))
    }

    pub fn dropped_by(&self, name: &[u8]) -> Option<&DropRule> {
        let opened = |id| self.keep.iter().any(|keep| keep.opens.contains(&id) && keep.name.matches(name));
        let mut drops = self.drop.iter().enumerate();
        drops.find(|(id, drop)| drop.name.matches_any_case(name) && !opened(*id)).map(|(_, drop)| drop)
    }

    /// `inherited` says whether the launcher has the variable.
    pub fn verdict(&self, name: &[u8], inherited: bool) -> VariableVerdict<'_> {
        let text = std::str::from_utf8(name).unwrap_or_default();
        let supply = (self.set.get(text).map(Supply::Set))
            .or_else(|| self.given.get(&name.into()).map(Supply::Given))
            .or_else(|| self.kept_by(name).filter(|_| inherited).map(Supply::Kept))
            .or_else(|| self.default.get(text).map(Supply::Default));
        VariableVerdict { supply, dropped_by: self.dropped_by(name) }
    }

    /// The names that get a value from the profile or from `--env`.
    pub fn assigned(&self) -> impl Iterator<Item = Bytes> {
        let written = self.set.keys().chain(self.default.keys());
        written.map(|name| name.as_str().into()).chain(self.given.keys().cloned())
    }

    /// The command's environment, given the launcher's.
    pub fn apply(&self, inherited: &BTreeMap<Bytes, Bytes>) -> BTreeMap<Bytes, Bytes> {
        let value = |name: Bytes| {
            let value = match self.verdict(&name, inherited.contains_key(&name)).passes()? {
                Supply::Set(assigned) | Supply::Default(assigned) => assigned.expand(inherited),
                Supply::Given(value) => value.clone(),
                Supply::Kept(_) => inherited.get(&name)?.clone(),
            };
            Some((name, value))
        };
        let kept = inherited.keys().filter(|name| self.kept_by(name).is_some()).cloned();
        kept.chain(self.assigned()).filter_map(value).collect()
    }
}

fn names<S: serde::Serializer>(given: &BTreeMap<Bytes, Bytes>, to: S) -> Result<S::Ok, S::Error> {
    to.collect_seq(given.keys())
}
