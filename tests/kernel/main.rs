//! Generated policies, run for real, against the tests' own evaluator.
//!
//! Each case is a small file tree and a profile. It runs on `native`, `bwrap` and `landlock`, once on
//! a [quiet] host and once on a [busy] one; and then again with the broker.
//! [`transparency`] compares generated system calls with and without it.
//!
//! `SBXC_CASES` sets the number of cases and `SBXC_SEED` the seed of the first. A failure names its
//! seed, and `SBXC_SEED=N SBXC_CASES=1` repeats it.

#![cfg(target_os = "linux")]
#![allow(clippy::unwrap_used, clippy::panic, clippy::indexing_slicing, reason = "a test fails by panicking")]

mod busy;
mod calls;
mod case;
mod changes;
mod corners;
mod grades;
mod oracle;
mod probe;
mod quiet;
#[path = "../../compiler/tests/laws/reference/mod.rs"]
mod reference;
mod rng;
#[path = "../support/mod.rs"]
mod support;
mod transparency;
mod tree;
mod verdicts;

use std::process::Command;

use case::{Case, Compiled};
use sbxc_compiler::backend::Target;
use sbxc_compiler::path::AbsPath;
use support::{Fixture, Launcher, Ran, User};
use tree::Tree;

const DEFAULT_CASES: u64 = 60;
const MAX_FAILURES: usize = 20;

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}

/// The other tests run this one inside their sandboxes, where it is the probe.
#[test]
#[ignore = "it is the probe of the other tests"]
fn probe() {
    assert!(probe::serve() || calls::serve(), "it has been given nothing to do");
}

/// Gives `run` each seed and case on each target, and fails if it finds mismatches. Says whether
/// there were enough runs to expect every kind of event among them.
fn for_each_case(offers_broker: bool, mut run: impl FnMut(u64, &Case, &Compiled, &mut Fixture) -> Vec<String>) -> bool {
    let has_root = support::have_all(&[support::Requirement::Root]);
    let all = [Launcher::Native, Launcher::Bwrap, Launcher::Landlock];
    if offers_broker && !support::have_all(&[support::BROKER]) {
        return false;
    }
    let launchers: Vec<_> = all
        .into_iter()
        .filter(|launcher| support::is_picked(*launcher) && support::have_all(launcher.requirements()))
        .collect();
    let (first, cases) = (setting("SBXC_SEED", 0), setting("SBXC_CASES", DEFAULT_CASES));
    let (mut ran, mut rejected, mut failed) = (0, 0, 0);
    for seed in first..first + cases {
        let case = Case::generate(seed, offers_broker);
        for (turn, &launcher) in (seed..).zip(&launchers) {
            let user = if turn % 2 == 0 && has_root { User::Root } else { User::Ordinary };
            let mut fixture = Fixture::new(launcher, user);
            fixture.offers_broker = offers_broker;
            match try_case(&case, &mut fixture, |compiled, fixture| run(seed, &case, compiled, fixture)) {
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
    println!("{cases} policies: {ran} runs, {rejected} rejections");
    assert_eq!(failed, 0, "runs disagreed");
    let is_full_run = cases >= DEFAULT_CASES && launchers == all;
    assert!(!is_full_run || ran > 5 * rejected, "too few profiles ran");
    is_full_run
}

enum Outcome {
    Ran,
    Rejected,
}

/// Sets the case up. A profile that the compiler rejects must be refused, and any other is given to `run`.
fn try_case(
    case: &Case,
    fixture: &mut Fixture,
    run: impl FnOnce(&Compiled, &mut Fixture) -> Vec<String>,
) -> Result<Outcome, String> {
    install_probe(fixture);
    case.tree.create(fixture);
    fixture.write("../../base.sbx", case.base());
    fixture.bare_policy(case.profile());
    let target = Target::ALL.into_iter().find(|target| target.name() == fixture.target()).unwrap();
    if target == Target::Landlock && !fixture.offers_broker {
        fixture.flags(["--allow-unenforced"]);
    }
    // The probe tells the host's files from private ones by their device.
    fixture.env("TMPDIR", "/dev/shm");
    let Some(compiled) = case.compile(&AbsPath::new(fixture.root.to_str().unwrap()), target, fixture.offers_broker)
    else {
        let before = Tree::read(&fixture.project);
        let ran = Ran::of(&mut probe_command(fixture));
        let refused = ran.status.code() == Some(125) && Tree::read(&fixture.project) == before;
        return if refused { Ok(Outcome::Rejected) } else { Err(format!("expected a clean refusal, but got {ran}")) };
    };
    match run(&compiled, fixture) {
        mismatches if mismatches.is_empty() => Ok(Outcome::Ran),
        mismatches => Err(mismatches.join("\n").replace(fixture.project.to_str().unwrap(), ".")),
    }
}

/// The build directory may be out of the ordinary user's reach.
fn install_probe(fixture: &Fixture) {
    let (this, probe) = (std::env::current_exe().unwrap(), fixture.root.join("probe"));
    if std::fs::hard_link(&this, &probe).is_err() {
        assert!(Command::new("cp").arg(this).arg(probe).status().unwrap().success());
    }
}

fn probe_command(fixture: &Fixture) -> Command {
    let mut command = fixture.launcher();
    command.arg(fixture.root.join("probe")).args(["--exact", "probe", "--ignored", "--nocapture", "--test-threads=1"]);
    command
}
