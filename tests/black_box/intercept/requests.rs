//! What passes under `request` and `deny request`, and that `explain` and `sbxc test` agree.

use super::{ALL, with_api, with_proxy};
use crate::support::{Fixture, Launcher};

const RULES: &str = r#"use "std/certificates"
request GET, HEAD "api.test/repos/acme/**", "api.test/@acme/*"
connect "other.test"
deny request POST "other.test/**/git-receive-pack"
deny request DELETE "*/projects/*"
expect can request GET "api.test/repos/acme/app"
expect cannot request POST "other.test/acme/app/git-receive-pack"
"#;

/// The status of each `METHOD host/path`, sent as it is written.
fn statuses(f: &Fixture, requests: &[&str]) -> Vec<String> {
    let send = |request: &&str| {
        let (method, url) = request.split_once(' ').unwrap();
        let (host, path) = url.split_at(url.find('/').unwrap());
        format!("curl -s -o /dev/null -w '%{{http_code}} ' -X {method} --request-target '{path}' https://{host}\n")
    };
    f.run(&requests.iter().map(send).collect::<String>()).stdout.split_whitespace().map(Into::into).collect()
}

#[test]
fn a_refusal_is_a_403_and_a_warning_that_name_the_line() {
    with_api(ALL, &[], |f, site| {
        f.policy(RULES).run("curl -sS https://api.test/repos/acme/app?page=2").prints("ok");
        f.run("curl -sSi -d x https://api.test/repos/acme/app?key=1")
            .shows("403 Forbidden")
            .shows("profile.sbx:4")
            .warns("profile.sbx:4); to allow it, add `request POST \"api.test:443/repos/acme/app\"`")
            .lacks("key=1");
        f.run("curl -sS -d x https://other.test/b/git-receive-pack").shows("profile.sbx:6").warns("deny request POST");
        let expected = f.run("curl -sS -d x https://other.test/acme/app/git-receive-pack").shows("was refused");
        assert_eq!(expected.stderr, "");
        assert_eq!(site.requests(), ["GET api.test/repos/acme/app?page=2"]);
        f.ask("test", &["--target", f.target()])
            .succeeds()
            .shows("ok     cannot request POST")
            .shows("ok     can request GET");
        assert_eq!(site.requests(), [""; 0]);
    });
}

#[test]
fn the_proxy_and_explain_judge_each_request_alike() {
    let passed = [
        "GET api.test/repos/acme",
        "GET api.test/repos/%61cme/a/b/?next=/../x",
        "GET api.test/@acme%2fapp",
        "POST other.test/acme/git-upload-pack",
        "GET other.test/a/git-receive-pack",
        "DELETE other.test/projects/a/b",
        "GET other.test/a//b;c",
    ];
    let refused = [
        "GET api.test/repos/acmes",
        "GET api.test/repos/ACME/app",
        "PUT api.test/repos/acme/app",
        "GET api.test/repos%2Facme/app",
        "GET api.test/repos/acme/../other",
        "GET api.test/repos/acme/%2e%2e/other",
        "GET api.test/repos/acme/%252e%252e/other",
        "GET api.test/repos/acme/..;/other",
        "GET api.test/repos/acme/..%5cother",
        "POST other.test/git-receive-pack",
        "POST other.test/a/GIT-receive-pack/",
        "POST other.test/a/git-receive-pac%6b?x",
        "POST other.test/a//git-receive-pack",
        "POST other.test/a/git-receive-pack;x",
        "POST other.test/a/git-receive-pack%3f",
        "post other.test/a/git-receive-pack",
        "DELETE other.test/projects/a%2Fb",
    ];
    with_proxy(|f, site| {
        assert_eq!(statuses(f.policy(RULES), &refused), ["403"; 17]);
        assert_eq!(site.requests(), [""; 0]);
        assert_eq!(statuses(f, &passed), ["200"; 7]);
        for request in passed.iter().chain(&refused) {
            assert_eq!(
                f.ask("explain", &["--request", request]).status.success(),
                passed.contains(request),
                "{request}"
            );
        }
    });
}

#[test]
fn no_field_upgrade_or_second_request_gets_past_the_rules() {
    with_proxy(|f, site| {
        f.policy(RULES);
        for field in ["X-HTTP-Method-Override: POST", "x_method_override: POST", "X-Original-URL: /a/git-receive-pack"]
        {
            f.run(&format!("curl -sS -H '{field}' https://other.test/a")).warns("otherwise than the rule");
        }
        f.run("curl -sS -d x https://other.test/projects/a?_method=DELETE").warns("`_method`");
        f.run("curl -sS -X CONNECT --request-target other.test:443 https://other.test").shows("through a tunnel");
        assert_eq!(site.requests(), [""; 0]);
        let send = |text: &str| {
            let client = "openssl s_client -quiet -proxy ${HTTPS_PROXY#http://} -connect other.test:443 2> /dev/null";
            f.run(&format!("printf '{text}' | {client} | grep -ao 'HTTP/1.1 [0-9]*' | xargs")).stdout
        };
        let push = "POST /a/git-receive-pack HTTP/1.1\\r\\n\\r\\n";
        assert_eq!(
            send(&format!("GET /a HTTP/1.1\\r\\nUpgrade: h2c\\r\\n\\r\\n{push}")),
            "HTTP/1.1 200 HTTP/1.1 403\n"
        );
        assert_eq!(
            send(&format!("GET /b HTTP/1.1\\r\\nUpgrade: websocket\\r\\n\\r\\n{push}")),
            "HTTP/1.1 200 HTTP/1.1 403\n"
        );
        assert_eq!(site.requests(), ["GET other.test:443/a", "GET other.test:443/b"]);
        // This server does not read a body that is sent to `/careless`.
        let hidden =
            format!("POST /careless HTTP/1.1\\r\\nContent-Length: 37\\r\\n\\r\\n{push}GET /c HTTP/1.0\\r\\n\\r\\n");
        assert_eq!(send(&hidden), "HTTP/1.1 200\n");
        assert_eq!(site.requests(), ["POST other.test:443/careless"]);
        for (request, status) in [
            ("POST /a HTTP/1.1\\r\\nContent-Length: 1\\r\\nTransfer-Encoding: chunked\\r\\n\\r\\n", 400),
            ("POST /a HTTP/1.1\\r\\nTransfer-Encoding: chunked\\r\\n\\r\\nzz\\r\\n", 400),
            ("GET /a HTTP/1.1\\r\\nX: %070000d\\r\\n\\r\\n", 431),
            ("PRI * HTTP/2.0\\r\\n\\r\\n", 403),
        ] {
            assert_eq!(send(request), format!("HTTP/1.1 {status}\n"), "{request}");
        }
    });
}

#[test]
fn a_client_that_knows_no_proxy_is_judged_too() {
    with_api(&[Launcher::Native, Launcher::Bwrap], &[], |f, site| {
        f.policy(&format!("{RULES}secret TOKEN for \"api.test\""));
        f.run("curl -sS --noproxy '*' -u $TOKEN: https://api.test/repos/acme https://api.test/admin")
            .shows("ok\n")
            .warns("/admin");
        assert_eq!(site.requests(), [format!("GET api.test/repos/acme {}:", super::TOKEN)]);
    });
}

#[test]
fn a_refusal_is_an_event_with_its_fields() {
    with_proxy(|f, _| {
        let ran = f
            .policy(RULES)
            .flags(["--status-fd", "3"])
            .run_through("exec 3>&1", ["curl", "-so", "/dev/null", "https://api.test/a"]);
        let event: serde_json::Value = serde_json::from_str(ran.stdout.lines().nth(1).unwrap()).unwrap();
        let fields = ["host", "port", "method", "path", "statement"].map(|name| event[name].to_string());
        assert_eq!(fields.join(" "), r#""api.test" 443 "GET" "/a" "request GET \"api.test:443/a\"""#);
        assert_eq!(event["source"]["line"], 4);
    });
}

#[test]
fn a_cap_on_requests_alone_needs_no_proxy() {
    crate::support::under_run(|f| {
        drop(f.policy("deny request PUT \"api.test/**\"").run("echo ${SSL_CERT_FILE-none}").prints("none"))
    });
}
