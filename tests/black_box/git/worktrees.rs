//! Worktrees that the user adds and removes while a command runs.

use super::{WRITE, assert_only_writes, linked};
use crate::support::{everywhere, under_mounts, under_run, with_namespaces};

const OTHER: &str = "git clone -q --bare . .git/other; git -C .git/other config core.bare false
                     git -C .git/other config core.fsmonitor 'touch ~/ran; false'; R=.git/worktrees/added";

#[test]
fn an_ordinary_worktree_that_is_added_during_a_run_is_not_reported() {
    under_run(|f| {
        f.repository().host("git sparse-checkout set a; git config --worktree core.pager less");
        let paused = f.policy(WRITE).start("git worktree add -q own; sleep .1");
        f.host("git worktree add -q ~/added; git worktree add -q inside");
        paused.finish().succeeds().lacks("warning");
        f.run("true").succeeds().lacks("warning");
    });
}

#[test]
fn a_redirected_worktree_is_reported_after_the_run_and_at_the_next_launch() {
    for (tree, forgery, reason) in [
        ("~/added", "echo ../../other > $R/commondir", "does not lead to its own repository"),
        ("~/added", "rm $R/commondir; cp -r .git/other/* $R", "has no `commondir`"),
        ("~/added", "mv $R .git/moved; echo ../other > .git/moved/commondir; ln -s ../moved $R", "is a symlink"),
        (
            "~/added",
            "mv .git/worktrees .git/w; ln -s w .git/worktrees; echo ../../other > $R/commondir",
            "is a symlink",
        ),
        (
            "a/b/added",
            "cp $R/index .git/other; echo gitdir: $PWD/.git/other > a/b/added/.git",
            "does not lead to its worktree's",
        ),
    ] {
        under_mounts(|f| {
            f.without_broker();
            let paused = f.repository().policy(WRITE).start(&format!("{OTHER}; {forgery}"));
            f.host(&format!("git worktree add -q {tree}"));
            paused.finish().succeeds().warns(reason);
            f.run("true").succeeds().warns(reason).says("W0020");
            f.ask("compile", &[]).says(reason);
            f.host(&format!("git -C {tree} status >/dev/null; rm ~/ran"));
        });
    }
}

#[test]
fn settings_that_are_planted_for_a_new_worktree_are_reported() {
    under_mounts(|f| {
        f.without_broker();
        let plant = "git config -f .git/worktrees/added/config.worktree core.fsmonitor x";
        let paused = f.repository().policy(WRITE).start(plant);
        f.host("git worktree add -q ~/added");
        paused.finish().succeeds().warns("config.worktree` was written");
        f.run("true").succeeds().warns("did not write it");
    });
}

#[test]
fn registrations_that_the_command_closes_are_reported() {
    under_run(|f| {
        let paused = f
            .repository()
            .policy(WRITE)
            .start(&format!("{OTHER}; echo ../../other > $R/commondir; chmod 300 .git/worktrees"));
        f.host("git worktree add -q ~/added");
        paused.finish().succeeds().warns(".git/worktrees");
        f.run("true").succeeds().warns(".git/worktrees");
    });
}

#[test]
fn another_worktrees_registration_gets_a_placeholder_only_where_git_would_obey_the_file() {
    const FILE: &str = ".git/worktrees/linked/config.worktree";
    with_namespaces(|f| {
        f.without_broker();
        linked(f);
        let paused = f.policy(WRITE).start("true");
        f.host(&format!("test ! -e {FILE}; test -e .git/config.worktree"));
        paused.finish().succeeds();
        f.host("git config extensions.worktreeConfig true");
        f.run(&format!("echo made; echo >> {FILE}")).is_denied().shows("made");
    });
}

#[test]
fn a_worktree_that_is_removed_during_a_run_is_not_reported() {
    under_run(|f| {
        linked(f);
        let paused = f.policy(WRITE).start("true");
        f.host("git worktree remove ~/linked");
        paused.finish().succeeds().lacks("warning");
    });
}

const HOOKS: &str = "mkdir .githooks; touch .githooks/pre-commit; git add .; git commit -qm hooks
                     git config core.hooksPath .githooks";

#[test]
fn a_worktree_in_the_tree_is_protected_however_many_registrations_there_are() {
    under_run(|f| {
        f.repository().policy(WRITE).host(&format!("{HOOKS}; git worktree add -q wt"));
        f.run("cd .git/worktrees; mkdir $(seq 65)").succeeds();
        assert_only_writes(f, "wt/tracked", &["wt/.githooks/pre-commit", "wt/.git"]);
    });
}

#[test]
fn a_worktree_that_another_rule_makes_writable_is_protected() {
    everywhere(|f| {
        f.repository().host(&format!("{HOOKS}; git worktree add -q ../linked"));
        for (own, other) in [("project", "../linked"), ("linked", "../project")] {
            f.cwd = f.home.join(own);
            f.policy(&format!("{WRITE}\nwrite \"{other}\""));
            assert_only_writes(f, &format!("{other}/tracked"), &[&format!("{other}/.githooks/pre-commit")])
                .lacks("W0020");
        }
    });
}

#[test]
fn a_repository_that_the_index_of_a_new_worktree_gains_is_reported() {
    under_mounts(|f| {
        f.without_broker();
        f.repository().host("git clone -q . ~/library; git submodule -q add ~/library library; git commit -qm add");
        f.policy(WRITE).run("git worktree add -q plain").succeeds().lacks("warning");
        f.run("git worktree add -q wt; git clone -q . wt/inner; git -C wt add inner 2>/dev/null")
            .succeeds()
            .warns("the index gained")
            .says("wt/inner`");
    });
}
