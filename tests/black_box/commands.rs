//! `list`, `show`, `compile` and `test`, and finding a profile.

use crate::support::Requirement::UserNamespaces;
use crate::support::{BWRAP, Ran, fixture, have_all, under_run};

#[test]
fn a_name_is_the_user_s_profile_or_a_built_in_but_never_a_file_in_the_project() {
    let f = fixture();
    f.host("mkdir -p ~/.config/sbxc/profiles/std; cd ~/.config/sbxc/profiles; echo '# Mine.' | tee mine.sbx zero.sbx std/system.sbx");
    f.host("echo oops | tee shell shell.sbx");
    f.sbxc(["check", "shell", "mine"]).prints("");
    f.sbxc(["show", "zero"]).prints("# Mine.");
    f.sbxc(["show", "std/system"]).prints(include_str!("../../profiles/std/system.sbx").trim_end());
    f.sbxc(["list"]).shows("(yours) Mine.").shows("A shell or a build").lacks("Zero:");
    f.sbxc(["show", "../profiles/mine.sbx"]).exits(1);
    f.host("echo 'read \".\"' | $ROOT/sbxc explain - --read x").shows("<stdin>:1");
}

/// The parameter without a default, of a block for a private registry.
pub fn required_parameter(profile: &str) -> Option<String> {
    let tool = profile.strip_prefix("std/")?.strip_suffix("-token")?;
    (tool != "github").then(|| format!("{tool}_registry"))
}

#[test]
fn every_profile_in_the_repository_is_built_in_described_and_has_expectations() {
    let f = fixture();
    let listed = f.sbxc(["list", "--format", "json"]).json();
    let listed = listed["profiles"].as_array().unwrap();
    let count = |directory| std::fs::read_dir(format!("{}/{directory}", env!("CARGO_MANIFEST_DIR"))).unwrap().count();
    assert_eq!(listed.len(), count("profiles") - 1 + count("profiles/std"));
    for profile in listed {
        let name = profile["name"].as_str().unwrap();
        assert_ne!(profile["description"], "");
        // On Linux, `existing` caps alone can promise nothing about a path that is absent, and no path of `std/etc` is on every host.
        if !["std/autorun", "std/logins", "std/etc"].contains(&name) {
            f.sbxc(["show", name]).shows("\nexpect ");
        }
        let required = required_parameter(name).map(|parameter| format!("--set={parameter}=packages.test"));
        for target in ["native", "bwrap", "seatbelt"] {
            f.sbxc(["check", name, "--target", target].into_iter().chain(required.as_deref())).succeeds();
        }
    }
}

#[test]
fn output_goes_to_a_file_whole_and_never_over_a_profile() {
    if !have_all(&[UserNamespaces, BWRAP]) {
        return;
    }
    let mut f = fixture();
    f.policy("write \".\"").ask("compile", &["-o", "../run"]).prints("").lacks("warning");
    f.host("../run echo ran").prints("ran");
    f.ask("compile", &["-o", "run"]).succeeds().warns("widen its next run");
    f.ask("compile", &["-o", "../../profile.sbx"]).exits(1).says("is a profile");
    f.policy("oops").ask("compile", &["-o", "../run"]).exits(1);
    f.host("../run echo kept").prints("kept");
}

#[test]
fn a_closed_pipe_is_quiet_and_a_full_disk_is_an_error() {
    let f = fixture();
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    assert_eq!(Ran::of(f.program(&f.binary).args(["compile", "shell"]).stdout(writer)).succeeds().stderr, "");
    f.host("$ROOT/sbxc compile shell > /dev/full || echo $?").prints("2").says("No space");
}

#[test]
fn a_forgotten_separator_is_named() {
    let f = fixture();
    f.sbxc(["run", "shell", "echo", "hello"]).is_refused("put `--` before the command");
    f.sbxc(["run", "shell", "--nonsense"]).is_refused("--nonsense").lacks("put `--`");
    f.sbxc(["run", "shell", "zero", "--", "echo"]).is_refused("zero").lacks("put `--`");
    f.sbxc(["run", "shell", "--", "echo", "hello"]).prints("hello");
}

#[test]
fn a_host_file_s_no_break_space_is_named() {
    let f = fixture();
    let check = |space: &str| {
        f.write("host.toml", format!("os ={space}\"linux\"\nhome = \"/home/dev\""));
        f.sbxc(["check", "shell", "--host", "host.toml"])
    };
    check(" ").succeeds();
    check("\u{a0}").exits(1).says("invisible character (U+00A0)");
}

#[test]
fn test_tries_each_expectation_changes_nothing_and_says_what_was_absent() {
    under_run(|f| {
        f.host("mkdir ~/.ssh src; echo SECRET > ~/.ssh/id; echo one > file; touch -d 2001-01-01 file");
        f.policy(
            r#"write "."
               read "~"
               scratch "/tmp"
               deny "~/.ssh", "~/.aws"
               protect ".vscode"
               env keep "APP_*"
               expect can write "file", "src/new.rs", "/tmp/x"
               expect cannot read "~/.ssh", "~/.aws/credentials"
               expect cannot write "~/.bashrc", ".vscode", "/tmp/nothing/here"
               expect can env "APP_MODE"
               expect cannot env "DEPLOY_*""#,
        );
        f.host("mkdir -p ~/.local/state/sbxc");
        let listing = "ls -lAR --time-style=long-iso file ~/.ssh; ls -AR ~";
        let before = f.host(listing).stdout;
        let ran = f.ask("test", &["--target", f.target()]).succeeds().lacks("FAILED");
        ran.shows("absent cannot read ~/.aws/credentials: passes only because it is absent")
            .shows("10 held, 0 did not, 1 had");
        f.host(listing).prints(before.trim_end());
    });
}

#[test]
fn test_fails_where_the_real_sandbox_differs_from_the_profile() {
    under_run(|f| {
        f.without_broker();
        f.host("echo one > locked; chmod 0 locked");
        f.policy(
            "write \".\"\nprotect \".envrc\" existing\nexpect cannot write \".envrc\"\nexpect can read \"locked\"",
        );
        f.ask("test", &["--target", f.target()])
            .exits(1)
            .shows("creating `./.envrc` worked")
            .shows("opening `./locked` failed");
        f.host("ls -A").prints("locked");
    });
}
