//! What the broker adds to real work, on `native` against `--broker never`, and on `landlock` against no sandbox.
//! Run it as an ordinary user.

#![allow(clippy::unwrap_used, clippy::indexing_slicing, reason = "a benchmark fails by panicking")]

mod measure;
mod workloads;

use std::process::Command;

use measure::median;
use workloads::{CASES, Workloads};

/// Counts the calls that a signal interrupts, under a timer of 1 kHz whose handler lacks `SA_RESTART`.
const INTERRUPTED: &str = "
import os, signal
signal.signal(signal.SIGALRM, lambda *_: None)
signal.setitimer(signal.ITIMER_REAL, 0.001, 0.001)
failed = 0
for _ in range(20000):
    try: os.utime('.')
    except InterruptedError: failed += 1
signal.setitimer(signal.ITIMER_REAL, 0)
print(f'{failed} of 20000 calls were interrupted')";

/// The time that the script takes inside, which leaves out the launch.
fn milliseconds(mut command: Command, script: &str) -> f64 {
    let timed = format!(
        "rm -rf out; mkdir out; sync -f .; a=$(date +%s%N); ({script}) > /dev/null; echo $(($(date +%s%N) - a))"
    );
    let output = command.args(["sh", "-ec", &timed]).stdout(std::process::Stdio::piped()).output().unwrap();
    assert!(output.status.success(), "{script} failed: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim().parse::<f64>().unwrap() / 1e6
}

fn main() {
    if !cfg!(target_os = "linux") {
        return println!("only Linux has the broker");
    }
    let work = Workloads::new();
    let (home, path) = (&work.home, &work.path);
    let (changes, opens) = (work.profile("changes", ""), work.profile("opens", "deny \".env\" sealed"));
    for (what, rounds, script) in CASES.into_iter().filter(|(what, ..)| workloads::is_chosen(what)) {
        let mut samples = [(); 6].map(|()| Vec::new());
        for _ in 0..rounds {
            let run =
                |profile, target, broker| home.sbxc(&["run", profile, "--target", target, "--broker", broker, "--"]);
            let (mut host, temporary) = (home.command("env"), tempfile::tempdir().unwrap());
            host.env("TMPDIR", temporary.path()).env("CARGO_HOME", temporary.path());
            let commands = [
                run(&changes, "native", "never"),
                run(&changes, "native", "auto"),
                run(&opens, "native", "auto"),
                host,
                run(&changes, "landlock", "auto"),
                run(&opens, "landlock", "auto"),
            ];
            for (mut command, samples) in commands.into_iter().zip(&mut samples) {
                command.env("PATH", path);
                samples.push(milliseconds(command, script));
            }
        }
        println!("{what}");
        let medians = samples.map(median);
        for (title, times) in
            ["native,   against no broker ", "landlock, against no sandbox"].iter().zip(medians.chunks(3))
        {
            let [changes, opens] = [times[1], times[2]].map(|time| time / times[0]);
            println!("  {title} {:7.0} ms  {changes:5.2}x changes  {opens:5.2}x opens", times[0]);
        }
    }
    let mut interrupted = home.sbxc(&["run", &changes, "--target", "native", "--", "python3", "-c", INTERRUPTED]);
    assert!(interrupted.stdout(std::process::Stdio::inherit()).status().unwrap().success());
}
