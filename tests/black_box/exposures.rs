//! `expose … or warn` and `or refuse`.

use crate::support::{Fixture, Launcher, Ran, User, everywhere, have, under_run, with_namespaces};

fn aws(f: &mut Fixture, outcome: &str) {
    f.host("mkdir -p ~/.aws; cd ~/.aws; echo region > config; echo other > other; echo SECRET > credentials");
    f.policy(&format!(
        "read \"~\"\ndeny \"~/.aws\" {{\n expose \"config\" or {outcome}\n expose \"other\" or warn\n}}"
    ));
}

#[test]
fn an_exposure_is_a_read_only_copy_taken_at_launch() {
    everywhere(|f| {
        aws(f, "refuse");
        let run = f.start("cat ~/.aws/config");
        f.host("echo changed > ~/.aws/config");
        run.finish().prints("region");
        for attempt in ["cat ~/.aws/credentials", "ls ~/.aws", "echo x >> ~/.aws/config", "chmod 600 ~/.aws/config"] {
            f.run(attempt).is_denied();
        }
    });
}

#[test]
fn exposed_content_is_in_no_compiled_output() {
    let mut f = crate::support::fixture();
    aws(&mut f, "warn");
    for target in ["bwrap", "native", "seatbelt", "ir"] {
        for format in ["text", "json"] {
            f.ask("compile", &["--target", target, "--format", format]).shows(".aws/config").lacks("region");
        }
    }
}

#[test]
fn an_absent_exposure_is_silent() {
    everywhere(|f| {
        aws(f, "refuse");
        f.host("rm ~/.aws/config");
        f.run("cat ~/.aws/other").prints("other").lacks("warning");
    });
}

#[test]
fn an_override_exposes_a_file_that_is_itself_denied() {
    for grant in ["", "read \"~\"", "write \"~\""] {
        everywhere(|f| {
            f.host("echo mirror > ~/.npmrc");
            f.policy(&format!(
                "use \"std/credentials\"\n{grant}\noverride expose \"~/.npmrc\" or warn because \"mirrors\""
            ));
            f.run("cat ~/.npmrc; echo x >> ~/.npmrc").is_denied().shows("mirror");
        });
    }
}

#[test]
fn an_exposure_follows_a_symlink_unless_it_leads_to_something_denied() {
    everywhere(|f| {
        aws(f, "warn");
        f.host("echo dotted > $ROOT/dotfile; ln -sf $ROOT/dotfile ~/.aws/config");
        f.run("cat ~/.aws/config").prints("dotted");
        f.ask("explain", &["--read", "~/.aws/config"]).succeeds();
        f.write("../../strict.sbx", "use \"./profile.sbx\"\nexpect cannot read \"../../dotfile\"");
        f.sbxc(["check", "../../strict.sbx"]).exits(1).says("E0309");
        f.host("ln -sf credentials ~/.aws/config");
        f.run("cat ~/.aws/other ~/.aws/config").is_denied().shows("other").warns("which is denied");
        f.policy("use \"std/credentials\"\noverride expose \"~/.aws/config\" or refuse because \"x\"");
        f.run("echo ran").is_refused("which is denied");
    });
}

#[test]
fn a_fifo_a_directory_or_a_huge_file_counts_as_unreadable() {
    for (make, cause) in [("mkfifo", "regular file"), ("mkdir", "directory"), ("truncate -s 100G", "larger than")] {
        everywhere(|f| {
            for outcome in ["warn", "refuse"] {
                f.host("rm -rf ~/.aws");
                aws(f, outcome);
                f.host(&format!("rm ~/.aws/config; {make} ~/.aws/config"));
                let ran = f.run("cat ~/.aws/other ~/.aws/config");
                drop(if outcome == "warn" {
                    ran.is_denied().shows("other").warns(cause)
                } else {
                    ran.is_refused(cause)
                });
            }
        });
    }
}

#[test]
fn a_file_that_can_be_seen_but_not_opened_counts_as_unreadable() {
    if !have("strace") {
        return;
    }
    everywhere(|f| {
        for outcome in ["warn", "refuse"] {
            aws(f, outcome);
            // As under an outer Landlock: `stat` and `access` succeed, and only `open` fails.
            let mut command = f.program("strace");
            command.args(["-f", "-o", "/dev/null", "-e", "inject=openat,openat2:error=EACCES", "-P"]);
            command.arg(f.home.join(".aws/config")).args(f.launch_words().ok().unwrap().0);
            let ran = Ran::of(command.args(["sh", "-c", "cd ~/.aws; cat other; test ! -r config"]));
            let ran = if outcome == "warn" {
                ran.prints("other").warns(".aws/config")
            } else {
                ran.is_refused(".aws/config")
            };
            ran.says("Permission denied");
        }
    });
}

#[test]
fn a_copy_that_cannot_be_written_counts_as_unreadable() {
    everywhere(|f| {
        for outcome in ["warn", "refuse"] {
            aws(f, outcome);
            f.host("head -c 200000 /dev/zero > ~/.aws/config");
            let ran = f.run_through("ulimit -f 100", ["sh", "-c", "cd ~/.aws; cat other; test ! -r config"]);
            drop(if outcome == "warn" { ran.prints("other").warns("config") } else { ran.is_refused("config") });
        }
    });
}

#[test]
fn a_failed_exposure_in_a_writable_directory_leaves_the_file_masked() {
    under_run(|f| {
        f.host("echo SECRET > ~/.npmrc; head -c 200000 /dev/zero >> ~/.npmrc");
        f.policy("use \"std/credentials\"\nwrite \"~\"\noverride expose \"~/.npmrc\" or warn because \"mirrors\"");
        f.run("head -n1 ~/.npmrc").prints("SECRET");
        f.run_through("ulimit -f 100", ["sh", "-c", "head -n1 ~/.npmrc"]).is_denied().warns("cannot be written");
    });
}

#[test]
fn a_masking_mount_that_fails_refuses_the_run() {
    if !have("strace") {
        return;
    }
    with_namespaces(|f| {
        f.host("echo SECRET > .env");
        f.policy("write \".\"\ndeny \".env\"");
        let traced = |f: &Fixture, injection: &str| {
            let mut command = f.program("strace");
            command.args(["-f", "-y", "-o"]).arg(f.root.join("trace")).args(["-e", "trace=mount,move_mount"]);
            command.args((!injection.is_empty()).then_some(["-e", injection]).into_iter().flatten());
            Ran::of(command.args(f.launch_words().ok().unwrap().0).args(["sh", "-c", "echo ran; cat .env"]))
        };
        traced(f, "").is_denied().shows("ran");
        // Each mount in turn is too slow, so fail the last ones: the mask is among them.
        let calls = f.host("grep -c 'mount(' $ROOT/trace").stdout.trim().parse::<usize>().unwrap();
        let call = if f.launcher == Launcher::Native { "move_mount" } else { "mount" };
        let step = if f.user == User::Root { 2 } else { 1 };
        for nth in (calls.saturating_sub(8)..calls.saturating_sub(1)).step_by(step) {
            let ran = traced(f, &format!("inject={call}:error=ENOMEM:when={nth}"));
            assert!(!ran.status.success() && ran.stdout.is_empty(), "mount {nth} failed, but {ran}");
            if f.launcher != Launcher::Script {
                ran.is_refused("memory");
            }
        }
    });
}
