//! Changes to a repository's configuration.

use std::os::fd::OwnedFd;

use rustix::fs::{AtFlags, Mode, OFlags};
use rustix::io::Errno;
use sbxc_compiler::eval::View;
use sbxc_compiler::ir::Access;
use sbxc_compiler::path::AbsPath;
use sbxc_compiler::resolve::ConfigEdit;

use super::parts::{is, is_within_dot_git};
use super::rewrite::Contents;
use super::{Git, refuse};
use crate::broker::files::{Entry, HANDLE, Object};
use crate::broker::outcome::{Reason, Stop};
use crate::broker::recording::Recording;

/// Holds git's lock for a program that has not taken it, so that an edit outside is not lost. It has the lock
/// file's directory and name, or `None` if the program holds the lock itself.
pub(in crate::broker) struct ConfigLock<'e>(Option<(&'e Recording<'e>, &'e OwnedFd, Vec<u8>)>);

impl<'e> ConfigLock<'e> {
    fn begin(recording: &'e Recording<'e>, source: &'e Entry, configuration: &AbsPath) -> Result<Self, Errno> {
        let name = [configuration.name(), b".lock"].concat();
        if name == source.name {
            return Ok(Self(None));
        }
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        match recording.create(&source.parent, &name, || rustix::fs::openat(&source.parent, &*name, flags, Mode::RUSR))
        {
            Err(Errno::EXIST) => Err(Errno::BUSY),
            taken => taken.map(|_| Self(Some((recording, &source.parent, name)))),
        }
    }
}

impl Drop for ConfigLock<'_> {
    fn drop(&mut self) {
        // If this fails, git names the file when it next needs the lock.
        let _ = self.0.take().map(|(recording, directory, name)| recording.remove(directory, &name, AtFlags::empty()));
    }
}

impl Git<'_> {
    /// `file` is where the configuration is to be, and `shown` what a refusal names.
    pub(super) fn check_edit(&self, shown: &AbsPath, file: &AbsPath, old: &[u8], new: &[u8]) -> Result<(), Stop> {
        let is_from_launch = || self.access.judge(file).view(file, Access::Write) != View::WRITE;
        let has_own_settings = || matches!(ConfigEdit::between(old, b""), ConfigEdit::Touches(_));
        let name = match ConfigEdit::between(old, new) {
            ConfigEdit::Touches(name) => name,
            // Git would no longer go to the top of the work tree, where the hooks are protected.
            ConfigEdit::Harmless { makes_bare: true, .. }
                if is_from_launch()
                    || is(file.name(), "config.worktree")
                    || ((is_within_dot_git(file) || has_own_settings()) && self.names_files_in_work_tree(file)) =>
            {
                "core.bare".into()
            }
            ConfigEdit::Harmless { work_trees, .. }
                if !work_trees.is_empty()
                    && (is_from_launch() || has_own_settings())
                    && self.names_files_in_work_tree(file) =>
            {
                "core.worktree".into()
            }
            ConfigEdit::Harmless { work_trees, .. } => {
                let admit = |value: &Vec<u8>| {
                    self.work_trees.admit(self.files, self.claims, self.access.judge(file), file, value)
                };
                if work_trees.iter().all(admit) {
                    return Ok(());
                }
                "core.worktree".into()
            }
        };
        Err(Stop::refused(shown, Reason::GitSetting(name)))
    }

    /// Checks the file that is about to be renamed over a configuration, and puts a copy in its place, which
    /// the command has never had open. The rename itself is then atomic, as git expects.
    pub fn prepare_save<'e>(&'e self, lock: &'e Entry, configuration: &AbsPath) -> Result<ConfigLock<'e>, Stop> {
        let config_lock = ConfigLock::begin(self.recording, lock, configuration)?;
        let new = Object::new(rustix::fs::openat(&lock.parent, &*lock.name, HANDLE, Mode::empty())?)?;
        let new = self.staging.stand_in_for(&new)?.unwrap_or(new);
        let mut new = Contents::read(self.files, &new)?;
        let old = match self.find(configuration)? {
            Some(old) if old.kind().is_file() => Some(Contents::read(self.files, &old)?),
            Some(_) => return refuse(configuration),
            None => None,
        };
        self.check_edit(configuration, configuration, old.as_ref().map_or(b"", |old| &old.bytes), &new.bytes)?;
        new.mode = old.map_or(new.mode, |old| old.mode);
        new.install(self.recording, &lock.parent, &lock.name)?;
        Ok(config_lock)
    }
}
