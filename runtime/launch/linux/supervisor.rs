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

use super::remask::{Guard, Watcher};
use super::wire::{self, Message};
use crate::host::cause;
use crate::launch::aftermath::Aftermath;
use crate::launch::event::{Listener, warning};
use crate::launch::{Ending, Remote, relayed, stop_with};

/// Closing an inotify descriptor takes the kernel milliseconds, so a short command is spared one.
const WATCH_AFTER: Duration = Duration::from_millis(25);
/// How long a command that is out of time has between `SIGTERM` and `SIGKILL`.
const GRACE: Duration = Duration::from_secs(1);

/// The init, or the bubblewrap that waits for it. Dropping this ends the sandbox.
pub(super) struct Sandbox {
    pub pid: Pid,
    pub control: Arc<OwnedFd>,
    /// bubblewrap's standard error.
    pub complaints: Option<File>,
    pub reaped: bool,
}

impl Sandbox {
    /// Returns once every process of the sandbox is gone.
    pub fn end(&mut self) -> Result<(), Errno> {
        if std::mem::replace(&mut self.reaped, true) {
            return Ok(());
        }
        rustix::net::shutdown(&*self.control, rustix::net::Shutdown::Both)?;
        super::reap(self.pid)
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        // The failure that led here is the one to report.
        let _ = self.end();
    }
}

/// The launcher's controlling terminal.
pub(super) struct Terminal(File);

impl Terminal {
    pub fn open() -> Option<Self> {
        use std::os::unix::fs::OpenOptionsExt as _;
        File::options().read(true).custom_flags(libc::O_NONBLOCK).open("/dev/tty").ok().map(Self)
    }

    pub fn is_ours(&self) -> bool {
        let ours = nix::unistd::getpgrp();
        nix::unistd::tcgetpgrp(&self.0).is_ok_and(|group| group == ours && ours.as_raw() != 0)
    }

    /// Takes the terminal back from a group of the sandbox's, which has stopped or is gone.
    fn reclaim(&self, is_gone: bool) {
        let vanished = |group| nix::sys::signal::killpg(group, None) == Err(nix::Error::ESRCH);
        if !is_gone || nix::unistd::tcgetpgrp(&self.0).is_ok_and(|group| group.as_raw() == 0 || vanished(group)) {
            // A terminal that has hung up no longer matters.
            let _ = nix::unistd::tcsetpgrp(&self.0, nix::unistd::getpgrp());
        }
    }
}

pub(crate) struct Supervisor {
    pub(super) sandbox: Sandbox,
    pub(super) namespace: Option<OwnedFd>,
    pub(super) guards: Vec<Guard>,
    pub(super) time_limit: Option<Duration>,
    pub(super) transparent: bool,
    pub(super) terminal: Option<Terminal>,
    /// Whether the command's own group has been given the terminal.
    pub(super) lent: bool,
    pub(super) own_group: bool,
}

impl Supervisor {
    pub fn remote(&self) -> Remote {
        let control = Arc::clone(&self.sandbox.control);
        Box::new(move |signal| {
            Signal::try_from(signal)?;
            send_signal(&control, signal, false)
        })
    }

    /// After a command that did not start, whose own failure is the one to report.
    pub(super) fn abandon(self) {
        let _ = self.close();
    }

    /// Returns once every process of the sandbox is gone.
    pub fn close(mut self) -> Result<(), Errno> {
        self.namespace = None;
        self.sandbox.end()?;
        // An interactive shell takes the terminal, and cannot name the group to give it back to.
        self.terminal.iter().for_each(|terminal| terminal.reclaim(true));
        Ok(())
    }

    /// Returns when the command has ended.
    pub fn supervise(&mut self, aftermath: &Aftermath, listener: Listener<'_>) -> io::Result<Ending> {
        let flags = SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK;
        let signals = self.transparent.then(|| SignalFd::with_flags(&relayed(), flags)).transpose()?;
        let started = Instant::now();
        let mut watch_at = (!self.guards.is_empty() || aftermath.redirects().next().is_some()).then_some(WATCH_AFTER);
        let mut watcher: Option<Watcher> = None;
        let (mut deadline, mut overdue) = (self.time_limit, false);
        loop {
            let wait = watch_at.into_iter().chain(deadline).min().map(|at| at.saturating_sub(started.elapsed()));
            let control = self.sandbox.control.as_fd();
            let sources = [Some(control), signals.as_ref().map(SignalFd::as_fd), watcher.as_ref().map(Watcher::fd)];
            let mut fds = sources.map(|fd| {
                fd.map_or(PollFd::new(&control, PollFlags::empty()), |fd| PollFd::from_borrowed_fd(fd, PollFlags::IN))
            });
            match rustix::event::poll(&mut fds, wait.and_then(|wait| Timespec::try_from(wait).ok()).as_ref()) {
                Err(Errno::INTR) => continue,
                other => other?,
            };
            let [message, _, change] = fds.map(|fd| !fd.revents().is_empty());
            if message {
                match wire::receive(control)?.map(|(message, _)| message) {
                    Some(Message::Stopped { signal }) if !overdue => self.stop(signal)?,
                    Some(Message::Stopped { .. }) => {}
                    _ if overdue => return Ok(Ending::OutOfTime),
                    Some(Message::Exited { status }) => {
                        return Ok(Ending::Status(ExitStatus::from_raw(status)));
                    }
                    Some(Message::Failed(fault)) => return Err(fault.errno.into()),
                    // The init was killed from outside, and the kernel killed the command with it.
                    _ => return Ok(Ending::Status(ExitStatus::from_raw(libc::SIGKILL))),
                }
            }
            while let Some(received) = signals.as_ref().map(SignalFd::read_signal).transpose()?.flatten() {
                self.relay(received.ssi_signo as i32)?;
            }
            if deadline.is_some_and(|at| started.elapsed() >= at) {
                self.relay(if overdue { libc::SIGKILL } else { libc::SIGTERM })?;
                (deadline, overdue) = ((!overdue).then(|| started.elapsed() + GRACE), true);
            }
            let due = watch_at.take_if(|at| started.elapsed() >= *at).is_some();
            if (due || change)
                && let Err(error) = self.watch(&mut watcher, due, aftermath, listener)
            {
                listener(warning(format!("cannot watch for masks that the host knocks off: {}", cause(error))));
                watcher = None;
            }
        }
    }

    fn watch(
        &mut self,
        watcher: &mut Option<Watcher>,
        first: bool,
        aftermath: &Aftermath,
        listener: Listener<'_>,
    ) -> Result<(), Errno> {
        if first {
            *watcher =
                Some(Watcher::new(std::mem::take(&mut self.guards), aftermath.redirects(), self.namespace.take())?);
        }
        if let Some(watcher) = watcher
            && (first || watcher.is_stirred()?)
        {
            watcher.restore(listener)?;
            aftermath.set_redirects_aside(listener);
        }
        Ok(())
    }

    fn relay(&mut self, signal: i32) -> io::Result<()> {
        let foreground =
            self.own_group && signal == libc::SIGCONT && self.terminal.as_ref().is_some_and(Terminal::is_ours);
        self.lent |= foreground;
        send_signal(&self.sandbox.control, signal, foreground)
    }

    fn stop(&mut self, signal: i32) -> io::Result<()> {
        // A stopped launcher keeps no time, and the command's children would run on.
        if !self.transparent || self.time_limit.is_some() {
            return Ok(());
        }
        if let Some(terminal) = self.terminal.as_ref().filter(|_| std::mem::take(&mut self.lent)) {
            terminal.reclaim(false);
        }
        Ok(stop_with(Signal::try_from(signal)?)?)
    }
}

/// Does nothing once the sandbox has ended.
fn send_signal(control: &OwnedFd, signal: i32, foreground: bool) -> io::Result<()> {
    match wire::send(control.as_fd(), Message::Signal { signal, foreground }) {
        Ok(()) | Err(Errno::PIPE | Errno::CONNRESET) => Ok(()),
        Err(error) => Err(error.into()),
    }
}
