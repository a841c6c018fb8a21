//! npm, pnpm and Yarn, installed under nvm.

use super::{TOOLS, assert_installs, assert_script_was_confined, on_path, with_tools, with_tools_on};
use crate::support::{Fixture, Launcher};

const REGISTRY: &str = "https://packages.test/node";

/// `manager` is its directory in [`TOOLS`].
pub(super) fn project(f: &mut Fixture, manager: &str) {
    f.host(&format!(
        "mkdir -p ~/.nvm/versions/node/v24/bin; cd ~/.nvm/versions/node/v24/bin
         ln -s {TOOLS}/node/bin/node .; ln -sf {TOOLS}/{manager}/bin/* ."
    ));
    on_path(f, &[".nvm/versions/node/v24/bin"]);
    f.write("package.json", r#"{ "name": "app", "private": true, "dependencies": { "greeter": "1.0.0" } }"#);
}

#[test]
fn npm_installs_a_package_whose_script_gets_nothing() {
    with_tools(&["node"], |f| {
        project(f, "node");
        f.profile("npm").env("npm_config_registry", REGISTRY);
        assert_installs(f, "npm install --fetch-retries 0 && node -r greeter -e ''").shows("hello");
        f.host("test -d ~/.npm/_cacache; node -r greeter -e ''").prints("hello");
        assert_script_was_confined(f);
    });
}

#[test]
fn npx_and_pnpm_dlx_run_a_package_and_leave_it_nowhere_on_the_host() {
    for (tool, profile, script) in
        [("node", "npm", "npx --yes greeter"), ("pnpm", "pnpm", "pnpm dlx --allow-build greeter greeter")]
    {
        with_tools_on(&[Launcher::Native, Launcher::Landlock], &["node", tool], |f| {
            project(f, tool);
            f.host(&format!("rm package.json; echo registry={REGISTRY} > .npmrc"));
            let _site = super::start_index(f);
            f.profile(profile).run(script).succeeds().shows("hello");
            f.host("find ~ -path '*/_npx/*' -o -path '*/dlx/*'").prints("");
        });
    }
}

fn pnpm(version: &str) {
    with_tools(&["node", version], |f| {
        project(f, version);
        f.write(".npmrc", format!("registry={REGISTRY}"));
        f.write("pnpm-workspace.yaml", "fetchRetries: 0\nallowBuilds:\n  greeter: true\n");
        // Where each version keeps a token.
        f.host("mkdir -p ~/.config/pnpm; pnpm config set --global //private.test/:_authToken SECRET");
        f.write("../.config/pnpm/config.yaml", "_auth:\n  https://private.test:\n    '@':\n      authToken: SECRET\n");
        assert_installs(f.profile("pnpm"), "pnpm install && node -r greeter -e ''").shows("hello");
        // It used the store that it uses outside, or it would now want to install everything again.
        f.host("test -d ~/.local/share/pnpm/store/v*/files; test ! -e .pnpm-store; node -r greeter -e ''")
            .prints("hello");
        assert_script_was_confined(f);
    });
}

#[test]
fn pnpm_installs_a_package_whose_script_gets_nothing() {
    pnpm("pnpm");
}

#[test]
fn pnpm_10_installs_a_package_whose_script_gets_nothing() {
    pnpm("pnpm-10");
}

#[test]
fn yarn_installs_a_package_whose_script_gets_nothing() {
    with_tools(&["node", "yarn"], |f| {
        project(f, "yarn");
        f.write(".yarnrc.yml", "enableScripts: true\nenableTelemetry: false\nhttpRetry: 0\n");
        f.profile("yarn").env("YARN_NPM_REGISTRY_SERVER", REGISTRY);
        assert_installs(f, "yarn install && yarn node -r greeter -e ''").shows("hello");
        f.host("ls ~/.yarn/berry/cache").shows("greeter");
        assert_script_was_confined(f);
    });
}

#[test]
fn yarn_upgrades_an_older_lock_file_once_its_settings_are_opened() {
    with_tools(&["node", "yarn"], |f| {
        project(f, "yarn");
        f.write("package.json", r#"{ "name": "app" }"#);
        f.write(".yarnrc.yml", "enableTelemetry: false\n");
        f.write("yarn.lock", "__metadata:\n  version: 8\n  cacheKey: 10c0\n");
        f.profile("yarn").run("yarn install").exits(1).warns("override write \"./.yarnrc.yml\"");
        f.flags(["--with", "override write \".yarnrc.yml\" because \"upgrade\""]).run("yarn install").succeeds();
        f.flags([""; 0]).run("yarn install").succeeds();
    });
}

#[test]
fn classic_yarn_installs_a_package_whose_script_gets_nothing() {
    // Once, since it retries a refused request for many seconds.
    with_tools_on(&[Launcher::Native, Launcher::Landlock], &["node", "yarn-1"], |f| {
        project(f, "yarn-1");
        f.write("../.yarnrc", format!("registry \"{REGISTRY}\"\ndisable-self-update-check true\n"));
        assert_installs(f.profile("yarn"), "yarn install && node -r greeter -e ''").shows("hello");
        f.host("ls ~/.cache/yarn/v6").shows("greeter");
        assert_script_was_confined(f);
    });
}

#[test]
fn a_whole_https_url_without_connect_is_fetched_over_tls_as_axios_needs() {
    super::with_tools(&["node"], |f| {
        let site = super::start_index(f);
        // What axios 1.13 sends when a proxy is set.
        let script = "const proxy = new URL(process.env.https_proxy), [url] = process.argv.slice(1);
            const options = {host: proxy.hostname, port: proxy.port, path: url, headers: {host: new URL(url).host}};
            require('http').get(options, answer => { console.log(answer.statusCode); answer.pipe(process.stdout) })";
        let node = format!("{}/node/bin/node", crate::support::TOOLS);
        let get = |f: &crate::support::Fixture, url| f.run_through("", [node.as_str(), "-e", script, url]).succeeds();
        f.policy("connect \"packages.test\"");
        get(f, "https://packages.test/api/v3/user").shows("200\n").shows("tester");
        get(f, "https://forge.test/").shows("403\n");
        let requests = site.log();
        for name in crate::site::ROOT_VARIABLES {
            f.env(name, "/dev/null");
        }
        get(f, "https://packages.test/api/v3/user").shows("502\n").shows("certificate");
        assert_eq!(site.log(), requests);
    });
}

#[test]
fn such_a_request_can_wait_for_a_100_and_be_answered_while_it_is_sent() {
    super::with_tools(&["node"], |f| {
        let node = format!("{}/node/bin/node", crate::support::TOOLS);
        f.host("openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=a -keyout key.pem -out cert.pem \\
                -addext subjectAltName=DNS:localhost -addext basicConstraints=CA:false");
        let echo = "const [key, cert] = ['key.pem', 'cert.pem'].map(name => require('fs').readFileSync(name));
            require('https').createServer({key, cert}, (asked, answer) => asked.pipe(answer)).listen(8443, () => console.log('listening'))";
        let _server = crate::servers::Daemon::start(f.program(&node).args(["-e", echo]));
        let script = "const proxy = new URL(process.env.https_proxy), headers = {host: 'localhost:8443', expect: '100-continue'};
            const options = {host: proxy.hostname, port: proxy.port, method: 'POST', path: 'https://localhost:8443/', headers};
            let size = 0; setTimeout(process.exit, 30000, 1).unref();
            const request = require('http').request(options, answer => answer.on('data', it => size += it.length).on('end', () => console.log(size)));
            request.on('continue', () => request.end(Buffer.alloc(40e6)))";
        f.env("NODE_EXTRA_CA_CERTS", f.project.join("cert.pem")).policy("connect \"localhost:8443\", \"a.test\"");
        f.run_through("", [node.as_str(), "-e", script]).prints("40000000");
    });
}
