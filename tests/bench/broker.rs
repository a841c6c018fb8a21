//! What the broker adds to real work, on `native` against `--broker never`, and on `landlock` against no sandbox.
//! Run it as an ordinary user.

#![allow(clippy::unwrap_used, clippy::indexing_slicing, reason = "a benchmark fails by panicking")]

mod measure;

use std::process::Command;

use measure::{Home, median};

/// 100 C files; 2,500 small files, as an archive and as 50 packages for npm; and a crate of 40 modules.
const SETUP: &str = r#"
git init -q; mkdir c tree crate crate/src
for n in $(seq 100); do printf '#include <stdio.h>\n#include <stdlib.h>\nint f%s(void) { return puts("a"); }\n' $n > c/f$n.c; done
for p in $(seq 50); do
  mkdir -p tree/$p/package/lib; echo "{\"name\": \"p$p\", \"version\": \"1.0.0\"}" > tree/$p/package/package.json
  for n in $(seq 49); do seq $n 500 > tree/$p/package/lib/$n.js; done
  tar czf p$p.tgz -C tree/$p package
done
tar cf tree.tar tree
printf '[package]\nname = "a"\nedition = "2021"\n' > crate/Cargo.toml; echo 'fn main() {}' > crate/src/main.rs
for n in $(seq 40); do
  echo "pub mod m$n;" >> crate/src/lib.rs
  echo 'pub fn f() -> String { format!("{:?}", std::collections::BTreeMap::from([(1, 2)])) }' > crate/src/m$n.rs
done
"#;

const CASES: [(&str, usize, &str); 6] = [
    (
        "cc of 100 files, two at a time, and a link",
        7,
        "cd out; ls ../c/*.c | xargs -P 2 -n 1 cc -fPIC -c; cc -shared *.o",
    ),
    ("cargo build", 9, "cargo build -q --offline --manifest-path crate/Cargo.toml --target-dir out"),
    (
        "npm install of 50 packages",
        7,
        "cd out; echo {} > package.json; npm install --offline --no-audit --cache $(mktemp -d) ../*.tgz",
    ),
    ("python -m venv, with pip", 5, "python3 -m venv out"),
    ("unpacking 2,500 small files", 15, "tar xf tree.tar -C out"),
    ("reading 2,500 small files", 31, "find tree -type f -exec cat {} +"),
];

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
    let home = Home::new();
    assert!(home.command("sh").args(["-ec", SETUP]).status().unwrap().success());
    let sysroot =
        String::from_utf8(Command::new("rustc").args(["--print", "sysroot"]).output().unwrap().stdout).unwrap();
    let sysroot = sysroot.trim();
    let path = format!("{sysroot}/bin:{}", std::env::var("PATH").unwrap());
    let rules = format!("use \"std/tool\"\nread {sysroot:?}\nenv set CARGO_HOME = scratch\n");
    let (changes, opens) =
        (home.profile("changes", &rules), home.profile("opens", &format!("{rules}deny \".env\" sealed")));
    // `cargo bench --bench broker -- WORD` runs the cases that hold the word.
    let word = std::env::args().nth(1).filter(|word| !word.starts_with('-')).unwrap_or_default();
    for (what, rounds, script) in CASES.into_iter().filter(|(what, ..)| what.contains(&word)) {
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
                command.env("PATH", &path);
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
