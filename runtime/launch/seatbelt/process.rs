//! `sandbox-exec` once it has become the command: its signals, its stops and its time limit.

use std::fs::File;
use std::io;
use std::os::unix::process::ExitStatusExt as _;
use std::process::{Child, ExitStatus};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use rustix::io::{Errno, retry_on_intr};
use rustix::process::{Pid, WaitId, WaitIdOptions, WaitOptions, getpgrp, waitid, waitpid};
use rustix::termios::{tcgetpgrp, tcsetpgrp};

use crate::launch::ending::{Ending, SignalSender};
use crate::launch::signals;
use crate::sys::without_signals;

/// From `SIGTERM` to `SIGKILL`.
const GRACE: Duration = Duration::from_secs(1);

pub(in crate::launch) struct SandboxExec {
    /// `None` once the process has been reaped, and its id may be another's.
    pid: Arc<Mutex<Option<Pid>>>,
    wraps_command: bool,
    /// With one, the command leads a process group of its own.
    deadline: Option<Instant>,
}

fn to_nix(pid: Pid) -> nix::unistd::Pid {
    nix::unistd::Pid::from_raw(pid.as_raw_pid())
}

/// This process's terminal, if it is in the foreground there.
fn foreground_terminal() -> Option<File> {
    File::open("/dev/tty").ok().filter(|terminal| tcgetpgrp(terminal) == Ok(getpgrp()))
}

/// macOS answers `EPERM` for a group that holds only a process that has ended.
fn signal_group(leader: Pid, signal: Signal) -> io::Result<()> {
    match nix::sys::signal::killpg(to_nix(leader), signal).map_err(crate::sys::errno) {
        Ok(()) | Err(Errno::SRCH | Errno::PERM) => Ok(()),
        Err(error) => Err(error.into()),
    }
}

impl SandboxExec {
    pub(super) fn new(child: &Child, wraps_command: bool, time_limit: Option<Duration>) -> Self {
        let deadline = time_limit.map(|limit| Instant::now() + limit);
        Self { pid: Arc::new(Mutex::new(Some(Pid::from_child(child)))), wraps_command, deadline }
    }

    pub fn signal_sender(&self) -> SignalSender {
        let pid = Arc::clone(&self.pid);
        Box::new(move |signal| match *pid.lock().unwrap_or_else(PoisonError::into_inner) {
            Some(pid) => Ok(nix::sys::signal::kill(to_nix(pid), Signal::try_from(signal)?)?),
            None => Ok(()),
        })
    }

    pub fn wait(&self) -> io::Result<Ending> {
        let pid = self.pid.lock().unwrap_or_else(PoisonError::into_inner).ok_or(io::ErrorKind::NotFound)?;
        if self.wraps_command {
            relay_signals(self.signal_sender())?;
        }
        let is_out_of_time = match self.deadline {
            Some(deadline) => self.wait_until(pid, deadline)?,
            None => wait_for_exit(pid, self.wraps_command).map(|()| false)?,
        };
        self.pid.lock().unwrap_or_else(PoisonError::into_inner).take();
        let (_, status) = waitpid(Some(pid), WaitOptions::empty())?.ok_or(io::ErrorKind::NotFound)?;
        Ok(if is_out_of_time { Ending::OutOfTime } else { Ending::Status(ExitStatus::from_raw(status.as_raw())) })
    }

    /// Says whether the time ran out. Either way, the command's group is gone afterwards.
    fn wait_until(&self, pid: Pid, deadline: Instant) -> io::Result<bool> {
        let terminal = if self.wraps_command { foreground_terminal() } else { None };
        if let Some(terminal) = &terminal {
            // It may have ended already, or have been stopped for reading too early.
            tcsetpgrp(terminal, pid).or_else(|error| if error == Errno::PERM { Ok(()) } else { Err(error) })?;
            signal_group(pid, Signal::SIGCONT)?;
        }
        let (running, ended) = mpsc::channel::<()>();
        let outcome = std::thread::scope(|scope| {
            let keep_time = move || keep_time(pid, deadline, &ended);
            let timer = without_signals(|| std::thread::Builder::new().spawn_scoped(scope, keep_time))?;
            // A launcher that stopped with the command could not keep its time.
            let waited = wait_for_exit(pid, false);
            drop(running);
            waited.and(timer.join().unwrap_or(Ok(true)))
        });
        signal_group(pid, Signal::SIGKILL)?;
        terminal.map_or(Ok(()), |terminal| tcsetpgrp(terminal, getpgrp()))?;
        outcome
    }
}

/// Says whether the deadline came before `ended` was closed.
fn keep_time(leader: Pid, deadline: Instant, ended: &Receiver<()>) -> io::Result<bool> {
    let outlasts = |time| ended.recv_timeout(time) == Err(RecvTimeoutError::Timeout);
    if !outlasts(deadline.saturating_duration_since(Instant::now())) {
        return Ok(false);
    }
    signal_group(leader, Signal::SIGTERM)?;
    signal_group(leader, Signal::SIGCONT)?;
    if outlasts(GRACE) {
        signal_group(leader, Signal::SIGKILL)?;
    }
    Ok(true)
}

/// It does not reap: the id must stay ours until no signal can be sent to it any more.
fn wait_for_exit(pid: Pid, stops_with_it: bool) -> io::Result<()> {
    loop {
        // macOS reports a stop whether it is asked to or not.
        let flags = WaitIdOptions::EXITED | WaitIdOptions::STOPPED | WaitIdOptions::NOWAIT;
        let status = retry_on_intr(|| waitid(WaitId::Pid(pid), flags))?;
        let Some(signal) = status.and_then(|status| status.stopping_signal()) else { return Ok(()) };
        // Or the same stop would be reported for ever.
        match waitid(WaitId::Pid(pid), WaitIdOptions::STOPPED | WaitIdOptions::NOHANG) {
            Ok(Some(_)) if stops_with_it => signals::stop_with(Signal::try_from(signal)?)?,
            Ok(_) | Err(Errno::CHILD) => {}
            Err(error) => return Err(error.into()),
        }
    }
}

/// While this process is in the foreground the command shares its group, so what a terminal sends reaches it by itself.
fn relay_signals(send: SignalSender) -> io::Result<()> {
    use Signal::{SIGINT, SIGQUIT, SIGTSTP, SIGTTIN, SIGTTOU, SIGWINCH};
    let relay = move || -> io::Result<()> {
        loop {
            let signal = signals::relayed().wait()?;
            let is_typed = matches!(signal, SIGINT | SIGQUIT | SIGWINCH | SIGTSTP | SIGTTIN | SIGTTOU);
            if !(is_typed && foreground_terminal().is_some()) {
                send(signal as i32)?;
            }
        }
    };
    std::thread::Builder::new().spawn(relay).map(drop)
}
