//! What a run may have left behind that no cap could prevent.

use std::os::unix::fs::MetadataExt as _;
use std::path::PathBuf;

use rustix::fs::{AtFlags, Mode, RenameFlags};
use rustix::io::Errno;
use sbxc_compiler::ir::{Policy, Repository};
use sbxc_compiler::path::AbsPath;
use sbxc_compiler::resolve::gitlinks;

use super::event::{Listener, warning};
use super::prepare::{is_placeholder, open_parent};
use crate::host::{Machine, cause, os_path};

pub(crate) struct Aftermath {
    machine: Machine,
    /// Paths that were absent, each with what to say if it is not any more.
    vacant: Vec<(AbsPath, String)>,
    repositories: Vec<(Repository, Option<Stamp>)>,
    /// Each `.git` that is a symlink, with where it led.
    links: Vec<(AbsPath, PathBuf)>,
}

type Stamp = (u64, i64, i64);

fn stamp(repository: &Repository) -> Option<Stamp> {
    let index = std::fs::symlink_metadata(os_path(&repository.git_dir.as_ref()?.join("index"))).ok()?;
    Some((index.ino(), index.ctime(), index.ctime_nsec()))
}

impl Aftermath {
    pub fn new(policy: &Policy, machine: Machine, vacant_caps: &[(AbsPath, sbxc_compiler::ir::Rule)]) -> Self {
        let guarded = || policy.repositories.iter().filter(|repository| repository.guarded);
        let caps = vacant_caps.iter().map(|(path, rule)| {
            let place = policy.place(*rule).map(|place| format!(" ({place})")).unwrap_or_default();
            (
                path.clone(),
                format!("`{path}` appeared during the run, so `{}`{place} did not cover it", policy.describe(*rule)),
            )
        });
        let repositories = guarded().flat_map(|repository| &repository.vacant).map(|path| {
            (path.clone(), format!("`{path}` appeared during the run; it belongs to a repository whose hooks and config were not protected, so check them before you run git there"))
        });
        let vacant = caps.chain(repositories).collect();
        let link = |pointer: AbsPath| std::fs::read_link(os_path(&pointer)).ok().map(|target| (pointer, target));
        let links = guarded().filter_map(|repository| link(repository.tree.join(".git"))).collect();
        Self {
            machine,
            vacant,
            links,
            repositories: guarded().map(|repository| (repository.clone(), stamp(repository))).collect(),
        }
    }

    pub fn redirects(&self) -> impl Iterator<Item = &AbsPath> {
        self.repositories.iter().flat_map(|(repository, _)| &repository.redirects)
    }

    /// Git obeys a `commondir` in a main git directory but never makes one there, and a placeholder
    /// would break it. So one that appears is renamed.
    pub fn set_redirects_aside(&self, listener: Listener<'_>) {
        for path in self.redirects() {
            let text = match set_aside(path) {
                Ok(None) => continue,
                Ok(Some(name)) => format!("was renamed to `{name}`"),
                Err(error) => format!("cannot be renamed ({}); remove it before you run git there", cause(error)),
            };
            listener(warning(format!("`{path}` would redirect git to another configuration, and {text}")));
        }
    }

    pub fn report(&self, listener: Listener<'_>) {
        self.set_redirects_aside(listener);
        for (path, target) in &self.links {
            if std::fs::read_link(os_path(path)).ok().as_ref() != Some(target) {
                listener(warning(format!(
                    "the symlink `{path}` was replaced during the run; check it before you run git there"
                )));
            }
        }
        for (path, text) in &self.vacant {
            // Another run's placeholder is not the path appearing.
            if std::fs::symlink_metadata(os_path(path)).is_ok_and(|found| !is_placeholder(&found)) {
                listener(warning(text.clone()));
            }
        }
        for (repository, _) in self.repositories.iter().filter(|(repository, before)| stamp(repository) != *before) {
            let Some(git_dir) = &repository.git_dir else { continue };
            match gitlinks(&self.machine, &repository.tree, git_dir) {
                Ok(links) => links.iter().filter(|link| !repository.submodules.contains(link)).for_each(|link| {
                    listener(warning(format!(
                        "the index gained the repository `{link}`; git obeys its hooks and config, which were not protected, so check them before you run git here"
                    )));
                }),
                Err(error) => listener(warning(format!("cannot check the index in `{git_dir}` for new repositories: {error}"))),
            }
        }
    }
}

/// The new name, if there was anything to rename.
fn set_aside(path: &AbsPath) -> Result<Option<String>, Errno> {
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
