//! Hosts that are granted during a run.

use super::{Session, allow, fetch, serve_page};
use crate::support::lab::{PUBLIC, in_lab};
use crate::support::{Requirement, require, under_broker, under_mounts};

const CURL: &[Requirement<'_>] = &[Requirement::Program("curl")];

#[test]
fn a_refusal_prints_the_command_that_grants_the_host_and_no_other() {
    in_lab(&[&format!("{PUBLIC} a.test b.test capped.test")], || {
        serve_page("0.0.0.0:80");
        under_broker(|f| {
            require(CURL);
            f.policy("ask connect \"*:80\"\ndeny connect \"capped.test\"");
            let mut run = Session::start(f);
            run.begin("curl -s http://a.test");
            let refusal = run.answer();
            let command = refusal.split_once("in another terminal: ").unwrap().1;
            f.host(&format!("cd /; $ROOT/{command}")).shows("granted `connect \"a.test:80\"`");
            run.expect(&fetch("http://a.test"), "page");
            run.expect(&fetch("--proxytunnel http://a.test"), "page");
            run.expect(&fetch("http://b.test"), "refused");

            allow(f, "connect \"b.test\"")
                .exits(1)
                .says("lies within no `ask`: the profile has `ask connect \"*:80\"`");
            allow(f, "connect \"capped.test:80\"").exits(1).says("a cap wins");
            allow(f, "connect \"b.test:80\", \"b.test:81\"").exits(1);
            run.expect(&fetch("http://b.test"), "refused");
            allow(f, "connect \"*.test:80\"").succeeds();
            run.expect(&fetch("http://b.test"), "page");
            run.expect(&fetch("http://capped.test"), "refused");
            let ran = run.finish().warns(command).says("note: `connect \"*.test:80\"` is granted");
            assert!(
                ran.stderr.lines().any(|line| line.contains("capped.test") && !line.contains("sbxc allow")),
                "{ran}"
            );
            f.run(&fetch("http://a.test")).prints("refused");
        });
    });
}

#[test]
fn a_grant_leads_no_nearer_than_its_ask() {
    in_lab(&["private.test", "named.test"], || {
        serve_page("0.0.0.0:80");
        under_mounts(|f| {
            require(CURL);
            let mut run = Session::start(f.policy("ask connect \"*:80\", \"named.test:80\""));
            allow(f, "connect \"private.test:80\", \"named.test:80\"").succeeds();
            run.expect(&fetch("http://named.test"), "page");
            run.expect(&fetch("http://private.test"), "refused");
            allow(f, "connect \"10.9.0.1:80\"").exits(1).says("within no `ask`");
            allow(f, "connect \"localhost:80\"").exits(1).says("within no `ask`");
            allow(f, "connect \"169.254.169.254:80\"").exits(1).says("metadata address");
            run.finish().warns("`*` covers public addresses only");
        });
    });
}

#[test]
fn a_client_that_knows_no_proxy_gets_a_granted_name_and_rules_on_requests_still_hold() {
    in_lab(&["a.test"], || {
        serve_page("0.0.0.0:80");
        under_mounts(|f| {
            require(CURL);
            let mut run = Session::start(f.policy("ask connect \"a.test:80\"\ndeny request POST \"a.test:80/**\""));
            run.expect(&fetch("--noproxy '*' http://a.test"), "refused");
            allow(f, "connect \"a.test:80\"").succeeds();
            run.expect(&fetch("--noproxy '*' http://a.test"), "page");
            run.expect(&fetch("-X POST http://a.test"), "refused");
            run.finish().warns("sbxc allow 'connect \"a.test:80\"'");
        });
    });
}

#[test]
fn a_port_of_the_hosts_loopback_is_closed_until_it_is_granted() {
    let port = serve_page("127.0.0.1:0");
    under_broker(|f| {
        require(CURL);
        let mut run = Session::start(f.policy(&format!("ask connect \"localhost:{port}\"")));
        let direct = fetch(&format!("--noproxy '*' http://127.0.0.1:{port}"));
        run.expect(&direct, "refused");
        allow(f, &format!("connect \"localhost:{port}\"")).succeeds();
        run.expect(&direct, "page");
        run.finish().succeeds();
    });
}

#[test]
fn a_host_that_the_command_has_is_said_to_be_allowed_already() {
    under_mounts(|f| {
        let run = Session::start(f.policy("connect \"a.test\"\nask connect \"*\""));
        for (statement, reply) in [
            ("connect \"a.test\"", "was allowed already"),
            ("connect \"b.test\"", "granted"),
            ("connect \"b.test\"", "was allowed already"),
            ("connect \"*.test\"", "granted"),
            ("connect \"c.test\"", "was allowed already"),
        ] {
            allow(f, statement).succeeds().shows(reply);
        }
        run.finish();
    });
}
