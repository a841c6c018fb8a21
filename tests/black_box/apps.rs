//! The per-app profiles and the `std/` blocks: their form, how they compose, and what they keep from a command.

mod agents;
mod logins;
mod project;
mod runs_later;

use crate::support::{Fixture, GIT, fixture, have_all, under_run};

const APPS: [&str; 19] = [
    "claude-code",
    "codex",
    "gemini-cli",
    "opencode",
    "aider",
    "npm",
    "pnpm",
    "yarn",
    "pip",
    "uv",
    "cargo",
    "go",
    "maven",
    "gradle",
    "bundler",
    "make",
    "pre-commit",
    "git",
    "gh",
];

fn built_ins(f: &Fixture) -> Vec<String> {
    let listed = f.sbxc(["list", "--format", "json"]).json();
    listed["profiles"].as_array().unwrap().iter().map(|row| row["name"].as_str().unwrap().to_owned()).collect()
}

/// A block with a secret or a rule on requests, which needs the proxy.
fn is_recipe(name: &str) -> bool {
    name.starts_with("std/no-") || ["-key", "-keys", "-token"].iter().any(|end| name.ends_with(end))
}

/// The per-app profiles and the other blocks.
fn composable(f: &Fixture) -> Vec<String> {
    let is_composable = |name: &String| (name.starts_with("std/") && !is_recipe(name)) || APPS.contains(&name.as_str());
    built_ins(f).into_iter().filter(is_composable).collect()
}

fn using(names: &[impl AsRef<str>]) -> String {
    names.iter().map(|name| format!("use \"{}\"\n", name.as_ref())).collect()
}

/// A home in which the tools have been used, and that holds secrets.
fn home(f: &mut Fixture) {
    f.repository().host(
        "cd ~; mkdir -p .ssh .aws .cargo/bin .local/bin .claude .codex .gemini .aider .config/gh Documents
         echo SECRET | tee .ssh/id_ed25519 .aws/credentials .npmrc .cargo/credentials.toml Documents/taxes
         touch .bashrc .ssh/known_hosts .ssh/config .cargo/env .cargo/.package-cache .claude.json
         for login in .claude/.credentials.json .codex/auth.json .gemini/oauth_creds.json .aider/oauth-keys.env \
           .config/gh/hosts.yml; do echo $login > $login; done",
    );
    let own = [".local/bin", ".cargo/bin", "go/bin", ".local/share/pnpm", ".yarn/bin", ".opencode/bin"];
    let path: String = own.iter().map(|directory| format!("{}/{directory}:", f.home.display())).collect();
    f.env("PATH", path + crate::support::PATH);
}

#[test]
fn each_profile_passes_check_without_a_warning_in_a_new_home_and_in_a_used_one() {
    if !have_all(&[GIT]) {
        return;
    }
    let mut f = fixture();
    for _ in 0..2 {
        for name in composable(&f) {
            for target in ["native", "bwrap"] {
                assert_eq!(f.sbxc(["check", &name, "--target", target]).succeeds().stderr, "", "{name} on {target}");
            }
        }
        if !f.project.join(".git").exists() {
            home(&mut f);
        }
    }
}

#[test]
fn each_profile_and_all_together_compile_for_a_mac() {
    let mut f = fixture();
    f.write("mac.toml", include_str!("../hosts/mac.toml"));
    f.flags(["--host", "mac.toml", "--target", "seatbelt"]);
    for name in composable(&f) {
        f.profile(name).ask("compile", &[]).succeeds().shows("(deny default").lacks("W0017");
    }
    let all = using(&composable(&f));
    f.bare_policy(all).ask("compile", &[]).succeeds().shows("/Users/dev/Library/Caches/go-build");
}

#[test]
fn each_profile_leaves_room_for_a_user_to_widen_it_and_to_tighten_it() {
    if !have_all(&[GIT]) {
        return;
    }
    let mut f = fixture();
    home(&mut f);
    let all = using(&composable(&f));
    for rules in ["write \"~\"", "read \"/\"\nenv keep \"*\"\nconnect any", "protect \"~\"\ndeny connect \"*\""] {
        f.bare_policy(format!("{all}{rules}")).ask("check", &[]).succeeds();
    }
    // As in CI, or in a repository of dotfiles.
    for name in ["XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_CACHE_HOME", "CARGO_HOME", "GOPATH", "PNPM_HOME"] {
        f.env(name, f.project.join(name));
    }
    f.bare_policy(all).ask("check", &[]).succeeds();
}

#[test]
fn shell_is_std_project_with_the_toolchains() {
    if !have_all(&[GIT]) {
        return;
    }
    let mut f = fixture();
    home(&mut f);
    f.write("both.sbx", "use \"std/project\"\nuse \"std/toolchains\"");
    f.sbxc(["diff", "shell", "both.sbx"]).succeeds();
    f.sbxc(["diff", "both.sbx", "shell"]).succeeds();
    f.sbxc(["diff", "shell", "std/tool"]).exits(1);
}

#[test]
fn each_app_holds_its_expectations_hides_the_home_and_sees_only_its_own_login() {
    let logins = [
        ("claude-code", ".claude/.credentials.json"),
        ("codex", ".codex/auth.json"),
        ("gemini-cli", ".gemini/oauth_creds.json"),
        ("aider", ".aider/oauth-keys.env"),
        ("gh", ".config/gh/hosts.yml"),
    ];
    let all_logins = logins.map(|(_, login)| login).join(" ");
    under_run(|f| {
        home(f);
        f.env("AWS_SECRET_ACCESS_KEY", "SECRET").env("NPM_TOKEN", "SECRET").env("ANTHROPIC_ADMIN_KEY", "SECRET");
        for name in APPS {
            f.profile(name);
            f.ask("test", &["--target", f.target()]).succeeds().shows("0 did not");
            let ran = f.run(&format!(
                "touch {name} && env >&2; cd ~; cat {all_logins}
                 cat .ssh/id_ed25519 .aws/credentials .npmrc .cargo/credentials.toml Documents/taxes
                 touch .bashrc || touch .local/bin/new || touch .cargo/bin/new || touch .claude.json"
            ));
            let own = logins.iter().find(|(app, _)| *app == name).map_or("", |(_, login)| login);
            assert_eq!(ran.is_denied().says("PATH=").stdout.trim(), own, "{name}");
        }
    });
}

#[test]
fn an_agent_a_toolchain_and_ssh_compose_and_so_does_everything() {
    under_run(|f| {
        home(f);
        for names in [["claude-code", "cargo", "std/git-ssh"].map(String::from).to_vec(), composable(f)] {
            f.bare_policy(using(&names)).ask("check", &[]).prints("").lacks("warning");
            f.run("cd ~; touch .claude/new .cargo/registry/new project/new; cat .ssh/known_hosts .claude/.credentials.json")
                .prints(".claude/.credentials.json");
            f.run("cat ~/.ssh/id_ed25519 ~/.cargo/credentials.toml").is_denied();
        }
    });
}

#[test]
fn the_recipes_compose_with_everything_and_leave_no_key_readable() {
    under_run(|f| {
        home(f);
        let recipes: Vec<_> = built_ins(f).into_iter().filter(|name| is_recipe(name)).collect();
        let hosts = ["npm", "pip", "cargo"].map(|tool| format!("param {tool}_registry = \"{tool}.test\"\n")).concat();
        f.bare_policy(format!("{}{}{hosts}", using(&composable(f)), using(&recipes)));
        let names = "ANTHROPIC_API_KEY ANTHROPIC_AUTH_TOKEN CLAUDE_CODE_OAUTH_TOKEN OPENAI_API_KEY CODEX_API_KEY GEMINI_API_KEY \
            GOOGLE_API_KEY OPENROUTER_API_KEY DEEPSEEK_API_KEY GH_TOKEN GITHUB_TOKEN NPM_TOKEN PYTHON_INDEX_TOKEN CARGO_PRIVATE_TOKEN";
        for name in names.split(' ') {
            f.env(name, format!("SECRET-{name}"));
        }
        f.ask("check", &[]).prints("").lacks("warning");
        f.run(&format!("env >&2; printenv {names} | sort -u | wc -l")).prints("14").lacks("SECRET");
        f.ask("test", &["--target", f.target()]).succeeds().shows("0 did not");
        f.write("mac.toml", include_str!("../hosts/mac.toml"));
        f.ask("check", &["--host", "mac.toml"]).succeeds();
    });
}

#[test]
fn an_interactive_shell_has_its_start_up_files_but_no_history() {
    under_run(|f| {
        f.host("mkdir -p ~/.config/zsh; cd ~/.config/zsh; echo own | tee .zshrc > history.zsh; echo SECRET | tee .zsh_history > history");
        f.profile("interactive").run("cd ~/.config/zsh; cat .zshrc history.zsh").prints("own\nown");
        f.run("cd ~/.config/zsh; cat .zsh_history || cat history").is_denied();
    });
}
