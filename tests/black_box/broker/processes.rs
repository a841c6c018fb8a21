//! The broker among processes: when it is slow, stopped or dead, and what it must not lend the command.

use std::io::{BufRead as _, BufReader};

use rustix::process::{Pid, Signal, kill_process};

use super::{CAPS, capped, listing, python};
use crate::support::{eventually, under_broker, under_mounts_with_broker};

const SEALED: &str = "write \".\"\nscratch \"/tmp\"\ndeny \"late\" sealed";

/// The init among the descendants of a process that the test started.
fn init_beneath(process: u32) -> Option<Pid> {
    let read = |name: &str| std::fs::read_to_string(format!("/proc/{process}/{name}")).unwrap();
    if read("comm") == "sandbox-init\n" {
        return Pid::from_raw(process as i32);
    }
    read(&format!("task/{process}/children")).split_whitespace().find_map(|child| init_beneath(child.parse().unwrap()))
}

#[test]
fn when_the_broker_is_dead_nothing_can_be_changed() {
    under_mounts_with_broker(|f| {
        let attempts = "for n in free .mcp.json kept; do (echo x >> $n) 2>&1; done; chmod 777 kept 2>&1; echo end";
        let mut run = capped(f).start(attempts);
        // Otherwise it would end the command as soon as sbxc is gone.
        let init = init_beneath(run.0.id()).unwrap();
        kill_process(init, Signal::STOP).unwrap();
        run.0.kill().unwrap();
        let input = run.0.stdin.take();
        run.0.wait().unwrap();
        drop(input);
        let lines = BufReader::new(run.0.stdout.take().unwrap()).lines().map(Result::unwrap);
        let errors: Vec<_> = lines.take_while(|line| line != "end").collect();
        // The kernel may have ended it with its parent.
        let _ = kill_process(init, Signal::KILL);
        assert!(errors.iter().all(|error| error.contains("not implemented")), "{errors:?}");
        assert!(errors.len() == 4 || f.target() == "bwrap", "{errors:?}");
        f.host("ls -A; cat kept; test ! -x kept").prints("kept\none");
    });
}

#[test]
fn when_it_is_stopped_changes_wait_for_it() {
    under_mounts_with_broker(|f| {
        let mut run = capped(f).start("cat kept >&2; touch free .mcp.json");
        let launcher = Pid::from_child(&run.0);
        kill_process(launcher, Signal::STOP).unwrap();
        eventually("it stops", || {
            std::fs::read_to_string(format!("/proc/{}/stat", run.0.id())).unwrap().contains(") T ")
        });
        run.resume();
        // Reading needs no broker.
        run.await_warning("one");
        assert_eq!(listing(f), "kept");
        kill_process(launcher, Signal::CONT).unwrap();
        crate::support::Ran::from(run.0.wait_with_output().unwrap()).is_denied();
        assert_eq!(listing(f), "free kept");
    });
}

#[test]
fn a_call_that_waits_holds_up_no_other() {
    under_broker(|f| {
        // Each open of a FIFO stays in the broker until the last line.
        let script = "mkdir d; for n in $(seq 20); do mkfifo d/$n; echo $n > d/$n & done; sleep 0.1
                      mkdir a; touch a/b; mv a c; mv d e; cat e/* | wc -l; wait";
        for rules in [CAPS, SEALED] {
            f.policy(rules).run(&format!("{script}; rm -r c e")).prints("20");
        }
    });
}

#[test]
fn past_two_hundred_waiting_opens_the_next_fails_and_nothing_hangs() {
    under_broker(|f| {
        let script = "mkfifo fifo; for n in $(seq 270); do (echo > fifo) 2>> errors & done
                      until [ $(wc -l < errors) = 70 ]; do sleep 0.05; done; exec 5< fifo; wait; sort -u errors";
        capped(f).run(script).succeeds().shows("Too many open files in system");
    });
}

#[test]
fn an_open_of_a_fifo_waits_for_its_other_end_and_gives_way_to_a_signal() {
    under_broker(|f| {
        let program = "
import os, signal, threading
os.mkfifo('fifo')
def interrupt(*_): raise TimeoutError
signal.signal(signal.SIGALRM, interrupt)
for mode in 'rw':
    signal.setitimer(signal.ITIMER_REAL, 0.05)
    try: open('fifo', mode)
    except TimeoutError: print('waited', end=' ')
threading.Timer(0.05, lambda: open('fifo', 'w').close()).start()
with open('fifo') as fifo: print(repr(fifo.read()), os.get_blocking(fifo.fileno()))";
        python(f.policy(SEALED), program).prints("waited waited '' True");
        f.run("echo x > fifo & sleep 0.05; kill -9 $!; wait; timeout 0.2 cat fifo").exits(124);
    });
}

#[test]
fn a_program_runs_as_soon_as_it_is_written() {
    under_broker(|f| {
        let program = "
import os
text = open('/usr/bin/true', 'rb').read()
for n in range(300):
    file = os.open('program%d' % (n % 7), os.O_WRONLY | os.O_CREAT, 0o755 if n % 2 else 0o644)
    os.write(file, text); os.fchmod(file, 0o755); os.close(file)
    os.waitpid(os.posix_spawn('./program%d' % (n % 7), ['true'], {}), 0)";
        python(capped(f), program).succeeds();
    });
}

#[test]
fn it_opens_nothing_in_proc_that_the_command_could_not() {
    under_mounts_with_broker(|f| {
        f.policy(SEALED).env("LAUNCHERS", "SECRET");
        f.run("cat /proc/self/comm /proc/thread-self/comm /proc/1/comm; head -c 4 /proc/self/environ | wc -c")
            .prints("cat\ncat\nsandbox-init\n4");
        // These describe the namespaces of whoever opens them.
        let own = "cat /proc/sys/user/max_pid_namespaces /proc/sysvipc/shm; ls /proc/sys/net/ipv4/conf";
        let brokered = f.run(own).succeeds().stdout;
        assert_eq!(brokered, f.policy("").run(own).stdout);
        f.policy(SEALED);
        for attempt in [
            "cat /proc/1/environ",
            "cat /proc/1/maps",
            "cat /proc/1/task/1/maps",
            "cat /proc/1/exe",
            "ls /proc/1/root/",
            "echo x > /proc/1/cwd/a",
        ] {
            f.run(attempt).is_denied();
        }
    });
}

#[test]
fn a_standard_stream_is_opened_again_only_as_it_was_given() {
    under_broker(|f| {
        f.policy(SEALED).host("echo given > ~/in; echo SECRET > ~/log");
        let run = |script: &str| f.run_through("exec < ~/in >> ~/log", ["sh", "-c", script]);
        run("cat /dev/stdin >&2; echo more >> /dev/stdout; echo piped | cat /dev/stdin >&2")
            .succeeds()
            .says("given\npiped");
        for attempt in ["cat /dev/fd/3 3>&1 >&2", "echo x > /dev/stdin", "chmod 600 /dev/stdin"] {
            run(attempt).is_denied();
        }
        f.host("cat ~/in ~/log").prints("given\nSECRET\nmore");
    });
}

#[test]
fn dev_tty_is_the_callers_own_terminal() {
    under_broker(|f| {
        let program = "
import os, pty
child, terminal = pty.fork()
if child == 0:
    os._exit(int(os.read(os.open('/dev/tty', os.O_RDONLY), 1)))
os.write(terminal, b'7\\n')
print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))";
        python(f.policy(SEALED), program).prints("7");
        f.run("setsid -w cat /dev/tty").exits(1).says("No such device or address");
        // The launcher's session then has no number.
        let apart = "set -- unshare --map-current-user --pid --fork --mount-proc \"$@\"";
        if f.user == crate::support::User::Ordinary && !f.in_container {
            f.run_through(apart, ["/usr/bin/python3", "-c", program]).prints("7");
        }
    });
}

#[test]
fn roots_broker_has_no_more_rights_than_its_command() {
    under_broker(|f| {
        capped(f).host("mkdir -m 555 closed; touch file; chmod 444 file");
        for attempt in ["touch closed/a", "echo x > file"] {
            f.run(attempt).is_denied().lacks("sbxc: warning");
        }
        f.run("mknod null c 1 3").is_denied();
        f.run("chmod 644 file; echo x > file").succeeds();
    });
}

#[test]
fn a_process_that_hides_its_memory_is_served_and_a_default_acl_outranks_the_umask() {
    under_broker(|f| {
        let program = "
import ctypes, os, struct
ctypes.CDLL(None).prctl(4, 0)
os.mkdir('shared')
entries = b''.join(struct.pack('<HHi', tag, 7, -1) for tag in [1, 4, 32])
os.setxattr('shared', 'system.posix_acl_default', struct.pack('<I', 2) + entries)
os.umask(0o077)
for name in ['plain', 'shared/file']:
    file = os.open(name, os.O_CREAT | os.O_WRONLY, 0o666, dir_fd=os.open('.', 0))
    print('%o' % (os.fstat(file).st_mode & 0o777))
entries = b''.join(struct.pack('<HHi', tag, 7, 1234 if tag == 2 else -1) for tag in [1, 2, 4, 16, 32])
os.setxattr('plain', 'system.posix_acl_access', struct.pack('<I', 2) + entries)";
        let ran = python(capped(f), program).shows("600\n666");
        // No other user exists in a user namespace.
        drop(if f.is_bare() { ran.succeeds() } else { ran.says("Invalid argument") });
    });
}

#[test]
fn a_program_that_would_confine_itself_is_not_misled() {
    under_mounts_with_broker(|f| {
        let program = "import ctypes; print(ctypes.CDLL(None).syscall(444, 0, 0, 1) > 0)";
        python(capped(f), program).prints("False");
        python(f.without_broker(), program).prints("True");
    });
}

#[test]
fn a_run_inside_a_traced_one_goes_on_without_the_broker() {
    under_mounts_with_broker(|f| {
        // Root cannot use `allow nesting`.
        if f.user == crate::support::User::Root {
            return;
        }
        let inner = capped(f).launch_words().ok().unwrap().0;
        f.write(
            "../../outer.sbx",
            "read \"/\"\nwrite \".\"\nscratch \"/tmp\"\nallow nesting\nallow debugging\nenv keep \"HOME\", \"PATH\"",
        );
        let outer = |flags: &[&str]| {
            let mut command = f.program(&f.binary);
            command.args(["run", "../../outer.sbx"]).args(flags).arg("--").args(&inner).args(["touch", ".mcp.json"]);
            crate::support::Ran::of(&mut command)
        };
        outer(&[]).is_denied().lacks("W0026");
        outer(&["--trace"]).succeeds().warns("already listens").warns(".mcp.json` appeared");
    });
}

#[test]
fn an_open_that_finds_no_free_descriptor_changes_nothing() {
    under_broker(|f| {
        let program = "
import errno, os, resource
resource.setrlimit(resource.RLIMIT_NOFILE, (3, 3))
for name, flags in ('file', os.O_TRUNC), ('new', os.O_CREAT):
    try: os.open(name, os.O_WRONLY | flags)
    except OSError as error: print(errno.errorcode[error.errno])";
        capped(f).host("echo text > file");
        python(f, program).prints("EMFILE\nEMFILE");
        f.host("cat file; ! test -e new").prints("text");
    });
}
