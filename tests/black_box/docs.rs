//! The manual's examples work, and its lists are whole.

use std::path::Path;

use sbxc_compiler::diagnostic::Code;

use crate::support::fixture;

fn page(name: impl AsRef<Path>) -> String {
    std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join(name)).unwrap()
}

fn blocks<'a>(text: &'a str, language: &str) -> Vec<&'a str> {
    text.split(&format!("```{language}\n")).skip(1).map(|rest| rest.split("```").next().unwrap()).collect()
}

#[test]
fn every_example_profile_and_host_file_is_accepted() {
    let docs = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/docs")).unwrap();
    let text: String = docs.map(|entry| page(entry.unwrap().path())).chain([page("README.md")]).collect();
    let (profiles, hosts) = (blocks(&text, "sbx"), blocks(&text, "toml"));
    assert!(profiles.len() > 5 && !hosts.is_empty());
    let mut f = fixture();
    for profile in profiles {
        f.bare_policy(profile).ask("check", &["--target", "native"]).succeeds().lacks("warning");
        f.ask("check", &["--target", "seatbelt"]).succeeds();
    }
    for host in hosts {
        f.write("host.toml", host);
        f.sbxc(["check", "shell", "--host", "host.toml", "--target", "bwrap"]).succeeds();
    }
}

#[test]
fn every_diagnostic_code_is_listed() {
    let text = page("docs/diagnostics.md");
    let listed: Vec<_> = text
        .lines()
        .skip_while(|line| !line.starts_with("| ---"))
        .filter_map(|line| line.strip_prefix("| ")?.get(..5))
        .skip(1)
        .collect();
    assert_eq!(listed, Code::ALL.iter().map(|code| code.as_str()).collect::<Vec<_>>());
}
