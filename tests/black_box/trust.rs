//! Finding a project's profile, trusting it, and extending a named one.

use crate::support::{Fixture, Ran, fixture, under_run};

const BASE: &str = "use \"std/system\"\nwrite \".\"\n";

/// `sbxc run -- sh -c SCRIPT`.
fn run(f: &Fixture, script: &str) -> Ran {
    f.sbxc(["run", "--target", f.target(), "--", "sh", "-c", script])
}

#[test]
fn a_found_profile_runs_once_it_is_trusted_with_its_directory_as_the_project() {
    under_run(|f| {
        f.host("mkdir -p apps/web; echo one > top");
        f.cwd = f.project.join("apps/web");
        run(f, "true").is_refused("sbxc init");
        f.write("sandbox.sbx", "use \"std/system\"\nread \".\"\n");
        run(f, "echo ran").is_refused("sbxc trust").says("E0011");
        f.sbxc(["check"]).succeeds();
        f.sbxc(["explain", "--read", "../../top"]).succeeds().shows("./top");
        f.sbxc(["trust"]).succeeds().shows("read .").shows("Trusted");
        run(f, "basename $PWD; cat ../../top").prints("web\none");

        // The nearest one counts, and no other's trust covers it.
        f.write("apps/sandbox.sbx", "use \"std/system\"\nread \".\"\n");
        run(f, "echo ran").is_refused("apps/sandbox.sbx");
    });
}

#[test]
fn widening_a_profile_or_a_file_that_it_uses_needs_trust_again_and_narrowing_does_not() {
    under_run(|f| {
        f.host("echo one > ~/notes");
        f.write("sandbox.sbx", format!("{BASE}use \"./team.sbx\""));
        f.write("team.sbx", "connect \"a.test\"");
        f.sbxc(["trust"]).succeeds();
        for same_or_less in ["# a comment\nconnect \"a.test:443\"", "", "connect \"a.test\"\ndeny \"secret\" existing"]
        {
            f.write("team.sbx", same_or_less);
            run(f, "echo ran").prints("ran");
        }
        for wider in ["connect any", "let v = env UNSET\nread \"${v}\"", "git settings", "read \"~/notes\""] {
            f.write("team.sbx", wider);
            run(f, "echo ran").is_refused("has widened");
        }
        f.profile("sandbox.sbx").run("cat ~/notes").prints("one").warns("W0023");
        f.sbxc(["trust"]).succeeds().shows("+ widened: read ~/notes").lacks("/usr");
        run(f, "cat ~/notes").prints("one");
        f.run("true").succeeds().lacks("warning");

        f.write("team.sbx", "reed \"a\"");
        run(f, "echo ran").is_refused("E0003");
        f.sbxc(["trust"]).exits(1);
    });
}

#[test]
fn a_symlink_in_the_project_cannot_widen_a_trusted_profile() {
    under_run(|f| {
        f.host("mkdir build ~/Documents; echo SECRET > ~/Documents/taxes");
        f.write("sandbox.sbx", "use \"std/system\"\nread \".\"\nwrite \"build\"");
        f.sbxc(["trust"]).succeeds();
        run(f, "echo ran").prints("ran");
        f.host("rmdir build; ln -s ~/Documents build");
        run(f, "cat build/taxes").is_refused("the symlink `./build`");
        f.sbxc(["trust"]).succeeds().shows("write ~/Documents");
        run(f, "ls build").prints("taxes");
    });
}

#[test]
fn no_run_can_trust_a_profile() {
    under_run(|f| {
        f.write("sandbox.sbx", BASE);
        f.policy(&format!("write \"~\"\nread \"{}\"", f.binary.display()));
        for _ in ["with no record yet", "and beside one"] {
            f.run("touch ~/file && $ROOT/sbxc trust").exits(1).says(if f.is_bare() {
                "error"
            } else {
                "cannot record"
            });
            f.run("mkdir -p ~/new/sbxc; mv ~/.config ~/old; mv -T ~/new ~/.config").is_denied();
            f.sbxc(["trust"]).succeeds();
        }
    });
}

#[test]
fn a_record_that_cannot_be_read_trusts_nothing_and_is_replaced() {
    under_run(|f| {
        f.write("sandbox.sbx", BASE);
        let record = f.home.join(format!(".config/sbxc/trusted{}/sandbox.sbx.json", f.project.display()));
        for (damage, cause) in [("{", "EOF"), ("{\"version\": 2}", "version 2")] {
            assert_eq!(f.sbxc(["trust", "--format", "json"]).succeeds().json()["gained"], serde_json::Value::Null);
            run(f, "echo ran").prints("ran");
            f.write(&record, damage);
            run(f, "echo ran").is_refused(cause);
        }
    });
}

#[test]
fn init_trusts_what_it_wrote() {
    under_run(|f| {
        f.sbxc(["init"]).succeeds().shows("sbxc run -- sh");
        run(f, "echo ran").prints("ran");
    });
}

#[test]
fn a_user_s_profile_that_uses_its_own_name_extends_the_built_in_one() {
    let f = fixture();
    f.host("mkdir -p ~/data ~/.config/sbxc/profiles; echo 'use \"npm\"\nread \"~/data\"' > ~/.config/sbxc/profiles/npm.sbx");
    f.sbxc(["explain", "npm", "--read", "../data"]).succeeds();
    f.sbxc(["explain", "npm", "--connect", "a.example:443"]).succeeds();
    f.sbxc(["check", "../.config/sbxc/profiles/npm.sbx"]).succeeds();
    f.host("echo 'use \"own\"' > ~/.config/sbxc/profiles/own.sbx");
    f.sbxc(["check", "own"]).exits(1).says("no profile named `own`");
}

#[test]
#[cfg(target_os = "linux")]
fn the_machine_s_profiles_come_between_the_user_s_and_the_built_in_ones() {
    use crate::support::Requirement::{Root, UserNamespaces};
    use crate::support::{Launcher, have_all, lab};
    if !have_all(&[Root, UserNamespaces]) {
        return;
    }
    lab::in_lab(&[], || {
        let mut f = Fixture::new(Launcher::Native, crate::support::User::Root);
        f.host(
            "mkdir -p $ROOT/etc/sbxc/profiles $ROOT/work ~/.config/sbxc/profiles ~/a ~/b
             mount -t overlay -o lowerdir=$ROOT/etc:/etc none /etc
             echo 'use \"shell\"\nread \"~/a\"' > $ROOT/etc/sbxc/profiles/shell.sbx",
        );
        f.sbxc(["list"]).shows("(this machine's)");
        f.run("ls ~").prints("a\nproject");
        f.host("echo 'use \"shell\"\nread \"~/b\"' > ~/.config/sbxc/profiles/shell.sbx");
        f.run("ls ~").prints("a\nb\nproject");
        f.policy("write \"/\"").ask("explain", &["--write", "/etc/sbxc/profiles/new.sbx"]).exits(1).shows("governs");
    });
}

#[test]
fn a_symlink_that_comes_with_a_change_does_not_change_what_was_trusted() {
    const READ_ONLY: &str = "use \"std/system\"\nread \".\"\n";
    let (caps, out) = ("use \"./base.sbx\"\nuse \"./caps.sbx\"", "write \"out\"");
    under_run(|f| {
        f.host("mkdir ~/docs hooks; echo SECRET > ~/docs/tax");
        for (trusted, changed, link) in [
            (caps, "use \"./base.sbx\"", "ln -sf base.sbx caps.sbx"),
            (out, "write \"~/docs\"", "ln -s ../docs out"),
            (out, out, "ln -s hooks out"),
        ] {
            f.host("rm -f caps.sbx out; echo 'read \"~\"' > base.sbx; echo 'deny \"~/docs\"' > caps.sbx");
            f.write("sandbox.sbx", format!("{READ_ONLY}{trusted}"));
            f.sbxc(["trust"]).succeeds();
            run(f, "cat ~/docs/tax").is_denied();
            f.write("sandbox.sbx", format!("{READ_ONLY}{changed}"));
            f.host(link);
            run(f, "cat ~/docs/tax").is_refused("sbxc trust");
            f.sbxc(["trust"]).succeeds().lacks("no more than");
        }
    });
}

#[test]
fn a_file_may_be_used_by_two_spellings_and_with_uses_what_is_on_disk() {
    under_run(|f| {
        f.host("mkdir -p ~/.config/sbxc/profiles; echo 'deny \"secret\"' > ~/.config/sbxc/profiles/make.sbx; echo one > secret");
        f.write("sandbox.sbx", "use \"./base.sbx\"\nuse \"./more.sbx\"");
        f.write("base.sbx", BASE);
        f.write("more.sbx", "use \"./base.sbx\"");
        f.sbxc(["trust"]).succeeds();
        run(f, "cat secret").prints("one");
        f.sbxc(["run", "--target", f.target(), "--with", "use \"make\"", "--", "cat", "secret"]).is_denied();
    });
}

#[test]
fn trust_shows_the_profile_s_own_statements_and_defaults() {
    let f = fixture();
    f.write(
        "sandbox.sbx",
        "use \"shell\"\nparam data = \"~/docs\"\nparam mode\nread \"${data}\"\nenv set BASH_ENV = \"${mode}.sh\"",
    );
    f.sbxc(["trust", "--set", "mode=a", "--set", "data=."]).exits(1).says("would hide the default");
    f.sbxc(["trust", "--set", "mode=a"]).succeeds().shows("param data = \"~/docs\"").shows("BASH_ENV = \"${mode}.sh\"");
}
