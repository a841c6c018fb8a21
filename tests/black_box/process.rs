//! What the command sees of its launch, and what its caller sees of it.

use std::io::Read as _;
use std::os::unix::process::{CommandExt as _, ExitStatusExt as _};
use std::process::Stdio;

use rustix::process::{Pid, Signal};

use crate::support::Requirement::Landlock;
use crate::support::{Launcher, PYTHON3, Ran, User, everywhere, have_all, on, under_mounts, under_run};

#[test]
fn arguments_streams_and_exit_codes_pass_unchanged() {
    everywhere(|f| {
        let arguments = ["", "two words", "--target", "*", "a=b", "new\nline"];
        let ran = f.run_through(
            "exec < <(echo input)",
            ["sh", "-c", "cat; printf '[%s]' \"$@\"; echo err >&2; exit 42", "sh"].iter().chain(&arguments),
        );
        assert_eq!(ran.stdout, "input\n[][two words][--target][*][a=b][new\nline]");
        let ran = ran.exits(42);
        let own: Vec<_> =
            ran.stderr.lines().filter(|line| !line.starts_with("sbxc: note: the command failed")).collect();
        assert_eq!(own, ["err"]);
    });
}

#[test]
fn a_stream_that_is_a_file_can_be_reopened_only_as_it_was_given() {
    if !have_all(&[Landlock(3)]) {
        return;
    }
    under_run(|f| {
        f.host("echo one > ~/input");
        f.run_through("exec < ~/input > ~/output", ["sh", "-c", "cat /dev/stdin > /dev/stdout; echo x > /dev/stdin"])
            .is_denied();
        f.host("cat ~/input ~/output").prints("one\none");
    });
}

#[test]
fn death_by_a_signal_and_a_trapped_signal_give_the_same_status_as_outside() {
    under_run(|f| {
        for (name, number) in [("TERM", 15), ("KILL", 9), ("SEGV", 11), ("PIPE", 13), ("INT", 2)] {
            assert_eq!(f.run(&format!("kill -{name} $$")).status.signal(), Some(number));
        }
        f.run("trap 'echo caught; exit 0' TERM; kill $$; sleep 5").prints("caught");
        f.run("exit 143").exits(143);
    });
}

#[test]
fn a_signal_to_sbxc_or_to_its_group_reaches_the_command_once() {
    if !have_all(&[PYTHON3]) {
        return;
    }
    for abi in ["99", "3"] {
        under_run(|f| {
            f.env("SBXC_LANDLOCK_ABI", abi);
            let script = "import signal as s
wanted = {s.SIGTERM, s.SIGHUP, s.SIGUSR1}
s.pthread_sigmask(s.SIG_BLOCK, wanted)
while print(flush=True, end='.') or (got := s.sigwait(wanted)) != s.SIGUSR1: print(int(got), end='')";
            let mut command = f.launcher();
            let mut child = command
                .args(["/usr/bin/python3", "-c", script])
                .process_group(0)
                .stdout(Stdio::piped())
                .spawn()
                .unwrap();
            let (pid, mut stdout) = (Pid::from_child(&child), child.stdout.take().unwrap());
            let mut expect = |text: &str| {
                let mut bytes = vec![0; text.len()];
                stdout.read_exact(&mut bytes).unwrap();
                assert_eq!(String::from_utf8(bytes).unwrap(), text);
            };
            expect(".");
            for _ in 0..3 {
                rustix::process::kill_process(pid, Signal::TERM).unwrap();
                expect("15.");
                rustix::process::kill_process_group(pid, Signal::HUP).unwrap();
                expect("1.");
            }
            rustix::process::kill_process(pid, Signal::USR1).unwrap();
            assert!(child.wait().unwrap().success());
            assert_eq!(std::io::read_to_string(stdout).unwrap(), "");
        });
    }
}

#[test]
fn a_missing_or_unrunnable_program_is_127_or_126_with_the_cause() {
    under_run(|f| {
        f.host("echo 'echo plain' > plain; printf '#!/no/such/shell\\n' > orphan; chmod +x plain orphan; touch data; cp plain ~/tool");
        f.policy(r#"read ".""#);
        f.run_through("", ["./plain"]).prints("plain");
        f.run_through("", ["no-such-program"]).exits(127).says("command not found");
        f.run_through("", ["./data"]).exits(126).says("Permission denied");
        f.run_through("", ["./orphan"]).exits(127).says("/no/such/shell");
        f.run_through("", ["../tool"]).exits(127).says(r#"`read "~/tool"`"#);
        f.host("cp /bin/true elf");
        f.bare_policy(r#"read ".""#).run_through("", ["./elf"]).exits(127).says("ld-linux").says("std/system");
    });
}

#[test]
fn the_command_lives_on_when_the_thread_that_started_sbxc_ends() {
    everywhere(|f| {
        let run = std::thread::scope(|scope| scope.spawn(|| f.start("sleep 0.1; echo alive")).join().unwrap());
        run.finish().prints("alive");
    });
}

#[test]
fn a_reader_sees_the_end_when_the_command_closes_its_output() {
    under_run(|f| {
        let mut run = f.start("echo last; exec >&-; read done");
        run.resume();
        assert_eq!(std::io::read_to_string(run.0.stdout.take().unwrap()).unwrap(), "last\n");
        run.finish().succeeds();
    });
}

#[test]
fn the_status_descriptor_gets_the_events_and_the_command_never_holds_it() {
    under_run(|f| {
        f.policy("write \".\"\nprotect \"late\" existing").flags(["--status-fd", "7"]);
        f.run_through("exec 7> ~/status", ["sh", "-c", "touch late; echo forged >&7; exit 3"])
            .exits(3)
            .says("Bad file descriptor");
        let events: Vec<serde_json::Value> =
            f.host("cat ~/status").stdout.lines().skip(f.is_bare().into()).map(|line| line.parse().unwrap()).collect();
        assert_eq!(
            events.iter().map(|event| event["event"].as_str().unwrap()).collect::<Vec<_>>(),
            ["started", "warning", "exited"]
        );
        assert!(events[0]["target"] == f.target() && events[2]["code"] == 3);
        f.policy("reed \".\"").run_through("exec 7> ~/status", ["true"]).is_refused("E0003");
        assert_eq!(f.host("cat ~/status").json()["code"], "E0003");
        f.run("true").is_refused("--status-fd");
    });
}

#[test]
fn the_tightest_limit_wins_and_out_of_time_is_124() {
    under_run(|f| {
        f.policy("limit files 100\nlimit files 64\nlimit time \"1h\"").run("ulimit -Sn; ulimit -Hn").prints("64\n64");
        f.policy("limit time \"1h\"\nlimit time \"200ms\"")
            .run("trap '' TERM; sleep 1000")
            .exits(124)
            .says("out of time");
        f.run("kill -STOP $$").exits(124);
        f.policy("limit processes 5");
        let forks = |count| format!("for n in $(seq {count}); do sleep 100 & done; echo all");
        if f.user == User::Root {
            f.run("echo ran").is_refused("exempts root");
        } else if f.is_bare() {
            f.run(&forks(9)).says("fork").warns("all of the user's processes");
        } else {
            f.run(&forks(3)).prints("all");
            f.run(&forks(9)).says("fork").lacks("all\n");
        }
    });
    on(&[Launcher::Script], |f| drop(f.policy("limit files 64").run("echo ran").is_refused("sbxc run")));
}

#[test]
fn a_low_limit_is_named_and_neither_changes_the_target_nor_leaves_anything() {
    on(&[Launcher::Native], |f| {
        // The command succeeds only in a PID namespace, and so not on `landlock`.
        let run = |limit: String, rules: &[&str]| {
            let mut command = f.program("prlimit");
            command.arg(limit).arg(&f.binary).args(["run", "std/system", "--with", "write \".\""]).args(rules);
            crate::support::Ran::of(command.args(["--", "cat", "/proc/1/comm"]))
        };
        for rules in [&[][..], &["--with", "deny \"x/y\", \"z\""]] {
            for files in 4..12 {
                run(format!("--nofile={files}"), rules).is_refused("`ulimit -n`").lacks("does not work here");
                f.host("ls -A").prints("");
            }
            run("--nofile=64".into(), rules).prints("sandbox-init");
        }
        if f.user == User::Ordinary {
            run("--nproc=1".into(), &[]).is_refused("`ulimit -u`").lacks("does not work here");
        }
    });
}

#[test]
fn at_any_limit_on_open_files_a_run_is_either_refused_or_whole_or_warned_of() {
    under_run(|f| {
        f.host("touch file");
        let cap = if f.launcher == Launcher::Landlock { "" } else { "protect \"file\"" };
        f.flags(["--allow-unenforced"]).policy(&format!("write \".\"\n{cap}\nconnect \"a.test\""));
        let (words, mut endings) = (f.launch_words().ok().unwrap().0, [0; 2]);
        for files in (4..40).chain([64]) {
            let mut command = f.program("prlimit");
            let ran = Ran::of(command.arg(format!("--nofile={files}")).args(&words).args(["echo", "ran"]));
            let has_run = ran.stdout == "ran\n";
            endings[usize::from(has_run)] += 1;
            drop(if has_run { ran.succeeds().lacks("refused") } else { ran.is_refused("open files") });
        }
        assert!(!endings.contains(&0), "{endings:?}");
    });
}

#[test]
fn a_umask_that_closes_a_placeholder_is_named_and_leaves_nothing() {
    under_mounts(|f| {
        f.without_broker();
        f.policy("write \".\"\ndeny \"absent\"");
        if f.user == User::Ordinary {
            f.run_through("umask 777", ["true"]).is_refused("umask");
        }
        f.run_through("umask 077", ["true"]).succeeds();
        f.host("ls -A").prints("");
    });
}

#[test]
fn wrong_usage_of_run_is_125_and_of_anything_else_2() {
    let f = crate::support::fixture();
    for arguments in [&["run", "shell"][..], &["run", "shell", "--frob", "--", "true"], &["run", "shel", "--", "true"]]
    {
        f.sbxc(arguments).is_refused("");
    }
    f.sbxc(["run", "shell", "--host", "mac.toml", "--", "true"]).is_refused("not for `run`");
    f.sbxc(["run", "shell", "--target", "seatbelt", "--", "true"]).is_refused("another system");
    f.sbxc(["compile"]).exits(2);
    f.sbxc(["check", "shell", "--set", "novalue"]).exits(2);
    Ran::of(f.program(&f.binary).args(["run", "shell", "--", "echo", "ran"])).prints("ran");
}
