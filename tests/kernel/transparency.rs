//! Generated sequences of file calls give the same results, and leave the same trees, with the broker as without.

use crate::calls;
use crate::support::{Fixture, Ran, under_broker};

const DEFAULT_SEQUENCES: u64 = 60;

fn transcript(f: &mut Fixture, directory: &str) -> Vec<String> {
    let (first, count) = (crate::setting("SBXC_SEED", 0), crate::setting("SBXC_CASES", DEFAULT_SEQUENCES));
    f.env(calls::VARIABLE, format!("{first} {count} {directory}"));
    let ran = Ran::of(&mut crate::probe_command(f)).succeeds().lacks("may not");
    ran.stdout.lines().filter_map(|line| line.strip_prefix(calls::PREFIX)).map(String::from).collect()
}

fn abridged(line: &str) -> String {
    line.replace(&"a/".repeat(100), "").replace(&"n".repeat(100), "…")
}

/// `rules` call for the broker, and `directory` is taken from the project.
fn assert_transparent(rules: &str, more: &str, directory: &str) {
    under_broker(|f| {
        let is_scratch = directory != ".";
        crate::install_probe(f);
        let common = format!("read \"../../probe\"\nenv keep \"{}*\"\n{rules}", calls::VARIABLE);
        f.env(if more == OPENS { calls::NO_OPENAT2 } else { calls::HAS_GLOB }, "1");
        if f.is_bare() {
            f.env(calls::NO_NAMESPACES, "1").env(calls::NO_OPENAT2, "1");
        }
        if rules.contains("git write") {
            f.env(calls::HAS_GIT, "1");
        }
        let directory = f.project.join(directory).components().collect::<std::path::PathBuf>().display().to_string();
        let directory = if f.is_bare() && is_scratch { calls::IN_TMPDIR.into() } else { directory };
        f.policy(&format!("{common}\n{more}")).ask("explain", &["--write", "capped"]).shows("the broker refuses");
        let brokered = transcript(f, &format!("{directory}/with"));
        let plain = transcript(f.policy(&common).without_broker(), &format!("{directory}/sans"));
        let same_seed = |one: &String, other: &String| one.split(':').next() == other.split(':').next();
        let differences: Vec<_> = (plain.chunk_by(same_seed).zip(brokered.chunk_by(same_seed)))
            .filter_map(|(plain, brokered)| plain.iter().zip(brokered).find(|(plain, brokered)| plain != brokered))
            .take(12)
            .map(|(plain, brokered)| format!("without: {}\n   with: {}", abridged(plain), abridged(brokered)))
            .collect();
        assert!(differences.is_empty() && plain.len() == brokered.len(), "{}", differences.join("\n"));
        for outcome in ["= Ok(", "code: 2,", "code: 13,", "code: 17,", "code: 20,", "code: 21,", "code: 40,"] {
            assert!(plain.iter().any(|line| line.contains(outcome)), "no call gave `{outcome}`");
        }
    });
}

const CHANGES: &str = "protect \"capped\" existing\nprotect glob \"**/x.pem\"";
const OPENS: &str = "deny \"capped\" sealed";

#[test]
fn changes_in_the_project_are_as_the_kernel_makes_them() {
    assert_transparent("write \".\"", CHANGES, ".");
}

#[test]
fn so_are_changes_under_gits_rules() {
    assert_transparent("git write \".\"", CHANGES, ".");
}

#[test]
fn so_are_opens() {
    assert_transparent("write \".\"", OPENS, ".");
}

#[test]
fn so_are_calls_in_a_scratch_directory() {
    assert_transparent("write \".\"\nscratch \"/tmp\"", OPENS, "/tmp");
}

#[test]
fn so_are_calls_in_a_scratch_directory_above_the_project() {
    assert_transparent("write \".\"\nscratch \"/var/tmp\"", CHANGES, "/var/tmp");
}
