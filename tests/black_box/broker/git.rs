//! Git's own changes to its configuration work, if they are harmless.

use super::python;
use crate::support::{Fixture, under_broker};

/// A clone of `~/up`, which has the branch `topic` and the submodule `~/lib`.
pub(super) fn cloned(f: &mut Fixture) -> &mut Fixture {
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
fn a_submodule_whose_hooks_lie_in_its_work_tree_keeps_that_tree() {
    under_broker(|f| {
        cloned(f).host("git submodule -q update --init");
        f.run("git config -f .git/modules/vendor/lib/config core.worktree ../../../../first").succeeds();
        f.host("mkdir first; git -C vendor/lib config core.hooksPath hooks");
        f.run("git config -f .git/modules/vendor/lib/config core.worktree ../../../../other").warns("`core.worktree`");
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
