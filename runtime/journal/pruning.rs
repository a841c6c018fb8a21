//! Removes old runs. The newest one of a project stays until it is too old, and one that is going on always does.

use super::error::JournalError;
use super::run::Run;
use super::saving::MAX_BYTES;
use super::state::Time;
use super::store::Store;

const MAX_RUNS: usize = 200;
const MAX_AGE_SECONDS: i64 = 30 * 24 * 3600;

impl Store {
    /// Call it when `newest` has ended.
    pub fn prune(&self, newest: &Run) -> Result<(), JournalError> {
        let (mut count, mut bytes) = (0, 0);
        for run in self.runs()?.iter().rev() {
            let summary = run.summary();
            let is_empty = summary.as_ref().is_some_and(|it| it.counts.is_empty() && !it.was_killed);
            if !is_empty {
                (count, bytes) = (count + 1, bytes + summary.map_or(0, |it| it.bytes));
            }
            if run.created < newest.created && (is_empty || count > MAX_RUNS || bytes > MAX_BYTES || is_old(run)) {
                remove_if_over(run)?;
            }
        }
        self.prune_other_projects()
    }

    /// No run may ever end in them again.
    fn prune_other_projects(&self) -> Result<(), JournalError> {
        let all = self.directory.parent().into_iter().flat_map(|journals| journals.read_dir()).flatten().flatten();
        let is_idle = |entry: &std::fs::DirEntry| {
            let age = entry.metadata().and_then(|it| it.modified()).ok().and_then(|time| time.elapsed().ok());
            age.is_some_and(|age| age.as_secs() > MAX_AGE_SECONDS as u64)
        };
        for other in all.filter(is_idle).map(|entry| Self { directory: entry.path() }) {
            other.runs()?.iter().filter(|run| is_old(run)).try_for_each(remove_if_over)?;
            // It stays if a run does.
            let _ = std::fs::remove_dir(&other.directory);
        }
        Ok(())
    }
}

fn is_old(run: &Run) -> bool {
    Time::now().0 - run.created.0 > MAX_AGE_SECONDS
}

fn remove_if_over(run: &Run) -> Result<(), JournalError> {
    match run.lock() {
        Ok(None) => Ok(()),
        Ok(Some(_)) | Err(_) => run.remove().map_err(JournalError::cannot("remove", &run.directory)),
    }
}
