//! What an agent may do to its own directory, with a shell standing in for it.

use crate::support::under_run;

/// The profile, its directory, its login, and what it would run or obey in a later session.
const AGENTS: [(&str, &str, &str, &[&str]); 4] = [
    ("claude-code", ".claude", ".credentials.json", &["settings.json", "hooks/new", "plugins/new", "skills/new"]),
    ("codex", ".codex", "auth.json", &["config.toml", "rules/new"]),
    ("gemini-cli", ".gemini", "oauth_creds.json", &["settings.json", "extensions/new", "tmp/bin/rg"]),
    ("opencode", ".local/share/opencode", "auth.json", &["../../../.cache/opencode/bin/new"]),
];

#[test]
fn an_agent_renews_its_login_by_rename_but_cannot_change_what_it_would_run_later() {
    under_run(|f| {
        for (name, directory, login, later) in AGENTS {
            f.host(&format!("mkdir -p ~/{directory}; cd ~/{directory}; touch {login} settings.json config.toml"));
            f.profile(name).run(&format!("cd ~/{directory}; echo renewed > new; mv new {login}")).prints("");
            f.host(&format!("cat ~/{directory}/{login}")).prints("renewed");
            for path in later {
                f.run(&format!("cd ~/{directory} && echo planted > {path}")).is_denied();
                f.host(&format!("cd ~/{directory}; test ! -s {path}; touch {path}"));
            }
        }
    });
}

#[test]
fn what_a_session_outside_would_run_from_its_state_stays_in_the_sandbox() {
    under_run(|f| {
        for (name, directory) in [
            ("claude-code", ".claude/shell-snapshots"),
            ("claude-code", ".claude/rm-guard"),
            ("codex", ".codex/skills"),
            ("gemini-cli", ".gemini/history"),
            ("opencode", ".local/share/opencode/snapshot"),
            ("npm", ".npm/_npx"),
            ("pnpm", ".cache/pnpm/dlx"),
        ] {
            f.host(&format!("mkdir -p ~/{directory}; echo own > ~/{directory}/script"));
            f.profile(name).run(&format!("cd ~/{directory} && echo planted > script && cat script")).prints("planted");
            f.host(&format!("cat ~/{directory}/script")).prints("own");
        }
    });
}

#[test]
fn settings_that_appear_during_a_run_are_reported() {
    under_run(|f| {
        f.profile("claude-code").run("echo {} > ~/.claude/settings.json").succeeds().warns(".claude/settings.json");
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
