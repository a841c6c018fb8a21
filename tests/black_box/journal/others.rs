//! What anyone else changes, during a run or after it, is kept and named.

use super::{journalled, last_run, once, state, undo};
use crate::support::{eventually, under_broker};

#[test]
fn a_path_that_was_changed_since_is_left_alone_and_the_rest_is_put_back() {
    once(|f| {
        f.host("for name in edited hidden saved deleted again plain; do echo old > $name; done");
        f.run("for name in *; do echo cmd > $name; done; rm again; echo cmd > made; mkdir dir; echo cmd > dir/made")
            .succeeds();
        f.host("echo own >> edited; touch -r hidden stamp; echo own > hidden; touch -r stamp hidden; echo own > new; mv new saved
            rm deleted stamp; echo own | tee again made > dir/own");
        let ran = undo(f).exits(1).shows("deleted  it was removed since").shows("dir/own  someone else put it there");
        ["edited", "hidden", "saved", "again", "made"]
            .iter()
            .fold(ran, |ran, name| ran.shows(&format!("{name}  it was changed since")));
        f.host("grep -r . | sort | xargs")
            .prints("again:own dir/own:own edited:cmd edited:own hidden:own made:own plain:old saved:own");
    });
}

#[test]
fn an_edit_during_the_run_is_never_taken_for_the_commands() {
    under_broker(|f| {
        journalled(f).host("for name in before between after untouched; do echo old > $name; done");
        let mut run =
            f.start("echo cmd | tee between > after; echo written >&2; read go; echo cmd | tee before > between");
        run.resume();
        run.await_warning("written");
        f.host("for name in *; do echo own > $name; done; echo own > new");
        run.finish().succeeds();
        undo(f)
            .exits(1)
            .shows("after  it was changed since")
            .shows("between  someone else changed it during the run")
            .lacks("  before ");
        f.host("cat * | sort -u; ls | xargs").prints("own\nafter before between new untouched");
    });
}

#[test]
fn a_directory_with_the_users_work_in_it_is_not_moved_and_one_made_again_is_filled() {
    once(|f| {
        f.host("mkdir -p moved/deep gone; echo old | tee moved/deep/file gone/a > gone/b");
        f.run("mv moved there; rm -r gone").succeeds();
        f.host("echo own > there/deep/file; mkdir gone; echo own > gone/b");
        undo(f).exits(1).shows("there/deep/file  someone else changed it").shows("gone/b  it was changed since");
        f.host("grep -r . | sort | xargs").prints("gone/a:old gone/b:own there/deep/file:own");
    });
}

#[test]
fn what_the_user_has_put_back_already_is_no_obstacle() {
    once(|f| {
        f.host("echo old | tee a > b");
        f.run("rm a b").succeeds();
        f.host("echo old > a");
        undo(f).succeeds();
        f.host("cat a b").prints("old\nold");
    });
}

#[test]
fn paths_limit_an_undo_and_choose_the_run() {
    once(|f| {
        f.host("mkdir -p src/deep; echo old | tee a b src/deep/c > src/d");
        let before = state(f);
        f.run("echo new > a; mv b moved; rm -r src").succeeds();
        let run = last_run(f);
        f.sbxc(["undo", "--", "src/deep/c"]).succeeds();
        f.sbxc(["undo", "--", "./moved"]).succeeds();
        f.host("grep -r . | sort | xargs").prints("a:new b:old src/deep/c:old");
        f.sbxc(["undo", "--", "never"]).exits(2).says("no run changed `never`");
        for short in ["a", &run[..1], &run[..3]] {
            f.sbxc(["undo", short]).exits(2).says("paths go after `--`");
        }
        f.sbxc(["undo", &run[..4]]).succeeds();
        assert_eq!(state(f), before);
    });
}

#[test]
fn a_run_that_is_going_on_can_be_looked_at_but_not_undone() {
    once(|f| {
        let mut run = f.start("echo new > made; read go");
        run.resume();
        eventually("the file is listed", || f.sbxc(["changes"]).stdout.contains("created  made"));
        f.sbxc(["changes", "--list"]).shows("running");
        undo(f).exits(2).says("still going on");
        run.finish().succeeds();
        undo(f).succeeds();
        f.host("ls").prints("");
    });
}

#[test]
fn a_plain_undo_goes_on_where_a_killed_one_stopped() {
    once(|f| {
        f.host("mkdir many; cd many; seq 2000 | xargs touch");
        let before = state(f);
        f.run("rm -r many").succeeds();
        let mut killed = f.program(&f.binary).arg("undo").spawn().unwrap();
        while !f.project.join("many/1").exists() {}
        killed.kill().unwrap();
        assert!(!killed.wait().unwrap().success());
        f.sbxc(["changes", "--list"]).shows("killed");
        undo(f).succeeds();
        assert_eq!(state(f), before);
    });
}
