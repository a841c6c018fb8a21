//! The journal: `sbxc changes` and `sbxc undo`.

mod others;
mod reports;
mod store;

use std::sync::atomic::{AtomicUsize, Ordering};

use crate::support::{BROKER, Fixture, PYTHON3, Ran, fixture, have_all, require, under_broker};

fn journalled(f: &mut Fixture) -> &mut Fixture {
    f.policy("write \".\"\nscratch \"/tmp\"\njournal \".\"")
}

/// For what does not depend on the launcher or the user.
fn once(test: impl Fn(&mut Fixture)) {
    if have_all(&[BROKER, crate::support::Requirement::UserNamespaces]) {
        test(journalled(&mut fixture()));
    }
}

/// Each path's kind, mode, time, link count, target and contents.
fn state(f: &Fixture) -> String {
    f.host("find . -printf '%p %y %m %T@ %n %l\\n' -type f -exec cksum {} \\; | sort").stdout
}

fn undo(f: &Fixture) -> Ran {
    f.sbxc(["undo"])
}

fn last_run(f: &Fixture) -> String {
    f.sbxc(["changes", "--format", "json"]).json()["run"]["id"].as_str().unwrap().into()
}

/// Each launcher and user gets seeds of its own. `SBXC_CASES` sets how many.
fn generated(kind: &str, usual: usize) {
    let count = std::env::var("SBXC_CASES").map_or(usual, |count| count.parse().unwrap());
    let next = AtomicUsize::new(0);
    under_broker(|f| {
        require(&[PYTHON3]);
        let script = journalled(f).write("generated.py", include_str!("journal/generated.py"));
        let seeds = [next.fetch_add(count, Ordering::Relaxed), count].map(|number| number.to_string());
        Ran::of(f.program("/usr/bin/python3").arg(script).arg(kind).args(seeds).args(f.launch_words().ok().unwrap().0))
            .succeeds();
    });
}

#[test]
fn any_sequence_of_changes_is_undone_and_so_is_the_undo() {
    generated("plain", 6);
}

#[test]
fn runs_are_undone_one_after_another() {
    generated("stacked", 2);
}

#[test]
fn a_run_is_undone_path_by_path() {
    generated("in_parts", 2);
}

#[test]
fn the_next_undo_completes_whenever_a_run_or_an_undo_is_killed() {
    generated("killed", 2);
}

#[test]
fn nothing_that_the_user_writes_during_or_after_a_run_is_lost() {
    generated("shared", 3);
}

#[test]
fn a_long_extended_attribute_comes_back() {
    once(|f| {
        let (file, value, mut found) = (f.project.join("file"), [b'x'; 2000], [0; 2000]);
        f.host("touch file");
        rustix::fs::setxattr(&file, "user.a", &value, rustix::fs::XattrFlags::empty()).unwrap();
        f.run("rm file").succeeds();
        undo(f).succeeds();
        assert_eq!(rustix::fs::getxattr(&file, "user.a", &mut found), Ok(value.len()));
        assert_eq!(found, value);
    });
}

#[test]
fn a_wiped_project_comes_back_with_its_history_and_its_ignored_files() {
    under_broker(|f| {
        f.repository().host("mkdir -p src/empty; echo code > src/main.c; ln src/main.c twin; ln -s src link; mkfifo pipe
            echo ignored > .env; echo .env > .gitignore; chmod 555 src; git add src twin link .gitignore; git commit -qm two");
        let before = state(f);
        for (profile, is_whole) in [("shell", false), ("", true)] {
            if is_whole {
                journalled(f)
            } else {
                f.profile(profile).flags(["--journal"])
            };
            let wiped =
                f.run("chmod -R u+w .; rm -rf . .git; rm -rf ./* ./.[!.]*; ls -A; test ! -e .git/HEAD").succeeds();
            assert!(wiped.stderr.lines().last().unwrap().contains(" removed; `sbxc changes`"), "{wiped}");
            assert_eq!(wiped.stdout.is_empty(), is_whole);
            undo(f).succeeds().shows("took back");
            assert_eq!(state(f), before);
        }
        f.host("git fsck --strict 2>&1; git status --short; git log --format=%s").prints("two\none");
    });
}

#[test]
fn what_git_and_the_broker_do_for_it_is_undone() {
    under_broker(|f| {
        f.repository().profile("shell").flags(["--journal"]);
        let before = state(f);
        f.run(
            "set -e; echo two > tracked; git commit -qam two; git config user.name Other; git checkout -qb topic
            git clone -q . clone; cp -r clone copy; git gc -q; git worktree add -q tree",
        )
        .succeeds();
        undo(f).succeeds();
        assert_eq!(state(f), before);
    });
}

#[test]
fn an_undo_follows_no_symlink_that_the_command_planted() {
    under_broker(|f| {
        journalled(f)
            .host("mkdir src ../outside; echo own > src/file; echo own > notes; echo theirs > ../outside/file");
        let (before, outside) = (state(f), || f.host("cd ../outside; stat -c '%n %a %y' . *; cat *").stdout);
        let untouched = outside();
        f.run("chmod 600 src/file notes; rm -r src notes; ln -s ../outside src; ln -s ../outside/file notes")
            .succeeds();
        undo(f).succeeds();
        assert_eq!((state(f), outside()), (before, untouched.clone()));

        // Nor one that a later run, with no journal, has put in the place of a directory.
        f.run("rm src/file; echo new > src/new").succeeds();
        f.host("rm -r src; ln -s ../outside src");
        undo(f).exits(1).shows("src  it was changed since");
        assert_eq!(outside(), untouched);
    });
}

#[test]
fn only_the_journalled_trees_are_recorded_and_nothing_leaves_them_unseen() {
    under_broker(|f| {
        f.policy("write \".\"\nscratch \"up/src/cache\"\njournal \"up/src\"");
        f.host("mkdir -p up/src/cache; echo one > up/src/a; echo one > up/src/b; echo one > other");
        f.run(
            "echo two > other; mv up/src/a moved; echo two > moved; ln up/src/b twin || echo apart
            touch up/src/cache/x; touch up/src/cache/x",
        )
        .prints("apart")
        .says("1 removed;");
        undo(f).succeeds();
        f.host("cat up/src/a up/src/b other moved").prints("one\none\ntwo\ntwo");

        f.policy("write \".\"\njournal \"up/src\"").run("mv up down; echo two > down/src/a").succeeds();
        undo(f).succeeds();
        f.host("cat up/src/a").prints("one");
    });
}

#[test]
fn a_target_that_cannot_record_says_so_first() {
    once(|f| {
        f.ask("check", &["--target", "native"]).prints("").lacks("warning");
        f.ask("check", &["--target", "seatbelt"]).exits(1).says("cannot enforce `journal \".\"`");
        f.ask("compile", &[]).exits(1).says("cannot enforce `journal \".\"`");
        f.without_broker().run("touch made").is_refused("only the broker records changes");
        f.flags(["--allow-unenforced"]).run("touch made").succeeds().warns("leaves unenforced `journal");
        f.sbxc(["changes"]).exits(2).says("no run in");
        f.policy("read \".\"\njournal \".\"").ask("check", &[]).succeeds().says("stays empty");
    });
}

#[test]
fn diff_counts_a_lost_journal_as_widening() {
    let f = fixture();
    let diff = |old: &str, new: &str| {
        f.write("old.sbx", format!("param d = \"src\"\nwrite \".\"\n{old}"));
        f.write("new.sbx", format!("param d = \"src\"\nwrite \".\"\n{new}"));
        f.sbxc(["diff", "old.sbx", "new.sbx"])
    };
    diff("journal \".\"", "journal \"src\"").exits(1).shows("cannot be undone");
    diff("journal \"src\"", "journal \".\"").exits(0);
    diff("journal \"${d}\"", "journal \"src\"").exits(1);
    diff("journal \"${d}\"", "journal \"${d}\"").exits(0);
}
