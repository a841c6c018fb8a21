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
    /// The names that hold a secret's dummy, or else nothing.
    pub secrets: BTreeMap<String, Place>,
    /// The launcher's variables that a `let` reads. The place is in a file of the user's, if one does.
    pub bound: BTreeMap<String, Place>,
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
    /// The dummy of the secret with this name.
    Dummy(String),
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

    pub fn names_a_dummy(&self) -> bool {
        self.value.iter().any(|part| matches!(part, ValuePart::Dummy(_)))
    }

    /// `None` if it names a secret that has no dummy.
    pub fn expand(&self, inherited: &BTreeMap<Bytes, Bytes>, launch: LaunchValues<'_>) -> Option<Bytes> {
        let text = |part: &ValuePart| match part {
            ValuePart::Text(text) => Some(text.to_vec()),
            ValuePart::Scratch => Some(launch.scratch.to_vec()),
            ValuePart::Dummy(name) => launch.dummy(name.as_bytes()).map(|dummy| dummy.0),
            ValuePart::Variable(name) => {
                Some(inherited.get(&name.as_str().into()).map(|value| value.to_vec()).unwrap_or_default())
            }
        };
        Some(Bytes(self.value.iter().map(text).collect::<Option<Vec<_>>>()?.concat()))
    }
}

/// The parts of values that only a launcher knows.
#[derive(Clone, Copy)]
pub struct LaunchValues<'a> {
    /// The private temporary directory.
    pub scratch: &'a [u8],
    /// Each with the name of its secret. The first for a name counts.
    pub dummies: &'a [(String, Bytes)],
}

impl LaunchValues<'_> {
    pub fn dummy(self, name: &[u8]) -> Option<Bytes> {
        self.dummies.iter().find(|(own, _)| own.as_bytes() == name).map(|(_, dummy)| dummy.clone())
    }
}
