//! What the journal adds to a launch and to real work, against the broker alone. Run it as an ordinary user.

#![allow(clippy::unwrap_used, clippy::indexing_slicing, reason = "a benchmark fails by panicking")]

mod measure;
mod workloads;

use std::time::Instant;

use measure::{Home, median, medians, report};
use workloads::{CASES, Workloads};

fn main() {
    if !cfg!(target_os = "linux") {
        return println!("only Linux has the journal");
    }
    let (empty, large) = (Home::new(), Home::new());
    large.fill_project();
    let launch = |home: &Home, rules: &str, name| {
        let profile =
            home.profile(name, &format!("use \"std/system\"\nwrite \".\"\nprotect \".git\" existing\n{rules}"));
        let mut command = home.sbxc(&["run", &profile, "--", "/bin/true"]);
        command.stderr(std::process::Stdio::null());
        command
    };
    let journal = "journal \".\"";
    let [in_large, in_empty, without] =
        medians(300, [launch(&large, journal, "a"), launch(&empty, journal, "a"), launch(&empty, "", "b")]);
    report("a launch in 300,000 files", in_large, "an empty tree", in_empty);
    report("a launch with the journal", in_empty, "the broker alone", without);
    drop((empty, large));

    let work = Workloads::new();
    let profiles = [work.profile("journal", journal), work.profile("broker", "")];
    for (what, rounds, script) in CASES.into_iter().filter(|(what, ..)| workloads::is_chosen(what)) {
        let mut samples = [Vec::new(), Vec::new()];
        for _ in 0..2 * rounds {
            for (profile, samples) in profiles.iter().zip(&mut samples) {
                work.clear();
                // The whole process, since the journal has work to do at the end of a run.
                let mut command = work.home.sbxc(&["run", profile, "--target", "native", "--", "sh", "-ec", script]);
                let start = Instant::now();
                assert!(command.env("PATH", &work.path).output().unwrap().status.success(), "{script} failed");
                samples.push(start.elapsed().as_secs_f64() * 1000.0);
            }
        }
        let [with, without] = samples.map(median);
        report(what, with, "the broker alone", without);
    }
}
