//! `sbxc query`.

use std::io::{BufRead as _, BufReader, Write as _};
use std::process::Stdio;

use serde_json::{Value, json};

use crate::support::{Fixture, GIT, fixture, have_all};

const RULES: &str = "write \".\"\nread \"~/notes\" except \"~/notes/private\"\nscratch \"/tmp\"\nprotect \"kept\"\ndeny glob \"**/.env\"";

/// Gives the answer to each line before the next is sent.
fn server(f: &Fixture) -> impl FnMut(&[u8]) -> Value + use<> {
    let mut command = f.program(&f.binary);
    command.arg("query").arg(f.root.join("profile.sbx")).stdin(Stdio::piped()).stdout(Stdio::piped());
    #[expect(clippy::zombie_processes, reason = "it ends with its input")]
    let mut child = command.spawn().unwrap();
    let mut answers = BufReader::new(child.stdout.take().unwrap()).lines();
    move |line| {
        child.stdin.as_mut().unwrap().write_all(&[line, b"\n"].concat()).unwrap();
        serde_json::from_str(&answers.next().unwrap().unwrap()).unwrap()
    }
}

fn question(access: &str, path: &str) -> Vec<u8> {
    json!({ "access": access, "path": path }).to_string().into()
}

#[test]
fn each_answer_is_about_the_host_s_file_as_it_is_then() {
    let mut f = fixture();
    f.policy(RULES).host("mkdir -p src ~/notes/private ~/.ssh; touch file; ln -s loop loop");
    let mut ask = server(&f);
    for (path, read, write) in [
        ("src/new.rs", true, true),
        ("./src//a/../b/", true, true),
        ("kept/a", true, false),
        ("../notes/a", true, false),
        ("../notes/private/a", false, false),
        ("src/deep/.env", false, false),
        ("../.ssh/key", false, false),
        ("/tmp/a", false, false),
        ("/dev/null", false, false),
        ("/proc/1/environ", false, false),
        ("loop/a", false, false),
        ("~/notes", true, true),
    ] {
        let answers = ["read", "write"].map(|access| ask(&question(access, path))["allowed"].clone());
        assert_eq!(answers, [read, write], "{path}");
    }
    let capped = ask(&question("write", "kept/b"));
    assert_eq!((&capped["reason"], &capped["rule"]), (&"denied".into(), &"protect \"./kept\"".into()));
    assert_eq!((&capped["source"]["line"], &capped["path"]), (&6.into(), &json!(f.project.join("kept/b"))));

    f.host("rmdir src; ln -s ../.ssh src");
    let moved = ask(&question("read", "src/new.rs"));
    assert_eq!((&moved["allowed"], &moved["path"]), (&false.into(), &json!(f.home.join(".ssh/new.rs"))));
    assert_eq!(ask(&question("read", "src/../project/file"))["allowed"], true);
    assert_eq!(ask(&question("read", "src/../file"))["allowed"], false);
    f.host("rm src");
    assert_eq!(ask(&question("read", "src/new.rs"))["allowed"], true);
}

#[test]
fn what_git_would_obey_is_not_for_a_tool_to_write() {
    if !have_all(&[GIT]) {
        return;
    }
    let mut f = fixture();
    let mut ask =
        server(f.repository().policy("git write \".\"\noverride write \"own/.git/hooks\" because \"it is a test\""));
    for path in ["tracked", ".git/info/exclude", ".git/refs/heads/config", "hooks/config", "own/.git/hooks/a"] {
        assert_eq!(ask(&question("write", path))["allowed"], true, "{path}");
    }
    for path in [".git", ".git/commondir", "a/.git", "a/.GIT/config", "a/.git/hooks/b", ".git/worktrees/a/commondir"] {
        assert_eq!(
            [ask(&question("write", path)), ask(&question("read", path))].map(|it| it["allowed"] == true),
            [false, true],
            "{path}"
        );
    }
}

#[test]
fn a_bad_line_gets_a_no_and_the_next_is_answered() {
    let mut f = fixture();
    let mut ask = server(f.policy(RULES));
    let long = question("read", &"a/".repeat(100_000));
    let bad =
        [b"oops".into(), b"\xff".into(), question("run", "a"), question("read", ""), question("read", "a\0"), long];
    for line in bad {
        let answer = ask(&line);
        assert!(answer["allowed"] == false && answer["error"].is_string(), "{answer}");
    }
    let answer = ask("\u{feff} \r\n\t{\"path\":{\"hex\":\"ff0a\"},\"access\":\"write\"}\r".as_bytes());
    assert!(answer["allowed"] == true && answer["path"]["hex"].as_str().unwrap().ends_with("2fff0a"), "{answer}");
    f.policy("oops").ask("query", &[]).exits(1).says("unknown statement");
    f.sbxc(["query", "-"]).exits(2);
}
