//! Reasoning about every variable name that a pattern could match.
//!
//! A pattern is represented by its *generic* name, with a character that no pattern can hold in
//! place of each `*`. Another pattern matches that name only if it matches all the names.

use crate::ir::{Environment, NamePattern};

const WILDCARD_STAND_IN: &str = "=";
const BUDGET: usize = 4000;

pub fn generic(pattern: &NamePattern) -> Vec<u8> {
    pattern.0.replace('*', WILDCARD_STAND_IN).into_bytes()
}

/// A name to show as an example of the pattern.
pub fn example(pattern: &NamePattern) -> String {
    pattern.0.replace('*', "X")
}

/// Patterns that together match the names that both `a` and `b` match, or more: if that is too
/// hard to work out, the two themselves.
pub fn intersect(a: &NamePattern, b: &NamePattern, any_case: bool) -> Vec<NamePattern> {
    if a.is_literal() {
        let matches = if any_case { NamePattern::matches_any_case } else { NamePattern::matches };
        return matches(b, a.0.as_bytes()).then(|| a.clone()).into_iter().collect();
    }
    let (left, right): (Vec<_>, Vec<_>) = (a.0.chars().collect(), b.0.chars().collect());
    let mut found = std::collections::BTreeSet::new();
    let mut pending = vec![(left.as_slice(), right.as_slice(), String::new())];
    for _ in 0..BUDGET {
        let Some((left, right, built)) = pending.pop() else { return found.into_iter().collect() };
        let with = |c: char| {
            if c == '*' && built.ends_with('*') { built.clone() } else { format!("{built}{c}") }
        };
        match (left, right) {
            ([], []) => drop(found.insert(NamePattern(built))),
            (['*', l @ ..], ['*', r @ ..]) => pending.extend([(l, right, with('*')), (left, r, with('*'))]),
            (['*', l @ ..], _) => {
                pending.extend(right.split_first().map(|(c, r)| (left, r, with(*c))));
                pending.push((l, right, built));
            }
            (_, ['*', r @ ..]) => {
                pending.extend(left.split_first().map(|(c, l)| (l, right, with(*c))));
                pending.push((left, r, built));
            }
            ([x, l @ ..], [y, r @ ..]) if x == y || (any_case && x.eq_ignore_ascii_case(y)) => {
                pending.push((l, r, with(*x)));
            }
            _ => {}
        }
    }
    vec![a.clone(), b.clone()]
}

/// Whether some name that `pattern` matches may escape every `env drop`.
pub fn may_survive(environment: &Environment, pattern: &NamePattern) -> bool {
    let name = generic(pattern);
    environment.drop.iter().enumerate().all(|(id, drop)| {
        let opened =
            |keep: &crate::ir::KeepRule| keep.opens.contains(&id) && !intersect(pattern, &keep.name, false).is_empty();
        !drop.name.matches_any_case(&name) || environment.keep.iter().any(opened)
    })
}

/// A part of `pattern` that some `env drop` takes away, if there is one.
pub fn dropped_part<'a>(
    environment: &'a Environment,
    pattern: &'a NamePattern,
) -> impl Iterator<Item = NamePattern> + 'a {
    environment.drop.iter().enumerate().flat_map(move |(id, drop)| {
        let closed = move |part: &NamePattern| {
            !environment.keep.iter().any(|keep| keep.opens.contains(&id) && keep.name.matches(&generic(part)))
        };
        intersect(pattern, &drop.name, true).into_iter().filter(closed)
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded(2000))]

        #[test]
        fn an_intersection_matches_what_both_match(a in "[AB*]{1,5}", b in "[AB*]{1,5}", name in "[AB]{0,5}") {
            let (a, b, name) = (NamePattern(a), NamePattern(b), name.as_bytes());
            let both = intersect(&a, &b, false).iter().any(|part| part.matches(name));
            prop_assert_eq!(both, a.matches(name) && b.matches(name));
        }
    }
}
