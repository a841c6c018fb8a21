//! Which destinations the proxy lets through, however they are spelled, and what it says of the rest.

use super::python;
use crate::servers::Web;
use crate::support::Requirement::Program;
use crate::support::lab::{OWN, PRIVATE, PUBLIC, in_lab};
use crate::support::{Fixture, PYTHON3, have_all, under_run};

/// Asks for a tunnel to each target, and compares the statuses.
#[track_caller]
fn assert_statuses(f: &Fixture, cases: &[(&str, &str)]) {
    let (targets, statuses): (Vec<&str>, Vec<String>) =
        cases.iter().map(|(to, status)| (*to, format!("{to} {status}"))).unzip();
    python(f, &format!("for target in {targets:?}: print(target, tunnel(target)[0])")).prints(&statuses.join("\n"));
}

#[test]
fn a_listed_host_is_reached_in_any_spelling_and_no_other_is() {
    in_lab(&["api.test", "other.test", "a.b.wild.test", "wild.test", "no.wild.test", "evilwild.test"], || {
        let _servers = [Web::at("[::]:443"), Web::at("[::]:80")];
        under_run(|f| {
            f.policy("connect \"API.test.\", \"*.wild.test\", \"10.9.0.1:80\"\ndeny connect \"no.wild.test\"");
            assert_statuses(
                f,
                &[
                    ("api.test:443", "200"),
                    ("Api.TEST.:443", "200"),
                    ("api.test:80", "403"),
                    ("other.test:443", "403"),
                    ("10.9.0.1:443", "403"),
                    ("a.b.wild.test:443", "200"),
                    ("wild.test:443", "403"),
                    ("evilwild.test:443", "403"),
                    ("no.wild.test:443", "403"),
                    ("NO.wild.test.:443", "403"),
                    ("10.9.0.1:80", "200"),
                    ("[::ffff:a09:1]:80", "200"),
                    ("localhost:443", "403"),
                    ("[::1]:443", "403"),
                    ("[::ffff:127.0.0.1]:443", "403"),
                    ("0.0.0.0:443", "403"),
                    ("2130706433:443", "400"),
                    ("0x7f.1:443", "400"),
                    ("012.9.0.1:80", "400"),
                    ("api.test:443@other.test:443", "400"),
                    ("other.test@api.test:443", "400"),
                    ("api.test", "400"),
                ],
            );
        });
    });
}

#[test]
fn a_name_never_leads_to_loopback_and_a_star_only_to_public_addresses() {
    let (public, own) = (format!("{PUBLIC} public.test"), format!("{OWN} own.test"));
    in_lab(&["private.test", "127.0.0.1 loop.test", "::1 six.test", "0.0.0.0 zero.test", &public, &own], || {
        let _server = Web::at("[::]:443");
        under_run(|f| {
            f.policy("connect \"*.test\", \"localhost\"");
            let names = ["loop.test:443", "six.test:443", "zero.test:443"].map(|name| (name, "403"));
            assert_statuses(f, &[&names[..], &[("private.test:443", "200"), ("localhost:443", "200")]].concat());
            let (private, public, own) = (format!("{PRIVATE}:443"), format!("{PUBLIC}:443"), format!("{OWN}:443"));
            assert_statuses(
                f.policy("connect \"*\""),
                &[
                    ("public.test:443", "200"),
                    (&public, "200"),
                    ("private.test:443", "403"),
                    (&private, "403"),
                    ("own.test:443", "403"),
                    (&own, "403"),
                    ("localhost:443", "403"),
                    ("absent.test:443", "502"),
                ],
            );
            f.policy(&format!("connect \"*\", \"private.test\"\ndeny connect \"{PUBLIC}\""));
            assert_statuses(f, &[("public.test:443", "403"), ("private.test:443", "200")]);
        });
    });
}

#[test]
fn socks_is_held_to_the_same_rules() {
    in_lab(&["api.test", "other.test"], || {
        let _server = Web::at("[::]:443");
        under_run(|f| {
            let code = r#"
name = lambda text: b'\3' + bytes([len(text)]) + text
print(socks(name(b'API.test.'), 443), socks(name(b'other.test'), 443), socks(name(b'api.test\0.x'), 443))
print(socks(b'\1\x0a\x09\0\1', 443), socks(b'\4' + bytes(10) + b'\xff\xff\x7f\0\0\1', 443))"#;
            python(f.policy("connect \"api.test\""), code).prints("0 2 1\n2 2").warns("other.test");
        });
    });
}

#[test]
fn nothing_but_the_proxy_leads_out() {
    in_lab(&["api.test"], || {
        let _server = Web::at("[::]:443");
        under_run(|f| {
            f.policy("connect \"api.test\"");
            python(f, "print(tunnel('api.test:443')[0], [name for _, name in socket.if_nameindex()])")
                .prints("200 ['lo']");
            python(f, &format!("socket.create_connection(('{PRIVATE}', 443))")).exits(1).says("unreachable");
            python(f, "socket.create_connection(('127.0.0.1', 443))").exits(1).says("refused");
            python(f, &format!("socket.socket(type=socket.SOCK_DGRAM).sendto(b'', ('{PRIVATE}', 53))"))
                .says(if f.is_bare() { "Broken pipe" } else { "unreachable" });
        });
    });
}

#[test]
fn a_plain_request_reaches_only_the_host_of_its_url_and_only_one_does() {
    let web = Web::at("127.0.0.1:0");
    let at = format!("localhost:{}", web.port);
    under_run(|f| {
        f.policy(&format!("connect \"{at}\""));
        let send = |request: &str| {
            let code = format!("peer = proxy(); peer.sendall({request:?}.encode()); print(peer.recv(9999).decode())");
            python(f, &format!("{code}; peer.shutdown(1); print(rest(peer).decode())")).succeeds()
        };
        let second = "GET http://other.test/second HTTP/1.1\r\nHost: other.test\r\n\r\n";
        let fields = "Proxy-Authorization: x\r\nConnection: keep-alive, Hop\r\nHop: 1\r\nUpgrade: h2c\r\nKept: 1\r\n";
        send(&format!("GET http://{at}?q HTTP/1.1\r\nHost: LOCALHOST\r\n{fields}\r\n{second}"))
            .shows("hello")
            .shows("Connection: close")
            .lacks("keep-alive");
        assert_eq!(web.requests(), [format!("GET /?q HTTP/1.1\r\nHost: {at}\r\nKept: 1\r\n\r\n")]);

        for (sent, passed) in [
            (
                "Connection: Content-Length\r\ncontent-length: 2\r\n\r\nab",
                "Content-Length: 2\r\nConnection: close\r\n\r\nab",
            ),
            (
                "Transfer-Encoding: Chunked\r\n\r\n02;x=y\r\nab\r\n0\r\nHost: other.test\r\n\r\n",
                "Transfer-Encoding: chunked\r\n\r\n2\r\nab\r\n0\r\n\r\n",
            ),
        ] {
            send(&format!("PUT http://{at}/ HTTP/1.1\r\n{sent}{second}")).shows("hello");
            assert_eq!(web.requests(), [format!("PUT / HTTP/1.1\r\nHost: {at}\r\n{passed}")]);
        }

        for (request, status) in [
            (format!("GET http://{at}/ HTTP/1.1\r\nHost: other.test"), "400"),
            (format!("GET http://{at}/ HTTP/1.1\r\nHost: {at}\r\nHost: other.test"), "400"),
            (format!("GET http://other.test/ HTTP/1.1\r\nHost: {at}"), "403"),
            (format!("GET http://{at}@other.test/ HTTP/1.1"), "400"),
            (format!("GET / HTTP/1.1\r\nHost: {at}"), "400"),
            (format!("PUT http://{at}/ HTTP/1.1\r\nContent-Length: 0\r\nTransfer-Encoding: chunked"), "400"),
            (format!("PUT http://{at}/ HTTP/1.1\r\nContent-Length: +0"), "400"),
            (format!("PUT http://{at}/ HTTP/1.1\r\nTransfer-Encoding: gzip, chunked"), "501"),
            (format!("GET ftp://{at}/ HTTP/1.1"), "501"),
        ] {
            send(&format!("{request}\r\n\r\n")).shows(&format!("HTTP/1.1 {status}"));
            assert_eq!(web.requests(), [""; 0], "{request}");
        }
    });
}

#[test]
fn a_denial_names_the_host_to_the_client_each_time_and_to_the_user_once() {
    if !have_all(&[PYTHON3]) {
        return;
    }
    under_run(|f| {
        f.policy("connect \"api.test\", \"*.wild.test\"\ndeny connect \"no.wild.test\"").flags(["--status-fd", "7"]);
        let code = "for host in ['other.test', 'OTHER.test.', 'no.wild.test']:
            print(send(f'GET http://{host}:443/ HTTP/1.1\\r\\n\\r\\n'))";
        let ran = f.run_through("exec 7> ../events", ["/usr/bin/python3", "-c", &format!("{}{code}", super::PRELUDE)]);
        assert_eq!(ran.stdout.matches("403 Forbidden").count(), 3, "{ran}");
        assert_eq!(ran.stdout.matches("add `connect \"other.test:443\"`").count(), 2, "{ran}");
        ran.warns("add `connect \"other.test:443\"`")
            .warns("`deny connect \"no.wild.test\"`")
            .lacks("add `connect \"no");
        let events = std::fs::read_to_string(f.home.join("events")).unwrap();
        let events: Vec<serde_json::Value> =
            events.lines().skip(f.is_bare().into()).map(|line| serde_json::from_str(line).unwrap()).collect();
        let kinds: Vec<_> = events.iter().map(|event| event["event"].as_str().unwrap()).collect();
        assert_eq!(kinds, ["started", "warning", "warning", "exited"]);
        assert!(events[1]["host"] == "other.test" && events[1]["port"] == 443 && events[2]["statement"].is_null());
        assert_eq!(events[1]["statement"], "connect \"other.test:443\"");

        let flood =
            python(f.flags([""; 0]), "for n in range(300): tunnel(f'h{n}.test:1')").warns("no more are reported");
        assert_eq!(flood.stderr.lines().count(), 101);
    });
}

#[test]
fn the_warning_comes_while_the_command_still_runs() {
    if !have_all(&[Program("curl")]) {
        return;
    }
    under_run(|f| {
        let script = "curl -s http://other.test/ >/dev/null; until [ -s log ]; do sleep 0.01; done; cat log";
        f.policy("connect \"api.test\"\nread \".\"\nlimit time \"1m\"");
        f.run_through("exec 2> log", ["sh", "-c", script])
            .succeeds()
            .shows("sbxc: warning: a connection to `other.test:80`");
    });
}
