//! Errors as a user reads them, and bad input.

use crate::snapshots::{described, with_host};
use crate::support::{Ran, fixture};

fn check(profile: impl AsRef<[u8]>) -> Ran {
    described("debian", profile, &["check", "profile.sbx"])
}

/// The code of each diagnostic, with the text that it underlines.
fn underlined(profile: &str) -> Vec<String> {
    let report = described("debian", profile, &["check", "profile.sbx", "--format", "json"]).json();
    let entry = |found: &serde_json::Value| {
        format!("{} {}", found["code"].as_str().unwrap(), found["labels"][0]["text"].as_str().unwrap_or(""))
    };
    report["diagnostics"].as_array().unwrap().iter().map(entry).collect()
}

#[test]
fn syntax_errors_come_all_at_once_in_the_user_s_words() {
    let profile = r#"reed "a"
read ~/notes
read "café ☕" "b"
read “curly”
read "a",
write "b" exept "c"
deny "~/x" { expose "y" }
override read "a"
when windows { read "C:\Users" }
env keep PATH
let x "1"
read "open
}
"#;
    insta::assert_snapshot!(check(profile).exits(1).lacks("kw_").stderr);
}

#[test]
fn a_conflict_across_files_shows_both_lines_and_what_to_write() {
    let profile = "use \"std/credentials\"\nread \"~/.ssh/config\"\ndeny \"~/notes\"\nread \"~/notes/private\"\n";
    insta::assert_snapshot!(check(profile).exits(1).stderr);
}

#[test]
fn a_failed_expectation_shows_a_counterexample_and_its_cause() {
    let profile = r#"read "~/notes"
deny "~/.aws" { expose "config" or warn }
env keep "AWS_*"
expect cannot read "~"
expect can read "~/.aws/config"
expect can write "~/notes"
expect cannot env "*_KEY"
"#;
    insta::assert_snapshot!(check(profile).exits(1).stderr);
}

#[test]
fn a_failed_expectation_blames_the_override_that_opened_the_cap() {
    let profile = "use \"std/credentials\"\nwrite \"~\"\noverride read \"~/.aws\" because \"x\"\nexpect cannot read \"~/.aws/key\"";
    check(profile).exits(1).says("opened here").says("override read").lacks("add `deny");
}

#[test]
fn each_mistake_has_its_code_and_underlines_its_cause() {
    let cases = [
        ("use \"std/sytem\"", "E0001 \"std/sytem\""),
        ("read \"a\\qb\"", "E0004 \\q"),
        ("read \"a\\x00\"", "E0004 \\x00"),
        ("read \"a\u{202e}b\"", "E0004 \u{202e}"),
        ("read\u{a0}\"a\"", "E0003 \u{a0}"),
        ("sbx 2\nfuture syntax", "E0006 sbx 2"),
        ("read \"a\"\nsbx 1", "E0003 sbx 1"),
        ("connect \"a.test:0\"", "E0109 \"a.test:0\""),
        ("connect \"a.test, b.test\"", "E0109 \"a.test, b.test\""),
        ("connect \"169.254.169.254:80\"", "E0109 \"169.254.169.254:80\""),
        ("listen 3000, 65536", "E0109 65536"),
        ("allow mach \"a\\\") (allow default\"", "E0109 \"a\\\") (allow default\""),
        ("connect \"x.a.test\"\ndeny connect \"*.a.test\"", "E0201 \"x.a.test\""),
        ("connect any\ndeny connect \"a.test\"", "E0210 \"a.test\""),
        ("connect \"localhost:3000\"\nlisten 3000", "E0210 3000"),
        ("read \"a\" sealed", "E0008 sealed"),
        ("deny \"a\" existing materialise", "E0008 materialise"),
        ("expose \"a\" or warn", "E0008 expose \"a\" or warn"),
        ("deny \"a\" { scratch \"b\" }", "E0008 scratch \"b\""),
        ("use \"./profile.sbx\"", "E0009 \"./profile.sbx\""),
        ("let config = \"é\"\nread \"é/${confg}\"", "E0101 ${confg}"),
        ("let a = \"1\"\nlet a = \"2\"", "E0102 a"),
        ("let a = \"${b}\"\nlet b = \"${a}\"", "E0103 ${a}"),
        ("param registry", "E0104 registry"),
        ("env set A = \"1\"\nenv set A = \"2\"", "E0106 env set A = \"2\""),
        ("deny \"\"", "E0107 \"\""),
        ("deny \"~root/.ssh\"", "E0107 \"~root/.ssh\""),
        ("deny glob \"*.{pem,key}\"", "E0108 \"*.{pem,key}\""),
        ("deny glob \"[a-\"", "E0108 \"[a-\""),
        ("env keep \"A=B\"", "E0109 \"A=B\""),
        ("limit time \"soon\"", "E0109 \"soon\""),
        ("deny \"~\"", "E0202 \"~\""),
        ("device \"~/.gitconfig\"", "E0205 \"~/.gitconfig\""),
        ("read \"~/notes\" except \"private\"", "E0206 \"private\""),
        ("deny \"/proc/self\"", "E0208 \"/proc/self\""),
        ("deny \"~/.aws\" { read \"../.ssh\" }", "E0303 \"../.ssh\""),
        ("deny \"$HOME/.ssh\"", "W0001 \"$HOME/.ssh\""),
        ("use \"std/credentials\"\nenv keep \"GH_TOKEN\"", "W0012 \"GH_TOKEN\""),
    ];
    for (profile, expected) in cases {
        assert_eq!(underlined(profile), [expected], "in {profile:?}");
    }
}

#[test]
fn a_broken_declaration_does_not_cause_a_second_error() {
    assert_eq!(underlined("let a = oops\nread \"${a}\"\nread \"${b}\""), ["E0003 oops", "E0101 ${b}"]);
}

#[test]
fn a_mistyped_name_keyword_or_parameter_gets_a_suggestion_and_nothing_runs() {
    let mut f = fixture();
    f.profile("shel").run("echo ran").is_refused("did you mean `shell`?");
    f.policy("wirte \".\"").run("echo ran").is_refused("did you mean `write`?");
    f.policy("param cache = \"x\"\nread \"${cahce}\"").run("echo ran").is_refused("did you mean `${cache}`?");
    f.policy("param cache = \"x\"").flags(["--set", "cach=y"]).run("echo ran").is_refused("did you mean `cache`?");
}

#[test]
fn a_file_that_uses_the_others_settles_their_disagreement() {
    let f = with_host("debian");
    f.write("a.sbx", "env set MODE = \"a\"\nparam p = \"a\"");
    f.write("b.sbx", "env set MODE = \"b\"\nparam p = \"b\"");
    let both = "use \"./a.sbx\"\nuse \"./b.sbx\"\n";
    f.write("top.sbx", both);
    f.sbxc(["check", "top.sbx"]).exits(1).says("a.sbx:1").says("b.sbx:1").says("2 errors");
    f.write("top.sbx", format!("{both}param p = \"top\"\nenv set MODE = \"${{p}}\""));
    assert_eq!(
        f.sbxc(["compile", "top.sbx", "--target", "ir"]).json()["environment"]["set"]["MODE"]["value"][0]["text"],
        "top"
    );
}

#[test]
fn an_encoding_that_would_need_a_guess_is_named() {
    check(b"read \"ok\"\nread \"caf\xe9\"\n").exits(1).says("E0002").says("Latin-1").says("profile.sbx:2:10");
    check(b"\x7fELF\x02\x01\x00\x00\xff\xfe").exits(1).says("binary");
    check(b"\xff\xfe\x00\x00r\x00\x00\x00").exits(1).says("UTF-32");
}

#[test]
fn input_past_a_limit_is_refused_within_bounded_memory() {
    let doubling = |seed: &str| {
        let steps = (0..200).map(|n| format!("let v{} = \"${{v{n}}}${{v{n}}}\"\n", n + 1));
        format!("let v0 = {seed}\n{}read \"${{v200}}\"", steps.collect::<String>())
    };
    let backwards =
        (0..5000).map(|n| format!("let v{n} = \"${{v{}}}\"\n", n + 1)).collect::<String>() + "let v5000 = \"x\"";
    let cases = [
        "# padding\n".repeat(1 << 20),
        "when linux {\n".repeat(100_000),
        "{".repeat(1 << 20),
        "oops\n".repeat(500_000),
        doubling("\"x\""),
        doubling("env LIST split \":\""),
        backwards,
        "read \".\"\n".repeat(50_000),
        (0..100_001).map(|n| format!("deny \"{n}\"\n")).collect(),
        "deny \"a\"\n".repeat(200_000),
        format!("deny {}\"a\"", "\"a\",".repeat(900_000)),
        format!("read \"{}\"", "a".repeat(3 << 20)),
    ];
    let mut f = fixture();
    f.env("LIST", "a:b");
    for profile in cases {
        f.write("profile.sbx", &profile);
        let ran = Ran::of(f.program("sh").args(["-c", "ulimit -v 500000; $ROOT/sbxc check profile.sbx"]))
            .exits(1)
            .says("E0005");
        assert!(ran.stderr.len() < 100_000, "{}", &profile[..50]);
    }
    f.host("mkfifo pipe.sbx; mkdir folder.sbx");
    f.sbxc(["check", "pipe.sbx", "folder.sbx", "/dev/zero", "missing.sbx"])
        .exits(1)
        .says("FIFO")
        .says("directory")
        .says("4 errors");
    f.host("$ROOT/sbxc check - < /dev/zero || echo $?").prints("1").says("E0005");
}

#[test]
fn a_profile_cannot_send_escape_sequences_to_the_terminal() {
    check("read \"a\" \u{1b}]0;title\u{7} # \u{1b}[2J\u{9b}\n").exits(1).lacks("\u{1b}").lacks("\u{7}").lacks("\u{9b}");
    fixture().sbxc(["check", "no\u{1b}[2J.sbx"]).exits(1).lacks("\u{1b}");
}

#[test]
fn colour_is_off_without_a_terminal_and_on_when_asked_for() {
    check("oops").lacks("\u{1b}");
    described("debian", "oops", &["check", "profile.sbx", "--color", "always"]).says("\u{1b}[");
}
