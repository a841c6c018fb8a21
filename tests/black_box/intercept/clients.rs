//! Real clients trust the run's authority, and still trust the user's own.

use super::{TOKEN, WITH_SECRET, with_api, with_proxy};
use crate::support::Requirement::Program;
use crate::support::{Fixture, GIT, Launcher, PATH, TOOLS, User, require};

const BOTH: &[Launcher] = &[Launcher::Native, Launcher::Landlock];

/// Slow programs run as one user.
fn as_ordinary_user(f: &Fixture, test: impl FnOnce()) {
    if f.user == User::Ordinary {
        test();
    }
}

#[test]
fn python_node_and_a_jvm_reach_an_intercepted_host_and_another() {
    let python = "import os, ssl, urllib.request as web
context = ssl.create_default_context()
context.verify_flags |= ssl.VERIFY_X509_STRICT # The default from Python 3.13 on.
for host in 'api', 'other':
    request = web.Request(f'https://{host}.test/', headers={'X-Api-Key': os.environ['TOKEN']})
    print(web.urlopen(request, context=context).read().decode(), end='')";
    let node = "for (const host of ['api', 'other'])
        console.log((await (await fetch(`https://${host}.test`, { headers: { 'X-Api-Key': process.env.TOKEN } })).text()).trim())";
    let java = r#"class Main { public static void main(String[] arguments) throws Exception {
        for (String host : new String[] { "api", "other" }) {
            var connection = new java.net.URL("https://" + host + ".test").openConnection();
            connection.setRequestProperty("X-Api-Key", System.getenv("TOKEN"));
            connection.getInputStream().transferTo(System.out);
        } } }"#;
    with_api(BOTH, &["node"], |f, site| {
        require(&[Program("java")]);
        f.write("Main.java", java);
        f.policy(&format!("{WITH_SECRET}\nread \".\""));
        let newer = format!("{TOOLS}/node/bin/node");
        as_ordinary_user(f, || {
            for argv in
                [["/usr/bin/python3", "-c", python], [&newer, "-e", node], ["java", "-Xshare:auto", "Main.java"]]
            {
                f.run_through("", argv).prints("ok\nok").lacks("warning");
                let requests = site.requests();
                assert!(requests[0].ends_with(TOKEN) && !requests[1].contains("SECRET"), "{requests:?}");
            }
        });
    });
}

#[test]
fn node_20_fetches_from_a_listed_host_without_a_proxy() {
    with_api(&[Launcher::Native], &["node-20"], |f, site| {
        let script = "for (const host of ['api', 'other', 'wrong'])
            await fetch(`https://${host}.test`, { headers: { 'X-Api-Key': process.env.TOKEN } })
                .then(answer => console.log(answer.status), error => console.log(error.cause.code))";
        f.policy(WITH_SECRET)
            .run_through("", [&format!("{TOOLS}/node-20/bin/node"), "--input-type=module", "-e", script])
            .prints("200\n200\nENOTFOUND")
            .warns("a lookup of `wrong.test` was refused");
        assert!(site.requests()[0].ends_with(TOKEN));
    });
}

#[test]
fn the_bundle_keeps_the_system_s_roots_and_the_authority_is_constrained_and_new() {
    with_proxy(|f, _| {
        let count = |file: &str| format!("grep -c 'BEGIN CERTIFICATE' {file}");
        let system: usize = f.host(&count("/etc/ssl/certs/ca-certificates.crt")).stdout.trim().parse().unwrap();
        f.policy(WITH_SECRET).run(&count("$SSL_CERT_FILE")).prints(&(system + 2).to_string());
        let show = "openssl x509 -in $NODE_EXTRA_CA_CERTS -noout -subject -ext nameConstraints | xargs";
        let first = f.run(show).shows("critical Permitted: DNS:api.test Excluded: IP:0.0.0.0/0.0.0.0");
        assert_ne!(first.stdout, f.run(show).stdout);
        f.run("grep -rIl PRIVATE $SSL_CERT_FILE /dev/.sbxc* /dev/shm || echo none").prints("none");
        f.policy("connect \"api.test\"").run("ls -A /dev | grep -c roots").shows("0");
    });
}

#[test]
fn a_client_with_authorities_of_its_own_gets_a_warning_that_names_the_cause() {
    with_proxy(|f, _| {
        f.policy(WITH_SECRET)
            .run("curl -sS --cacert ~/certificates/site.pem https://api.test")
            .exits(60)
            .warns("built in");
        f.run("curl -sS --cacert ~/certificates/site.pem https://other.test").prints("ok");
    });
}

#[test]
fn git_and_gh_use_a_github_token_and_no_push_stops_a_push() {
    with_api(BOTH, &["gh"], |f, site| {
        require(&[GIT]);
        f.repository().host(
            "git clone -q --bare . $ROOT/site/acme/app.git; git remote add origin https://github.com/acme/app.git
             mkdir -p ~/.config/gh; echo SECRET > ~/.config/gh/hosts.yml; git config --global credential.helper store",
        );
        f.env("GH_TOKEN", TOKEN)
            .env("PATH", format!("{TOOLS}/gh/bin:{PATH}"))
            .env("GH_NO_UPDATE_NOTIFIER", "1")
            .env("GH_TELEMETRY", "false");
        let push = "git commit -q --allow-empty -m more && git push -q origin main";
        f.bare_policy("use \"gh\"\nuse \"std/github-token\"");
        f.run(&format!("gh api user --jq .login && {push} && env"))
            .succeeds()
            .shows("tester")
            .lacks("SECRET")
            .lacks("warning");
        // Git first asks with no credential.
        assert_eq!(site.requests()[1], "GET github.com/acme/app.git/info/refs?service=git-receive-pack");
        f.run("cat ~/.config/gh/hosts.yml").is_denied();
        f.run("git push https://them:theirs@github.com/acme/app.git").exits(128).warns("another credential");

        f.bare_policy("use \"git\"\nuse \"std/github-token\"\nuse \"std/no-push\"");
        f.run("git clone -q https://github.com/acme/app.git $(mktemp -d) && git fetch -q").prints("");
        f.run(push).exits(1).warns("std/no-push:");
        f.run("gh api -X PUT repos/acme/app/contents/a").exits(1).warns("std/no-push:");
        f.host("git -C $ROOT/site/acme/app.git log --format=%s").prints("more\none");
    });
}

#[test]
fn claude_code_streams_from_its_model_with_a_key_that_it_cannot_find() {
    const KEY: &str = "sk-ant-api03-SECRET0123456789abcdefghijklmnopqrstuvwxyz";
    with_api(BOTH, &["claude"], |f, site| {
        f.write(f.root.join("site/token"), KEY);
        f.write("look.sh", "echo key=$(printenv ANTHROPIC_API_KEY | cut -c-13) found=$(cat /proc/*/environ 2> /dev/null | grep -ac 'SECRET[0]')");
        f.env("ANTHROPIC_API_KEY", KEY).bare_policy("use \"claude-code\"\nuse \"std/anthropic-key\"");
        as_ordinary_user(f, || {
            f.run(&format!("{TOOLS}/claude/bin/claude --allowedTools Bash -p look"))
                .succeeds()
                .shows("key=sk-ant-api03- found=0")
                .lacks("refused");
            assert!(
                site.requests()
                    .iter()
                    .any(|request| request.starts_with("POST api.anthropic.com/v1/messages") && request.contains(KEY))
            );
        });
    });
}
