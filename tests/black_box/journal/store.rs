//! Where the journal is kept: out of every sandbox's reach, within limits, and in a format with a version.

use super::{journalled, last_run, once, state, undo};
use crate::support::Requirement::Root;
use crate::support::{everywhere, fixture, have_all, under_broker};

const LOGS: &str = "~/.local/state/sbxc/journal/*/*/log";

#[test]
fn no_sandbox_can_read_or_change_the_store() {
    everywhere(|f| {
        f.host("mkdir -p ~/.local/state/sbxc/journal ~/.local/state/other; cd ~/.local/state; echo SECRET > sbxc/journal/a; echo open > other/a");
        for access in ["read", "write"] {
            f.policy(&format!("{access} \"~\"")).run("cat ~/.local/state/other/a").prints("open");
            for attempt in ["cat", "rm", "mv ~/.local/state ~/x && cat ~/x/sbxc/journal/a", "echo >"] {
                f.run(&format!("{attempt} ~/.local/state/sbxc/journal/a")).is_denied();
            }
        }
        f.policy("override read \"~/.local/state/sbxc\" because \"curious\"");
        assert!(!f.run("cat ~/.local/state/sbxc/journal/a").lacks("SECRET").status.success());
    });
}

#[test]
fn a_store_that_appears_during_a_run_is_out_of_its_reach_too() {
    under_broker(|f| {
        f.host("echo SECRET > notes; mkdir ~/state ~/elsewhere; echo open > ~/state/a");
        f.env("XDG_STATE_HOME", f.home.join("state"));
        let reader = f.policy("read \"~/state\"").start("cat ~/state/a; cat ~/state/sbxc/journal/*/*/*");
        journalled(f).run("rm notes").succeeds();
        f.host("cat ~/state/sbxc/journal/*/*/*.link").prints("SECRET");
        reader.finish().shows("open").is_denied();
    });
}

#[test]
fn a_change_past_the_limit_is_refused() {
    under_broker(|f| {
        journalled(f).host("truncate -s 33G huge; echo old > small");
        let ran = f.run("echo new > small; echo new > huge || rm huge");
        ran.exits(1).says("quota").warns("as the journal cannot record it: the run would save more than 32 GiB");
        f.host("stat -c %s huge; cat small").prints("35433480192\nnew");
    });
}

#[test]
fn a_change_is_refused_if_the_store_is_full_and_those_before_it_can_be_undone() {
    if !have_all(&[Root]) {
        return;
    }
    once(|f| {
        let mut f = crate::support::Fixture::new(f.launcher, crate::support::User::Root);
        journalled(&mut f)
            .host("mkdir ../state; head -c 100000 /dev/urandom > large; for n in $(seq 200); do echo $n > $n; done");
        let before = state(&f);
        f.write(
            "../inside.sh",
            r#"export XDG_STATE_HOME=$HOME/state; mount -t tmpfs -o size=64k tmpfs $XDG_STATE_HOME
            $ROOT/sbxc run $ROOT/profile.sbx -- sh -c 'rm large; for n in $(seq 200); do rm $n || exit 0; done; exit 1'
            test -f large; test ! -e 1; test -f 200
            mount -o remount,size=1m $XDG_STATE_HOME; $ROOT/sbxc undo"#,
        );
        f.host("unshare -m sh -e ../inside.sh").says("cannot record it: No space left on device").shows("took back");
        assert_eq!(state(&f), before);
    });
}

#[test]
fn a_run_is_refused_if_there_can_be_no_store() {
    once(|f| {
        f.host("mkdir ~/.local; touch ~/.local/state");
        f.run("touch made").is_refused("the journal cannot be kept: cannot create");
    });
}

#[test]
fn runs_are_pruned_by_age_and_count_and_empty_ones_at_once() {
    once(|f| {
        let count = || f.sbxc(["changes", "--list"]).stdout.lines().count();
        f.run("touch a").succeeds();
        (0..3).for_each(|_| drop(f.run("true").succeeds()));
        assert_eq!(count(), 2);
        let copy = |times: &str| {
            f.host(&format!(
                "cd ~/.local/state/sbxc/journal/*; first=$(ls | tail -n 2 | head -n 1); now=$(date +%s)
                for age in {times}; do cp -r $first $((now - age)).000000000-$age; done"
            ))
        };
        copy("2505600 2678400");
        f.run("touch b").succeeds();
        f.sbxc(["changes", "--list"]).shows("2505600").lacks("2678400");
        copy("$(seq 100 400)");
        f.run("touch c").succeeds();
        assert_eq!(count(), 200);
        f.host("cd ~/.local/state/sbxc/journal; mkdir -p idle/1000.000000000-a; touch -d '40 days ago' idle");
        f.run("touch d").succeeds();
        f.host("ls ~/.local/state/sbxc/journal | wc -l").prints("1");
    });
}

#[test]
fn a_log_of_another_version_or_a_damaged_one_is_named_and_nothing_is_changed() {
    once(|f| {
        f.run("touch a").succeeds();
        let run = last_run(f);
        f.host(&format!("cp {LOGS} ../log; sed -i '1s/\"version\":1/\"version\":2/' {LOGS}"));
        undo(f).exits(2).says("is of version 2, and this sbxc knows version 1");
        f.host(&format!("sed '2s/entries\":./entries\":/' ../log | tee {LOGS}"));
        undo(f).exits(2).says("is damaged");
        f.host(&format!("ls; cp ../log {LOGS}")).prints("a");
        f.sbxc(["undo", &run]).succeeds();
    });
}

#[test]
fn there_is_nothing_to_undo_without_a_journal() {
    let f = fixture();
    undo(&f).exits(2).says("pass `--journal`");
    assert_eq!(f.sbxc(["changes", "--format", "json"]).exits(2).json()["ok"], false);
}
