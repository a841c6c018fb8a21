//! The launcher's side of a running sandbox: signals, stops, and what changes on the host.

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

use super::masks::Masks;
use super::terminal::Terminal;

use crate::event::{EventSink, Warning};
use crate::launch::child::control::{self, ControlMessage};
use crate::launch::child::watcher::Watcher;
use crate::launch::ending::{Ending, SignalSender};
use crate::launch::sidecar::Sidecar;
use crate::launch::signals::{relayed, stop_with};

/// Closing an inotify descriptor takes the kernel milliseconds, so a short command is spared one.
const WATCH_AFTER: Duration = Duration::from_millis(25);
/// The init, or the bubblewrap that waits for it. Dropping this ends the sandbox.
pub(super) struct InitProcess {
    pub pid: Pid,
    pub control: Arc<OwnedFd>,
    /// bubblewrap's standard error.
    pub error_output: Option<File>,
    pub is_reaped: bool,
}

impl InitProcess {
    pub fn new(pid: Pid, control: &Arc<OwnedFd>, error_output: Option<File>) -> Self {
        Self { pid, control: Arc::clone(control), error_output, is_reaped: false }
    }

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

    pub(super) masks: Masks,
    pub(super) has_time_limit: bool,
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

    /// Returns when the command has ended, with all that it started.
    pub fn supervise(&mut self, sidecars: &mut [Box<dyn Sidecar>], sink: EventSink<'_>) -> io::Result<Ending> {
        let ending = self.await_ending(sidecars, sink);
        if ending.is_err() {
            self.init.end()?;
        }
        self.masks.finish(sink);
        ending
    }

    fn await_ending(&mut self, sidecars: &mut [Box<dyn Sidecar>], sink: EventSink<'_>) -> io::Result<Ending> {
        let flags = SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK;
        let signals = self.wraps_command.then(|| SignalFd::with_flags(&relayed(), flags)).transpose()?;
        let mut watch_at = Some(Instant::now() + WATCH_AFTER);
        let (mut watcher, mut left_running): (Option<Watcher>, _) = (None, None);
        loop {
            let wait = watch_at.and_then(|at| Timespec::try_from(at.saturating_duration_since(Instant::now())).ok());
            let control = self.init.control.as_fd();
            let sources = [
                Some(control),
                signals.as_ref().map(SignalFd::as_fd),
                watcher.as_ref().map(Watcher::fd),
                self.masks.reports(),
            ];
            let mut fds = sources.map(|fd| {
                fd.map_or(PollFd::new(&control, PollFlags::empty()), |fd| PollFd::from_borrowed_fd(fd, PollFlags::IN))
            });
            match rustix::event::poll(&mut fds, wait.as_ref()) {
                Err(Errno::INTR) => continue,
                other => other?,
            };
            let [message, _, change, report] = fds.map(|fd| fd.revents().contains(PollFlags::IN));
            // Before a report of a stop, so that the init has had the stop signal when this process stops.
            while let Some(received) = signals.as_ref().map(SignalFd::read_signal).transpose()?.flatten() {
                self.relay(received.ssi_signo as i32)?;
            }
            let mut stopped_by = None;
            if message {
                match control::receive(self.init.control.as_fd())?.map(|(message, _)| message) {
                    Some(ControlMessage::Stopped { signal, resumes }) if resumes == self.resumes => {
                        stopped_by = Some(signal)
                    }
                    Some(ControlMessage::Stopped { .. }) => {}
                    Some(ControlMessage::LeftRunning { name }) => left_running = Some(name),
                    Some(ControlMessage::Exited { is_out_of_time: true, .. }) => return Ok(Ending::OutOfTime),
                    Some(ControlMessage::Exited { status, .. }) => {
                        let status = ExitStatus::from_raw(status);
                        explain_status(status, left_running, sink);
                        return Ok(Ending::Status(status));
                    }
                    Some(ControlMessage::Failed(error)) => return Err(error.errno.into()),
                    _ => {
                        sink(Warning::InitKilled.into());
                        self.init.end()?;
                        return Ok(Ending::killed());
                    }
                }
            }
            if report {
                self.masks.read_report(sink);
            }
            // What the command started goes on while this process is stopped.
            let is_due = watch_at.take_if(|at| stopped_by.is_some() || Instant::now() >= *at).is_some();
            if is_due && let Err(error) = self.masks.watch() {
                sink(Warning::WatchFailed(error.into()).into());
            }
            if (is_due || change)
                && let Err(error) = watch(&mut watcher, sidecars, sink)
            {
                sink(Warning::WatchFailed(error.into()).into());
                watcher = None;
            }
            if let Some(signal) = stopped_by {
                self.stop(signal, sidecars)?;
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

    fn stop(&mut self, signal: i32, sidecars: &[Box<dyn Sidecar>]) -> io::Result<()> {
        // A stopped launcher could not report that the time is up.
        if !self.wraps_command || self.has_time_limit {
            return Ok(());
        }
        if let Some(terminal) = &self.terminal
            && std::mem::take(&mut self.is_foreground)
        {
            terminal.reclaim(false);
        }
        sidecars.iter().for_each(|sidecar| sidecar.set_stopped(true));
        let stopped = Signal::try_from(signal).and_then(stop_with);
        sidecars.iter().for_each(|sidecar| sidecar.set_stopped(false));
        Ok(stopped?)
    }
}

/// Says what the sandbox did to the command's processes, which its status alone would not.
fn explain_status(status: ExitStatus, left_running: Option<[u8; 16]>, sink: EventSink<'_>) {
    // A shell passes a child's signal on as 128 and its number.
    if status.signal() == Some(libc::SIGSYS) || status.code() == Some(128 + libc::SIGSYS) {
        sink(Warning::ForeignProgram.into());
    }
    // Whoever interrupts a command wants all of it to end.
    if let Some(name) = left_running
        && status.code().is_some_and(|code| code <= 128)
    {
        let name = name.split(|byte| b"\n\0".contains(byte)).next().unwrap_or_default();
        sink(Warning::ProcessKilled(name.into()).into());
    }
}

/// Starts watching, or reads what the watcher has seen, and lets the sidecars act on it.
fn watch(watcher: &mut Option<Watcher>, sidecars: &mut [Box<dyn Sidecar>], sink: EventSink<'_>) -> Result<(), Errno> {
    let watcher = match watcher {
        Some(watcher) if watcher.has_changes(|_| {})? => watcher,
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
