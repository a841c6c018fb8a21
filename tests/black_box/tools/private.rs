//! Private registries under their blocks: the install has the token, and the package's script does not.

use super::{TOOLS, assert_script_was_confined, on_path, with_tools_on};
use crate::site::Site;
use crate::support::{Fixture, Launcher};

const TOKEN: &str = "SECRET0123456789abcdef";
const BOTH: &[Launcher] = &[Launcher::Native, Launcher::Landlock];

/// The install fails under `profile` alone, and works with the block.
#[track_caller]
fn assert_installs(f: &mut Fixture, profile: &str, block: &str, script: &str) -> Site {
    let site = super::start_index(f);
    f.write(f.root.join("site/token"), TOKEN);
    let refused = f.profile(profile).run(script);
    assert!(!refused.status.success() && !site.requests().is_empty(), "{refused}");
    f.bare_policy(format!("use \"{profile}\"\n{block}")).run(script).succeeds().lacks("SECRET").lacks("the request");
    assert!(site.requests().iter().any(|request| request.contains("greeter") && request.contains(TOKEN)));
    site
}

#[test]
fn npm_installs_with_the_token_of_npmrc_and_cannot_publish() {
    with_tools_on(BOTH, &["node"], |f| {
        super::node::project(f, "node");
        f.host(&format!(
            "printf 'registry=https://packages.test/node/\\n//packages.test/node/:_authToken={TOKEN}\\n' >> ~/.npmrc"
        ));
        f.env("npm_config_registry", "https://packages.test/node/").env("NPM_TOKEN", "");
        let block = "use \"std/npm-token\"\nparam npm_registry = \"packages.test\"\nparam npm_path = \"/node/\"";
        let site = assert_installs(f, "npm", block, "npm install --fetch-retries 0");
        assert_script_was_confined(f);
        f.run("grep -rsa 'SECRET[0]' ~ /tmp /dev/.sbxc* /proc/[0-9]*/environ /proc/[0-9]*/cmdline; grep -c _authToken ~/.npmrc").prints("1");

        f.write("package.json", r#"{ "name": "@acme/app", "version": "1.0.0", "files": [] }"#);
        f.run("npm publish").exits(1).warns("`PUT packages.test:443/node/@acme%2fapp` was refused");
        f.bare_policy("use \"npm\"\nuse \"std/no-publish\"")
            .run("npm publish --//packages.test/node/:_authToken=theirs")
            .exits(1)
            .warns("std/no-publish:");
        assert!(site.requests().iter().all(|request| !request.starts_with("PUT")));
    });
}

const PYTHON: &str = "use \"std/pip-token\"\nparam pip_registry = \"packages.test\"\nparam pip_path = \"/python\"";

#[test]
fn pip_and_uv_install_with_a_token() {
    with_tools_on(&[Launcher::Native], &["uv"], |f| {
        f.host(&format!("ln -s {TOOLS}/uv/bin/uv ~/.local/bin; python3 -m venv .venv"));
        on_path(f, &[".local/bin"]);
        f.env("PYTHON_INDEX_TOKEN", TOKEN);
        for (name, variable, script) in [
            ("pip", "PIP_INDEX_URL", ".venv/bin/pip install --no-input --disable-pip-version-check greeter"),
            ("uv", "UV_DEFAULT_INDEX", "uv pip install --reinstall greeter"),
        ] {
            assert_installs(f.env(variable, "https://packages.test/python"), name, PYTHON, script);
        }
        assert_script_was_confined(f);
    });
}

#[test]
fn cargo_builds_with_a_token() {
    with_tools_on(&[Launcher::Native], &["rust"], |f| {
        f.host(&format!("ln -s {TOOLS}/rust/bin/* ~/.cargo/bin; mkdir src; touch src/lib.rs"));
        on_path(f, &[".cargo/bin"]);
        f.write(
            "../.cargo/config.toml",
            "net.retry = 0\nregistries.own.index = 'sparse+https://packages.test/rust/'\n",
        );
        f.write("Cargo.toml", "[package]\nname = 'app'\nedition = '2021'\n[dependencies]\ngreeter = { version = '1', registry = 'own' }\n");
        let logins = format!("[registry]\r\ntoken = \"SECRET-other\"\r\n[registries.own]\r\ntoken = \"{TOKEN}\"\r\n");
        f.write("../.cargo/credentials.toml", logins);
        let block = "use \"std/cargo-token\"\nparam cargo_registry = \"packages.test\"\nparam cargo_name = \"own\"";
        assert_installs(f, "cargo", block, "cargo check");
        assert_script_was_confined(f);
    });
}

#[test]
fn go_downloads_with_a_token_in_its_proxy_s_url() {
    with_tools_on(&[Launcher::Native], &["go"], |f| {
        on_path(f, &["sdk/go/bin"]);
        f.host(&format!("mkdir -p ~/sdk/go; ln -s {TOOLS}/go/bin ~/sdk/go/bin; go telemetry off; go env -w GOPROXY=https://packages.test/go GOSUMDB=off"));
        let block =
            "secret MODULES for \"packages.test\"\nenv set GOPROXY = \"https://me:${MODULES}@packages.test/go\"";
        assert_installs(f.env("MODULES", TOKEN), "go", block, "go mod download packages.test/greeter@v1.0.0");
    });
}
