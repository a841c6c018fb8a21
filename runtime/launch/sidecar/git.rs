//! Looks for what a command could leave in a repository for git to obey, and that no cap can prevent.

use std::os::unix::fs::MetadataExt as _;
use std::path::PathBuf;

use rustix::fs::{AtFlags, Mode, RenameFlags};
use rustix::io::Errno;
use sbxc_compiler::ir::{Policy, Repository};
use sbxc_compiler::path::AbsPath;
use sbxc_compiler::resolve::gitlinks;

use super::Sidecar;
use super::absent_caps::warn_if_appeared;
use crate::event::{EventSink, GitWarning, Warning};
use crate::host::{Machine, open_parent, os_path};
use crate::launch::ending::Ending;

pub(crate) struct GitChecks {
    machine: Machine,
    repositories: Vec<(Repository, Option<Stamp>)>,
    /// Each `.git` that is a symlink, with where it led.
    links: Vec<(AbsPath, PathBuf)>,
}

/// The inode and change time of an index.
type Stamp = (u64, i64, i64);

fn stamp(repository: &Repository) -> Option<Stamp> {
    let index = std::fs::symlink_metadata(os_path(&repository.git_dir.as_ref()?.join("index"))).ok()?;
    Some((index.ino(), index.ctime(), index.ctime_nsec()))
}

impl GitChecks {
    pub fn new(policy: &Policy, machine: Machine) -> Self {
        let guarded = || policy.repositories.iter().filter(|repository| repository.guarded);
        let link = |pointer: AbsPath| std::fs::read_link(os_path(&pointer)).ok().map(|target| (pointer, target));
        let links = guarded().filter_map(|repository| link(repository.tree.join(".git"))).collect();
        let repositories = guarded().map(|repository| (repository.clone(), stamp(repository))).collect();
        Self { machine, repositories, links }
    }

    /// Git obeys a `commondir` in a main git directory but never makes one there, and a placeholder
    /// would break it. So one that appears is renamed.
    pub fn rename_redirects(&self, sink: EventSink<'_>) {
        for path in self.watched() {
            match rename_redirect(path) {
                Ok(None) => {}
                Ok(Some(name)) => sink(GitWarning::RedirectRenamed { path: path.clone(), name }.into()),
                Err(error) => sink(GitWarning::RedirectRemains { path: path.clone(), cause: error.into() }.into()),
            }
        }
    }

    fn check_index(&self, repository: &Repository, sink: EventSink<'_>) {
        let Some(git_dir) = &repository.git_dir else { return };
        match gitlinks(&self.machine, &repository.tree, git_dir) {
            Ok(links) => {
                for link in links.into_iter().filter(|link| !repository.submodules.contains(link)) {
                    sink(GitWarning::RepositoryAdded(link).into());
                }
            }
            Err(error) => {
                sink(GitWarning::IndexUnreadable { git_dir: git_dir.clone(), cause: error.to_string() }.into())
            }
        }
    }
}

impl Sidecar for GitChecks {
    fn watched(&self) -> Vec<&AbsPath> {
        self.repositories.iter().flat_map(|(repository, _)| &repository.redirects).collect()
    }

    fn on_change(&mut self, sink: EventSink<'_>) -> Result<(), Errno> {
        self.rename_redirects(sink);
        Ok(())
    }

    fn finish(self: Box<Self>, _: Option<Ending>, sink: EventSink<'_>) {
        self.rename_redirects(sink);
        for (path, target) in &self.links {
            if std::fs::read_link(os_path(path)).ok().as_ref() != Some(target) {
                sink(GitWarning::LinkReplaced(path.clone()).into());
            }
        }
        for path in self.repositories.iter().flat_map(|(repository, _)| &repository.vacant) {
            warn_if_appeared(path, Warning::Git(GitWarning::PathAppeared(path.clone())), sink);
        }
        for (repository, before) in &self.repositories {
            if stamp(repository) != *before {
                self.check_index(repository, sink);
            }
        }
    }
}

/// The new name, if there was anything to rename.
fn rename_redirect(path: &AbsPath) -> Result<Option<String>, Errno> {
    let parent = match open_parent(path) {
        Err(Errno::NOENT | Errno::NOTDIR) => return Ok(None),
        other => other?,
    };
    let mut unlocked = false;
    let mut suffix = String::new();
    loop {
        let name = format!("commondir.sbxc-refused{suffix}");
        let renamed = rustix::fs::statat(&parent, path.name(), AtFlags::SYMLINK_NOFOLLOW)
            .and_then(|_| rustix::fs::renameat_with(&parent, path.name(), &parent, &name, RenameFlags::NOREPLACE));
        match renamed {
            Ok(()) => return Ok(Some(name)),
            Err(Errno::NOENT) => return Ok(None),
            // The command can take any name that it can guess.
            Err(Errno::EXIST) if suffix.is_empty() => {
                suffix = format!("-{:x}", std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), 0));
            }
            // It can also make the directory read-only.
            Err(Errno::ACCESS) if !unlocked => {
                let mode = Mode::from_raw_mode(rustix::fs::fstat(&parent)?.st_mode) | Mode::RWXU;
                rustix::fs::chmod(os_path(&path.join("..")), mode)?;
                unlocked = true;
            }
            Err(error) => return Err(error),
        }
    }
}
