//! The brokers of several runs in one project take turns, so that two commands cannot race each other past a check.
//!
//! A directory takes only read locks. So each broker sets one on the project, and goes ahead if it then
//! sees no other. A command can set such a lock too, which only makes changes wait.
//!
//! Most runs are alone in their project. Such a one keeps its turn from call to call, as a lease that ends
//! every millisecond or so.

use std::os::fd::OwnedFd;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use nix::fcntl::{FcntlArg, fcntl};
use rustix::io::Errno;

use crate::sys::{self, lock};

/// Far beyond what another program would lock.
const TURN: i64 = 0x7362_7863_0000_0000;
/// Each broker locks this byte for as long as it runs.
const PRESENT: i64 = TURN + 2;
const LONGEST_PAUSE: Duration = Duration::from_millis(5);
/// How long a launcher that is about to stop waits for its broker's turn to end.
const PAUSE_TIMEOUT: Duration = Duration::from_secs(1);

pub(super) struct Turns {
    /// `None` if no command can change the project.
    project: Option<OwnedFd>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// This broker's calls that share the turn.
    calls: usize,
    is_leased: bool,
    /// Counts the turns and the leases.
    period: u64,
    is_paused: bool,
}

pub(super) struct Turn<'a>(&'a Turns);

fn range(kind: libc::c_int, start: i64) -> libc::flock {
    libc::flock { l_type: kind as _, l_whence: libc::SEEK_SET as _, l_start: start, l_len: 1, l_pid: 0 }
}

impl Turns {
    pub fn new(project: Option<OwnedFd>) -> Result<Self, Errno> {
        let turns = Self { project, state: Mutex::default() };
        turns.set(libc::F_RDLCK, PRESENT).map(|()| turns)
    }

    /// Waits for as long as `is_wanted` succeeds.
    pub fn take(&self, is_wanted: impl Fn() -> Result<(), Errno>) -> Result<Turn<'_>, Errno> {
        let mut pause = Duration::from_micros(20);
        loop {
            let mut state = lock(&self.state);
            if !state.is_paused && (state.calls > 0 || state.is_leased || self.try_lock(&mut state)?) {
                state.calls += 1;
                return Ok(Turn(self));
            }
            drop(state);
            std::thread::sleep(pause);
            pause = LONGEST_PAUSE.min(pause * 5 / 4);
            is_wanted()?;
        }
    }

    /// While this stays the same, no other run has had a turn, and hardly any time has passed.
    pub fn period(&self) -> u64 {
        lock(&self.state).period
    }

    fn set(&self, kind: libc::c_int, byte: i64) -> Result<(), Errno> {
        let Some(project) = &self.project else { return Ok(()) };
        fcntl(project, FcntlArg::F_OFD_SETLK(&range(kind, byte))).map(drop).map_err(sys::errno)
    }

    fn is_alone_at(&self, byte: i64) -> Result<bool, Errno> {
        let (Some(project), mut other) = (&self.project, range(libc::F_WRLCK, byte)) else { return Ok(true) };
        fcntl(project, FcntlArg::F_OFD_GETLK(&mut other)).map_err(sys::errno)?;
        Ok(other.l_type == libc::F_UNLCK as libc::c_short)
    }

    fn try_lock(&self, state: &mut State) -> Result<bool, Errno> {
        self.set(libc::F_RDLCK, TURN)?;
        let is_free = self.is_alone_at(TURN);
        state.period += 1;
        state.is_leased = is_free == Ok(true) && self.is_alone_at(PRESENT) == Ok(true);
        if is_free != Ok(true) {
            self.unlock_if_idle(state);
        }
        is_free
    }

    fn unlock_if_idle(&self, state: &State) {
        if state.calls == 0 && !state.is_leased {
            // Removing a whole lock needs no memory, and so cannot fail.
            let _ = self.set(libc::F_UNLCK, TURN);
        }
    }

    pub fn end_lease(&self) {
        let mut state = lock(&self.state);
        state.period += 1;
        if std::mem::take(&mut state.is_leased) {
            self.unlock_if_idle(&state);
        }
    }

    /// A launcher that was stopped in its turn would hold up the other runs.
    pub fn set_paused(&self, is_paused: bool) {
        lock(&self.state).is_paused = is_paused;
        self.end_lease();
        let until = Instant::now() + PAUSE_TIMEOUT;
        while is_paused && lock(&self.state).calls > 0 && Instant::now() < until {
            std::thread::sleep(LONGEST_PAUSE);
        }
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        let mut state = lock(&self.0.state);
        state.calls -= 1;
        self.0.unlock_if_idle(&state);
    }
}
