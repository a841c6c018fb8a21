//! Git says which hooks directory a configuration names, and the kernel says whether it is protected.

use std::collections::BTreeSet;

use proptest::prelude::*;
use proptest::sample::select;
use proptest::strategy::ValueTree as _;
use proptest::test_runner::TestRunner;

use super::{WRITE, assert_only_writes};
use crate::support::{Fixture, Launcher, User, eventually, everywhere, on, under_mounts, under_run, with_namespaces};

/// After `setup`, git must take its hooks from `./hooks`, and the command must be unable to add one.
#[track_caller]
fn assert_hooks_are_found(f: &mut Fixture, setup: &str) {
    f.host(&format!("mkdir -p hooks; cp .git/config ~/saved; {setup}"));
    f.host("realpath \"$(git rev-parse --git-path hooks)\"").prints(f.project.join("hooks").to_str().unwrap());
    assert_only_writes(f.policy(WRITE), "tracked", &["hooks/pre-commit"]).lacks("W0020");
    f.host("cp ~/saved .git/config");
}

#[test]
fn every_spelling_of_a_path_is_read_as_git_reads_it() {
    everywhere(|f| {
        f.repository();
        for path in [
            "./hooks/",
            "$PWD/hooks",
            "'~/project/hooks'",
            "'~daemon/../../..'$PWD/hooks",
            "'%(prefix)/../../../..'$PWD/hooks",
            "'%(prefix)/'$PWD/hooks",
        ] {
            assert_hooks_are_found(f, &format!("git config core.hooksPath {path}"));
        }
    });
}

#[test]
fn every_form_of_the_syntax_is_read_as_git_reads_it() {
    under_run(|f| {
        f.repository();
        for text in [
            r"\357\273\277[CORE]\r\nHOOKSPATH=ho\\\r\noks\r\n",
            r#"[other "a]\\"b"] x = "\\"" [core]\n[core] hooksPath = "ho"o""ks ; no"#,
            r"[core]\nflag\nhooksPath = hooks\0ignored",
            r#"[core "hookspath\0"]\nother = hooks"#,
        ] {
            let setup = format!("printf '{text}' > .git/more; git config include.path more");
            assert_hooks_are_found(f, &setup);
        }
    });
}

#[test]
fn includes_are_followed_as_git_follows_them() {
    let names_hooks = "mkdir -p ~/a/b; git config -f ~/a/last core.hooksPath hooks";
    under_run(|f| {
        f.repository().host(names_hooks);
        for setup in [
            "git config includeIf.gitdir:project/.path '~/a/b/first'; git config -f ~/a/b/first includeIf.onbranch:main.path ../last",
            "git config remote.o.url u; git config includeIf.hasconfig:remote.*.url:u.path ~/a/last",
            "ln -s a/b ~/link; git config include.path '~/link/../next'; git config -f ~/a/next include.path last",
            "git config extensions.worktreeConfig true; git config --worktree include.path '~daemon/../../..'$HOME/a/last",
        ] {
            assert_hooks_are_found(f, setup);
        }
    });
}

#[test]
fn the_launchers_variables_are_read_as_git_reads_them() {
    let cases: [&[(&str, &str)]; 7] = [
        &[("GIT_CONFIG_GLOBAL", "../x/git/config")],
        &[("GIT_CONFIG_SYSTEM", "../x/git/config")],
        &[("XDG_CONFIG_HOME", "../x")],
        &[("GIT_CONFIG_COUNT", "1"), ("GIT_CONFIG_KEY_0", "Core.HooksPath"), ("GIT_CONFIG_VALUE_0", "hooks")],
        &[("GIT_CONFIG_COUNT", "1"), ("GIT_CONFIG_KEY_0", "include.path"), ("GIT_CONFIG_VALUE_0", "~/x/git/config")],
        &[("GIT_CONFIG_PARAMETERS", r"'a.b'='it'\''s' 'c.d'= 'core.hooksPath'='hooks'")],
        &[("GIT_CONFIG_PARAMETERS", "'a.b' 'core.hooksPath=hooks'")],
    ];
    for variables in cases {
        under_run(|f| {
            f.repository();
            for (name, value) in variables {
                f.env(name, value);
            }
            assert_hooks_are_found(f, "mkdir -p ~/x/git; git config -f ~/x/git/config core.hooksPath hooks");
        });
    }
}

/// Git has this marker since 2.52, so what is expected here comes from its manual.
#[test]
fn an_optional_path_is_protected_and_gets_no_placeholder() {
    under_mounts(|f| {
        f.without_broker();
        f.repository().host("git config core.hooksPath ':(optional)hooks'");
        f.policy(WRITE).run("ls; mkdir hooks").prints("tracked").warns("/hooks`");
        assert_only_writes(f, "tracked", &["hooks/pre-commit"]);
    });
}

#[test]
fn a_path_that_cannot_be_told_gets_a_warning() {
    everywhere(|f| {
        f.repository().policy(WRITE).run("echo ran").prints("ran").lacks("W0020");
        f.host("git config core.hooksPath '~no-such-account/hooks'");
        f.run("echo ran").prints("ran").says("W0020").says("core.hookspath");
    });
}

#[test]
fn a_relative_hooks_path_is_also_watched_where_a_push_looks_for_it() {
    under_run(|f| {
        f.repository().host("git config core.hooksPath .githooks; mkdir .git/.githooks; git clone -q . ~/clone");
        f.host("printf '#!/bin/sh\\necho served' > .git/.githooks/pre-receive; chmod +x .git/.githooks/*");
        f.host("git -C ~/clone push -q origin main:other").says("served");
        assert_only_writes(f.policy(WRITE), "tracked", &[".git/.githooks/pre-receive"]);
    });
}

#[test]
fn an_absent_include_is_not_committed_by_the_user_and_cannot_be_planted() {
    with_namespaces(|f| {
        f.without_broker();
        f.repository().host("git config include.path ../local.config");
        let paused = f.policy(WRITE).start("git config -f other.config a.b c; cp other.config local.config");
        f.host("git add -A; git status --short").prints("");
        paused.finish().succeeds().warns("renamed to");
        f.host("git config -f other.config a.b; git config a.b || echo unset").prints("c\nunset");
    });
}

#[test]
fn a_planted_include_is_renamed_during_the_run_unless_an_override_allows_it() {
    under_mounts(|f| {
        f.without_broker();
        f.repository().host("git config include.path ../local.config");
        let mut paused = f.policy(WRITE).start("git config -f local.config a.b c; read go");
        paused.resume();
        eventually("the rename", || f.project.join("local.config.sbxc-refused").exists());
        paused.finish().succeeds();
        f.policy(&format!("{WRITE}\noverride write \"local.config\" because \"the tool makes it\""));
        f.run("git config -f local.config a.b c").succeeds().lacks("renamed");
        f.host("git config a.b").prints("c");
    });
}

/// The text of one assignment, in which `@` stands for a name of its own.
fn assignment() -> impl Strategy<Value = String> {
    let header = select(vec![
        "[core]",
        "[Core]",
        "[CORE]",
        " \t[core]",
        "[core][core]",
        "[a \"]\"][core]",
        "[core \"x\"]",
        "[core.x]",
        "[core \"\"]",
        "[cores]",
        "[core]\n[a \"\\\"]\"]",
        "[a]\n#[core]",
        "[a]\nb = c\\\n[core]",
        "[core]\nb = \"#\\\\\"",
        "[core]\n; a comment \\",
        "[core]\nflag",
    ]);
    let gap = select(vec!["\n", "\r\n", " ", "\n\t", " # note\n", "\n\n  "]);
    let key = select(vec!["hooksPath", "hookspath", "HOOKSPATH", "hooksPath", "hooks-path", "#hooksPath"]);
    let equals = select(vec!["=", " = ", "\t=\t", " =\\\n ", "= \"\" "]);
    let piece = select(vec![
        "a", "B", " ", "\"  \"", "\"#\"", "\";\"", "\\\"", "\\\\", "\\t", "\\n", "\\b", "\\\n", "\\\r\n", "\t", "\x0c",
        "\x0b", "\r", "é", "=", "[", "'", "$", "~", "\"\"",
    ]);
    let start = select(vec!["", "./", "~/project/", "\"~\"/project/"]);
    let end = select(vec!["\n", "\r\n", "  \n", " ; note\n", "# \"note\n"]);
    (header, gap, key, equals, start, prop::collection::vec(piece, 0..5), end).prop_map(
        |(header, gap, key, equals, start, pieces, end)| {
            // A comment ends at a line break, whatever stands before it.
            let gap = if header.contains('\n') { "\n" } else { gap };
            let value = if key.starts_with('#') { "=@".into() } else { format!("{equals}{start}@{}", pieces.concat()) };
            format!("{header}{gap}{key}{value}{end}")
        },
    )
}

#[test]
fn generated_configurations_protect_what_git_names_and_nothing_else() {
    on(&[Launcher::Native], |f| {
        f.repository().policy(WRITE).host("git config include.path generated");
        let mut runner = TestRunner::deterministic();
        for round in 0..20 {
            let name = |number| format!("d{round}-{number}-");
            let text: String = (0..40)
                .map(|number| assignment().new_tree(&mut runner).unwrap().current().replace('@', &name(number)))
                .collect();
            f.write(".git/generated", &text);
            let named = f.host("git config -z --type=path --get-all core.hooksPath").stdout;
            let named: BTreeSet<_> = named.split_terminator('\0').map(|path| f.project.join(path)).collect();
            let all = f.host("git config -z -f .git/generated --type=path --get-regexp 'hooks-?path'").stdout;
            let values = all.split_terminator('\0').map(|line| f.project.join(line.split_once('\n').unwrap().1));
            let others: BTreeSet<_> = values.filter(|path| !named.contains(path)).collect();
            assert!(!named.is_empty() && !others.is_empty(), "{text}");
            assert!(f.program("mkdir").args(&named).args(&others).status().unwrap().success());
            let script = r#"for it; do touch "$it/pre-commit" 2>/dev/null && printf '%s\0' "$it"; done; true"#;
            let paths = named.iter().chain(&others).map(|path| path.to_str().unwrap());
            let written = f.run_through("", ["sh", "-c", script, "sh"].into_iter().chain(paths)).succeeds().stdout;
            assert_eq!(written.split_terminator('\0').map(Into::into).collect::<BTreeSet<_>>(), others, "{text:?}");
        }
    });
}

#[test]
fn what_is_closed_is_not_taken_for_absent_unless_it_is_the_users_own() {
    under_run(|f| {
        // Nothing is closed to root.
        if f.user == User::Root {
            return;
        }
        f.repository().policy(WRITE).host(
            "mkdir closed; touch closed/more; git config include.path ../closed/more; git worktree add -q ~/linked
             mkdir -p ~/.config/git; mv .git .store; echo gitdir: .store > .git",
        );
        let run_without = |path: &str| {
            f.host(&format!("chmod 0 {path}"));
            let ran = f.run("echo ran");
            f.host(&format!("chmod 700 {path}"));
            ran
        };
        run_without("~/.config/git").prints("ran").lacks("git obeys");
        for path in ["closed", ".git", ".store"] {
            run_without(path).is_refused("cannot tell which files git obeys");
        }
        run_without(".store/worktrees/linked/gitdir").prints("ran").warns("gitdir` leads to is not protected");
    });
}
