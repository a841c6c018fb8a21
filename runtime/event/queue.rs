//! Events from the threads that work beside the supervisor.

use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Mutex, PoisonError};

use super::{Event, EventSink};
use crate::sys::without_signals;

/// Lets any thread report an event.
#[derive(Clone)]
pub(crate) struct EventSender(Sender<Option<Event>>);

impl EventSender {
    pub fn send(&self, event: impl Into<Event>) {
        // Once the run is over, nothing receives it.
        let _ = self.0.send(Some(event.into()));
    }
}

/// A `None` in the channel stops the thread that delivers.
pub(crate) struct EventQueue {
    sender: EventSender,
    receiver: Receiver<Option<Event>>,
}

impl Default for EventQueue {
    fn default() -> Self {
        let (sender, receiver) = mpsc::channel();
        Self { sender: EventSender(sender), receiver }
    }
}

impl EventQueue {
    pub fn sender(&self) -> EventSender {
        self.sender.clone()
    }

    /// Passes events to `sink` as they come, until `work` is done.
    pub fn deliver_during<T>(&mut self, sink: EventSink<'_>, work: impl FnOnce(EventSink<'_>) -> T) -> T {
        let (sink, receiver) = (Mutex::new(sink), &mut self.receiver);
        let deliver = |event| sink.lock().unwrap_or_else(PoisonError::into_inner)(event);
        let deliver_all = move || receiver.iter().map_while(|event| event).for_each(deliver);
        std::thread::scope(|scope| {
            // Without the thread, the events are delivered at the end.
            let _ = without_signals(|| std::thread::Builder::new().spawn_scoped(scope, deliver_all));
            let result = work(&mut |event| deliver(event));
            // The receiver still exists, so this cannot fail.
            let _ = self.sender.0.send(None);
            result
        })
    }

    /// Passes on the events that are waiting.
    pub fn flush(&self, sink: EventSink<'_>) {
        self.receiver.try_iter().flatten().for_each(sink);
    }
}
