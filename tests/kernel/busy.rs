//! While the sandbox is up, the host creates, removes, replaces and renames files. A probe then reads,
//! writes and creates at every path, and the result is held against the [grades](crate::grades).

use std::collections::{BTreeMap, BTreeSet};
use std::io::{BufRead as _, BufReader, Read as _, Write as _};
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use crate::case::{Case, Compiled};
use crate::changes::Changes;
use crate::grades::{Judge, Tally};
use crate::probe;
use crate::reference::machine::Node;
use crate::reference::rules::Rules;
use crate::rng::Rng;
use crate::support::{Fixture, Ran};
use crate::tree::{NAMES, Tree};

#[test]
fn the_grades_are_true_with_mounts_alone() {
    check(false);
}

#[test]
fn the_grades_are_true_with_the_broker() {
    check(true);
}

fn check(offers_broker: bool) {
    let (mut tally, mut levels) = (Tally::default(), BTreeMap::<_, u64>::new());
    let is_full_run = crate::for_each_case(offers_broker, |seed, case, compiled, fixture| {
        *levels.entry(compiled.lowered.artifact.broker().map(|broker| broker.level)).or_default() += 1;
        run(seed, case, compiled, fixture, &mut tally)
    });
    println!("{tally:?}, runs by the broker's level: {levels:?}");
    let Tally { sealed_held, granted, wider, stale } = tally;
    let counts = &[sealed_held, granted, stale, wider][..if offers_broker { 3 } else { 4 }];
    assert!(!is_full_run || counts.iter().all(|count| *count >= 20), "too little happened");
    assert!(!is_full_run || levels.len() == if offers_broker { 3 } else { 1 }, "a level never ran");
}

/// The paths in the project that a rule names or leads through, and their ancestors.
fn named(compiled: &Compiled, fixture: &Fixture) -> BTreeSet<PathBuf> {
    let policy = &compiled.policy;
    let routes = policy.grants.iter().flat_map(|grant| grant.holes.iter().chain([&grant.route]));
    let routes = routes.chain(policy.caps.iter().map(|cap| &cap.route));
    let paths = routes.flat_map(|route| route.links.iter().map(|link| &link.at).chain([&route.path]));
    let paths = paths.chain(policy.caps.iter().flat_map(|cap| cap.roots()));
    let all = paths.flat_map(|path| path.ancestors().chain([path.clone()])).map(|path| PathBuf::from(path.to_string()));
    all.filter(|path| path.starts_with(&fixture.project) && *path != fixture.project).collect()
}

fn run(seed: u64, case: &Case, compiled: &Compiled, fixture: &mut Fixture, tally: &mut Tally) -> Vec<String> {
    let rules = Rules::new(case.source(), Tree::read(&fixture.project).machine(fixture));
    let (named, mut rng) = (named(compiled, fixture), Rng(!seed));
    fixture.env(probe::VARIABLE, probe::WAIT);
    let mut command = crate::probe_command(fixture);
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut output = BufReader::new(child.stdout.take().unwrap());
    if !output.by_ref().lines().any(|line| line.unwrap().contains(probe::READY)) {
        return vec![format!("the probe did not start: {}", Ran::from(child.wait_with_output().unwrap()))];
    }
    // Most runs end before `run` begins to watch the host. Either way the verdict must be the same.
    let pause = Duration::from_millis(if rng.one_in(8) { 30 } else { 0 });
    std::thread::sleep(pause);
    let changes = Changes::make(&mut rng, &fixture.project, &named);
    std::thread::sleep(pause / 4);

    let nodes = Tree::read(&fixture.project).machine(fixture).nodes.into_iter();
    let nodes = nodes.chain([(fixture.project.clone(), Node::Directory)]);
    let host: BTreeMap<_, _> =
        nodes.map(|(path, node)| (path.clone(), (node, probe::identity(&path).unwrap()))).collect();
    let known = host.keys().chain(rules.machine.nodes.keys()).chain(&named);
    let known = known.filter(|path| path.starts_with(&fixture.project));
    let paths = known.flat_map(|path| NAMES.iter().map(|name| path.join(name)).chain([path.clone()])).collect();
    child.stdin.take().unwrap().write_all(probe::lines(&paths).as_bytes()).unwrap();
    let stdout = std::io::read_to_string(output).unwrap();
    let ran = Ran { stdout, ..child.wait_with_output().unwrap().into() };
    let (true, Some(observations)) = (ran.status.success(), probe::parse(&ran.stdout)) else {
        return vec![format!("the probe did not finish: {ran}")];
    };

    let warnings = ran.stderr.lines().filter_map(|line| line.strip_prefix("sbxc: warning: "));
    let about =
        warnings.filter(|text| [" [W0", "stood in for it", "` may not "].iter().all(|other| !text.contains(other)));
    let reported = about.filter_map(|text| Some(text.split('`').nth(1)?.into())).collect();
    let judge = Judge { compiled, rules: &rules, changes: &changes, named: &named, host: &host, reported: &reported };
    let wrong =
        |(path, observed): (&PathBuf, _)| Some(format!("{path:?}: {}", judge.judge(path, observed, tally).err()?));
    let mut mismatches: Vec<_> = observations.iter().filter_map(wrong).collect();
    if !mismatches.is_empty() {
        mismatches.push(format!("--- changes\n{}\n--- standard error\n{}", changes.log.join("\n"), ran.stderr));
    }
    mismatches
}
