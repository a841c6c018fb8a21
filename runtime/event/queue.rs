//! Carries events to their sink while the command runs.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};

use super::log::{Log, Record};
use super::{Event, EventSink};
use crate::sys::without_signals;

/// Lets any thread report an event.
#[derive(Clone)]
pub(crate) struct EventSender {
    channel: Sender<Option<Event>>,
    log: Option<Arc<Log>>,
}

impl EventSender {
    /// Writes to the log, if the run has one.
    pub fn record(&self, record: impl FnOnce() -> Record) {
        if let Some(log) = &self.log {
            log.record(&record());
        }
    }

    pub fn send(&self, event: impl Into<Event>) {
        // Once the run is over, nothing receives it.
        let _ = self.channel.send(Some(event.into()));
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
        Self::new(None)
    }
}

impl EventQueue {
    pub fn new(log: Option<Arc<Log>>) -> Self {
        let (channel, receiver) = mpsc::channel();
        Self { sender: EventSender { channel, log }, receiver, has_senders: false }
    }

    pub fn sender(&mut self) -> EventSender {
        self.has_senders = true;
        self.sender.clone()
    }

    /// Passes events to `sink` as they come, until `work` is done.
    ///
    /// A sink can block, as a full pipe does, so it runs on a thread of its own and `work` never waits for it.
    pub fn deliver_during<T>(&mut self, sink: EventSink<'_>, work: impl FnOnce(EventSink<'_>) -> T) -> T {
        let Self { sender, receiver, has_senders } = self;
        let mut deliver = Some({
            let (receiver, sink) = (&mut *receiver, &mut *sink);
            move || receiver.iter().map_while(|event| event).for_each(sink)
        });
        let result = std::thread::scope(move |scope| {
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
            let _ = sender.channel.send(None);
            result
        });
        receiver.try_iter().flatten().for_each(sink);
        result
    }
}
