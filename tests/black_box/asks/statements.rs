//! `ask` in `check`, `expect`, `explain` and `diff`.

use crate::support::fixture;

const ASKS: &str = "ask read \"~/src\"\nask connect \"*\"\ndeny \"~/src/private\"\n";

#[test]
fn cannot_counts_an_ask_as_granted_and_can_does_not() {
    let mut f = fixture();
    for holds in ["cannot read \"~/src/private\"", "cannot write \"~/src\"", "cannot connect \"a.test:80\""] {
        f.policy(&format!("{ASKS}expect {holds}")).ask("check", &[]).succeeds();
    }
    for subject in ["read \"~/src/a\"", "connect \"a.test\"", "request GET \"a.test/b\""] {
        for word in ["can", "cannot"] {
            f.policy(&format!("{ASKS}expect {word} {subject}")).ask("check", &[]).exits(1).says("expectation fails");
        }
    }
}

#[test]
fn explain_says_that_it_is_closed_and_how_to_grant_it() {
    let mut f = fixture();
    f.policy(ASKS).ask("explain", &[]).shows("ask read").shows("ask connect");
    f.ask("explain", &["--read", "../src/a"]).exits(1).shows("sbxc allow 'read \"~/src/a\"'");
    f.ask("explain", &["--connect", "a.test"]).exits(1).shows("sbxc allow 'connect \"a.test:443\"'");
    f.ask("explain", &["--read", "../src/private"]).exits(1).lacks("sbxc allow");
    f.ask("explain", &["--write", "../src/a"]).exits(1).lacks("sbxc allow");
}

#[test]
fn diff_counts_an_ask_as_granted_and_a_grant_in_its_place_as_more() {
    let f = fixture();
    let diff = |old: &str, new: &str| {
        f.write("old.sbx", format!("let v = env DATA\n{old}"));
        f.write("new.sbx", format!("let v = env DATA\n{new}"));
        f.sbxc(["diff", "old.sbx", "new.sbx"])
    };
    for grant in ["read \"~/src\"", "write \"${v}\"", "connect \"a.test\"", "connect \"${v}\""] {
        let ask = format!("ask {grant}");
        diff("", &ask).exits(1);
        diff(&ask, grant).exits(1);
        diff(grant, &ask).exits(0);
        diff(&ask, &ask).prints("the profiles mean the same");
    }
    diff(ASKS, "ask read \"~/src\"").exits(1).shows("~/src/private");
}

#[test]
fn an_ask_through_a_planted_symlink_is_rejected_and_scripts_say_that_they_take_no_grant() {
    let mut f = fixture();
    f.host("mkdir ~/src; ln -s ../src planted");
    f.policy("write \".\"\nask read \"planted\"").ask("check", &[]).exits(1).says("may have planted");
    f.policy(ASKS)
        .ask("compile", &[])
        .succeeds()
        .says("gives less than `ask read")
        .says("gives less than `ask connect");
    f.policy("ask connect \"localhost:5432\"").ask("compile", &["--target", "seatbelt"]).succeeds().says("gives less");
    assert!(!f.ask("compile", &["--target", "seatbelt"]).stdout.contains("localhost:5432"));
    f.policy("ask connect \"a.test\"\ndeny connect \"*.test\"").ask("check", &[]).exits(1).says("has no effect");
}
