//! The files that a repository's settings and hooks name, in repositories that the launch did not find.
//!
//! Each change looks for a `.git` above its path, and the compiler says what a launch would have protected.
//! A linked worktree is left out, since git has to check those very files out when it adds one.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};

use rustix::fs::{AtFlags, FileType, OFlags};
use rustix::io::Errno;
use sbxc_compiler::ir::{GrantKind, Policy, Route};
use sbxc_compiler::path::AbsPath;
use sbxc_compiler::resolve::{git_directory_of, named_files};

use super::parts::{self, COMMONDIR};
use super::{Git, refuse};
use crate::broker::outcome::Stop;
use crate::host::{Machine, OS};
use crate::sys::lock;

/// How many repositories are remembered.
const REMEMBERED: usize = 1024;

/// The inode of a file, and its change time unless it is a `.git` directory.
type Stamp = (u64, Option<(i64, i64)>);

struct Found {
    git_dir: AbsPath,
    stamps: [Option<Stamp>; 5],
    routes: Vec<Route>,
}

pub(super) struct Named<'a> {
    writable: Vec<&'a AbsPath>,
    /// The work trees that have their caps.
    guarded: HashSet<&'a AbsPath>,
    overridden: Vec<&'a AbsPath>,
    machine: Machine,
    /// The last directory with no such repository at or above it, and the moment at which that was so.
    clear: Mutex<Option<(AbsPath, (u64, u64))>>,
    found: Mutex<HashMap<AbsPath, Arc<Found>>>,
}

impl<'a> Named<'a> {
    pub fn new(policy: &'a Policy, overridden: Vec<&'a AbsPath>, machine: Machine) -> Self {
        let writes = policy.grants.iter().chain(&policy.asks).filter(|grant| matches!(grant.kind, GrantKind::Write));
        let baselines = policy.repositories.iter().filter_map(|repository| repository.baseline.as_deref());
        Self {
            writable: writes.map(|grant| &grant.route.path).collect(),
            guarded: baselines.flat_map(|baseline| baseline.guarded_trees()).collect(),
            overridden,
            machine,
            clear: Mutex::default(),
            found: Mutex::default(),
        }
    }
}

impl Git<'_> {
    /// Refuses a file that a repository's settings or hooks name. With `is_entry`, also what lies on the way to one.
    pub(super) fn refuse_if_named(&self, path: &AbsPath, is_entry: bool) -> Result<(), Stop> {
        let Named { writable, guarded, overridden, clear, .. } = &self.named;
        let mut here = path.parent().map(|directory| (directory, self.claims.moment()));
        if *lock(clear) == here && path.name() != b".git" {
            return Ok(());
        }
        let covers = |route: &Route| {
            let mut way = route.stops().chain([&route.path]);
            path.is_within(&route.path) || (is_entry && way.any(|stop| stop.is_within(path)))
        };
        let trees = path.ancestors().take_while(|above| writable.iter().any(|tree| above.is_within(tree)));
        for tree in trees.filter(|tree| !guarded.contains(tree)) {
            let pointer = tree.join(".git");
            let stamp = self.stamp(&pointer)?;
            if stamp.is_none() && *path != pointer {
                continue;
            }
            here = None;
            let found = match self.look_into(tree, stamp) {
                // The rules for every repository hold these, and one of them may be what needs mending.
                Err(_) if self.part(path)?.is_some() => continue,
                found => found?,
            };
            let is_named = if *path == pointer { self.is_pinned(&found) } else { found.routes.iter().any(covers) };
            if is_named && !overridden.iter().any(|opened| path.is_within(opened)) {
                return refuse(path);
            }
        }
        *lock(clear) = here;
        Ok(())
    }

    /// Whether the `.git` must stay as it is, or stay absent. The command could change what it names while it was away.
    fn is_pinned(&self, Found { git_dir, routes, .. }: &Found) -> bool {
        routes.iter().any(|route| self.stamp(&route.path) != Ok(None))
            || (!routes.is_empty() && self.stamp(git_dir) != Ok(None) && self.check_is_plain(git_dir).is_err())
    }

    /// Whether the repository of a configuration would name other files if it had another work tree.
    pub(super) fn names_files_in_work_tree(&self, configuration: &AbsPath) -> bool {
        let (git_dir, tree) = (configuration.join(".."), configuration.join("../../any work tree"));
        named_files(&self.named.machine.refreshed(OS), &tree, &git_dir)
            .is_none_or(|routes| routes.iter().any(|route| route.path.is_within(&tree)))
    }

    fn stamp(&self, path: &AbsPath) -> Result<Option<Stamp>, Errno> {
        match rustix::fs::statat(&self.files.root, [b".", path.bytes()].concat(), AtFlags::SYMLINK_NOFOLLOW) {
            Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => Ok(None),
            // Every git command changes the times of a `.git` directory.
            Ok(it) if FileType::from_raw_mode(it.st_mode).is_dir() && path.name() == b".git" => {
                Ok(Some((it.st_ino, None)))
            }
            found => found.map(|it| Some((it.st_ino, Some((it.st_ctime, it.st_ctime_nsec as _))))),
        }
    }

    fn look_into(&self, tree: AbsPath, pointer: Option<Stamp>) -> Result<Arc<Found>, Errno> {
        let stamps = |git_dir: &AbsPath| {
            let [common, config, worktree, hooks] =
                [COMMONDIR, "config", "config.worktree", "hooks"].map(|name| self.stamp(&git_dir.join(name)));
            Ok::<_, Errno>([common?, config?, worktree?, hooks?, pointer])
        };
        let known = lock(&self.named.found).get(&tree).cloned();
        if let Some(known) = known.filter(|known| stamps(&known.git_dir) == Ok(known.stamps)) {
            return Ok(known);
        }
        let machine = self.named.machine.refreshed(OS);
        let git_dir = git_directory_of(&machine, &tree).ok_or(Errno::ACCESS)?;
        let stamps = stamps(&git_dir)?;
        let is_stray = pointer.is_some() && self.files.open(&git_dir, OFlags::PATH | OFlags::DIRECTORY).is_err();
        let mut routes = match stamps {
            [None, ..] if !is_stray => named_files(&machine, &tree, &git_dir).ok_or(Errno::ACCESS)?,
            _ => Vec::new(),
        };
        // Nothing else is found from here, and the rules for every repository let harmless changes to its parts through.
        routes.retain(|route| {
            let is_part = || parts::part(self.files, &route.path).is_ok_and(|part| part.is_some());
            route.stops().chain([&route.path]).any(|stop| stop.is_within(&tree))
                && !(route.links.is_empty() && is_part())
        });
        let (found, mut all) = (Arc::new(Found { git_dir, stamps, routes }), lock(&self.named.found));
        if all.len() >= REMEMBERED {
            all.clear();
        }
        all.insert(tree, Arc::clone(&found));
        Ok(found)
    }
}
