//! Finds what a path names for the caller.
//!
//! The kernel would start an absolute symlink at the launcher's root, and take `/proc/self` for the
//! launcher. So it is never asked to follow one: a path with a symlink or `..` in it is walked here.
//!
//! Without mounts, this is also where a scratch directory's path leads to its stand-in.

use std::os::fd::{AsFd as _, BorrowedFd, OwnedFd};

use rustix::fs::{AtFlags, FileType, Mode, OFlags, ResolveFlags, StatxFlags};
use rustix::io::Errno;
use sbxc_compiler::limits::SYMLINK_HOPS;
use sbxc_compiler::path::{AbsPath, components};

use super::bare::Bare;
use super::files::{Entry, Files, HANDLE, Object, is_in_proc, open_beneath};
use super::outcome::Stop;
use super::process::Process;
use super::request::{At, Subject};

pub(super) enum Found {
    Object(Object),
    /// All but the last name is there.
    Absent(Entry),
}

pub(super) struct Lookup<'a> {
    pub files: &'a Files,
    pub bare: Option<&'a Bare<'a>>,
    pub process: &'a Process<'a>,
    /// The restrictions that `openat2` asked for.
    pub resolve: ResolveFlags,
}

/// What to do with a symlink at the end of a path.
#[derive(Clone, Copy, PartialEq)]
enum End {
    Keep,
    Follow,
    /// The kernel then does not look up a last name that has a slash after it.
    FollowOrCreate,
}

/// What a symlink stands for.
enum Target {
    Path(Vec<u8>),
    /// A link of `/proc` leads to a file, and not to a path.
    File(OwnedFd),
}

fn names(path: &[u8]) -> impl DoubleEndedIterator<Item = &[u8]> {
    path.split(|byte| *byte == b'/').filter(|name| !name.is_empty())
}

impl Lookup<'_> {
    pub fn subject(&self, subject: &Subject) -> Result<Object, Errno> {
        match *subject {
            Subject::Path { ref at, follow } => self.existing(at, follow),
            Subject::Handle(number) => Object::new(self.process.directory(number)?),
            Subject::Open(number) => Object::new(self.process.descriptor(number)?),
        }
    }

    pub fn existing(&self, at: &At, follow: bool) -> Result<Object, Errno> {
        Object::new(self.open(at.directory, &at.path, follow)?)
    }

    /// The last name of a path, which is not followed.
    pub fn entry(&self, at: &At) -> Result<Entry, Stop> {
        let (directory, name) = at.last_name().ok_or(Stop::NotOurs)?;
        let parent =
            if directory.is_empty() { self.start(at.directory)? } else { self.open(at.directory, directory, true)? };
        let stand_in = self.path_for_stand_ins(&parent)?.and_then(|above| self.stand_in(&above.join(name)));
        let parent = stand_in.map_or(Ok(parent), |path| self.parent_of(&path))?;
        Ok(Entry { parent, name: name.into(), has_slash: at.path.ends_with(b"/") })
    }

    /// The path of a directory, if it is needed to find stand-ins.
    fn path_for_stand_ins(&self, directory: &OwnedFd) -> Result<Option<AbsPath>, Errno> {
        if self.bare.is_some() && self.resolve.is_empty() { self.files.path_of(directory.as_fd()) } else { Ok(None) }
    }

    fn stand_in(&self, path: &AbsPath) -> Option<AbsPath> {
        self.bare?.view.stand_in(path)
    }

    fn parent_of(&self, path: &AbsPath) -> Result<OwnedFd, Errno> {
        self.files.open(&path.parent().ok_or(Errno::INVAL)?, OFlags::PATH)
    }

    /// Where a path would lead if it had no symlink in it.
    pub fn spelled(&self, directory: i32, path: &[u8]) -> Result<Option<AbsPath>, Errno> {
        if path.starts_with(b"/") {
            return Ok(Some(AbsPath::new(path)));
        }
        Ok(self.process.directory_path(directory)?.map(|start| start.join(path)))
    }

    /// For an open that creates the file if need be, also at the end of a symlink that leads nowhere.
    pub fn existing_or_entry(&self, at: &At, follow: bool) -> Result<Found, Stop> {
        let entry = self.entry(at)?;
        if entry.has_slash {
            return Ok(Found::Absent(entry));
        }
        let object = match self.child(entry.parent.as_fd(), &entry.name) {
            Err(Errno::NOENT) => return Ok(Found::Absent(entry)),
            found => Object::new(found?)?,
        };
        let is_link = follow && object.kind() == FileType::Symlink;
        Ok(if is_link { self.walk(at.directory, &at.path, End::FollowOrCreate)? } else { Found::Object(object) })
    }

    fn open(&self, directory: i32, path: &[u8], follow: bool) -> Result<OwnedFd, Errno> {
        if self.resolve.is_empty() && names(path).all(|name| name != b"..") {
            let flags = if follow { OFlags::PATH } else { HANDLE };
            let spelled = if self.bare.is_some() { self.spelled(directory, path)? } else { None };
            let opened = match spelled.and_then(|spelled| self.stand_in(&spelled)) {
                // A slash or a dot at its end is not part of the stand-in's path.
                Some(_) if path.ends_with(b"/") || path.ends_with(b"/.") => Err(Errno::LOOP),
                Some(stand_in) => self.files.open(&stand_in, flags),
                None if path.starts_with(b"/") => open_beneath(&self.files.root, path, flags),
                None => open_beneath(self.process.directory(directory)?, path, flags),
            };
            if !matches!(opened, Err(Errno::LOOP)) {
                return opened;
            }
        }
        match self.walk(directory, path, if follow { End::Follow } else { End::Keep })? {
            Found::Object(object) => Ok(object.fd),
            Found::Absent(_) => Err(Errno::NOENT),
        }
    }

    fn start(&self, directory: i32) -> Result<OwnedFd, Errno> {
        let start = self.process.directory(directory)?;
        let is_directory =
            directory == libc::AT_FDCWD || FileType::from_raw_mode(rustix::fs::fstat(&start)?.st_mode).is_dir();
        if is_directory { Ok(start) } else { Err(Errno::NOTDIR) }
    }

    fn child(&self, directory: BorrowedFd<'_>, name: &[u8]) -> Result<OwnedFd, Errno> {
        rustix::fs::openat2(directory, name, HANDLE, Mode::empty(), self.resolve & ResolveFlags::NO_XDEV)
    }

    fn is_scoped(&self) -> bool {
        self.resolve.intersects(ResolveFlags::BENEATH | ResolveFlags::IN_ROOT)
    }

    /// The directory that `..` does not leave.
    fn top(&self, directory: i32) -> Result<OwnedFd, Errno> {
        if self.is_scoped() { self.start(directory) } else { rustix::io::fcntl_dupfd_cloexec(&self.files.root, 0) }
    }

    fn walk(&self, directory: i32, path: &[u8], end: End) -> Result<Found, Errno> {
        let stays_beneath = self.resolve.contains(ResolveFlags::BENEATH);
        let restart = || if stays_beneath { Err(Errno::XDEV) } else { self.top(directory) };
        let mut current = if path.starts_with(b"/") { restart()? } else { self.start(directory)? };
        let mut pending: Vec<Vec<u8>> = names(path).rev().map(Vec::from).collect();
        let (mut has_slash, mut hops, mut here) = (path.ends_with(b"/"), 0, self.path_for_stand_ins(&current)?);
        while let Some(mut name) = pending.pop() {
            if name == b".." && mount_and_inode(&current)? == mount_and_inode(&self.top(directory)?)? {
                name = if stays_beneath { Err(Errno::XDEV) } else { Ok(b".".into()) }?;
            }
            let (is_last, there) = (pending.is_empty(), here.as_ref().map(|here| here.join(&name)));
            if let (Some(here), Some(there)) = (&here, &there)
                && let Some(real) = self.crossing(here, there)
                && name != b"."
            {
                (current, name) = match real.parent() {
                    Some(above) => (self.files.open(&above, OFlags::PATH)?, real.name().into()),
                    None => (self.top(directory)?, b".".into()),
                };
            }
            if is_last && has_slash && end == End::FollowOrCreate && !matches!(&*name, b"." | b"..") {
                return Ok(Found::Absent(Entry { parent: current, name, has_slash }));
            }
            let next = match self.child(current.as_fd(), &name) {
                Err(Errno::NOENT) if is_last => return Ok(Found::Absent(Entry { parent: current, name, has_slash })),
                next => Object::new(next?)?,
            };
            if next.kind() != FileType::Symlink || (is_last && end == End::Keep && !has_slash) {
                (current, here) = (next.fd, there);
                continue;
            }
            hops += 1;
            if hops > SYMLINK_HOPS || self.resolve.contains(ResolveFlags::NO_SYMLINKS) {
                return Err(Errno::LOOP);
            }
            let jumped = match self.target(&current, &name, &next)? {
                Target::File(file) => file,
                Target::Path(target) => {
                    has_slash |= is_last && target.ends_with(b"/");
                    pending.extend(names(&target).rev().map(Vec::from));
                    if !target.starts_with(b"/") {
                        continue;
                    }
                    restart()?
                }
            };
            if self.resolve.contains(ResolveFlags::NO_XDEV)
                && mount_and_inode(&jumped)?.0 != mount_and_inode(&current)?.0
            {
                return Err(Errno::XDEV);
            }
            (here, current) = (self.path_for_stand_ins(&jumped)?, jumped);
        }
        let object = Object::new(current)?;
        if has_slash && !object.kind().is_dir() { Err(Errno::NOTDIR) } else { Ok(Found::Object(object)) }
    }

    /// The real path for a step that leads into a stand-in, or out of one.
    fn crossing(&self, from: &AbsPath, to: &AbsPath) -> Option<AbsPath> {
        self.stand_in(to).or_else(|| self.stand_in(from).map(|_| to.clone()))
    }

    fn target(&self, directory: &OwnedFd, name: &[u8], link: &Object) -> Result<Target, Errno> {
        let text = || Ok(Target::Path(rustix::fs::readlinkat(&link.fd, c"", Vec::new())?.into_bytes()));
        if !is_in_proc(link)? {
            return text();
        }
        // The broker may follow links of the init and of the host's processes, and the command may not.
        let path = self.files.path_of(directory.as_fd())?.ok_or(Errno::ACCESS)?;
        let process = components(path.bytes()).nth(1);
        let is_foreign =
            |name: &[u8]| self.bare.map_or(name == b"1", |bare| bare.processes.has_directory(name) == Some(false));
        if process.is_some_and(is_foreign) || !self.files.is_in_own_proc(link)? {
            return Err(Errno::ACCESS);
        }
        match (process, name) {
            (None, b"self" | b"thread-self") => {
                let status = self.process.status()?;
                let (process, thread) = (status.number("NStgid", 10)?, status.number("NSpid", 10)?);
                let path = if name == b"self" { process.to_string() } else { format!("{process}/task/{thread}") };
                Ok(Target::Path(path.into()))
            }
            (Some(process), _) if process.iter().all(u8::is_ascii_digit) => match self.resolve {
                flags if flags.contains(ResolveFlags::NO_MAGICLINKS) => Err(Errno::LOOP),
                _ if self.is_scoped() => Err(Errno::XDEV),
                _ => {
                    rustix::fs::openat(directory, name, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).map(Target::File)
                }
            },
            _ => text(),
        }
    }
}

fn mount_and_inode(file: &OwnedFd) -> Result<(u64, u64), Errno> {
    let found = rustix::fs::statx(file, c"", AtFlags::EMPTY_PATH, StatxFlags::INO | StatxFlags::MNT_ID)?;
    Ok((found.stx_mnt_id, found.stx_ino))
}
