//! Nothing outlives a run, and what is ended for that reason is named.

use std::os::unix::process::ExitStatusExt as _;

use rustix::process::{Pid, Signal};

use crate::support::{Fixture, Launcher, eventually, everywhere, on, under_run};

/// The processes on this machine whose command line holds `marker`.
fn count_processes(marker: &str) -> usize {
    let lines = std::fs::read_dir("/proc")
        .unwrap()
        .flatten()
        .filter_map(|entry| std::fs::read(entry.path().join("cmdline")).ok());
    lines.filter(|line| String::from_utf8_lossy(line).contains(marker)).count()
}

fn marker(f: &Fixture) -> String {
    format!("marker-{}", f.root.file_name().unwrap().display())
}

#[test]
fn nothing_outlives_the_command() {
    everywhere(|f| {
        let marker = marker(f);
        f.run(&format!(
            "setsid sh -c 'touch up; sleep 100; : {marker}' >/dev/null 2>&1 & until [ -e up ]; do sleep 0.01; done"
        ))
        .succeeds();
        if f.launcher == Launcher::Script {
            eventually("the daemon ends", || count_processes(&marker) == 0);
        }
        assert_eq!(count_processes(&marker), 0);
    });
}

#[test]
fn nothing_survives_sbxc_being_killed_at_any_moment() {
    on(&[Launcher::Native, Launcher::Bwrap, Launcher::Landlock, Launcher::Script], |f| {
        let marker = marker(f);
        let script = format!("trap '' TERM HUP; sleep 100; : {marker}");
        let mut running = f.start(&script);
        running.resume();
        assert!(count_processes(&marker) > 1);
        running.0.kill().unwrap();
        running.0.wait().unwrap();
        for step in 0..40 {
            let mut child = f.launcher().args(["sh", "-c", &script]).spawn().unwrap();
            std::thread::sleep(std::time::Duration::from_micros(step * step * 50));
            child.kill().unwrap();
            child.wait().unwrap();
        }
        eventually("every sandbox ends", || count_processes(&marker) == 0);
    });
}

#[test]
fn a_daemon_that_is_killed_with_the_command_is_named() {
    under_run(|f| {
        f.policy("write \".\"").host("ln -s /bin/sleep daemon");
        let start = "./daemon 100 >/dev/null 2>&1 & sleep 0.2";
        f.run(start).succeeds().warns("`daemon` was still running");
        f.run("(sleep 0.05; touch finished) &").succeeds().lacks("still running");
        f.host("test -e finished");
        f.run(&format!("{start}; kill $!; wait")).succeeds().lacks("still running");
    });
}

#[test]
fn a_killed_init_takes_the_command_along_and_is_no_refusal() {
    under_run(|f| {
        let marker = marker(f);
        let mut run = f.policy("write \".\"").start(&format!("setsid sh -c 'touch up; sleep 100; : {marker}'"));
        run.resume();
        eventually("the child starts", || f.project.join("up").exists());
        // On `bwrap` and `landlock`, one process lies between the launcher and the init.
        let child = |of: i32| {
            let list = std::fs::read_to_string(format!("/proc/{of}/task/{of}/children")).unwrap();
            list.split(' ').next().unwrap().parse::<i32>().unwrap()
        };
        let first = child(run.0.id() as i32);
        let init = if f.launcher == Launcher::Native { first } else { child(first) };
        rustix::process::kill_process(Pid::from_raw(init).unwrap(), Signal::KILL).unwrap();
        let ran: crate::support::Ran = run.0.wait_with_output().unwrap().into();
        assert_eq!(ran.warns("killed from outside").lacks("refused").status.signal(), Some(libc::SIGKILL));
        assert_eq!(count_processes(&marker), 0);
    });
}

#[test]
fn the_next_run_removes_the_scratch_directory_of_a_killed_one_and_not_of_a_live_one() {
    on(&[Launcher::Landlock], |f| {
        f.host("mkdir $ROOT/tmp");
        let parent = f.root.join("tmp");
        f.env("TMPDIR", parent).policy("scratch \"/tmp\"");
        let (mut killed, live) = (f.start("true"), f.start("touch $TMPDIR/file"));
        killed.0.kill().unwrap();
        killed.0.wait_with_output().unwrap();
        f.host("ls $TMPDIR | wc -l").prints("2");
        f.run("true").succeeds();
        f.host("ls $TMPDIR | wc -l").prints("1");
        live.finish().succeeds();
        f.host("ls $TMPDIR").prints("");
    });
}
