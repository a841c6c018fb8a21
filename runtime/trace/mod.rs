//! Watching what a command asks for, and telling what the policy makes of it.
//!
//! ```text
//! command ─call─▶ listen ─sighting─▶ judge ─touch─▶ gate ─refusal─▶ record ─▶ fold ─▶ summary
//! ```
//!
//! It only observes. The kernel does not say how a call ended, so the policy is asked instead, and
//! nothing found here has any part in enforcement.

#![cfg_attr(not(target_os = "linux"), allow(dead_code, reason = "only Linux reports a command's calls"))]

#[cfg(target_os = "linux")]
pub(crate) mod calls;
pub(crate) mod fold;
pub(crate) mod gate;
mod interpreter;
mod judge;
#[cfg(target_os = "linux")]
mod listen;
mod network;
pub(crate) mod record;
pub(crate) mod sighting;
pub(crate) mod summary;
#[cfg(test)]
#[cfg(target_os = "linux")]
mod tests;

use std::sync::mpsc::{self, Receiver, RecvTimeoutError, TryRecvError};
use std::sync::{Arc, Mutex, MutexGuard, Once, PoisonError};
use std::time::Duration;

#[cfg(target_os = "linux")]
pub(crate) use {self::interpreter::interpreter, self::judge::Setting};

use self::record::{Gap, Record};
use self::sighting::Sighting;

/// How long the judge may make no progress before it is given up.
const PATIENCE: Duration = Duration::from_millis(if cfg!(test) { 300 } else { 5000 });
/// How many sightings may wait for the judge.
const BACKLOG: usize = 4096;
/// The judge looks for work this often, which spares each call the cost of waking it.
const PAUSE: Duration = Duration::from_millis(5);
const JUDGE: &str = "sbxc-judge";

/// Asks for a launch to be traced, and holds what was found.
#[derive(Clone, Default)]
pub(crate) struct Tracer(Arc<Mutex<Record>>);

impl Tracer {
    /// One that also keeps what was allowed.
    pub fn learning() -> Self {
        Self(Arc::new(Mutex::new(Record { is_learning: true, ..Record::default() })))
    }

    /// Never hold it while asking the host anything: the command may be waiting for it.
    pub fn record(&self) -> MutexGuard<'_, Record> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Starts answering the calls that `listener` reports.
    #[cfg(target_os = "linux")]
    pub fn start(&self, listener: std::os::fd::OwnedFd, setting: Setting) -> std::io::Result<Tracing> {
        self.record().policy = Some(setting.policy.clone());
        let tracer = self.clone();
        self.start_with(listener, move |batches| judge::run(&setting, &tracer, batches))
    }

    #[cfg(target_os = "linux")]
    fn start_with(
        &self,
        listener: std::os::fd::OwnedFd,
        judge: impl FnOnce(Batches) + Send + 'static,
    ) -> std::io::Result<Tracing> {
        if cfg!(panic = "abort") {
            outlive_the_judge();
        }
        let ((sender, sightings), (pulse, pulses)) = (mpsc::sync_channel(BACKLOG), mpsc::sync_channel(1));
        let answerer = listen::Answerer::new(listener, sender, self.clone());
        crate::launch::aside::without_signals(|| {
            std::thread::Builder::new().name(JUDGE.into()).spawn(move || judge(Batches { sightings, pulse }))?;
            std::thread::Builder::new().spawn(move || answerer.run())
        })?;
        Ok(Tracing { tracer: self.clone(), pulses })
    }
}

/// A release build aborts on a panic, and the sandbox would end with it. The judge hangs instead.
fn outlive_the_judge() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        let report = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            report(panic);
            while std::thread::current().name() == Some(JUDGE) {
                std::thread::park();
            }
        }));
    });
}

/// The judge's work, until the command is gone.
struct Batches {
    sightings: Receiver<Sighting>,
    /// Says that the judge is still at work.
    pulse: mpsc::SyncSender<()>,
}

impl Iterator for Batches {
    type Item = Vec<Sighting>;

    fn next(&mut self) -> Option<Vec<Sighting>> {
        loop {
            match self.sightings.try_recv() {
                Ok(first) => {
                    // A pulse that has not been felt yet will do.
                    let _ = self.pulse.try_send(());
                    return Some(std::iter::once(first).chain(self.sightings.try_iter().take(255)).collect());
                }
                Err(TryRecvError::Empty) => std::thread::sleep(PAUSE),
                Err(TryRecvError::Disconnected) => return None,
            }
        }
    }
}

/// A trace in progress. Dropping it, once the sandbox is gone, waits for the record to be complete.
pub(crate) struct Tracing {
    tracer: Tracer,
    pulses: Receiver<()>,
}

impl Drop for Tracing {
    fn drop(&mut self) {
        let end = std::iter::repeat_with(|| self.pulses.recv_timeout(PATIENCE)).find_map(Result::err);
        if end == Some(RecvTimeoutError::Timeout) {
            self.tracer.record().gaps.insert(Gap::Stopped);
        }
    }
}
