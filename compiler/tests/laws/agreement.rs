//! The compiler gives the same answers as the [second evaluator](crate::reference).

use std::path::PathBuf;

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

fn disagreement_on_paths(profile: &Profile) -> Option<String> {
    let (policy, rules) = (profile.compile().unwrap(), Rules::new(profile.source(), machine()));
    for (reading, absent) in READINGS {
        let (compiler, reference) = (Evaluator::new(&policy, reading), paths::Evaluator { rules: &rules, absent });
        for path in PATHS.iter() {
            let plain = PathBuf::from(path.to_string());
            let (actual, expected) = (found(compiler.view(path)), reference.find(&plain));
            if actual != expected {
                return Some(format!("{path} is {actual:?} as {reading:?}, but the manual says {expected:?}"));
            }
        }
    }
    None
}

fn some_variables(value: &'static str) -> impl Strategy<Value = variables::Variables> {
    prop::collection::btree_map(select(&VARIABLES[..]).prop_map(String::from), Just(value.into()), 0..8)
}

/// What the compiler finds at `path` in each reading, once the second evaluator has agreed on the whole tree.
#[track_caller]
fn agreed(lines: &[&str], path: &str) -> [Found; 3] {
    let profile = Profile::of_lines(lines);
    assert_eq!(disagreement_on_paths(&profile), None);
    let policy = profile.compile().unwrap();
    READINGS.map(|(reading, _)| found(Evaluator::new(&policy, reading).view(&AbsPath::new(path))))
}

#[test]
fn a_glob_covers_a_scratch_directory_beneath_its_match_whatever_matches_inside() {
    let lines = [r#"scratch "a/x""#, r#"protect glob "**/a""#];
    assert_eq!(agreed(&lines[..1], "/h/p/a/x/a"), [Found::Private(Access::Write); 3]);
    for path in ["/h/p/a/x/a", "/h/p/a/x/b"] {
        assert_eq!(agreed(&lines, path), [Found::Private(Access::Read); 3]);
    }
}

#[test]
fn a_glob_covers_a_directory_that_the_launch_creates() {
    let lines = [r#"write "x" materialise"#, r#"protect glob "**/x""#];
    assert_eq!(agreed(&lines[..1], "/h/p/x"), [Found::Host(Access::Write); 3]);
    assert_eq!(agreed(&lines, "/h/p/x"), [Found::Host(Access::Read); 3]);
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
