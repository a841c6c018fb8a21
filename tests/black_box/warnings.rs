//! Warnings that must come: for a rule that means nothing, and whatever the command does to silence one.

use std::process::Stdio;

use crate::support::{User, eventually, fixture, under_mounts, under_run};

#[test]
fn a_wildcard_in_a_plain_path_is_warned_of_with_the_line_to_write() {
    under_run(|f| {
        f.host("echo one > .env; mkdir 'a*'");
        f.policy("read \".\"\ndeny \"**/.env\"").run("cat .env").prints("one").warns("write `deny glob \"**/.env\"`");
        f.policy("read \".\"\ndeny glob \"**/.env\"").run("cat .env").is_denied().lacks("warning");
        for meant in ["deny \"a*\"", "deny \"b\\x2a\"", "deny \"[id]\""] {
            f.policy(&format!("read \".\"\n{meant}")).run("true").succeeds().lacks("warning");
        }
    });
}

#[test]
fn every_statement_that_takes_a_path_warns_of_a_wildcard() {
    let mut f = fixture();
    for (rule, advice) in [
        ("protect \"k?y\" existing", "write `protect glob \"k?y\"`"),
        ("read \"*.md\"", "name each path"),
        ("write \".\" except \"*.pem\"", "name each path"),
        ("deny \"d\" { read \"*.txt\" }", "name each path"),
        ("expect cannot read \"~/*.key\"", "name each path"),
    ] {
        f.policy(rule).ask("check", &[]).succeeds().says("W0018").says(advice);
    }
    f.policy("param name\ndeny \"${name}\"").ask("check", &["--set", "name=*"]).succeeds().lacks("W0018");
}

#[test]
fn run_warns_of_a_rule_that_another_one_beats() {
    under_run(|f| {
        f.env("GITHUB_TOKEN", "one").policy("use \"std/credentials\"\nread \".\"");
        f.flags(["--with", "env keep \"GITHUB_TOKEN\""]);
        f.run("echo ${GITHUB_TOKEN-unset}").prints("unset").warns("override env keep \"GITHUB_TOKEN\"");
        f.flags(["--with", "override env keep \"GITHUB_TOKEN\" because \"a test\""]);
        f.run("echo $GITHUB_TOKEN").prints("one").lacks("warning");
    });
}

#[test]
fn a_project_s_profile_that_is_run_from_a_subdirectory_says_where_its_rules_went() {
    under_run(|f| {
        f.host("mkdir -p src ci; echo 'use \"std/system\"\nread \".\"' | tee sandbox.sbx ci/job.sbx > ~/sandbox.sbx");
        let root = f.project.display().to_string();
        f.profile("sandbox.sbx").run("true").succeeds().lacks("warning");
        f.cwd = f.project.join("src");
        f.profile("../sandbox.sbx").run("true").succeeds().warns(&format!("pass `--project {root} --chdir .`"));
        f.flags(["--project", &root, "--chdir", "."]).run("ls ../ci").prints("job.sbx").lacks("warning");
        f.flags(["--project", "."]).run("true").succeeds().lacks("warning");

        // A profile in the home is meant for any project, and so is one outside every repository.
        f.flags([""; 0]).host("mkdir ~/.git");
        for shared in ["../../sandbox.sbx", "../ci/job.sbx"] {
            f.profile(shared).run("true").succeeds().lacks("warning");
        }
        f.host(&format!("mkdir {root}/.git"));
        f.run("true").succeeds().warns("W0019");
    });
}

#[test]
fn many_warnings_of_one_kind_do_not_push_out_another() {
    under_run(|f| {
        let noise: String = (0..150).map(|number| format!("read \"$V{number}\"\n")).collect();
        f.policy(&format!("read \".\"\n{noise}deny \"*.env\"")).run("true").succeeds().warns("W0018");
    });
}

#[test]
fn the_mode_of_a_placeholder_does_not_hide_what_the_command_planted() {
    under_run(|f| {
        f.without_broker();
        f.policy("write \".\"\nprotect \"file\", \"directory\", \"nested\" existing");
        let plant = "echo x > file; mkdir -p directory nested/a; echo x | tee directory/f > nested/a/f
                     chmod 1600 file nested/a/f; chmod 1700 directory nested nested/a";
        f.run(plant).succeeds().warns("file` appeared").warns("directory` appeared").warns("nested` appeared");

        f.policy("git write \".\"");
        f.run("mkdir .git; echo x > .git/config; chmod 1700 .git").succeeds().warns(".git` appeared");
    });
}

#[test]
fn another_run_s_placeholder_is_not_reported_as_having_appeared() {
    under_mounts(|f| {
        f.without_broker();
        let watching = f.policy("write \".\"\nprotect \"a\" existing").start("true");
        let holding = f.policy("write \".\"\nprotect \"a/b\"").start("true");
        assert!(f.project.join("a/b").exists());
        watching.finish().succeeds().lacks("warning");
        holding.finish().succeeds();
    });
}

#[test]
fn closing_a_directory_does_not_hide_what_the_command_planted_in_it() {
    under_run(|f| {
        f.without_broker();
        f.host("mkdir settings");
        let ran =
            f.policy("write \".\"\nprotect \"settings/hook\" existing").run("echo x > settings/hook; chmod 0 settings");
        f.host("chmod 700 settings");
        ran.succeeds().warns(if f.user == User::Root { "hook` appeared" } else { "cannot check whether" });
    });
}

#[test]
fn the_time_limit_holds_while_a_warning_waits_for_standard_error() {
    under_mounts(|f| {
        f.host("echo SECRET > .env");
        f.policy("write \".\"\ndeny \".env\"\nlimit time \"2s\"");
        let script =
            "trap 'touch ended; exit' TERM; timeout 0.2 cat /dev/zero >&2; touch full; while :; do sleep 0.05; done";
        let mut run = f.launcher().args(["sh", "-c", script]).stderr(Stdio::piped()).spawn().unwrap();
        eventually("standard error is full", || f.project.join("full").exists());
        f.host("echo SECRET > new; mv new .env");
        eventually("the command is ended", || f.project.join("ended").exists());
        let errors = std::io::read_to_string(run.stderr.take().unwrap()).unwrap();
        assert!(errors.contains("the mask is back"), "{}", errors.trim_start_matches('\0'));
        assert_eq!(run.wait().unwrap().code(), Some(124));
    });
}
