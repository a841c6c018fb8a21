//! The broker's plan for a bare sandbox: one without namespaces, on the host's own files, network and processes.

use std::collections::BTreeSet;

use super::{BrokerPlan, Level, Restriction, restrictions, ways, writable_trees};
use crate::backend::seccomp::bare::Duties;
use crate::eval::{Backing, Evaluator, View};
use crate::host::Host;
use crate::ir::{Absence, Access, GrantKind, PathRule};
use crate::path::AbsPath;

#[derive(Clone, Debug)]
pub struct Bare {
    pub duties: Duties,
    /// The run's private directory. The stand-in of a path is the same path beneath it.
    pub directory: Option<AbsPath>,
    /// The directories that have a stand-in.
    pub replaced: BTreeSet<AbsPath>,
    /// The absent directories above those, which the command could not make. Their stand-ins only lead there.
    pub absent_ancestors: BTreeSet<AbsPath>,
    /// The grants directly beneath those, and the symlinks there that a grant leads through, where the stand-in has a symlink to the host's file.
    pub linked: BTreeSet<AbsPath>,
}

impl Bare {
    /// Where the command's file for a canonical path lies, if that is not the path itself.
    pub fn stand_in(&self, effective: &Evaluator<'_>, path: &AbsPath) -> Option<AbsPath> {
        let directory = self.directory.as_ref()?;
        let is_replaced =
            (self.hides(effective, path) && !path.is_within(directory)) || self.absent_ancestors.contains(path);
        is_replaced.then(|| directory.join(path.bytes()))
    }

    /// Whether a scratch directory hides what the host has at a canonical path.
    pub fn hides(&self, effective: &Evaluator<'_>, path: &AbsPath) -> bool {
        self.replaced.iter().any(|replaced| path.is_within(replaced))
            && !self.linked.contains(path)
            && effective.view(path).backing == Backing::Scratch
    }
}

impl BrokerPlan {
    /// `is_readable` says whether Landlock lets the command read a path.
    pub(in crate::backend) fn bare(
        effective: &Evaluator<'_>,
        host: &dyn Host,
        duties: Duties,
        directory: Option<&AbsPath>,
        is_readable: impl Fn(&AbsPath) -> bool,
    ) -> Self {
        let grants = || effective.policy().grants.iter().enumerate().filter(|(_, grant)| grant.present);
        let is_private = |path: &AbsPath| effective.view(path).backing == Backing::Scratch;
        let scratch = grants().filter(|(_, it)| matches!(it.kind, GrantKind::Scratch) && is_private(&it.route.path));
        let scratch: Vec<_> = scratch.map(|(id, grant)| (&grant.route.path, Some(PathRule::Grant(id)))).collect();
        let replaced: BTreeSet<_> = scratch.iter().map(|(path, _)| (*path).clone()).collect();
        let is_missing = |path: &AbsPath| {
            matches!(host.stat(path), Ok(None))
                && !is_private(path)
                && effective.view(path) != View::WRITE
                && !grants().any(|(_, grant)| grant.materialise && grant.route.path.is_within(path))
        };
        let absent_ancestors = replaced.iter().flat_map(AbsPath::ancestors).filter(is_missing).collect();
        let routes = grants()
            .map(|(_, grant)| &grant.route)
            .filter(|route| effective.shows(&route.path) || effective.view(&route.path) != View::HIDDEN);
        let paths = routes.flat_map(|route| {
            route.links.iter().map(|link| &link.at).chain(Some(&route.path).filter(|path| effective.shows(path)))
        });
        let linked = paths.filter(|path| path.parent().is_some_and(|up| is_private(&up)));
        let linked = linked.cloned().collect();

        let hides = restrictions(effective).any(|restriction| must_hide(effective, &restriction, &is_readable));
        let pinned = scratch.into_iter().chain(directory.map(|directory| (directory, None)));
        Self {
            level: if hides { Level::Opens } else { Level::Changes },
            ways: ways(effective, &writable_trees(effective), pinned),
            private: Vec::new(),
            bare: Some(Bare { duties, directory: directory.cloned(), replaced, absent_ancestors, linked }),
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
