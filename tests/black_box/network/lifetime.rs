//! Connections from their first byte to their last, and clients that misbehave.

use std::io::{Read as _, Write as _};
use std::sync::mpsc;
use std::time::Duration;

use super::{PRELUDE, python};
use crate::servers::{Web, echo, serve};
use crate::support::{Launcher, PYTHON3, eventually, have_all, on, under_mounts, under_run};

#[test]
fn the_proxy_listens_before_the_command_starts_and_only_if_it_is_needed() {
    let port = serve("127.0.0.1:0", echo);
    under_run(|f| {
        let listeners = ["grep", "-c", " 0A ", "/proc/net/tcp"];
        if !f.is_bare() {
            f.policy("connect \"api.test\"").run_through("", listeners).prints("1");
            f.policy("").run_through("", listeners).exits(1).shows("0");
        }
        f.policy("").run("echo \"[$HTTP_PROXY$SBXC_PROXY_COMMAND]\"; ls -A /dev | grep sbxc || true").prints("[]");
        f.policy("connect any\nconnect \"api.test\"").run("echo \"[$HTTP_PROXY]\"").prints("[]");
        f.policy(&format!("connect \"localhost:{port}\""));
        f.run(&format!("echo at once | $SBXC_PROXY_COMMAND localhost {port}")).prints("at once\n.");
        f.run("$SBXC_PROXY_COMMAND other.test 22").exits(1).says("sbxc: a connection to `other.test:22` was refused");
        f.run("chmod u+w ${SBXC_PROXY_COMMAND%% *}").is_denied();
    });
}

#[test]
fn large_streams_and_half_closes_arrive_whole_both_ways() {
    let port = serve("127.0.0.1:0", echo);
    under_run(|f| {
        let code = format!(
            "import threading
def check(peer):
    data = os.urandom(8 << 20)
    threading.Thread(target=lambda: (peer.sendall(data), peer.shutdown(socket.SHUT_WR))).start()
    results.append(rest(peer) == data + b'.')
results = []
peers = [tunnel('localhost:{port}')[1] for _ in range(6)] + [socket.create_connection(('localhost', {port})) for _ in range(6)]
threads = [threading.Thread(target=check, args=[peer]) for peer in peers]
[thread.start() for thread in threads], [thread.join() for thread in threads]
print(results.count(True))"
        );
        python(f.policy(&format!("connect \"localhost:{port}\"")), &code).prints("12");
    });
}

#[test]
fn a_reset_stays_a_reset_so_a_cut_download_does_not_look_whole() {
    let port = serve("127.0.0.1:0", |mut client| {
        let mut close_mode = [0];
        client.read_exact(&mut close_mode).unwrap();
        rustix::net::sockopt::set_socket_linger(&client, (close_mode == *b"r").then_some(Duration::ZERO)).unwrap();
    });
    under_run(|f| {
        f.policy(&format!("connect \"localhost:{port}\""));
        let code =
            |close_mode| format!("peer = tunnel('localhost:{port}')[1]; peer.send(b'{close_mode}'); print(rest(peer))");
        python(f, &code('c')).prints("b''");
        python(f, &code('r')).exits(1).says("ConnectionResetError");
    });
}

#[test]
fn what_the_command_sent_just_before_it_ended_still_arrives() {
    let (sender, arrived) = mpsc::channel();
    let port = serve("127.0.0.1:0", move |mut client| {
        // A slow reader leaves most of it with the gateway when the command ends.
        std::thread::sleep(Duration::from_millis(1300));
        sender.send(std::io::copy(&mut client, &mut std::io::sink()).unwrap()).unwrap();
    });
    on(&[Launcher::Native], |f| {
        f.policy(&format!("connect \"localhost:{port}\""));
        for size in [5, 6_000_000] {
            f.run_through("", ["bash", "-c", &format!("head -c {size} /dev/zero > /dev/tcp/127.0.0.1/{port}")])
                .succeeds();
            assert_eq!(arrived.recv_timeout(Duration::from_secs(60)), Ok(size));
        }
    });
}

#[test]
fn a_plain_request_arrives_although_no_one_waits_for_its_answer() {
    let web = Web::at("127.0.0.1:0");
    under_run(|f| {
        let code =
            format!("for _ in range(20): proxy().send(b'DELETE http://localhost:{}/ HTTP/1.1\\r\\n\\r\\n')", web.port);
        python(f.policy(&format!("connect \"localhost:{}\"", web.port)), &format!("{code}\nos._exit(0)")).succeeds();
        let mut arrived = 0;
        eventually("all have arrived", || {
            arrived += web.requests().len();
            arrived == 20
        });
    });
}

#[test]
fn a_disconnected_client_frees_its_threads_although_the_server_stays_silent() {
    if !have_all(&[PYTHON3]) {
        return;
    }
    let (sender, held) = mpsc::channel();
    let port = serve("127.0.0.1:0", move |client| sender.send(client).unwrap());
    under_mounts(|f| {
        let code = format!(
            "{PRELUDE}
peers = [tunnel('localhost:{port}')[1], proxy(), proxy()]
[peer.send(b'GET http://localhost:{port}/ HTTP/1.1\\r\\n\\r\\n') for peer in peers], [peer.shutdown(1) for peer in peers[:2]]
input()
[(peer.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack('ii', 1, 0)), peer.close()) for peer in peers]
input()"
        );
        f.policy(&format!("connect \"localhost:{port}\"\nread \".\"")).write("client.py", code);
        let mut sandbox = f.start("/usr/bin/python3 client.py");
        let pid = sandbox.0.id();
        let threads = || std::fs::read_dir(format!("/proc/{pid}/task")).unwrap().count();
        sandbox.resume();
        let _servers: Vec<_> = held.iter().take(3).collect();
        eventually("each connection has its two threads", || threads() == 9);
        sandbox.resume();
        eventually("they have ended", || threads() == 3);
        sandbox.finish().succeeds();
    });
}

#[test]
fn malformed_oversized_and_stalled_clients_leave_the_proxy_serving() {
    let port = serve("127.0.0.1:0", |mut client| client.write_all(b"alive").unwrap());
    under_run(|f| {
        let code = format!(
            r#"
stalled = [proxy() for _ in range(200)]
[peer.send(b'CONN') for peer in stalled[::2]]
for request in ['\x16\x03\x01\x02\x00', 'GET\r\n\r\n', '\4\1\0\x50\1\1\1\1\0', 'PRI * HTTP/2.0\r\n\r\n',
                'GET http://a/' + 'a' * 1000000, 'GET http://a/ HTTP/1.1\r\n' + 'A: b\r\n' * 999]:
    print(send(request).split()[1], end=' ')
print(rest(tunnel('localhost:{port}')[1]).decode())"#
        );
        python(f.policy(&format!("connect \"localhost:{port}\"")), &code).prints("400 400 400 400 431 431 alive");
    });
}

#[test]
fn connections_past_the_limit_are_refused_and_the_command_keeps_its_own_limit() {
    if !have_all(&[PYTHON3]) {
        return;
    }
    let port = serve("127.0.0.1:0", echo);
    under_run(|f| {
        f.policy(&format!("connect \"localhost:{port}\""));
        let code = format!(
            "{PRELUDE}
import resource
limit, peers = resource.getrlimit(resource.RLIMIT_NOFILE)[0], []
try:
    while len(peers) < 150: peers.append(tunnel('localhost:{port}')[1])
except OSError: pass
peers[0].send(b'x')
print(limit, len(peers), peers[0].recv(1).decode())"
        );
        f.run_through("ulimit -n 200", ["/usr/bin/python3", "-c", &code])
            .prints("200 52 x")
            .warns("which is the limit");
        f.run_through("ulimit -Sn 200", ["/usr/bin/python3", "-c", &code]).prints("200 150 x").lacks("warning");
    });
}

#[test]
fn a_launcher_that_cannot_serve_as_the_proxy_command_says_so() {
    under_run(|f| {
        crate::support::require(&[crate::support::Requirement::Landlock(4)]);
        f.flags(["--allow-unenforced"]).policy("connect \"a.test:22\"");
        let check = "test -n \"$SBXC_PROXY_COMMAND\"";
        f.run(check).succeeds().lacks("SBXC_PROXY_COMMAND");
        // As after an upgrade, the running program has no name.
        f.host("cp $ROOT/sbxc $ROOT/old");
        f.binary = "/proc/self/fd/9".into();
        f.run_through("exec 9< $ROOT/old; rm $ROOT/old", ["sh", "-c", check]).exits(1).warns("SBXC_PROXY_COMMAND");
    });
}
