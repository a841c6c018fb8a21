//! Hands calls from the listener's thread to the classifier's, so that the command never waits for
//! a path to be looked up, and carries on if the classifier stops.

use std::io;
use std::sync::Once;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender, TryRecvError, TrySendError};
use std::time::{Duration, Instant};

use super::record::Tracer;
use crate::event::{EventSink, TraceGap};
use crate::launch::{Ending, Sidecar};
use crate::notify::{Missed, ObservedCall, Subscriber};
use crate::sys::without_signals;

/// How long the classifier may make no progress before it is given up.
const STALL_TIMEOUT: Duration = Duration::from_millis(if cfg!(test) { 300 } else { 5000 });
/// How many calls may wait for the classifier.
pub(super) const BACKLOG: usize = 4096;
/// The classifier looks for work this often, which spares each call the cost of waking it.
const POLL_INTERVAL: Duration = Duration::from_millis(5);
const THREAD_NAME: &str = "sbxc-trace";

/// Runs `classify` on a thread of its own.
pub(super) fn start(
    tracer: &Tracer,
    classify: impl FnOnce(Batches) + Send + 'static,
) -> io::Result<(Box<dyn Subscriber>, Box<dyn Sidecar>)> {
    if cfg!(panic = "abort") {
        park_classifier_on_panic();
    }
    let ((sender, calls), (heartbeat, heartbeats)) = (mpsc::sync_channel(BACKLOG), mpsc::sync_channel(1));
    let thread = std::thread::Builder::new().name(THREAD_NAME.into());
    without_signals(|| thread.spawn(move || classify(Batches { calls, heartbeat })))?;
    let subscriber = CallSender { sender: Some(sender), tracer: tracer.clone() };
    Ok((Box::new(subscriber), Box::new(Tracing { tracer: tracer.clone(), heartbeats })))
}

/// A release build aborts on a panic, and the sandbox would end with it. The classifier hangs instead.
fn park_classifier_on_panic() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        let report = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            report(panic);
            while std::thread::current().name() == Some(THREAD_NAME) {
                std::thread::park();
            }
        }));
    });
}

struct CallSender {
    /// `None` once the classifier is given up.
    sender: Option<SyncSender<ObservedCall>>,
    tracer: Tracer,
}

impl Subscriber for CallSender {
    fn is_active(&self) -> bool {
        self.sender.is_some()
    }

    /// Waits for a classifier that is behind, but not for one that has stopped.
    fn observed(&mut self, mut call: ObservedCall) {
        let mut since = None;
        while let Some(Err(error)) = self.sender.as_ref().map(|sender| sender.try_send(call)) {
            match error {
                TrySendError::Full(again) if since.get_or_insert_with(Instant::now).elapsed() < STALL_TIMEOUT => {
                    call = again;
                    std::thread::sleep(Duration::from_millis(1));
                }
                TrySendError::Full(_) | TrySendError::Disconnected(_) => {
                    self.sender = None;
                    self.tracer.record().gaps.insert(TraceGap::Stopped);
                    return;
                }
            }
        }
    }

    fn missed(&mut self, why: Missed) {
        match why {
            Missed::Interrupted => self.tracer.record().was_interrupted = true,
            Missed::Unreadable => drop(self.tracer.record().gaps.insert(TraceGap::Unreadable)),
        }
    }
}

/// The classifier's work, until the command is gone.
pub(super) struct Batches {
    calls: Receiver<ObservedCall>,
    /// Says that the classifier is still at work.
    heartbeat: SyncSender<()>,
}

impl Iterator for Batches {
    type Item = Vec<ObservedCall>;

    fn next(&mut self) -> Option<Vec<ObservedCall>> {
        loop {
            match self.calls.try_recv() {
                Ok(first) => {
                    // If this fails, a heartbeat is already queued.
                    let _ = self.heartbeat.try_send(());
                    return Some(std::iter::once(first).chain(self.calls.try_iter().take(255)).collect());
                }
                Err(TryRecvError::Empty) => std::thread::sleep(POLL_INTERVAL),
                Err(TryRecvError::Disconnected) => return None,
            }
        }
    }
}

/// A trace in progress. Dropping it, once the sandbox is gone, waits for the record to be complete.
struct Tracing {
    tracer: Tracer,
    heartbeats: Receiver<()>,
}

impl Sidecar for Tracing {
    fn finish(self: Box<Self>, _: Option<Ending>, _: EventSink<'_>) {
        drop(self);
    }
}

impl Drop for Tracing {
    fn drop(&mut self) {
        let end = std::iter::repeat_with(|| self.heartbeats.recv_timeout(STALL_TIMEOUT)).find_map(Result::err);
        if end == Some(RecvTimeoutError::Timeout) {
            self.tracer.record().gaps.insert(TraceGap::Stopped);
        }
    }
}
