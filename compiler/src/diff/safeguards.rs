//! Widenings that change the access of no path: what git adds or guards, pinned links,
//! journals, directories that a launch creates, and copies that a run may start without.

use std::collections::{BTreeMap, BTreeSet};

use super::{Change, Side, gain};
use crate::eval::{Evaluator, View};
use crate::ir::{Absence, CapOrigin, Link, OnFailure, Policy};
use crate::path::AbsPath;
use crate::source::Place;

pub(super) fn gains(before: &Evaluator<'_>, after: &Evaluator<'_>) -> Vec<Change> {
    let (old, new) = (before.policy(), after.policy());
    let mut changes = Vec::new();
    for repository in &new.repositories {
        let Some((access, place)) = &repository.worktrees else { continue };
        let earlier = old.repositories.iter().filter(|earlier| earlier.tree == repository.tree);
        if !earlier.filter_map(|earlier| earlier.worktrees.as_ref()).any(|(had, _)| had >= access) {
            let witness = format!("every worktree of {}", new.show(&repository.tree));
            changes.push(gain(
                access.keyword(),
                witness,
                Side::new("not granted", None),
                Side::new("with worktrees", Some(place)),
            ));
        }
    }
    let writer = |path: &AbsPath| {
        let (view, rule) = after.view_with_copies(path);
        (view == View::WRITE).then(|| Side::new("write", rule.and_then(|rule| new.place(rule))))
    };
    let guarded =
        |tree: &AbsPath| new.repositories.iter().any(|repository| repository.guarded && repository.tree == *tree);
    for repository in old.repositories.iter().filter(|repository| repository.guarded && !guarded(&repository.tree)) {
        let path = repository.tree.join(".git/commondir");
        changes.extend(
            writer(&path).map(|now| gain("write", new.show(&path), Side::new("guarded by `git write`", None), now)),
        );
    }
    let mut pinned: BTreeSet<_> = pinned_links(new).map(|(link, _)| &link.at).collect();
    for (link, place) in pinned_links(old).filter(|(link, _)| pinned.insert(&link.at)) {
        let was = Side::new("a symlink that stays in place", Some(place));
        changes.extend(writer(&link.at).map(|now| gain("write", new.show(&link.at), was, now)));
    }
    let made: BTreeSet<_> = materialised(old).map(|(path, _)| path).collect();
    for (path, place) in materialised(new).filter(|(path, _)| !made.contains(path) && before.view(path) != View::WRITE)
    {
        if new.nodes.get(path).is_some_and(|node| node.identity.is_none()) {
            changes.push(gain(
                "create",
                new.show(path),
                Side::new("not created", None),
                Side::new("materialised", Some(place)),
            ));
        }
    }
    let is_recorded = |path: &AbsPath| new.journals.iter().any(|journal| path.is_within(&journal.path));
    for journal in &old.journals {
        let granted = new.grants.iter().map(|grant| &grant.route.path).filter(|path| path.is_within(&journal.path));
        let lost = std::iter::once(&journal.path).chain(granted).find(|it| writer(it).is_some() && !is_recorded(it));
        let (was, is) = (Side::new("recorded", Some(&journal.place)), Side::new("changes cannot be undone", None));
        changes.extend(lost.map(|path| gain("journal", new.show(path), was, is)));
    }
    changes.extend(lost_refusals(old, new));
    changes
}

fn lost_refusals(old: &Policy, new: &Policy) -> Vec<Change> {
    let exposures = |policy: &Policy, wanted| {
        let chosen =
            policy.grants.iter().filter(|grant| grant.exposure().is_some_and(|copy| copy.on_failure == wanted));
        chosen.map(|grant| (grant.route.path.clone(), grant.place.clone())).collect::<BTreeMap<_, _>>()
    };
    let (refused, refuses) = (exposures(old, OnFailure::Refuse), exposures(new, OnFailure::Refuse));
    let lost = |(path, place): (AbsPath, Place)| {
        let was = Side::new("or refuse", Some(refused.get(&path)?));
        let is = Side::new("the command starts without it", Some(&place));
        (!refuses.contains_key(&path)).then(|| gain("expose", new.show(&path), was, is))
    };
    exposures(new, OnFailure::Warn).into_iter().filter_map(lost).collect()
}

fn pinned_links(policy: &Policy) -> impl Iterator<Item = (&Link, &Place)> {
    let caps = policy.caps.iter().filter(|cap| cap.origin != CapOrigin::Own).map(|cap| (&cap.route, &cap.place));
    let holes = policy.grants.iter().flat_map(|grant| grant.holes.iter().map(|hole| (hole, &grant.place)));
    caps.chain(holes).flat_map(|(route, place)| route.links.iter().map(move |link| (link, place)))
}

fn materialised(policy: &Policy) -> impl Iterator<Item = (&AbsPath, &Place)> {
    let caps =
        policy.caps.iter().filter(|cap| cap.absence == Absence::Materialise).map(|cap| (&cap.route.path, &cap.place));
    caps.chain(policy.grants.iter().filter(|grant| grant.materialise).map(|grant| (&grant.route.path, &grant.place)))
}
