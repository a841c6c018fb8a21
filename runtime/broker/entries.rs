//! Making, linking and removing the entries of a directory.

use std::ffi::c_int;
use std::os::fd::AsFd as _;

use rustix::fs::{AtFlags, FileType, Mode};
use rustix::io::Errno;
use rustix::path::DecInt;
use sbxc_compiler::path::{AbsPath, components};

use super::bare::NAME_BYTES;
use super::call::Call;
use super::files::{Entry, identity, open_beneath};
use super::git::IncomingEntry;
use super::outcome::{Made, Stop};
use super::request::{At, NewEntry, Subject};

impl Call<'_> {
    /// Whether something other than a new, open file may be put at an entry.
    pub fn admit(&self, entry: &Entry, path: &AbsPath, incoming: IncomingEntry<'_>) -> Result<(), Stop> {
        let place = self.changeable_entry(entry, path)?;
        if matches!(incoming, IncomingEntry::Symlink(_)) {
            self.admit_symlink(path)?;
        }
        self.git(place).map_or(Ok(()), |git| git.admit(path, incoming))
    }

    /// The same, for a call that fails with `taken` if something is there.
    fn admit_new(&self, entry: &Entry, path: &AbsPath, incoming: IncomingEntry<'_>, taken: Errno) -> Result<(), Stop> {
        self.admit(entry, path, incoming).map_err(|stop| match stop {
            Stop::Failed(Errno::ROFS) if entry.exists() => taken.into(),
            stop => stop.unless(|| entry.exists().then_some(taken)),
        })
    }

    pub fn make(&self, at: &At, new: &NewEntry) -> Result<Made, Stop> {
        let entry = self.lookup().entry(at)?;
        let is_socket = matches!(new, NewEntry::Socket { .. });
        let (_claim, [path]) = self.claim(|| Ok([self.locate(&entry)?]), is_socket)?;
        if let (NewEntry::Directory(_), Some(bare)) = (new, self.shared.bare)
            && bare.view.seems_absent(self.shared.files, &path)
            && entry.exists()
        {
            return Ok(Made::Change);
        }
        let incoming = match new {
            NewEntry::Directory(_) => IncomingEntry::EmptyDirectory,
            NewEntry::Symlink(target) => IncomingEntry::Symlink(Some(target)),
            NewEntry::Node { .. } | NewEntry::Socket { .. } => IncomingEntry::Other,
        };
        self.admit_new(&entry, &path, incoming, if is_socket { Errno::ADDRINUSE } else { Errno::EXIST })?;
        let (files, parent, name) = (self.shared.files, &entry.parent, entry.spelling());
        let mask = |mode| self.process.mask(&self.process.status()?, parent.as_fd(), mode);
        let call = || match *new {
            NewEntry::Directory(mode) => {
                let masked = mask(mode)?;
                rustix::fs::mkdirat(parent, name, masked.mode).and_then(|()| masked.restore_at(files, &entry))
            }
            NewEntry::Node { mode, device } => {
                let kind = if mode & libc::S_IFMT == 0 { FileType::RegularFile } else { FileType::from_raw_mode(mode) };
                let masked = mask(Mode::from_raw_mode(mode))?;
                rustix::fs::mknodat(parent, name, kind, masked.mode, device.into())?;
                masked.restore_at(files, &entry)
            }
            NewEntry::Symlink(ref target) => rustix::fs::symlinkat(&**target, parent, name),
            NewEntry::Socket { socket } => self.bind(socket, at, &entry, &path),
        };
        let made = self.shared.recording.create(parent, &entry.name, call);
        made.map_err(|errno| if is_socket && errno == Errno::EXIST { Errno::ADDRINUSE } else { errno })?;
        Ok(Made::Change)
    }

    /// The kernel looks the path up again. So the caller's own spelling is used only if it leads straight
    /// down to the entry, where the claim keeps it. Any other is replaced by the real path, or if that is too
    /// long, cut to its last name.
    fn bind(&self, socket: c_int, at: &At, entry: &Entry, real: &AbsPath) -> Result<(), Errno> {
        let socket = match self.shared.bare {
            Some(bare) => rustix::io::fcntl_dupfd_cloexec(&bare.socket(self, socket)?.ok_or(Errno::INVAL)?.fd, 0)?,
            None => self.process.descriptor(socket)?,
        };
        let cwd = self.process.directory(at.directory)?;
        let start = if at.path.starts_with(b"/") { &self.shared.files.root } else { &cwd };
        let identify = |directory: &_| rustix::fs::fstat(directory).map(|stat| identity(&stat));
        let is_straight = components(&at.path).all(|name| name != b"..")
            && at.path.strip_suffix(&*entry.name).is_some_and(|above| {
                open_beneath(start, above, rustix::fs::OFlags::PATH).and_then(|found| identify(&found))
                    == identify(&entry.parent)
            });
        let name = entry.spelling();
        let (directory, path) = match real.bytes() {
            _ if is_straight => (&cwd, &*at.path),
            real if real.len() < NAME_BYTES && !entry.has_slash => (&cwd, real),
            _ => (&entry.parent, &*name),
        };
        let umask = self.process.status()?.umask()?;
        self.confirm()?;
        self.shared.insider.bind(socket.as_fd(), directory.as_fd(), path, umask)?;
        self.shared.bare.filter(|bare| bare.view.original(real).is_none()).map_or(Ok(()), |bare| bare.unix.add(entry))
    }

    pub fn link(&self, from: &Subject, to: &At) -> Result<Made, Stop> {
        let (source, entry) = (self.lookup().subject(from)?, self.lookup().entry(to)?);
        let (_claim, [old, new]) = self.claim(|| Ok([self.locate_object(&source)?, self.locate(&entry)?]), false)?;
        self.check_same_side(&old, &new)?;
        // A second name would open a capped file. One that has no name yet was made for this.
        if !self.shared.files.is_nameless(&source)? && !source.kind().is_dir() {
            // At this, as between two mounts, programs copy the file.
            self.admit_contents(&source, &old).map_err(|stop| match stop {
                Stop::Failed(Errno::ROFS) => Errno::XDEV.into(),
                other => other,
            })?;
        }
        let incoming =
            if source.kind() == FileType::Symlink { IncomingEntry::Symlink(None) } else { IncomingEntry::Other };
        self.admit_new(&entry, &new, incoming, Errno::EXIST)?;
        let (descriptors, number) = (&self.shared.files.descriptors, DecInt::from_fd(&source.fd));
        let call = || rustix::fs::linkat(descriptors, number, &entry.parent, entry.spelling(), AtFlags::SYMLINK_FOLLOW);
        self.shared.recording.link(&source, &entry.parent, &entry.name, call)?;
        Ok(Made::Change)
    }

    /// Whether what is at an entry may be removed, replaced or moved away.
    pub fn admit_removal(&self, entry: &Entry, path: &AbsPath) -> Result<(), Stop> {
        let place = self.changeable_entry(entry, path)?;
        // A symlink that could not be put back stays.
        if let Err(stop) = self.admit_symlink(path)
            && entry.kind()? == Some(FileType::Symlink)
        {
            return Err(stop);
        }
        self.git(place).map_or(Ok(()), |git| git.admit_removal(path))
    }

    pub fn remove(&self, at: &At, flags: AtFlags) -> Result<Made, Stop> {
        let entry = self.lookup().entry(at)?;
        let (_claim, [path]) = self.claim(|| Ok([self.locate(&entry)?]), false)?;
        let would_fail = || match (entry.kind(), flags.contains(AtFlags::REMOVEDIR)) {
            (Ok(None), _) => Some(Errno::NOENT),
            (Ok(Some(FileType::Directory)), false) => Some(Errno::ISDIR),
            (Ok(Some(FileType::Directory)) | Err(_), _) | (Ok(Some(_)), false) => None,
            (Ok(Some(_)), true) => Some(Errno::NOTDIR),
        };
        self.admit_removal(&entry, &path).map_err(|stop| stop.unless(would_fail))?;
        self.shared.recording.remove(&entry.parent, &entry.spelling(), flags)?;
        Ok(Made::Change)
    }
}
