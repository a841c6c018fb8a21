//! Under `sbxc run`, a terminal behaves as it does outside. These use a real pty and a real shell.

use std::fs::File;
use std::io::{Read as _, Write as _};
use std::process::Child;

use rustix::fs::OFlags;
use rustix::pty::OpenptFlags;
use rustix::termios::Winsize;

use crate::support::Requirement::Landlock;
use crate::support::{Fixture, Launcher, PYTHON3, eventually, have_all, on, under_run};

/// An interactive bash on a pty, in which `sandbox COMMAND…` launches a command.
pub struct Terminal {
    master: File,
    shell: Child,
    unread: String,
}

impl Terminal {
    pub fn open(f: &Fixture) -> Self {
        let master = rustix::pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC).unwrap();
        rustix::pty::unlockpt(&master).unwrap();
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let slave = File::from(rustix::pty::ioctl_tiocgptpeer(&master, flags).unwrap());
        rustix::fs::fcntl_setfl(&master, OFlags::NONBLOCK).unwrap();
        let words = f.launch_words().ok().unwrap().0.join(" ".as_ref()).into_string().unwrap();
        let mut command = f.program("setsid");
        command.args(["--ctty", "bash", "--norc", "--noediting", "-i"]).env("PS1", "outer> ").env("TERM", "xterm");
        let shell =
            command.stdin(slave.try_clone().unwrap()).stdout(slave.try_clone().unwrap()).stderr(slave).spawn().unwrap();
        let mut terminal = Self { master: master.into(), shell, unread: String::new() };
        terminal.expect("outer> ").enter(&format!("stty -echo; alias sandbox='{words}'")).expect("outer> ");
        terminal
    }

    pub fn press(&mut self, keys: &str) -> &mut Self {
        self.master.write_all(keys.as_bytes()).unwrap();
        self
    }

    pub fn enter(&mut self, line: &str) -> &mut Self {
        self.press(&format!("{line}\n"))
    }

    #[track_caller]
    pub fn expect(&mut self, text: &str) -> &mut Self {
        eventually(&format!("the terminal shows {text:?}"), || {
            let mut bytes = [0; 4096];
            let read = self.master.read(&mut bytes).unwrap_or(0);
            let fresh = String::from_utf8_lossy(&bytes[..read]).replace('\r', "");
            print!("{fresh}");
            self.unread += &fresh;
            self.unread.contains(text)
        });
        self.unread = self.unread.split_once(text).unwrap().1.into();
        self
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.shell.kill().unwrap();
        self.shell.wait().unwrap();
    }
}

/// Alone on the terminal and in a pipeline, with and without Landlock's signal scope.
fn in_each_job(test: impl Fn(&mut Terminal, &str)) {
    for (abi, pipe) in [("99", ""), ("99", "| cat"), ("3", "")] {
        // Without that scope, a pipeline is not reported as stopped.
        if !pipe.is_empty() && !have_all(&[Landlock(6)]) {
            continue;
        }
        under_run(|f| {
            f.write("count.py", COUNTER);
            test(&mut Terminal::open(f.env("SBXC_LANDLOCK_ABI", abi)), pipe);
        });
    }
}

/// Answers each line with how many interrupts and resizes it has had, and the window's width.
const COUNTER: &str = "import os, signal, sys, threading
seen = {signal.SIGINT: 0, signal.SIGWINCH: 0}
signal.pthread_sigmask(signal.SIG_BLOCK, seen)
def note():
    while True:
        seen[signal.sigwait(seen)] += 1
        os.write(2, b'noted\\n')
threading.Thread(target=note, daemon=True).start()
print('up', file=sys.stderr)
for line in sys.stdin: print('seen', *seen.values(), os.get_terminal_size(0).columns, file=sys.stderr)";

#[test]
fn a_program_that_handles_ctrl_c_gets_it_once_and_decides() {
    if !have_all(&[PYTHON3]) {
        return;
    }
    let test = |terminal: &mut Terminal, pipe: &str| {
        terminal.enter(&format!("sandbox /usr/bin/python3 count.py {pipe}")).expect("up\n");
        terminal.press("\x03").expect("noted").enter("").expect("seen 1 0").enter("").expect("seen 1 0");
        terminal.press("\x04").expect("outer> ").enter("echo status ${PIPESTATUS[0]}").expect("status 0");
    };
    in_each_job(test);
    on(&[Launcher::Script], |f| {
        f.write("count.py", COUNTER);
        test(&mut Terminal::open(f), "");
    });
}

#[test]
fn ctrl_c_ends_a_program_that_does_not_handle_it() {
    in_each_job(|terminal, pipe| {
        terminal.enter(&format!("sandbox cat - {pipe}")).enter("up").expect("up\n");
        terminal.press("\x03").expect("outer> ").enter("echo status ${PIPESTATUS[0]}").expect("status 130");
    });
}

#[test]
fn a_resize_arrives_once() {
    if !have_all(&[PYTHON3]) {
        return;
    }
    in_each_job(|terminal, pipe| {
        terminal.enter(&format!("sandbox /usr/bin/python3 count.py {pipe}")).expect("up\n");
        rustix::termios::tcsetwinsize(
            &terminal.master,
            Winsize { ws_row: 30, ws_col: 111, ws_xpixel: 0, ws_ypixel: 0 },
        )
        .unwrap();
        terminal.expect("noted").enter("").expect("seen 0 1 111");
    });
}

#[test]
fn ctrl_z_stops_the_job_and_fg_resumes_it() {
    if !have_all(&[PYTHON3]) {
        return;
    }
    in_each_job(|terminal, pipe| {
        terminal.enter(&format!("sandbox /usr/bin/python3 count.py {pipe}")).expect("up\n");
        for _ in 0..2 {
            terminal.press("\x1a").expect("Stopped").expect("outer> ").enter("echo status $?").expect("status 148");
            terminal.enter("fg").expect("count.py").enter("").expect("seen 0 0");
        }
        terminal.press("\x04").expect("outer> ");
    });
}

#[test]
fn a_stop_that_closely_follows_a_resume_is_not_undone() {
    use std::os::unix::process::CommandExt as _;

    use rustix::process::{Pid, Signal, WaitOptions, kill_process, kill_process_group, waitpid};
    if !have_all(&[Landlock(6)]) {
        return;
    }
    under_run(|f| {
        let mut launcher = f.launcher();
        launcher.args(["sh", "-c", "touch up; exec cat"]).stdin(std::process::Stdio::piped()).process_group(0);
        let mut run = launcher.spawn().unwrap();
        let pid = Pid::from_child(&run);
        let has_read_its_signals = || {
            let status = std::fs::read_to_string(format!("/proc/{}/status", run.id())).unwrap();
            status.contains("ShdPnd:\t0000000000000000")
        };
        let stop = || {
            kill_process_group(pid, Signal::TSTP).unwrap();
            let how = WaitOptions::UNTRACED | WaitOptions::NOHANG;
            eventually("the job stops", || {
                waitpid(Some(pid), how).unwrap().is_some_and(|(_, status)| status.stopped())
            });
        };
        eventually("the command starts", || f.project.join("up").exists());
        for round in 0..200 {
            stop();
            kill_process_group(pid, Signal::CONT).unwrap();
            // The next stop comes while the launcher is still waking, or is passing the signal on.
            while round % 2 == 1 && !has_read_its_signals() {}
        }
        // A signal for the launcher alone still resumes the command, which can only then be ended.
        stop();
        kill_process(pid, Signal::CONT).unwrap();
        kill_process(pid, Signal::TERM).unwrap();
        eventually("the command ends", || run.try_wait().unwrap().is_some());
    });
}

#[test]
fn a_background_job_that_reads_the_terminal_stops_until_fg() {
    in_each_job(|terminal, pipe| {
        terminal.enter(&format!("set -b; sandbox head -n1 {pipe} &")).expect("Stopped");
        terminal.enter("fg").expect("head").enter("typed").expect("typed").expect("outer> ");
    });
}

#[test]
fn an_interactive_shell_has_job_control_and_gives_the_terminal_back() {
    for shell in ["bash --norc --noediting -i", "dash -i"] {
        under_run(|f| {
            let name = if f.is_bare() { "/dev/pts/" } else { "/dev/console" };
            let mut terminal = Terminal::open(f.flags(["--env=PS1=inner-"]));
            terminal.enter(&format!("sandbox {shell}")).expect("inner-").enter("tty; cat").expect(name);
            terminal.enter("up").expect("up\n").press("\x1a").expect("Stopped").expect("inner-").enter("fg");
            terminal.expect("cat").enter("again").expect("again\n").press("\x04").expect("inner-").enter("exit 7");
            terminal.expect("outer> ").enter("echo status $?").expect("status 7");
        });
    }
}

#[test]
fn a_full_screen_program_gets_raw_keys() {
    if !have_all(&[PYTHON3]) {
        return;
    }
    in_each_job(|terminal, _| {
        let program = "import curses; print('key', curses.wrapper(lambda w: (w.addstr('screen'), w.getkey())[1]))";
        terminal
            .enter(&format!("sandbox /usr/bin/python3 -c \"{program}\""))
            .expect("screen")
            .press("\x1bOA")
            .expect("key KEY_UP");
    });
}

#[test]
fn colour_follows_the_terminal_and_no_color() {
    let f = crate::support::fixture();
    let mut terminal = Terminal::open(&f);
    terminal.enter("$ROOT/sbxc check nope").expect("\x1b[1;31merror[E0001]").expect("outer> ");
    terminal.enter("echo; NO_COLOR=1 $ROOT/sbxc check nope").expect("\nerror[E0001]: there");
}

#[test]
fn a_warning_waits_while_a_full_screen_program_has_the_terminal() {
    under_run(|f| {
        crate::support::require(&[crate::support::Requirement::Program("curl")]);
        let mut terminal = Terminal::open(f.policy("connect \"a.test\""));
        let fetch = "curl -so /dev/null http://b.test; sleep 0.3";
        terminal
            .enter(&format!("sandbox sh -c '{fetch}; echo drawn'"))
            .expect("sbxc: warning")
            .expect("drawn")
            .expect("outer> ");
        terminal.enter(&format!("sandbox sh -c 'stty -icanon; {fetch}; echo drawn; stty icanon'"));
        terminal.expect("drawn").expect("sbxc: warning");
    });
}

#[test]
fn a_shell_without_its_start_up_files_names_the_profile_that_has_them() {
    under_run(|f| {
        f.host("echo 'PS1=mine\\>' > ~/.bashrc");
        Terminal::open(f).enter("sandbox bash").expect("`sbxc run interactive`").enter("exit").expect("outer> ");
        Terminal::open(f.profile("interactive")).enter("sandbox bash").expect("mine>").enter("exit").expect("outer> ");
    });
}
