//! Carries events to their sink while the command runs.

use std::sync::mpsc::{self, Receiver, Sender};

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
    has_senders: bool,
}

impl Default for EventQueue {
    fn default() -> Self {
        let (sender, receiver) = mpsc::channel();
        Self { sender: EventSender(sender), receiver, has_senders: false }
    }
}

impl EventQueue {
    pub fn sender(&mut self) -> EventSender {
        self.has_senders = true;
        self.sender.clone()
    }

    /// Passes events to `sink` as they come, until `work` is done.
    ///
    /// A sink can block, as a full pipe does, so it runs on a thread of its own and `work` never waits for it.
    pub fn deliver_during<T>(&mut self, sink: EventSink<'_>, work: impl FnOnce(EventSink<'_>) -> T) -> T {
        let Self { sender, receiver, has_senders } = self;
        let mut deliver = Some(move || receiver.iter().map_while(|event| event).for_each(sink));
        std::thread::scope(|scope| {
            let mut start_thread = || {
                if let Some(deliver) = deliver.take() {
                    // Without the thread, the events are delivered at the end.
                    let _ = without_signals(|| std::thread::Builder::new().spawn_scoped(scope, deliver));
                }
            };
            // Most runs have no event, and are spared the thread.
            if *has_senders {
                start_thread();
            }
            let result = work(&mut |event| {
                sender.send(event);
                start_thread();
            });
            // The receiver still exists, so this cannot fail.
            let _ = sender.0.send(None);
            result
        })
    }

    /// Passes on the events that are waiting.
    pub fn flush(&self, sink: EventSink<'_>) {
        self.receiver.try_iter().flatten().for_each(sink);
    }
}
