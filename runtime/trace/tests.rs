//! A trace against the real kernel, with a thread of the test's own as the command.

use super::Tracer;
use super::queue::{BACKLOG, Batches};
use crate::event::TraceGap;
use crate::notify::tests::observe;

#[test]
fn the_command_goes_on_when_the_classifier_panics_hangs_or_returns() {
    let hangs = |_held| std::thread::sleep(std::time::Duration::MAX);
    let panics = |mut batches: Batches| panic!("at {:?}", batches.next().map(|batch| batch.len()));
    let classifiers: [fn(Batches); 3] = [panics, hangs, drop];
    for classifier in classifiers {
        let tracer = Tracer::default();
        let (subscriber, tracing) = super::queue::start(&tracer, classifier).unwrap();
        observe(subscriber, || (0..2 * BACKLOG).for_each(|_| assert!(std::fs::metadata("/").unwrap().is_dir())));
        drop(tracing);
        assert!(tracer.record().gaps.contains(&TraceGap::Stopped));
    }
}
