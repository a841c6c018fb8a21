//! The thread that the command waits for at each reported call.
//!
//! It copies the arguments, lets the call continue, and leaves all else to the subscriber. It never
//! looks a path up, and it keeps answering when the subscriber stops: with nothing to answer, every
//! reported call would fail.

use std::collections::HashMap;
use std::ffi::CStr;
use std::io;
use std::os::fd::{AsFd as _, OwnedFd};
use std::sync::Arc;

use rustix::event::{PollFd, PollFlags};
use sbxc_compiler::text::Bytes;

use super::call::{Intent, ObservedCall, Operation};
use super::caller::Caller;
use super::decode::decode;
use super::{Missed, Subscriber};
use crate::sys;

const MAX_CACHED_NAMES: usize = 4096;

/// Answers the calls that the seccomp listener `fd` reports, until the last filtered process is gone.
/// Calls of a thread that is named `launcher` are not passed on: it has yet to execute the command.
pub(crate) fn listen(fd: OwnedFd, launcher: &'static CStr, subscriber: Box<dyn Subscriber>) -> io::Result<()> {
    let listener = CallListener { fd, launcher, subscriber, programs: HashMap::new(), last_call: None };
    sys::without_signals(|| std::thread::Builder::new().spawn(move || listener.run())).map(drop)
}

struct CallListener {
    fd: OwnedFd,
    launcher: &'static CStr,
    subscriber: Box<dyn Subscriber>,
    /// The executable's name, by thread id.
    programs: HashMap<u32, Arc<Bytes>>,
    last_call: Option<u64>,
}

impl CallListener {
    fn run(mut self) {
        // An older kernel is only slower.
        let _ = sys::enable_sync_wakeup(self.fd.as_fd());
        loop {
            let mut fds = [PollFd::new(&self.fd, PollFlags::IN)];
            let polled = rustix::event::poll(&mut fds, None);
            if polled.is_ok() && fds.iter().any(|fd| fd.revents() == PollFlags::HUP) {
                return;
            }
            // This fails when the caller was killed or interrupted meanwhile.
            if let Ok(call) = polled.and_then(|_| sys::receive_notification(self.fd.as_fd())) {
                self.answer(&call);
            }
        }
    }

    fn answer(&mut self, call: &libc::seccomp_notif) {
        let caller = Caller::new(call.pid);
        let program = if self.subscriber.is_active() { self.program(&caller) } else { None };
        let intents = if program.is_some() { decode(&call.data, &caller) } else { [None, None] };
        // Only if the caller is still waiting was its id still its own while its memory was read.
        let answered = rustix::io::retry_on_intr(|| sys::continue_call(self.fd.as_fd(), call.id));
        // Calls are numbered, so one that gave up before it was received leaves a gap.
        if self.last_call.replace(call.id).is_some_and(|last| call.id != last.wrapping_add(1)) || answered.is_err() {
            self.subscriber.missed(Missed::Interrupted);
        }
        let (Some(program), Ok(())) = (program, answered) else { return };
        if caller.is_unreadable() {
            self.subscriber.missed(Missed::Unreadable);
        }
        for intent in intents.into_iter().flatten() {
            if let Intent::Path { operation: Operation::Execute, .. } = intent {
                self.programs.remove(&caller.id);
            }
            self.subscriber.observed(ObservedCall { program: Arc::clone(&program), intent });
        }
    }

    fn program(&mut self, caller: &Caller) -> Option<Arc<Bytes>> {
        if self.programs.len() >= MAX_CACHED_NAMES {
            self.programs.clear();
        }
        if let Some(known) = self.programs.get(&caller.id) {
            return Some(Arc::clone(known));
        }
        let program = caller.program(self.launcher)?;
        self.programs.insert(caller.id, Arc::clone(&program));
        Some(program)
    }
}
