//! The launcher's side of a running sandbox: signals, stops, the time limit, and the watcher.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd as _, OwnedFd};
use std::os::unix::process::ExitStatusExt as _;
use std::process::ExitStatus;
use std::sync::Arc;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use nix::sys::signalfd::{SfdFlags, SignalFd};
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::Errno;
use rustix::process::Pid;

use super::terminal::Terminal;
use super::watcher::Watcher;
use crate::event::{EventSink, Warning};
use crate::launch::child::control::{self, ControlMessage};
use crate::launch::ending::{Ending, SignalSender};
use crate::launch::sidecar::Sidecar;
use crate::launch::signals::{relayed, stop_with};

/// Closing an inotify descriptor takes the kernel milliseconds, so a short command is spared one.
const WATCH_AFTER: Duration = Duration::from_millis(25);
/// How long a command that is out of time has between `SIGTERM` and `SIGKILL`.
const GRACE: Duration = Duration::from_secs(1);

/// The init, or the bubblewrap that waits for it. Dropping this ends the sandbox.
pub(super) struct InitProcess {
    pub pid: Pid,
    pub control: Arc<OwnedFd>,
    /// bubblewrap's standard error.
    pub error_output: Option<File>,
    pub is_reaped: bool,
}

impl InitProcess {
    /// Returns once every process of the sandbox is gone.
    pub fn end(&mut self) -> Result<(), Errno> {
        if std::mem::replace(&mut self.is_reaped, true) {
            return Ok(());
        }
        rustix::net::shutdown(&*self.control, rustix::net::Shutdown::Both)?;
        crate::sys::reap(self.pid)
    }
}

impl Drop for InitProcess {
    fn drop(&mut self) {
        // The failure that led here is the one to report.
        let _ = self.end();
    }
}

pub(crate) struct Supervisor {
    pub(super) init: InitProcess,

    pub(super) time_limit: Option<Duration>,
    pub(super) wraps_command: bool,
    pub(super) terminal: Option<Terminal>,
    /// Whether the command's own group has been given the terminal.
    pub(super) is_foreground: bool,
    pub(super) own_group: bool,
    /// How many times `SIGCONT` has been relayed.
    pub(super) resumes: i32,
}

impl Supervisor {
    pub fn signal_sender(&self) -> SignalSender {
        let control = Arc::clone(&self.init.control);
        Box::new(move |signal| {
            Signal::try_from(signal)?;
            send_signal(&control, ControlMessage::Signal { signal, foreground: false, relayed: false })
        })
    }

    /// Returns once every process of the sandbox is gone.
    pub fn close(mut self) -> Result<(), Errno> {
        self.init.end()?;
        // An interactive shell takes the terminal, and cannot name the group to give it back to.
        if let Some(terminal) = &self.terminal {
            terminal.reclaim(true);
        }
        Ok(())
    }

    /// Returns when the command has ended.
    pub fn supervise(&mut self, sidecars: &mut [Box<dyn Sidecar>], sink: EventSink<'_>) -> io::Result<Ending> {
        let flags = SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK;
        let signals = self.wraps_command.then(|| SignalFd::with_flags(&relayed(), flags)).transpose()?;
        let started = Instant::now();
        let mut watch_at = Some(WATCH_AFTER);
        let mut watcher: Option<Watcher> = None;
        let (mut deadline, mut overdue) = (self.time_limit, false);
        loop {
            let wait = watch_at.into_iter().chain(deadline).min().map(|at| at.saturating_sub(started.elapsed()));
            let control = self.init.control.as_fd();
            let sources = [Some(control), signals.as_ref().map(SignalFd::as_fd), watcher.as_ref().map(Watcher::fd)];
            let mut fds = sources.map(|fd| {
                fd.map_or(PollFd::new(&control, PollFlags::empty()), |fd| PollFd::from_borrowed_fd(fd, PollFlags::IN))
            });
            match rustix::event::poll(&mut fds, wait.and_then(|wait| Timespec::try_from(wait).ok()).as_ref()) {
                Err(Errno::INTR) => continue,
                other => other?,
            };
            let [message, _, change] = fds.map(|fd| !fd.revents().is_empty());
            // Before a report of a stop, so that the init has had the stop signal when this process stops.
            while let Some(received) = signals.as_ref().map(SignalFd::read_signal).transpose()?.flatten() {
                self.relay(received.ssi_signo as i32)?;
            }
            if message {
                match control::receive(self.init.control.as_fd())?.map(|(message, _)| message) {
                    Some(ControlMessage::Stopped { signal, resumes }) if !overdue && resumes == self.resumes => {
                        self.stop(signal)?
                    }
                    Some(ControlMessage::Stopped { .. }) => {}
                    _ if overdue => return Ok(Ending::OutOfTime),
                    Some(ControlMessage::Exited { status }) => {
                        return Ok(Ending::Status(ExitStatus::from_raw(status)));
                    }
                    Some(ControlMessage::Failed(error)) => return Err(error.errno.into()),
                    // The init was killed from outside, and the kernel killed the command with it.
                    _ => return Ok(Ending::Status(ExitStatus::from_raw(libc::SIGKILL))),
                }
            }
            if deadline.is_some_and(|at| started.elapsed() >= at) {
                self.relay(if overdue { libc::SIGKILL } else { libc::SIGTERM })?;
                (deadline, overdue) = ((!overdue).then(|| started.elapsed() + GRACE), true);
            }
            let is_due = watch_at.take_if(|at| started.elapsed() >= *at).is_some();
            if (is_due || (change && watcher.is_some()))
                && let Err(error) = watch(&mut watcher, sidecars, sink)
            {
                sink(Warning::WatchFailed(error.into()).into());
                watcher = None;
            }
        }
    }

    fn relay(&mut self, signal: i32) -> io::Result<()> {
        let foreground =
            self.own_group && signal == libc::SIGCONT && self.terminal.as_ref().is_some_and(Terminal::is_ours);
        self.is_foreground |= foreground;
        if signal == libc::SIGCONT {
            self.resumes = self.resumes.wrapping_add(1);
        }
        send_signal(&self.init.control, ControlMessage::Signal { signal, foreground, relayed: true })
    }

    fn stop(&mut self, signal: i32) -> io::Result<()> {
        // A stopped launcher keeps no time, and the command's children would run on.
        if !self.wraps_command || self.time_limit.is_some() {
            return Ok(());
        }
        if let Some(terminal) = &self.terminal
            && std::mem::take(&mut self.is_foreground)
        {
            terminal.reclaim(false);
        }
        Ok(stop_with(Signal::try_from(signal)?)?)
    }
}

/// Starts watching, or reads what the watcher has seen, and lets the sidecars act on it.
fn watch(watcher: &mut Option<Watcher>, sidecars: &mut [Box<dyn Sidecar>], sink: EventSink<'_>) -> Result<(), Errno> {
    let watcher = match watcher {
        Some(watcher) if watcher.has_changes()? => watcher,
        Some(_) => return Ok(()),
        None => {
            let paths: Vec<_> = sidecars.iter().flat_map(|sidecar| sidecar.watched()).collect();
            if paths.is_empty() {
                return Ok(());
            }
            watcher.insert(Watcher::new(&paths)?)
        }
    };
    // First, so that nothing that changes after a sidecar has looked is missed.
    watcher.add_watches()?;
    sidecars.iter_mut().rev().try_for_each(|sidecar| sidecar.on_change(sink))
}

/// Does nothing once the sandbox has ended.
fn send_signal(control: &OwnedFd, message: ControlMessage) -> io::Result<()> {
    match control::send(control.as_fd(), message) {
        Ok(()) | Err(Errno::PIPE | Errno::CONNRESET) => Ok(()),
        Err(error) => Err(error.into()),
    }
}
