//! Real work in a project, for the benchmarks of the broker and the journal.

#![allow(dead_code, reason = "each benchmark uses a part of it")]

use std::process::Command;

use crate::measure::Home;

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

/// What it is, how many rounds it gets, and a script that writes only to `out`.
pub const CASES: [(&str, usize, &str); 6] = [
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

/// `cargo bench --bench NAME -- WORD` runs the cases that hold the word.
pub fn is_chosen(what: &str) -> bool {
    std::env::args().nth(1).is_none_or(|word| word.starts_with('-') || what.contains(&word))
}

pub struct Workloads {
    pub home: Home,
    /// The value for `PATH`.
    pub path: String,
    sysroot: String,
}

impl Workloads {
    pub fn new() -> Self {
        let home = Home::new();
        assert!(home.command("sh").args(["-ec", SETUP]).status().unwrap().success());
        let sysroot = Command::new("rustc").args(["--print", "sysroot"]).output().unwrap().stdout;
        let sysroot = String::from_utf8(sysroot).unwrap().trim().to_owned();
        Self { home, path: format!("{sysroot}/bin:{}", std::env::var("PATH").unwrap()), sysroot }
    }

    pub fn profile(&self, name: &str, more: &str) -> String {
        self.home
            .profile(name, &format!("use \"std/tool\"\nread {:?}\nenv set CARGO_HOME = scratch\n{more}", self.sysroot))
    }

    pub fn clear(&self) {
        assert!(self.home.command("sh").args(["-ec", "rm -rf out; mkdir out; sync -f ."]).status().unwrap().success());
    }
}
