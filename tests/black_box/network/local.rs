//! A database on the host, and a dev server in the sandbox.

use std::io::{Read as _, Write as _};
use std::net::{Shutdown, TcpListener, TcpStream};

use super::python;
use crate::servers::{echo, serve};
use crate::support::lab::{PRIVATE, in_lab};
use crate::support::{Launcher, PYTHON3, User, eventually, have_all, on, under_mounts, under_run};

fn connect_and_print(address: &str, port: u16) -> String {
    format!("peer = socket.create_connection(('{address}', {port})); peer.shutdown(1); print(rest(peer).decode())")
}

#[test]
fn a_listed_port_of_the_host_works_without_a_proxy_and_the_sandbox_keeps_the_others() {
    let [listed, other] = [(); 2].map(|()| serve("127.0.0.1:0", echo));
    under_run(|f| {
        f.policy(&format!("connect \"localhost:{listed}\""));
        python(f, &connect_and_print("127.0.0.1", listed)).prints(".");
        python(f, &connect_and_print("localhost", listed)).prints(".");
        python(f, &connect_and_print("127.0.0.1", other)).exits(1).says("refused");
        // Without a namespace, its ports are taken where the host's are.
        let own = if f.is_bare() { 0 } else { other };
        python(
            f,
            &format!("own = socket.create_server(('127.0.0.1', {own})); socket.create_connection(own.getsockname())"),
        )
        .succeeds();
        f.write("../../base.sbx", format!("connect \"localhost:{listed}\""));
        python(f.policy("use \"./base.sbx\"\ndeny connect \"localhost\""), &connect_and_print("127.0.0.1", listed))
            .says("refused");
    });
}

#[test]
fn both_loopback_addresses_and_low_ports_are_forwarded() {
    in_lab(&[], || {
        serve("[::1]:80", echo);
        under_mounts(|f| {
            f.policy("connect \"localhost:80\", \"localhost:81\", \"localhost:31328\"");
            python(f, &format!("{}\n{}", connect_and_print("127.0.0.1", 80), connect_and_print("::1", 80)))
                .prints(".\n.");
            python(f, "print(tunnel('localhost:80')[0], tunnel('localhost:81')[0])").prints("200 502");
            python(f, "socket.create_connection(('127.0.0.1', 81)).recv(1)").exits(1).says("ConnectionResetError");
        });
    });
}

#[test]
fn listen_publishes_a_server_on_the_host_s_loopback_only() {
    if !have_all(&[PYTHON3]) {
        return;
    }
    let script = "import socket, sys
servers = [socket.create_server(('0.0.0.0', 3002)), socket.create_server(('::1', 3001), family=socket.AF_INET6), socket.create_server(('0.0.0.0', 3000))]
for server in servers[2], servers[2], servers[1]:
    client = server.accept()[0]
    client.sendall(client.makefile('rb').read().upper()), client.close()";
    let ask = |address: &str| {
        let (mut server, mut answer) = (TcpStream::connect(address)?, String::new());
        server.write_all(b"page")?;
        server.shutdown(Shutdown::Write)?;
        server.read_to_string(&mut answer).map(|_| answer)
    };
    in_lab(&[], || {
        under_mounts(|f| {
            f.policy("listen 3000, 3001\nread \".\"").write("server.py", script);
            let mut sandbox = f.start("echo \"[$HTTP_PROXY]\"; /usr/bin/python3 server.py");
            assert!(ask("127.0.0.1:3000").is_err(), "nothing listens inside yet");
            sandbox.resume();
            eventually("the server answers", || ask("127.0.0.1:3000").is_ok_and(|answer| answer == "PAGE"));
            for closed in [&format!("{PRIVATE}:3000"), "127.0.0.1:3002"] {
                assert_eq!(ask(closed).unwrap_err().kind(), std::io::ErrorKind::ConnectionRefused);
            }
            assert_eq!([ask("[::1]:3000").unwrap(), ask("127.0.0.1:3001").unwrap()], ["PAGE"; 2]);
            crate::support::Ran::from(sandbox.0.wait_with_output().unwrap()).prints("[]");
            assert!(ask("127.0.0.1:3000").is_err());
        });
    });
}

#[test]
fn a_port_that_cannot_be_bound_is_a_refusal() {
    under_run(|f| {
        let taken = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = taken.local_addr().unwrap().port();
        f.policy(&format!("listen {port}\nwrite \".\"\ndeny \"absent\""));
        f.run("echo ran").is_refused(&format!("port {port} of the host's loopback: another program listens there"));
        assert!(!f.project.join("absent").exists());
    });
    in_lab(&[], || {
        under_run(|f| {
            let ran = f.policy("listen 80").run("echo ran");
            drop(if f.user == User::Root { ran.prints("ran") } else { ran.is_refused("it is for root") });
        });
    });
}

#[test]
fn a_compiled_script_has_no_network_and_says_so() {
    let port = serve("127.0.0.1:0", echo);
    on(&[Launcher::Script], |f| {
        f.policy(&format!("connect \"localhost:{port}\", \"api.test\"\nlisten 3000"));
        python(f, &connect_and_print("127.0.0.1", port)).exits(1).says("refused").warns("no proxy");
        python(f.policy("connect any"), &connect_and_print("127.0.0.1", port)).prints(".");
    });
}

#[test]
fn landlock_alone_holds_ports_but_not_addresses_and_is_graded_so() {
    in_lab(&["api.test"], || {
        let [listed, other] = [(); 2].map(|()| serve("[::]:0", echo));
        on(&[Launcher::Landlock], |f| {
            f.without_broker().policy(&format!("connect \"localhost:{listed}\", \"api.test:{other}\""));
            f.run("echo ran").is_refused("by port and not by address");
            f.ask("explain", &["--target", "landlock", "--with", "deny connect \"b.test\"", "--connect", "b.test"])
                .shows("unenforced");
            f.flags(["--allow-unenforced"]);
            python(f, &format!("print(tunnel('api.test:{other}')[0], tunnel('other.test:1')[0])")).prints("200 403");
            python(f, &connect_and_print("127.0.0.1", listed)).prints(".");
            python(f, &connect_and_print(PRIVATE, listed)).prints(".");
            python(f, &connect_and_print(PRIVATE, other)).is_denied();
            python(f, "socket.create_server(('127.0.0.1', 3000))").is_denied();
            for others in ["type=socket.SOCK_DGRAM", "proto=262"] {
                python(f, &format!("socket.socket({others})")).is_denied();
            }
            f.flags([""; 0]).env("SBXC_LANDLOCK_ABI", "3");
            python(f, &connect_and_print("127.0.0.1", listed)).is_denied().warns("cannot filter TCP");
        });
    });
}
