//! When `diff` or an expectation says that nothing is reachable, nothing is.

use proptest::prelude::*;
use proptest::sample::Index;
use sbxc_compiler::diff::diff;
use sbxc_compiler::eval::{Evaluator, Reading};
use sbxc_compiler::ir::Subject;

use crate::profile::{Profile, in_any_file, mode, path, profile, statement};
use crate::world::{PATHS, passed_variables, wider, witness};

/// A profile, and the same with a line or two taken out and a few put in.
fn edited() -> impl Strategy<Value = (Profile, Profile)> {
    let edits = (prop::collection::vec(any::<Index>(), 0..3), prop::collection::vec(statement(), 0..3));
    (profile(), edits).prop_map(|(old, (removed, added))| {
        let mut new = old.clone();
        for line in removed {
            new.0.remove(line.index(new.0.len()));
        }
        (old, new.grown(added))
    })
}

#[test]
fn an_override_of_part_of_a_dropped_pattern_is_no_change() {
    let lines = [
        (1, r#"env drop "*B""#),
        (0, r#"use "std/one""#),
        (0, r#"env keep "A*""#),
        (0, r#"override env keep "AB" because "a test""#),
    ];
    let policy = Profile(lines.map(|(file, line)| (file, line.into())).into()).compile().unwrap();
    assert!(diff(&policy, &policy).changes.is_empty());
}

#[test]
fn an_overridden_cap_has_not_been_weakened() {
    let lines = [
        (1, r#"deny "a""#),
        (0, r#"use "std/one""#),
        (0, r#"protect "." existing"#),
        (0, r#"override write "a" because "a test""#),
    ];
    let policy = Profile(lines.map(|(file, line)| (file, line.into())).into()).compile().unwrap();
    assert!(diff(&policy, &policy).changes.is_empty());
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn a_diff_that_finds_no_widening_misses_none((old, new) in edited()) {
        let (old, new) = (old.compile().unwrap(), new.compile());
        prop_assume!(new.as_ref().is_some_and(|new| !diff(&old, new).widened));
        let new = new.unwrap();
        prop_assert_eq!(witness(&old, &new, Reading::Written, wider), None);
        prop_assert!(passed_variables(&new).iter().all(|name| passed_variables(&old).contains(name)));
    }

    #[test]
    fn a_profile_does_not_differ_from_itself(profile in profile()) {
        let difference = diff(&profile.compile().unwrap(), &profile.compile().unwrap());
        prop_assert!(!difference.widened && difference.changes.is_empty(), "{:?}", difference);
    }

    #[test]
    fn expect_cannot_covers_all_beneath_its_path(
        profile in profile(),
        line in in_any_file((mode(), path()).prop_map(|(mode, path)| format!("expect cannot {mode} \"{path}\""))),
    ) {
        let policy = profile.with(line).compile();
        prop_assume!(policy.is_some());
        let policy = policy.unwrap();
        prop_assert!(!policy.expectations.is_empty());
        for reading in [Reading::Written, Reading::Effective] {
            let evaluator = Evaluator::new(&policy, reading);
            for expectation in &policy.expectations {
                let Subject::Path { access, path: root } = &expectation.subject else { panic!("{expectation:?}") };
                let mut beneath = PATHS.iter().filter(|path| path.is_within(root));
                prop_assert_eq!(beneath.find(|path| evaluator.view(path).on_host() >= *access), None);
            }
        }
    }
}
