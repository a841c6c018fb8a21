//! Paths that are granted during a run.

use super::{Session, allow};
use crate::support::{Launcher, PYTHON3, on, require, under_mounts_alone, under_mounts_with_broker};

const TREES: &str = "mkdir -p ~/src/lib/deep ~/src/app ~/src/private ~/notes ~/other; cd ~
    echo text | tee src/lib/a src/lib/kept src/app/a notes/a notes/b other/a
    echo SECRET | tee src/lib/deep/.env src/private/key src/lib/token; ln src/private/key src/lib/twin";
const CAPS: &str =
    "deny \"~/src/private\", \"~/src/lib/token\"\ndeny glob \"~/src/**/.env\"\nprotect \"~/src/lib/kept\"\n";

#[test]
fn a_refusal_prints_the_command_that_grants_the_tree_and_the_caps_in_it_hold() {
    under_mounts_with_broker(|f| {
        f.policy(&format!("write \".\"\nask read \"~/src\", \"~/notes\"\n{CAPS}")).host(TREES);
        let mut run = Session::start(f);
        for path in ["src/lib/a", "src/lib/kept", "other/a", "src/private/key", "src/absent"] {
            run.is_denied(&format!("cat ~/{path}"));
        }
        allow(f, "read \"~/src/lib\"").succeeds();
        run.expect("cat ~/src/lib/a ../src/lib/kept; ls ~/src", "text\ntext\nlib");
        f.host(
            "echo SECRET > ~/src/lib/.env; echo SECRET > ~/new; mv ~/new ~/src/lib/token; echo later > ~/src/lib/deep/later",
        );
        for path in ["lib/deep/.env", "lib/.env", "lib/token", "lib/twin", "app/a"] {
            run.is_denied(&format!("cat ~/src/{path}"));
        }
        run.expect("cat ~/src/lib/deep/later", "later");
        run.is_denied("touch ~/src/lib/new || touch ~/src/new || chmod 600 ~/src/lib/a");

        allow(f, "read \"~/notes/a\"").succeeds();
        run.expect("cat ~/notes/*", "text");
        allow(f, "read \"~/src\"").succeeds();
        run.expect("cat ~/src/app/a", "text");
        run.is_denied("cat ~/src/private/key || cat ~/src/lib/twin");
        let ran = run.finish().warns("sbxc allow 'read \"~/src/lib\"' --run ").warns("sbxc allow 'read \"~/src/app\"'");
        assert_eq!(ran.stderr.matches("sbxc allow").count(), 2, "{ran}");
        f.run("cat ~/src/lib/a").is_denied();
    });
}

#[test]
fn only_what_lies_within_an_ask_is_granted() {
    under_mounts_with_broker(|f| {
        f.policy(&format!("write \".\"\nask read \"~/src\"\n{CAPS}")).host(TREES);
        let mut run = Session::start(f);
        f.host(
            "ln -s ../other ~/src/out; echo 'ask read \"~\"' >> $ROOT/profile.sbx; sed -i /deny/d $ROOT/profile.sbx",
        );
        run.expect("ln -s ../src/app planted", "");
        for (statement, reason) in [
            ("read \"~/other\"", "within no `ask`"),
            ("read \"~\"", "within no `ask`"),
            ("read \"~/src/../other\"", "within no `ask`"),
            ("read \"~/src/out\"", "within no `ask`"),
            ("write \"~/src/lib\"", "within no `ask`"),
            ("read \"~/src/lib\", \"~/other\"", "within no `ask`"),
            ("read \"~/src/private\"", "is denied"),
            ("read \"~/src/absent\"", "does not exist"),
            ("read \"planted\"", "through the symlink"),
        ] {
            allow(f, statement).exits(1).says(reason);
        }
        run.is_denied("ls ~/src || ls ~/other");
        allow(f, "read \".\"").succeeds();
        allow(f, "read \"~/src\"").succeeds();
        run.is_denied("cat ~/src/private/key");
        run.finish();
    });
}

#[test]
fn a_path_that_the_command_has_is_said_to_be_allowed_already() {
    under_mounts_with_broker(|f| {
        f.policy("write \".\"\nask write \"~/src\", \"~/notes\"").host(TREES);
        let run = Session::start(f);
        for (statement, reply) in [
            ("read \".\"", "was allowed already"),
            ("read \"~/src\"", "granted"),
            ("read \"~/src\"", "was allowed already"),
            ("read \"~/src/app\"", "was allowed already"),
            ("write \"~/src/lib\"", "granted"),
            ("read \"~/src\", \"~/notes\"", "granted"),
        ] {
            allow(f, statement).succeeds().shows(reply);
        }
        run.finish();
    });
}

#[test]
fn a_tree_with_an_exception_is_not_said_to_be_allowed_already() {
    under_mounts_with_broker(|f| {
        f.policy("write \".\" except \"hole\"\nask read \".\"").host("mkdir hole");
        let run = Session::start(f);
        allow(f, "read \".\"").exits(1).says("grant `read \"./hole\"`");
        allow(f, "read \"./hole\"").succeeds().shows("granted");
        run.finish();
    });
}

#[test]
fn a_writable_tree_has_its_caps_and_its_journal_and_gits_rules() {
    under_mounts_with_broker(|f| {
        f.repository().host(&format!(
            "{TREES}; git init -q ~/src/lib; git -C ~/src/lib config core.hooksPath own; mkdir ~/src/lib/own"
        ));
        let mut run =
            Session::start(f.policy(&format!("git write \".\"\nask write \"~/src\"\njournal \"~/src\"\n{CAPS}")));
        allow(f, "read \"~/src/lib\"").succeeds();
        run.is_denied("echo new > ~/src/lib/a");
        allow(f, "write \"~/src/lib\"").succeeds();
        run.expect("cd ~/src/lib; echo new > a; mkdir made; mv a made; cat made/a", "new");
        for attempt in [
            "echo x > kept",
            "mv kept x",
            "rm token",
            "echo x > made/.env",
            "mv deep x",
            "touch .git/hooks/pre-commit",
            "touch own/pre-commit",
            "touch ../x",
        ] {
            run.is_denied(attempt);
        }
        run.finish()
            .warns("sbxc allow 'write \"~/src/lib\"'")
            .warns("`protect \"~/src/lib/kept\"`")
            .says("1 created, 1 moved");
        f.sbxc(["undo"]).succeeds();
        f.host("cat ~/src/lib/a").prints("text");
    });
}

#[test]
fn a_granted_tree_cannot_be_moved_with_the_private_directory_above_it() {
    under_mounts_with_broker(|f| {
        require(&[PYTHON3]);
        f.host("mkdir -p ~/src/a/tree ~/src/capped; echo text > ~/src/a/tree/file");
        let mut run = Session::start(f.policy("scratch \"~\"\nask write \"~/src\"\nprotect \"~/src/capped/absent\""));
        allow(f, "write \"~/src/a/tree\"").succeeds();
        let rename = |from, to| format!("cd ~; python3 -c 'import os; os.rename(\"{from}\", \"{to}\")'");
        run.is_denied(&rename("src/a", "src/b"));
        run.is_denied(&rename("src", "other"));
        allow(f, "write \"~/src/capped\"").succeeds();
        run.is_denied("touch ~/src/capped/absent");
        run.expect(
            &format!(
                "cd ~; mkdir own src/a/tree/new; {}; {}; ls src/a/tree",
                rename("own", "moved"),
                rename("src/a/tree/new", "src/a/tree/old")
            ),
            "file\nold",
        );
    });
}

#[test]
fn a_tree_above_the_project_leaves_the_command_all_that_it_had() {
    under_mounts_with_broker(|f| {
        f.host("mkdir -p ~/.cache ~/.aws ~/notes; echo SECRET | tee ~/.cache/host ~/.aws/credentials > .env; echo shown | tee ~/.aws/config > ~/notes/a");
        f.policy("write \".\"\nscratch default \"~/.cache\"\ndeny \".env\"\ndeny \"~/.aws\" { expose \"config\" or refuse }\nask write \"~\"");
        let mut run = Session::start(f);
        run.expect("echo own > ~/.cache/own; echo one > a", "");
        for (number, access) in ["read", "write"].into_iter().enumerate() {
            allow(f, &format!("{access} \"~\"")).succeeds();
            run.expect("cat ~/notes/a ~/.aws/config ~/.cache/*; touch ~/.cache/own ~/project/b c", "shown\nshown\nown");
            if number == 0 {
                run.expect("ln a ~/project/twin", "");
            }
            run.is_denied("cat ~/.aws/credentials || cat ~/.cache/host || cat .env || cat ~/project/.env || ls ~/.local/state/sbxc/runs");
        }
        run.expect("touch ~/notes/b", "");
        run.finish().succeeds();
    });
}

#[test]
fn a_tree_is_reached_as_it_was_spelled_also_in_a_scratch_directory_or_a_hole() {
    under_mounts_with_broker(|f| {
        f.host("mkdir -p ~/disk/src ~/tmp/data hole; ln -s disk/src ~/src; echo text | tee ~/src/a ~/tmp/data/a ~/tmp/data/kept > hole/a");
        f.policy("write \".\" except \"hole\"\nscratch \"~/tmp\"\nprotect \"~/tmp/data/kept\" existing\nask read \"~/src\", \"hole\"\nask write \"~/tmp/data\"");
        let mut run = Session::start(f);
        run.is_denied("cat ~/src/a || cat hole/a || cat ~/tmp/data/a");
        allow(f, "read \"~/src\", \"hole\"").succeeds();
        allow(f, "write \"~/tmp/data\"").succeeds();
        run.expect("cat ~/src/a hole/a ~/tmp/data/a; touch ~/tmp/own ~/tmp/data/new", "text\ntext\ntext");
        run.is_denied("echo x > ~/tmp/data/kept || touch hole/new");
        run.finish().warns("sbxc allow 'read \"~/disk/src\"'");
        f.host("ls ~/tmp ~/tmp/data | grep -c -e own -e new").prints("1");
    });
}

#[test]
fn without_the_broker_only_a_tree_with_no_cap_is_granted() {
    under_mounts_alone(|f| {
        f.policy(&format!("ask write \"~/src\", \"~/notes\"\n{CAPS}")).host(TREES);
        let mut run = Session::start(f);
        allow(f, "read \"~/src/lib\"").exits(1).says("without the broker");
        allow(f, "write \"~/notes\"").exits(1).says("without the broker");
        allow(f, "read \"~/notes\"").succeeds();
        run.expect("cat ~/notes/a", "text");
        run.finish().warns("gives less than `ask write \"~/src\"`");
    });
}

#[test]
fn a_target_without_mounts_says_first_that_it_takes_no_path() {
    on(&[Launcher::Landlock], |f| {
        f.policy("ask read \"~/notes\"").host(TREES);
        let mut run = Session::start(f);
        allow(f, "read \"~/notes\"").exits(1).says("has no mounts");
        run.is_denied("cat ~/notes/a");
        run.finish().warns("gives less than `ask read \"~/notes\"`");
    });
}
