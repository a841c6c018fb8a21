//! Keeps one call from changing what a path means between another call's check and its effect.
//!
//! A call claims the real paths that it works on. A rename claims them for itself alone, with all above and
//! beneath them. So a slow call holds up only a rename of its own path or of a directory above it.

use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

use rustix::io::Errno;
use sbxc_compiler::path::AbsPath;

use super::outcome::Stop;
use super::turns::{Turn, Turns};
use crate::sys::lock;

/// A call that waits for others while it has a claim of its own could otherwise wait for ever.
const QUIET_TIMEOUT: Duration = Duration::from_secs(1);

pub(super) struct Claims {
    pub turns: Arc<Turns>,
    state: Mutex<State>,
    released: Condvar,
}

#[derive(Default)]
struct State {
    held: Vec<(u64, Wanted)>,
    taken: u64,
    /// The number of exclusive claims that have ended. While it stays the same, no file has changed its path.
    generation: u64,
    waiting: usize,
}

#[derive(Clone, PartialEq)]
pub(super) struct Wanted {
    pub path: AbsPath,
    pub is_exclusive: bool,
}

impl Wanted {
    fn conflicts_with(&self, other: &Self) -> bool {
        (self.is_exclusive || other.is_exclusive) && self.path.overlaps(&other.path)
    }
}

#[must_use]
pub(super) struct Claim<'a> {
    claims: &'a Claims,
    number: u64,
    _turn: Turn<'a>,
}

impl Claims {
    pub fn new(turns: Arc<Turns>) -> Self {
        Self { turns, state: Mutex::default(), released: Condvar::new() }
    }

    /// Gives the paths that `locate` finds, which stay true until the claim is dropped. `wanted` says what
    /// to claim for each. It waits for other runs as long as `is_wanted` succeeds.
    pub fn take<const N: usize>(
        &self,
        locate: impl Fn() -> Result<[AbsPath; N], Stop>,
        wanted: impl Fn(&AbsPath) -> Wanted,
        is_wanted: impl Fn() -> Result<(), Errno>,
    ) -> Result<(Claim<'_>, [AbsPath; N]), Stop> {
        loop {
            let _turn = self.turns.take(&is_wanted)?;
            let generation = lock(&self.state).generation;
            let paths = locate()?;
            let all = paths.each_ref().map(&wanted);
            let mut state = lock(&self.state);
            while state.held.iter().any(|(_, held)| all.iter().any(|it| it.conflicts_with(held))) {
                state.waiting += 1;
                state = self.released.wait(state).unwrap_or_else(PoisonError::into_inner);
                state.waiting -= 1;
            }
            state.taken += 1;
            let (number, is_current) = (state.taken, state.generation == generation);
            state.held.extend(all.map(|wanted| (number, wanted)));
            drop(state);
            let claim = Claim { claims: self, number, _turn };
            if is_current || locate()? == paths {
                return Ok((claim, paths));
            }
        }
    }

    /// A key for caches. It changes when any run in the project may have renamed a file, and every millisecond or so.
    pub fn moment(&self) -> (u64, u64) {
        let generation = lock(&self.state).generation;
        (generation, self.turns.period())
    }

    /// Waits until no call works on `path` or a directory above it, and says whether that came about in time.
    pub fn await_quiet(&self, path: &AbsPath) -> bool {
        let mut state = lock(&self.state);
        state.waiting += 1;
        let is_busy = |state: &mut State| state.held.iter().any(|(_, held)| path.is_within(&held.path));
        let waited = self.released.wait_timeout_while(state, QUIET_TIMEOUT, is_busy);
        let (mut state, result) = waited.unwrap_or_else(PoisonError::into_inner);
        state.waiting -= 1;
        !result.timed_out()
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        let mut state = lock(&self.claims.state);
        let ended = state.held.extract_if(.., |(number, _)| *number == self.number);
        state.generation += ended.filter(|(_, held)| held.is_exclusive).count() as u64;
        if state.waiting > 0 {
            self.claims.released.notify_all();
        }
    }
}
