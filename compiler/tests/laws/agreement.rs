//! The compiler gives the same answers as the [second evaluator](crate::reference).

use std::path::{Path, PathBuf};

use proptest::prelude::*;
use proptest::sample::select;
use sbxc_compiler::eval::{Backing, Evaluator, Reading, View};
use sbxc_compiler::network::Destination;
use sbxc_compiler::path::AbsPath;
use sbxc_compiler::resolve::Inputs;

use crate::network;
use crate::profile::{Profile, profile, profile_of, variable_statement};
use crate::reference::paths::{self, Absent, Found};
use crate::reference::rules::{Access, Rules};
use crate::reference::{hosts, variables};
use crate::world::{LINUX, PATHS, VARIABLES, machine};

const READINGS: [(Reading, Absent); 3] = [
    (Reading::Written, Absent::Counts),
    (Reading::Effective, Absent::GrantsSkipped),
    (Reading::Launch, Absent::AsAtLaunch),
];

fn found(view: View) -> Found {
    let access = if view.access == sbxc_compiler::ir::Access::Write { Access::Write } else { Access::Read };
    match view.backing {
        Backing::None => Found::Nothing,
        Backing::Host => Found::Host(access),
        Backing::Copy => Found::Copy,
        Backing::Scratch => Found::Private(access),
        Backing::Device | Backing::System => panic!("no generated profile reaches `/dev` or `/proc`"),
    }
}

/// Whether a glob matches both at or above a scratch directory and, on the way to `path`, inside it.
fn is_known_gap(reference: paths::Evaluator<'_>, path: &Path) -> bool {
    let Some(scratch) = reference.scratch_over(path) else { return false };
    reference.rules.caps.iter().any(|cap| {
        let inside = path.ancestors().take_while(|above| *above != scratch).any(|above| cap.names(above));
        inside && scratch.ancestors().any(|above| cap.names(above))
    })
}

fn disagreement_on_paths(profile: &Profile) -> Option<String> {
    let (policy, rules) = (profile.compile().unwrap(), Rules::new(profile.source(), machine()));
    for (reading, absent) in READINGS {
        let (compiler, reference) = (Evaluator::new(&policy, reading), paths::Evaluator { rules: &rules, absent });
        for path in PATHS.iter() {
            let plain = PathBuf::from(path.to_string());
            let (actual, expected) = (found(compiler.view(path)), reference.find(&plain));
            if actual != expected && !(matches!(actual, Found::Private(_)) && is_known_gap(reference, &plain)) {
                return Some(format!("{path} is {actual:?} as {reading:?}, but the manual says {expected:?}"));
            }
        }
    }
    None
}

fn some_variables(value: &'static str) -> impl Strategy<Value = variables::Variables> {
    prop::collection::btree_map(select(&VARIABLES[..]).prop_map(String::from), Just(value.into()), 0..8)
}

/// The compiler looks only at a glob's deepest match, which does not count inside a scratch directory,
/// and so forgets the match above. The host's files are not affected. Remove [`is_known_gap`] with this test.
#[test]
fn a_deeper_match_in_a_scratch_directory_hides_the_match_above_it() {
    let profile = Profile(vec![(0, r#"scratch "a/x""#.into()), (0, r#"protect glob "**/a""#.into())]);
    let (policy, rules) = (profile.compile().unwrap(), Rules::new(profile.source(), machine()));
    let reference = paths::Evaluator { rules: &rules, absent: Absent::GrantsSkipped };
    let compiler = Evaluator::new(&policy, Reading::Effective);
    let answers = |path: &str| (found(compiler.view(&AbsPath::new(path))), reference.find(path.as_ref()));
    assert_eq!(answers("/h/p/a/x/b"), (Found::Private(Access::Read), Found::Private(Access::Read)));
    assert_eq!(answers("/h/p/a/x/a"), (Found::Private(Access::Write), Found::Private(Access::Read)));
}

/// Globs are searched before `materialise` creates anything, so the first run can write a directory
/// that `explain` calls read-only. Remove the known gap in `reference/rules.rs` with this test.
#[test]
fn a_glob_misses_a_materialised_directory_at_launch() {
    let profile = Profile(vec![(0, r#"write "x" materialise"#.into()), (0, r#"protect glob "**/x""#.into())]);
    let policy = profile.compile().unwrap();
    let answer = |reading| found(Evaluator::new(&policy, reading).view(&AbsPath::new("/h/p/x")));
    assert_eq!(answer(Reading::Effective), Found::Host(Access::Read));
    assert_eq!(answer(Reading::Launch), Found::Host(Access::Write));
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn paths_agree_with_the_manual(profile in profile()) {
        prop_assert_eq!(disagreement_on_paths(&profile), None);
    }

    #[test]
    fn variables_agree_with_the_manual(
        profile in profile_of(variable_statement()),
        launcher in some_variables("launcher"),
        given in some_variables("given"),
    ) {
        let bytes = |variables: &variables::Variables| {
            variables.iter().map(|(name, value)| (name.as_str().into(), value.as_str().into())).collect()
        };
        let policy = profile.compile_for(&LINUX, &Inputs { env: bytes(&given), ..Inputs::default() }).unwrap();
        let source = profile.source();
        let expected = VARIABLES
            .into_iter()
            .filter_map(|name| Some((name.into(), variables::value(&source, name, &launcher, &given)?)));
        prop_assert_eq!(policy.environment.apply(&bytes(&launcher)), bytes(&expected.collect()));
    }

    #[test]
    fn hosts_agree_with_the_manual(profile in network::profile()) {
        let (policy, source) = (profile.compile().unwrap(), profile.source());
        for host in network::HOSTS.into_iter().chain(["X.A.Test.", "xa.test", "127.0.0.1", "169.254.0.1"]) {
            for port in network::PORTS {
                let allowed = policy.network.verdict(&Destination::parse(host, Some(port)).unwrap()).passes().is_some();
                prop_assert_eq!(allowed, hosts::allows(&source, host, port), "{}:{}", host, port);
            }
        }
    }
}
