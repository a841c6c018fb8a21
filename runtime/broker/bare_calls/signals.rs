//! The calls that signal a process or change how it runs. They may name only the command's own.
//!
//! The command can join no group of the host's, and where Landlock does not scope signals it starts in one of its own.
//! So there, a group that has one of its processes has no other.

use rustix::fs::OFlags;
use rustix::io::Errno;
use sbxc_compiler::path::AbsPath;

use crate::broker::bare::ProcessTree;
use crate::broker::call::Call;
use crate::broker::files::is_dev_tty;
use crate::broker::outcome::Made;
use crate::sys;

impl ProcessTree<'_> {
    /// The kernel takes 0 for the caller, and refuses a negative number.
    pub(super) fn admit_process(&self, id: i32) -> Result<Made, Errno> {
        match if id > 0 { self.contains(id.unsigned_abs()) } else { Ok(true) } {
            Ok(true) => Ok(Made::ByKernel),
            Ok(false) => Err(Errno::PERM),
            Err(Errno::NOENT) => Err(Errno::SRCH),
            Err(errno) => Err(errno),
        }
    }

    pub(super) fn admit_group(&self, group: i32) -> Result<Made, Errno> {
        // A group has the number of the process that made it, which may have ended.
        let by_leader = self.admit_process(group);
        let is_in_it = |id| self.relations(id).is_ok_and(|found| found.group == group);
        if by_leader.is_err() && self.members()?.into_iter().any(is_in_it) { Ok(Made::ByKernel) } else { by_leader }
    }

    /// A negative number names a group.
    pub(super) fn admit_process_or_group(&self, id: i32) -> Result<Made, Errno> {
        if id < 0 { self.admit_group(id.checked_neg().ok_or(Errno::SRCH)?) } else { self.admit_process(id) }
    }

    /// `tcsetpgrp`. The terminal's keys would signal whichever group of the session it names.
    pub(super) fn set_foreground(&self, call: &Call<'_>, number: i32, address: u64) -> Result<Made, Errno> {
        let caller = call.process.relations()?;
        // Any other session is one that the command made, and no process can leave one for the launcher's.
        if !caller.is_in_launchers_session()? {
            return Ok(Made::ByKernel);
        }
        let mut group = [0; 4];
        call.caller.read(address, &mut group)?;
        let (group, stat) = (i32::from_ne_bytes(group), rustix::fs::fstat(call.process.handle(number)?)?);
        if caller.terminal == 0 || !(stat.st_rdev == u64::from(caller.terminal) || is_dev_tty(stat.st_rdev)) {
            return Err(Errno::NOTTY);
        }
        self.admit_group(group)?;
        let terminal = call.shared.files.open(&AbsPath::new("/dev/tty"), OFlags::RDONLY | OFlags::NONBLOCK)?;
        call.confirm()?;
        nix::unistd::tcsetpgrp(terminal, nix::unistd::Pid::from_raw(group)).map(|()| Made::Change).map_err(sys::errno)
    }

    /// `kill(-1, …)`, which spares the caller.
    pub(super) fn signal_all(&self, call: &Call<'_>, signal: i32) -> Result<Made, Errno> {
        let caller = call.process.status()?.number("Tgid", 10)?;
        call.confirm()?;
        let others = self.members()?.into_iter().filter(|id| u64::from(*id) != caller);
        let reached = others.filter(|id| sys::signal(*id, signal).is_ok()).count();
        if reached > 0 { Ok(Made::Change) } else { Err(Errno::SRCH) }
    }
}
