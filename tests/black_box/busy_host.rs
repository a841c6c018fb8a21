//! The host changes during a launch or a run. A rule holds, or has a lower grade and a warning when it stops.

use std::sync::atomic::{AtomicBool, Ordering};

use rustix::process::{Pid, Signal};

use crate::support::{Fixture, Launcher, eventually, on, under_mounts, under_run};

/// The grade of the rule that decides a read of `path`.
fn grade(f: &Fixture, path: &str) -> serde_json::Value {
    f.ask("explain", &["--target", f.target(), "--read", path, "--format", "json"]).json()["rules"][0]["grade"].clone()
}

/// Runs `launches` while the host does `step` again and again.
fn beside(step: impl Fn() + Sync, launches: impl FnOnce()) {
    struct Stop<'a>(&'a AtomicBool);
    impl Drop for Stop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Ordering::Relaxed);
        }
    }
    let is_over = AtomicBool::new(false);
    std::thread::scope(|scope| {
        let _stop = Stop(&is_over);
        scope.spawn(|| {
            while !is_over.load(Ordering::Relaxed) {
                step();
            }
        });
        launches();
    });
}

#[test]
fn a_scratch_directory_that_the_host_replaces_is_graded_launch_and_put_back() {
    under_mounts(|f| {
        f.host("mkdir cache");
        f.policy("write \".\"\nscratch \"cache\", \"/tmp\"");
        assert_eq!([grade(f, "cache/x"), grade(f, "/tmp/x")], ["launch", "sealed"]);
        f.run("touch cache/own").succeeds().lacks("warning");

        let mut run = f.start("touch cache/planted; ls cache; cat cache/key");
        f.host("mkdir new; echo SECRET > new/key; mv -T new cache");
        run.await_warning("the scratch directory is back");
        run.finish().is_denied().shows("planted");
        f.host("ls cache").prints("key");

        let run = f.start("mkdir -p cache; touch cache/planted");
        f.host("rm -r cache");
        run.finish().succeeds().says("cache` was removed");
    });
}

#[test]
fn a_single_granted_file_that_the_host_saves_by_rename_is_graded_launch_and_reported() {
    under_mounts(|f| {
        f.host("echo old > ~/todo");
        f.policy("read \".\"\nwrite \"~/todo\"");
        assert_eq!(grade(f, "../todo"), "launch");
        f.run("echo more >> ~/todo").succeeds().lacks("was moved");
        let mut run = f.start("true");
        f.host("echo new > ~/saved; mv ~/saved ~/todo");
        run.await_warning("what it writes does not reach this path");
        run.finish().succeeds();
    });
}

#[test]
fn a_protected_file_that_the_command_makes_again_is_not_blamed_on_the_host_alone() {
    under_mounts(|f| {
        f.without_broker();
        f.policy("write \".\"\nprotect \"hook\" existing");
        // Both before and after the launcher begins to watch.
        for pause in ["0", "0.2"] {
            f.host("echo one > hook");
            let run = f.start("echo planted > hook");
            f.host(&format!("sleep {pause}; rm hook"));
            run.finish().says("hook` was removed").says("may have created it").says("review it");
        }
        let run = f.start("true");
        f.host("rm hook");
        run.finish().succeeds().warns("nothing is there now");
    });
}

#[test]
fn a_new_match_of_a_glob_is_reported_whoever_made_it() {
    under_run(|f| {
        f.without_broker();
        f.policy("write \".\"\ndeny glob \"**/.env\"");
        f.run("touch other").succeeds().lacks("appeared");
        let run = f.start("mkdir web; echo x > web/.env; chmod 1600 web/.env");
        f.host("mkdir api; echo one > api/.env");
        run.finish().succeeds().warns("api/.env` appeared").warns("web/.env` appeared");
        f.host("rm -r api web");
        f.run("for n in $(seq 25); do mkdir $n; echo x > $n/.env; done").succeeds().warns("5 more paths appeared");
    });
}

#[test]
fn a_secret_that_comes_and_goes_during_the_run_is_reported() {
    under_run(|f| {
        f.policy("write \".\", \"~/todo\"\ndeny \"token\" existing").host("touch ~/todo");
        let mut run = f.start("true");
        // The second change has a warning of its own, which shows that the first was seen.
        f.host("echo one > token; touch ~/saved; mv ~/saved ~/todo");
        run.await_warning("todo` was moved");
        f.host("sleep 0.1; rm token");
        run.finish().succeeds().warns("existed for a part of the run");
    });
}

#[test]
fn a_link_to_a_cap_that_the_host_points_elsewhere_is_reported() {
    under_run(|f| {
        f.host("touch one two; ln -s one link");
        f.policy("write \".\"\ndeny \"link\"").run("true").succeeds().lacks("was changed");
        let run = f.start("true");
        f.host("ln -sfn two link");
        run.finish().succeeds().warns("link` was changed");
    });
}

#[test]
fn a_home_too_large_to_shadow_is_warned_of_at_launch_and_its_new_secrets_afterwards() {
    under_mounts(|f| {
        f.policy("read \"~\"\ndeny \"~/.kube\" existing");
        let attempt = |f: &Fixture| {
            let run = f.start("cat ~/.kube/config");
            f.host("mkdir ~/.kube; echo one > ~/.kube/config");
            let ran = run.finish();
            f.host("rm -r ~/.kube");
            ran
        };
        attempt(f).is_denied().lacks("warning");
        f.host("cd ~; seq 1100 | xargs touch");
        attempt(f).prints("one").warns("more than 1000 entries").warns(".kube` appeared");
    });
}

#[test]
fn bubblewrap_shadows_a_large_directory_only_for_a_cap_that_is_written_sealed() {
    on(&[Launcher::Bwrap], |f| {
        f.host("cd ~; echo SECRET > key; seq 300 | xargs touch");
        f.policy("read \"~\"\ndeny \"~/key\"").run("cat ~/key").is_denied().warns("would take too long");
        assert_eq!(grade(f, "../key"), "launch");
        f.policy("read \"~\"\ndeny \"~/key\" sealed").run("cat ~/key").is_denied().lacks("warning");
    });
}

#[test]
fn masks_are_put_back_while_the_launcher_is_stopped() {
    under_mounts(|f| {
        f.without_broker();
        f.host("echo SECRET > .env");
        f.policy("write \".\"\ndeny \".env\"");
        let child = "until [ -e replaced ] && [ ! -f .env ]; do sleep 0.01; done; touch masked";
        let mut run =
            f.start(&format!("setsid sh -c 'touch up; {child}' & until [ -e up ]; do sleep 0.01; done; kill -STOP $$"));
        run.resume();
        let state = format!("/proc/{}/status", run.0.id());
        eventually("the launcher stops", || std::fs::read_to_string(&state).unwrap().contains("(stopped)"));
        f.host("echo SECRET > new; mv new .env; touch replaced");
        eventually("the mask is back", || f.project.join("masked").exists());
        rustix::process::kill_process(Pid::from_child(&run.0), Signal::CONT).unwrap();
        crate::support::Ran::from(run.0.wait_with_output().unwrap()).succeeds().warns("the mask is back");
    });
}

#[test]
fn landlock_alone_seals_no_cap_since_a_rule_stays_with_a_file_that_is_renamed() {
    on(&[Launcher::Landlock], |f| {
        f.without_broker().host("mkdir ~/c; touch ~/c/token ~/c/token.tmp");
        f.policy("read \"~/c\"\ndeny \"~/c/token\" sealed").run("echo ran").is_refused("cannot seal");
        f.policy("read \"~/c\"\ndeny \"~/c/token\"").run("cat ~/c/token").is_denied();
        assert_eq!(grade(f, "../c/token"), "launch");
        let run = f.start("cat ~/c/token");
        f.host("echo one > ~/c/token.tmp; mv ~/c/token.tmp ~/c/token");
        run.finish().prints("one").warns("token.tmp` was moved");
    });
}

#[test]
fn a_file_that_the_host_copies_into_a_placeholder_is_kept_and_named() {
    under_mounts(|f| {
        f.without_broker();
        f.host("echo one > example");
        let run = f.policy("write \".\"\ndeny \".env\"").start("true");
        f.host("cp example .env");
        run.finish().succeeds().warns("if it meant to write a file there");
        f.host("cat .env/example").prints("one");
    });
}

#[test]
fn a_launch_beside_a_program_that_saves_a_protected_file_is_planned_again() {
    under_run(|f| {
        f.policy("write \".\"\nprotect \"config\"").host("touch config");
        for milliseconds in (0..120).step_by(3) {
            std::thread::scope(|scope| {
                scope.spawn(|| {
                    std::thread::sleep(std::time::Duration::from_millis(milliseconds));
                    std::fs::rename(f.write("config.lock", "one"), f.project.join("config")).unwrap();
                });
                f.run("echo ran").prints("ran");
            });
        }
    });
}

#[test]
fn the_script_ignores_directories_that_come_and_go_and_match_no_glob() {
    on(&[Launcher::Script], |f| {
        f.policy("write \".\"\ndeny glob \"**/.env\"").host("mkdir build");
        let mut script = f.launcher();
        script.arg("true");
        let churn = || {
            std::fs::create_dir_all(f.project.join("build/d/e")).unwrap();
            std::fs::remove_dir_all(f.project.join("build/d")).unwrap();
        };
        beside(churn, || (0..40).for_each(|_| drop(crate::support::Ran::of(&mut script).succeeds())));
        f.host("touch build/.env");
        crate::support::Ran::of(&mut script).is_refused("compile again");
    });
}

#[test]
fn a_scratch_directory_with_no_mount_point_is_reported_if_the_host_creates_it() {
    under_mounts(|f| {
        f.host("mkdir locked");
        f.policy("write \".\"\nprotect \"locked\"\nscratch \"locked/cache\"").run("true").succeeds().lacks("appeared");
        let run = f.start("true");
        f.host("mkdir locked/cache");
        run.finish().succeeds().warns("cache` appeared");
    });
}
