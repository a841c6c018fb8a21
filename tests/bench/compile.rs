//! How a compile grows with the rules, and what the search for globs costs against `find`.

#![allow(clippy::unwrap_used, clippy::indexing_slicing, reason = "a benchmark fails by panicking")]

mod measure;

use measure::{Home, medians, report};

const PATTERNS: [&str; 15] = [
    ".env",
    ".env.*",
    "*.pem",
    "*.key",
    "*.p12",
    "*.pfx",
    "id_rsa*",
    "id_ed25519*",
    ".npmrc",
    ".pypirc",
    ".netrc",
    "credentials.json",
    "secrets.y?ml",
    "*.tfstate",
    "service-account*.json",
];

fn main() {
    let home = Home::new();
    let [small, large] = [1000, 10_000].map(|count| {
        home.profile(&format!("rules-{count}"), &format!("write \".\"\n{}", home.denied_directories(count)))
    });
    for target in ["ir", "native"] {
        let [small, large] =
            medians(15, [&small, &large].map(|profile| home.sbxc(&["check", profile, "--target", target])));
        report(&format!("check --target {target}, 10000 rules"), large, "1000 rules", small);
    }

    let [small, large] = [1000, 10_000].map(|count| {
        let lines = (0..count).map(|number| format!("read \"/x/{number}\"\nexpect cannot write \"/x\"\n"));
        home.profile(&format!("expectations-{count}"), &lines.collect::<String>())
    });
    let [small, large] = medians(15, [&small, &large].map(|profile| home.sbxc(&["check", profile])));
    report("check, 10000 rules and expectations", large, "1000 of each", small);

    let home = Home::new();
    for number in 0..100_000 {
        let directory = home.project.join(format!("a{}/b{}/c{}", number / 5000, number / 200 % 25, number / 20 % 10));
        std::fs::create_dir_all(&directory).unwrap();
        let name = if number % 10_000 == 0 { ".env".into() } else { format!("source-{number}.rs") };
        std::fs::write(directory.join(name), "").unwrap();
    }
    let check = |count: usize| {
        let lines: String = PATTERNS[..count].iter().map(|name| format!("deny glob \"**/{name}\"\n")).collect();
        home.sbxc(&["check", &home.profile(&format!("globs-{count}"), &format!("write \".\"\n{lines}"))])
    };
    let mut find = home.command("find");
    find.args([".", "-name", ".env"]);
    let [one, fifteen, find] = medians(15, [check(1), check(15), find]);
    report("15 globs over 100000 files", fifteen, "1 glob", one);
    report("15 globs over 100000 files", fifteen, "find -name", find);
}
