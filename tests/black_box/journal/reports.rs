//! What `sbxc changes` and the end of a run say.

use serde_json::json;

use super::{last_run, once, undo};
use crate::support::{GIT, have_all};

const WORK: &str = "echo new > notes; chmod 600 private; mv docs manual; rm -r old; echo '{}' > package.json
    mkdir -p .github/workflows node_modules/a; touch .github/workflows/ci.yml node_modules/a/package.json \"$(printf 'a\\033[2Jb')\"
    echo passing > temporary; rm temporary";

#[test]
fn the_summary_has_first_what_runs_later_and_folds_the_rest() {
    once(|f| {
        f.host("mkdir docs old; touch notes private docs/a $(seq -f old/%g 30); chmod 644 private");
        f.run(WORK).succeeds().says("8 created, 2 changed, 1 moved, 31 removed; `sbxc changes` shows what");
        let shown = f.sbxc(["changes"]).succeeds().stdout;
        insta::assert_snapshot!(shown.split_once('\n').unwrap().1);
        f.sbxc(["changes", "--all"]).shows("removed  old/30").shows("node_modules/a/package.json").lacks("folded");

        let all = f.sbxc(["changes", "--format", "json"]).json();
        assert_eq!((&all["version"], all["changes"].as_array().unwrap().len()), (&json!(1), 42));
        let path = f.project.join(".github/workflows/ci.yml");
        assert_eq!(
            all["changes"][0],
            json!({"change": "created", "path": path, "from": null, "type": "file", "runs_later": "CI runs it"})
        );
        f.host("mkdir -p manual/deep; cd manual/deep; $ROOT/sbxc changes").shows("31 removed");
    });
}

#[test]
fn a_run_ends_with_one_line_also_for_programs() {
    once(|f| {
        let quiet = f.run("true").succeeds();
        assert_eq!(quiet.stderr, format!("sbxc: note: run {}: nothing changed\n", last_run(f)));
        let events = f.flags(["--format", "json"]).run("touch a").stderr;
        let note: serde_json::Value =
            serde_json::from_str(events.lines().find(|line| line.contains("changes")).unwrap()).unwrap();
        assert_eq!((&note["run"], &note["changes"]["created"]), (&json!(last_run(f)), &json!(1)));
        let first = last_run(f);
        f.run("true").succeeds();
        undo(f).succeeds().shows("there is nothing").shows(&format!("that changed anything is {first}"));
    });
}

#[test]
fn a_write_that_keeps_the_size_and_the_time_still_shows() {
    once(|f| {
        f.host("echo old > a");
        f.run("cp -p a /tmp/stamp; echo new > a; touch -r /tmp/stamp a").succeeds().says(": 1 changed;");
        f.run(": >> a").succeeds().says("nothing changed");
    });
}

#[test]
fn a_name_that_build_output_also_has_hides_nothing_that_runs_later() {
    once(|f| {
        f.run("mkdir -p .github/actions/build build; touch .github/actions/build/a dist a.sample build/a; chmod +x dist a.sample build/a");
        let json = f.sbxc(["changes", "--format", "json"]).json();
        let first = json["changes"].as_array().unwrap().iter().filter(|change| change["runs_later"].is_string());
        let paths: Vec<_> =
            first.map(|change| change["path"].as_str().unwrap().split_once("project/").unwrap().1).collect();
        assert_eq!(paths, [".github/actions/build/a", "a.sample", "dist"]);
    });
}

#[test]
fn git_can_apply_the_patch() {
    if !have_all(&[GIT]) {
        return;
    }
    once(|f| {
        f.host(
            r"printf 'a\r\nb\rc' > crlf; seq 20 > edited; echo x | tee gone moved kind 'é t' > script; cp -a . ../copy",
        );
        f.run(r"printf 'a\r\nB\rc' > crlf; sed -i s/10/ten/ edited; rm gone kind; ln -s edited kind; mv moved there; chmod +x script
            echo y >> 'é t'; mkdir dir; echo new > dir/new; touch empty").succeeds();
        f.host("$ROOT/sbxc changes --patch > ../patch; cd ../copy; git apply ../patch 2> /dev/null; diff -r . ../project; test -x script");
        f.host("cp -a . ../before");
        f.run(r"mv dir other; echo more >> other/new; printf '\0' > binary").succeeds();
        f.host("$ROOT/sbxc changes --patch > ../patch; cd ../before; git apply ../patch; cat other/new")
            .prints("new\nmore")
            .warns("not text");
        f.run("echo more >> edited").succeeds();
        f.host("echo own > edited");
        f.sbxc(["changes", "--patch"]).succeeds().warns("the patch lacks `edited`: it was changed since").lacks("own");
    });
}
