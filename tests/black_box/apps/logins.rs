//! Where tools keep their tokens, and who can read them.

use crate::support::{Fixture, everywhere, under_run};

/// Each file, in the home directory, and the profile that has a use for it.
const LOGINS: [(&str, Option<&str>); 16] = [
    (".config/pnpm/auth.ini", None),
    (".config/pnpm/config.yaml", None),
    (".config/pnpm/rc", None),
    (".yarnrc.yml", None),
    (".bunfig.toml", None),
    (".local/share/uv/credentials/credentials.toml", None),
    (".config/pypoetry/auth.toml", None),
    (".codex/.credentials.json", Some("codex")),
    (".codex/secrets/mcp_oauth.age", Some("codex")),
    (".codex/.env", Some("codex")),
    (".gemini/gemini-credentials.json", Some("gemini-cli")),
    (".gemini/mcp-oauth-tokens.json", Some("gemini-cli")),
    (".gemini/a2a-oauth-tokens.json", Some("gemini-cli")),
    (".gemini/.env", Some("gemini-cli")),
    (".local/share/opencode/auth.json", Some("opencode")),
    (".local/share/opencode/mcp-auth.json", Some("opencode")),
];

/// Writes its own name into each login, and returns a script that prints the ones that it can read.
fn log_in(f: &Fixture) -> String {
    let files = LOGINS.map(|(file, _)| file).join(" ");
    f.host(&format!("cd ~; for file in {files}; do mkdir -p $(dirname $file); echo $file > $file; done"));
    format!("cd ~; cat {files}; true")
}

#[test]
fn a_readable_home_shows_no_login() {
    everywhere(|f| {
        let read = log_in(f);
        f.policy("read \"~\"").run(&read).prints(&LOGINS.map(|(file, _)| file).join("\n"));
        f.policy("read \"~\"\nuse \"std/credentials\"").run(&read).prints("");
    });
}

#[test]
fn each_app_reads_its_own_logins_and_a_package_manager_reads_none() {
    under_run(|f| {
        let read = log_in(f);
        for name in super::APPS {
            let own: Vec<_> = LOGINS.iter().filter(|(_, owner)| *owner == Some(name)).map(|(file, _)| *file).collect();
            f.profile(name).run(&read).prints(&own.join("\n"));
        }
    });
}

#[test]
fn a_login_is_hidden_where_its_variable_moves_it() {
    under_run(|f| {
        f.host("cd ~; mkdir -p pnpm uv gemini/.gemini; echo open > notes");
        f.host("cd ~; echo SECRET | tee pnpm/config.yaml uv/credentials.toml gemini/.gemini/oauth_creds.json npmrc");
        for (name, path) in [
            ("PNPM_CONFIG_HOME", "pnpm"),
            ("UV_CREDENTIALS_DIR", "uv"),
            ("GEMINI_CLI_HOME", "gemini"),
            ("npm_config_userconfig", "npmrc"),
        ] {
            f.env(name, f.home.join(path));
        }
        f.policy("read \"~\"\nuse \"std/credentials\"");
        f.run("cd ~; cat notes pnpm/config.yaml uv/credentials.toml gemini/.gemini/oauth_creds.json npmrc")
            .is_denied()
            .shows("open");
    });
}

#[test]
fn the_package_managers_token_variables_are_dropped() {
    under_run(|f| {
        for name in ["pnpm_config__auth", "NPM_CONFIG__AUTHTOKEN", "YARN_NPM_AUTH_IDENT", "CARGO_REGISTRY_SECRET_KEY"] {
            f.env(name, "SECRET");
        }
        f.policy("env keep \"*\"").run("env").shows("pnpm_config__auth=SECRET");
        f.policy("env keep \"*\"\nuse \"std/credentials\"").run("env").shows("HOME=").lacks("SECRET");
    });
}

#[test]
fn a_stored_profile_that_grants_a_file_which_holds_a_login_still_opens() {
    under_run(|f| {
        log_in(f);
        f.bare_policy("use \"yarn\"\nread \"~/.yarnrc.yml\"\nexpect can read \"~/.yarnrc.yml\"");
        f.run("cat ~/.yarnrc.yml").is_denied().warns("override read \"~/.yarnrc.yml\"");
        f.bare_policy("use \"yarn\"\noverride read \"~/.yarnrc.yml\" because \"it names the mirror\"");
        f.run("cat ~/.yarnrc.yml").prints(".yarnrc.yml");
    });
}
