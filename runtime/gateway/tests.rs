//! The address guards against a made-up resolver, with nothing dialled; the parsers against noise;
//! and the time limits, which are shorter here.

use std::io::{self, Read as _, Write as _};
use std::net::{IpAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed};
use sbxc_compiler::diagnostic::Report;
use sbxc_compiler::host::{Facts, Host as _};
use sbxc_compiler::load::Entry;
use sbxc_compiler::network::Destination;

use super::http::{self, Origin, ProxyRequest};
use super::reader::Parsed;
use super::resolver::DnsResolver;
use super::route::{ProxyError, ProxyRoute};
use super::upstream::RequestKind;
use super::{Ports, Router, dns, reader, socks, websocket};
use crate::event::EventQueue;
use crate::host::{Machine, OS};

/// Gives its answers in turn, and records the questions.
#[derive(Clone, Default)]
struct Names(Arc<Mutex<(Vec<&'static str>, Vec<String>)>>);

impl DnsResolver for Names {
    fn resolve(&self, name: &str) -> io::Result<Vec<IpAddr>> {
        let (answers, questions) = &mut *self.0.lock().unwrap();
        questions.push(name.into());
        Ok(answers.remove(0).split(' ').map(|address| address.parse().unwrap()).collect())
    }

    fn own_addresses(&self) -> io::Result<Vec<IpAddr>> {
        Ok(vec!["11.0.0.9".parse().unwrap()])
    }
}

fn router(profile: &str, variables: &[(&str, &str)], answers: &[&'static str]) -> (Router, Names) {
    let (machine, entry) = (Machine::new(OS).unwrap(), Entry::Text { name: "test".into(), bytes: profile.into() });
    let request = crate::request::CompileRequest::new(entry, Default::default());
    let policy = request.compile(&machine, &machine, &mut Report::default()).unwrap();
    let variables = variables.iter().map(|(name, value)| ((*name).into(), (*value).into())).collect();
    let facts = Facts { variables, ..machine.facts().clone() };
    let mut router = Router::new(&policy.network, &facts, EventQueue::default().sender(), false).unwrap();
    let names = Names(Arc::new(Mutex::new((answers.into(), Vec::new()))));
    router.resolver = Box::new(names.clone());
    (router, names)
}

/// The addresses that would be dialled, `upstream`, or the reason for the refusal.
fn outcome(router: &Router, to: &str) -> String {
    let destination = Destination::parse(to, Some(443)).unwrap();
    match router.admit(&destination).and_then(|scope| router.route(&destination, scope, RequestKind::Tunnel)) {
        Ok(ProxyRoute::Direct(addresses)) => {
            addresses.iter().map(|it| it.ip().to_string()).collect::<Vec<_>>().join(" ")
        }
        Ok(ProxyRoute::Through(_)) => "upstream".into(),
        Err(ProxyError::Denied(why)) => why,
        other => format!("{other:?}"),
    }
}

#[test]
fn a_listed_name_may_be_private_but_never_loopback_link_local_or_metadata() {
    for answer in ["127.0.0.1", "::1", "::ffff:127.0.0.1", "169.254.169.254", "fe80::1", "fd00:ec2::254", "0.0.0.0"] {
        assert!(outcome(&router("connect \"a.test\"", &[], &[answer]).0, "a.test").contains("link-local"), "{answer}");
    }
    for answer in ["10.0.0.1", "fd12::1", "11.0.0.1", "11.0.0.9"] {
        assert_eq!(outcome(&router("connect \"a.test\"", &[], &[answer]).0, "a.test"), answer);
    }
}

#[test]
fn a_star_leads_to_neither_a_private_network_nor_this_machine() {
    for answer in ["10.0.0.1", "fd12::1", "64:ff9b::a00:1", "11.0.0.9", "::ffff:11.0.0.9"] {
        let refusal = outcome(&router("connect \"*\"", &[], &[answer]).0, "a.test");
        assert!(refusal.contains("public addresses only") && !refusal.contains(answer), "{refusal}");
    }
    let (router, _) = router("connect \"*\"", &[], &["11.0.0.1"]);
    assert_eq!([outcome(&router, "a.test"), outcome(&router, "[::ffff:b00:2]")], ["11.0.0.1", "11.0.0.2"]);
    assert!(
        outcome(&router, "169.254.169.254").contains("link-local") && outcome(&router, "11.0.0.9").contains("refused")
    );
}

#[test]
fn a_name_is_resolved_once_and_only_if_the_rules_allow_it() {
    let answers = ["127.0.0.1 11.0.0.1 169.254.169.254 11.0.0.2 11.0.0.3", "127.0.0.1"];
    let (router, names) = router("connect \"*.a.test\"\ndeny connect \"no.a.test\", \"11.0.0.2\"", &[], &answers);
    assert!(outcome(&router, "secret.b.test").contains("refused") && outcome(&router, "no.a.test").contains("refused"));
    assert_eq!(outcome(&router, "X.a.test."), "11.0.0.1 11.0.0.3");
    assert_eq!(names.0.lock().unwrap().1, ["x.a.test."]);
    assert!(outcome(&router, "x.a.test").contains("refused"));
}

#[test]
fn only_a_name_that_the_profile_spells_out_is_tried_under_search_domains() {
    let (router, names) = router("connect \"*\", \"wiki\"", &[], &["11.0.0.1"; 2]);
    assert_eq!([outcome(&router, "wiki"), outcome(&router, "secret")], ["11.0.0.1"; 2]);
    assert!(outcome(&router, "a.localhost").contains("loopback"));
    assert_eq!(names.0.lock().unwrap().1, ["wiki", "secret."]);
}

#[test]
fn an_upstream_proxy_gets_a_name_only_if_every_known_address_passes() {
    let answers = ["11.0.0.1", "11.0.0.1 169.254.169.254"];
    let (router, _) = router("connect \"a.test\", \"localhost\"", &[("HTTPS_PROXY", "proxy.test:3128")], &answers);
    assert_eq!([outcome(&router, "a.test"), outcome(&router, "localhost")], ["upstream", "127.0.0.1 ::1"]);
    assert!(outcome(&router, "a.test").contains("refused"));
}

#[test]
fn a_star_does_not_let_other_requests_follow_a_listed_one_to_a_private_address() {
    let (router, _) = router("connect \"*\"\nrequest GET \"a.test/open\"", &[], &["10.0.0.1"; 2]);
    let is_routed = |path: &str| {
        let head = format!("GET https://a.test{path} HTTP/1.1\r\n\r\n");
        let Ok(Some((ProxyRequest::Http(mut request), _))) = http::request(head.as_bytes(), None) else { panic!() };
        let scope = router.inspect(&mut request).unwrap().scope;
        router.route(&request.origin.destination, scope, RequestKind::Tunnel).is_ok()
    };
    assert_eq!([is_routed("/open"), is_routed("/other")], [true, false]);
}

#[test]
fn a_stalled_or_foreign_client_of_an_intercepted_host_is_turned_away() {
    let (mut router, names) = router("request GET \"a.test/**\"", &[], &[]);
    router.authority = Some(super::Authority::new(&router.network.intercepted_over_tls()).unwrap());
    let mut ports = Ports::new(router);
    let port = ports.proxy_on_host().unwrap();
    let _gateway = ports.serve(false).unwrap();
    let cases: [(&[u8], &str); 5] = [
        (b"", ""),
        (b"\x16\x03\x01\x01", ""),
        (b"\x16junk, and more", ""),
        (b"GET /a HTT", "408"),
        (b"SSH-2.0-x\r\n", "403"),
    ];
    let clients = cases.map(|(bytes, status)| {
        let mut client = TcpStream::connect(("127.0.0.1", port)).unwrap();
        client.write_all(&[b"CONNECT a.test:443 HTTP/1.1\r\n\r\n", bytes].concat()).unwrap();
        (client, status)
    });
    for (mut client, status) in clients {
        let mut answer = Vec::new();
        // It ends, by a close or a reset.
        drop(client.read_to_end(&mut answer));
        assert!(String::from_utf8_lossy(&answer).contains(&format!("HTTP/1.1 {status}")), "{answer:?}");
    }
    assert!(names.0.lock().unwrap().1.is_empty());
}

#[test]
fn only_inside_another_sandbox_does_its_stand_in_address_pass_to_the_upstream_proxy() {
    let variables = [("HTTPS_PROXY", "127.0.0.1:1"), ("SBXC_PROXY_COMMAND", "set")];
    let under = |count| outcome(&router("connect \"a.test\"", &variables[..count], &["127.77.0.1"]).0, "a.test");
    assert!(under(1).contains("loopback") && under(2) == "upstream");
}

fn read_to_end(mut stream: &TcpStream) -> String {
    let mut text = String::new();
    stream.read_to_string(&mut text).unwrap();
    text
}

#[test]
fn a_request_has_a_time_limit_and_a_stream_has_none() {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let at = format!("localhost:{}", server.local_addr().unwrap().port());
    let mut ports = Ports::new(router(&format!("connect \"{at}\""), &[], &[]).0);
    let port = ports.proxy_on_host().unwrap();
    let gateway = ports.serve(false).unwrap();
    let send = |request: &str| {
        let mut client = TcpStream::connect(("127.0.0.1", port)).unwrap();
        client.write_all(request.as_bytes()).map(|()| client).unwrap()
    };
    let requests = [format!("CONNECT {at} HTTP/1.1\r\n\r\n"), format!("GET http://{at}/ HTTP/1.1\r\n\r\n")];
    let streams = requests.map(|request| (send(&request), server.accept().unwrap().0));
    for stalled in ["", "CONNECT local"].map(send) {
        assert!(read_to_end(&stalled).starts_with("HTTP/1.1 408"));
    }
    let mut trickle = send("GET http://a/");
    trickle.set_nodelay(true).unwrap();
    let pause = || std::thread::sleep(reader::REQUEST_TIMEOUT / 2000);
    let sent = (0..60_000).take_while(|_| trickle.write_all(b"a").inspect(|()| pause()).is_ok()).count();
    assert!(sent < 10_000, "the limit was outrun");
    for (client, mut server) in streams {
        client.shutdown(std::net::Shutdown::Write).unwrap();
        read_to_end(&server);
        server.write_all(b"HTTP/1.1 200 OK\r\n\r\nlate").unwrap();
        drop(server);
        assert!(read_to_end(&client).ends_with("late"));
    }

    let (open, _served) = (send(&format!("CONNECT {at} HTTP/1.1\r\n\r\n")), server.accept().unwrap());
    open.peek(&mut [0]).unwrap();
    drop(gateway);
    assert!(read_to_end(&open).starts_with("HTTP/1.1 200") && TcpStream::connect(("127.0.0.1", port)).is_err());
}

/// Messages that are nearly right: pieces of both protocols, with a few bytes changed.
fn noise() -> impl Strategy<Value = Vec<u8>> {
    let starts: &[&[u8]] = &[
        b"GET http://a.test/x?y#z HTTP/1.1\r\n",
        b"PUT HTTP://A.test.:80 HTTP/1.0\n",
        b"POST http://[::1]:80/@b.test HTTP/1.1\r\n",
        b"CONNECT a.test:443 HTTP/1.1\r\n",
        b"HTTP/1.1 200 OK\r\n",
        b"\x05\x01\x00\x03\x06a.test\x01\xbb",
        b"\x05\x01\x00\x01\x0a\x00\x00\x01\x00\x50",
        b"\x05\x01\x00\x04aaaabbbbccccdddd\x00\x50",
        b"1f;a=b\r\n",
        b"POST /a/%2e/b?c HTTP/1.1\r\n",
        b"GET https://a.test/ HTTP/1.1\r\n",
        b"\x81\x7e\x00\x80",
        b"ab\x01\x00\x00\x01\x00\x00\x00\x00\x00\x00\x01a\x04test\x00\x00\x01\x00\x01",
    ];
    let fields = [
        "Host: a.test\r\n",
        "host: b.test\n",
        "Content-Length: 3\r\n",
        "Transfer-Encoding: chunked\r\n",
        "Connection: host, content-length, x\r\n",
        "X: y\r\n",
        "Proxy-Authorization: z\r\n",
        "Upgrade: websocket\r\n",
        " folded\r\n",
    ];
    let byte = prop_oneof![any::<u8>(), select(b"\r\n\0 \t:@/\\.%0".as_slice())];
    let edits = prop::collection::vec((any::<prop::sample::Index>(), byte, any::<bool>()), 0..3);
    (select(starts), prop::collection::vec(select(fields.to_vec()), 0..4), edits).prop_map(|(start, fields, edits)| {
        let mut bytes = [start, fields.concat().as_bytes(), b"\r\nrest"].concat();
        for (at, byte, inserts) in edits {
            let at = at.index(bytes.len());
            bytes.splice(at..at + usize::from(!inserts), [byte]);
        }
        bytes
    })
}

/// However the bytes are split into reads, a parser takes the same ones, and no more than there are.
fn assert_steady<T>(parser: impl Fn(&[u8]) -> Parsed<T>, bytes: &[u8]) {
    let length = |bytes| parser(bytes).map(|parsed| parsed.map(|(_, length)| length));
    for end in 0..=bytes.len() {
        match length(&bytes[..end]) {
            Ok(None) => {}
            Ok(Some(taken)) => assert!(taken <= end && length(bytes) == Ok(Some(taken))),
            Err(_) => assert!(length(bytes).is_err()),
        }
    }
}

proptest! {
    // `PROPTEST_CASES` asks for a longer search.
    #![proptest_config(Config {
        cases: Config::default().cases.max(5000),
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn no_parser_panics_or_depends_on_how_bytes_arrive(bytes in noise()) {
        let tunnel = Origin { destination: Destination::parse("a.test", Some(443)).unwrap(), is_secure: true };
        assert_steady(|bytes| http::request(bytes, None), &bytes);
        assert_steady(|bytes| http::request(bytes, Some(&tunnel)), &bytes);
        assert_steady(http::body::chunk_size, &bytes);
        assert_steady(websocket::frame_head, &bytes);
        assert_steady(socks::greeting, &bytes);
        assert_steady(socks::request, &bytes);
        if let Ok(Some((response, _))) = http::response(&bytes)
            && let Ok(framing) = response.framing("GET")
        {
            let head = response.head(framing, true);
            let (again, length) = http::response(&head).unwrap().unwrap();
            prop_assert_eq!((again.framing("GET"), length), (Ok(framing), head.len()));
        }
        if let Some(question) = dns::question(&bytes) {
            prop_assert!(question.name.chars().all(|letter| letter.is_ascii_graphic()));
            prop_assert!(dns::question(&question.answer(dns::DnsAnswer::NoName)).is_none());
        }
    }

    #[test]
    fn what_is_sent_through_a_tunnel_is_one_request_for_its_host(bytes in noise()) {
        let tunnel = Origin { destination: Destination::parse("a.test", Some(443)).unwrap(), is_secure: true };
        let Ok(Some((ProxyRequest::Http(request), _))) = http::request(&bytes, Some(&tunnel)) else { return Ok(()) };
        prop_assert_eq!(&request.origin, &tunnel);
        if !request.names_other_host {
            let head = request.head(None);
            let Ok(Some((ProxyRequest::Http(again), length))) = http::request(&head, Some(&tunnel)) else { panic!() };
            prop_assert!(!again.names_other_host && length == head.len());
            prop_assert_eq!((again.target, again.fields, again.body), (request.target, request.fields, request.body));
        }
    }

    #[test]
    fn what_is_sent_on_is_one_request_for_the_host_that_was_judged(bytes in noise()) {
        if let Ok(Some((destination, _))) = socks::request(&bytes) {
            prop_assert_eq!(socks::request(&socks::connect(&destination)).unwrap().unwrap().0, destination);
        }
        let Ok(Some((ProxyRequest::Http(request), _))) = http::request(&bytes, None) else { return Ok(()) };
        let head = request.head(Some(""));
        let text = String::from_utf8_lossy(&head).to_ascii_lowercase();
        let lines: Vec<_> = text.strip_suffix("\r\n\r\n").unwrap().split("\r\n").collect();
        prop_assert!(lines.iter().all(|line| !line.is_empty() && !line.contains(['\r', '\n', '\0'])));
        let count = |name| lines.iter().filter(|line| line.starts_with(name)).count();
        prop_assert!(count("host:") == 1 && count("content-length:") + count("transfer-encoding:") <= 1);
        prop_assert_eq!(count("proxy-authorization:"), 0);
        let Ok(Some((ProxyRequest::Http(again), length))) = http::request(&head, None) else { return Err(TestCaseError::fail(text)) };
        prop_assert_eq!((again.origin.destination, again.body, length), (request.origin.destination, request.body, head.len()));
        prop_assert!(!again.names_other_host);
    }
}
