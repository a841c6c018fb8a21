//! The parent of the command: process 1 of the sandbox, on the mount targets.
//!
//! It starts the command, passes signals on, keeps the time limit, reaps orphans, and reports stops and
//! the exact wait status. It ends when the command or the launcher does, and all that is left is then killed.
//! It is usually a `fork` of the launcher, so nothing here allocates.

use std::net::{Ipv4Addr, SocketAddrV4};
use std::os::fd::{AsFd as _, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketFlags, SocketType};
use rustix::process::{DumpableBehavior, Pid, WaitOptions};

use super::command::{Exec, Program};
use super::control::{self, ControlMessage, SetupError, SetupStep, SocketKind};
use super::orphans::Orphans;
use crate::launch::signals;
use crate::sys::{self, Detached};

/// It does not hold `sbxc`: `pkill sbxc` would otherwise look like a signal to the whole group.
pub(crate) const TITLE: &std::ffi::CStr = c"sandbox-init";

/// How long a command that is out of time has between `SIGTERM` and `SIGKILL`.
const GRACE: Duration = Duration::from_secs(1);
/// How long what a command leaves behind has to end by itself, as git's maintenance after a commit does.
const LINGER: Duration = Duration::from_millis(500);

/// Puts the command's streams on 0, 1 and 2.
pub(super) fn attach(streams: [BorrowedFd<'_>; 3]) -> Result<(), SetupError> {
    use std::os::fd::AsRawFd as _;
    let [input, output, error] = streams;
    let attach = |stream: BorrowedFd<'_>, number, dup: fn(BorrowedFd<'_>) -> Result<(), Errno>| {
        if stream.as_raw_fd() == number { Ok(()) } else { dup(stream) }
    };
    (attach(input, 0, |fd| rustix::stdio::dup2_stdin(fd)))
        .and_then(|()| attach(output, 1, |fd| rustix::stdio::dup2_stdout(fd)))
        .and_then(|()| attach(error, 2, |fd| rustix::stdio::dup2_stderr(fd)))
        .map_err(SetupStep::Streams.failed())
}

/// Tells the launcher of a failure, and gives the status to exit with.
pub(super) fn report(control: BorrowedFd<'_>, result: Result<(), SetupError>) -> i32 {
    let Err(error) = result else { return 0 };
    // This fails only if the launcher is gone.
    let _ = control::send(control, ControlMessage::Failed(error));
    125
}

/// Call it inside the finished sandbox, with every signal blocked. bubblewrap has installed the `filter` already.
pub(super) fn run(
    detached: &Detached,
    program: &Program<'_>,
    control: BorrowedFd<'_>,
    filter: Option<&[u8]>,
) -> Result<(), SetupError> {
    let failed = SetupStep::Process.failed();
    detached.close_from(3, &[control]).map_err(SetupStep::Streams.failed())?;
    let open = |path, flags| rustix::fs::open(path, flags | OFlags::CLOEXEC, Mode::empty());
    let namespace = open(c"/proc/self/ns/mnt", OFlags::RDONLY).map_err(&failed)?;
    let root = open(c"/", OFlags::PATH).map_err(&failed)?;
    // Keeps the command from this process's memory, descriptors and executable.
    rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable).map_err(&failed)?;
    rustix::thread::set_name(TITLE).map_err(&failed)?;
    sys::default_action(Signal::SIGCHLD).map_err(&failed)?;
    let children = SignalFd::with_flags(&SigSet::from(Signal::SIGCHLD), SfdFlags::SFD_CLOEXEC)
        .map_err(sys::errno)
        .map_err(&failed)?;
    // That needs `openat2`, which the filter may refuse.
    let ruleset = program.spec.landlock.build()?;
    filter.map_or(Ok(()), sys::install_seccomp).map_err(SetupStep::Seccomp.failed())?;
    let orphans =
        if program.spec.has_pid_namespace { Orphans::InNamespace } else { Orphans::adopt().map_err(&failed)? };
    // There is none to hand over if it cannot be opened.
    let terminal = program.spec.own_group.then(|| open(c"/dev/tty", OFlags::RDONLY | OFlags::NONBLOCK).ok()).flatten();

    control::send_with(control, ControlMessage::Ready, &[namespace.as_fd(), root.as_fd()]).map_err(&failed)?;
    drop((namespace, root));
    let cgroup = loop {
        match control::receive(control).map_err(&failed)? {
            Some((ControlMessage::MakeSocket { kind }, answer)) => make_socket(kind, answer),
            Some((ControlMessage::Listen { port }, Some(answer))) => {
                listen(port, &answer).map_err(SetupStep::Network.failed())?
            }
            Some((ControlMessage::Go, cgroup)) => break cgroup,
            _ => return Ok(()),
        }
    };
    // These came before the command existed, so it has not had them.
    for signal in &signals::relayed() {
        sys::take_pending(signal);
    }

    let exec = Exec {
        program,
        control,
        ruleset: ruleset.as_ref(),
        terminal: terminal.as_ref(),
        cgroup: cgroup.as_ref(),
        error: Default::default(),
    };
    let command = sys::vfork(detached, &exec).map_err(&failed)?;
    if let Some(error) = exec.error.get() {
        return Err(error);
    }
    let deadline = program.spec.milliseconds.and_then(|limit| Instant::now().checked_add(Duration::from_millis(limit)));
    control::send(control, ControlMessage::Started).map_err(&failed)?;
    // A reader must see the end of a pipe when the command closes it.
    let null = open(c"/dev/null", OFlags::RDWR).map_err(&failed)?;
    attach([null.as_fd(); 3])?;
    Init { command, control, children, orphans, terminal, own_group: program.spec.own_group }
        .serve(deadline)
        .map_err(failed)
}

/// A connection that cannot be made is no reason to end the command.
fn make_socket(kind: SocketKind, answer: Option<OwnedFd>) {
    let Some(answer) = answer else { return };
    let (family, kind) = match kind {
        SocketKind::Tcp => (AddressFamily::INET, SocketType::STREAM),
        SocketKind::Tcp6 => (AddressFamily::INET6, SocketType::STREAM),
        SocketKind::Udp => (AddressFamily::INET, SocketType::DGRAM),
        SocketKind::Routes => (AddressFamily::NETLINK, SocketType::RAW),
    };
    // The launcher sees the end of `answer` if this fails.
    let _ = match rustix::net::socket_with(family, kind, SocketFlags::CLOEXEC, None) {
        Ok(socket) => control::send_with(answer.as_fd(), ControlMessage::Ready, &[socket.as_fd()]),
        Err(errno) => control::send(answer.as_fd(), ControlMessage::Failed(SetupStep::Network.failed()(errno))),
    };
}

fn listen(port: u16, answer: &OwnedFd) -> Result<(), Errno> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let socket = rustix::net::socket_with(AddressFamily::INET, SocketType::STREAM, flags, None)?;
    rustix::net::bind(&socket, &SocketAddrV4::new(Ipv4Addr::LOCALHOST, port))?;
    rustix::net::listen(&socket, crate::gateway::BACKLOG)?;
    control::send_with(answer.as_fd(), ControlMessage::Ready, &[socket.as_fd()])
}

struct Init<'a> {
    command: Pid,
    control: BorrowedFd<'a>,
    children: SignalFd,
    orphans: Orphans,
    terminal: Option<OwnedFd>,
    own_group: bool,
}

impl Init<'_> {
    /// Returns when none is left, when the time is up, or when the launcher has a word or is gone.
    fn await_orphans(&self, until: Instant) -> Result<(), Errno> {
        loop {
            match rustix::process::wait(WaitOptions::NOHANG) {
                Ok(Some(_)) if Instant::now() < until => continue,
                Ok(None) => {}
                Ok(Some(_)) | Err(Errno::CHILD) => return Ok(()),
                Err(errno) => return Err(errno),
            }
            let [_, message] = self.poll(Some(until))?;
            match message.then(|| control::receive(self.control)).transpose()? {
                Some(Some((ControlMessage::MakeSocket { kind }, answer))) => make_socket(kind, answer),
                Some(Some((ControlMessage::Errand { binds }, request))) => super::errands::answer(binds, request),
                Some(_) => return Ok(()),
                None => {}
            }
            if Instant::now() >= until {
                return Ok(());
            }
        }
    }

    /// Whether a child has changed its state, and whether the launcher has sent something.
    fn poll(&self, until: Option<Instant>) -> Result<[bool; 2], Errno> {
        let wait = until.and_then(|at| Timespec::try_from(at.saturating_duration_since(Instant::now())).ok());
        let mut fds = [PollFd::new(&self.children, PollFlags::IN), PollFd::new(&self.control, PollFlags::IN)];
        rustix::io::retry_on_intr(|| rustix::event::poll(&mut fds, wait.as_ref()))?;
        let [child, message] = fds.map(|fd| !fd.revents().is_empty());
        if child {
            self.children.read_signal().map_err(sys::errno)?;
        }
        Ok([child, message])
    }

    /// The time is kept here, because the launcher can be stopped, or held up by a full pipe.
    fn serve(&self, mut deadline: Option<Instant>) -> Result<(), Errno> {
        let (mut stopped_by, mut resumes, mut is_out_of_time) = (None, 0_i32, false);
        loop {
            let [_, message] = self.poll(deadline)?;
            let mut is_report_due = false;
            if message {
                match control::receive(self.control)? {
                    Some((ControlMessage::Signal { signal, foreground, relayed }, _)) => {
                        self.forward_signal(signal, foreground, relayed)?;
                        if relayed && signal == libc::SIGCONT {
                            (resumes, is_report_due) = (resumes.wrapping_add(1), true);
                        }
                    }
                    Some((ControlMessage::MakeSocket { kind }, answer)) => make_socket(kind, answer),
                    Some((ControlMessage::Errand { binds }, request)) => super::errands::answer(binds, request),
                    _ => return Ok(()),
                }
            }
            let changes = WaitOptions::NOHANG | WaitOptions::UNTRACED | WaitOptions::CONTINUED;
            while let Some((pid, status)) = rustix::process::wait(changes)? {
                if pid != self.command {
                    continue;
                } else if !status.stopped() && !status.continued() {
                    if status.exited() && !is_out_of_time {
                        self.await_orphans(deadline.into_iter().fold(Instant::now() + LINGER, Instant::min))?;
                    }
                    // First, so that the launcher sees all that the command has left behind.
                    if let Some(name) = self.orphans.end() {
                        control::send(self.control, ControlMessage::LeftRunning { name })?;
                    }
                    return control::send(
                        self.control,
                        ControlMessage::Exited { status: status.as_raw(), is_out_of_time },
                    );
                }
                (stopped_by, is_report_due) = (status.stopping_signal(), true);
            }
            if deadline.is_some_and(|at| Instant::now() >= at) {
                self.forward_signal(if is_out_of_time { libc::SIGKILL } else { libc::SIGTERM }, false, false)?;
                (deadline, is_out_of_time) = ((!is_out_of_time).then(|| Instant::now() + GRACE), true);
            }
            if is_report_due && let Some(signal) = stopped_by {
                control::send(self.control, ControlMessage::Stopped { signal, resumes })?;
            }
        }
    }

    fn forward_signal(&self, number: i32, foreground: bool, relayed: bool) -> Result<(), Errno> {
        let Ok(signal) = Signal::try_from(number) else { return Ok(()) };
        // This process is in the launcher's group. If it got the signal too, then the
        // signal went to the whole group, and a command that is still in it has had its own.
        let to_group = sys::take_pending(signal);
        let group = sys::group_of(self.command)?;
        // A stop signal for the group discards the pending `SIGCONT`, which is then out of date.
        let is_outdated = relayed
            && signal == Signal::SIGCONT
            && sys::is_any_pending(&[Signal::SIGTSTP, Signal::SIGTTIN, Signal::SIGTTOU])?;
        if (to_group || is_outdated) && group == sys::group_of(rustix::process::getpid())? {
            return Ok(());
        }
        let is_group_leader = group == self.command.as_raw_pid();
        if foreground
            && is_group_leader
            && signal == Signal::SIGCONT
            && let Some(terminal) = &self.terminal
        {
            // A terminal that has hung up cannot be handed over, and no longer matters.
            let _ = rustix::termios::tcsetpgrp(terminal, self.command);
        }
        let to_whole_group = is_group_leader && self.own_group && (to_group || signal == Signal::SIGCONT);
        let target = nix::unistd::Pid::from_raw(if to_whole_group { -group } else { self.command.as_raw_pid() });
        nix::sys::signal::kill(target, signal).map_err(sys::errno)
    }
}
