//! The files that a repository's settings and hooks name, in repositories that the launch did not find.
//!
//! Each change looks for a `.git` above its path. One that the command made names nothing. For any other,
//! the compiler says what a launch would have protected.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};

use rustix::fs::{AtFlags, FileType, Stat};
use rustix::io::Errno;
use sbxc_compiler::ir::{GrantKind, Policy, Route};
use sbxc_compiler::path::AbsPath;
use sbxc_compiler::resolve::guarded_routes;

use super::{Git, parts, refuse};
use crate::broker::outcome::Stop;
use crate::host::{Machine, OS};
use crate::sys::lock;

/// How many repositories are remembered.
const REMEMBERED: usize = 1024;

/// The inodes and change times of a repository's `config` and `hooks`.
type Stamp = [Option<(u64, i64, u64)>; 2];
type Found = (Stamp, Arc<[Route]>);

pub(super) struct Named<'a> {
    writable: Vec<&'a AbsPath>,
    /// The work trees that have their caps.
    guarded: HashSet<&'a AbsPath>,
    overridden: Vec<&'a AbsPath>,
    machine: Machine,
    found: Mutex<HashMap<AbsPath, Found>>,
}

impl<'a> Named<'a> {
    pub fn new(policy: &'a Policy, overridden: Vec<&'a AbsPath>, machine: Machine) -> Self {
        let writes = policy.grants.iter().filter(|grant| matches!(grant.kind, GrantKind::Write));
        let baselines = policy.repositories.iter().filter_map(|repository| repository.baseline.as_deref());
        Self {
            writable: writes.map(|grant| &grant.route.path).collect(),
            guarded: baselines.flat_map(|baseline| baseline.guarded_trees()).collect(),
            overridden,
            machine,
            found: Mutex::default(),
        }
    }
}

impl Git<'_> {
    /// With `is_entry`, it also refuses what lies on the way to such a file.
    pub(super) fn check_is_unnamed(&self, path: &AbsPath, is_entry: bool) -> Result<(), Stop> {
        let Named { writable, guarded, overridden, .. } = &self.named;
        let covers = |route: &Route| {
            path.is_within(&route.path)
                || (is_entry && route.stops().chain([&route.path]).any(|stop| stop.is_within(path)))
        };
        let trees = path.ancestors().take_while(|above| writable.iter().any(|tree| above.is_within(tree)));
        for tree in trees.filter(|tree| !guarded.contains(tree)) {
            let is_repository =
                self.stat(&tree, ".git")?.is_some_and(|it| FileType::from_raw_mode(it.st_mode).is_dir());
            if is_repository && self.routes(tree)?.iter().any(covers) && !overridden.iter().any(|it| path.is_within(it))
            {
                return refuse(path);
            }
        }
        Ok(())
    }

    fn stat(&self, tree: &AbsPath, name: &str) -> Result<Option<Stat>, Errno> {
        let path = [b".", tree.bytes(), b"/", name.as_bytes()].concat();
        match rustix::fs::statat(&self.files.root, path, AtFlags::SYMLINK_NOFOLLOW) {
            Err(Errno::NOENT | Errno::NOTDIR) => Ok(None),
            found => found.map(Some),
        }
    }

    fn routes(&self, tree: AbsPath) -> Result<Arc<[Route]>, Stop> {
        let stamp = |name| Ok::<_, Errno>(self.stat(&tree, name)?.map(|it| (it.st_ino, it.st_ctime, it.st_ctime_nsec)));
        let now = [stamp(".git/config")?, stamp(".git/hooks")?];
        if let Some((_, routes)) = lock(&self.named.found).get(&tree).filter(|(then, _)| *then == now) {
            return Ok(Arc::clone(routes));
        }
        let mut routes = Vec::new();
        if self.check_is_plain(&tree.join(".git")).is_err() {
            routes = guarded_routes(&self.named.machine.refreshed(OS), &tree);
            // The rules for every repository let harmless changes to these through.
            routes.retain(|route| {
                !route.links.is_empty() || !parts::part(self.files, &route.path).is_ok_and(|it| it.is_some())
            });
        }
        let (routes, mut found) = (Arc::from(routes), lock(&self.named.found));
        if found.len() >= REMEMBERED {
            found.clear();
        }
        found.insert(tree, (now, Arc::clone(&routes)));
        Ok(routes)
    }
}
