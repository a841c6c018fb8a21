//! A run that goes differently from outside says why, in one line with the step to take.

use crate::support::Requirement::{Program, Tool};
use crate::support::{Fixture, Launcher, PATH, Ran, TOOLS, User, on, require, under_run};

/// sbxc says one thing, which holds this text.
#[track_caller]
fn says_only(ran: Ran, text: &str) -> Ran {
    let own: Vec<_> = ran.stderr.lines().filter(|line| line.starts_with("sbxc: ")).collect();
    assert!(matches!(own[..], [line] if line.contains(text)), "expected one line with {text:?}, but got {ran}");
    ran
}

fn with(f: &mut Fixture, statement: &str) {
    f.flags(["--with", statement]);
}

#[test]
fn a_named_profile_in_a_subdirectory_of_a_repository_gives_the_flag() {
    under_run(|f| {
        f.repository().host("mkdir -p apps/web");
        let top = f.project.display().to_string();
        f.cwd = f.project.join("apps/web");
        says_only(f.run("git log"), &format!("pass `--project {top}`")).says("sbxc: note: ").exits(128);
        f.flags(["--project", &top]).run("git log --format=%s; basename $PWD").prints("one\nweb").lacks("sbxc:");
    });
}

#[test]
fn a_clone_that_borrows_objects_gives_the_line() {
    under_run(|f| {
        f.repository().host("git clone -q --shared . ~/clone");
        f.cwd = f.home.join("clone");
        says_only(f.run("git log"), "add `read \"~/project/.git/objects\"`").exits(128);
        with(f, "read \"~/project/.git/objects\"");
        f.run("git log --format=%s").prints("one").lacks("sbxc:");
    });
}

#[test]
fn a_commit_that_cannot_be_signed_names_the_block() {
    under_run(|f| {
        require(&[Program("ssh")]);
        // ssh-keygen refuses an account without a name, which the tests' ordinary user is.
        if f.user == crate::support::User::Ordinary && crate::support::is_root() {
            return;
        }
        f.repository().host(
            "mkdir ~/.ssh; ssh-keygen -qt ed25519 -N '' -f ~/.ssh/work; git config --global commit.gpgsign true
             git config --global gpg.format ssh; git config --global user.signingKey '~/.ssh/work.pub'",
        );
        let commit = |f: &Fixture| {
            f.run_through(
                "eval $(ssh-agent -s) >/dev/null; ssh-add -q ~/.ssh/work; \"$@\"; s=$?; kill $SSH_AGENT_PID; exit $s",
                ["git", "commit", "-qm", "two", "--allow-empty"],
            )
        };
        says_only(commit(f), "add `use \"std/git-signing\"` and `param signing_key = \"~/.ssh/work.pub\"`").exits(128);
        f.run("true").succeeds().lacks("sbxc:");
        with(f, "use \"std/git-signing\"\nparam signing_key = \"~/.ssh/work.pub\"");
        commit(f).succeeds().lacks("sbxc:");
        f.host("git cat-file commit HEAD").shows("SSH SIGNATURE");
        f.run("cat ~/.ssh/work").is_denied().lacks("PRIVATE");
    });
}

#[test]
fn an_agent_s_settings_in_the_dotfiles_are_there_or_named() {
    on(&[Launcher::Native], |f| {
        for (agent, link) in [("claude-code", ".claude/settings.json"), ("codex", ".codex/config.toml")] {
            if (agent, f.user) == ("codex", User::Root) {
                continue;
            }
            let (directory, name) = link.split_once('/').unwrap();
            let usual = format!("dotfiles/{}", &directory[1..]);
            f.host(&format!("cd ~; mkdir -p {directory} {usual} other; echo mine | tee {usual}/{name} > other/{name}; ln -s ~/{usual}/{name} {link}"));
            f.flags([""; 0]).profile(agent).run(&format!("cat ~/{link}")).prints("mine").lacks("sbxc:");
            f.run(&format!("echo >> ~/{link} || rm ~/{link}")).is_denied();

            f.host(&format!("ln -sf ~/other/{name} ~/{link}"));
            says_only(f.run("true"), &format!("if the link is yours, add `read \"~/other/{name}\"`"));
            with(f, &format!("read \"~/other/{name}\""));
            f.run(&format!("cat ~/{link}")).prints("mine").lacks("sbxc:");
        }
    });
}

#[test]
fn a_program_in_whose_place_another_would_run_is_named() {
    under_run(|f| {
        f.host("mkdir -p ~/tools/v2/bin; printf '#!/bin/sh\\necho mine' > ~/tools/v2/bin/uname; chmod +x ~/tools/v2/bin/uname");
        f.env("PATH", format!("{}/tools/v2/bin:{PATH}", f.home.display()));
        says_only(f.run_through("", ["uname"]), "add `read \"~/tools/v2\"`").prints("Linux");
        with(f, "read \"~/tools/v2\"");
        f.run_through("", ["uname"]).prints("mine").lacks("sbxc:");
    });
}

#[test]
fn a_failure_gets_one_note_that_names_a_hidden_argument_or_else_the_trace() {
    under_run(|f| {
        f.host("mkdir ~/data ~/.aws; touch ~/data/a ~/.aws/credentials");
        says_only(f.run_through("", ["cat", "../data/a"]), "add `read \"~/data\"`").exits(1);
        says_only(f.run_through("", ["cat", "../.aws/credentials"]), "`deny \"~/.aws\"` (std/credentials").exits(1);
        says_only(f.run("exit 3"), "`--trace`").exits(3);
        says_only(f.run_through("exec \"$@\" <(echo one)", ["cat"]), "only the standard streams get in").exits(1);
        f.run("true").succeeds().lacks("sbxc:");
        f.flags(["--format", "json"]).run("exit 3").exits(3).lacks("--trace");
    });
}

#[test]
fn a_trace_names_the_statement_for_a_debugger_a_sanitizer_a_nested_sandbox_and_a_variable() {
    on(&[Launcher::Native], |f| {
        require(&[Program("strace"), Program("cc"), Program("bwrap")]);
        f.host("echo 'int main(void) { return 0; }' > a.c; cc -fsanitize=address a.c; echo 'test -n \"$DATABASE$API_TOKEN\"' > check");
        f.env("DATABASE", "a").env("API_TOKEN", "b");
        for (script, line) in [
            ("strace -o /dev/null true", "allow debugging"),
            ("./a.out", "allow debugging"),
            ("bwrap --ro-bind / / true", "allow nesting"),
            ("sh check", "env keep \"DATABASE\""),
            ("sh check", "override env keep \"API_TOKEN\" because \"the command needs it\""),
        ] {
            f.flags(["--trace"])
                .run(script)
                .says(&format!("sbxc: note:   {line}\n"))
                .lacks("saw nothing")
                .lacks("  read ");
            if (line, f.user) != ("allow nesting", User::Root) {
                with(f, line);
                f.run(script).succeeds();
            }
        }
    });
}

#[test]
fn a_trace_suggests_a_block_where_one_fits() {
    under_run(|f| {
        f.host("mkdir -p ~/.sdkman/candidates/java; touch ~/.sdkman/candidates/java/release");
        let ran = f.policy("read \".\"").flags(["--trace"]).run("cat ~/.sdkman/candidates/java/release");
        ran.says("sbxc: note:   use \"std/java\"\n").lacks("  read ");
    });
}

#[test]
fn a_refusal_that_the_profile_expects_is_for_programs_only() {
    under_run(|f| {
        require(&[Program("curl")]);
        let fetch = "curl -s http://tracker.test; true";
        f.policy("connect \"a.test\"")
            .run(fetch)
            .shows("sbxc: a connection to `tracker.test:80` was refused")
            .warns("add `connect");
        f.policy("connect \"a.test\"\nexpect cannot connect \"tracker.test\"");
        assert_eq!(f.run(fetch).shows("was refused").stderr, "");
        f.flags(["--format", "json"]).run(fetch).says("\"expected\":true");
    });
}

#[test]
fn node_22_does_not_warn_of_the_proxy_and_other_versions_get_no_option() {
    on(&[Launcher::Native], |f| {
        require(&[Tool("node-22"), Tool("node")]);
        f.policy("connect \"a.test\"").env("PATH", format!("{TOOLS}/node-22/bin:{PATH}"));
        assert_eq!(f.run("node -p 1").prints("1").stderr, "");
        f.run("NODE_OPTIONS= node -p 1").says("EnvHttpProxyAgent");
        f.env("PATH", format!("{TOOLS}/node/bin:{PATH}")).run("echo ${NODE_OPTIONS-unset}").prints("unset");
    });
}

#[test]
fn rules_that_a_target_refuses_for_one_reason_get_one_message_with_a_step_that_can_be_taken() {
    on(&[Launcher::Landlock], |f| {
        f.without_broker().repository();
        says_only(f.run("true"), "`sbxc doctor`").is_refused(".git/hooks").lacks("move it").lacks("use the `native`");
        let tokens = f.home.join("tokens");
        let ran = f
            .env("ZERO_OAUTH_TOKENS_PATH", tokens)
            .profile("zero")
            .flags(["--allow-unenforced"])
            .run("true")
            .is_refused("cannot seal")
            .lacks("remove `sealed`");
        says_only(ran, " more: ");
    });
}
