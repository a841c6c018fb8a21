//! The host's Unix sockets, with and without Landlock's help.

use std::os::linux::net::SocketAddrExt as _;
use std::os::unix::fs::PermissionsExt as _;
use std::os::unix::net::{SocketAddr, UnixListener};
use std::path::Path;
use std::process::Stdio;

use crate::support::Requirement::Landlock;
use crate::support::lab::in_lab;
use crate::support::{
    Fixture, Launcher, PYTHON3, Ran, eventually, everywhere, fixture, have_all, on, require, under_mounts, under_run,
};

const PYTHON: &str = "/usr/bin/python3";

fn listen(path: impl AsRef<Path>) -> UnixListener {
    let server = UnixListener::bind(&path).unwrap();
    std::fs::set_permissions(path, std::fs::Permissions::from_mode(0o777)).unwrap();
    server
}

fn connecting(name: &str) -> String {
    format!("import os, socket as s; s.socket(s.AF_UNIX).connect(os.path.expanduser('{name}'))")
}

fn connect(f: &Fixture, name: &str) -> Ran {
    require(&[PYTHON3]);
    f.run_through("", [PYTHON, "-c", &connecting(name)])
}

/// It can be reached from outside the sandbox, and not from inside.
#[track_caller]
fn assert_closed(f: &Fixture, name: &str) {
    connect(f, name).exits(1).says("Error: [Errno");
    // Second, since a connection puts the socket's name into the kernel's table.
    Ran::of(f.program(PYTHON).args(["-c", &connecting(name)])).succeeds();
}

#[test]
fn a_socket_in_a_granted_tree_takes_socket_but_the_sandbox_s_own_work() {
    for (abi, grant) in [("99", "write"), ("99", "read"), ("6", "write"), ("0", "read")] {
        everywhere(|f| {
            let _servers = ["bus", "docker.sock"].map(|name| listen(f.project.join(name)));
            f.env("SBXC_LANDLOCK_ABI", if f.is_bare() && abi == "0" { "2" } else { abi })
                .policy(&format!("{grant} \".\"\nscratch \"/tmp\"\nsocket \"bus\""));
            assert_closed(f, "docker.sock");
            let own = "import socket as s; a = s.socket(s.AF_UNIX); a.bind('/tmp/own'); a.listen()";
            let code = format!("{own}\n{}\n{}", connecting("/tmp/own"), connecting("bus"));
            f.run_through("", [PYTHON, "-c", &code]).succeeds();
        });
    }
}

#[test]
fn a_socket_grant_gives_the_socket_and_nothing_beside_it() {
    everywhere(|f| {
        f.host("mkdir ~/run; echo SECRET > ~/run/key; ln -s run/agent ~/link");
        let _servers = ["run/agent", "run/other"].map(|name| listen(f.home.join(name)));
        f.env("AGENT", f.home.join("link")).policy("let agent = env AGENT\nsocket \"${agent}\", \"~/absent\"");
        connect(f, "~/link").succeeds();
        assert_closed(f, "~/run/other");
        f.run("cat ~/run/key").is_denied();
        f.run("chmod 0 ~/run/agent").is_denied();
        connect(f.policy("socket \"~/run\""), "~/run/other").succeeds();
        f.run("cat ~/run/key").is_denied();
        f.env("AGENT", "/dev/null").policy("let agent = env AGENT\nsocket \"${agent}\"").run("echo ran").prints("ran");
        f.policy("socket \"~/run/key\"").run("echo ran").is_refused("is not a socket");
    });
}

#[test]
fn caps_beat_a_socket_and_an_override_opens_only_the_socket() {
    everywhere(|f| {
        f.host("mkdir ~/.gnupg; echo SECRET > ~/.gnupg/key; echo 'socket \"~/.gnupg/agent\"' > ../../base.sbx");
        let _server = listen(f.home.join(".gnupg/agent"));
        connect(f.policy("use \"./base.sbx\""), "~/.gnupg/agent").succeeds();
        for cap in ["deny \"~/.gnupg\"", "protect \"~/.gnupg/agent\""] {
            assert_closed(f.policy(&format!("use \"./base.sbx\"\nread \"~\"\n{cap}")), "~/.gnupg/agent");
        }
        let base = "use \"std/credentials\"\nread \"~\"\n";
        f.policy(&format!("{base}socket \"~/.gnupg/agent\"")).run("echo ran").is_refused("override socket");
        f.policy(&format!("{base}override socket \"~/.gnupg/agent\" because \"it signs\""));
        connect(f, "~/.gnupg/agent").succeeds();
        f.run("cat ~/.gnupg/key").is_denied();
        f.run("ls ~/.gnupg").is_denied();
    });
}

#[test]
fn without_landlock_a_socket_is_found_under_a_relative_or_a_new_name() {
    if !have_all(&[PYTHON3]) {
        return;
    }
    under_mounts(|f| {
        f.host("mkdir app tmp");
        let code = "import socket as s; a = s.socket(s.AF_UNIX); a.bind('near'); a.listen(); input()";
        let mut relative = f.program(PYTHON);
        let relative = relative.args(["-c", code]).current_dir(f.project.join("app"));
        let mut relative = relative.stdin(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        eventually("it listens", || std::os::unix::net::UnixStream::connect(f.project.join("app/near")).is_ok());
        let _renamed = listen(f.project.join("tmp/control.XYZ"));
        std::fs::hard_link(f.project.join("tmp/control.XYZ"), f.project.join("tmp/control")).unwrap();
        f.env("SBXC_LANDLOCK_ABI", "6").policy("write \".\"");
        ["app/near", "tmp/control"].into_iter().for_each(|name| assert_closed(f, name));
        // The kernel would go on listing the old place, and the next run would miss it.
        f.run("mv tmp moved").is_denied();
        drop(relative.stdin.take());
        relative.wait().unwrap();
    });
}

#[test]
fn without_landlock_a_socket_is_found_behind_another_mount() {
    if !have_all(&[PYTHON3]) {
        return;
    }
    let outside = fixture();
    let _elsewhere = listen(outside.project.join("docker.sock"));
    in_lab(&[], || {
        under_run(|f| {
            f.host("mkdir ~/run alias; touch given");
            let _server = listen(f.home.join("run/bus"));
            let mounts = [(outside.project.join("docker.sock"), "given"), (f.home.join("run"), "alias")]
                .map(|(source, name)| (source, f.project.join(name)));
            for (source, target) in &mounts {
                rustix::mount::mount_bind(source, target).unwrap();
            }
            f.env("SBXC_LANDLOCK_ABI", "6").policy("read \".\"");
            for name in ["given", "alias/bus"] {
                assert_closed(f, name);
            }
            for (_, target) in mounts {
                rustix::mount::unmount(target, rustix::mount::UnmountFlags::empty()).unwrap();
            }
        });
    });
}

#[test]
fn a_socket_that_appears_later_is_closed_or_else_graded_launch() {
    under_mounts(|f| {
        require(&[Landlock(9), PYTHON3]);
        for (abi, is_sealed) in [("9", true), ("8", false)] {
            f.env("SBXC_LANDLOCK_ABI", abi).policy("read \".\"");
            assert_eq!(f.ask("explain", &[]).stdout.contains("deny socket *"), !is_sealed);
            let sandbox = f.start(&format!("{PYTHON} -c \"{}\"", connecting(abi)));
            let _server = listen(f.project.join(abi));
            assert_eq!(sandbox.finish().status.success(), !is_sealed);
        }
    });
}

#[test]
fn abstract_sockets_are_closed_or_else_graded_unenforced() {
    under_mounts(|f| {
        require(&[Landlock(6), PYTHON3]);
        let name = f.root.to_str().unwrap().to_owned();
        let _server = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name).unwrap()).unwrap();
        let name = format!("\\0{name}");
        connect(f.policy("connect any"), &name).is_denied().lacks("warning");
        connect(f.env("SBXC_LANDLOCK_ABI", "3"), &name).succeeds().warns("abstract");
        f.ask("explain", &["--connect", "a.test"]).shows("unenforced");
        assert_closed(f.policy("connect \"a.test\""), &name);
    });
}

#[test]
fn landlock_alone_tells_sockets_apart_or_closes_them_all() {
    on(&[Launcher::Landlock], |f| {
        require(&[Landlock(9), PYTHON3]);
        let _servers = ["bus", "other"].map(|name| listen(f.project.join(name)));
        connect(f.without_broker().policy("write \".\"\nsocket \"bus\""), "bus").succeeds();
        assert_closed(f, "other");
        connect(f.env("SBXC_LANDLOCK_ABI", "6"), "bus").is_denied().warns("all are closed");
    });
}

#[test]
fn explain_expect_and_test_know_sockets() {
    under_run(|f| {
        let _servers = ["bus", "other"].map(|name| listen(f.project.join(name)));
        f.policy("write \".\"\nsocket \"bus\"\nexpect can socket \"bus\"\nexpect cannot socket \"other\"");
        f.ask("explain", &["--socket", "bus"]).exits(0).shows("profile.sbx:4");
        f.ask("explain", &["--socket", "other"]).exits(1).shows("add `socket \"./other\"`");
        f.ask("test", &["--target", f.target()]).succeeds().shows("3 held");
        f.policy("socket \"bus\"\nexpect cannot socket \".\"")
            .ask("check", &[])
            .exits(1)
            .says("can connect to `./bus`");
        f.policy("write \".\"\nexpect can socket \"bus\"").ask("check", &[]).exits(1).says("add `socket \"./bus\"`");
    });
}
