//! A launcher that sits behind a proxy of its own.

use std::io::{BufReader, Read as _, Write as _};
use std::sync::{Arc, Mutex};

use super::python;
use crate::servers::{Web, head, serve};
use crate::support::Requirement::Program;
use crate::support::lab::in_lab;
use crate::support::{PYTHON3, have_all, under_run};

/// `user:SECRET@1`.
const LOGIN: &str = "Proxy-Authorization: Basic dXNlcjpTRUNSRVRAMQ==\r\n";

#[test]
fn an_http_proxy_gets_the_login_and_the_sandbox_does_not() {
    if !have_all(&[PYTHON3, Program("curl")]) {
        return;
    }
    in_lab(&["near.test", "127.0.0.1 loop.test"], || {
        let (near, seen) = (Web::at("[::]:443"), Arc::<Mutex<Vec<String>>>::default());
        let log = Arc::clone(&seen);
        let port = serve("127.0.0.1:0", move |mut client| {
            let request = head(&mut BufReader::new(&client)).unwrap();
            if request.contains("/broken") {
                return drop(
                    client.write_all(format!("HTTP/1.1 503 No\r\nRetry-After: 1\r\n\r\n{request}").as_bytes()),
                );
            }
            let status = if request.contains(LOGIN) { "200 OK" } else { "407 Who" };
            log.lock().unwrap().push(request);
            drop(client.write_all(format!("HTTP/1.1 {status}\r\n\r\nupstream").as_bytes()));
        });
        let seen = || std::mem::take(&mut *seen.lock().unwrap());
        under_run(|f| {
            let url = format!("http://user:SECRET%401@127.0.0.1:{port}/");
            f.env("HTTPS_PROXY", &url).env("http_proxy", &url).env("ALL_PROXY", &url).env("NO_PROXY", "x, near.test");
            f.env("npm_config_proxy", &url);
            f.policy("connect \"*.test\", \"far.test:80\"\nenv keep \"*\"");
            f.run("env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline").shows("HTTPS_PROXY=").lacks("SECRET");

            python(f, "print(rest(tunnel('FAR.test.:443')[1]).decode())").prints("upstream").lacks("note");
            assert_eq!(seen(), [format!("CONNECT far.test:443 HTTP/1.1\r\nHost: far.test:443\r\n{LOGIN}\r\n")]);
            f.run("curl -s -U other:one http://far.test/a").prints("upstream");
            let [plain] = &seen()[..] else { panic!("not one request") };
            assert!(plain.starts_with("GET http://far.test:80/a HTTP/1.1") && plain.matches("Proxy-").count() == 1);

            f.run("curl -si http://far.test/broken").succeeds().shows("503").shows("Retry-After").lacks("Basic");
            f.run("curl -s -X TRACE http://far.test/").shows("TRACE does not go");
            python(f, "print(*(tunnel(to)[0] for to in ['other.example:443', 'loop.test:443']))").prints("403 403");
            f.run("curl -sp http://near.test:443/").prints("hello");
            assert_eq!((seen().len(), near.requests().len()), (0, 1));

            f.env("HTTPS_PROXY", format!("user:SECRET@localhost:{port}"));
            python(f, "print(send('CONNECT far.test:443 HTTP/1.1\\r\\n\\r\\n'))").shows("answered 407").lacks("SECRET");
            seen();
            f.policy("connect \"*\"").run("true").succeeds().says("sbxc: note: the proxy that `HTTPS_PROXY` names");
        });
    });
}

#[test]
fn a_socks_proxy_is_given_the_name_and_the_login() {
    in_lab(&[], || {
        let port = serve("127.0.0.1:0", |mut client| {
            let steps: [(&[u8], &[u8]); 3] = [
                (b"\x05\x02\x00\x02", b"\x05\x02"),
                (b"\x01\x04user\x06SECRET", b"\x01\x00"),
                (b"\x05\x01\x00\x03\x08far.test\x01\xbb", b"\x05\x00\x00\x03\x01x\x00\x00upstream"),
            ];
            for (expected, reply) in steps {
                let mut received = vec![0; expected.len()];
                client.read_exact(&mut received).unwrap();
                assert_eq!(received, expected);
                client.write_all(reply).unwrap();
            }
        });
        under_run(|f| {
            f.env("all_proxy", format!("socks5h://user:SECRET@127.0.0.1:{port}")).policy("connect \"far.test\"");
            python(f, "print(rest(tunnel('far.test:443')[1]).decode())").prints("upstream");
        });
    });
}

#[test]
fn a_proxy_that_cannot_be_followed_refuses_only_the_runs_that_need_it() {
    under_run(|f| {
        f.env("HTTPS_PROXY", "https://user:SECRET@proxy.test");
        f.policy("connect \"api.test\"").run("echo ran").is_refused("`HTTPS_PROXY` cannot be followed").lacks("SECRET");
        f.policy("connect \"localhost:1\"").run("echo ran").prints("ran");
    });
}
