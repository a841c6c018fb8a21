//! The run's journal: begun before the command can change anything, and closed once the broker has stopped.

use std::sync::Arc;

use sbxc_compiler::host::Facts;

use super::Sidecar;
use crate::event::{EventSink, Note, Refusal, Warning};
use crate::journal::{Head, JournalError, Recorder, Store};
use crate::launch::ending::Ending;

pub(crate) struct Journal {
    pub recorder: Arc<Recorder>,
    store: Store,
    is_finished: bool,
}

impl Journal {
    pub fn begin(facts: &Facts, id: &str, head: &Head) -> Result<Self, Refusal> {
        let begin = || {
            let store = Store::of(&head.project, facts)?;
            Ok(Self { recorder: Recorder::start(&store, id, head)?.into(), store, is_finished: false })
        };
        begin().map_err(|error: JournalError| Refusal::Journal(format!("the journal cannot be kept: {error}")))
    }
}

impl Sidecar for Journal {
    fn finish(mut self: Box<Self>, _: Option<Ending>, sink: EventSink<'_>) {
        self.is_finished = true;
        let (run, summary) = (&self.recorder.run, self.recorder.finish());
        if let Err(error) = self.store.prune(run) {
            sink(Warning::JournalFailed(format!("old runs stay in the journal: {error}")).into());
        }
        sink(match summary {
            Ok(summary) => Note::Journalled { run: run.id.clone(), counts: summary.counts }.into(),
            Err(error) => {
                Warning::JournalFailed(format!("{error}; make room, and `sbxc undo` can still put the run back")).into()
            }
        });
    }
}

impl Drop for Journal {
    fn drop(&mut self) {
        // The launch failed, or its owner has let go of it.
        if !self.is_finished && !self.recorder.discard_if_unused() {
            drop(self.recorder.finish());
        }
    }
}
