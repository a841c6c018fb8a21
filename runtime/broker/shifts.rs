//! Which of the broker's threads takes the next call.
//!
//! One thread, the leader, takes every call, since passing calls between threads costs more than most calls
//! do. A second one stands by. When the leader stays in one call for a moment, the second takes over, and
//! the old leader ends with that call. So nothing queues behind a slow call.

use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Duration;

use crate::sys::lock;

/// A call that lasts for between one and two of these is a slow one.
const TICK: Duration = Duration::from_millis(1);
/// The most slow calls that can be under way. Further calls then wait.
pub(super) const MAX_THREADS: usize = 256;

#[derive(Default)]
pub(super) struct Shifts {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    /// Counts the leaders.
    term: Term,
    calls: u64,
    is_in_call: bool,
    standby: Standby,
    /// Those in a slow call.
    relieved: usize,
    is_over: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Term(u64);

#[derive(Default, PartialEq)]
enum Standby {
    #[default]
    Missing,
    Watching,
    /// No call has come for a while, so it needs no timer.
    Asleep,
}

impl Shifts {
    /// The leader has taken a call. `start` starts a thread that calls [`Self::stand_by`], and says whether it could.
    /// The result is whether one stands by.
    pub fn begin_call(&self, start: impl FnOnce() -> bool) -> bool {
        let mut state = lock(&self.state);
        (state.calls, state.is_in_call) = (state.calls + 1, true);
        match state.standby {
            Standby::Missing if state.relieved >= MAX_THREADS || !start() => return false,
            Standby::Asleep => self.changed.notify_one(),
            Standby::Missing | Standby::Watching => {}
        }
        state.standby = Standby::Watching;
        true
    }

    /// Says whether the thread that led in `term` still does.
    pub fn end_call(&self, term: Term) -> bool {
        let mut state = lock(&self.state);
        if state.term == term {
            state.is_in_call = false;
        } else {
            state.relieved -= 1;
        }
        state.term == term
    }

    /// Whether a thread that has been relieved is needed to stand by.
    pub fn volunteer(&self) -> bool {
        let mut state = lock(&self.state);
        let is_needed = state.standby == Standby::Missing;
        if is_needed {
            state.standby = Standby::Watching;
        }
        is_needed
    }

    /// Returns when this thread is to lead, or with `None` when the run is over. It calls `tick` a moment
    /// after each call has ended.
    pub fn stand_by(&self, tick: impl Fn()) -> Option<Term> {
        let mut state = lock(&self.state);
        while !state.is_over {
            let calls = state.calls;
            state = match state.standby {
                Standby::Asleep => self.changed.wait(state).unwrap_or_else(PoisonError::into_inner),
                _ => self.changed.wait_timeout(state, TICK).unwrap_or_else(PoisonError::into_inner).0,
            };
            tick();
            if state.calls == calls && state.is_in_call {
                (state.term, state.relieved) = (Term(state.term.0 + 1), state.relieved + 1);
                (state.is_in_call, state.standby) = (false, Standby::Missing);
                return Some(state.term);
            } else if state.calls == calls {
                state.standby = Standby::Asleep;
            }
        }
        None
    }

    pub fn end(&self) {
        lock(&self.state).is_over = true;
        self.changed.notify_all();
    }
}
