//! `git read`, `git write` and `with worktrees`, against real git.

mod index;
mod nested;
mod programs;
mod settings;
mod user_settings;
mod worktrees;

use crate::support::{Fixture, GIT, Ran, everywhere, have_all, under_mounts, under_run, with_namespaces};

const WRITE: &str = "read \"~/.gitconfig\"\nscratch \"/tmp\"\ngit write \".\"";
const COMMIT: &str = "echo two > new && git add -A && git commit -qm two && git log -1 --format=%s";

/// The project is a main worktree, with a linked one at `~/linked`.
fn linked(f: &mut Fixture) {
    f.repository().host("git worktree add -q ~/linked; echo SECRET > untracked");
}

fn assert_protected(f: &Fixture, git_dir: &str) {
    for target in ["hooks/pre-commit", "config", "config.worktree"] {
        f.run(&format!("echo x >> {git_dir}/{target}")).is_denied();
    }
}

/// The command can write `control`, and none of `protected`.
#[track_caller]
fn assert_only_writes(f: &Fixture, control: &str, protected: &[&str]) -> Ran {
    let script = "for file; do (echo >> \"$file\") 2>/dev/null && echo \"$file\"; done; true";
    f.run_through("", ["sh", "-c", script, "sh", control].iter().chain(protected)).prints(control)
}

#[test]
fn everyday_commands_work_and_hooks_and_config_cannot_change() {
    everywhere(|f| {
        f.repository().policy(WRITE);
        f.run(COMMIT).prints("two");
        f.run(
            "set -e; echo x >> new; git stash -q; git switch -qc topic HEAD~; git commit -qm three --allow-empty
               git rebase -q main; git stash pop -q; git gc -q; git status --short",
        )
        .prints(" M new");
        assert_protected(f, ".git");
        f.run("git config core.fsmonitor evil").is_denied();
        f.host("git fsck --no-dangling; git config core.fsmonitor || echo unset").prints("unset");
    });
}

#[test]
fn the_git_directory_cannot_be_swapped_for_a_new_one() {
    everywhere(|f| {
        f.repository().policy(WRITE);
        f.run("mv tracked moved && echo moved; mv .git old").is_denied().shows("moved");
    });
}

#[test]
fn a_linked_worktree_commits_but_gains_neither_the_main_tree_nor_its_hooks() {
    for relative in [false, true] {
        everywhere(|f| {
            linked(f);
            if relative {
                f.host(
                    "echo 'gitdir: ../project/.git/worktrees/linked' > ~/linked/.git
                        echo ../../../../linked/.git > .git/worktrees/linked/gitdir",
                );
            }
            f.cwd = f.home.join("linked");
            f.policy(WRITE).run(&format!("{COMMIT} && git gc -q")).prints("two");
            f.run("cat ~/project/untracked").is_denied();
            assert_protected(f, "~/project/.git");
            for pointer in ["gitdir", "commondir", "config.worktree", "../../../../linked/.git"] {
                f.run(&format!("echo x >> ~/project/.git/worktrees/linked/{pointer}")).is_denied();
            }
        });
    }
}

#[test]
fn with_worktrees_grants_the_siblings_from_either_side() {
    everywhere(|f| {
        linked(f);
        f.host("git worktree add -q ~/third");
        f.policy(WRITE).run("cat ~/linked/tracked").is_denied();
        f.policy(&format!("{WRITE} with worktrees")).run(&format!("cd ~/linked; {COMMIT}")).prints("two");
        f.run("echo x > ~/linked/.git").is_denied();
        f.cwd = f.home.join("linked");
        f.run(&format!("cat ~/project/untracked; cd ~/third; {COMMIT}")).prints("SECRET\ntwo");
        assert_protected(f, "~/project/.git");
        f.policy("git read \".\" with worktrees")
            .run("git log -1 --format=%s; touch ~/third/x")
            .is_denied()
            .shows("two");
    });
}

#[test]
fn a_main_worktree_above_the_named_one_is_not_granted() {
    everywhere(|f| {
        f.repository().host("git worktree add -q nested; echo SECRET > untracked");
        f.cwd = f.project.join("nested");
        f.policy(&format!("{WRITE} with worktrees"))
            .run(&format!("{COMMIT}; cat ../untracked"))
            .is_denied()
            .shows("two");
    });
}

#[test]
fn a_bare_main_repository_is_granted_but_not_its_parent() {
    everywhere(|f| {
        f.repository().host("git clone -q --bare . ~/repos/bare.git; git -C ~/repos/bare.git worktree add -q ~/linked; echo SECRET > ~/repos/x");
        f.cwd = f.home.join("linked");
        f.policy(&format!("{WRITE} with worktrees")).run(&format!("{COMMIT}; cat ~/repos/x")).is_denied().shows("two");
        assert_protected(f, "~/repos/bare.git");
    });
}

#[test]
fn a_submodule_commits_and_is_protected_from_either_side() {
    everywhere(|f| {
        f.repository()
            .host("git clone -q . ~/library; git submodule -q add ~/library vendor/library; git commit -qm add");
        f.policy(WRITE).run(&format!("cd vendor/library; {COMMIT}")).prints("two");
        assert_protected(f, ".git/modules/vendor/library");
        f.run("echo x > vendor/library/.git").is_denied();
        f.cwd = f.project.join("vendor/library");
        f.run("git commit -q --allow-empty -m three && echo done; cat ~/project/.git/HEAD").is_denied().shows("done");
        assert_protected(f, "~/project/.git/modules/vendor/library");
    });
}

#[test]
fn an_embedded_repository_in_the_index_is_protected_whatever_the_index_format() {
    for format in ["--index-version 2", "--index-version 4", "--split-index"] {
        under_run(|f| {
            f.repository().host(&format!("git clone -q . inner; git add inner 2>/dev/null; git update-index {format}"));
            f.policy(WRITE).run("touch inner/new && echo made; echo x >> inner/.git/config").is_denied().shows("made");
        });
    }
}

#[test]
fn in_tree_hooks_and_included_configs_are_protected() {
    everywhere(|f| {
        f.repository().host(
            "mkdir .githooks; git config core.hooksPath .githooks; git config include.path ../team.config
             git config 'includeIf.onbranch:x.path' ../absent.config; touch team.config",
        );
        f.policy(WRITE).run(&format!("{COMMIT}; git ls-files")).prints("two\nnew\nteam.config\ntracked");
        for target in [".githooks/pre-commit", "team.config"] {
            f.run(&format!("echo x >> {target}")).is_denied();
        }
    });
}

#[test]
fn a_script_that_a_hook_links_to_is_protected() {
    everywhere(|f| {
        f.repository().host("touch check.sh; ln -s ../../check.sh .git/hooks/pre-push");
        f.policy(WRITE).run("touch other.sh && echo made; echo x >> check.sh").is_denied().shows("made");
    });
}

#[test]
fn an_override_opens_what_git_write_protects() {
    everywhere(|f| {
        f.repository().policy(&format!("{WRITE}\noverride write \".git/config\" because \"it sets upstreams\""));
        f.run("git config a.b c && git config a.b; touch .git/hooks/x").is_denied().shows("c");
    });
}

#[test]
fn a_project_inside_a_dotfiles_repository_gains_nothing() {
    if !have_all(&[GIT]) {
        return;
    }
    everywhere(|f| {
        f.host("git init -q ~; echo one > file");
        f.policy(&format!("{WRITE} with worktrees")).run("cat file ~/.git/HEAD").is_denied().shows("one");
        f.host("ls -A").prints("file");
        f.ask("explain", &[]).shows("--project");
    });
}

/// After `forgery`, the project must gain nothing of the repository at `~/victim`.
fn assert_gains_nothing(forgery: &str, reason: &str) {
    everywhere(|f| {
        f.repository().host("mv ~/project ~/victim; mkdir ~/project; cd ~/victim; echo SECRET | tee .git/description file; git worktree add -q ~/other");
        f.host(&format!("echo one > own; V=~/victim/.git; {forgery}"));
        f.policy(&format!("{WRITE} with worktrees"));
        f.run("cat own ~/victim/.git/description ~/victim/file").is_denied().shows("one");
        f.ask("explain", &[]).shows("not vouched").shows(reason);
    });
}

#[test]
fn a_pointer_to_another_repository_grants_nothing() {
    assert_gains_nothing("echo gitdir: $V > .git", "core.worktree");
}

#[test]
fn a_symlink_to_another_repository_grants_nothing() {
    assert_gains_nothing("ln -s $V .git", "symlink");
}

#[test]
fn a_pointer_to_another_worktrees_registration_grants_nothing() {
    assert_gains_nothing("echo gitdir: $V/worktrees/other > .git", "another worktree");
}

#[test]
fn a_registration_outside_the_repository_grants_nothing() {
    let forgery = "mkdir fake; echo $V > fake/commondir; echo $PWD/.git > fake/gitdir; echo gitdir: fake > .git";
    assert_gains_nothing(forgery, "not directly inside");
}

#[test]
fn a_registration_that_is_a_symlink_out_of_worktrees_grants_nothing() {
    let forgery = "mkdir fake; echo $V > fake/commondir; echo $PWD/.git > fake/gitdir
                   ln -s $PWD/fake $V/worktrees/fake; echo gitdir: $V/worktrees/fake > .git";
    assert_gains_nothing(forgery, "not directly inside");
}

#[test]
fn a_submodule_directory_that_names_another_tree_grants_nothing() {
    assert_gains_nothing("git -C ~/victim config core.worktree ~/victim; echo gitdir: $V > .git", "core.worktree");
}

#[test]
fn an_odd_pointer_file_grants_nothing_and_does_not_hang() {
    with_namespaces(|f| {
        f.without_broker();
        f.host("mkfifo .git");
        f.policy(WRITE).run("echo ran").is_refused("is a FIFO");
        f.policy("git read \".\"").ask("explain", &[]).shows("not vouched").shows("FIFO");
    });
    assert_gains_nothing("echo gitdir: $V > .git; truncate -s 100G .git", "larger than");
    assert_gains_nothing(r"printf 'gitdir: \377\376' > .git", "not a git pointer");
}

/// After `forgery` of a registration in the project's own repository, `~/victim` stays hidden.
fn assert_sibling_is_not_granted(forgery: &str, reason: &str) {
    everywhere(|f| {
        linked(f);
        f.host(&format!("R=$PWD/.git/worktrees/forged; mkdir $R ~/victim; echo SECRET > ~/victim/file; echo ../.. > $R/commondir; {forgery}"));
        f.policy("git read \".\" with worktrees").run("cat ~/linked/tracked ~/victim/file").is_denied().shows("one");
        f.ask("explain", &[]).shows(reason);
    });
}

#[test]
fn a_registration_with_no_back_link_is_not_granted() {
    assert_sibling_is_not_granted("echo ~/victim/.git > $R/gitdir", "does not exist");
    assert_sibling_is_not_granted("echo ~/victim/.git > $R/gitdir; echo gitdir: $R/../linked > ~/victim/.git", "back");
}

#[test]
fn a_registration_and_an_ordinary_file_that_name_each_other_are_not_granted() {
    assert_sibling_is_not_granted(
        "echo ~/victim/notes > $R/gitdir; echo gitdir: $R > ~/victim/notes",
        "does not name a `.git`",
    );
}

#[test]
fn a_worktree_whose_pointer_is_a_symlink_out_of_it_is_not_granted() {
    let forgery = "echo ~/victim/.git > $R/gitdir; echo gitdir: $R > planted; ln -s $PWD/planted ~/victim/.git";
    assert_sibling_is_not_granted(forgery, "is a symlink");
}

#[test]
fn hundreds_of_worktrees_are_all_granted_and_all_protected() {
    under_run(|f| {
        f.repository().host(
            "for n in $(seq 300); do R=$PWD/.git/worktrees/w$n; mkdir -p $R ~/w/$n; echo ../.. > $R/commondir
               cp .git/HEAD $R; echo ~/w/$n/.git > $R/gitdir; echo gitdir: $R > ~/w/$n/.git; done",
        );
        f.policy("git read \".\" with worktrees").run("cd ~/w; cat $(seq -f %g/.git 300) | wc -l").prints("300");
        f.policy(WRITE).run(&format!("{COMMIT}; echo x > .git/worktrees/w300/commondir")).is_denied().shows("two");
    });
}

#[test]
fn masks_do_not_upset_status_add_or_stash() {
    for grant in [WRITE, "read \"~/.gitconfig\"\nwrite \".\""] {
        everywhere(|f| {
            f.repository().host(
                "mkdir vault sub; echo SECRET | tee .env vault/key 'sub/a [b].key'; echo '*.log' > ~/ignore; touch x.log
                 git config --global core.excludesFile '~/ignore'",
            );
            f.policy(&format!(
                "{grant}\nread \"~/ignore\"\ndeny \".env\", \"vault\", \"absent\"\ndeny glob \"**/*.key\""
            ));
            f.run("set -e; git status --short; echo two > new; git add -A; git status --short; git stash -qu; git stash pop -q")
                .prints("A  new")
                .lacks("Permission");
            f.host("cat .env vault/key").prints("SECRET\nSECRET");
        });
    }
}

#[test]
fn a_denied_file_that_git_tracks_gets_a_warning() {
    everywhere(|f| {
        f.repository().host("echo x > loose");
        f.policy(&format!("{WRITE}\ndeny \"tracked\", \"loose\""))
            .run("true")
            .succeeds()
            .warns("git tracks it")
            .says("./tracked");
    });
}

#[test]
fn a_commondir_that_the_command_plants_is_renamed_aside() {
    with_namespaces(|f| {
        f.without_broker();
        f.repository().policy(WRITE);
        f.run("echo /elsewhere > .git/commondir; chmod 555 .git").succeeds().warns("redirect git");
        f.host("test ! -e .git/commondir; git status --short; chmod 755 .git").prints("");
    });
}

#[test]
fn a_repository_that_the_command_creates_is_reported() {
    under_mounts(|f| {
        f.without_broker();
        f.repository().policy(WRITE).run(COMMIT).prints("two").lacks("warning");
        f.run("git clone -q . inner && git add inner 2>/dev/null").succeeds().warns("the index gained");
        f.host("rm -rf .git inner");
        f.run("git init -q").succeeds().warns(".git` appeared");
    });
}

#[test]
fn a_git_directory_inside_the_tree_is_protected_with_the_links_to_it_and_without_its_head() {
    for (layout, link) in [("ln -s .store .git", ".git"), ("ln -s . here; echo gitdir: here/.store > .git", "here")] {
        crate::support::on(&[crate::support::Launcher::Native], |f| {
            f.without_broker();
            f.repository().host(&format!("mv .git .store; {layout}"));
            f.policy(WRITE)
                .run(&format!("git log --format=%s; mv .store/HEAD HEAD; rm {link}"))
                .is_denied()
                .shows("one")
                .warns("HEAD` appeared");
            assert_protected(f, ".store");
        });
    }
}

#[test]
fn a_global_config_that_lives_in_the_tree_is_protected() {
    everywhere(|f| {
        f.repository().host("mv ~/.gitconfig gitconfig; ln -s project/gitconfig ~/.gitconfig");
        f.policy(WRITE).run(&format!("{COMMIT}; echo x >> gitconfig")).is_denied().shows("two");
    });
}

#[test]
fn a_checkout_that_cannot_be_written_needs_no_placeholder() {
    everywhere(|f| {
        f.repository().policy(WRITE).host("git config --global safe.directory '*'");
        if f.user == crate::support::User::Root || !crate::support::is_root() {
            crate::support::require(&[crate::support::Requirement::UserNamespaces]);
            f.in_container = false;
            let mut command = f.program("unshare");
            command.args([
                "-Urm",
                "sh",
                "-c",
                "mount --bind -o ro . . && cd $PWD && exec $ROOT/sbxc run $ROOT/profile.sbx -- cat tracked",
            ]);
            return drop(crate::support::Ran::of(&mut command).prints("one"));
        }
        std::os::unix::fs::chown(f.project.join(".git"), Some(0), Some(0)).unwrap();
        f.run("git log --format=%s; touch .git/config.worktree").is_denied().shows("one");
    });
}

#[test]
fn an_index_that_cannot_be_read_refuses_the_run_as_it_may_name_repositories() {
    everywhere(|f| {
        f.repository().policy(WRITE).run("echo spoiled > .git/index").succeeds();
        f.run("echo ran").is_refused("cannot tell which files git obeys").says("index");
    });
}
