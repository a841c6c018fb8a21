//! Ten thousand answers of `sbxc query`, against one of `sbxc explain`. Run it as an ordinary user.

#![allow(clippy::unwrap_used, clippy::indexing_slicing, reason = "a benchmark fails by panicking")]

mod measure;

use measure::{Home, medians, report};

/// Half of the paths exist, and a tenth are denied.
const QUESTIONS: &str = r#"git init -q; for d in $(seq 100); do mkdir -p src/$d; (cd src/$d; seq 50 | xargs touch)
    { seq 90 | sed "s,^,src/$d/,"; seq 10 | sed "s,^,$HOME/.ssh/,"; } | sed 's/.*/{"access":"read","path":"&"}/'
done > ../questions"#;

fn main() {
    let home = Home::new();
    assert!(home.command("sh").args(["-ec", QUESTIONS]).status().unwrap().success());
    for profile in ["shell", "claude-code"] {
        // A shell opens the input anew for each round, and the baseline pays for one too.
        let timed = |words: &str| {
            let mut command = home.command("sh");
            command.args(["-c", &format!("exec \"$0\" {words} > /dev/null"), env!("CARGO_BIN_EXE_sbxc")]);
            command
        };
        let commands = [format!("query {profile} < ../questions"), format!("explain {profile} --read src/1/1")];
        let [many, one] = medians(60, commands.map(|words| timed(&words)));
        report(&format!("10,000 answers under {profile}"), many, "one explain", one);
    }
}
