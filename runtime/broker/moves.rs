//! Renaming. A directory takes all beneath it along, so it could put a capped name in place or take one away.

use std::os::fd::{AsFd as _, OwnedFd};

use rustix::fs::{FileType, OFlags, RenameFlags};
use rustix::io::Errno;
use sbxc_compiler::backend::broker::Children;
use sbxc_compiler::path::AbsPath;

use super::access::Place;
use super::call::Call;
use super::files::{Entry, MAX_CHECKED, kind_in, list, open_beneath};
use super::git::{ConfigLock, IncomingEntry};
use super::outcome::{Made, Reason, Stop};
use super::request::At;

/// One end of a rename.
struct End<'a> {
    entry: &'a Entry,
    path: &'a AbsPath,
}

impl Call<'_> {
    pub fn rename(&self, from: &At, to: &At, flags: RenameFlags) -> Result<Made, Stop> {
        let source = self.lookup().entry(from)?;
        let target = self.lookup().entry(to).map_err(|stop| source.search().err().map_or(stop, Stop::Failed))?;
        let (_claim, [old, new]) = self.claim(|| Ok([self.locate(&source)?, self.locate(&target)?]), true)?;
        let (from, to) = (End { entry: &source, path: &old }, End { entry: &target, path: &new });
        self.check_same_side(&old, &new)?;
        // It would end in `EXDEV` or `EROFS`, whatever the other end is.
        for End { entry, path } in [&from, &to] {
            if let Err(Stop::NotOurs) = self.changeable_entry(entry, path) {
                return Err(Stop::NotOurs);
            }
        }
        let kind = source.kind().and_then(|kind| kind.ok_or(Errno::NOENT));
        let kind = kind.map_err(|errno| source.search().and(target.search()).err().unwrap_or(errno))?;
        let replaced = target.kind()?;
        if replaced.is_some() && flags == RenameFlags::NOREPLACE {
            return Err(Errno::EXIST.into());
        }
        // The mount would move along, and the host's files be judged by another's path. At `EXDEV`, programs copy.
        let takes_a_mount = |kind: FileType, path| kind.is_dir() && self.shared.access.may_hold_a_grant(path);
        if takes_a_mount(kind, &old) || replaced.is_some_and(|kind| takes_a_mount(kind, &new)) {
            return Err(Errno::XDEV.into());
        }
        self.admit_removal(&source, &old)?;
        let config_lock = self.saves_configuration(&from, &to, kind, flags)?;
        if config_lock.is_none() {
            if replaced.is_some() {
                self.admit_removal(&target, &new)?;
            }
            self.admit_move(&from, &to, kind)?;
            if flags.contains(RenameFlags::EXCHANGE) {
                self.admit_move(&to, &from, replaced.ok_or(Errno::NOENT)?)?;
            }
        }
        self.shared.recording.rename(
            (&source.parent, &source.spelling()),
            (&target.parent, &target.spelling()),
            flags,
        )?;
        if let Some(git) = self.shared.git.as_ref().filter(|_| kind.is_dir() || flags.contains(RenameFlags::EXCHANGE)) {
            git.work_trees.moved(&old, &new, flags.contains(RenameFlags::EXCHANGE));
        }
        Ok(Made::Change)
    }

    /// Whether this is git saving a configuration with harmless changes. The source is then the broker's own copy.
    fn saves_configuration<'e>(
        &'e self,
        from: &End<'e>,
        to: &End<'_>,
        kind: FileType,
        flags: RenameFlags,
    ) -> Result<Option<ConfigLock<'e>>, Stop> {
        let (Some(git), access) = (&self.shared.git, self.shared.access) else { return Ok(None) };
        let is_plain = kind == FileType::RegularFile && RenameFlags::NOREPLACE.contains(flags);
        let is_open = || match self.changeable_entry(to.entry, to.path) {
            Ok(place) => place == Place::Host,
            Err(_) => access.judge(to.path).is_capped_only_by_git(to.path),
        };
        // The claim covers the whole directory of a configuration, and so the copy that is made there.
        if !(is_plain && git.is_configuration(to.path)? && from.path.parent() == to.path.parent() && is_open()) {
            return Ok(None);
        }
        git.prepare_save(from.entry, to.path).map(Some)
    }

    fn admit_move(&self, from: &End<'_>, to: &End<'_>, kind: FileType) -> Result<(), Stop> {
        let incoming = match kind {
            FileType::Directory => IncomingEntry::Directory(from.path),
            FileType::Symlink => IncomingEntry::Symlink(None),
            _ => IncomingEntry::Other,
        };
        self.admit(to.entry, to.path, incoming)?;
        if kind.is_dir() {
            let top = open_beneath(&from.entry.parent, &from.entry.name, OFlags::PATH)?;
            self.admit_contents_of(&top, from.path, to.path).map_err(|stop| match stop {
                Stop::Failed(Errno::ACCESS) => Stop::refused(from.path, Reason::Unlistable),
                other => other,
            })?;
        }
        Ok(())
    }

    /// Looks only at the names that a rule could single out at either end.
    fn admit_contents_of(&self, top: &OwnedFd, from: &AbsPath, to: &AbsPath) -> Result<(), Stop> {
        let (access, mut pending, mut checked) = (self.shared.access, vec![Vec::new()], 0);
        while let Some(inner) = pending.pop() {
            let entries: Box<dyn Iterator<Item = _>> =
                match [from, to].map(|end| end.join(&inner)).map(|it| access.judge(&it).children(&it)) {
                    [Children::Named(mut names), Children::Named(more)] => {
                        names.extend(more);
                        if names.is_empty() {
                            continue;
                        }
                        let directory = open_beneath(top, &inner, OFlags::PATH)?;
                        let found =
                            move |name: Vec<u8>| Some(kind_in(&directory, &name).transpose()?.map(|kind| (name, kind)));
                        Box::new(names.into_iter().filter_map(found))
                    }
                    _ => Box::new(list(open_beneath(top, &inner, OFlags::RDONLY | OFlags::DIRECTORY)?)?),
                };
            for entry in entries {
                let (name, kind) = entry?;
                let inner = [&inner, b"/".as_slice(), &name].concat();
                self.admit_descendant(top, &from.join(&inner), &to.join(&inner), kind)?;
                pending.extend(kind.is_dir().then_some(inner));
                checked += 1;
                if checked > MAX_CHECKED {
                    return Err(Errno::XDEV.into());
                }
            }
        }
        Ok(())
    }

    /// Whether a file may go from one path to another with a directory above it.
    fn admit_descendant(&self, top: &OwnedFd, from: &AbsPath, to: &AbsPath, kind: FileType) -> Result<(), Stop> {
        let access = self.shared.access;
        for path in [from, to] {
            let way = access.judge(path).way(path);
            match access.changeable(path, top.as_fd()) {
                Ok(_) if !way.is_some_and(|way| way.is_pinned) => {}
                Ok(_) | Err(Stop::NotOurs) => {
                    return Err(Stop::refused(path, Reason::OnTheWay(way.and_then(|way| way.rule))));
                }
                Err(stop) => return Err(stop),
            }
            if kind == FileType::Symlink {
                self.admit_symlink(path)?;
            }
        }
        Ok(())
    }
}
