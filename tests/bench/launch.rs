//! What a launch costs, from the start of the process to its end, against bare bubblewrap.

#![allow(clippy::unwrap_used, clippy::indexing_slicing, reason = "a benchmark fails by panicking")]

mod measure;

use std::io::Read as _;
use std::process::{Command, Stdio};

use measure::{Home, medians, report};

const SYSTEM: [&str; 4] = ["/usr", "/bin", "/lib", "/lib64"];
const BUILT_IN: [&str; 3] = ["shell", "npm", "claude-code"];
const TRUE: [&str; 1] = ["/bin/true"];

fn profile(home: &Home, denied: usize) -> String {
    let system = SYSTEM.map(|path| format!("read \"{path}\"\n")).concat();
    home.profile(&format!("deny-{denied}"), &format!("{system}write \".\"\n{}", home.denied_directories(denied)))
}

fn run(home: &Home, profile: &str, command: &[&str]) -> Command {
    let mut command = home.sbxc(&[&["run", profile, "--target", "native", "--"], command].concat());
    command.stderr(Stdio::null());
    command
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
    assert!(!rustix::process::geteuid().is_root(), "run this as an ordinary user, whose launch costs more");
    let (home, denying) = (Home::lived_in(), Home::lived_in());
    let minimal = home.profile("minimal", "use \"std/system\"\nwrite \".\"\nscratch \"/tmp\"\n");
    for (what, profile) in [("minimal", &*minimal)].into_iter().chain(BUILT_IN.map(|name| (name, name))) {
        let [ours, theirs] = medians(300, [run(&home, profile, &TRUE), bubblewrap(&home, 0)]);
        report(what, ours, "bubblewrap", theirs);
    }

    let denies = |count| run(&denying, &profile(&denying, count), &TRUE);
    for (count, rounds) in [(30, 200), (1000, 9)] {
        let [ours, theirs] = medians(rounds, [denies(count), bubblewrap(&denying, count)]);
        report(&format!("{count} denied directories"), ours, "bubblewrap with the same masks", theirs);
    }
    for (what, home, profile) in
        [("claude-code", &home, "claude-code".into()), ("1000 denies", &denying, profile(&denying, 1000))]
    {
        println!("the supervisor's peak memory with {what}: {}", peak_memory(home, &profile));
    }
    let [small, large] = medians(9, [denies(1000), denies(10_000)]);
    report("10000 denied directories", large, "1000", small);

    let work = "mkdir -p io && cd io && seq 3000 | xargs touch && head -c 200M /dev/zero > big && cat ./* ./* && cd .. && rm -r io";
    let mut outside = home.command("sh");
    outside.args(["-c", work]);
    let [inside, outside] = medians(15, [run(&home, "shell", &["sh", "-c", work]), outside]);
    report("3000 files and 200 MB, under shell", inside, "no sandbox", outside);

    let large = Home::lived_in();
    large.fill_project();
    large.shell("git add .; git -c gc.auto=0 commit -qm many");
    let listed = home.sbxc(&["list"]).stdout(Stdio::piped()).output().unwrap().stdout;
    let names = str::from_utf8(&listed).unwrap().lines().filter_map(|line| line.split_whitespace().next());
    for name in names.take_while(|name| !name.contains('/')) {
        let [in_large, in_small] = medians(30, [&large, &home].map(|home| run(home, name, &TRUE)));
        report(&format!("{name}, in 300,000 files"), in_large, "in 3 files", in_small);
    }
}

fn peak_memory(home: &Home, profile: &str) -> String {
    let mut command = run(home, profile, &["sh", "-c", "sleep 0.2; echo; read line"]);
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    child.stdout.take().unwrap().read_exact(&mut [0]).unwrap();
    let peak = measure::peak_memory(&child);
    child.wait().unwrap();
    peak
}
