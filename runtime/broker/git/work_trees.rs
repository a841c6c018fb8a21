//! `core.worktree`, which every submodule has, and which says where a checkout writes.
//!
//! The command may set it to a directory that it can write itself. For the rest of the run, neither a
//! symlink nor a move can then make the same value lead elsewhere.

use std::sync::Mutex;

use rustix::fs::OFlags;
use rustix::io::Errno;
use sbxc_compiler::backend::broker::Judge;
use sbxc_compiler::eval::View;
use sbxc_compiler::ir::Access;
use sbxc_compiler::limits::GIT_DIRECTORIES;
use sbxc_compiler::path::{AbsPath, components};

use crate::broker::claims::{Claims, lock};
use crate::broker::files::Files;
use crate::broker::outcome::{Reason, Stop};

/// Each git directory, with its work tree.
#[derive(Default)]
pub(in crate::broker) struct WorkTrees(Mutex<Vec<[AbsPath; 2]>>);

/// Whether a checkout there would write only what the command could.
fn is_open(judge: &Judge<'_>, tree: &AbsPath) -> bool {
    let is_whole = judge.policy().grants.iter().all(|grant| !grant.route.path.is_within(tree));
    is_whole
        && judge.view(tree, Access::Write) == View::WRITE
        && judge.way(tree).is_none()
        && components(tree.bytes()).all(|name| name != b".git")
}

fn has_no_symlink(files: &Files, path: &AbsPath) -> bool {
    matches!(files.open(path, OFlags::PATH), Ok(_) | Err(Errno::NOENT | Errno::NOTDIR))
}

fn rebased(path: &AbsPath, from: &AbsPath, to: &AbsPath) -> Option<AbsPath> {
    path.strip(from).map(|inner| to.join(inner))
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
        let Some(git_dir) = configuration.parent() else { return false };
        let goes_straight = !value.starts_with(b"/")
            && !value.starts_with(b"~")
            && components(value).skip_while(|name| *name == b"..").all(|name| name != b"..");
        let tree = git_dir.join(value);
        let is_sound = goes_straight
            && components(git_dir.bytes()).any(|name| name == b"modules")
            && !tree.is_within(&git_dir)
            && is_open(judge, &tree);
        // First, and then the calls that began before it must end, so that no symlink arrives after the look for one.
        is_sound && self.hold([git_dir, tree.clone()]) && claims.await_quiet(&tree) && has_no_symlink(files, &tree)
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

    /// A git directory moves only together with its work tree, and no symlink is moved into the way to one.
    pub fn admit_move(&self, files: &Files, judge: &Judge<'_>, from: &AbsPath, to: &AbsPath) -> Result<(), Stop> {
        for [git_dir, tree] in lock(&self.0).iter() {
            let stays_true = match (git_dir.is_within(from), rebased(tree, from, to)) {
                (true, Some(moved)) => is_open(judge, &moved),
                (true, None) => matches!(files.open(git_dir, OFlags::PATH), Err(Errno::NOENT)),
                (false, _) => rebased(tree, to, from).is_none_or(|incoming| has_no_symlink(files, &incoming)),
            };
            if !stays_true {
                return Err(Stop::refused(&git_dir.join("config"), Reason::GitSetting("core.worktree".into())));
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
