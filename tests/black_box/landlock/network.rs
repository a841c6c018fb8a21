//! The network, where it is the host's own.

use std::io::{ErrorKind, Read as _};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::linux::net::SocketAddrExt as _;
use std::os::unix::net::{UnixDatagram, UnixListener};
use std::time::Duration;

use super::{PRELUDE, at_both_ends, python, python_on_host};
use crate::support::lab::{PRIVATE, in_lab};
use crate::support::{Fixture, PYTHON3, Paused, require};

const DIAL: &str = "
def dial(*address): return lambda: socket.create_connection(address, 0.3).close()
";

fn has_client(server: &TcpListener) -> bool {
    server.set_nonblocking(true).unwrap();
    server.accept().is_ok()
}

/// Runs `code` up to its `input()`, before which it must print `listening` on standard error.
fn start_python(f: &Fixture, code: &str) -> Paused {
    require(&[PYTHON3]);
    f.write("code.py", [PRELUDE, DIAL, code].concat());
    let mut run = f.start("/usr/bin/python3 code.py");
    run.resume();
    run.await_warning("listening");
    run
}

#[test]
fn a_listed_port_is_open_on_the_loopback_alone_and_no_other_is() {
    in_lab(&[], || {
        at_both_ends(|f| {
            let [listed, other] = [(); 2].map(|()| TcpListener::bind("[::]:0").unwrap());
            let [open, closed] = [&listed, &other].map(|server| server.local_addr().unwrap().port());
            let code = format!(
                "{DIAL}for port in {open}, {closed}:
    errors(*(dial(host, port) for host in ['127.0.0.1', '::1', '0.0.0.0', '127.0.0.2', '{PRIVATE}', '::ffff:{PRIVATE}']))
errors(lambda: socket.socket().sendto(b'x', socket.MSG_FASTOPEN, ('127.0.0.1', {closed})))"
            );
            let refused = "ECONNREFUSED ".repeat(4);
            python(f.policy(&format!("connect \"localhost:{open}\"")), &code).prints(&format!(
                "ok ok ok ECONNREFUSED ENETUNREACH ENETUNREACH\n{refused}ENETUNREACH ENETUNREACH\nENOTSUP"
            ));
            assert!(has_client(&listed) && !has_client(&other));
            python(f.policy("connect any"), &code).shows("ok ok ok ok ok ok\nok ok ok ok ok ok\n");
        });
    });
}

#[test]
fn no_other_protocol_or_family_leads_out() {
    at_both_ends(|f| {
        let code = "errors(*(lambda kind=kind: socket.socket(*kind) for kind in [(2, 1, 262), (2, 2, 1), (10, 2, 136), (63, 1, 0), (16, 3, 15), (16, 3, 0)]))";
        python(f.policy(""), code).prints("EPERM EPERM EPERM EPERM EPERM ok");
        python(f.policy("connect any"), code).shows("EAFNOSUPPORT ok ok\n");
    });
}

#[test]
fn a_udp_socket_neither_sends_nor_receives() {
    in_lab(&[], || {
        at_both_ends(|f| {
            let server = std::net::UdpSocket::bind("[::]:0").unwrap();
            let port = server.local_addr().unwrap().port();
            let code = format!(
                "
for family, host in (2, '127.0.0.1'), (10, '::1'):
    own = socket.socket(family, socket.SOCK_DGRAM)
    errors(lambda: own.sendto(b'x', (host, {port})), lambda: own.sendto(b'x', socket.MSG_MORE, (host, {port})),
           lambda: own.connect((host, {port})), lambda: socket.socket(family, socket.SOCK_DGRAM).bind((host, 5353)))
own = socket.socket(2, socket.SOCK_DGRAM); own.bind(('', 0)); own.settimeout(0.2)
errors(lambda: own.setsockopt(0, socket.IP_ADD_MEMBERSHIP, bytes([239, 1, 2, 3, 127, 0, 0, 1])))
error(lambda: own.setsockopt(1, 27, 0)); open('port', 'w').write(str(own.getsockname()[1]))
print('listening', file=sys.stderr); input(); errors(lambda: own.recv(1))"
            );
            server.set_nonblocking(true).unwrap();
            for (rule, sends, rest) in
                [("", "EPIPE EPIPE ENETUNREACH EACCES\n", "EPERM\ntimeout"), ("connect any", "ok ok ok ok\n", "ok\nok")]
            {
                let run = start_python(f.policy(&format!("write \".\"\n{rule}")), &code);
                server.send_to(b"x", format!("[::ffff:127.0.0.1]:{}", f.host("cat port").stdout)).unwrap();
                run.finish().prints(&format!("{sends}{sends}{rest}"));
                assert_eq!(server.recv(&mut [0]).is_ok(), !rule.is_empty());
            }
        });
    });
}

#[test]
fn its_own_servers_answer_it_and_nothing_outside_unless_they_are_listed() {
    in_lab(&[], || {
        at_both_ends(|f| {
            let code = "
servers = [socket.create_server(('::', port), family=socket.AF_INET6, dualstack_ipv6=True) for port in (3000, 3001)]
errors(lambda: servers[1].setsockopt(6, 14, bytes(216)), *(dial(host, port) for host in ('127.0.0.1', '::1') for port in (3000, 3001)))
print('listening', file=sys.stderr); input()";
            let run = start_python(f.policy("read \".\"\nlisten 3000"), code);
            let dial = |address: &str| {
                TcpStream::connect_timeout(&address.parse::<SocketAddr>().unwrap(), Duration::from_millis(200))
            };
            dial("127.0.0.1:3000").unwrap();
            for unlisted in ["127.0.0.1:3001", "[::1]:3001", &format!("{PRIVATE}:3001")] {
                assert_eq!(dial(unlisted).unwrap_err().kind(), ErrorKind::TimedOut);
            }
            run.finish().prints("ENOPROTOOPT ok ok ok ok");
        });
    });
}

#[test]
fn a_port_that_it_once_had_does_not_lead_to_the_host_s_server_there() {
    in_lab(&[], || {
        at_both_ends(|f| {
            // The second stays open, so only the key tells that it is not the one that listens.
            let code = "
closed, shut, published = (socket.create_server(('127.0.0.1', port)) for port in (3000, 3001, 3002))
closed.close(); shut.shutdown(0); published.shutdown(0)
print('listening', file=sys.stderr); input()
errors(*(dial('127.0.0.1', port) for port in (3000, 3001, 3002)))";
            let run = start_python(f.policy("read \".\"\nlisten 3002"), code);
            let servers = [3000, 3001, 3002].map(|port| TcpListener::bind(("127.0.0.1", port)).unwrap());
            run.finish().prints("ECONNREFUSED timeout ECONNREFUSED");
            assert!(!servers.iter().any(has_client));
        });
    });
}

#[test]
fn it_cannot_share_a_port_with_a_server_of_the_user_s() {
    at_both_ends(|f| {
        let code = "first = socket.create_server(('127.0.0.1', 0), reuse_port=True)
errors(lambda: socket.create_server(first.getsockname(), reuse_port=True))";
        python(f.policy(""), code).prints("EADDRINUSE");
        python_on_host(f, code).prints("ok");
    });
}

#[test]
fn a_socket_is_free_once_it_is_closed_and_behaves_as_outside() {
    at_both_ends(|f| {
        let code = "
for _ in range(700):
    with socket.socket() as probe: probe.bind(('127.0.0.1', 0)); address = probe.getsockname()
client = socket.socket(); errors(lambda: client.connect(address))
server = socket.socket(); server.bind(address); server.listen(); server.listen(9)
errors(lambda: client.connect(address), lambda: libc.connect(0, bytes(16), 16), lambda: libc.listen(99, 1))
peer = server.accept()[0]; client.close(); print(peer.recv(1))
while error(lambda: peer.send(b'x')) == 'ok': pass
server = socket.socket(socket.AF_UNIX); server.bind(''); server.listen(0)
def interrupt(*_): raise OSError(errno.EINTR, '')
signal.signal(signal.SIGALRM, interrupt); signal.setitimer(signal.ITIMER_REAL, 0.3)
errors(*[lambda: socket.socket(socket.AF_UNIX).connect(server.getsockname())] * 2)
for seconds in 0, 1000:
    client = socket.socket(socket.AF_UNIX); client.setsockopt(1, socket.SO_SNDTIMEO, struct.pack('ll', seconds, 50000))
    signal.setitimer(signal.ITIMER_REAL, seconds and 0.1); errors(lambda: client.connect(server.getsockname()))";
        let expected = "ECONNREFUSED\nok ENOTSOCK EBADF\nb''\nok EINTR\nEAGAIN\nEINTR";
        python(f.policy(""), code).prints(expected);
        python_on_host(f, code).prints(expected);
    });
}

#[test]
fn the_host_s_unix_sockets_stay_closed_by_every_route_and_its_abstract_names_stay_free() {
    at_both_ends(|f| {
        let name = f.root.to_str().unwrap().to_owned();
        let address = |name: &str| std::os::unix::net::SocketAddr::from_abstract_name(name).unwrap();
        let _abstract = UnixListener::bind_addr(&address(&name)).unwrap();
        let _servers = ["bus", "other"].map(|name| UnixListener::bind(f.project.join(name)).unwrap());
        let log = UnixDatagram::bind(f.project.join("log")).unwrap();
        for name in ["bus", "other", "log"] {
            rustix::fs::chmod(f.project.join(name), rustix::fs::Mode::from_raw_mode(0o777)).unwrap();
        }
        let code = format!(
            "
def unix(name): return lambda: socket.socket(socket.AF_UNIX).connect(name)
own = [socket.socket(socket.AF_UNIX) for _ in range(3)]
for server, name in zip(own, ['own', '\\0{name}-own', '\\0' + 'x' * 107]): server.bind(name); server.listen(); errors(unix(name))
errors(unix('bus'), unix('other'), unix('\\0{name}'))
os.rename('other', 'own'); errors(unix('own')); os.rename('own', 'bus'); errors(unix('bus'))
print(error(lambda: socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM).sendto(b'x', 'log')) in ['EPERM', 'EACCES'])
print('listening', file=sys.stderr); input()"
        );
        let run = start_python(f.policy("write \".\"\nsocket \"bus\"\nconnect any"), &code);
        UnixListener::bind_addr(&address(&format!("{name}-own"))).unwrap();
        run.finish().prints("ok\nok\nok\nok EACCES ECONNREFUSED\nEACCES\nEACCES\nTrue");
        log.set_nonblocking(true).unwrap();
        assert!(log.recv(&mut [0]).is_err());
    });
}

#[test]
fn a_thread_that_flips_the_address_reaches_only_the_listed_port() {
    at_both_ends(|f| {
        let [listed, other] = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let [open, closed] = [&listed, &other].map(|server| server.local_addr().unwrap().port());
        let code = format!(
            "
sys.setswitchinterval(1e-5)
address = ctypes.create_string_buffer(struct.pack('H2x4B8x', 2, 127, 0, 0, 1))
def flip():
    while True:
        for port in {open}, {closed}: struct.pack_into('>H', address, 2, port); os.getpid()
threading.Thread(target=flip, daemon=True).start()
results = []
while min(results.count(0), results.count(-1)) < 50 and len(results) < 5000:
    with socket.socket() as client: results.append(libc.connect(client.fileno(), address, 16))
print(0 in results, -1 in results)"
        );
        std::thread::spawn(move || listed.incoming().flatten().for_each(|mut client| drop(client.read(&mut [0]))));
        python(f.policy(&format!("connect \"localhost:{open}\"")), &code).prints("True True");
        assert!(!has_client(&other));
    });
}
