//! Git's own changes to its configuration work, and no repository gains anything for git to run.

use super::python;
use crate::support::{Fixture, under_broker};

/// A clone of `~/up`, which has the branch `topic` and the submodule `~/lib`.
fn cloned(f: &mut Fixture) -> &mut Fixture {
    f.repository().host(
        "cd ~; mv project up; git clone -q up lib; cd up; git submodule -q add ~/lib vendor/lib; git commit -qm lib; git branch topic
         cd ..; git clone -q up project; git -C project config core.pager less",
    );
    f.policy("use \"shell\"\nwrite \"~/up\"\nread \"~/lib\"")
}

#[test]
fn commands_that_edit_the_configuration_work_as_they_do_outside() {
    let jobs = [
        "git switch -qc new; git push -qu origin new",
        "git checkout -qb topic origin/topic",
        "git branch -m renamed",
        "git remote add fork ~/lib; git fetch -q fork; git remote rename fork other; git remote remove other",
        "git remote set-url origin https://example.invalid/a.git",
        "git config user.name Other; git config pull.rebase true",
        "git submodule -q update --init; cat vendor/lib/tracked .git/modules/*/*/config; git submodule -q deinit --all",
        "git submodule -q add ~/lib more; git commit -qm more; git mv more moved; git -C moved status -s",
        "git worktree add -q side topic; git -C side commit -q --allow-empty -m x; git worktree remove --force side",
        "git sparse-checkout set vendor; git worktree add -q side; cat .git/config.worktree .git/worktrees/side/config.worktree",
        "git init -q new; git init -q --bare new.git; git init -q; cat new/.git/config new.git/config; rm -rf new new.git",
        "git clone -q --recurse-submodules ~/up a; mv a b; git -C b/vendor/lib log --format=%s; rm -rf b",
        "git clone -q ~/lib a; cp -a a b; tar c a | (mkdir c; tar x -C c); diff -r a b; diff -r a c/a",
    ];
    under_broker(|f| {
        cloned(f).host("mkdir $ROOT/start; cp -a ~/project ~/up $ROOT/start");
        for job in jobs {
            let script = format!("set -e; {job}; cat .git/config; ls -A .git | grep -v sample");
            let reset = "cd ~; rm -rf project up; cp -a $ROOT/start/* .";
            let outside = f.host(&script).stdout;
            f.host(reset);
            f.run(&script).prints(outside.trim_end_matches('\n')).lacks("sbxc: warning");
            f.host(reset);
        }
    });
}

#[test]
fn a_setting_that_runs_a_program_or_redirects_git_is_refused_by_name() {
    let settings = [
        ("core.fsmonitor ./x", "core.fsmonitor"),
        ("core.hooksPath x", "core.hookspath"),
        ("core.pager evil", "core.pager"),
        ("--unset core.pager", "core.pager"),
        ("core.worktree ../..", "core.worktree"),
        ("core.bare true", "core.bare"),
        ("include.path ../x", "include.path"),
        ("alias.st '!x'", "alias.st"),
        ("remote.origin.url 'ext::sh -c x'", "remote.*.url"),
        ("remote.origin.uploadpack x", "remote.*.uploadpack"),
        ("submodule.a.update '!x'", "submodule.*.update"),
        ("url.https://example.invalid/.insteadOf a", "url.*.insteadof"),
    ];
    under_broker(|f| {
        let before = cloned(f).host("cat .git/config; ls .git").stdout;
        for (setting, name) in settings {
            f.run(&format!("git config {setting}"))
                .is_denied()
                .warns(&format!("`git` may not change `{name}`"))
                .warns("std/project:");
        }
        for attempt in [
            "echo >> .git/config",
            "rm .git/config",
            "mv .git/config x",
            "ln .git/config x",
            "chmod 666 .git/config",
            "ln -s x l; mv l .git/config",
        ] {
            f.run(attempt).is_denied();
        }
        assert_eq!(f.host("cat .git/config; ls .git").stdout, before);
    });
}

#[test]
fn a_descriptor_or_a_link_that_was_kept_does_not_reach_the_saved_configuration() {
    under_broker(|f| {
        let evil = "printf '[core]\\nfsmonitor = x\\n'";
        cloned(f).run(&format!(
            "set -e; cp .git/config .git/new; ln .git/new kept; exec 5>> .git/new; mv .git/new .git/config; {evil} >&5; {evil} >> kept
             exec 5> .git/config.lock; cat .git/config >&5; printf '[user]\\nname = New\\n' >&5; mv .git/config.lock .git/config; {evil} >&5
             mkdir -p a/objects; cp /dev/null a/config; ln a/config also; exec 6>> a/config; mkdir a/refs; {evil} >&6; {evil} >> also"
        ))
        .succeeds();
        f.host("git config user.name; cat a/config; ! grep fsmonitor .git/config").prints("New");
    });
}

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
fn a_submodules_work_tree_stays_where_the_command_could_write() {
    under_broker(|f| {
        cloned(f);
        let with_module = |script: &str| {
            f.host("rm -rf .git/modules vendor/lib; mkdir vendor/lib");
            f.run(&format!("set -e; git submodule -q update --init; m=.git/modules/vendor/lib; {script}"))
        };
        with_module("git config -f $m/config core.worktree ../../../../other").succeeds();
        for value in ["~", "../../../../..", "../../../..", "../../../hooks", "../../../../out", "../../../../a/../.."]
        {
            with_module(&format!("ln -sfn ~ out; git config -f $m/config core.worktree {value}"))
                .is_denied()
                .warns("`core.worktree`");
        }
        for attempt in [
            "rm -r vendor/lib; ln -s ~ vendor/lib",
            "mv $m up",
            "mv .git/modules/vendor .git/up",
            "git config -f $m/config extensions.worktreeConfig true",
            "mv vendor v; mkdir w; ln -s ~ w/lib; mv w vendor",
        ] {
            with_module(attempt).is_denied();
        }
        // A later run knows nothing of the value, and still cannot move it.
        f.run("git clone -q --recurse-submodules ~/up a/b/c/d").succeeds();
        f.run("mv a/b/c/d/.git/modules/vendor/lib a/lib").is_denied();
        f.run("mv a/b/c/d/.git a/b/c/d/plain").is_denied();
        f.run("mv a/b/c/d e; mv e/.git/modules e/.git/MODULES").succeeds();
        f.run("mv e/.git e/plain").is_denied();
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
fn an_override_opens_what_it_names() {
    under_broker(|f| {
        f.repository().policy("use \"shell\"\noverride write \".git/config\" because \"it is mine\"");
        f.run("git config core.pager less; echo >> .git/config").succeeds().lacks("sbxc: warning");
        f.run("touch .git/hooks/pre-commit").is_denied();
        f.policy("use \"shell\"\noverride write \"a/b/r.git/hooks\" because \"it is mine\"")
            .host("git init -q --bare a/b/r.git");
        f.run("touch a/b/r.git/hooks/update").succeeds();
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
fn a_submodule_whose_hooks_lie_in_its_work_tree_keeps_that_tree() {
    under_broker(|f| {
        cloned(f).host("git submodule -q update --init");
        f.run("git config -f .git/modules/vendor/lib/config core.worktree ../../../../first").succeeds();
        f.host("git -C vendor/lib config core.hooksPath hooks");
        f.run("git config -f .git/modules/vendor/lib/config core.worktree ../../../../other").warns("`core.worktree`");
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
fn a_failure_to_stage_a_lock_leaves_none_behind() {
    under_broker(|f| {
        let program = "
import os
held = [(os.makedirs(f'{n}/.git'), open(f'{n}/.git/config', 'w')) for n in range(64)]
os.system('git config user.name New')";
        python(f.repository().profile("shell"), program).says("Too many open files in system");
        assert!(!f.project.join(".git/config.lock").exists());
    });
}

#[test]
fn the_configuration_is_never_torn_or_lost_while_both_sides_edit_it() {
    under_broker(|f| {
        f.repository().profile("shell").host("git config core.pager less");
        let edit = |side: &str| {
            format!(
                "for n in $(seq 25); do until git config branch.{side}$n.remote origin 2>/dev/null; do :; done; done"
            )
        };
        let mut run = f.start(&edit("inside"));
        run.resume();
        f.host(&edit("outside"));
        crate::support::Ran::from(run.0.wait_with_output().unwrap()).succeeds().lacks("sbxc: warning");
        f.host("git config core.pager; grep -c remote .git/config; ! ls -A .git | grep -e lock -e sbxc")
            .prints("less\n50");
        python(f, "import os; open('.git/config.lock', 'w').write('#' * 2000000); os.rename('.git/config.lock', '.git/config')").says("too large");
        f.host("git config core.pager").prints("less");
    });
}

#[test]
fn a_lock_that_git_outside_holds_is_out_of_reach() {
    under_broker(|f| {
        f.repository().profile("shell").host("cp .git/config .git/config.lock");
        for attempt in ["echo >> $l", "ln $l x", "rm $l", "mv $l x", "touch x; mv x $l"] {
            f.run(&format!("l=.git/config.lock; {attempt}")).is_denied();
        }
        f.run("cp .git/config .git/new; mv .git/new .git/config").exits(1).says("busy");
        f.host("cmp .git/config .git/config.lock; rm .git/config.lock");
        f.run("echo '[core] pager = x' > .git/config.lock; wc -c < .git/config.lock; rm .git/config.lock").prints("0");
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
fn a_configuration_that_is_written_in_place_outlasts_a_long_wait_for_another_run() {
    under_broker(|f| {
        let program = "
import fcntl, os, time
os.makedirs('a/.git')
project = os.open('.', os.O_RDONLY)
with open('a/.git/config', 'w') as file:
    file.write('[user] name = A')
    fcntl.lockf(project, fcntl.LOCK_SH)
time.sleep(1.3)
os.close(project)
os.mkdir('b')
print(open('a/.git/config').read())";
        python(f.repository().profile("shell"), program).prints("[user] name = A").lacks("sbxc: warning");
    });
}
