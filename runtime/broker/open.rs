//! Opening a file for the caller.

use std::os::fd::{AsFd as _, OwnedFd};

use rustix::fs::{AtFlags, FileType, Mode, OFlags};
use rustix::io::Errno;
use sbxc_compiler::backend::broker::Level;
use sbxc_compiler::path::{AbsPath, components};

use super::access::Place;
use super::bare::Terminals;
use super::call::Call;
use super::files::{Entry, Files, HANDLE, Object, is_dev_tty, is_for_writing, is_in_proc};
use super::git::Creation;
use super::lookup::{Found, Lookup};
use super::outcome::{Made, Stop};
use super::request::{At, Open, Subject};
use crate::journal::Aspect;

/// How often a file may come and go between the look for it and its creation.
const CREATION_RACES: usize = 100;
/// The major device number of `/dev/pts/N`.
const PSEUDO_TERMINALS: u32 = 136;

fn writes(flags: OFlags) -> bool {
    flags & OFlags::ACCMODE != OFlags::RDONLY || flags.contains(OFlags::TRUNC)
}

fn made(file: OwnedFd, flags: OFlags, mode: Mode) -> Made {
    let is_busy_program = writes(flags) && mode.intersects(Mode::XUSR | Mode::XGRP | Mode::XOTH);
    Made::Open { file, closes_on_exec: flags.contains(OFlags::CLOEXEC), is_busy_program }
}

/// Whether it is `/proc/PID/mem` or `/proc/PID/task/TID/mem`.
fn is_memory_path(path: &AbsPath) -> bool {
    let is_id = |name: &[u8]| name.iter().all(u8::is_ascii_digit);
    match components(path.bytes()).collect::<Vec<_>>()[..] {
        [b"proc", process, b"mem"] => is_id(process),
        [b"proc", process, b"task", thread, b"mem"] => is_id(process) && is_id(thread),
        _ => false,
    }
}

impl Call<'_> {
    pub fn open(&self, request: &Open) -> Result<Made, Stop> {
        let &Open { ref at, flags, mode, resolve } = request;
        let (creates, follow) = (flags.contains(OFlags::CREATE), !flags.contains(OFlags::NOFOLLOW));
        let only_reads = !writes(flags) && !creates && self.shared.level == Level::Changes;
        if flags.contains(OFlags::PATH)
            || (only_reads && self.is_read_by_kernel(at)?)
            || (at.path == b"/dev/null" && resolve.is_empty() && self.is_safe_in_kernel)
        {
            return Err(Stop::NotOurs);
        }
        let lookup = Lookup { resolve, ..self.lookup() };
        if flags.contains(OFlags::TMPFILE) {
            return self.open_unnamed(&lookup.existing(at, follow)?, flags, mode);
        } else if !creates {
            return self.open_existing(&lookup.existing(at, follow)?, flags);
        } else if at.last_name().is_none() {
            lookup.existing(at, follow)?;
            return Err(if flags.contains(OFlags::EXCL) { Errno::EXIST } else { Errno::ISDIR }.into());
        } else if flags.contains(OFlags::EXCL) {
            return self.create(&lookup.entry(at)?, flags, mode);
        }
        for _ in 0..CREATION_RACES {
            match lookup.existing_or_entry(at, follow)? {
                Found::Object(object) => return self.open_existing(&object, flags),
                Found::Absent(entry) => match self.create(&entry, flags, mode) {
                    Err(Stop::Failed(Errno::EXIST)) => {}
                    ended => return ended,
                },
            }
        }
        Err(Errno::AGAIN.into())
    }

    /// At the lower level it is safe to leave any read to the kernel. Without mounts, it refuses some that are allowed.
    fn is_read_by_kernel(&self, at: &At) -> Result<bool, Errno> {
        let Some(bare) = self.shared.bare else { return Ok(true) };
        let Some(path) = self.lookup().spelled(at.directory, &at.path)? else { return Ok(false) };
        // A symlink can lead out of what Landlock allows.
        Ok(bare.view.is_plainly_readable(&path)
            && !matches!(self.shared.files.open(&path, OFlags::PATH), Err(Errno::LOOP)))
    }

    fn create(&self, entry: &Entry, flags: OFlags, mode: Mode) -> Result<Made, Stop> {
        if entry.has_slash {
            entry.search()?;
            return Err(Errno::ISDIR.into());
        }
        let (_claim, [path]) = self.claim(|| Ok([self.locate(entry)?]), false)?;
        let admit = || match self.git(self.changeable_entry(entry, &path)?) {
            Some(git) => git.admit_file(&path),
            None => Ok(Creation::Plain),
        };
        let creation = admit().map_err(|stop| if entry.exists() { Errno::EXIST.into() } else { stop })?;
        let status = self.process.status()?;
        self.process.check_room(&status)?;
        let masked = self.process.mask(&status, entry.parent.as_fd(), mode)?;
        // With `O_EXCL` it follows no symlink, and opens nothing that has taken the name since.
        let call = || {
            let file =
                rustix::fs::openat(&entry.parent, &*entry.name, flags | OFlags::EXCL | OFlags::CLOEXEC, masked.mode)?;
            masked.restore(self.shared.files, file.as_fd()).map(|()| file)
        };
        let (recording, parent, name) = (self.shared.recording, &entry.parent, &entry.name);
        let mut file = if is_for_writing(flags) {
            recording.create_open(parent, name, call)
        } else {
            recording.create(parent, name, call)
        }?;
        if let (Creation::Staged, Some(git)) = (creation, &self.shared.git) {
            // The first failure is the one to report.
            file = git.stage(entry, file, flags, self.caller.name()).inspect_err(|_| {
                let _ = recording.remove(parent, name, AtFlags::empty());
            })?;
        }
        Ok(made(file, flags, mode))
    }

    fn open_unnamed(&self, directory: &Object, flags: OFlags, mode: Mode) -> Result<Made, Stop> {
        let (_claim, path) = self.claim_object(directory)?;
        self.shared.access.changeable_object(&path, directory)?;
        let masked = self.process.mask(&self.process.status()?, directory.fd.as_fd(), mode)?;
        let file = self.shared.recording.create_unnamed(directory, || {
            let file = rustix::fs::openat(&directory.fd, c".", flags | OFlags::CLOEXEC, masked.mode)?;
            masked.restore(self.shared.files, file.as_fd()).map(|()| file)
        })?;
        Ok(made(file, flags, mode))
    }

    fn open_existing(&self, object: &Object, flags: OFlags) -> Result<Made, Stop> {
        let (kind, creates) = (object.kind(), flags.contains(OFlags::CREATE));
        match kind {
            FileType::Directory if writes(flags) || creates => return Err(Errno::ISDIR.into()),
            FileType::Directory => {}
            _ if flags.contains(OFlags::DIRECTORY) => return Err(Errno::NOTDIR.into()),
            FileType::Symlink => return Err(Errno::LOOP.into()),
            _ => {}
        }
        let again = flags - OFlags::CREATE - OFlags::NOFOLLOW;
        if let Some(file) = self.open_pseudo_terminal(object, again)? {
            return Ok(made(file, flags, Mode::empty()));
        }
        let claim = if writes(flags) && !self.is_process_memory(object)? {
            let (claim, path) = self.claim_object(object)?;
            self.admit_contents(object, &path)?;
            if flags.contains(OFlags::TRUNC) && object.stat.st_size > 0 {
                self.process.check_room(&self.process.status()?)?;
            }
            Some(claim)
        } else if self.shared.access.is_readable(object, &self.process)? {
            self.confirm()?;
            None
        } else {
            return Ok(made(self.open_copy(object, again)?, flags, Mode::empty()));
        };
        let reopen = || self.shared.files.reopen(&object.fd, again);
        let file = match kind {
            FileType::Fifo => {
                drop(claim);
                self.shared.claims.turns.end_lease();
                self.open_fifo(object.fd.as_fd(), again)
            }
            FileType::CharacterDevice if is_dev_tty(object.stat.st_rdev) => self.open_terminal(object, again),
            _ if claim.is_none() && is_in_proc(object)? => self.open_in_proc(object, again),
            FileType::RegularFile if claim.is_some() && is_for_writing(flags) => {
                self.shared.recording.rewrite(object, reopen)
            }
            FileType::RegularFile if claim.is_some() => self.shared.recording.modify(object, Aspect::Contents, reopen),
            _ => reopen(),
        };
        Ok(made(file?, flags, Mode::from_raw_mode(object.stat.st_mode)))
    }

    /// Without mounts, Landlock lets the command write nothing in `/proc`. It may write the memory that it may read.
    fn is_process_memory(&self, object: &Object) -> Result<bool, Errno> {
        if self.shared.bare.is_none() || !is_in_proc(object)? {
            return Ok(false);
        }
        Ok(self.shared.files.path_of(object.fd.as_fd())?.is_some_and(|path| is_memory_path(&path)))
    }

    /// For a file that may not be read. Without mounts, nothing has put an exposure's copy in its place.
    fn open_copy(&self, object: &Object, flags: OFlags) -> Result<OwnedFd, Errno> {
        let (files, view) = (self.shared.files, &self.shared.bare.ok_or(Errno::ACCESS)?.view);
        let path = files.path_of(object.fd.as_fd())?.ok_or(Errno::ACCESS)?;
        files.reopen(view.copy_of(&path).ok_or_else(|| view.error_for_hidden(&path))?, flags)
    }

    /// Without mounts, Landlock cannot tell the command's own from the host's.
    fn open_pseudo_terminal(&self, object: &Object, flags: OFlags) -> Result<Option<OwnedFd>, Errno> {
        let (Some(bare), files) = (self.shared.bare, self.shared.files) else { return Ok(None) };
        if Terminals::is_multiplexer(files, object)? {
            let master = files.reopen(&object.fd, flags)?;
            bare.terminals.add(files, &master).map(|()| Some(master))
        } else {
            bare.terminals.contains(object).then(|| files.reopen(&object.fd, flags)).transpose()
        }
    }

    /// The kernel answers where it knows as much as the policy. Nothing was tried, so there is no warning.
    pub fn test_write(&self, subject: &Subject) -> Result<Made, Stop> {
        let (access, is_bare) = (self.shared.access, self.shared.bare.is_some());
        let object = self.lookup().subject(subject).map_err(|_| Stop::NotOurs)?;
        let path = self.locate_object(&object).map_err(|_| Stop::NotOurs)?;
        match access.changeable_object(&path, &object) {
            Err(Stop::Refused(_)) => Err(Errno::ACCESS.into()),
            Err(Stop::NotOurs) if is_bare && !access.is_commands_own(&path, &object) => Err(Errno::ACCESS.into()),
            Ok(Place::Scratch) if is_bare => {
                Ok(rustix::fs::access(Files::alias(object.fd.as_fd()), rustix::fs::Access::WRITE_OK)
                    .map(|()| Made::Change)?)
            }
            _ => Err(Stop::NotOurs),
        }
    }

    /// Whether the contents of a file may be changed.
    pub fn admit_contents(&self, object: &Object, path: &AbsPath) -> Result<(), Stop> {
        let place = self.shared.access.changeable_object(path, object).map_err(|stop| {
            if self.shared.access.is_commands_own(path, object) { Stop::NotOurs } else { self.as_under_mounts(stop) }
        })?;
        self.git(place).map_or(Ok(()), |git| git.admit_contents(path))
    }

    fn open_in_proc(&self, file: &Object, flags: OFlags) -> Result<OwnedFd, Errno> {
        let path = self.shared.files.path_of(file.fd.as_fd())?.ok_or(Errno::ACCESS)?;
        match components(path.bytes()).nth(1) {
            Some(b"sys" | b"sysvipc") if self.shared.bare.is_none() => self.shared.insider.open(&path),
            _ => self.shared.files.reopen(&file.fd, flags),
        }
    }

    /// `/dev/tty` stands for the terminal of whoever opens it.
    fn open_terminal(&self, device: &Object, flags: OFlags) -> Result<OwnedFd, Errno> {
        let (files, caller) = (self.shared.files, self.process.relations()?);
        if caller.terminal != 0 && caller.is_in_launchers_session()? {
            return files.reopen(&device.fd, flags);
        }
        let terminal = u64::from(caller.terminal);
        if rustix::fs::major(terminal) != PSEUDO_TERMINALS {
            return Err(Errno::NXIO);
        }
        let found =
            Object::new(files.open(&AbsPath::new(format!("/dev/pts/{}", rustix::fs::minor(terminal))), HANDLE)?)?;
        // Without mounts, that number can be one of the host's, if the caller's terminal is from another `devpts`.
        if self.shared.access.is_readable(&found, &self.process)? {
            files.reopen(&found.fd, flags)
        } else {
            Err(Errno::NXIO)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_process_or_a_thread_has_a_memory_file() {
        for path in ["/proc/7/mem", "/proc/7/task/8/mem"] {
            assert!(is_memory_path(&AbsPath::new(path)), "{path}");
        }
        for path in ["/proc/mem", "/proc/sys/mem", "/proc/7/net/mem", "/proc/7/task/a/mem", "/proc/7/maps", "/a/7/mem"]
        {
            assert!(!is_memory_path(&AbsPath::new(path)), "{path}");
        }
    }
}
