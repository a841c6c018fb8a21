//! How `sbxc allow` finds a run, and who can reach one.

use super::{Session, allow};
use crate::support::{BROKER, Requirement, fixture, have_all, under_broker};

const ASK: &str = "ask connect \"*\"";
const HOST: &str = "connect \"a.test\"";

#[test]
fn it_finds_the_run_of_this_project_and_lists_several() {
    if !have_all(&[BROKER, Requirement::UserNamespaces]) {
        return;
    }
    let mut f = fixture();
    allow(&f, HOST).exits(1).says("no run whose profile has an `ask`");
    f.env("XDG_STATE_HOME", f.home.join("long".repeat(40)));
    let first = Session::start(f.policy(ASK));
    let id = f.host("mkdir sub; cd sub; $ROOT/sbxc allow 'connect \"a.test\"' --format json").json()["run"].clone();
    let id = id.as_str().unwrap();
    f.host("cd ~; $ROOT/sbxc allow 'connect \"a.test\"' || echo $?").prints("1");

    let mut second = Session::start(&f);
    allow(&f, HOST).exits(1).says("several runs").says(&format!("{id}  sh"));
    f.sbxc(["allow", "--run", id, "connect \"b.test\""]).succeeds();
    f.sbxc(["allow", "--run", "../x", HOST]).exits(1).says("no run with the id");
    second.child.kill().unwrap();
    second.finish().lacks("granted");
    allow(&f, HOST).succeeds().shows(id);

    for statement in [
        "connect any",
        "use \"shell\"",
        "override read \"/\" because \"x\"",
        "write \"a\" materialise",
        "",
        "connect \"a\"\nconnect \"b\"",
    ] {
        allow(&f, statement).exits(1).says("one `read`, `write` or `connect`");
    }
    allow(&f, "connect a.test").exits(1).says("quot");
    allow(&f, "read \"/usr\"").exits(1).says("within no `ask`");
    first.finish().says("`connect \"b.test\"` is granted");
    f.host("ls $XDG_STATE_HOME/sbxc/runs").prints("");
}

#[test]
fn no_sandbox_reaches_a_channel() {
    under_broker(|f| {
        let wide = "read \"/\"\nwrite \"~\"\nenv keep \"XDG_STATE_HOME\"\nenv set HOME = \"~\"\n";
        let attempt = format!("$ROOT/sbxc allow '{HOST}' > /dev/null");
        let mut run = Session::start(f.policy(&format!("{wide}{ASK}")));
        run.is_denied(&attempt);
        f.run(&attempt).exits(1);
        f.policy(&format!("{wide}socket \"~/.local/state/sbxc/runs\"")).run(&attempt).lacks("granted");
        allow(f, "connect \"control.test\"").succeeds();
        run.finish().lacks("a.test");

        // This sandbox does not know where that run keeps its state, and is given the very socket.
        let run = Session::start(f.env("XDG_STATE_HOME", f.home.join("state")).policy(ASK));
        f.env("XDG_STATE_HOME", "").policy(&format!("{wide}socket \"~/state/sbxc/runs\""));
        f.run(&format!("XDG_STATE_HOME=~/state {attempt}")).exits(1).says("more confined than itself");
        run.finish().lacks("a.test");
    });
}
