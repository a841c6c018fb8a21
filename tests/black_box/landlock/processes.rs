//! Processes, where they are among the host's.

use std::os::unix::process::{CommandExt as _, ExitStatusExt as _};

use rustix::process::{Pid, Signal, kill_process};

use super::{PRELUDE, at_both_ends, python, python_on_host};
use crate::support::Requirement::{Program, UserNamespaces};
use crate::support::{Fixture, PYTHON3, eventually, require};
use crate::terminal::Terminal;

/// Runs a test beside a process of the same user's, which leads a group and has a secret.
fn beside_another(test: impl Fn(&mut Fixture, u32)) {
    at_both_ends(|f| {
        let mut other = f.program("sh");
        let other = other.args(["-c", "read SECRET"]).env("KEY", "SECRET").stdin(std::process::Stdio::piped());
        let mut other = other.process_group(0).spawn().unwrap();
        test(f.policy("read \".\""), other.id());
        assert!(other.try_wait().unwrap().is_none(), "it was signalled");
        other.kill().and_then(|()| other.wait()).unwrap();
    });
}

#[test]
fn it_cannot_signal_or_adjust_the_user_s_other_processes() {
    beside_another(|f, other| {
        let calls = "import resource
def attempts(id): errors(
    lambda: os.kill(id, 0), lambda: os.killpg(id, 0), lambda: libc.tgkill(id, id, 0), lambda: libc.sigqueue(id, 0, 0),
    lambda: os.sched_setaffinity(id, os.sched_getaffinity(0)), lambda: resource.prlimit(id, resource.RLIMIT_CORE, (0, 0)),
    lambda: os.setpriority(os.PRIO_PROCESS, id, 19))\n";
        let own = "import subprocess; attempts(subprocess.Popen(['sleep', '9'], process_group=0).pid)\n";
        let (allowed, refused) = (["ok"; 7].join(" "), ["EPERM"; 7].join(" "));
        let ran = python(f, &format!("{calls}{own}attempts({other}); attempts(os.getppid())"));
        assert_eq!(ran.stdout.replace("ESRCH", "EPERM"), format!("{allowed}\n{refused}\n{refused}\n"), "{ran}");
        python_on_host(f, &format!("{calls}attempts({other})")).shows("ok ok ok ok ok ok ok");
    });
}

#[test]
fn nor_by_joining_their_group_or_by_way_of_a_descriptor() {
    beside_another(|f, other| {
        let code = format!(
            "
for request in lambda fd: fcntl.fcntl(fd, fcntl.F_SETOWN, {other}), lambda fd: fcntl.fcntl(fd, 15, struct.pack('ii', 1, {other})), \\
        lambda fd: fcntl.ioctl(fd, 0x8901, struct.pack('i', {other})):
    near, far = socket.socketpair()
    error(lambda: request(near)); error(lambda: fcntl.fcntl(near, fcntl.F_SETFL, os.O_ASYNC)); far.send(b'x')
error(lambda: signal.pidfd_send_signal(os.pidfd_open({other}), signal.SIGKILL))
if os.fork() == 0:
    os.setpgid(0, 0); error(lambda: os.setpgid(0, {other})); os.kill(0, signal.SIGKILL)
print(os.wait()[1])"
        );
        python(f, &code).prints("9");
    });
}

#[test]
fn a_signal_to_all_reaches_only_its_own() {
    beside_another(|f, _| {
        // Signal 0 does no harm if the guard fails, and tells whether anything was reached.
        let code = "errors(lambda: os.kill(-1, 0))
import subprocess; child = subprocess.Popen(['sleep', '9']); errors(lambda: os.kill(-1, 0))";
        python(f.env("SBXC_LANDLOCK_ABI", "2"), code).prints("ESRCH\nok");
    });
}

#[test]
fn it_reads_its_own_processes_in_proc_and_no_other() {
    beside_another(|f, other| {
        for rules in ["", "write \".\"\ndeny \"late\" sealed"] {
            f.policy(rules)
                .run("cat /proc/self/comm /proc/$$/comm; head -c1 /proc/self/maps /proc/meminfo >/dev/null")
                .prints("cat\nsh");
            let files =
                ["cmdline", "environ", "status", "cwd/code", "root/etc/passwd", &format!("task/{other}/cmdline")];
            let foreign = files.map(|name| format!("/proc/{other}/{name}")).join(" ");
            let ran = f.run(&format!(
                "cat {foreign} /proc/$PPID/cmdline /proc/net/tcp /proc/sysvipc/shm; ls /proc/{other}/fd"
            ));
            assert_eq!(ran.is_denied().stdout, "");
        }
        f.host(&format!("cat /proc/{other}/cmdline")).shows("SECRET");
    });
}

#[test]
fn it_opens_its_own_memory_for_writing_and_nothing_else_in_proc() {
    at_both_ends(|f| {
        let code = "for name in 'self/mem', 'thread-self/mem', 'self/comm':
    print(error(lambda: os.open('/proc/' + name, os.O_RDWR)) == 'ok')";
        python(f.policy("read \".\""), code).prints("True\nTrue\nFalse");
    });
}

#[test]
fn a_new_name_in_proc_fails_as_it_does_outside() {
    at_both_ends(|f| {
        let code = "new = '/proc/self/fd/99'
errors(lambda: os.open(new, os.O_CREAT), lambda: os.mkdir(new), lambda: os.symlink('a', new))";
        python(f.policy("write \".\""), code).prints("ENOENT ENOENT ENOENT");
        python_on_host(f, code).prints("ENOENT ENOENT ENOENT");
    });
}

#[test]
fn nothing_outlives_the_command_or_a_killed_launcher() {
    at_both_ends(|f| {
        let daemon = "rm -f id; setsid sh -c '(sleep 100 & echo $! > id; wait) & wait' >/dev/null 2>&1 & until [ -s id ]; do sleep 0.01; done";
        f.policy("write \".\"").run(&format!("{daemon}; kill -9 $PPID; exit 3")).exits(3);
        f.host("test ! -e /proc/$(cat id)");
        let mut run = f.start(&format!("{daemon}; echo detached >&2; sleep 100"));
        run.resume();
        run.await_warning("detached");
        let process = format!("/proc/{}", f.host("cat id").stdout.trim());
        kill_process(Pid::from_child(&run.0), Signal::KILL).unwrap();
        run.0.wait().unwrap();
        eventually("it has ended", || !std::path::Path::new(&process).exists());
    });
}

#[test]
fn while_the_broker_is_dead_the_command_can_change_and_reach_nothing() {
    at_both_ends(|f| {
        let mut run = f.policy("write \".\"").start("echo x > new; kill -0 $PPID || echo end");
        // Otherwise the init would end the command as soon as sbxc is gone.
        let child = |of: &str| f.host(&format!("cat /proc/{of}/task/{of}/children")).stdout.trim().to_owned();
        let init = Pid::from_raw(child(&child(&run.0.id().to_string())).parse().unwrap()).unwrap();
        kill_process(init, Signal::STOP).unwrap();
        let (input, output) = (run.0.stdin.take(), run.0.stdout.take().unwrap());
        run.0.kill().and_then(|()| run.0.wait()).unwrap();
        drop(input);
        let end = std::io::BufRead::lines(std::io::BufReader::new(output)).next().map(Result::unwrap);
        kill_process(init, Signal::KILL).unwrap();
        assert_eq!(end.as_deref(), Some("end"));
        assert!(!f.project.join("new").exists());
    });
}

#[test]
fn it_gives_the_terminal_to_no_other_job_and_draws_no_signal_from_it() {
    at_both_ends(|f| {
        require(&[PYTHON3]);
        let code = "signal.signal(signal.SIGTTOU, signal.SIG_IGN); other = int(sys.argv[1])
def join():
    if os.fork() == 0: os._exit(error(lambda: os.setpgid(0, other)) != 'ok')
    if os.wait()[1]: raise OSError(errno.EPERM, '')
errors(lambda: os.tcsetpgrp(0, other), lambda: os.tcsetpgrp(0, os.getpgrp()), join)
error(lambda: fcntl.ioctl(1, 0x5452, struct.pack('i', 1))); error(lambda: fcntl.fcntl(1, fcntl.F_SETFL, os.O_ASYNC))
print('signals:', bool(fcntl.fcntl(1, fcntl.F_GETFL) & os.O_ASYNC)); fcntl.fcntl(1, fcntl.F_SETFL, 0)";
        f.write("code.py", [PRELUDE, code].concat());
        let is_scoped = f.sbxc(["doctor", "--format", "json"]).json()["landlock"].as_u64() >= Some(6);
        let mut terminal = Terminal::open(f.policy("read \".\""));
        terminal.enter("sleep 100 & /usr/bin/python3 code.py $!").expect("ok ok ok\nsignals: True");
        terminal.enter("sandbox /usr/bin/python3 code.py $!").expect("EPERM ok EPERM");
        terminal.expect(if is_scoped { "signals: True" } else { "signals: False" }).expect("outer> ");
        terminal.enter("kill $!; wait; echo $((6 * 7))").expect("42");
    });
}

#[test]
fn a_process_that_keeps_forking_behind_many_orphans_is_ended() {
    at_both_ends(|f| {
        require(&[Program("cc")]);
        let code = "#include <signal.h>\n#include <stdio.h>\n#include <unistd.h>
            int main(void) {
              for (int n = 0; n < 900; n++) if (fork() == 0) { sleep(60); return 0; }
              if (fork() > 0) { usleep(20000); raise(SIGKILL); }
              for (int n = 0; n < 10000; n++) if (fork() != 0) _exit(0);
              return puts(\"outlived\");
            }";
        f.write("a.c", code);
        f.host("cc a.c");
        let ran = f.policy("read \".\"").run("exec ./a.out").lacks("outlived");
        assert_eq!(ran.status.signal(), Some(libc::SIGKILL), "{ran}");
    });
}

#[test]
fn it_makes_no_sandbox_of_its_own_even_where_the_host_allows_one() {
    at_both_ends(|f| {
        require(&[UserNamespaces]);
        f.in_container = false;
        let nested = "unshare -Urm mount -t tmpfs none /tmp";
        f.host(nested);
        f.policy("allow nesting").run(nested).is_denied();
    });
}
