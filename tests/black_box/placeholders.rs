//! Caps in writable trees: absent paths, concurrent runs, and a host that keeps changing.

use std::io::{BufRead as _, BufReader};
use std::process::Stdio;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::support::{BWRAP, Launcher, Ran, eventually, have_all, on, under_mounts_alone, with_namespaces};

#[test]
fn a_cap_on_an_absent_path_holds_and_run_leaves_nothing_behind() {
    with_namespaces(|f| {
        f.without_broker();
        f.policy("write \".\"\nprotect \".vscode\"\ndeny \"a/b/secret\"").host("chmod g+s .");
        f.run("touch a/b/free && rm a/b/free && echo made").prints("made");
        for attempt in ["touch .vscode/tasks.json", "rmdir .vscode", "touch a/b/secret/x", "mv a z"] {
            f.run(attempt).is_denied();
        }
        f.host("ls -A").prints(if f.launcher == Launcher::Script { ".vscode\na" } else { "" });
    });
}

#[test]
fn what_sbxc_did_not_create_or_is_no_longer_empty_is_kept() {
    under_mounts_alone(|f| {
        f.host("mkdir mine");
        f.policy("write \".\"\nprotect \"mine\", \"filled\", \"way/inner\"");
        let run = f.start("echo one > way/file");
        f.host("echo two > filled/file");
        run.finish().succeeds();
        f.host("ls -A . way; cat way/file filled/file; stat -c %a filled")
            .prints(".:\nfilled\nmine\nway\n\nway:\nfile\none\ntwo\n755");
    });
}

#[test]
fn a_placeholder_outside_the_project_gets_a_warning_from_check() {
    let mut f = crate::support::fixture();
    f.policy("write \"~\"\ndeny \"~/.netrc\", \".env\"").ask("check", &[]).succeeds().warns("empty directory");
    f.policy("write \"~\"\ndeny \"~/.netrc\" existing").ask("check", &[]).succeeds().lacks("W0006");
}

#[test]
fn an_existing_cap_makes_no_placeholder_and_the_run_reports_what_appeared() {
    under_mounts_alone(|f| {
        f.policy("write \".\"\nprotect \".envrc\" existing");
        f.run("ls -A").prints("").lacks("warning");
        f.run("echo one > .envrc").succeeds().warns(".envrc` appeared");
        f.run("echo two > .envrc").is_denied();
    });
}

#[test]
fn a_killed_run_leaves_the_other_protected_and_the_tree_ends_up_clean() {
    under_mounts_alone(|f| {
        f.repository().policy("git write \".\"\nprotect \".vscode\"");
        let before = f.host("ls -A . .git").stdout;
        let (mut killed, ended, survivor) =
            (f.start("true"), f.start("true"), f.start("echo alive; mkdir -p .vscode; touch .vscode/x"));
        killed.0.kill().unwrap();
        killed.0.wait().unwrap();
        ended.finish().succeeds();
        survivor.finish().is_denied().shows("alive");
        f.host("ls -A . .git").prints(before.trim_end());
    });
}

#[test]
fn the_next_run_clears_up_after_a_killed_one() {
    under_mounts_alone(|f| {
        f.policy("write \".\"\nprotect \"a/b\"");
        let mut killed = f.start("true");
        killed.0.kill().unwrap();
        killed.0.wait().unwrap();
        f.host("ls a").prints("b");
        f.run("true").succeeds();
        f.host("ls -A").prints("");
    });
}

#[test]
fn two_hundred_concurrent_runs_all_succeed_and_leave_the_project_clean() {
    under_mounts_alone(|f| {
        f.repository().policy("git write \".\"\nprotect \".vscode\", \"a/b\"");
        let before = f.host("ls -A . .git").stdout;
        let spawn = |_| {
            let script =
                "cat tracked && ! touch .vscode/x a/b/x .git/config.worktree 2>/dev/null && ls .vscode a/b >/dev/null";
            f.launcher().args(["sh", "-c", script]).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
        };
        for run in (0..200).map(spawn).collect::<Vec<_>>() {
            Ran::from(run.wait_with_output().unwrap()).prints("one").lacks("sbxc:");
        }
        f.host("ls -A . .git").prints(before.trim_end());
    });
}

#[test]
fn a_file_that_vanishes_between_planning_and_mounting_is_planned_again() {
    if !crate::support::have("strace") {
        return;
    }
    under_mounts_alone(|f| {
        f.host("echo SECRET > app.lock");
        f.policy("write \".\"\ndeny \"app.lock\"");
        // This call comes after the plan and before any mount; `strace` stops sbxc there.
        let call = if f.target() == "native" { "memfd_create" } else { "socketpair" };
        let mut command = f.program("strace");
        command
            .args(["-D", "-o", "/dev/null", "-e", &format!("inject={call}:signal=STOP:when=1")])
            .args(f.launch_words().ok().unwrap().0);
        let child =
            command.args(["sh", "-c", "echo ran; echo x > app.lock"]).stdout(Stdio::piped()).stderr(Stdio::piped());
        let child = child.spawn().unwrap();
        let mut stopped = 0;
        eventually("sbxc stops", || {
            let status = std::fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap();
            stopped = if status.contains("Name:\tsbxc") && status.contains("State:\tt") { stopped + 1 } else { 0 };
            stopped > 30 && status.contains("SigBlk:\t000000000") && !status.contains("SigBlk:\t0000000000000000")
        });
        f.host(&format!("rm app.lock; kill -CONT {}", child.id()));
        Ran::from(child.wait_with_output().unwrap()).shows("ran").says("Is a directory");
        f.host("ls -A").prints("");
    });
}

#[test]
fn a_secret_that_keeps_being_replaced_by_a_link_is_never_mounted_in() {
    under_mounts_alone(|f| {
        f.host("mkdir ~/.ssh ~/shown ~/notes; echo SECRET > ~/.ssh/id; echo one > ~/notes/id; mkdir ~/shown/flip; ln -s ../.ssh ~/shown/flop");
        f.policy("read \"~/shown\", \"~/notes\"\ndeny \"~/.ssh\", \"~/shown/absent\"");
        let (stop, shown) = (AtomicBool::new(false), f.home.join("shown"));
        let runs: Vec<_> = std::thread::scope(|scope| {
            scope.spawn(|| {
                while !stop.load(Ordering::Relaxed) {
                    let (here, swap) = (rustix::fs::CWD, rustix::fs::RenameFlags::EXCHANGE);
                    rustix::fs::renameat_with(here, shown.join("flip"), here, shown.join("flop"), swap).unwrap();
                    std::thread::sleep(std::time::Duration::from_millis(7));
                }
            });
            let runs = (0..15).map(|_| f.run("cat ~/notes/id ~/shown/*/id")).collect();
            stop.store(true, Ordering::Relaxed);
            runs
        });
        assert!(runs.iter().any(|ran| ran.stdout.contains("one")), "{}", runs[0]);
        runs.into_iter().for_each(|ran| drop(ran.lacks("SECRET")));
    });
}

#[test]
fn a_mask_lost_to_an_outside_replacement_is_restored_with_a_warning() {
    let changes = [
        ("echo SECRET > tmp; mv tmp .env", "cat .env"),
        ("rm -r vault; mkdir vault; echo SECRET > vault/key", "cat vault/key"),
        ("git config user.name Other", "echo x >> .git/config"),
    ];
    for (change, attempt) in changes {
        under_mounts_alone(|f| {
            f.repository().host("mkdir vault; echo SECRET > .env");
            f.policy("git write \".\"\ndeny \".env\", \"vault\"");
            let mut run = f.start(&format!("cat tracked; {attempt}"));
            f.host(change);
            let mut warning = String::new();
            BufReader::with_capacity(1, run.0.stderr.as_mut().unwrap()).read_line(&mut warning).unwrap();
            assert!(warning.starts_with("sbxc: warning: ") && warning.contains("the mask is back"), "{warning}");
            run.finish().is_denied().shows("one");
        });
    }
}

#[test]
fn the_script_takes_over_a_placeholder_so_that_a_run_does_not_remove_it() {
    if !have_all(&[BWRAP]) {
        return;
    }
    on(&[Launcher::Native], |f| {
        f.without_broker();
        f.policy("write \".\"\nprotect \".vscode\"");
        let run = f.start("true");
        f.launcher = Launcher::Script;
        let script = f.start("echo alive; mkdir -p .vscode; touch .vscode/x");
        run.finish().succeeds();
        script.finish().is_denied().shows("alive");
    });
}

#[test]
fn an_existing_cap_or_a_hole_at_another_cap_s_placeholder_is_reported_like_any_absent_one() {
    under_mounts_alone(|f| {
        f.policy("write \".\" except \"hole\"\nprotect \"hole\", \"way/inner\"\nprotect \"way\" existing");
        f.run("true").succeeds().lacks("sbxc:");
        let run = f.start("touch way/planted");
        f.host("touch hole/file");
        run.finish().succeeds().warns("way` appeared").warns("hole` appeared");
    });
}
