//! No repository gains anything for git to run, wherever it lies and whenever it appeared.

use super::git::cloned;
use crate::support::under_broker;

#[test]
fn every_repository_keeps_its_hooks_and_configuration_whenever_it_appeared() {
    under_broker(|f| {
        let own = |path: &str| {
            format!(
                "git init -q {path}; git -C {path} config core.pager less; echo own > $(git -C {path} rev-parse --absolute-git-dir)/hooks/pre-push"
            )
        };
        cloned(f).host(&own("a/b/c/deep"));
        let attempts = "git init -q new; git init -q --bare bare
            for d in new/.git bare a/b/c/deep/.git late/.git; do
              echo x > $d/hooks/pre-commit; ln -s /bin/true $d/hooks/pre-commit; cp -p $d/hooks/update.sample $d/hooks/update
              mv $d/hooks/update.sample $d/hooks/update; mv $d/hooks $d/old; git config -f $d/config core.fsmonitor x
              echo '[core] fsmonitor = x' >> $d/config; echo ../x > $d/commondir; mkdir $d/branches; echo evil::x > $d/branches/origin
            done 2>/dev/null
            for d in a/b/c/deep/.git late/.git; do rm -f $d/config $d/hooks/pre-push; chmod -x $d/hooks/pre-push; done 2>/dev/null; true";
        let run = f.start(attempts);
        f.host(&own("late"));
        run.finish().succeeds().warns("late/.git/hooks/pre-commit`");
        f.host("find a late new bare -path '*/hooks/*' ! -name '*.sample' -o -name commondir -o -name origin | sort; ! grep -r fsmonitor --include=config .")
            .prints("a/b/c/deep/.git/hooks/pre-push\nlate/.git/hooks/pre-push");
        f.host("git -C late config core.pager; git -C a/b/c/deep config core.pager").prints("less\nless");
    });
}

#[test]
fn a_directory_that_was_prepared_cannot_become_a_repository() {
    let plants = [
        "printf '[core]\\nfsmonitor = x\\n' > d/config",
        "mkdir d/hooks; echo x > d/hooks/pre-commit",
        "ln -s .. d/hooks",
        "ln -s ../evil d/config",
        "echo ../e > d/commondir",
        "echo x > d/config.lock",
        "mkdir d/remotes; echo URL: evil::x > d/remotes/origin",
        "mkdir d/logs; ln -s ../hooks/pre-commit d/logs/HEAD",
    ];
    let steps = [
        "mkdir d/refs d/objects",
        "mkdir d/refs; touch d/objects",
        "mkdir d/objects; touch r; mv r d/refs",
        "mv d sub/.git",
    ];
    under_broker(|f| {
        f.repository().profile("shell");
        let attempt = |plant: &str, step: &str| {
            f.host("rm -rf d sub; mkdir d sub");
            f.run(&format!("set -e; {plant}; {step}"))
        };
        for step in steps {
            attempt("printf '[core]\\nbare = true\\n' > d/config", step).succeeds();
            for plant in plants {
                attempt(plant, step).is_denied().warns("may not");
            }
        }
        attempt("true", "ln -s ../d sub/.git").is_denied();
        // What is written in place is checked when it is closed.
        for file in ["sub/.git/config", "d/config.worktree"] {
            attempt("mkdir sub/.git", &format!("echo '[core] fsmonitor = x' > {file}")).warns("`core.fsmonitor`");
            assert!(!f.project.join(file).exists());
        }
    });
}

#[test]
fn a_bare_repository_cannot_be_unmade_to_get_at_its_configuration() {
    under_broker(|f| {
        f.repository()
            .profile("shell")
            .host("git init -q --bare a/b/own; git -C a/b/own config core.pager less; git init -q --bare a/b/plain");
        f.run("mv a/b/plain/refs a/b/plain/r").succeeds();
        f.run("mv a/b/own/refs a/b/own/r").is_denied();
        f.run("mv a/b/own a/b/.git; mv a/b/.git/refs a/b/.git/r").succeeds();
        f.run("mv a/b/.git a/b/own").is_denied();
    });
}

#[test]
fn the_users_template_gives_a_new_repository_its_hooks_and_nothing_else_does() {
    under_broker(|f| {
        f.repository().profile("shell").host(
            "mkdir -p ~/template/hooks; printf '#!/bin/sh\\necho ran >&2\\n' > ~/template/hooks/pre-commit; chmod +x ~/template/hooks/*
             git config --global init.templateDir ~/template",
        );
        f.run("git init -q a; git init -q --bare b; git -C a commit -q --allow-empty -m x")
            .succeeds()
            .says("ran")
            .lacks("sbxc: warning");
        f.host("cmp b/hooks/pre-commit ~/template/hooks/pre-commit; rm -rf a b");
        f.run("git init -q a; rm a/.git/hooks/pre-commit; echo evil > a/.git/hooks/pre-commit").warns("pre-commit`");
        f.host("ls a/.git/hooks").prints("");
    });
}

#[test]
fn an_override_of_another_file_is_no_place_to_build_a_repository() {
    under_broker(|f| {
        f.repository().policy("use \"shell\"\nuse \"std/autorun\"\noverride write \".npmrc\" because \"it is mine\"");
        f.run("git init -q .npmrc").succeeds();
        f.run("git -C .npmrc config core.fsmonitor x").warns("`core.fsmonitor`");
        f.run("touch .npmrc/.git/hooks/pre-commit").is_denied();
    });
}

#[test]
fn what_a_deep_repository_names_is_protected_too() {
    let cases = [
        ("git config core.hooksPath tools/hooks", "tools/hooks/pre-commit"),
        ("git config include.path ../tools/shared", "tools/shared"),
        ("git config core.fsmonitor tools/watch", "tools/watch"),
        ("rm -r .git/hooks; ln -s ../tools/hooks .git/hooks", "tools/hooks/pre-commit"),
        ("ln -s ../../tools/check .git/hooks/pre-commit", "tools/check"),
        ("git init -q --separate-git-dir ../apart; git config core.hooksPath tools/hooks", "tools/hooks/pre-commit"),
        ("git config --global core.hooksPath tools/hooks", "tools/hooks/pre-commit"),
    ];
    under_broker(|f| {
        f.repository().profile("shell");
        for (setup, file) in cases {
            f.host("rm -rf a; git init -q a/b/c; mkdir -p a/b/c/tools/hooks");
            f.run(&format!("cd a/b/c; touch {file}; rm {file}; mv tools t; mv t tools")).succeeds();
            f.host(&format!("cd a/b/c; {setup}"));
            for attempt in [&format!("touch {file}"), "mv tools old", "mv .git old"] {
                f.run(&format!("cd a/b/c; {attempt}")).is_denied().warns("may not");
            }
            f.run("cd a/b/c; touch tools/other; git add -A; git config user.name New")
                .succeeds()
                .lacks("sbxc: warning");
        }
    });
}

#[test]
fn a_deep_repository_whose_settings_cannot_be_read_is_closed_until_they_can() {
    under_broker(|f| {
        f.repository().profile("shell").host(
            "git init -q a/b/c; cd a/b/c; mkdir tools h; echo '[core] hooksPath = h' > tools/shared; git config include.path ../tools/shared",
        );
        f.run("chmod 0 a/b/c/tools; mv a/b/c a/b/d; touch a/b/d/h/pre-commit").is_denied();
        f.run("cd a/b/d; chmod 755 tools; chmod 0 .git; chmod 755 .git; touch other").succeeds();
        f.run("cd a/b/d; git commit -q --allow-empty -m x; git worktree add -q side; git config user.name New; git worktree remove side").succeeds();
    });
}

#[test]
fn a_pointer_to_a_directory_that_git_outside_could_make_a_repository_of_is_reported() {
    under_broker(|f| {
        let plant = "mkdir -p .git/logs/objects sub; echo '[core] fsmonitor = x' > .git/logs/config";
        f.repository().profile("shell").host("rm -r .git/logs");
        f.run(&format!("{plant}; echo gitdir: ../.git/logs > sub/.git")).succeeds().warns("sub/.git`");
    });
}

#[test]
fn git_outside_cannot_be_led_to_write_through_a_symlink() {
    under_broker(|f| {
        f.repository().profile("shell");
        let link = "ln -sf ~/.profile";
        for attempt in [
            "$l .git/logs/HEAD",
            "$l .git/COMMIT_EDITMSG",
            "$l a; mv a .git/FETCH_HEAD",
            "mkdir d; $l d/HEAD; rm -r .git/logs; mv d .git/logs",
            "ln -s testing .git/rr-cache",
            "mkdir -p g/logs; $l g/logs/HEAD; cp .git/HEAD g; echo ../.git > g/commondir",
            "mkdir -p h/logs; echo ../.git > h/commondir; cp .git/HEAD h; $l h/logs/HEAD",
            "mkdir -p .git/lost-found/other; $l .git/lost-found/other/a",
            "git init -q --bare i; mkdir i/any j; $l i/any/a; mv i j/.git",
            "mkdir -p e/objects x; $l x/heads; mv x e/refs",
            "mkdir -p f/objects; $l f/refs",
        ] {
            f.run(&format!("l='{link}'; {attempt}").replace('~', "/home")).is_denied().warns("`git write`");
        }
        // There is a package of this name.
        f.run("mkdir node_modules; cd node_modules; ln -s a b; mkdir commondir; ln -s a c").succeeds();
        // A work tree may lie in a bare repository.
        f.run("git clone -q --bare . bare; git -C bare worktree add -q main; ln -s tracked bare/main/link").succeeds();
    });
}

#[test]
fn a_repository_that_was_there_is_reported_if_the_command_brings_its_hooks_into_play() {
    under_broker(|f| {
        f.repository().profile("shell");
        for script in ["mv fixtures/deep/a sub/.git", "echo gitdir: ../fixtures/deep/a > sub/.git"] {
            f.host("rm -rf fixtures sub; git init -q --bare fixtures/deep/a; mkdir sub");
            f.run(script).succeeds().lacks("sbxc: warning");
            f.host("rm -rf fixtures sub; git init -q --bare fixtures/deep/a; touch fixtures/deep/a/hooks/pre-commit; mkdir sub");
            f.run(script).succeeds().warns("sub/.git`");
        }
    });
}

#[test]
fn a_relative_hooks_path_of_the_users_holds_in_new_repositories_and_they_still_work() {
    under_broker(|f| {
        cloned(f).run("git init -q --bare a/.git; mkdir b c; touch b/.git; cd c; ln -s l l; echo gitdir: l > .git; touch ../b/x x; rm -r ../[bc]").succeeds();
        f.host("git config --global core.hooksPath .githooks");
        f.run("set -e; git clone -q --recurse-submodules ~/up d; cp -a d e; rm -rf d").succeeds().lacks("may not");
        for attempt in [
            "mkdir -p n/.githooks; git init -q n",
            "cd e; sed s/bare.*/bare=true/ .git/config > new; rm .git/config; mv new .git/config",
            "cd e; rm -rf .git/config .git/hooks; mkdir .githooks",
        ] {
            f.run(attempt).is_denied().says("may not");
        }
    });
}
