//! The `landlock` target without the broker, at ABI 3, at ABI 6, and at this kernel's.

use std::os::unix::fs::PermissionsExt as _;
use std::os::unix::net::UnixListener;
use std::os::unix::process::ExitStatusExt as _;

use crate::support::Requirement::{Landlock, Program};
use crate::support::{Fixture, Launcher, PYTHON3, Ran, have_all, on, require};

fn at_each_abi(test: impl Fn(&mut Fixture, u32)) {
    for abi in [3, 6, 99] {
        on(&[Launcher::Landlock], |f| {
            let real = f.sbxc(["doctor", "--format", "json"]).json()["landlock"].as_u64().unwrap() as u32;
            require(&[Landlock(abi.min(6))]);
            test(f.without_broker().env("SBXC_LANDLOCK_ABI", abi.to_string()), abi.min(real));
        });
    }
}

#[test]
fn grants_hold_and_scratch_is_a_private_tmpdir() {
    if !have_all(&[Program("cc")]) {
        return;
    }
    at_each_abi(|f, _| {
        f.write("hello.c", "int puts(const char *); int main(void) { return puts(\"hello\") < 0; }");
        f.host("mkdir ~/notes; echo one > ~/notes/file; echo SECRET > ~/other");
        f.env("OTHER", "SECRET").policy("write \".\"\nread \"~/notes\"\nscratch \"/tmp\"");
        f.run("cc hello.c && ./a.out && cat ~/notes/file; echo $OTHER$TMPDIR > where")
            .prints("hello\none")
            .warns("Landlock alone");
        f.host("grep -q ^/tmp/sbxc- where; test ! -e $(cat where)");
        for attempt in
            ["cat ~/other", "echo x >> ~/notes/file", "truncate -s0 ~/notes/file", "ls /tmp", "cat /proc/$PPID/environ"]
        {
            f.run(attempt).is_denied();
        }
    });
}

#[test]
fn a_deny_in_a_read_only_tree_holds_and_carve_outs_and_exposures_work() {
    at_each_abi(|f, _| {
        f.host("cd ~; mkdir -p .config/agent/plugins; echo one | tee notes .config/agent/rc .config/agent/plugins/p; echo SECRET | tee .netrc .config/agent/token");
        f.policy("read \"~\"\ndeny \"~/.aws\", \"~/.netrc\"\ndeny \"~/.config/agent\" {\nread \"plugins\"\nexpose \"rc\" or refuse\n}");
        let run = f.start("cd ~; cat notes .config/agent/rc .config/agent/plugins/p .netrc .aws/key .config/agent/token; ls .config/agent");
        f.host("cd ~; mkdir .aws; echo SECRET | tee .aws/key new; mv new .netrc");
        run.finish().is_denied().shows("one\none\none\n").warns("cannot be listed");
    });
}

#[test]
fn a_cap_in_a_writable_tree_is_refused_by_name_unless_it_is_let_through() {
    at_each_abi(|f, _| {
        f.host("echo one > .env");
        f.policy("write \".\"\ndeny \".env\"\nprotect \".vscode\"\nprotect \"late\" existing");
        f.run("echo ran").is_refused("`deny \"./.env\"`").says(".vscode").says("--allow-unenforced").lacks("./late");
        f.flags(["--allow-unenforced"])
            .run("cat .env; touch late")
            .prints("one")
            .warns("./.env")
            .warns("./.vscode")
            .warns("appeared");
    });
}

#[test]
fn the_host_s_network_and_sockets_are_out_of_reach() {
    if !have_all(&[PYTHON3]) {
        return;
    }
    let server = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let tcp = format!("s.create_connection(('127.0.0.1', {}))", server.local_addr().unwrap().port());
    at_each_abi(|f, abi| {
        let python = |f: &Fixture, code: &str| {
            f.run_through("", ["/usr/bin/python3", "-c", &format!("import socket as s; {code}")])
        };
        let _socket = UnixListener::bind(f.project.join("host.sock")).unwrap();
        std::fs::set_permissions(f.project.join("host.sock"), std::fs::Permissions::from_mode(0o777)).unwrap();
        python(f.policy("write \".\"\nconnect any"), &tcp).succeeds();
        python(f, "s.socket(s.AF_UNIX).connect('host.sock')").is_denied();
        python(f.policy("write \".\""), &tcp).is_denied();
        python(f, "s.socketpair()").succeeds();
        let own = python(f, "a = s.socket(s.AF_UNIX); a.bind('own'); a.listen(); s.socket(s.AF_UNIX).connect('own')");
        drop(if abi >= 9 { own.succeeds() } else { own.is_denied().warns("no sockets") });
    });
}

#[test]
fn signals_to_other_processes_are_stopped_or_else_announced() {
    at_each_abi(|f, abi| {
        let mut other = f.program("sleep").arg("100").spawn().unwrap();
        let ran = f.policy("").run(&format!("kill -0 $$ && echo own; kill -0 {}", other.id())).shows("own");
        other.kill().unwrap();
        other.wait().unwrap();
        drop(if abi >= 6 { ran.is_denied().lacks("can signal") } else { ran.succeeds().warns("can signal") });
    });
}

#[test]
fn the_status_is_the_command_s_and_nothing_outlives_it() {
    at_each_abi(|f, _| {
        assert_eq!(f.policy("write \".\"").run("kill -TERM $$").status.signal(), Some(15));
        f.run("setsid sh -c '(sleep 100 & echo $! > id; wait) & wait' >/dev/null 2>&1 & until [ -s id ]; do sleep 0.01; done; exit 3").exits(3);
        f.host("test ! -e /proc/$(cat id)");
    });
}

#[test]
fn an_abi_that_cannot_stop_truncation_is_refused() {
    on(&[Launcher::Landlock], |f| {
        f.without_broker().env("SBXC_LANDLOCK_ABI", "2").run("echo ran").is_refused("ABI 3");
        Ran::of(f.env("SBXC_LANDLOCK_ABI", "3").launcher().args(["echo", "ran"])).prints("ran");
    });
}
