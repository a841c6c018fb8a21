//! The brokers of several runs in one project take turns, so that two commands cannot race each other past a check.
//!
//! A directory takes only read locks. So each broker sets one on the project, and goes ahead if it then
//! sees no other. A command can set such a lock too, which only makes changes wait.

use std::os::fd::OwnedFd;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use nix::fcntl::{FcntlArg, fcntl};
use rustix::io::Errno;

use crate::sys::{self, lock};

/// Far beyond what another program would lock.
const OFFSET: i64 = 0x7362_7863_0000_0000;
const LONGEST_PAUSE: Duration = Duration::from_millis(5);
/// How long a launcher that is about to stop waits for its broker's turn to end.
const PATIENCE: Duration = Duration::from_secs(1);

pub(super) struct Turns {
    /// `None` if no command can change the project.
    project: Option<OwnedFd>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// This broker's calls that share the turn.
    calls: usize,
    is_paused: bool,
}

pub(super) struct Turn<'a>(&'a Turns);

fn range(kind: libc::c_int) -> libc::flock {
    libc::flock { l_type: kind as _, l_whence: libc::SEEK_SET as _, l_start: OFFSET, l_len: 1, l_pid: 0 }
}

impl Turns {
    pub fn new(project: Option<OwnedFd>) -> Self {
        Self { project, state: Mutex::default() }
    }

    /// Waits for as long as `is_wanted` succeeds.
    pub fn take(&self, is_wanted: impl Fn() -> Result<(), Errno>) -> Result<Turn<'_>, Errno> {
        let mut pause = Duration::from_micros(20);
        loop {
            let mut state = lock(&self.state);
            if !state.is_paused && (state.calls > 0 || self.try_lock()?) {
                state.calls += 1;
                return Ok(Turn(self));
            }
            drop(state);
            std::thread::sleep(pause);
            pause = LONGEST_PAUSE.min(pause * 5 / 4);
            is_wanted()?;
        }
    }

    fn try_lock(&self) -> Result<bool, Errno> {
        let Some(project) = &self.project else { return Ok(true) };
        let mut other = range(libc::F_WRLCK);
        fcntl(project, FcntlArg::F_OFD_SETLK(&range(libc::F_RDLCK))).map_err(sys::errno)?;
        let is_alone =
            fcntl(project, FcntlArg::F_OFD_GETLK(&mut other)).map(|_| other.l_type == libc::F_UNLCK as libc::c_short);
        if is_alone != Ok(true) {
            self.unlock();
        }
        is_alone.map_err(sys::errno)
    }

    fn unlock(&self) {
        // Removing a whole lock needs no memory, and so cannot fail.
        let _ = self.project.as_ref().map(|project| fcntl(project, FcntlArg::F_OFD_SETLK(&range(libc::F_UNLCK))));
    }

    /// A launcher that was stopped in its turn would hold up the other runs.
    pub fn set_paused(&self, is_paused: bool) {
        lock(&self.state).is_paused = is_paused;
        let until = Instant::now() + PATIENCE;
        while is_paused && lock(&self.state).calls > 0 && Instant::now() < until {
            std::thread::sleep(LONGEST_PAUSE);
        }
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        let mut state = lock(&self.0.state);
        state.calls -= 1;
        if state.calls == 0 {
            self.0.unlock();
        }
    }
}
