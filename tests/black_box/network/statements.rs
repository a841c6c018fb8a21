//! The network statements through `check`, `explain`, `expect` and `test`.

use crate::servers::Web;
use crate::snapshots::with_host;
use crate::support::{fixture, under_run};

#[test]
fn explain_gives_the_verdict_the_line_and_the_change() {
    let mut f = fixture();
    f.bare_policy("connect \"*\", \"*.corp.test:8443\", \"localhost:5432\"\ndeny connect \"ads.test\"");
    for (host, code, words) in [
        ("API.test.", 0, "only if the name has a public address"),
        ("https://a.corp.test:8443/x", 0, "connect \"*.corp.test:8443\""),
        ("127.0.0.1:5432", 0, "the host's loopback"),
        ("ads.test:443", 1, "profile.sbx:2"),
        ("api.test:80", 1, "add `connect \"api.test:80\"`"),
        ("10.0.0.1", 1, "add `connect \"10.0.0.1:443\"`"),
        ("[fe80::1]", 1, "link-local"),
    ] {
        f.ask("explain", &["--connect", host]).exits(code).shows(words);
        assert_eq!(f.ask("explain", &["--connect", host, "--format", "json"]).json()["allowed"], code == 0);
    }
    f.ask("explain", &["--connect", "0x7f.1"]).exits(2).says("does not name a host");
    f.ask("explain", &["--variable", "HTTPS_PROXY"]).exits(0).shows("to point programs at its proxy");
}

#[test]
fn a_parameter_may_hold_a_list_but_never_a_wildcard() {
    let mut f = fixture();
    f.bare_policy("param hosts = \"*\"\nconnect \"${hosts}\"");
    let ask = |set: &str, host| f.ask("explain", &["--set", set, "--connect", host]);
    ask("hosts=a.test, https://user:SECRET@b.test:8443/simple/", "b.test:8443").exits(0).lacks("SECRET");
    ask("hosts=a.test", "b.test").exits(1);
    ask("hosts=", "b.test").exits(1);
    ask("hosts=*.test", "b.test").exits(2).says("only a profile or `--with` can write `*`");
    f.bare_policy("param tenant\nconnect \"https://${tenant}.a.test\"");
    f.ask("explain", &["--set", "tenant=x", "--connect", "x.a.test"]).exits(0);
    f.ask("explain", &["--set", "tenant=b.test/", "--connect", "b.test"]).exits(2).says("cut off");
    f.bare_policy("let host = env HOST or \"a.test\"\nconnect \"${host}\"");
    f.ask("explain", &["--env", "HOST=b.test", "--connect", "b.test"]).exits(1);
    f.ask("explain", &["--env", "HOST=b.test", "--connect", "a.test"]).exits(0);
}

#[test]
fn an_expectation_applies_to_every_host_that_it_covers() {
    let mut f = fixture();
    let rules = "connect \"*.a.test\", \"b.test:22\"\ndeny connect \"no.a.test\"\n";
    for (expectation, failure) in [
        ("can connect \"x.a.test\", \"*.x.a.test\", \"b.test:22\"", None),
        ("cannot connect \"no.a.test\", \"a.test\", \"localhost\", \"b.test:443\"", None),
        ("can connect \"*.a.test\"", Some("cannot connect to `no.a.test:443`")),
        ("can connect \"b.test\"", Some("add `connect \"b.test:443\"`")),
        ("cannot connect \"b.test\"", Some("can connect to `b.test:22`")),
        ("cannot connect \"*:443\"", Some("can connect to `*.a.test:443`")),
    ] {
        let ran = f.bare_policy(format!("{rules}expect {expectation}")).ask("check", &[]);
        drop(match failure {
            Some(words) => ran.exits(1).says(words),
            None => ran.succeeds(),
        });
    }
    f.bare_policy("connect any\nexpect cannot connect \"a.test\"").ask("check", &[]).exits(1);
}

#[test]
fn test_asks_the_real_proxy_and_opens_no_connection() {
    let web = Web::at("127.0.0.1:0");
    under_run(|f| {
        let at = format!("localhost:{}", web.port);
        f.policy(&format!("connect \"{at}\", \"*.a.test\"\nexpect can connect \"{at}\", \"*.a.test\"\nexpect cannot connect \"b.test\""));
        f.ask("test", &["--target", f.target()]).succeeds().shows("4 held, 0 did not").lacks("refused");
        f.policy("expect cannot connect \"b.test\"");
        f.ask("test", &["--target", f.target()]).shows("2 held");
        f.policy("connect any\nexpect can connect \"b.test\"").ask("test", &[]).succeeds().shows("would dial it");
    });
    assert!(web.requests().is_empty());
}

#[test]
fn a_profile_s_own_variables_beat_the_proxy_s_and_a_request_s_do_not() {
    under_run(|f| {
        f.policy("connect \"a.test\"\nenv set NO_PROXY = \"mine\"\nenv drop \"all_proxy\"");
        f.flags(["--env", "HTTPS_PROXY=elsewhere"]);
        f.run("echo $NO_PROXY [$ALL_PROXY$all_proxy] ${HTTPS_PROXY%:*}").prints("mine [] http://127.0.0.1");
    });
}

#[test]
fn seatbelt_opens_only_the_listed_ports_and_services() {
    let f = with_host("mac");
    let compile = |profile: &str, more: &[&str]| {
        f.write("net.sbx", profile);
        f.sbxc(["compile", "net.sbx", "--host", "host.toml", "--target", "seatbelt"].iter().chain(more))
    };
    compile("connect \"a.test\", \"localhost:5432\"\nallow mach \"com.example.agent\"\nallow keychain", &[])
        .succeeds()
        .shows("(remote tcp \"localhost:5432\")")
        .shows("(global-name \"com.example.agent\")")
        .shows("com.apple.SecurityServer")
        .warns("no proxy")
        .lacks("*:*")
        .lacks("mDNSResponder");
    compile("", &[]).succeeds().lacks("network-outbound").lacks("SecurityServer");
    compile("listen 3000", &[]).exits(1).says("the local network may reach it too");
    compile("listen 3000", &["--allow-unenforced"]).succeeds().shows("(local tcp \"localhost:3000\")");
}
