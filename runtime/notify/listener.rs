//! The thread that the command waits for at each reported call, in a run that has a trace and no broker.
//!
//! It lets every call continue, and keeps answering when the subscriber stops: with nothing to answer, every
//! reported call would fail.

use std::io;
use std::os::fd::{AsFd as _, OwnedFd};

use rustix::event::{PollFd, PollFlags};

use super::tap::Tap;
use crate::sys::{self, Answer};

/// Answers the calls that a seccomp listener reports, until the last filtered process is gone.
pub(crate) fn listen(listener: OwnedFd, mut tap: Tap) -> io::Result<()> {
    let run = move || {
        // An older kernel is only slower.
        let _ = sys::set_sync_wakeup(listener.as_fd(), true);
        loop {
            let mut fds = [PollFd::new(&listener, PollFlags::IN)];
            let polled = rustix::event::poll(&mut fds, None);
            if polled.is_ok() && fds.iter().any(|fd| fd.revents() == PollFlags::HUP) {
                return;
            }
            // This fails when the caller was killed or interrupted meanwhile.
            if let Ok(call) = polled.and_then(|_| sys::receive_notification(listener.as_fd())) {
                tap.observe(&call, || sys::answer_call(listener.as_fd(), call.id, Answer::Continue));
            }
        }
    };
    sys::without_signals(|| std::thread::Builder::new().spawn(run)).map(drop)
}
