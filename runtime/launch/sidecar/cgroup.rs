//! The cgroup that holds `limit memory` and `limit cpu`.
//!
//! Only the command joins it. The supervisor and the init stay outside, so they outlive it when it runs out of memory.

use std::fs::{self, File};
use std::io;
use std::os::fd::OwnedFd;

use sbxc_compiler::backend::grade::{Grade, Grades};
use sbxc_compiler::backend::linux::Limits;
use sbxc_compiler::ir::{LimitKind, RuleId};
use sbxc_compiler::path::AbsPath;

use super::Sidecar;
use crate::event::EventSink;
use crate::host::cgroup::{Delegation, Place, read};
use crate::host::os_path;
use crate::launch::ending::Ending;

/// A cgroup beside the launcher's keeps these limits of the launcher's.
const INHERITED: [&str; 4] = ["memory.max", "memory.high", "cpu.max", "pids.max"];
/// An empty cgroup of this age was left by a launcher that was killed.
const STALE_SECONDS: u64 = 60;
/// More cores than this are no limit, and the kernel refuses a huge quota.
const MAX_CORES: u64 = 1 << 16;

pub(in crate::launch) struct Cgroup(AbsPath);

impl Cgroup {
    /// With the file that a process joins it through. `None` if no limit needs one.
    pub fn create(limits: &Limits, grades: &Grades, run: &str) -> io::Result<Option<(Self, OwnedFd)>> {
        // One that may go unenforced is still set where it can be.
        let is_set = |kind, controller| {
            grades.of(RuleId::Limit(kind)) != Grade::Unenforced || Delegation::find(&[controller]).is_ok()
        };
        let memory = limits.memory.filter(|_| is_set(LimitKind::Memory, "memory"));
        let cores = limits.cpu.filter(|_| is_set(LimitKind::Cpu, "cpu"));
        let controllers: Vec<_> = [memory.map(|_| "memory"), cores.map(|_| "cpu")].into_iter().flatten().collect();
        if controllers.is_empty() {
            return Ok(None);
        }
        let Delegation { own, place, .. } = Delegation::find(&controllers).map_err(io::Error::other)?;
        let parent = match &place {
            Place::Beneath => &own,
            Place::BeneathOnceLeft => leave(&own, &controllers).map(|()| &own)?,
            Place::Beside(parent) => parent,
        };
        let now = std::time::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_secs());
        remove_stale(parent, now);
        let directory = parent.join(format!("sbxc-{now}-{run}"));
        fs::create_dir(os_path(&directory))?;
        let this = Self(directory);
        for name in INHERITED.into_iter().filter(|_| matches!(place, Place::Beside(_))) {
            Some(read(&own, name))
                .filter(|value| !value.is_empty())
                .map_or(Ok(()), |value| write(&this.0, name, &value))?;
        }
        if let Some(bytes) = memory {
            this.lower("memory.max", bytes)?;
            write(&this.0, "memory.oom.group", "1")?;
            // The file is absent from a kernel that does not count swap.
            write(&this.0, "memory.swap.max", "0")
                .or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })?;
        }
        if let Some(cores) = cores {
            let period = this.number("cpu.max", 1).ok_or(io::ErrorKind::InvalidData)?;
            this.lower("cpu.max", cores.min(MAX_CORES) * period)?;
        }
        let processes = File::options().write(true).open(os_path(&this.0.join("cgroup.procs")))?;
        Ok(Some((this, processes.into())))
    }

    fn number(&self, file: &str, position: usize) -> Option<u64> {
        read(&self.0, file).split_whitespace().nth(position)?.parse().ok()
    }

    fn lower(&self, file: &str, value: u64) -> io::Result<()> {
        write(&self.0, file, &self.number(file, 0).unwrap_or(value).min(value).to_string())
    }
}

fn write(directory: &AbsPath, file: &str, value: &str) -> io::Result<()> {
    io::Write::write_all(&mut File::options().write(true).open(os_path(directory).join(file))?, value.as_bytes())
}

/// This process stays there, since other runs may come to rely on the controllers.
fn leave(own: &AbsPath, controllers: &[&str]) -> io::Result<()> {
    let inner = own.join("sbxc-launcher");
    fs::create_dir_all(os_path(&inner))?;
    // The init may fork meanwhile. If a process stays, the kernel refuses the next step.
    for _ in 0..2 {
        read(own, "cgroup.procs").lines().for_each(|id| drop(write(&inner, "cgroup.procs", id)));
    }
    // A later run may have the other limit.
    let offered = read(own, "cgroup.controllers");
    let mut wanted =
        offered.split_whitespace().filter(|name| ["memory", "cpu"].contains(name)).chain(controllers.iter().copied());
    wanted.try_for_each(|name| write(own, "cgroup.subtree_control", &format!("+{name}")))
}

fn remove_stale(parent: &AbsPath, now: u64) {
    let made = |entry: &fs::DirEntry| {
        entry.file_name().to_str()?.strip_prefix("sbxc-")?.split_once('-')?.0.parse::<u64>().ok()
    };
    for entry in os_path(parent).read_dir().into_iter().flatten().flatten() {
        if made(&entry).is_some_and(|made| now.saturating_sub(made) > STALE_SECONDS) {
            // This fails for one that is in use.
            let _ = fs::remove_dir(entry.path());
        }
    }
}

impl Sidecar for Cgroup {
    /// A kill for the machine's lack of memory counts only as `oom_kill`.
    fn explain(&self, ending: Ending) -> Ending {
        let events = read(&self.0, "memory.events");
        let happened =
            |name| events.lines().filter_map(|line| line.split_once(' ')).any(|it| it.0 == name && it.1 != "0");
        if happened("oom") && happened("oom_kill") && !ending.is_success() { Ending::OutOfMemory } else { ending }
    }

    fn finish(self: Box<Self>, _: Option<Ending>, _: EventSink<'_>) {}
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        // A later run removes one that stays.
        let _ = fs::remove_dir(os_path(&self.0));
    }
}
