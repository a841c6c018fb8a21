//! Programs in the tree that git's settings name.

use super::{WRITE, assert_only_writes};
use crate::support::{Fixture, everywhere, under_mounts, under_run};

/// Makes a script that records that it ran.
fn script(f: &Fixture, path: &str) {
    f.host(&format!("mkdir -p \"$(dirname '{path}')\"; printf '#!/bin/sh\\ntouch \"$HOME/ran\"; exit 1\\n' > '{path}'; chmod +x '{path}'"));
}

/// A setting, its value with `@` for the script, and a git command that runs it.
const CASES: &[(&str, &str, &str)] = &[
    ("core.fsmonitor", "@", "status"),
    ("core.editor", "sh -e @ --wait", "commit --allow-empty"),
    ("sequence.editor", "cd tools && ../@", "rebase -i --root"),
    ("core.sshCommand", "env A=b \"$HOME/project/@\" -v", "ls-remote host.invalid:x"),
    ("diff.external", "~/project/@", "show --ext-diff"),
    ("diff.x.command", "$(git rev-parse --show-toplevel)/@", "show --ext-diff"),
    ("diff.x.textconv", "sh -c './@ \"$0\"' 2>/dev/null", "show"),
    ("filter.x.clean", "cat | `pwd`/@", "hash-object tracked"),
    ("filter.x.smudge", "true; '@' %f", "cat-file --filters HEAD:tracked"),
    ("credential.helper", "!f() { . ./@; }; f", "credential reject <<E\nurl=https://host.invalid\nE"),
    ("alias.x", "!@", "x"),
    ("gpg.program", "@", "commit -S --allow-empty -m x"),
    ("trailer.x.cmd", "true && exec @", "interpret-trailers --trailer x=y </dev/null"),
];

#[test]
fn a_script_that_git_runs_for_a_setting_is_protected() {
    everywhere(|f| {
        f.repository().host("echo '* diff=x filter=x' > .git/info/attributes; cp .git/config ~/plain");
        let paths: Vec<_> = (0..CASES.len()).map(|number| format!("tools/script{number}")).collect();
        for ((name, value, command), path) in CASES.iter().zip(&paths) {
            script(f, path);
            f.write("../value", value.replace('@', path));
            let set = format!("{name} \"$(cat ~/value)\"");
            f.host(&format!("git config {set}; git config -f ~/all {set}\n{{ git {command}\n}} || true"));
            f.host(&format!("rm ~/ran || {{ echo git did not run {name}; false; }}; git rebase --abort || true; cp ~/plain .git/config"));
        }
        f.host("git config include.path ~/all");
        let paths: Vec<_> = paths.iter().map(String::as_str).collect();
        assert_only_writes(f.policy(WRITE), "tools/other", &paths).lacks("W0020");
    });
}

#[test]
fn templates_drivers_and_files_in_other_writable_trees_are_protected() {
    everywhere(|f| {
        f.repository().env("GIT_PAGER", "tools/pager").host(
            "mkdir -p template/hooks tools ~/shared; touch tools/pager tools/merge.py ssh.config ~/shared/helper
             git config init.templateDir $PWD/template; git config merge.x.driver 'python3 tools/merge.py %A'
             git config core.sshCommand 'ssh -F ssh.config'; git config credential.helper ~/shared/helper
             git config alias.notes '!cat ./tracked'",
        );
        let helper = f.home.join("shared/helper");
        let protected = ["template/hooks/x", "tools/pager", "tools/merge.py", "ssh.config", helper.to_str().unwrap()];
        assert_only_writes(f.policy(&format!("{WRITE}\nwrite \"~/shared\"")), "tracked", &protected);
        f.policy(&format!("{WRITE}\noverride write \"tools/pager\" because \"it is being written\""));
        assert_only_writes(f, "tools/pager", &["tools/merge.py"]);
    });
}

#[test]
fn the_scripts_that_husky_runs_are_protected() {
    for directory in ["web/.husky", "web/hooks"] {
        everywhere(|f| {
            f.repository().host(&format!(
                "mkdir -p {directory}/_; touch {directory}/pre-commit; git config core.hooksPath {directory}/_"
            ));
            assert_only_writes(f.policy(WRITE), "web/index.html", &[&format!("{directory}/pre-commit")]);
        });
    }
}

#[test]
fn a_program_that_cannot_be_protected_gets_a_warning() {
    everywhere(|f| {
        f.repository().policy(WRITE).host("touch real; ln -s real link; git config core.pager 'less -R'");
        f.run("echo ran").prints("ran").lacks("W0020");
        for (value, reason) in [
            ("$TOOLS/convert", "cannot work out"),
            ("npx convert", "loads code from"),
            ("python3 -m convert", "loads code from"),
            ("./link", "add `protect"),
        ] {
            f.host(&format!("git config diff.x.textconv '{value}'"));
            assert_only_writes(f, "tracked", &[]).says("W0020").says("diff.*.textconv").says(reason);
        }
        assert_only_writes(f, "tracked", &["real"]);
    });
}

#[test]
fn a_script_that_is_absent_is_reported_if_it_appears() {
    under_mounts(|f| {
        f.without_broker();
        f.repository().policy(WRITE).host("git config core.fsmonitor ./watch");
        f.run("touch other").succeeds().lacks("warning");
        f.run("touch watch").succeeds().warns("/watch`");
    });
}

#[test]
fn a_script_is_protected_however_the_command_comes_to_it() {
    let cases = [
        ("diff.#.command", "(cd a && ./y); @"),
        ("diff.#.command", "sh -c 'cd a && ./y'; @"),
        ("diff.#.command", "bash -eo pipefail -c '@ --flag'"),
        ("diff.#.command", "eval \"@ -v\""),
        ("diff.#.command", "p=@; $p"),
        ("diff.#.command", "PATH=tools:$PATH #"),
        ("diff.#.command", "timeout -s KILL 5 @"),
        ("core.sshCommand", "ssh -o ProxyCommand=\"@ %h\""),
        ("core.sshCommand", "ssh -F@"),
        ("alias.#", "!(cd a && ./y); @"),
        ("alias.#", "!bash -o pipefail @"),
        ("alias.#", "!perl -Mstrict @"),
        ("alias.#", "!timeout 5s @ tracked"),
        ("alias.#", "!case $1 in a|*/*) @;; esac"),
    ];
    under_run(|f| {
        f.repository().host("mkdir a tools; touch a/y");
        let mut paths = vec!["a/y".to_owned()];
        for (number, (name, value)) in cases.iter().enumerate() {
            let fill = |text: &str| text.replace('@', "tools/#").replace('#', &format!("x{number}"));
            f.write("../value", fill(value));
            f.host(&fill(&format!("touch @; git config --add {name} \"$(cat ~/value)\"")));
            paths.push(fill("@"));
        }
        let paths: Vec<_> = paths.iter().map(String::as_str).collect();
        assert_only_writes(f.policy(WRITE), "tracked", &paths).lacks("W0020");
    });
}

#[test]
fn a_program_that_is_not_known_gets_a_warning_but_an_ordinary_alias_gets_none() {
    under_run(|f| {
        f.repository().policy(WRITE).host("cp .git/config ~/plain");
        let run_with = |name: &str, value: &str| {
            f.write("../value", value);
            f.host(&format!("cp ~/plain .git/config; git config {name} \"$(cat ~/value)\""));
            f.run("true").succeeds()
        };
        for value in ["sh -c \"true; $UNSET/tools/x\"", "python3 -W ignore -m x", "timeout 5s npx x", "sh tools/[x]"] {
            run_with("core.pager", value).warns("core.pager");
        }
        run_with("alias.x", "!sh tools/*.sh").warns("cannot work out");
        for value in [
            "!f() { case \"$1\" in -h) echo;; */*) echo r;; esac; }; f",
            "!f() { n=$(($1/2)); echo $n; }; f",
            "!f() { [ -d \"$1\" ] && cd \"$1\" && $TOOLS/x; }; f",
        ] {
            run_with("alias.x", value).lacks("warning");
        }
    });
}

#[test]
fn the_programs_that_git_falls_back_on_are_protected() {
    under_run(|f| {
        let names = ["EDITOR", "VISUAL", "PAGER", "SSH_ASKPASS"];
        f.repository().host(&format!("touch {}", names.join(" ")));
        for name in names {
            f.env(name, format!("./{name}"));
        }
        assert_only_writes(f.policy(WRITE), "tracked", &names).lacks("W0020");
    });
}
