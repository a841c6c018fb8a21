//! `--control-fd`.

use std::io::{BufRead as _, BufReader, Write as _};
use std::os::fd::OwnedFd;
use std::os::unix::net::{UnixListener, UnixStream};

use serde_json::{Value, json};

use super::{Session, fetch, serve_page};
use crate::support::lab::{PUBLIC, in_lab};
use crate::support::{
    Fixture, PYTHON3, Ran, Requirement, fixture, have_all, require, under_broker, under_mounts_with_broker,
};

/// Connects to the test, and executes the launcher with that socket as descriptor 9.
const CONNECT: &str = "import os, socket, sys
peer = socket.socket(socket.AF_UNIX); peer.connect('../control'); os.dup2(peer.fileno(), 9); os.execv(sys.argv[1], sys.argv[1:])";

struct Harness(BufReader<UnixStream>);

impl Harness {
    fn start(f: &mut Fixture) -> (Self, Session) {
        require(&[PYTHON3, Requirement::Program("curl")]);
        let listener = UnixListener::bind(f.home.join("control")).unwrap();
        std::fs::set_permissions(f.home.join("control"), std::os::unix::fs::PermissionsExt::from_mode(0o777)).unwrap();
        let mut launcher = f.flags(["--control-fd", "9"]).program("/usr/bin/python3");
        launcher.args(["-c", CONNECT]).args(f.launch_words().ok().unwrap().0);
        let session = Session::of(launcher);
        (Self(BufReader::new(listener.accept().unwrap().0)), session)
    }

    fn send(&mut self, line: impl std::fmt::Display) {
        self.0.get_ref().write_all(format!("{line}\n").as_bytes()).unwrap();
    }

    fn receive(&mut self) -> Value {
        serde_json::from_str(&(&mut self.0).lines().next().unwrap().unwrap()).unwrap()
    }
}

#[test]
fn a_connection_waits_for_the_answer_to_its_question() {
    in_lab(&[&format!("{PUBLIC} a.test b.test c.test capped.test")], || {
        serve_page("0.0.0.0:80");
        under_broker(|f| {
            let (mut harness, mut run) = Harness::start(f.policy("ask connect \"*:80\"\ndeny connect \"capped.test\""));
            run.expect(&fetch("http://capped.test"), "refused");
            run.expect(&fetch("http://a.test:81"), "refused");
            for (id, allow, result) in [(1, false, "refused"), (2, true, "page")] {
                run.begin(&fetch("http://a.test"));
                assert_eq!(harness.receive(), json!({"event": "question", "id": id, "host": "a.test", "port": 80}));
                harness.send(json!({"id": id, "allow": allow}));
                assert_eq!(run.answer(), result);
            }
            run.expect(&fetch("http://a.test"), "page");

            run.begin(&fetch("http://b.test"));
            assert_eq!(harness.receive()["id"], 3);
            for nonsense in ["{", r#"{"id":1,"allow":true}"#, r#"{"id":3,"allow":1}"#] {
                harness.send(nonsense);
                assert_eq!(harness.receive()["event"], "error");
            }
            harness.send(json!({"allow": "connect \"b.test:80\""}));
            assert_eq!(harness.receive(), json!({"event": "granted", "statement": "connect \"b.test:80\""}));
            assert_eq!(run.answer(), "page");
            harness.send(json!({"allow": "connect any"}));
            assert_eq!(harness.receive()["event"], "not_granted");

            run.begin(&fetch("http://c.test"));
            assert_eq!(harness.receive()["host"], "c.test");
            drop(harness);
            assert_eq!(run.answer(), "refused");
            run.expect(&fetch("http://c.test"), "refused");
            run.finish().succeeds();
        });
    });
}

#[test]
fn a_run_ends_while_a_question_is_open_and_the_command_never_has_the_socket() {
    in_lab(&[], || {
        under_broker(|f| {
            let (mut harness, mut run) = Harness::start(f.policy("ask connect \"*:80\""));
            run.expect("ls -l /proc/self/fd/ | grep -c socket", "0");
            run.is_denied(r#"echo '{"id":1,"allow":true}' >&9"#);
            run.expect("(curl -s http://a.test > /dev/null 2>&1 &)", "");
            assert_eq!(harness.receive()["event"], "question");
            run.finish().succeeds();
        });
    });
}

#[test]
fn a_harness_grants_a_path() {
    under_mounts_with_broker(|f| {
        f.host("mkdir ~/src; echo text > ~/src/a");
        let (mut harness, mut run) = Harness::start(f.policy("ask read \"~/src\""));
        run.is_denied("cat ~/src/a");
        harness.send(json!({"allow": "read \"~/src\""}));
        assert_eq!(harness.receive()["event"], "granted");
        run.expect("cat ~/src/a", "text");
        run.finish().succeeds();
    });
}

#[test]
fn only_a_socket_that_the_command_does_not_get_will_do() {
    if !have_all(&[Requirement::UserNamespaces]) {
        return;
    }
    let mut f = fixture();
    f.policy("").flags(["--control-fd", "9"]);
    f.run_through("", ["true"]).is_refused("cannot use `--control-fd`: Bad file descriptor");
    f.run_through("exec 9< /dev/null", ["true"]).is_refused("non-socket");
    let (_ours, theirs) = UnixStream::pair().unwrap();
    let mut launcher = f.program("sh");
    launcher
        .args(["-c", "exec \"$@\" true 9<&0", "sh"])
        .args(f.launch_words().ok().unwrap().0)
        .stdin(OwnedFd::from(theirs));
    Ran::of(&mut launcher).is_refused("it is also a standard stream");
}
