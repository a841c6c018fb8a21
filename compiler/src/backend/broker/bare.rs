//! The broker's plan for a bare sandbox: one without namespaces, on the host's own files, network and processes.

use std::collections::BTreeSet;

use super::{BrokerPlan, Level, Restriction, restrictions, ways, writable_trees};
use crate::backend::seccomp::bare::Duties;
use crate::eval::{Backing, Evaluator};
use crate::ir::{Absence, Access, GrantKind, PathRule};
use crate::path::AbsPath;

#[derive(Clone, Debug)]
pub struct Bare {
    pub duties: Duties,
    /// The run's private directory. The stand-in of a path is the same path beneath it.
    pub directory: Option<AbsPath>,
    /// The directories that have a stand-in.
    pub replaced: BTreeSet<AbsPath>,
    /// The grants directly beneath those, where the stand-in has a symlink to the host's file.
    pub linked: BTreeSet<AbsPath>,
}

impl Bare {
    /// Where the command's file for a canonical path lies, if that is not the path itself.
    pub fn stand_in(&self, effective: &Evaluator<'_>, path: &AbsPath) -> Option<AbsPath> {
        let directory = self.directory.as_ref()?;
        let is_replaced = self.replaced.iter().any(|replaced| path.is_within(replaced))
            && !path.is_within(directory)
            && !self.linked.contains(path)
            && effective.view(path).backing == Backing::Scratch;
        is_replaced.then(|| directory.join(path.bytes()))
    }
}

impl BrokerPlan {
    /// `is_readable` says whether Landlock lets the command read a path.
    pub(in crate::backend) fn bare(
        effective: &Evaluator<'_>,
        duties: Duties,
        directory: Option<&AbsPath>,
        is_readable: impl Fn(&AbsPath) -> bool,
    ) -> Self {
        let grants = || effective.policy().grants.iter().enumerate().filter(|(_, grant)| grant.present);
        let is_private = |path: &AbsPath| effective.view(path).backing == Backing::Scratch;
        let scratch = grants().filter(|(_, it)| matches!(it.kind, GrantKind::Scratch) && is_private(&it.route.path));
        let scratch: Vec<_> = scratch.map(|(id, grant)| (&grant.route.path, Some(PathRule::Grant(id)))).collect();
        let replaced = scratch.iter().map(|(path, _)| (*path).clone()).collect();
        let paths = grants().map(|(_, grant)| &grant.route.path);
        let linked = paths.filter(|path| effective.shows(path) && path.parent().is_some_and(|up| is_private(&up)));

        let hides = restrictions(effective).any(|restriction| must_hide(effective, &restriction, &is_readable));
        let pinned = scratch.into_iter().chain(directory.map(|directory| (directory, None)));
        Self {
            level: if hides { Level::Opens } else { Level::Changes },
            ways: ways(effective, &writable_trees(effective), pinned),
            private: Vec::new(),
            bare: Some(Bare { duties, directory: directory.cloned(), replaced, linked: linked.cloned().collect() }),
        }
    }
}

/// Whether Landlock alone would let the command read what the rule hides.
fn must_hide(
    effective: &Evaluator<'_>,
    &Restriction { rule, route, left }: &Restriction<'_>,
    is_readable: impl Fn(&AbsPath) -> bool,
) -> bool {
    let policy = effective.policy();
    let is_exposed = |path: &AbsPath| is_readable(path) && effective.view(path).on_host_tree() == Access::None;
    let cap = match rule {
        PathRule::Cap(id) => policy.caps.get(id),
        PathRule::Grant(_) => None,
    };
    left == Access::None
        && match cap {
            // A Landlock rule stays with its file, which a program outside could move there.
            Some(cap) if cap.sealed => true,
            Some(cap) if cap.search.is_some() => cap.roots().iter().any(is_exposed),
            Some(cap) if cap.absence == Absence::Existing && !policy.exists(&route.path) => false,
            Some(_) | None => is_exposed(&route.path),
        }
}
