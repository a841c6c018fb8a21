//! On which processor a caller goes on once it has its answer.
//!
//! Waking it on the broker's own is quickest for a single caller. But several would all end up there, and leave
//! the other processors idle.

use std::cell::Cell;
use std::os::fd::BorrowedFd;

use crate::sys;

/// After this many calls in which no two callers took turns, there is taken to be only one.
const MEMORY: u32 = 64;

#[derive(Default)]
pub(super) struct Wakeups {
    /// The last caller, and the one before it.
    callers: Cell<[u32; 2]>,
    crowded_for: Cell<u32>,
}

impl Wakeups {
    pub fn answer(&self, listener: BorrowedFd<'_>, caller: u32, send: impl FnOnce()) {
        let [last, before] = self.callers.get();
        if caller != last {
            self.callers.set([caller, last]);
        }
        self.crowded_for.set(if caller == before { MEMORY } else { self.crowded_for.get().saturating_sub(1) });
        // An older kernel has no such setting, and is only slower.
        let is_spread = self.crowded_for.get() > 0 && sys::set_sync_wakeup(listener, false).is_ok();
        send();
        if is_spread {
            let _ = sys::set_sync_wakeup(listener, true);
        }
    }
}
