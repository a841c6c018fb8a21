//! Decides requests as Seatbelt does, from the text of a profile.
//!
//! Each operation has its own filtered rules, of which the newest match wins; then its fallback,
//! which an unfiltered rule sets; and only then its parent's.

mod operation;
mod pattern;
mod reader;

use std::borrow::Cow;

pub(in crate::validate) use self::operation::SbplOperation;
use self::operation::Start;
use self::pattern::Regex;
use crate::path::{AbsPath, PathMap};
use crate::validate::Mismatch;

/// A set of vnode types. A request is decided for all of them at once.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::validate) struct Kinds(u8);

impl Kinds {
    pub const NONE: Self = Self(0);
    pub const FILE: Self = Self(1);
    pub const DIRECTORY: Self = Self(2);
    pub const SYMLINK: Self = Self(4);
    pub const ALL: Self = Self(7);

    pub fn all_if(condition: bool) -> Self {
        if condition { Self::ALL } else { Self::NONE }
    }

    pub fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }
}

pub(in crate::validate) enum ModelFilter<'a> {
    Literal(AbsPath),
    Subpath(AbsPath),
    Regex(Box<Regex>),
    Kind(Kinds),
    All(Vec<Self>),
    Any(Vec<Self>),
    Not(Vec<Self>),
    /// One that is not about paths, by name and argument.
    Other(&'a str, Cow<'a, str>),
}

pub(in crate::validate) struct SbplRule<'a> {
    pub allows: bool,
    operations: u64,
    /// Any of them may match. With none, the rule sets a fallback.
    pub filters: Vec<ModelFilter<'a>>,
}

/// A rule's position, and that of one of its filters.
type Position = (usize, usize);

pub(in crate::validate) struct SbplModel<'a> {
    pub rules: Vec<SbplRule<'a>>,
    /// The filters that can only match at or beneath a path.
    anchored: PathMap<Vec<Position>>,
    /// The other filters that can match a path.
    floating: Vec<Position>,
    /// The operations that have a fallback, and those of them for which it allows.
    settled: u64,
    allowed: u64,
}

/// The rules that match one request, newest first.
pub(in crate::validate) struct Matches<'a> {
    profile: &'a SbplModel<'a>,
    rules: Vec<(usize, &'a SbplRule<'a>, Kinds)>,
    operations: u64,
}

#[derive(Clone, Copy)]
enum Query<'a> {
    Path(&'a AbsPath, &'a str),
    Other(&'a str, &'a str),
}

impl ModelFilter<'_> {
    fn matches(&self, query: Query<'_>) -> Kinds {
        let any = |parts: &[Self]| Kinds(parts.iter().fold(0, |kinds, part| kinds | part.matches(query).0));
        match (self, query) {
            (Self::Literal(own), Query::Path(path, _)) => Kinds::all_if(own == path),
            (Self::Subpath(own), Query::Path(path, _)) => Kinds::all_if(path.is_within(own)),
            (Self::Regex(pattern), Query::Path(_, text)) => Kinds::all_if(pattern.matches(text)),
            (Self::Kind(kinds), Query::Path(..)) => *kinds,
            (Self::Other(own, argument), Query::Other(name, value)) => {
                Kinds::all_if(match own.strip_suffix("-prefix") {
                    Some(own) => own == name && value.starts_with(&**argument),
                    None => *own == name && argument == value,
                })
            }
            (Self::All(parts), _) => {
                let narrow = |kinds, part: &Self| Some(kinds & part.matches(query).0).filter(|kinds| *kinds != 0);
                Kinds(parts.iter().try_fold(Kinds::ALL.0, narrow).unwrap_or(0))
            }
            (Self::Any(parts), _) => any(parts),
            (Self::Not(parts), _) => Kinds::ALL.without(any(parts)),
            (Self::Literal(_) | Self::Subpath(_) | Self::Regex(_) | Self::Kind(_) | Self::Other(..), _) => Kinds::NONE,
        }
    }

    fn anchor(&self) -> Option<&AbsPath> {
        match self {
            Self::Literal(path) | Self::Subpath(path) => Some(path),
            Self::All(parts) => parts.iter().find_map(Self::anchor),
            _ => None,
        }
    }

    /// Visits each path that it mentions.
    pub fn paths(&self, visit: &mut impl FnMut(&AbsPath)) {
        match self {
            Self::Literal(path) | Self::Subpath(path) => visit(path),
            Self::All(parts) | Self::Any(parts) | Self::Not(parts) => parts.iter().for_each(|part| part.paths(visit)),
            Self::Regex(_) | Self::Kind(_) | Self::Other(..) => {}
        }
    }
}

impl SbplRule<'_> {
    pub fn operations(&self) -> impl Iterator<Item = SbplOperation> {
        SbplOperation::ALL.iter().copied().filter(|operation| self.operations & operation.bit() != 0)
    }
}

impl<'a> SbplModel<'a> {
    pub fn read(text: &'a str) -> Result<Self, Mismatch> {
        let rules =
            reader::read(text).map_err(|(cause, line)| Mismatch(format!("line {line} is not SBPL: {cause}")))?;
        let built_in = SbplOperation::ALL.iter().filter(|operation| operation.start() == Start::Allow);
        let mut allowed = built_in.fold(0, |bits, operation| bits | operation.bit());
        let mut settled = allowed;
        let (mut anchored, mut floating) = (PathMap::<Vec<_>>::default(), Vec::new());
        for (index, rule) in rules.iter().enumerate() {
            if rule.filters.is_empty() {
                settled |= rule.operations;
                allowed = if rule.allows { allowed | rule.operations } else { allowed & !rule.operations };
            }
            for (place, filter) in rule.filters.iter().enumerate() {
                match filter.anchor() {
                    Some(path) => anchored.entry(path.clone()).or_default().push((index, place)),
                    None if matches!(filter, ModelFilter::Other(..)) => {}
                    None => floating.push((index, place)),
                }
            }
        }
        Ok(Self { rules, anchored, floating, settled, allowed })
    }

    pub fn at(&self, path: &AbsPath) -> Matches<'_> {
        let text = String::from_utf8_lossy(path.bytes());
        let anchored = path.prefixes().filter_map(|prefix| self.anchored.get(prefix)).flatten();
        self.matches(anchored.chain(&self.floating).copied(), Query::Path(path, &text))
    }

    /// Whether a request that is not about a path is allowed. It meets filters of this name and argument.
    pub fn allows(&self, operation: SbplOperation, name: &str, argument: &str) -> bool {
        let lineage = std::iter::successors(Some(operation), |operation| operation.parent());
        let bits = lineage.fold(0, |bits, operation| bits | operation.bit());
        let rules = self.rules.iter().enumerate().filter(|(_, rule)| rule.operations & bits != 0);
        let filters = rules.flat_map(|(index, rule)| (0..rule.filters.len()).map(move |place| (index, place)));
        self.matches(filters, Query::Other(name, argument)).allowed(operation) != Kinds::NONE
    }

    /// Whether an `ioctl` with this command is refused on every file: no later rule allows any.
    pub fn refuses_ioctl(&self, command: &str) -> bool {
        let names_it = |filter: &ModelFilter<'_>| filter.matches(Query::Other("ioctl-command", command)) == Kinds::ALL;
        let mut rules = self.rules.iter().rev().filter(|rule| rule.operations & SbplOperation::Ioctl.bit() != 0);
        rules.find(|rule| rule.allows || rule.filters.iter().any(names_it)).is_some_and(|rule| !rule.allows)
    }

    fn matches(&self, filters: impl Iterator<Item = Position>, query: Query<'_>) -> Matches<'_> {
        let test = |(index, place): Position| {
            let rule = self.rules.get(index)?;
            let kinds = rule.filters.get(place)?.matches(query);
            (kinds != Kinds::NONE).then_some((index, rule, kinds))
        };
        let mut rules: Vec<_> = filters.filter_map(test).collect();
        rules.sort_unstable_by_key(|(index, ..)| std::cmp::Reverse(*index));
        let operations = rules.iter().fold(0, |bits, (_, rule, _)| bits | rule.operations);
        Matches { profile: self, rules, operations }
    }
}

impl Matches<'_> {
    /// The vnode types for which the operation is allowed.
    pub fn allowed(&self, operation: SbplOperation) -> Kinds {
        let (mut open, mut allowed) = (Kinds::ALL.0, 0);
        for bit in std::iter::successors(Some(operation), |operation| operation.parent()).map(SbplOperation::bit) {
            if self.operations & bit != 0 {
                for (_, rule, kinds) in self.rules.iter().filter(|(_, rule, _)| rule.operations & bit != 0) {
                    allowed |= if rule.allows { open & kinds.0 } else { 0 };
                    open &= !kinds.0;
                }
            }
            if open == 0 || self.profile.settled & bit != 0 {
                return Kinds(if self.profile.allowed & bit != 0 { allowed | open } else { allowed });
            }
        }
        Kinds(allowed)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn allows(rules: &str, operation: SbplOperation) -> bool {
        let text = format!("(version 1) (begin (deny default) {rules})");
        SbplModel::read(&text).unwrap().at(&AbsPath::new("/a/b")).allowed(operation) == Kinds::ALL
    }

    #[test]
    fn position_counts_and_depth_does_not() {
        let (wide, narrow) = (r#"(allow file-read* (subpath "/a"))"#, r#"(deny file-read* (literal "/a/b"))"#);
        assert!(!allows(&format!("{wide}{narrow}"), SbplOperation::ReadData));
        assert!(allows(&format!("{narrow}{wide}"), SbplOperation::ReadData));
    }

    #[test]
    fn a_specific_operation_beats_a_later_wildcard() {
        let rules = r#"(allow file-read-data (subpath "/a")) (deny file-read* (subpath "/a"))"#;
        assert!(allows(rules, SbplOperation::ReadData) && !allows(rules, SbplOperation::ReadMetadata));
    }

    #[test]
    fn an_unfiltered_rule_only_sets_the_fallback() {
        assert!(allows(r#"(allow file-read* (subpath "/a")) (deny file-read*)"#, SbplOperation::ReadData));
    }

    #[test]
    fn a_built_in_allow_yields_only_to_its_own_name() {
        assert!(allows("(deny file*)", SbplOperation::Link) && !allows("(deny file-link)", SbplOperation::Link));
    }

    #[test]
    fn endless_nesting_is_an_error() {
        let text = format!("(version 1) (begin (allow file* {}", "(require-all ".repeat(100_000));
        assert!(SbplModel::read(&text).is_err());
    }

    fn fragments() -> impl Strategy<Value = String> {
        let pieces = [
            "(",
            ")",
            "\"",
            "\\",
            ";",
            "\n",
            " ",
            "é",
            "[",
            "]",
            "|",
            "*",
            "^",
            "-",
            "/a",
            "(deny file* ",
            "(regex \"",
            "\")",
            "(require-all ",
            "(require-not ",
            "(subpath \"/a\")",
            "(deny file-read* (literal \"/a\"))",
        ];
        prop::collection::vec(prop::sample::select(pieces.to_vec()), 0..12).prop_map(|pieces| pieces.concat())
    }

    proptest! {
        #![proptest_config(crate::seeded(5000))]

        #[test]
        fn text_with_no_allow_is_rejected_or_allows_nothing(body in fragments(), regex in fragments()) {
            for rules in [body, format!("(deny file* (regex \"{regex}\"))")] {
                let text = format!("(version 1) (begin {rules})");
                if let Ok(profile) = SbplModel::read(&text) {
                    prop_assert_eq!(profile.at(&AbsPath::new("/a/é")).allowed(SbplOperation::ReadData), Kinds::NONE);
                }
            }
        }
    }
}
