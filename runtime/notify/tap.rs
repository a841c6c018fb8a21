//! Passes the calls that a listener receives on to a subscriber. It never looks a path up.

use std::collections::HashMap;
use std::ffi::CStr;
use std::sync::Arc;

use rustix::io::Errno;
use sbxc_compiler::text::Bytes;

use super::call::{Intent, ObservedCall, Operation};
use super::caller::Caller;
use super::decode::decode;
use super::{Missed, Subscriber};

const MAX_CACHED_NAMES: usize = 4096;

pub(crate) struct Tap {
    launcher: &'static CStr,
    subscriber: Box<dyn Subscriber>,
    /// The executable's name, by thread id.
    programs: HashMap<u32, Arc<Bytes>>,
    last_call: Option<u64>,
}

impl Tap {
    /// Calls of a thread that is named `launcher` are not passed on: it has yet to execute the command.
    pub fn new(launcher: &'static CStr, subscriber: Box<dyn Subscriber>) -> Self {
        Self { launcher, subscriber, programs: HashMap::new(), last_call: None }
    }

    /// `after_reading` must fail if the caller is no longer waiting.
    pub fn observe(&mut self, call: &libc::seccomp_notif, after_reading: impl FnOnce() -> Result<(), Errno>) {
        let caller = Caller::new(call.pid);
        let program = if self.subscriber.is_active() { self.program(&caller) } else { None };
        let intents = if program.is_some() { decode(&call.data, &caller) } else { [None, None] };
        // Only if the caller is still waiting was its id still its own while its memory was read.
        let answered = after_reading();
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
