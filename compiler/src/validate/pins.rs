//! Whether caps and holes stay where they are: against the command, and as far as graded, the host.

use super::Mismatch;
use super::table::{CreateTarget, Found, Lookup, OnHost, Table};
use super::witness::stops;
use crate::backend::broker::{BrokerPlan, Level};
use crate::backend::grade::{Grade, Grades};
use crate::eval::Evaluator;
use crate::host::FileKind;
use crate::ir::{Access, PathRule, Route};
use crate::path::AbsPath;

/// A cap or an `except` hole that takes something away.
pub(super) struct Restriction<'a> {
    pub rule: PathRule,
    pub route: &'a Route,
    /// What it covered at launch.
    pub roots: &'a [AbsPath],
    /// The most that it leaves.
    pub left: Access,
    pub is_glob: bool,
}

pub(super) fn all<'a>(effective: &'a Evaluator<'a>) -> impl Iterator<Item = Restriction<'a>> {
    let policy = effective.policy();
    let caps = policy.caps.iter().enumerate().filter_map(|(id, cap)| {
        let is_glob = cap.search.is_some();
        let opened = if is_glob { Access::None } else { effective.verdict(&cap.route.path).limit };
        let left = cap.kind.limit().max(opened);
        (left < Access::Write).then_some(Restriction {
            rule: PathRule::Cap(id),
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
            (left < grant.kind.access()).then_some(Restriction {
                rule: PathRule::Grant(id),
                route,
                roots,
                left,
                is_glob: false,
            })
        })
    });
    caps.chain(holes)
}

pub(super) fn check(
    effective: &Evaluator<'_>,
    table: &Table<'_>,
    lookups: &[Lookup<'_>],
    grades: &Grades,
    broker: Option<&BrokerPlan>,
) -> Result<(), Mismatch> {
    let (policy, witnesses) = (effective.policy(), table.witnesses);
    let found = |id: Option<usize>| Some(lookups.get(id?)?.found);
    let is_movable = |id: &usize| {
        // A nested namespace could shed a mount that another one covers.
        let pinned = lookups.get(*id).is_some_and(|lookup| lookup.is_mount_point)
            || (table.is_busy(*id) && policy.process.nesting.is_none());
        !pinned
            && matches!(
                (found(witnesses.parent(*id)), found(Some(*id))),
                (Some(Found::Host(Access::Write)), Some(Found::Host(_)))
            )
    };
    for restriction in all(effective) {
        let mismatch = |id, wanted: &str, found: &str| {
            let path = witnesses.path(id).unwrap_or(&restriction.route.path);
            Mismatch::at(format!("`{path}`"), format!("{wanted} for `{}`", policy.describe(restriction.rule)), found)
        };
        // Replacing a link to a secret reveals nothing in this run; any other is as good as a write.
        let least_grade = if restriction.left == Access::None { Grade::Launch } else { Grade::Unenforced };
        let excused =
            grades.shortfall(restriction.rule).is_some_and(|told| told.noticeable && told.grade >= least_grade);
        let way = stops(restriction.route).map(|stop| witnesses.id(stop));
        let above = restriction.roots.iter().map(|root| witnesses.parent(witnesses.id(root)?));
        if let Some(broker) = broker {
            // It judges the matches of a glob as they come, so their ways need not be listed.
            let ends = stops(restriction.route).map(|stop| (stop, true)).chain([(&restriction.route.path, false)]);
            for (end, must_stay) in ends {
                let is_open = |id: &usize| {
                    let parent = witnesses.parent(*id);
                    let is_mounted_file = |id: usize| {
                        lookups.get(id).is_some_and(|lookup| lookup.is_mount_point)
                            && matches!(table.on_host(id), OnHost::Is(kind) if kind != FileKind::Directory)
                    };
                    matches!(found(parent), Some(Found::Host(Access::Write) | Found::Absent(CreateTarget::Host)))
                        && !parent.is_some_and(is_mounted_file)
                };
                let is_held =
                    |path| broker.ways.get(path).is_some_and(|way| way.is_pinned || !must_stay || path != end);
                let mut open = witnesses.lineage(witnesses.id(end)).filter(is_open);
                if let Some(id) = open.find(|id| !witnesses.path(*id).is_some_and(is_held)) {
                    return Err(mismatch(id, "pinned", "a name that the broker does not watch"));
                }
            }
        } else {
            for id in way.chain(above).flat_map(|id| witnesses.lineage(id)).filter(is_movable) {
                if !(excused && table.on_host(id) == OnHost::Is(FileKind::Symlink)) {
                    return Err(mismatch(id, "pinned", "a name that can be moved"));
                }
            }
        }
        if grades.of(restriction.rule) < Grade::Launch {
            let links = restriction.route.links.iter().map(|link| &link.at);
            let is_live = broker.is_some_and(|it| restriction.left == Access::Read || it.level == Level::Opens);
            let end = Some(&restriction.route.path).filter(|_| !is_live);
            let mut ids = links.chain(end).filter_map(|path| witnesses.id(path));
            let is_search = restriction.is_glob && !is_live;
            if let Some(id) =
                ids.find(|id| is_search || lookups.get(*id).is_some_and(|at| at.beneath > restriction.left))
            {
                return Err(mismatch(id, "sealed", "a path that the host can replace"));
            }
        }
    }
    Ok(())
}
