//! `explain`, `expect` and `test` say what the target does.

use crate::support::{Fixture, Launcher, fixture, under_broker, under_mounts, under_mounts_alone, under_run};

/// The first line, the JSON and the exit status all agree with `is_allowed`.
#[track_caller]
fn explains(f: &Fixture, access: &str, path: &str, is_allowed: bool) {
    let question = ["--target", f.target(), access, path];
    let ran = f.ask("explain", &question).exits(i32::from(!is_allowed));
    assert!(ran.stdout.lines().next().unwrap().contains(if is_allowed { ": allowed" } else { ": denied" }), "{ran}");
    assert_eq!(f.ask("explain", &[&question[..], &["--format", "json"]].concat()).json()["allowed"], is_allowed);
}

#[test]
fn a_name_that_a_cap_does_not_hold_while_it_is_absent_is_explained_as_allowed() {
    for rules in
        ["write \".\"\nprotect \"hook\" existing", "write \".\"\ndeny glob \"**/hook\"", "write \".\" except \"hook\""]
    {
        under_run(|f| {
            f.without_broker();
            explains(f.policy(rules), "--write", "hook", true);
            f.run("echo x > hook").succeeds().warns("hook` appeared");
            if f.launcher != Launcher::Landlock {
                explains(f, "--write", "hook", false);
                f.run("echo x > hook").is_denied();
            }
        });
    }
}

#[test]
fn what_the_broker_refuses_for_git_write_is_explained_as_denied() {
    under_broker(|f| {
        f.repository().host("git init -q a/b/deep; git init -q --bare a/b/bare; mkdir -p hooks a/b/deep/.git/hooks");
        f.policy("git write \".\"");
        for path in [".git/commondir", "a/b/deep/.git/hooks/pre-commit", "a/b/deep/.git/config", "a/b/bare/commondir"] {
            explains(f, "--write", path, false);
            f.run(&format!("echo x > {path}")).is_denied();
        }
        for path in [".git/description", "hooks/config", "a/b/deep/.git/hooks/mine.sample"] {
            explains(f, "--write", path, true);
            f.run(&format!("echo x > {path}")).succeeds();
        }
        f.policy("git write \".\"\noverride write \"a/b/deep/.git/hooks\" because \"it is a test\"");
        explains(f, "--write", "a/b/deep/.git/hooks/pre-commit", true);
        f.run("echo x > a/b/deep/.git/hooks/pre-commit").succeeds();
    });
}

#[test]
fn without_the_broker_a_commondir_is_explained_as_allowed() {
    under_mounts_alone(|f| {
        explains(f.repository().policy("git write \".\""), "--write", ".git/commondir", true);
        f.run("echo x > .git/commondir").succeeds().warns("sbxc-refused");
    });
}

#[test]
fn the_host_s_file_beneath_a_scratch_directory_is_explained_as_out_of_reach() {
    under_run(|f| {
        f.host("mkdir ~/cache; echo SECRET > ~/cache/file");
        explains(f.policy("read \"~\"\nscratch \"~/cache\""), "--read", "../cache/file", false);
        f.run("cat ~/cache/file").is_denied();
        explains(f, "--write", "../cache/file", true);
        f.run("echo one > ~/cache/file; cat ~/cache/file").prints("one");
    });
}

#[test]
fn a_way_through_a_link_that_the_sandbox_lacks_is_explained_as_denied() {
    under_mounts(|f| {
        f.host("echo one > file; mkdir ~/other; ln -s ~/project/file ~/other/back");
        explains(f.policy("read \".\""), "--read", "../other/back", false);
        f.run("cat ~/other/back").is_denied();
        explains(f.policy("read \".\", \"~/other\""), "--read", "../other/back", true);
        f.run("cat ~/other/back").prints("one");
    });
}

#[test]
fn an_expectation_that_the_target_cannot_hold_is_a_warning_and_fails_its_test() {
    under_mounts(|f| {
        f.without_broker();
        f.policy("write \".\"\nprotect \"agent/hooks.json\" existing\nexpect cannot write \"agent/hooks.json\"");
        f.ask("check", &[]).succeeds().says("W0021").says("can create");
        f.run("echo ran").prints("ran").warns("W0021");
        f.ask("test", &["--target", f.target()]).exits(1).shows("hooks.json");
        f.host("ls -A").prints("");

        f.host("mkdir agent; touch agent/hooks.json");
        f.ask("check", &[]).succeeds().lacks("W0021");
        f.ask("test", &["--target", f.target()]).succeeds().lacks("warning");
    });
}

#[test]
fn a_profile_that_expects_to_read_a_path_can_still_be_tightened() {
    under_run(|f| {
        f.host("mkdir ~/.config; echo one > ~/.config/file");
        f.profile("zero").run("cat ~/.config/file").prints("one");
        f.flags(["--with", "deny \"~/.config\""]).run("cat ~/.config/file").is_denied();
        f.ask("check", &[]).succeeds().says("W0022");
    });
    // In one file it is a contradiction.
    fixture().policy("read \"~\"\ndeny \"~/a\"\nexpect can read \"~/a\"").ask("check", &[]).exits(1);
}
