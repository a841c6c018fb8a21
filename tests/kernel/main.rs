//! Generated policies, run for real, against the tests' own evaluator.
//!
//! Each case is a small file tree and a profile. It runs on `native` and on `bwrap`, where a probe
//! tries every operation at every path. What the [second evaluator](reference) allows must work, what it
//! denies must fail, and the host must be as it was afterwards.
//!
//! `SBXC_CASES` sets the number of cases and `SBXC_SEED` the seed of the first. A failure names its
//! seed, and `SBXC_SEED=N SBXC_CASES=1` repeats it.

#![cfg(target_os = "linux")]
#![allow(clippy::unwrap_used, clippy::panic, clippy::indexing_slicing, reason = "a test fails by panicking")]

mod case;
mod corners;
mod oracle;
mod probe;
#[path = "../../compiler/tests/laws/reference/mod.rs"]
mod reference;
mod rng;
#[path = "../support/mod.rs"]
mod support;
mod tree;

use std::path::Path;
use std::process::Command;

use case::Case;
use oracle::{Counts, Oracle};
use reference::rules::Rules;
use sbxc_compiler::backend::Target;
use sbxc_compiler::path::AbsPath;
use support::{Fixture, Launcher, Ran, User};
use tree::Tree;

/// The test that the probe runs as.
const TEST: &str = "the_kernel_agrees_with_the_evaluator";
const DEFAULT_CASES: u64 = 60;
const MAX_FAILURES: usize = 20;

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}

#[test]
fn the_kernel_agrees_with_the_evaluator() {
    if let Ok(paths) = std::env::var(probe::VARIABLE) {
        return probe::report(&paths);
    }
    if !support::have_all(&[support::Requirement::UserNamespaces]) {
        return;
    }
    let has_root = support::have_all(&[support::Requirement::Root]);
    let launchers = if support::have("bwrap") { &[Launcher::Native, Launcher::Bwrap][..] } else { &[Launcher::Native] };
    let (first, cases) = (setting("SBXC_SEED", 0), setting("SBXC_CASES", DEFAULT_CASES));
    let (mut ran, mut rejected, mut failed, mut counts) = (0, 0, 0, Counts::default());
    for seed in first..first + cases {
        let case = Case::generate(seed);
        for (turn, &launcher) in (seed..).zip(launchers) {
            let user = if turn % 2 == 0 && has_root { User::Root } else { User::Ordinary };
            match run(&case, &mut Fixture::new(launcher, user), &mut counts) {
                Ok(Outcome::Ran) => ran += 1,
                Ok(Outcome::Rejected) => rejected += 1,
                Err(mismatches) => {
                    println!("=== seed {seed}, {launcher:?}, as {user:?}\n{case}{mismatches}\n");
                    failed += 1;
                }
            }
        }
        assert!(failed < MAX_FAILURES, "gave up at seed {seed}");
    }
    println!("{cases} policies: {ran} runs, {rejected} rejections, {counts:?}");
    assert_eq!(failed, 0, "runs disagreed with the evaluator");
    if cases >= DEFAULT_CASES {
        assert!(ran > 5 * rejected, "too few profiles ran");
        assert!(counts.allowed.min(counts.denied) > 5 * counts.undecided, "too few probes had one right answer");
    }
}

enum Outcome {
    Ran,
    Rejected,
}

fn run(case: &Case, fixture: &mut Fixture, counts: &mut Counts) -> Result<Outcome, String> {
    let root = AbsPath::new(fixture.root.to_str().unwrap());
    let executable = fixture.root.join("probe");
    install_probe(&executable);
    case.tree.create(fixture);
    fixture.write("../../base.sbx", case.base());
    fixture.bare_policy(case.profile());
    let before = Tree::read(&fixture.project);

    let target = if fixture.launcher == Launcher::Native { Target::Native } else { Target::Bwrap };
    let Some(narrower) = case.compile(&root, target) else {
        let ran = Ran::of(fixture.launcher().arg(&executable).arg("--list"));
        let refused = ran.status.code() == Some(125) && Tree::read(&fixture.project) == before;
        return if refused { Ok(Outcome::Rejected) } else { Err(format!("expected a clean refusal, but got {ran}")) };
    };
    let rules = Rules::new(case.source(), before.machine(fixture));
    let oracle = Oracle::new(&rules, &narrower, fixture.launcher);
    let paths = oracle.paths();
    let identities = probe::identities(&paths);
    fixture.env(probe::VARIABLE, paths.iter().map(|path| path.to_str().unwrap()).collect::<Vec<_>>().join("\n"));
    let ran = Ran::of(fixture.launcher().arg(&executable).args(["--exact", TEST, "--nocapture", "--test-threads=1"]));
    let (true, Some(observations)) = (ran.status.success(), probe::parse(&ran.stdout)) else {
        return Err(format!("the probe did not finish: {ran}"));
    };

    let mut mismatches = oracle.mismatches(&observations, &identities, counts);
    let after = Tree::read(&fixture.project);
    if after.machine(fixture).nodes != rules.machine.nodes {
        mismatches.push(format!("the host was left as\n{after}"));
    }
    if mismatches.is_empty() {
        Ok(Outcome::Ran)
    } else {
        Err(mismatches.join("\n").replace(fixture.project.to_str().unwrap(), "."))
    }
}

/// The build directory may be out of the ordinary user's reach.
fn install_probe(at: &Path) {
    let this = std::env::current_exe().unwrap();
    if std::fs::hard_link(&this, at).is_err() {
        assert!(Command::new("cp").arg(this).arg(at).status().unwrap().success());
    }
}
