//! Listed hosts, for clients that know no proxy.

use std::net::UdpSocket;

use super::python;
use crate::servers::{echo, serve};
use crate::support::lab::{PRIVATE, in_lab};
use crate::support::{Launcher, Requirement, on, require, under_mounts};

const REACH: &str = "
def reach(host, port):
    try:
        peer = socket.create_connection((host, port), 10)
        peer.sendall(b'hello'); peer.shutdown(socket.SHUT_WR)
        print(rest(peer).decode())
    except OSError as error:
        print('no name' if isinstance(error, socket.gaierror) else 'closed')
";

#[test]
fn a_listed_name_resolves_and_its_listed_port_leads_there() {
    in_lab(&["db.test", "a.all.test", "no.all.test", "unlisted.test"], || {
        for port in [5432, 5433, 6000] {
            serve(&format!("0.0.0.0:{port}"), echo);
        }
        under_mounts(|f| {
            f.policy(&format!(
                "connect \"db.test:5432\", \"*.all.test:5432\", \"{PRIVATE}:6000\"\ndeny connect \"no.all.test\""
            ));
            let reach = |targets: &str| python(f, &format!("{REACH}for target in {targets}: reach(*target)"));
            let ran = reach(&format!("('DB.test', 5432), ('a.all.test', 5432), ('{PRIVATE}', 6000)"))
                .prints("hello.\nhello.\nhello.");
            assert_eq!(ran.stderr, "");
            reach(&format!("('db.test', 5433), ('{PRIVATE}', 5432)")).prints("closed\nclosed");
            reach("('unlisted.test', 5432), ('no.all.test', 5432), ('absent.all.test', 5432)")
                .prints("no name\nno name\nclosed")
                .warns("a lookup of `unlisted.test` was refused: no `connect` covers it")
                .warns("a lookup of `no.all.test` was refused: `deny connect")
                .warns("`absent.all.test:5432` is allowed, but cannot be reached");
        });
    });
}

#[test]
fn no_lookup_leaves_the_sandbox() {
    in_lab(&[], || {
        let files = tempfile::tempdir_in("/var/tmp").unwrap();
        for (name, text) in
            [("resolv.conf", "nameserver 127.0.0.1\noptions timeout:1 attempts:1\n"), ("nsswitch.conf", "hosts: dns\n")]
        {
            std::fs::write(files.path().join(name), text).unwrap();
            rustix::mount::mount_bind(files.path().join(name), format!("/etc/{name}")).unwrap();
        }
        let outside = UdpSocket::bind("127.0.0.1:53").unwrap();
        outside.set_nonblocking(true).unwrap();
        let was_asked = || std::iter::from_fn(|| outside.recv(&mut [0; 512]).ok()).count() > 0;
        on(&[Launcher::Native], |f| {
            // All of `/etc` is the host's here, where the other tests have its files one by one.
            f.policy("read \"/etc\"\nconnect \"*.a.test\"\nexpect cannot connect \"quiet.test\"");
            let ran = f.run("getent hosts data.a.test | cut -d. -f1,2; getent hosts data.b.test || getent hosts quiet.test || echo none");
            ran.prints("127.77\nnone").warns("data.b.test").lacks("quiet.test");
            assert!(!was_asked());
            f.host("! getent ahostsv4 data.b.test");
            assert!(was_asked());
        });
    });
}

#[test]
fn many_names_and_malformed_queries_leave_the_name_server_working() {
    in_lab(&["a.all.test"], || {
        serve("0.0.0.0:5432", echo);
        on(&[Launcher::Native], |f| {
            let flood = "
for packet in b'', b'x' * 1400, bytes(5) + b'\\1' + bytes(6) + b'\\xc0\\x0c':
    socket.socket(type=socket.SOCK_DGRAM).sendto(packet, ('127.0.0.1', 53))
reach('a.all.test', 5432)
print(len({socket.gethostbyname(f'n{number}.all.test') for number in range(600)}))
reach('a.all.test', 5432)";
            python(f.policy("connect \"*.all.test:5432\""), &format!("{REACH}{flood}")).prints("hello.\n600\nhello.");
        });
    });
}

#[test]
fn ssh_reaches_a_listed_host_with_no_proxy_command() {
    in_lab(&["forge.test"], || {
        require(&[Requirement::Program("ssh-keyscan")]);
        serve("0.0.0.0:2222", |mut client| drop(std::io::Write::write_all(&mut client, b"SSH-2.0-OpenSSH_lab\r\n")));
        under_mounts(|f| {
            f.policy("connect \"forge.test:2222\"")
                .run("ssh-keyscan -p 2222 -t ed25519 forge.test 2>&1")
                .shows("SSH-2.0-OpenSSH_lab");
        });
    });
}
