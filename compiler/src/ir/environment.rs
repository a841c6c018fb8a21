//! Rules on environment variables.

use std::collections::BTreeMap;

use super::Trust;
use crate::source::Place;
use crate::text::Bytes;

#[derive(Clone, Debug, Default)]
pub struct Environment {
    pub keep: Vec<KeepRule>,
    pub drop: Vec<DropRule>,
    pub set: BTreeMap<String, Assignment>,
    pub default: BTreeMap<String, Assignment>,
    /// From `--env`.
    pub given: BTreeMap<Bytes, Bytes>,
}

#[derive(Clone, Debug)]
pub struct KeepRule {
    pub name: NamePattern,
    /// The reason of an `override`.
    pub because: Option<String>,
    /// The drops that give way to it.
    pub opens: Vec<usize>,
    pub trust: Trust,
    pub place: Place,
}

#[derive(Clone, Debug)]
pub struct DropRule {
    pub name: NamePattern,
    pub place: Place,
}

#[derive(Clone, Debug)]
pub struct Assignment {
    pub value: Vec<ValuePart>,
    pub trust: Trust,
    pub place: Place,
}

/// A part of a value. An inherited part is kept by name, so that no output holds its text.
#[derive(Clone, Debug, PartialEq)]
pub enum ValuePart {
    Text(Bytes),
    Variable(String),
    /// The private temporary directory. It is [`TMP`] unless the launcher makes one elsewhere.
    Scratch,
}

pub const TMP: &str = "/tmp";

/// A variable's name, in which `*` stands for any run of characters.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct NamePattern(pub String);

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
    pub fn names_scratch(&self) -> bool {
        self.value.contains(&ValuePart::Scratch)
    }

    pub fn expand(&self, inherited: &BTreeMap<Bytes, Bytes>, scratch: &[u8]) -> Bytes {
        let text = |part: &ValuePart| match part {
            ValuePart::Text(text) => text.to_vec(),
            ValuePart::Scratch => scratch.to_vec(),
            ValuePart::Variable(name) => {
                inherited.get(&name.as_str().into()).map(|value| value.to_vec()).unwrap_or_default()
            }
        };
        Bytes(self.value.iter().flat_map(text).collect())
    }
}
