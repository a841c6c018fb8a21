//! What `git write` asks of the broker: every repository keeps its hooks and its configuration.
//!
//! A `.git` file can lead git to any directory that has `objects` and `refs`. So each such directory in
//! a writable tree is a repository here, and so is each one named `.git`, which `git init` would adopt.
//! One can come into being only if it holds nothing for git to run. From then on, only harmless
//! settings can change, and only the user's own template can give it a hook.

mod parts;
mod rewrite;
mod staged;
mod templates;
mod work_trees;

use std::os::fd::{AsFd as _, OwnedFd};

use rustix::fs::{FileType, OFlags};
use rustix::io::Errno;
use sbxc_compiler::ir::Access as Level;
use sbxc_compiler::path::AbsPath;
use sbxc_compiler::resolve::ConfigEdit;
use sbxc_compiler::text::Bytes;

use self::parts::{MARKERS, Part, has_markers, is_sample};
use self::rewrite::Contents;
use self::staged::{Staged, Staging};
use self::templates::Templates;
use self::work_trees::WorkTrees;
use super::access::Access;
use super::claims::{Claims, Wanted};
use super::files::{Entry, Files, HANDLE, Object, kind_in, list};
use super::outcome::{Reason, Refusal, Stop};
use super::report::Reporter;

/// What is to be put at a path, other than by an open.
#[derive(Clone, Copy)]
pub(super) enum Newcomer<'a> {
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
    /// What an `override write` names is left alone.
    overridden: Vec<&'a AbsPath>,
    templates: Templates<'a>,
    staging: Staging,
    pub work_trees: WorkTrees,
}

fn refuse<T>(path: &AbsPath) -> Result<T, Stop> {
    Err(Stop::refused(path, Reason::GitFile))
}

impl<'a> Git<'a> {
    /// `None` if the policy has no `git write`.
    pub fn new(
        access: &'a Access<'a>,
        files: &'a Files,
        claims: &'a Claims,
        reporter: &'a Reporter<'a>,
    ) -> Option<Self> {
        let policy = access.judge.policy();
        let baseline = policy.repositories.iter().find_map(|repository| repository.baseline.as_deref())?;
        let overrides = policy.grants.iter().filter(|grant| grant.is_override() && grant.kind.access() == Level::Write);
        Some(Self {
            access,
            files,
            claims,
            reporter,
            overridden: overrides.map(|grant| &grant.route.path).collect(),
            templates: Templates { directories: &baseline.templates, judge: &access.judge },
            staging: Staging::default(),
            work_trees: WorkTrees::default(),
        })
    }

    /// Whether a change to an entry of this name has to keep the rest of its directory still.
    pub fn affects_directory(name: &[u8]) -> bool {
        MARKERS.contains(&name) || parts::is_configuration_name(name)
    }

    fn is_overridden(&self, path: &AbsPath) -> bool {
        self.overridden.iter().any(|opened| path.is_within(opened))
    }

    fn part<'p>(&self, path: &'p AbsPath) -> Result<Option<Part<'p>>, Errno> {
        if self.is_overridden(path) { Ok(None) } else { parts::part(self.files, path) }
    }

    pub fn is_configuration(&self, path: &AbsPath) -> Result<bool, Errno> {
        Ok(parts::is_configuration_name(path.name()) && matches!(self.part(path)?, Some(Part::Configuration)))
    }

    /// Whether a file may be written in place, or be given a second name.
    pub fn admit_contents(&self, path: &AbsPath) -> Result<(), Stop> {
        self.part(path)?.map_or(Ok(()), |_| refuse(path))
    }

    /// Whether an open may create a file.
    pub fn admit_file(&self, path: &AbsPath) -> Result<Creation, Stop> {
        match self.part(path)? {
            None => self.admit_marker(path).map(|()| Creation::Plain),
            Some(Part::Configuration) => Ok(Creation::Staged),
            Some(Part::Hook(name)) if self.templates.file(name).is_some() => Ok(Creation::Staged),
            Some(Part::Hook(_) | Part::Redirect) => refuse(path),
        }
    }

    pub fn admit(&self, path: &AbsPath, newcomer: Newcomer<'_>) -> Result<(), Stop> {
        let is_git = path.name() == b".git" && !self.is_overridden(path);
        match (self.part(path)?, newcomer) {
            (None, Newcomer::Symlink(_)) if is_git || self.work_trees.lead_through(path) => refuse(path),
            (None, Newcomer::Directory(now)) => {
                self.work_trees.admit_move(self.files, &self.access.judge, now, path)?;
                if is_git && !parts::is_repository(self.files, now)? {
                    self.adopt(now, path)?;
                }
                self.admit_marker(path)
            }
            (None, _) => self.admit_marker(path),
            // Git obeys no directory in the place of a file.
            (Some(Part::Configuration | Part::Hook(b"")), Newcomer::EmptyDirectory) => Ok(()),
            (Some(Part::Hook(name)), Newcomer::EmptyDirectory) if self.templates.has_directory(name) => Ok(()),
            (Some(Part::Hook(name)), Newcomer::Symlink(Some(target))) if self.templates.has_link(name, target) => {
                Ok(())
            }
            (Some(_), _) => refuse(path),
        }
    }

    /// What holds nothing of the user's own may go, so that a clone can be deleted.
    pub fn admit_removal(&self, path: &AbsPath) -> Result<(), Stop> {
        // Without it the directory would be no repository, and its other files unguarded.
        if let Some(directory) = path.parent().filter(|_| MARKERS.contains(&path.name()))
            && directory.name() != b".git"
            && has_markers(self.files, &directory)? == [true; 2]
        {
            ["config", "hooks", "commondir"]
                .into_iter()
                .try_for_each(|name| self.admit_attributes(&directory.join(name)))?;
        }
        self.admit_attributes(path)
    }

    /// A mode can switch a hook or a configuration off, so it is as good as a removal.
    pub fn admit_attributes(&self, path: &AbsPath) -> Result<(), Stop> {
        let Some(part) = self.part(path)? else { return Ok(()) };
        let Some(object) = self.find(path)? else { return Ok(()) };
        match (part, object.kind()) {
            (Part::Hook(name), _) => self.check_hook(path, name, &object, false),
            (Part::Configuration, FileType::RegularFile) => {
                self.check_edit(path, path, &Contents::read(self.files, &object)?.bytes, b"")
            }
            (Part::Configuration, FileType::Directory) => Ok(()),
            _ => refuse(path),
        }
    }

    fn find(&self, path: &AbsPath) -> Result<Option<Object>, Errno> {
        match self.files.open(path, HANDLE) {
            Err(Errno::NOENT) => Ok(None),
            found => Object::new(found?).map(Some),
        }
    }

    /// The second marker makes a repository of its directory.
    fn admit_marker(&self, path: &AbsPath) -> Result<(), Stop> {
        let Some(directory) = path.parent().filter(|_| MARKERS.contains(&path.name())) else { return Ok(()) };
        let completes = has_markers(self.files, &directory)? == MARKERS.map(|marker| marker != path.name());
        if completes && directory.name() != b".git" { self.adopt(&directory, &directory) } else { Ok(()) }
    }

    /// Checks a directory that is about to become the repository `then`. The command may still have its files
    /// open or linked elsewhere, so each is replaced by a copy.
    fn adopt(&self, directory: &AbsPath, then: &AbsPath) -> Result<(), Stop> {
        let find = |name: &str| {
            let path = directory.join(name);
            let found = if self.is_overridden(&then.join(name)) { None } else { self.find(&path)? };
            Ok::<_, Errno>(found.map(|object| (path, object)))
        };
        if let Some((path, _)) = find("commondir")? {
            return refuse(&path);
        }
        if let Some((path, hooks)) = find("hooks")?.filter(|(_, hooks)| !hooks.kind().is_file()) {
            self.check_hook(&path, b"", &hooks, true)?;
        }
        match find("config")?.filter(|(_, config)| !config.kind().is_dir()) {
            Some((path, config)) if config.kind().is_file() => {
                let contents = Contents::read(self.files, &config)?;
                self.check_edit(&path, &then.join("config"), b"", &contents.bytes)?;
                self.replace(&path, &contents)
            }
            Some((path, _)) => refuse(&path),
            None => Ok(()),
        }
    }

    /// The broker's own writes keep to the policy too.
    fn replace(&self, path: &AbsPath, contents: &Contents) -> Result<(), Stop> {
        let directory = self.files.open(&path.parent().ok_or(Errno::INVAL)?, HANDLE)?;
        self.access.changeable(path, directory.as_fd())?;
        Ok(contents.install(&directory, path.name())?)
    }

    /// Refuses a hook, or a directory of them, unless it is a sample or the user's template has the same.
    fn check_hook(&self, path: &AbsPath, name: &[u8], hook: &Object, is_copied: bool) -> Result<(), Stop> {
        match hook.kind() {
            _ if is_sample(name) => Ok(()),
            FileType::Directory if name.is_empty() || self.templates.has_directory(name) => {
                let entries = list(self.files.reopen(&hook.fd, OFlags::RDONLY)?)?.collect::<Result<Vec<_>, _>>()?;
                entries.into_iter().try_for_each(|(child, _)| {
                    let (path, name) =
                        (path.join(&child), if name.is_empty() { child } else { [name, b"/", &child].concat() });
                    self.find(&path)?.map_or(Ok(()), |hook| self.check_hook(&path, &name, &hook, is_copied))
                })
            }
            FileType::Symlink
                if self.templates.has_link(name, rustix::fs::readlinkat(&hook.fd, c"", Vec::new())?.as_bytes()) =>
            {
                Ok(())
            }
            FileType::RegularFile => {
                let Some(template) = self.templates.file(name) else { return refuse(path) };
                match Contents::read(self.files, hook)? {
                    contents if contents.bytes != template => refuse(path),
                    contents if is_copied => self.replace(path, &contents),
                    _ => Ok(()),
                }
            }
            _ => refuse(path),
        }
    }

    /// `file` is where the configuration is to be, and `shown` what a refusal names.
    fn check_edit(&self, shown: &AbsPath, file: &AbsPath, old: &[u8], new: &[u8]) -> Result<(), Stop> {
        let name = match ConfigEdit::between(old, new) {
            ConfigEdit::Touches(name) => name,
            ConfigEdit::Harmless { work_trees } => {
                let admit =
                    |value: &Vec<u8>| self.work_trees.admit(self.files, self.claims, &self.access.judge, file, value);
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
    pub fn prepare_save(&self, lock: &Entry, configuration: &AbsPath) -> Result<(), Stop> {
        let new = Object::new(rustix::fs::openat(&lock.parent, &*lock.name, HANDLE, rustix::fs::Mode::empty())?)?;
        let mut new = Contents::read(self.files, &new)?;
        let old = match self.find(configuration)? {
            Some(old) if old.kind().is_file() => Some(Contents::read(self.files, &old)?),
            Some(_) => return refuse(configuration),
            None => None,
        };
        self.check_edit(configuration, configuration, old.as_ref().map_or(b"", |old| &old.bytes), &new.bytes)?;
        new.mode = old.map_or(new.mode, |old| old.mode);
        Ok(new.install(&lock.parent, &lock.name)?)
    }

    /// Gives the stand-in that the command writes to, in the place of `created`.
    pub fn stage(&self, entry: &Entry, created: OwnedFd, flags: OFlags, program: Bytes) -> Result<OwnedFd, Errno> {
        self.staging.add(self.files, entry, Object::new(created)?, flags, program)
    }

    /// Checks and installs the staged files that the command has closed, or all of them.
    pub fn install_staged(&self, all: bool) {
        for staged in self.staging.take(all) {
            if let Err(stop) = self.install(&staged) {
                let path = self.files.path_of(staged.empty.fd.as_fd()).ok().flatten();
                let refusal = match (stop, path) {
                    (Stop::Refused(refusal), _) => *refusal,
                    (_, Some(path)) => Refusal { path, reason: Reason::GitFile },
                    (_, None) => continue,
                };
                self.reporter.refused(|| staged.program.clone(), "write", refusal);
            }
        }
    }

    fn install(&self, Staged { directory, name, empty, stand_in, .. }: &Staged) -> Result<(), Stop> {
        let locate = || Ok([self.files.path_of(directory.as_fd())?.ok_or(Stop::NotOurs)?]);
        let (_claim, [above]) = self.claims.take(locate, |path| Wanted { path: path.clone(), is_exclusive: true })?;
        let path = above.join(name);
        // The command has removed or replaced it since.
        if kind_in(directory, name)?.is_none()
            || self.find(&path)?.is_none_or(|now| now.stat.st_ino != empty.stat.st_ino)
        {
            return Ok(());
        }
        let contents = Contents::read(self.files, &Object::new(rustix::io::fcntl_dupfd_cloexec(stand_in, 0)?)?)?;
        let checked = match self.part(&path)? {
            Some(Part::Configuration) => self.check_edit(&path, &path, b"", &contents.bytes),
            Some(Part::Hook(name)) if self.templates.file(name).as_ref() == Some(&contents.bytes) => Ok(()),
            Some(_) => refuse(&path),
            None => Ok(()),
        };
        if checked.is_err() {
            rustix::fs::unlinkat(directory, &**name, rustix::fs::AtFlags::empty())?;
        }
        checked.and_then(|()| self.replace(&path, &contents))
    }
}
