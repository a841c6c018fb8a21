//! Real clients, unchanged, against a TLS server. Package managers and ssh are with the profiles.

use std::process::Stdio;

use crate::servers::Daemon;
use crate::support::Requirement::{Program, Tool};
use crate::support::lab::in_lab;
use crate::support::{Fixture, GIT, PYTHON3, fixture, have, have_all, under_run};

/// New enough for `fetch` to follow `NODE_USE_ENV_PROXY`.
const NODE: &str = "/opt/sbxc-ci/node/bin/node";

const SERVER: &str = "
import http.server as web, ssl, threading
plain, secure = (web.ThreadingHTTPServer(('', port), web.SimpleHTTPRequestHandler) for port in (80, 443))
context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain('cert.pem', '../key.pem')
secure.socket = context.wrap_socket(secure.socket, server_side=True)
threading.Thread(target=plain.serve_forever).start()
print('listening', flush=True)
secure.serve_forever()";

/// `api.test` is listed and `other.test` is not. Both serve `/page` and `/repo.git`, with and without TLS.
fn with_site(test: impl Fn(&mut Fixture) + Sync) {
    if !have_all(&[GIT, PYTHON3, Program("openssl")]) {
        return;
    }
    in_lab(&["api.test", "other.test"], || {
        let mut site = fixture();
        site.repository().host(
            "git clone -q --bare . repo.git; git -C repo.git update-server-info; echo hello > page
             openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout ../key.pem -out cert.pem \
               -subj /CN=test -addext subjectAltName=DNS:api.test,DNS:other.test",
        );
        let mut server = std::process::Command::new("/usr/bin/python3");
        let _server = Daemon::start(server.args(["-c", SERVER]).current_dir(&site.project).stderr(Stdio::null()));
        under_run(|f| {
            let certificate = f.write("cert.pem", std::fs::read(site.project.join("cert.pem")).unwrap());
            for name in ["SSL_CERT_FILE", "GIT_SSL_CAINFO", "NODE_EXTRA_CA_CERTS"] {
                f.env(name, &certificate);
            }
            test(f.policy("connect \"api.test\", \"api.test:80\"\nwrite \".\"\nenv keep \"*_CA*\"\nread \"/etc\""));
        });
    });
}

/// The command prints `expected` for the listed host, and is refused the other.
#[track_caller]
fn assert_works(f: &Fixture, command: &str, expected: &str) {
    f.run(command).prints(expected).lacks("sbxc:");
    f.run(&command.replace("api.test", "other.test")).lacks(expected).warns("add `connect \"other.test:");
}

#[test]
fn curl_git_and_python() {
    if !have("curl") {
        return;
    }
    with_site(|f| {
        assert_works(f, "curl -sSf https://api.test/page", "hello");
        assert_works(f, "curl -sSf http://api.test/page http://api.test/page | uniq -c | tr -d ' '", "2hello");
        assert_works(f, "curl -sSf -x socks5h://${ALL_PROXY#*//} https://api.test/page", "hello");
        assert_works(
            f,
            "rm -rf repo; git clone -q https://api.test/repo.git && wc -c < repo/tracked | sed s/^/size/",
            "size4",
        );
        for scheme in ["http", "https"] {
            let code =
                format!("import urllib.request as r; print(r.urlopen('{scheme}://api.test/page').read().decode())");
            assert_works(f, &format!("/usr/bin/python3 -c \"{code}\""), "hello");
        }
    });
}

#[test]
fn node_s_fetch() {
    if !have_all(&[Tool("node")]) {
        return;
    }
    with_site(|f| {
        let code = "for (const s of ['http', 'https']) console.log((await (await fetch(s + '://api.test/page')).text()).trim())";
        assert_works(f, &format!("{NODE} --no-warnings --input-type=module -e \"{code}\""), "hello\nhello");
    });
}

#[test]
fn a_jvm_which_also_keeps_its_own_options() {
    if !have("javac") {
        return;
    }
    let source = "class Get { public static void main(String[] url) throws Exception {
        System.out.print(System.getProperty(\"own\")); new java.net.URL(url[0]).openStream().transferTo(System.out); } }";
    let compiler = fixture();
    compiler.write("Get.java", source);
    compiler.host("javac Get.java");
    with_site(|f| {
        f.write("Get.class", std::fs::read(compiler.project.join("Get.class")).unwrap());
        f.host("keytool -importcert -noprompt -file cert.pem -keystore trust -storepass public");
        let trust = "-Djavax.net.ssl.trustStore=trust -Djavax.net.ssl.trustStorePassword=public";
        f.flags(["--env", "JAVA_TOOL_OPTIONS=-Down=mine:"]);
        assert_works(f, &format!("java {trust} Get https://api.test/page"), "mine:hello");
        f.run("java Get http://api.test/page").prints("mine:hello");
    });
}
