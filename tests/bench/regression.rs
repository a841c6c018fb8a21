//! What a launch costs against another build of sbxc, which `SBXC_BASELINE` names.

#![allow(clippy::unwrap_used, clippy::indexing_slicing, reason = "a benchmark fails by panicking")]

mod measure;

use measure::{Home, medians, report};

fn main() {
    let Ok(baseline) = std::env::var("SBXC_BASELINE") else {
        return println!("not run: set SBXC_BASELINE to the path of the sbxc to compare with");
    };
    let home = Home::lived_in();
    // Copies, so that both lie on one file system, and are in the page cache in the same way.
    let [ours, theirs, control] =
        [("a", env!("CARGO_BIN_EXE_sbxc")), ("b", &baseline), ("c", &baseline)].map(|(name, program)| {
            let copy = home.path().join(format!("sbxc-{name}"));
            std::fs::copy(program, &copy).unwrap();
            copy.display().to_string()
        });
    let profile = |name, rules: &str| home.profile(name, &format!("use \"std/system\"\nwrite \".\"\n{rules}"));
    let (plain, hosts) = (profile("plain", ""), profile("hosts", "connect \"a.test\""));
    let denies = profile("denies", &home.denied_directories(1000));
    for (what, profile, target, rounds) in [
        ("no denies", &*plain, "native", 600),
        ("no denies", &plain, "bwrap", 300),
        ("no denies", &plain, "landlock", 600),
        ("a listed host", &hosts, "native", 600),
        ("shell", "shell", "native", 600),
        ("1000 denied directories", &denies, "native", 100),
    ] {
        let run = |program: &String| {
            let mut command = home.command(program);
            command.args(["run", profile, "--target", target, "--", "/bin/true"]).stderr(std::process::Stdio::null());
            command
        };
        let [ours, theirs, control] = medians(rounds, [&ours, &theirs, &control].map(run));
        report(&format!("{what}, on {target}"), ours, "the baseline", theirs);
        report("  the baseline against itself", control, "the baseline", theirs);
    }
}
