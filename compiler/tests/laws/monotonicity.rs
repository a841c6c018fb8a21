//! Grants only give, caps only take, and so do untrusted inputs.

use proptest::prelude::*;
use proptest::sample::select;
use sbxc_compiler::eval::{Reading, View};
use sbxc_compiler::ir::{CapOrigin, Policy};
use sbxc_compiler::resolve::Inputs;
use sbxc_compiler::verify::Verified;

use crate::profile::{Profile, grant, in_any_file, plain_cap, profile};
use crate::world::{LINUX, passed_variables, wider, witness};

const READINGS: [Reading; 2] = [Reading::Written, Reading::Effective];

fn untrusted() -> impl Strategy<Value = Inputs> {
    let name = select(&["CONFIG", "UNSET", "HOME", "XDG_CONFIG_HOME"][..]).prop_map(Into::into);
    let value = select(&["/", "/h", "/h/c", "/h/d", "/h/p", "/h/p/a", "/h/p/l", "/t", "a", "..", "~", "*", ""][..]);
    let chdir = select(&["/", "/h", "/h/c", "/t", "a", "b", "l"][..]).prop_map(Into::into);
    (prop::collection::btree_map(name, value.prop_map(Into::into), 0..3), prop::option::of(chdir))
        .prop_map(|(env, chdir)| Inputs { env, chdir, ..Inputs::default() })
}

fn matched_links(policy: &Policy) -> usize {
    policy.caps.iter().filter(|cap| matches!(cap.origin, CapOrigin::MatchedLink { .. })).count()
}

fn written(lines: &[&str]) -> Verified {
    Profile::of_lines(lines).compile().unwrap()
}

/// The known gap in `adding_a_grant_never_narrows`. A glob is searched only where a grant shows
/// something, and a symlink that it matches has its target capped too: here `~/d/k.env`.
#[test]
fn a_grant_that_shows_a_matched_symlink_narrows_its_target() {
    let lines = ["read \"b\"", "deny glob \"~/**/*.env\"", "read \"~/d\""];
    let found = witness(&written(&lines[..2]), &written(&lines), Reading::Effective, |was, is| wider(is, was));
    assert_eq!(found, Some(format!("/h/p/b/f was {:?} and is {:?}, as Effective", View::READ, View::HIDDEN)));
}

#[test]
fn a_glob_that_hides_a_matched_symlink_leaves_its_target_capped() {
    let lines = ["read \"~\"", "deny glob \"~/**/*.env\"", "deny glob \"~/[cd]\""];
    assert_eq!(witness(&written(&lines[..2]), &written(&lines), Reading::Effective, wider), None);
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn adding_a_grant_never_narrows(profile in profile(), grant in in_any_file(grant())) {
        let (before, after) = (profile.compile().unwrap(), profile.with(grant).compile());
        prop_assume!(after.as_ref().is_some_and(|after| matched_links(after) <= matched_links(&before)));
        for reading in READINGS {
            prop_assert_eq!(witness(&before, after.as_ref().unwrap(), reading, |was, is| wider(is, was)), None);
        }
    }

    #[test]
    fn adding_a_plain_cap_never_widens(profile in profile(), cap in in_any_file(plain_cap())) {
        let (before, after) = (profile.compile().unwrap(), profile.with(cap).compile());
        prop_assume!(after.is_some());
        let after = after.unwrap();
        for reading in READINGS {
            prop_assert_eq!(witness(&before, &after, reading, wider), None);
        }
        prop_assert!(passed_variables(&after).iter().all(|name| passed_variables(&before).contains(name)));
    }

    #[test]
    fn untrusted_inputs_never_widen(profile in profile(), inputs in untrusted()) {
        let (before, after) = (profile.compile().unwrap(), profile.compile_for(&LINUX, &inputs));
        prop_assume!(after.is_some());
        for reading in READINGS {
            prop_assert_eq!(witness(&before, after.as_ref().unwrap(), reading, wider), None);
        }
    }
}
