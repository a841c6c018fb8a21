//! Threads that work beside the supervisor, and what they have to say.

use std::io;
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Mutex, PoisonError};

use nix::sys::signal::{SigSet, SigmaskHow};

use super::event::{Event, Listener};

/// Runs `action` with every signal blocked. A thread that it starts stays so, and so never takes a
/// signal that is for the command, nor dies of `SIGPIPE`.
pub(crate) fn without_signals<T>(action: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
    let result = action();
    mask.thread_set_mask()?;
    result
}

/// Lets any thread report an event.
#[derive(Clone)]
pub(crate) struct Voice(Sender<Option<Event>>);

impl Voice {
    pub fn say(&self, event: Event) {
        // Once the run is over, no one listens.
        let _ = self.0.send(Some(event));
    }
}

pub(crate) struct Asides {
    voice: Voice,
    heard: Receiver<Option<Event>>,
}

impl Default for Asides {
    fn default() -> Self {
        let (sender, heard) = mpsc::channel();
        Self { voice: Voice(sender), heard }
    }
}

impl Asides {
    pub fn voice(&self) -> Voice {
        self.voice.clone()
    }

    /// Passes events to `listener` as they come, until `work` is done.
    pub fn during<T>(&mut self, listener: Listener<'_>, work: impl FnOnce(Listener<'_>) -> T) -> T {
        let (listener, heard) = (Mutex::new(listener), &mut self.heard);
        let tell = |event| listener.lock().unwrap_or_else(PoisonError::into_inner)(event);
        let deliver = move || heard.iter().map_while(|event| event).for_each(tell);
        std::thread::scope(|scope| {
            // Without the thread, they all come at the end.
            let _ = without_signals(|| std::thread::Builder::new().spawn_scoped(scope, deliver));
            let result = work(&mut |event| tell(event));
            // The receiver is still here, so this cannot fail.
            let _ = self.voice.0.send(None);
            result
        })
    }

    /// Passes on what has been said since.
    pub fn finish(self, listener: Listener<'_>) {
        self.heard.try_iter().flatten().for_each(listener);
    }
}
