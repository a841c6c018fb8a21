//! What `--trace` adds to real work, beside what `strace -f` adds.

#![allow(clippy::unwrap_used, clippy::indexing_slicing, reason = "a benchmark fails by panicking")]

mod measure;

use std::path::Path;
use std::process::Command;

use measure::{Home, medians};

fn output(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?} failed");
    String::from_utf8(output.stdout).unwrap().trim().into()
}

fn main() {
    if !cfg!(target_os = "linux") {
        return println!("only Linux traces");
    }
    let home = Home::new();
    let (source, tools) =
        (Path::new(env!("CARGO_MANIFEST_DIR")), output(Command::new("rustc").args(["--print", "sysroot"])));
    let store = std::env::var("CARGO_HOME").unwrap();
    let rules = format!(
        "use \"std/project\"\nread {source:?}, {tools:?}, {store:?}\nenv set CARGO_HOME = {store:?}\n\
         env set PATH = \"{tools}/bin:/usr/bin:/bin\"\n"
    );
    let profile = home.profile("build", &rules);
    let program =
        "#include <math.h>\n#include <stdio.h>\n#include <stdlib.h>\nint NAME(void) { return puts(\"a\"); }\n";
    for number in 0..100 {
        std::fs::write(home.project.join(format!("f{number}.c")), program.replace("NAME", &format!("f{number}")))
            .unwrap();
    }
    let cargo = format!(
        "rm -rf out; CARGO_PROFILE_DEV_OPT_LEVEL=0 cargo build -q --frozen -p base64 -p httparse -p libc -p strsim --target-dir out --manifest-path {source:?}/Cargo.toml"
    );
    let cases = [
        ("cc of 100 small files, and a link", 5, "for file in *.c; do cc -fPIC -c $file; done; cc -shared *.o"),
        ("cat of each system header", 5, "find /usr/include -type f -exec cat {} +"),
        ("cargo build of four crates, from nothing", 3, cargo.as_str()),
    ];
    // `cargo bench --bench trace -- WORD` runs the cases that hold the word.
    let word = std::env::args().nth(1).filter(|word| !word.starts_with('-')).unwrap_or_default();
    for (what, rounds, script) in cases.into_iter().filter(|(what, ..)| what.contains(&word)) {
        let run = |flags: &[&str], wrapper: &[&str]| {
            let mut command = home.sbxc(&["run", &profile, "--target", "native"]);
            command.args(flags).arg("--").args(wrapper).args(["sh", "-ec", script]).stderr(std::process::Stdio::null());
            command
        };
        // The same sandbox for all, and nothing for strace to wait for when it writes.
        let strace = |flags: &[&str]| {
            run(&["--with", "allow debugging"], &[&["strace", "-f", "-o", "/dev/null"], flags].concat())
        };
        let commands = [
            run(&[], &[]),
            run(&["--trace"], &[]),
            strace(&[]),
            strace(&["--seccomp-bpf", "-e", "%file,connect,bind"]),
        ];
        let [plain, others @ ..] = medians(rounds, commands);
        println!("{what}: {plain:.0} ms untraced");
        for (name, time) in ["--trace", "strace -f", "strace -f --seccomp-bpf, like calls"].into_iter().zip(others) {
            println!("  {name:36} {time:8.0} ms  {:5.2}x  adds {:6.0} ms", time / plain, time - plain);
        }
    }
}
