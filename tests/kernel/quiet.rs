//! On a host that stays as it is, a probe tries every operation at every path. What the
//! [second evaluator](crate::reference) allows must work, what it denies must fail, `explain` must
//! say the same, and the host must be as it was afterwards.

use crate::case::{Case, Compiled};
use crate::oracle::{Counts, Oracle};
use crate::reference::rules::Rules;
use crate::support::{Fixture, Launcher, Ran};
use crate::tree::Tree;
use crate::{probe, verdicts};

#[test]
fn the_kernel_agrees_with_the_evaluator_and_with_explain() {
    check(false);
}

#[test]
fn so_does_the_broker() {
    check(true);
}

fn check(offers_broker: bool) {
    let mut counts = Counts::default();
    let is_full_run =
        crate::for_each_case(offers_broker, |_, case, compiled, fixture| run(case, compiled, fixture, &mut counts));
    println!("{counts:?}");
    if is_full_run {
        assert!(counts.allowed.min(counts.denied) > 5 * counts.undecided, "too few probes had one right answer");
        assert!(counts.explained > counts.allowed, "too few answers were compared");
    }
}

pub fn run(case: &Case, compiled: &Compiled, fixture: &mut Fixture, counts: &mut Counts) -> Vec<String> {
    let rules = Rules::new(case.source(), Tree::read(&fixture.project).machine(fixture));
    let oracle = Oracle::new(&rules, &compiled.narrower(), fixture.launcher, compiled.has_broker());
    let paths = oracle.paths();
    let identities = probe::identities(&paths);
    fixture.env(probe::VARIABLE, probe::lines(&paths));
    let ran = Ran::of(&mut crate::probe_command(fixture));
    let (true, Some(observations)) = (ran.status.success(), probe::parse(&ran.stdout)) else {
        return vec![format!("the probe did not finish: {ran}")];
    };
    let mut mismatches = verdicts::mismatches(compiled, &observations, &identities, counts);
    // The oracle describes mounts. The run on a changing host holds `landlock` to the evaluator.
    if fixture.launcher != Launcher::Landlock {
        mismatches.extend(oracle.mismatches(&observations, &identities, counts));
    }
    let after = Tree::read(&fixture.project);
    if after.machine(fixture).nodes != rules.machine.nodes {
        mismatches.push(format!("the host was left as\n{after}"));
    }
    mismatches
}
