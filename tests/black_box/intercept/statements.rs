//! `secret` and the rules on requests in the compiler: errors, expectations and `diff`.

use super::TOKEN;
use crate::support::{Fixture, Ran, fixture};

const SECRET: &str = "connect \"a.test\"\nsecret TOKEN";

#[test]
fn what_could_not_hold_is_rejected_with_its_cause() {
    let mut f = fixture();
    f.env("TOKEN", TOKEN).env("SHORT", "abc").env("ODD", "SECRET\u{e9}value").env("PART", "b.test/?");
    f.host("mkdir keys; echo 0123456789 | tee keys/rc ~/rc; ln -s ~/rc link");
    for (rules, code, cause) in [
        ("secret TOKEN for \"a.test\"".into(), "E0211", "nothing grants"),
        (format!("{SECRET} for \"a.test:8443\""), "E0211", "nothing grants"),
        ("connect \"*\"\nsecret TOKEN for \"*.a.test\"".into(), "E0109", "spelled out"),
        ("connect any\nsecret TOKEN for \"a.test\"".into(), "E0210", "connect any"),
        ("connect any\ndeny request PUT \"*\"".into(), "E0210", "connect any"),
        ("connect \"a.test\"\nsecret SHORT for \"a.test\"".into(), "E0211", "fewer than 8"),
        ("connect \"a.test\"\nsecret ODD for \"a.test\"".into(), "E0211", "printable"),
        ("connect \"a.test\"\nsecret UNSET for \"a.test\" required".into(), "E0204", "is not set"),
        (format!("{SECRET} from file \"keys/rc\" after \"x=\" for \"a.test\" required"), "E0204", "does not hold it"),
        (format!("{SECRET} from file \"keys\" for \"a.test\""), "E0211", "a directory"),
        (format!("{SECRET} from file \"/proc/self/environ\" for \"a.test\""), "E0211", "no source"),
        (format!("{SECRET} for \"a.test\"\nlet t = env TOKEN\nenv set COPY = \"${{t}}\""), "E0310", "could reach"),
        (format!("{SECRET} for \"a.test\"\nlet t = env TOKEN split \"/\""), "E0310", "could reach"),
        (format!("{SECRET} for \"a.test\"\nread \"${{TOKEN}}\""), "E0101", "only in `env set`"),
        (
            format!("{SECRET} from file \"keys/rc\" for \"a.test\"\nread \".\"\ndeny \"keys\" {{ read \"rc\" }}"),
            "E0310",
            "could read",
        ),
        (format!("{SECRET} from file \"link\" for \"a.test\"\nwrite \".\""), "E0308", "symlink"),
        ("request GET \"*.a.test/a\"".into(), "E0109", "spelled out"),
        ("request GET \"a.test/a?b\"".into(), "E0109", "query"),
        ("request GET \"a.test/\"".into(), "E0109", "`/**`"),
        ("request GET \"a.test/a/../b\"".into(), "E0109", "dots"),
        ("let part = env PART\nrequest GET \"${part}.a.test/a\"".into(), "E0109", "cut off"),
        ("request get \"a.test/a\"".into(), "E0003", "capitals"),
        ("request \"a.test/a\"".into(), "E0003", "name the methods"),
    ] {
        f.policy(&rules).ask("check", &[]).exits(1).says(code).says(cause).lacks("SECRET");
    }
}

#[test]
fn a_missing_source_is_skipped_and_explain_says_so() {
    let mut f = fixture();
    f.policy(&format!("{SECRET} for \"a.test\"")).ask("explain", &[]).succeeds().shows("the secret `TOKEN` is skipped");
    f.env("TOKEN", TOKEN).ask("explain", &[]).succeeds().lacks("is skipped");
    f.ask("explain", &["--request", "GET a.test/a"]).succeeds().shows("can carry the secret `TOKEN`");
}

#[test]
fn a_star_from_outside_is_only_text_and_a_name_may_list_hosts() {
    let mut f = fixture();
    f.policy("param hosts\nparam name\nrequest GET \"${hosts}/repos/${name}/**\"");
    f.flags(["--set", "hosts=https://a.test/,b.test:8443", "--set", "name=*"]);
    for (request, code) in [("GET a.test/repos/*/x", 0), ("GET b.test:8443/repos/%2a", 0), ("GET a.test/repos/acme", 1)]
    {
        f.ask("explain", &["--request", request]).exits(code);
    }
}

#[test]
fn an_expectation_is_about_every_request_of_its_pattern() {
    let mut f = fixture();
    let rules =
        "request GET, PUT \"a.test/a/*\", \"a.test/a/*/**\"\ndeny request PUT \"*/**/*.key\"\nconnect \"b.test:8\"";
    for holds in
        ["can request GET \"a.test/a/*/**\"", "cannot request POST \"a.test\"", "cannot request PUT \"*/x.key\""]
    {
        f.policy(&format!("{rules}\nexpect {holds}")).ask("check", &[]).succeeds();
    }
    for (fails, example) in [
        ("can request PUT \"a.test/a/*\"", "cannot send `PUT a.test:443/a/.key`"),
        ("can request GET \"a.test/a/**\"", "cannot send `GET a.test:443/a`"),
        ("can request any \"a.test/a/b\"", "cannot send `POST a.test:443/a/b`"),
        ("cannot request any \"*/**/z\"", "can send `GET a.test:443/a/z`"),
        ("cannot request DELETE \"b.test\"", "can send `DELETE b.test:8/`"),
        ("cannot connect \"a.test\"", "can connect to `a.test:443`"),
        ("can connect \"a.test\"", "cannot connect to `a.test:443`"),
    ] {
        f.policy(&format!("{rules}\nexpect {fails}")).ask("check", &[]).exits(1).says(example);
    }
}

#[test]
fn rules_that_are_too_intricate_to_compare_are_refused_and_not_passed() {
    let mut f = fixture();
    let caps: String = (0..40).map(|number| format!("deny request PUT \"a.test/**/{number}/**/end\"\n")).collect();
    f.policy(&format!("connect \"a.test\"\n{caps}expect can request PUT \"a.test/**/other\""))
        .ask("check", &[])
        .exits(1)
        .says("too intricate");
}

fn diff(f: &Fixture, old: &str, new: &str) -> Ran {
    let [old, new] = [("old.sbx", old), ("new.sbx", new)].map(|(name, text)| f.write(f.root.join(name), text));
    f.sbxc(["diff".as_ref(), old.as_os_str(), new.as_os_str()])
}

#[test]
fn diff_counts_requests_and_the_use_of_a_secret() {
    let f = fixture();
    let (host, open) = ("connect \"a.test\", \"b.test\"\n", "let host = env HOST\nconnect \"*\"\n");
    let secret = format!("{host}secret TOKEN for \"a.test\"");
    for (narrow, wide, witness) in [
        ("request GET \"a.test/a/*\"".into(), "request GET \"a.test/a/**\"".into(), "GET a.test:443/a"),
        ("request GET \"a.test/a\"".into(), "request GET, PUT \"a.test/a\"".into(), "PUT a.test:443/a"),
        ("request any \"a.test/**\"".into(), "connect \"a.test\"".into(), "only some requests"),
        (
            format!("{host}deny request PUT \"*/a/**\""),
            format!("{host}deny request PUT \"a.test/a/**\""),
            "PUT b.test:443/a",
        ),
        (host.into(), secret.clone(), "TOKEN for a.test:443"),
        (secret.clone(), format!("{secret}, \"b.test\""), "TOKEN for b.test:443"),
        (format!("{secret} only"), secret.clone(), "other credentials for a.test:443"),
        (open.into(), format!("{open}secret TOKEN for \"${{host}}\""), "${host}"),
        (format!("{open}deny request PUT \"${{host}}/a\""), open.to_owned(), "${host}/a"),
    ] {
        diff(&f, &narrow, &wide).exits(1).shows(witness);
        diff(&f, &wide, &narrow).succeeds();
        diff(&f, &wide, &wide).succeeds();
    }
    diff(&f, &secret, &format!("{host}secret TOKEN from file \"~/key\" for \"a.test\"")).exits(1).shows("~/key");
    diff(&f, &format!("env keep \"*\"\n{secret}"), &format!("env keep \"*\"\n{host}")).exits(1).shows("only a dummy");
    let copied = format!("{host}deny \"~/keys\" {{ expose \"rc\" or warn }}\n");
    diff(&f, &format!("{copied}secret TOKEN from file \"~/keys/rc\" for \"a.test\""), &copied)
        .exits(1)
        .shows("TOKEN in ~/keys/rc");
    diff(&f, "request GET \"a.test/a\", \"a.test/a/*/**\"", "request GET \"a.test/a/**\"").succeeds();
}
