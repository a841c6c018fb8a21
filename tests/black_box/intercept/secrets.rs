//! Where the proxy puts a secret's value, and where it does not.

use super::{ALL, TOKEN, WITH_SECRET, dummy, with_api, with_proxy};
use crate::servers::Web;
use crate::support::{Launcher, PYTHON3, Ran, Requirement, lab, require, under_run};

const CURL: &str = "curl -sS -H \"Authorization: Bearer $TOKEN\"";

#[test]
fn the_value_goes_to_its_host_and_the_dummy_to_any_other() {
    with_api(ALL, &[], |f, site| {
        let dummy = dummy(f.policy(WITH_SECRET));
        let ran = f.run(&format!("{CURL} https://api.test/a https://other.test/b")).prints("ok\nok");
        assert_eq!(ran.stderr, "");
        assert_eq!(
            site.requests(),
            [format!("GET api.test/a Bearer {TOKEN}"), format!("GET other.test/b Bearer {dummy}")]
        );
        // Only the host with the secret is intercepted.
        f.run("for host in api other; do curl -v https://$host.test 2>&1 | grep -o 'issuer: CN=[a-z]*'; done")
            .prints("issuer: CN=sbxc\nissuer: CN=authority");
    });
}

#[test]
fn it_is_swapped_in_basic_authentication_and_not_in_a_body_or_a_query() {
    with_proxy(|f, site| {
        let dummy = dummy(f.policy(WITH_SECRET));
        f.run(
            "curl -sSu me:$TOKEN https://api.test/a; curl -sSu $TOKEN: https://api.test/b; curl -sS https://api.test/c
             curl -sS -d $TOKEN https://api.test/$TOKEN?$TOKEN",
        )
        .succeeds();
        let expected = [
            format!("GET api.test/a me:{TOKEN}"),
            format!("GET api.test/b {TOKEN}:"),
            "GET api.test/c".into(),
            format!("POST api.test/{dummy}?{dummy}  {dummy}"),
        ];
        assert_eq!(site.requests(), expected);
    });
}

#[test]
fn an_answer_that_echoes_the_value_holds_the_dummy() {
    with_proxy(|f, _| {
        let bearer = format!("Bearer {}", dummy(f.policy(WITH_SECRET)));
        let echo = |how: &str| format!("{CURL} https://api.test/echo?{how}");
        f.host(&echo("plain --cacert ~/certificates/site.pem")).shows("SECRET");
        for how in ["plain", "split", "plain --compressed", "plain --http1.0"] {
            f.run(&echo(how)).prints(&bearer);
        }
        f.run(&echo("field -i")).shows(&format!("X-Echo: {bearer}")).shows("Set-Cookie");
        for how in ["url", "json", "upper | sed s/BEARER/Bearer/", "agent -A \"Bearer $TOKEN\"", "base64 | base64 -d"] {
            f.run(&echo(how)).succeeds().shows("Bearer").lacks("SECRET").lacks("abcdefghij");
        }
        f.run("curl -sSu me:$TOKEN https://api.test/echo?plain | cut -c7- | base64 -d")
            .prints(&bearer.replace("Bearer ", "me:"));
        f.run(&echo("gzip --compressed -i")).shows("502").warns("compressed").lacks("SECRET");
        f.run(&format!("{CURL} -X TRACE https://api.test")).warns("would be the request itself");
    });
}

#[test]
fn neither_a_redirect_nor_another_name_takes_the_value_elsewhere() {
    with_proxy(|f, site| {
        let dummy =
            dummy(f.policy(&format!("{WITH_SECRET}\nconnect \"api.test:80\"\nsecret TOKEN for \"api.test:80\"")));
        f.run(&format!("{CURL} --location-trusted https://api.test/redirect")).prints("ok");
        assert_eq!(site.requests()[1], format!("GET other.test/landed Bearer {dummy}"));
        for (how, reason) in [
            ("-H 'Host: other.test' https://api.test", "names another host"),
            ("--request-target https://other.test/ https://api.test", "names another host"),
            ("-H 'X-Forwarded-Host: other.test' https://api.test", "`X-Forwarded-Host`"),
            ("-k --connect-to ::api.test: https://other.test", "asked in TLS for `other.test`"),
            ("http://api.test", "not in TLS"),
        ] {
            f.run(&format!("{CURL} -w '%{{http_code}}' {how}")).shows("403").shows("profile.sbx:").warns(reason);
        }
        assert_eq!(site.requests(), [""; 0]);
        f.run(&format!("{CURL} -H 'Host: api.test' https://other.test")).prints("ok");
        assert_eq!(site.requests(), [format!("GET api.test/ Bearer {dummy}")]);
    });
}

#[test]
fn only_refuses_every_other_credential() {
    with_proxy(|f, site| {
        let others =
            ["-H 'Authorization: Bearer theirs'", "-u them:theirs", "-b a=b", "-H 'X-Api-Key: k'", "-Gd key=k"];
        let script = others.map(|how| format!("curl -sS {how} https://api.test/a")).join("\n");
        f.policy(WITH_SECRET).run(&script).prints(&["ok"; 5].join("\n"));
        site.requests();
        let refused = f.policy(&format!("{WITH_SECRET} only")).run(&script).lacks("theirs");
        assert_eq!(refused.stdout.matches("carries another credential").count(), 5, "{refused}");
        assert_eq!(site.requests(), [""; 0]);
        f.run(&format!("{CURL} https://api.test; curl -sS https://api.test; curl -sSu a:b https://other.test"))
            .prints("ok\nok\nok");
        f.run(&format!("{CURL} -i https://api.test/echo?field")).shows("X-Echo").lacks("Set-Cookie");
        // It holds also on a day when the source is missing.
        f.env("TOKEN", "").run("curl -sSu them:theirs https://api.test").warns("another credential");
    });
}

#[test]
fn streams_websockets_and_large_bodies_are_relayed_as_they_come() {
    with_api(&[Launcher::Native], &["node"], |f, _| {
        let dummy = dummy(f.policy(WITH_SECRET));
        // The server sends the second event only once the first has arrived.
        f.run("curl -sSN https://api.test/events | { read first; curl -sS https://api.test/continue; cat; }")
            .shows("second");
        let script =
            "const socket = new WebSocket('wss://api.test/socket', { headers: { 'X-Api-Key': process.env.TOKEN } });
            let left = 2; socket.onopen = () => socket.send('a');
            socket.onmessage = ({ data }) => { console.log(data); --left ? socket.send('b') : socket.close() }";
        f.run_through("", [&format!("{}/node/bin/node", crate::support::TOOLS), "-e", script])
            .prints(&format!("{dummy}\n{dummy}"));

        let direct =
            f.host("curl -s --cacert ~/certificates/site.pem https://api.test/large | sha256sum | cut -c-64").stdout;
        for upload in ["--data-binary @-", "-T -"] {
            f.run(&format!("curl -sS https://api.test/large | curl -sS {upload} https://api.test/digest"))
                .prints(direct.trim());
        }
    });
}

#[test]
fn a_connection_is_kept_until_the_server_leaves() {
    with_proxy(|f, _| {
        f.policy(&format!("{WITH_SECRET}\nconnect \"api.test:80\""));
        for site in ["https://api.test", "http://api.test"] {
            let ran = f.run(&format!("curl -sS {site}/port {site}/port {site}/leave {site}/port")).succeeds();
            let lines: Vec<_> = ran.stdout.lines().collect();
            assert!(lines[0] == lines[1] && lines[2] == "ok" && lines[3] != lines[0], "{ran}");
        }
    });
}

#[test]
fn a_server_is_verified_as_the_client_would_have() {
    with_proxy(|f, site| {
        f.policy("use \"std/certificates\"\nconnect \"wrong.test\", \"api.test\"\nsecret TOKEN for \"wrong.test\", \"api.test\"");
        f.run(&format!("{CURL} -k https://wrong.test")).shows("not valid for name").warns("handshake with the server");
        let authority = f.home.join("certificates/site.pem");
        for name in crate::site::ROOT_VARIABLES {
            f.env(name, "");
        }
        f.run(&format!("{CURL} https://api.test")).shows("UnknownIssuer");
        assert_eq!(site.requests(), [""; 0]);
        f.env("CURL_CA_BUNDLE", authority).run(&format!("{CURL} https://api.test")).prints("ok");
    });
}

#[test]
fn an_upstream_proxy_is_followed_and_sees_no_value() {
    with_proxy(|f, site| {
        let asked = std::sync::Arc::new(std::sync::Mutex::new(Vec::new()));
        let seen = std::sync::Arc::clone(&asked);
        let port = crate::servers::serve("127.0.0.1:0", move |mut client| {
            let head = crate::servers::head(&mut std::io::BufReader::with_capacity(1, &client));
            seen.lock().unwrap().extend(head);
            let mut server = std::net::TcpStream::connect((lab::PUBLIC, 443)).unwrap();
            std::io::Write::write_all(&mut client, b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
            let (mut from, mut to) = (server.try_clone().unwrap(), client.try_clone().unwrap());
            std::thread::spawn(move || std::io::copy(&mut from, &mut to));
            drop(std::io::copy(&mut client, &mut server));
        });
        f.env("https_proxy", format!("127.0.0.1:{port}"))
            .policy(WITH_SECRET)
            .run(&format!("{CURL} https://api.test"))
            .prints("ok");
        assert_eq!(*asked.lock().unwrap(), ["CONNECT api.test:443 HTTP/1.1\r\nHost: api.test:443\r\n\r\n"]);
        assert_eq!(site.requests(), [format!("GET api.test/ Bearer {TOKEN}")]);
    });
}

#[test]
fn a_port_of_localhost_is_intercepted_in_plain_http() {
    under_run(|f| {
        require(&[Requirement::Program("curl")]);
        let web = Web::at("127.0.0.1:0");
        let at = format!("localhost:{}", web.port);
        f.env("TOKEN", TOKEN).policy(&format!("request GET \"{at}/open\"\nsecret TOKEN for \"{at}\""));
        let script = format!(
            "{CURL} {at}/open; {CURL} --noproxy '' {at}/open; {CURL} -o /dev/null -w '%{{http_code}}' {at}/closed"
        );
        f.run(&script).prints("hello\nhello\n403").warns("/closed");
        let requests = web.requests();
        assert!(requests.len() == 2 && requests.iter().all(|request| request.contains(TOKEN)), "{requests:?}");
    });
}

#[test]
fn on_the_host_s_loopback_no_other_program_can_use_the_secret() {
    with_api(&[Launcher::Landlock], &[], |f, site| {
        require(&[PYTHON3, Requirement::Landlock(4)]);
        f.policy(&format!("{WITH_SECRET}\nwrite \".\""));
        for has_broker in [true, false] {
            f.offers_broker = has_broker;
            let bearer = format!("Authorization: Bearer {}", dummy(f.flags(["--allow-unenforced"])));
            let mut run =
                f.start(&format!("echo ${{HTTPS_PROXY##*[/@]}} > proxy; read go; {CURL} https://api.test/inside"));
            run.resume();
            let proxy = || std::fs::read_to_string(f.project.join("proxy")).unwrap_or_default();
            crate::support::eventually("the command names its proxy", || proxy().ends_with('\n'));
            let outside = Ran::of(f.program("curl").args([
                "-sSk",
                "-x",
                proxy().trim(),
                "-H",
                &bearer,
                "https://api.test/outside",
            ]));
            assert!(!outside.status.success(), "{outside}");
            run.finish().prints("ok");
            assert_eq!(site.requests(), [format!("GET api.test/inside Bearer {TOKEN}")]);
            f.host("rm proxy");
        }
    });
}
