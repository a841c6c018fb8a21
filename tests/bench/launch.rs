//! What a launch costs, from the start of the process to its end, against bare bubblewrap.

#![allow(clippy::unwrap_used, clippy::indexing_slicing, reason = "a benchmark fails by panicking")]

mod measure;

use std::io::Read as _;
use std::process::{Command, Stdio};

use measure::{Home, medians, report};

const SYSTEM: [&str; 4] = ["/usr", "/bin", "/lib", "/lib64"];

fn profile(home: &Home, denied: usize) -> String {
    let system = SYSTEM.map(|path| format!("read \"{path}\"\n")).concat();
    home.profile(&format!("deny-{denied}"), &format!("{system}write \".\"\n{}", home.denied_directories(denied)))
}

fn native(home: &Home, profile: &str, command: &[&str]) -> Command {
    home.sbxc(&[&["run", profile, "--target", "native", "--"], command].concat())
}

/// The same namespaces and masks, by hand. It gets no seccomp program and no Landlock.
fn bubblewrap(home: &Home, denied: usize) -> Command {
    let mut command = home.command("bwrap");
    command.args(["--unshare-all", "--unshare-user", "--cap-drop", "ALL", "--dev", "/dev", "--proc", "/proc"]);
    for path in SYSTEM {
        match std::fs::read_link(path) {
            Ok(target) => command.arg("--symlink").arg(target).arg(path),
            Err(_) => command.args(["--ro-bind-try", path, path]),
        };
    }
    command.arg("--bind").args([&home.project, &home.project]);
    for mask in (0..denied).map(|number| home.project.join(format!("d{number}"))) {
        command.args(["--perms", "0000", "--tmpfs"]).arg(&mask).arg("--remount-ro").arg(&mask);
    }
    command.arg("/bin/true");
    command
}

fn main() {
    let home = Home::new();
    let run = |profile: &str| native(&home, profile, &["/bin/true"]);
    for (denied, rounds) in [(0, 400), (30, 200), (1000, 9)] {
        let [ours, theirs] = medians(rounds, [run(&profile(&home, denied)), bubblewrap(&home, denied)]);
        report(&format!("{denied} denied directories"), ours, "bubblewrap", theirs);
    }
    let [small, large] = medians(9, [run(&profile(&home, 1000)), run(&profile(&home, 10_000))]);
    report("10000 denied directories", large, "1000", small);

    let lived_in = Home::lived_in();
    let [shell, zero, bare] = medians(
        100,
        [
            native(&lived_in, "shell", &["/bin/true"]),
            native(&lived_in, "zero", &["/bin/true"]),
            bubblewrap(&lived_in, 0),
        ],
    );
    report("shell, in a home of 150 entries", shell, "bubblewrap with no mask", bare);
    report("zero, in a home of 150 entries", zero, "bubblewrap with no mask", bare);

    let work = "mkdir -p io && cd io && seq 3000 | xargs touch && head -c 200M /dev/zero > big && cat ./* ./* && cd .. && rm -r io";
    let mut outside = lived_in.command("sh");
    outside.args(["-c", work]);
    let [inside, outside] = medians(15, [native(&lived_in, "shell", &["sh", "-c", work]), outside]);
    report("3000 files and 200 MB, under shell", inside, "no sandbox", outside);

    for (what, home, profile) in [("shell", &lived_in, "shell".into()), ("1000 denies", &home, profile(&home, 1000))] {
        println!("the supervisor's peak memory with {what}: {}", peak_memory(home, &profile));
    }
}

fn peak_memory(home: &Home, profile: &str) -> String {
    let mut command = native(home, profile, &["sh", "-c", "sleep 0.2; echo; read line"]);
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    child.stdout.take().unwrap().read_exact(&mut [0]).unwrap();
    let peak = measure::peak_memory(&child);
    child.wait().unwrap();
    peak
}
