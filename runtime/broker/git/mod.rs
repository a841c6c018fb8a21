//! What `git write` asks of the broker: every repository keeps its hooks and its configuration.
//!
//! A `.git` file can lead git to any directory that has `objects` and `refs`. So each such directory in
//! a writable tree is a repository here, and so is each one named `.git`, which `git init` would adopt.
//! One can come into being only if it holds nothing for git to run. From then on, only harmless
//! settings can change, and only the user's own template can give it a hook.

mod adoption;
mod configuration;
mod installation;
mod named;
mod parts;
mod rewrite;
mod staged;
mod templates;
mod work_trees;

use std::os::fd::{AsFd as _, OwnedFd};
use std::sync::Mutex;

use rustix::fs::{FileType, OFlags};
use rustix::io::Errno;
use sbxc_compiler::ir;
use sbxc_compiler::path::{AbsPath, components};
use sbxc_compiler::resolve::Baseline;
use sbxc_compiler::text::Bytes;

pub(super) use self::configuration::ConfigLock;
use self::named::Named;
use self::parts::{COMMONDIR, MARKERS, Part, WORKTREE_MARKERS, has_markers, is};
use self::rewrite::Contents;
use self::staged::Staging;
use self::templates::Templates;
use self::work_trees::WorkTrees;
use super::access::Access;
use super::claims::Claims;
use super::files::{Entry, Files, HANDLE, Object};
use super::outcome::{Reason, Stop};
use super::recording::Recording;
use super::report::Reporter;
use crate::host::Machine;

/// What is to be put at a path, other than by an open.
#[derive(Clone, Copy)]
pub(super) enum IncomingEntry<'a> {
    EmptyDirectory,
    /// The one that is now at this path.
    Directory(&'a AbsPath),
    /// With its target, if it is a new one.
    Symlink(Option<&'a [u8]>),
    Other,
}

/// How a file that an open creates gets its contents.
pub(super) enum Creation {
    Plain,
    /// The command writes to a stand-in, which is checked when it is closed.
    Staged,
}

pub(super) struct Git<'a> {
    access: &'a Access<'a>,
    files: &'a Files,
    claims: &'a Claims,
    reporter: &'a Reporter<'a>,
    recording: &'a Recording<'a>,
    /// The parts of repositories that an `override write` names. They are left alone.
    overridden: Vec<&'a AbsPath>,
    baseline: &'a Baseline,
    named: Named<'a>,
    templates: Templates<'a>,
    staging: Staging,
    installing: Mutex<()>,
    pub work_trees: WorkTrees,
}

fn refuse<T>(path: &AbsPath) -> Result<T, Stop> {
    Err(Stop::refused(path, Reason::GitFile))
}

impl<'a> Git<'a> {
    /// `None` if the policy has no `git write`.
    pub fn new(recording: &'a Recording<'a>, claims: &'a Claims, machine: Machine) -> Option<Self> {
        let &Recording { access, reporter, .. } = recording;
        let (policy, files) = (access.policy(), access.files);
        let baseline = policy.repositories.iter().find_map(|repository| repository.baseline.as_deref())?;
        let overrides =
            policy.grants.iter().filter(|grant| grant.is_override() && grant.kind.access() == ir::Access::Write);
        // Only an override of a hook, a configuration or a cap of `git write` lifts these rules.
        let is_on_part = |grant: &&ir::Grant| {
            let mut inside = components(grant.route.path.bytes()).skip_while(|name| !name.ends_with(b".git"));
            inside.any(|name| name == b"hooks" || parts::is_configuration_name(name))
                || grant.opens.iter().filter_map(|id| policy.caps.get(*id)).any(|cap| cap.origin == ir::CapOrigin::Git)
        };
        Some(Self {
            access,
            files,
            claims,
            reporter,
            recording,
            overridden: overrides.clone().filter(is_on_part).map(|grant| &grant.route.path).collect(),
            baseline,
            named: Named::new(policy, overrides.map(|grant| &grant.route.path).collect(), machine),
            templates: Templates { directories: &baseline.templates, access },
            staging: Staging::default(),
            installing: Mutex::default(),
            work_trees: WorkTrees::default(),
        })
    }

    /// Whether a change to an entry of this name needs an exclusive claim on its whole directory.
    pub fn affects_directory(name: &[u8]) -> bool {
        is(name, ".git")
            || parts::is_marker(name)
            || parts::is_configuration_name(name)
            || WORKTREE_MARKERS.iter().any(|marker| is(name, marker))
    }

    fn is_overridden(&self, path: &AbsPath) -> bool {
        // A configuration is saved by way of its lock.
        let locked = path.bytes().strip_suffix(b".lock");
        self.overridden.iter().any(|opened| path.is_within(opened) || locked == Some(opened.bytes()))
    }

    fn part<'p>(&self, path: &'p AbsPath) -> Result<Option<Part<'p>>, Errno> {
        if self.is_overridden(path) { Ok(None) } else { parts::part(self.files, path) }
    }

    pub fn is_configuration(&self, path: &AbsPath) -> Result<bool, Errno> {
        Ok(parts::is_configuration_name(path.name()) && matches!(self.part(path)?, Some(Part::Configuration)))
    }

    /// Whether a file may be written in place, or be given a second name.
    pub fn admit_contents(&self, path: &AbsPath) -> Result<(), Stop> {
        self.refuse_if_named(path, false)?;
        self.part(path)?.map_or(Ok(()), |_| refuse(path))
    }

    /// Whether an open may create a file.
    pub fn admit_file(&self, path: &AbsPath) -> Result<Creation, Stop> {
        self.refuse_if_named(path, false)?;
        match self.part(path)? {
            None => self.admit_marker(path, IncomingEntry::Other).map(|()| Creation::Plain),
            Some(Part::Configuration | Part::Lock) => Ok(Creation::Staged),
            Some(Part::Hook(name)) if self.templates.file(name).is_some() => Ok(Creation::Staged),
            Some(Part::Hook(_) | Part::Addresses | Part::Redirect) => refuse(path),
        }
    }

    pub fn admit(&self, path: &AbsPath, incoming: IncomingEntry<'_>) -> Result<(), Stop> {
        self.refuse_if_named(path, !matches!(incoming, IncomingEntry::EmptyDirectory))?;
        match (self.part(path)?, incoming) {
            (None, IncomingEntry::Symlink(target)) => self.admit_symlink(path, target),
            (None, IncomingEntry::Directory(now)) => self.admit_directory(now, path),
            (None, _) => Ok(()),
            // Git obeys no directory in the place of a file.
            (Some(Part::Configuration | Part::Addresses | Part::Hook(b"")), IncomingEntry::EmptyDirectory) => Ok(()),
            (Some(Part::Hook(name)), IncomingEntry::EmptyDirectory) if self.templates.has_directory(name) => Ok(()),
            (Some(Part::Hook(name)), IncomingEntry::Symlink(Some(target))) if self.templates.has_link(name, target) => {
                Ok(())
            }
            (Some(_), _) => refuse(path),
        }?;
        self.admit_marker(path, incoming)
    }

    /// Git follows a symlink when it writes one of its own files, to wherever that leads.
    fn admit_symlink(&self, path: &AbsPath, target: Option<&[u8]>) -> Result<(), Stop> {
        let is_probe = target.is_some_and(|target| parts::is_probe(path.name(), target));
        let misleads = is(path.name(), ".git")
            || self.work_trees.lead_through(path)
            || (!is_probe && parts::is_gits_own(self.files, path)?);
        if misleads && !self.is_overridden(path) { refuse(path) } else { Ok(()) }
    }

    /// For the directory at `now`, which is to move to `then`.
    fn admit_directory(&self, now: &AbsPath, then: &AbsPath) -> Result<(), Stop> {
        self.work_trees.admit_move(self.files, self.access.judge(then), now, then)?;
        if is(now.name(), ".git") {
            self.check_is_plain(now)?;
        }
        if self.is_overridden(then) {
            return Ok(());
        }
        let is_new_name = is(then.name(), ".git");
        if parts::is_gits_own(self.files, then)? && !(is_new_name && is(now.name(), ".git")) {
            // A repository's hooks have rules of their own.
            self.check_has_no_symlink(now, |name| !is_new_name || !is(name, "hooks"))?;
        }
        if is_new_name && !parts::is_repository(self.files, now)? { self.adopt(now, then) } else { Ok(()) }
    }

    /// A part that holds no hook or setting of the user's own may be removed, so that a clone can be deleted.
    pub fn admit_removal(&self, path: &AbsPath) -> Result<(), Stop> {
        // Without it the directory would be no repository, and its other files unguarded.
        if let Some(directory) = path.parent().filter(|_| parts::is_marker(path.name()))
            && !is(directory.name(), ".git")
            && has_markers(self.files, &directory, MARKERS)? == [true; 2]
        {
            self.check_is_plain(&directory)?;
        }
        self.refuse_if_named(path, true)?;
        self.check_is_dispensable(path)
    }

    /// Refuses a repository that has a hook or a setting of the user's own.
    fn check_is_plain(&self, repository: &AbsPath) -> Result<(), Stop> {
        let names = ["config", "config.lock", "config.worktree", "hooks", COMMONDIR];
        names.into_iter().try_for_each(|name| self.check_is_dispensable(&repository.join(name)))
    }

    /// A mode can switch a hook or a configuration off, so it is as good as a removal.
    pub fn admit_attributes(&self, path: &AbsPath) -> Result<(), Stop> {
        if !is(path.name(), ".git") {
            match self.refuse_if_named(path, false) {
                // This may be what opens the directory again.
                Err(Stop::Failed(_)) if self.find(path)?.is_some_and(|found| found.kind().is_dir()) => {}
                other => other?,
            }
        }
        self.check_is_dispensable(path)
    }

    fn check_is_dispensable(&self, path: &AbsPath) -> Result<(), Stop> {
        let Some(part) = self.part(path)? else { return Ok(()) };
        let Some(object) = self.find(path)? else { return Ok(()) };
        match (part, object.kind()) {
            (Part::Hook(name), _) => self.check_hook(path, name, &object, false),
            (Part::Configuration, FileType::RegularFile) => {
                self.check_edit(path, path, &Contents::read(self.files, &object)?.bytes, b"")
            }
            (Part::Configuration, FileType::Directory) | (Part::Addresses, _) => Ok(()),
            // Any other is one that git outside is about to rename over the configuration.
            (Part::Lock, _) if self.staging.stand_in_for(&object)?.is_some() => Ok(()),
            _ => refuse(path),
        }
    }

    fn find(&self, path: &AbsPath) -> Result<Option<Object>, Errno> {
        match self.files.open(path, HANDLE) {
            Err(Errno::NOENT) => Ok(None),
            found => Object::new(found?).map(Some),
        }
    }

    /// The broker's own writes keep to the policy too.
    fn replace(&self, path: &AbsPath, contents: &Contents) -> Result<(), Stop> {
        let directory = self.files.open(&path.parent().ok_or(Errno::INVAL)?, HANDLE)?;
        self.access.changeable(path, directory.as_fd())?;
        Ok(contents.install(self.recording, &directory, path.name())?)
    }

    /// Gives the stand-in that the command writes to, in the place of `created`.
    pub fn stage(&self, entry: &Entry, created: OwnedFd, flags: OFlags, program: Bytes) -> Result<OwnedFd, Errno> {
        self.staging.add(self.files, entry, Object::new(created)?, flags, program)
    }

    /// Whether [`Self::install_staged`] will have something to do once a file is closed.
    pub fn awaits_close(&self) -> bool {
        self.staging.awaits_close()
    }
}
