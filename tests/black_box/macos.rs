//! What sbxc says of a profile for macOS. Nothing here runs on one.

use crate::support::{Launcher, Ran, fixture, on, under_run};

fn on_a_mac(rules: &str, verb: &str, more: &[&str]) -> Ran {
    fixture().policy(rules).flags(["--target", "seatbelt"]).ask(verb, more)
}

#[test]
fn a_loopback_is_graded_for_what_seatbelt_gives() {
    on_a_mac("", "explain", &[]).shows("a server that the command starts is refused");
    on_a_mac("", "explain", &["--connect", "localhost:22"]).exits(1);
    on_a_mac("allow loopback", "check", &[]).succeeds().warns("every port of this machine");
    on_a_mac("allow loopback", "explain", &["--connect", "localhost:22"]).succeeds();
    on_a_mac("allow loopback\nexpect cannot connect \"localhost\"", "check", &[]).warns("W0021");
    on_a_mac("allow loopback\ndeny connect \"localhost:22\"", "check", &[]).exits(1).says("E0401");
    on_a_mac("allow loopback\ndeny connect \"a.test\"", "check", &[]).succeeds();
    on_a_mac("allow loopback\nconnect any", "check", &[]).succeeds().lacks("warning");
}

#[test]
fn on_linux_these_statements_open_nothing() {
    let rules = "allow loopback\nallow shm \"/*\"\nallow mach register \"a.*\"";
    under_run(|f| drop(f.policy(rules).run("ls /dev/shm").prints("").lacks("sbxc:")));
    on(&[Launcher::Landlock], |f| {
        drop(f.without_broker().policy(rules).run("true").succeeds().warns("`allow loopback`"))
    });
}

#[test]
fn explain_says_how_a_service_reaches_past_the_profile() {
    for (profile, risk) in [("pip", "past the proxy"), ("codex", "preferences"), ("npm", "names of files")] {
        on_a_mac(&format!("use \"{profile}\""), "explain", &[]).shows(risk);
        on_a_mac("use \"shell\"", "explain", &[]).succeeds().lacks(risk);
    }
    on_a_mac("allow mach register \"com.apple.*\"", "explain", &[]).shows("starts applications");
}

#[test]
fn only_the_profile_can_make_a_name_a_prefix() {
    let rules = "param name\nallow shm \"${name}\"";
    on_a_mac(rules, "compile", &["--set", "name=/a"]).shows("(ipc-posix-name \"/a\")");
    on_a_mac(rules, "compile", &["--set", "name=/a*"]).exits(1).says("E0109");
    for rules in ["allow shm \"*\"", "allow shm \"/a*b\"", "allow mach \"a.*\"", "allow shm \"a\\\"\""] {
        on_a_mac(rules, "compile", &[]).exits(1).says("E0109");
    }
}
