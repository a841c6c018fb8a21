//! Whether caps and holes stay where they are: against the command, and as far as graded, the host.

use super::Mismatch;
use super::table::{Found, OnHost, Sight, Table};
use super::witness::stops;
use crate::eval::Evaluator;
use crate::host::FileKind;
use crate::ir::{Access, Route, Rule};
use crate::path::AbsPath;
use crate::target::grade::{Grade, Grades};

/// A cap or an `except` hole that takes something away.
pub(super) struct Hold<'a> {
    pub rule: Rule,
    pub route: &'a Route,
    /// What it covered at launch.
    pub roots: &'a [AbsPath],
    /// The most that it leaves.
    pub left: Access,
    pub is_glob: bool,
}

pub(super) fn all<'a>(effective: &'a Evaluator<'a>) -> impl Iterator<Item = Hold<'a>> {
    let policy = effective.policy();
    let caps = policy.caps.iter().enumerate().filter_map(|(id, cap)| {
        let is_glob = cap.search.is_some();
        let opened = if is_glob { Access::None } else { effective.verdict(&cap.route.path).limit };
        let left = cap.kind.limit().max(opened);
        (left < Access::Write).then_some(Hold {
            rule: Rule::Cap(id),
            route: &cap.route,
            roots: cap.roots(),
            left,
            is_glob,
        })
    });
    let grants = policy.grants.iter().enumerate().filter(|(_, grant)| grant.present);
    let holes = grants.flat_map(move |(id, grant)| {
        grant.holes.iter().filter_map(move |route| {
            let (left, roots) = (effective.view(&route.path).on_host(), std::slice::from_ref(&route.path));
            (left < grant.kind.access()).then_some(Hold { rule: Rule::Grant(id), route, roots, left, is_glob: false })
        })
    });
    caps.chain(holes)
}

pub(super) fn check(
    effective: &Evaluator<'_>,
    table: &Table<'_>,
    sights: &[Sight<'_>],
    grades: &Grades,
) -> Result<(), Mismatch> {
    let (policy, witnesses) = (effective.policy(), table.witnesses);
    let found = |id: Option<usize>| Some(sights.get(id?)?.found);
    let is_movable = |id: &usize| {
        // A nested namespace could shed a mount that another one covers.
        let pinned = sights.get(*id).is_some_and(|sight| sight.is_mount_point)
            || (table.is_busy(*id) && policy.process.nesting.is_none());
        !pinned
            && matches!(
                (found(witnesses.parent(*id)), found(Some(*id))),
                (Some(Found::Host(Access::Write)), Some(Found::Host(_)))
            )
    };
    for hold in all(effective) {
        let fault = |id, wanted: &str, found: &str| {
            let path = witnesses.path(id).unwrap_or(&hold.route.path);
            Mismatch::at(format!("`{path}`"), format!("{wanted} for `{}`", policy.describe(hold.rule)), found)
        };
        // Replacing a link to a secret reveals nothing in this run; any other is as good as a write.
        let owned_up = if hold.left == Access::None { Grade::Launch } else { Grade::Unenforced };
        let excused = grades.shortfall(hold.rule).is_some_and(|told| told.noticeable && told.grade >= owned_up);
        let way = stops(hold.route).map(|stop| witnesses.id(stop));
        let above = hold.roots.iter().map(|root| witnesses.parent(witnesses.id(root)?));
        for id in way.chain(above).flat_map(|id| witnesses.lineage(id)).filter(is_movable) {
            if !(excused && table.on_host(id) == OnHost::Is(FileKind::Symlink)) {
                return Err(fault(id, "pinned", "a name that can be moved"));
            }
        }
        if grades.of(hold.rule) < Grade::Launch {
            let links = hold.route.links.iter().map(|link| &link.at);
            let mut ids = links.chain([&hold.route.path]).filter_map(|path| witnesses.id(path));
            if let Some(id) = ids.find(|id| hold.is_glob || sights.get(*id).is_some_and(|at| at.beneath > hold.left)) {
                return Err(fault(id, "sealed", "a path that the host can replace"));
            }
        }
    }
    Ok(())
}
