//! `core.worktree`, which every submodule has, and which says where a checkout writes.
//!
//! The command may set it to a directory that it can write itself. For the rest of the run no symlink can
//! make the same value lead elsewhere, and no move ever can.

use std::sync::Mutex;

use rustix::fs::OFlags;
use rustix::io::Errno;
use sbxc_compiler::backend::broker::Judge;
use sbxc_compiler::eval::View;
use sbxc_compiler::ir::Access;
use sbxc_compiler::limits::GIT_DIRECTORIES;
use sbxc_compiler::path::{AbsPath, components};

use super::parts::{is, is_within_dot_git};
use crate::broker::claims::Claims;
use crate::broker::files::{Files, list};
use crate::broker::outcome::{Reason, Stop};
use crate::sys::lock;

/// The directories of a `.git` that hold other git directories.
const NESTS: [&str; 2] = ["modules", "worktrees"];

/// Each git directory, with its work tree.
#[derive(Default)]
pub(in crate::broker) struct WorkTrees(Mutex<Vec<[AbsPath; 2]>>);

/// Whether a checkout there would write only what the command could.
fn is_fully_writable(judge: &Judge<'_>, tree: &AbsPath) -> bool {
    judge.policy().grants.iter().all(|grant| !grant.route.path.is_within(tree))
        && judge.view(tree, Access::Write) == View::WRITE
        && judge.way(tree).is_none()
        && !is_within_dot_git(tree)
}

fn has_no_symlink(files: &Files, path: &AbsPath) -> bool {
    matches!(files.open(path, OFlags::PATH), Ok(_) | Err(Errno::NOENT | Errno::NOTDIR))
}

fn rebased(path: &AbsPath, from: &AbsPath, to: &AbsPath) -> Option<AbsPath> {
    path.strip(from).map(|inner| to.join(inner))
}

/// The `.git` among whose submodules or worktrees `path` lies.
fn nested_in(path: &AbsPath) -> Option<AbsPath> {
    let nests = path.prefixes().map(AbsPath::new).filter(|prefix| NESTS.iter().any(|nest| is(prefix.name(), nest)));
    nests.filter_map(|nest| nest.parent()).find(|above| is(above.name(), ".git"))
}

fn depth(path: &AbsPath) -> usize {
    path.prefixes().count()
}

impl WorkTrees {
    /// Whether `configuration` may have this value. If so, the way there is held from now on.
    pub fn admit(
        &self,
        files: &Files,
        claims: &Claims,
        judge: &Judge<'_>,
        configuration: &AbsPath,
        value: &[u8],
    ) -> bool {
        let (Some(git_dir), Some(owner)) = (configuration.parent(), nested_in(configuration)) else { return false };
        let ups = components(value).take_while(|name| *name == b"..").count();
        let goes_straight =
            !value.starts_with(b"/") && ups > 0 && components(value).skip(ups).all(|name| name != b"..");
        // The value stays true wherever the superproject is moved. One that cannot be moved may have worktrees elsewhere.
        let stays_inside = ups <= depth(&git_dir) - depth(&owner) + 1 || judge.way(&owner).is_some();
        let tree = git_dir.join(value);
        // It is held first, and then the calls that began before must end, so that no symlink arrives after the look for one.
        goes_straight
            && stays_inside
            && is_fully_writable(judge, &tree)
            && self.hold([git_dir, tree.clone()])
            && claims.await_quiet(&tree)
            && has_no_symlink(files, &tree)
    }

    fn hold(&self, pair: [AbsPath; 2]) -> bool {
        let mut all = lock(&self.0);
        if !all.contains(&pair) && all.len() < GIT_DIRECTORIES {
            all.push(pair.clone());
        }
        all.contains(&pair)
    }

    pub fn lead_through(&self, path: &AbsPath) -> bool {
        lock(&self.0).iter().any(|[_, tree]| tree.is_within(path))
    }

    /// A nested git directory keeps its distance from its superproject, and no symlink is moved into the way to a work tree.
    pub fn admit_move(&self, files: &Files, judge: &Judge<'_>, from: &AbsPath, to: &AbsPath) -> Result<(), Stop> {
        let refuse = |git_dir: &AbsPath| Err(Stop::refused(git_dir, Reason::GitSetting("core.worktree".into())));
        let stays_nested = nested_in(from) == nested_in(to) && depth(from) == depth(to);
        let has_nest = || {
            let mut entries = list(files.open(from, OFlags::RDONLY | OFlags::DIRECTORY)?)?;
            entries.try_fold(false, |found, entry| {
                entry.map(|(name, _)| found || NESTS.iter().any(|nest| is(&name, nest)))
            })
        };
        if (nested_in(from).is_some() && !stays_nested)
            || (is(from.name(), ".git") && !is(to.name(), ".git") && has_nest()?)
        {
            return refuse(from);
        }
        for [git_dir, tree] in lock(&self.0).iter() {
            let stays_true = match (git_dir.is_within(from), rebased(tree, from, to)) {
                (true, Some(moved)) => is_fully_writable(judge, &moved),
                (true, None) => matches!(files.open(git_dir, OFlags::PATH), Err(Errno::NOENT)),
                (false, _) => rebased(tree, to, from).is_none_or(|incoming| has_no_symlink(files, &incoming)),
            };
            if !stays_true {
                return refuse(git_dir);
            }
        }
        Ok(())
    }

    pub fn moved(&self, from: &AbsPath, to: &AbsPath, is_exchange: bool) {
        for pair in lock(&self.0).iter_mut() {
            let along = |from, to| Some([rebased(&pair[0], from, to)?, rebased(&pair[1], from, to)?]);
            if let Some(moved) = along(from, to).or_else(|| along(to, from).filter(|_| is_exchange)) {
                *pair = moved;
            }
        }
    }
}
