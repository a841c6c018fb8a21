//! Nothing depends on the order of statements, or on anything but the inputs.

use proptest::prelude::*;
use sbxc_compiler::eval::Reading;
use sbxc_compiler::host::Host as _;
use sbxc_compiler::resolve::Inputs;

use crate::profile::{Profile, profile, statement};
use crate::world::{LINUX, passed_variables, printed, targets, witness};

/// A profile, and the same with every file's lines shuffled, `use` lines among them.
fn shuffled(profile: impl Strategy<Value = Profile>) -> impl Strategy<Value = (Profile, Profile)> {
    profile.prop_flat_map(|profile| (Just(profile.clone()), Just(profile.0).prop_shuffle().prop_map(Profile)))
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn order_changes_no_verdict((one, other) in shuffled(profile())) {
        let (one, other) = (one.compile().unwrap(), other.compile().unwrap());
        for reading in [Reading::Written, Reading::Effective, Reading::Launch] {
            prop_assert_eq!(witness(&one, &other, reading, |was, is| was != is), None);
        }
        prop_assert_eq!(passed_variables(&one), passed_variables(&other));
        let inherited = &LINUX.facts().variables;
        prop_assert_eq!(one.environment.apply(inherited), other.environment.apply(inherited));
    }

    #[test]
    fn order_does_not_decide_whether_a_profile_is_valid(
        (one, other) in shuffled((profile(), statement()).prop_map(|(profile, last)| profile.with(last))),
    ) {
        prop_assert_eq!(one.compile().is_some(), other.compile().is_some());
    }

    #[test]
    fn equal_inputs_give_identical_bytes(profile in profile()) {
        for (target, host) in targets() {
            let print = || printed(&profile.compile_for(host, &Inputs::default()).unwrap(), host, target);
            let first = print();
            prop_assert!(first.is_ok(), "{:?}", first);
            prop_assert_eq!(first, print());
        }
    }
}
