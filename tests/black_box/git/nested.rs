//! Submodules, and other repositories that lie in the tree.

use super::{WRITE, assert_only_writes};
use crate::support::{everywhere, under_mounts, under_run, with_namespaces};

#[test]
fn the_repositories_in_a_directory_of_checkouts_are_protected() {
    everywhere(|f| {
        f.repository()
            .host("for it in app team/lib; do git clone -q . ~/work/$it; done; git clone -q --bare . ~/work/bare.git");
        f.cwd = f.home.join("work");
        let protected =
            ["app/.git/config", "app/.git/hooks/x", "team/lib/.git/config", "bare.git/config", "bare.git/hooks/x"];
        assert_only_writes(f.policy(WRITE), "app/tracked", &protected).lacks("W0020");
        f.run("git -C app commit -qam two && echo done").prints("done");
    });
}

#[test]
fn an_untracked_repository_at_the_top_of_another_is_protected_and_a_broken_one_is_a_warning() {
    everywhere(|f| {
        f.repository().host("git clone -q . inner");
        assert_only_writes(f.policy(WRITE), "inner/tracked", &["inner/.git/config"]).lacks("W0020");
        f.host("echo spoiled > inner/.git/index");
        assert_only_writes(f, "inner/tracked", &["inner/.git/config"]).says("W0020");
    });
}

#[test]
fn a_search_that_passes_its_bounds_gets_a_warning() {
    under_run(|f| {
        f.repository().host("for n in $(seq 10 42); do git init -q --template= ~/work/$n; done");
        f.cwd = f.home.join("work");
        assert_only_writes(f.policy(WRITE), "10/new", &["41/.git/config"]).warns("holds 33 repositories");
        f.host("rm -rf 42").succeeds();
        f.run("true").succeeds().lacks("W0020");
        f.host("touch $(seq 100 2100)");
        f.run("true").succeeds().warns("too large to search");
    });
}

#[test]
fn a_repository_beyond_the_search_at_launch_is_reported_if_its_hooks_or_config_change() {
    under_mounts(|f| {
        f.without_broker();
        f.repository().policy(WRITE).host("git clone -q . a/b/old; git -C a/b/old config core.pager less; sleep .1");
        f.run("sleep .1; git clone -q . a/b/new; git -C a/b/old commit -qm two --allow-empty")
            .succeeds()
            .lacks("warning");
        f.run("sleep .1; git -C a/b/old config core.fsmonitor x; touch a/b/new/.git/hooks/pre-push")
            .succeeds()
            .warns("old/.git/config` was written")
            .warns("new/.git/hooks/pre-push` was written");
    });
}

#[test]
fn a_tree_that_the_command_fills_past_the_search_is_reported_once() {
    under_mounts(|f| {
        f.without_broker();
        f.repository().policy(WRITE).run("mkdir $(seq 100)").succeeds().lacks("warning");
        f.run("mkdir more").succeeds().warns("grown too large");
        f.run("true").succeeds().lacks("warning");
        f.ask("explain", &[]).shows("too large to search");
    });
}

#[test]
fn a_directory_that_the_command_closes_is_reported() {
    under_mounts(|f| {
        f.without_broker().repository().policy(WRITE);
        let ran = f.run("git init -q inner; git -C inner config core.fsmonitor x; chmod 0 inner").succeeds();
        // Root reads it all the same.
        ran.warns("/inner");
    });
}

#[test]
fn a_submodules_git_directory_is_found_by_its_name() {
    with_namespaces(|f| {
        f.without_broker();
        f.repository().host(
            "git clone -q . ~/library; git submodule -q add --name the/name ~/library vendor/library; git commit -qm add
             git clone -q . ~/clone",
        );
        assert_only_writes(f.policy(WRITE), "vendor/library/new", &[".git/modules/the/name/config"]);
        f.cwd = f.home.join("clone");
        let (words, _) = f.launch_words().unwrap_or_else(|ran| panic!("{ran}"));
        let ran = f.run("mkdir -p .git/modules/the; git init -q --bare .git/modules/the/name").succeeds();
        if f.launcher == crate::support::Launcher::Script {
            crate::support::Ran::of(f.program(&words[0]).args(&words[1..]).arg("true")).is_refused("the/name");
        } else {
            ran.warns("modules/the/name` appeared");
        }
    });
}

#[test]
fn a_git_directory_under_a_name_that_the_command_chose_is_reported() {
    under_mounts(|f| {
        f.without_broker();
        f.repository().policy(WRITE).run("mkdir -p .git/modules/empty").succeeds().lacks("warning");
        f.run("git init -q --bare .git/modules/any/name").succeeds().warns("any/name` appeared");
        f.run("ln -s ../../elsewhere .git/modules/link").succeeds().warns("link` appeared");
        f.run("true").succeeds().warns("link` is a symlink");
    });
}

#[test]
fn a_pointer_that_is_not_utf_8_is_followed_to_protect_what_it_names() {
    under_run(|f| {
        f.repository().host(r#"D=$(printf 'store\377'); mv .git $D; echo "gitdir: $D" > .git; git status >/dev/null"#);
        f.policy(WRITE)
            .run("echo >> tracked && echo made; for it in store*; do echo >> $it/config; done")
            .is_denied()
            .shows("made");
    });
}

#[test]
fn a_bare_repository_that_is_named_is_protected() {
    everywhere(|f| {
        f.repository().host("git clone -q --bare . ~/b.git");
        f.cwd = f.home.join("b.git");
        assert_only_writes(f.policy(WRITE), "description", &["config", "hooks/pre-receive"]).lacks("W0020");
        f.run("git branch other && git gc -q && echo done").prints("done").lacks("warning");
    });
}

#[test]
fn a_repository_that_is_renamed_into_place_is_reported() {
    for (tree, staged, hide) in
        [("sub", "sub/.git", "touch sub/.git/new"), ("a/b/sub", "a/b/sub/.git", "true"), ("a/b/sub", "a/b", "true")]
    {
        under_mounts(|f| {
            f.without_broker();
            f.repository().policy(WRITE).host(&format!(
                "for it in {tree} x/y/old; do git clone -q . $it; git -C $it config core.pager less; done
                 mv {staged} {staged}-stage; sleep .1"
            ));
            f.run("cd x/y/old; touch new ../new; git add new; git commit -qm two; sleep .3")
                .succeeds()
                .lacks("warning");
            f.run(&format!("mv {staged}-stage {staged}; {hide}; sleep .3"))
                .succeeds()
                .warns("sub/.git/config` was written");
        });
    }
}

#[test]
fn an_intact_worktree_of_a_new_clone_is_not_reported() {
    under_mounts(|f| {
        f.without_broker();
        let add = |name| format!("git clone -q . {name}; git -C {name} worktree add -q ../{name}w");
        f.repository().policy(WRITE).run(&add("c1")).succeeds().lacks("warning");
        f.run(&format!("{}; git config -f c2/.git/worktrees/c2w/config.worktree core.pager less", add("c2")))
            .succeeds()
            .warns("c2w/config.worktree` was written");
        f.run(&format!("{}; echo ../../../../c1/.git > c3/.git/worktrees/c3w/commondir", add("c3")))
            .succeeds()
            .warns("c3w/commondir` was written");
    });
}
