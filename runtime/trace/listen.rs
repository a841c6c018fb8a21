//! The thread that the command waits for at each traced call.
//!
//! It copies the arguments, lets the call go on, and leaves all else to the judge. It never looks a
//! path up, and it goes on answering whatever becomes of the judge: with no one to answer, every
//! traced call would fail.

use std::cell::Cell;
use std::collections::HashMap;
use std::ffi::c_int;
use std::io::IoSliceMut;
use std::os::fd::{AsFd as _, OwnedFd};
use std::sync::Arc;
use std::sync::mpsc::{SyncSender, TrySendError};
use std::time::{Duration, Instant};

use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use rustix::event::{PollFd, PollFlags};
use sbxc_compiler::limits::PATH_BYTES;
use sbxc_compiler::text::Bytes;

use super::record::Gap;
use super::sighting::{Asked, Operation, Sighting};
use super::{PATIENCE, Tracer, calls};
use crate::launch::linux::INIT_TITLE;
use crate::sys;

/// Every page size is a multiple, so a read that stays within one of these cannot half succeed.
const CHUNK: u64 = 512;
const REMEMBERED_NAMES: usize = 4096;

/// A thread that waits in a traced call.
pub(super) struct Caller {
    id: u32,
    is_unreadable: Cell<bool>,
}

impl Caller {
    pub fn read(&self, address: u64, into: &mut [u8]) -> Option<()> {
        let (id, len) = (nix::unistd::Pid::from_raw(self.id as i32), into.len());
        let read = process_vm_readv(id, &mut [IoSliceMut::new(into)], &[RemoteIoVec { base: address as usize, len }]);
        self.is_unreadable.set(matches!(read, Err(nix::Error::EPERM | nix::Error::ENOSYS)));
        (read == Ok(len)).then_some(())
    }

    /// `None` for one that the kernel would refuse as well.
    pub fn string(&self, mut address: u64) -> Option<Vec<u8>> {
        let (mut string, mut room) = (Vec::new(), [0; CHUNK as usize]);
        while address != 0 && string.len() < PATH_BYTES {
            let chunk = room.get_mut((address % CHUNK) as usize..)?;
            self.read(address, chunk)?;
            if let Ok(end) = std::ffi::CStr::from_bytes_until_nul(chunk) {
                string.extend_from_slice(end.to_bytes());
                return Some(string).filter(|string| !string.is_empty());
            }
            string.extend_from_slice(chunk);
            address = address.checked_add(chunk.len() as u64)?;
        }
        None
    }

    /// `name` taken from a directory of the caller's, in the sandbox's own spelling.
    pub fn absolute(&self, directory: c_int, name: Vec<u8>) -> Option<Vec<u8>> {
        if name.starts_with(b"/") {
            return Some(name);
        }
        let base = if directory == libc::AT_FDCWD { self.link("cwd") } else { self.link(&format!("fd/{directory}")) };
        base.filter(|base| base.starts_with(b"/")).map(|base| [&base, b"/".as_slice(), &name].concat())
    }

    fn link(&self, name: &str) -> Option<Vec<u8>> {
        rustix::fs::readlink(format!("/proc/{}/{name}", self.id), Vec::new()).ok().map(|link| link.into_bytes())
    }

    /// `None` while it is still sbxc, looking for the command.
    fn program(&self) -> Option<Arc<Bytes>> {
        let title = std::fs::read(format!("/proc/{}/comm", self.id)).ok()?;
        let title = Some(title.trim_ascii_end()).filter(|title| *title != INIT_TITLE.to_bytes())?;
        let executable = self.link("exe");
        let name = executable.as_ref().and_then(|path| path.rsplit(|byte| *byte == b'/').next());
        Some(Arc::new(name.unwrap_or(title).into()))
    }
}

pub(super) struct Answerer {
    listener: OwnedFd,
    /// `None` once the judge is given up.
    judge: Option<SyncSender<Sighting>>,
    programs: HashMap<u32, Arc<Bytes>>,
    last_call: Option<u64>,
    tracer: Tracer,
}

impl Answerer {
    pub fn new(listener: OwnedFd, judge: SyncSender<Sighting>, tracer: Tracer) -> Self {
        Self { listener, judge: Some(judge), programs: HashMap::new(), last_call: None, tracer }
    }

    /// Returns when the last traced process is gone.
    pub fn run(mut self) {
        // An older kernel is only slower.
        let _ = sys::wake_in_place(self.listener.as_fd());
        loop {
            let mut fds = [PollFd::new(&self.listener, PollFlags::IN)];
            let polled = rustix::event::poll(&mut fds, None);
            if polled.is_ok() && fds.iter().any(|fd| fd.revents() == PollFlags::HUP) {
                return;
            }
            // This fails when the caller was killed or interrupted meanwhile.
            if let Ok(call) = polled.and_then(|_| sys::take_call(self.listener.as_fd())) {
                self.answer(&call);
            }
        }
    }

    fn answer(&mut self, call: &libc::seccomp_notif) {
        let caller = Caller { id: call.pid, is_unreadable: Cell::new(false) };
        let program = self.judge.is_some().then(|| self.program(&caller)).flatten();
        let asked = if program.is_some() { calls::decode(&call.data, &caller) } else { [None, None] };
        // Only if the caller is still waiting was its id still its own while its memory was read.
        let answered = rustix::io::retry_on_intr(|| sys::let_call_go_on(self.listener.as_fd(), call.id));
        // Calls are numbered, so one that gave up before it was taken leaves a gap.
        if self.last_call.replace(call.id).is_some_and(|last| call.id != last.wrapping_add(1)) || answered.is_err() {
            self.tracer.record().was_interrupted = true;
        }
        let Some(program) = program.filter(|_| answered.is_ok()) else { return };
        if caller.is_unreadable.get() {
            self.tracer.record().gaps.insert(Gap::Unreadable);
        }
        for asked in asked.into_iter().flatten() {
            if let Asked::Path { operation: Operation::Execute, .. } = asked {
                self.programs.remove(&caller.id);
            }
            self.pass_on(Sighting { program: Arc::clone(&program), asked });
        }
    }

    fn program(&mut self, caller: &Caller) -> Option<Arc<Bytes>> {
        if self.programs.len() >= REMEMBERED_NAMES {
            self.programs.clear();
        }
        if let Some(known) = self.programs.get(&caller.id) {
            return Some(Arc::clone(known));
        }
        caller.program().inspect(|program| drop(self.programs.insert(caller.id, Arc::clone(program))))
    }

    /// Waits for a judge that is behind, but not for one that has stopped.
    fn pass_on(&mut self, mut sighting: Sighting) {
        let mut since = None;
        while let Some(Err(error)) = self.judge.as_ref().map(|judge| judge.try_send(sighting)) {
            match error {
                TrySendError::Full(again) if since.get_or_insert_with(Instant::now).elapsed() < PATIENCE => {
                    sighting = again;
                    std::thread::sleep(Duration::from_millis(1));
                }
                TrySendError::Full(_) | TrySendError::Disconnected(_) => {
                    self.judge = None;
                    self.tracer.record().gaps.insert(Gap::Stopped);
                    return;
                }
            }
        }
    }
}
