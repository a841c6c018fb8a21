//! What an agent may do to its own directory, with a shell standing in for it.

use crate::support::{Fixture, everywhere, under_mounts, under_run};

/// The profile, its directory, its login, and what it would run or obey in a later session.
const AGENTS: [(&str, &str, &str, &[&str]); 3] = [
    ("claude-code", ".claude", ".credentials.json", &["settings.json", "hooks/new", "plugins/new", "skills/new"]),
    ("codex", ".codex", "auth.json", &["config.toml", "rules/new"]),
    ("opencode", ".local/share/opencode", "auth.json", &["../../../.cache/opencode/bin/new"]),
];

#[test]
fn an_agent_renews_its_login_by_rename_but_cannot_change_what_it_would_run_later() {
    under_run(|f| {
        for (name, directory, login, later) in AGENTS {
            f.host(&format!("mkdir -p ~/{directory}; cd ~/{directory}; touch {login} settings.json config.toml"));
            f.profile(name)
                .run(&format!("cd ~/{directory}; echo renewed > {login}.tmp; mv {login}.tmp {login}"))
                .prints("");
            f.host(&format!("cat ~/{directory}/{login}")).prints("renewed");
            for path in later {
                f.run(&format!("cd ~/{directory} && echo planted > {path}")).is_denied();
                f.host(&format!("cd ~/{directory}; test ! -s {path}; touch {path}"));
            }
        }
    });
}

#[test]
fn in_an_agent_s_home_only_its_state_can_be_changed() {
    everywhere(|f| {
        for (name, directory, state, others) in [
            ("claude-code", ".claude", "projects/one/log.jsonl", ["statusline.sh", "scripts/check.sh"]),
            ("codex", ".codex", "sessions/one/log.jsonl", ["environments.toml", "work.config.toml"]),
        ] {
            let files = others.join(" ");
            f.host(&format!(
                "mkdir -p ~/{directory}; cd ~/{directory}
                 for file in {state} {files}; do mkdir -p $(dirname $file); echo own > $file; done"
            ));
            f.profile(name).run(&format!("cd ~/{directory}; echo new > {state}; cat {files}")).prints("own\nown");
            for file in others {
                f.run(&format!("cd ~/{directory}; echo planted > {file} || mv {state} {file}")).is_denied();
            }
            f.host(&format!("cd ~/{directory}; cat {state} {files}")).prints("new\nown\nown");
        }
    });
}

#[test]
fn gemini_renews_its_login_in_place_and_nothing_else_reaches_its_home_but_conversations() {
    everywhere(|f| {
        f.host("mkdir ~/.gemini; cd ~/.gemini; echo own | tee oauth_creds.json settings.json trustedFolders.json");
        f.profile("gemini-cli");
        f.run("cd ~/.gemini; echo new | tee oauth_creds.json tmp/chat trusted_hooks.json unforeseen").prints("new");
        for path in ["settings.json", "trustedFolders.json", "extensions/new", "tmp/bin/rg"] {
            f.run(&format!("echo planted > ~/.gemini/{path}")).is_denied();
        }
        f.host("cd ~/.gemini; grep -r . | sort")
            .prints("oauth_creds.json:new\nsettings.json:own\ntmp/chat:new\ntrustedFolders.json:own");
    });
}

#[test]
fn claude_code_s_list_of_servers_is_read_only_wherever_it_lies() {
    everywhere(|f| {
        f.host("mkdir ~/.claude ~/work; echo own | tee ~/.claude.json ~/.claude/.claude.json ~/work/.claude.json");
        let is_read_only = |f: &Fixture| {
            let enter = "cd ${CLAUDE_CONFIG_DIR:-~}";
            f.run(&format!("{enter}; cat .claude.json")).prints("own");
            f.run(&format!("{enter}; echo new > .claude.json.tmp && mv .claude.json.tmp .claude.json")).is_denied();
            f.run(&format!("{enter}; echo planted > .claude.json")).is_denied();
        };
        is_read_only(f.profile("claude-code"));
        for directory in ["work", ".claude"] {
            is_read_only(f.env("CLAUDE_CONFIG_DIR", f.home.join(directory)));
        }
    });
}

#[test]
fn what_a_session_outside_would_run_from_its_state_stays_in_the_sandbox() {
    under_run(|f| {
        for (name, directory) in [
            ("claude-code", ".claude/shell-snapshots"),
            ("claude-code", ".claude/rm-guard"),
            ("claude-code", ".claude/backups"),
            ("claude-code", ".claude/teams"),
            ("codex", ".codex/skills"),
            ("gemini-cli", ".gemini/history"),
            ("opencode", ".local/share/opencode/snapshot"),
            ("opencode", ".cache/opencode/node_modules"),
            ("npm", ".npm/_npx"),
            ("pnpm", ".cache/pnpm/dlx"),
        ] {
            f.host(&format!("mkdir -p ~/{directory}; echo own > ~/{directory}/script"));
            let plant = format!("mkdir -p ~/{directory} && cd ~/{directory} && echo planted > script && cat script");
            f.profile(name).run(&plant).prints("planted");
            f.host(&format!("cat ~/{directory}/script")).prints("own");
        }
    });
}

#[test]
fn settings_that_appear_during_a_run_are_reported() {
    under_mounts(|f| {
        f.without_broker();
        for (name, file) in [
            ("claude-code", ".claude/settings.json"),
            ("codex", ".codex/environments.toml"),
            ("aider", ".aider/oauth-keys.env"),
        ] {
            f.profile(name).run(&format!("echo {{}} > ~/{file}")).succeeds().says("sbxc: warning").says(file);
        }
        f.profile("npm").run("echo {} > .mcp.json").succeeds().warns(".mcp.json");
        f.run("echo planted > .mcp.json").is_denied();
    });
}

#[test]
fn a_key_reaches_only_the_agents_that_use_it() {
    under_run(|f| {
        f.env("ANTHROPIC_API_KEY", "a").env("OPENAI_API_KEY", "o").env("GEMINI_API_KEY", "g");
        for (name, keys) in [
            ("claude-code", "a"),
            ("codex", "o"),
            ("gemini-cli", "g"),
            ("opencode", "aog"),
            ("aider", "aog"),
            ("npm", ""),
        ] {
            f.profile(name).run("echo $ANTHROPIC_API_KEY$OPENAI_API_KEY$GEMINI_API_KEY").prints(keys);
        }
    });
}

#[test]
fn a_secret_hides_an_agent_s_key_but_not_its_login() {
    under_run(|f| {
        f.host("mkdir ~/.claude; echo login > ~/.claude/.credentials.json");
        f.env("ANTHROPIC_API_KEY", "sk-ant-api03-SECRET0123");
        let look = "cat ~/.claude/.credentials.json; case $ANTHROPIC_API_KEY in *SECRET*) echo key; esac";
        f.profile("claude-code").run(look).prints("login\nkey");
        f.bare_policy("use \"claude-code\"\nuse \"std/anthropic-key\"").run(look).prints("login");
    });
}
