//! The signals of a launcher that wraps its command.

use nix::sys::signal::{SigSet, Signal};

/// The signals that it blocks and passes on. Faults and `SIGPIPE` are its own.
pub(super) fn relayed() -> SigSet {
    use Signal::*;
    [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGWINCH, SIGTSTP, SIGTTIN, SIGTTOU, SIGCONT]
        .into_iter()
        .collect()
}

/// Stops this process as the command was stopped, so that the caller's job control sees it.
pub(super) fn stop_with(signal: Signal) -> nix::Result<()> {
    nix::sys::signal::raise(signal)?;
    SigSet::from(signal).thread_unblock()?;
    SigSet::from(signal).thread_block()
}
