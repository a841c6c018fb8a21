//! The project's files that something outside the sandbox runs or obeys later.

use super::APPS;
use crate::support::{everywhere, under_mounts, under_run};

/// A file for each tool that `std/autorun` guards.
const AUTORUN: &str = ".vscode/mcp.json .idea/workspace.xml .zed/tasks.json .cursor/mcp.json .nvim.lua \
    .devcontainer/devcontainer.json .github/hooks/check.json .claude/hooks/format.sh .claude/commands/review.md \
    .claude/agents/reviewer.md .claude/skills/release/SKILL.md .agents/skills/release/SKILL.md .codex/rules/own.rules \
    .gemini/commands/review.toml .opencode/commands/review.md .envrc mise.toml .pre-commit-config.yaml lefthook.yml \
    .githooks/pre-commit .cargo/config.toml rust-toolchain.toml .npmrc .pnpmfile.cjs .yarnrc.yml .yarn/plugins/own.cjs";

/// Their neighbours, which ordinary work changes.
const ORDINARY: &str = "package.json .claude/worktrees/one/file .yarn/install-state.gz .github/workflows/ci.yml";

/// A script that appends to each file, and prints the names of those that it could write.
fn append_to(files: &str) -> String {
    format!("for file in {files}; do mkdir -p $(dirname $file) && echo x >> $file && echo $file; done; true")
}

fn lines(files: &str) -> String {
    files.replace(' ', "\n")
}

#[test]
fn what_editors_agents_shells_and_hook_managers_run_is_read_only() {
    everywhere(|f| {
        let all = format!("{AUTORUN} {ORDINARY}");
        f.host(&append_to(&all));
        f.profile("shell").run(&append_to(&all)).prints(&lines(&all));
        for name in ["npm", "claude-code"] {
            f.profile(name).run(&append_to(&all)).prints(&lines(ORDINARY));
        }
        f.run(&format!("cat {AUTORUN} > /dev/null && mv .cargo moved")).is_denied().says("cannot move");
    });
}

#[test]
fn where_those_files_are_absent_nothing_is_left_behind_and_a_new_one_is_reported() {
    under_mounts(|f| {
        f.without_broker();
        assert_eq!(f.profile("npm").run("ls -A").prints("").stderr, "");
        f.host("ls -A").prints("");
        let ran = f.run(&append_to(AUTORUN)).prints(&lines(AUTORUN));
        for file in AUTORUN.split(' ') {
            let names = |line: &str| line.contains("warning") && line.contains(file.split('/').next().unwrap());
            assert!(ran.stderr.lines().any(names), "{file}: {ran}");
        }
    });
}

#[test]
fn git_switches_between_branches_that_share_those_files() {
    under_run(|f| {
        f.repository().host(&append_to(AUTORUN));
        f.host("git add -A; git commit -qm two; git switch -qc other; echo other > tracked; git commit -qam three");
        f.profile("npm").run("git switch -q main && cat tracked && git status --short").prints("one");
    });
}

#[test]
fn codex_starts_where_the_agents_share_their_skills_through_a_symlink() {
    crate::support::on(&[crate::support::Launcher::Native], |f| {
        f.host("mkdir -p .agents/skills .claude .cursor; echo {} > .mcp.json");
        f.host("ln -s ../.agents/skills .claude/skills; ln -s ../.mcp.json .cursor/mcp.json");
        f.profile("codex").run("cat .cursor/mcp.json").prints("{}");
        f.run("rm .claude/skills || touch .claude/skills/new").is_denied();
    });
}

#[test]
fn no_built_in_profile_can_widen_the_project_s_own() {
    under_mounts(|f| {
        f.write("sandbox.sbx", "use \"shell\"\n");
        for name in APPS.into_iter().chain(["shell", "zero", "kirocrew-standard"]) {
            f.profile(name).run(&append_to("sandbox.sbx notes")).prints("notes");
            f.run("mv notes sandbox.sbx").is_denied();
        }
        f.host("cat sandbox.sbx; rm sandbox.sbx").prints("use \"shell\"");
        f.profile("npm").run("touch sandbox.sbx").is_denied();
        f.without_broker().run("touch sandbox.sbx").succeeds().warns("sandbox.sbx");
    });
}
