//! Pairs the rules on paths of two outlines.

use std::collections::{BTreeMap, BTreeSet};

use super::outline::{Cap, Condition, Grant, GrantKind, Location, Opening, Outline};
use super::{Budget, Findings, Profile};
use crate::diff::Side;
use crate::eval::{Evaluator, Reading};
use crate::ir::Access;
use crate::path::AbsPath;

pub(super) fn gains(before: &Profile, after: &Profile, budget: &Budget, findings: &mut Findings) {
    let (old, new) = (&before.outline, &after.outline);
    let pairing = Pairing {
        before,
        after,
        budget,
        old_grants: index(old.grants.iter().map(|grant| (&grant.site.location, grant))),
        new_grants: index(new.grants.iter().map(|grant| (&grant.site.location, grant))),
        new_caps: index(new.caps.iter().map(|cap| (&cap.site.location, cap))),
        overrides: new.grants.iter().filter(|grant| grant.opening == Opening::Override).collect(),
    };
    pairing.new_grants(findings);
    pairing.lost_caps(findings);
    pairing.lost_scratch(findings);
    pairing.lost_refusals(findings);
    new_directories(old, new, findings);
}

type Index<'a, T> = BTreeMap<&'a Location, Vec<&'a T>>;

fn index<'a, T>(rules: impl Iterator<Item = (&'a Location, &'a T)>) -> Index<'a, T> {
    let mut index = Index::new();
    for (location, rule) in rules {
        index.entry(location).or_default().push(rule);
    }
    index
}

struct Pairing<'a> {
    before: &'a Profile,
    after: &'a Profile,
    budget: &'a Budget,
    old_grants: Index<'a, Grant>,
    new_grants: Index<'a, Grant>,
    new_caps: Index<'a, Cap>,
    /// Those of `after`.
    overrides: Vec<&'a Grant>,
}

/// Of some grants: whether there is any, and the condition of one that is not fixed.
struct GrantSummary {
    any: bool,
    open: Condition,
}

impl GrantSummary {
    fn of<'a>(grants: impl Iterator<Item = &'a Grant> + Clone) -> Self {
        Self {
            any: grants.clone().next().is_some(),
            open: grants.into_iter().find_map(|grant| grant.condition.clone()),
        }
    }

    /// When a rule may meet one of the grants in a way that the fixed parts do not show.
    fn meets(&self, rule: &Condition) -> Condition {
        if self.any { rule.clone().or_else(|| self.open.clone()) } else { None }
    }
}

impl<'a> Pairing<'a> {
    fn at<T>(&self, index: &Index<'a, T>, location: &Location) -> impl Iterator<Item = &'a T> {
        index.get(location).into_iter().flatten().copied().take_while(|_| self.budget.spend(1))
    }

    /// Whether `old`, at the same location, gives all that `new` does.
    fn gives(&self, old: &Grant, new: &Grant) -> bool {
        let kind = match (old.kind, new.kind) {
            (GrantKind::Live(had), GrantKind::Live(has)) => had >= has,
            (GrantKind::Git { access: had, worktrees: all }, GrantKind::Git { access: has, worktrees }) => {
                had >= has && all >= worktrees
            }
            (GrantKind::Expose { .. }, GrantKind::Expose { .. }) => true,
            // An exposure follows a symlink where a carve-out does not. The fixed parts show that.
            (GrantKind::Live(_), GrantKind::Expose { .. }) => new.condition.is_none(),
            (had, has) => had == has,
        };
        // A cap on the directory of a symlink can drop an override that leads through it.
        let stays = old.opening != Opening::Override || old.site.links.is_subset(&new.site.links);
        kind && stays && self.budget.spend(old.holes.len()) && old.holes.is_subset(&new.holes)
    }

    fn new_grants(&self, findings: &mut Findings) {
        // A scratch directory stops the grants above it, and none beneath it.
        let mut scratch = self.before.outline.grants.iter().filter(|grant| grant.kind == GrantKind::Scratch);
        let scratch = scratch.find(|grant| grant.condition.is_some());
        // Opening a cap also frees the fixed grants that it held.
        let mut openings = self.after.outline.grants.iter().filter(|grant| grant.opening != Opening::None);
        let opening = openings.find(|grant| matches!(grant.kind, GrantKind::Live(_)) && grant.condition.is_some());
        let fixed = Evaluator::new(&self.before.fixed, Reading::Written);
        for grant in &self.after.outline.grants {
            let (cause, was) = match (scratch, opening) {
                _ if grant.condition.is_some() => (grant, Side::new("no grant is known to cover it", None)),
                _ if matches!(grant.kind, GrantKind::Scratch | GrantKind::DefaultScratch) => continue,
                (Some(scratch), _) => (scratch, Side::new("a scratch directory may hide it", Some(&scratch.place))),
                (None, Some(opening)) if !is_covered(&fixed, grant) => (opening, Side::new("not granted", None)),
                (None, _) => continue,
            };
            let Some(condition) = &cause.condition else { continue };
            if !self.at(&self.old_grants, &grant.site.location).any(|old| self.gives(old, grant)) {
                let is = match grant.kind {
                    GrantKind::Git { .. } => "also the directories that its `.git` names",
                    GrantKind::Expose { .. } => "exposed as a copy",
                    kind @ (GrantKind::Live(_)
                    | GrantKind::Scratch
                    | GrantKind::DefaultScratch
                    | GrantKind::Device
                    | GrantKind::Socket) => kind.keyword(),
                };
                findings.add(grant.kind.keyword(), &grant.place, condition, was, Side::new(is, Some(&grant.place)));
            }
        }
    }

    fn lost_caps(&self, findings: &mut Findings) {
        let (old, grants) = (&self.before.outline, &self.after.outline.grants);
        let above = |limit, with_scratch| {
            let counts = move |kind: GrantKind| kind.on_host() > limit || (with_scratch && kind == GrantKind::Scratch);
            GrantSummary::of(grants.iter().filter(move |grant| counts(grant.kind)))
        };
        // A cap also holds in a scratch directory, but git obeys nothing that is written there.
        let (mut readers, mut writers) = (above(Access::None, true), above(Access::Read, true));
        let mut host_writers = above(Access::Read, false);
        // Whether an override through a symlink counts depends on every `deny`.
        if old.grants.iter().any(|grant| grant.opening == Opening::Override && !grant.site.links.is_empty()) {
            let open = old.caps.iter().filter(|cap| cap.limit == Access::None).find_map(|cap| cap.condition.clone());
            readers.open = readers.open.or(open.clone());
            writers.open = writers.open.or(open.clone());
            host_writers.open = host_writers.open.or(open);
        }
        for (id, cap) in old.caps.iter().enumerate() {
            let (reach, kind) = match (&cap.site.location, cap.limit) {
                (_, Access::None) => (&readers, "read"),
                (Location::Guards(_), _) => (&host_writers, "write"),
                _ => (&writers, "write"),
            };
            let above = cap.site.path().into_iter().flat_map(|path| path.ancestors().map(Location::Path));
            let locations: Vec<_> = std::iter::once(cap.site.location.clone()).chain(above).collect();
            let candidates = locations.iter().flat_map(|location| self.at(&self.new_caps, location));
            let twins: Vec<_> = candidates.filter(|new| self.is_as_tight(new, cap)).collect();
            let was = Side::new(describe(cap), Some(&cap.place));
            if let Some(twin) = twins.first()
                && (reach.any && cap.from_home && twins.iter().all(|twin| !twin.from_home))
            {
                let is = Side::new("does not start at `~`", Some(&twin.place));
                findings.add(kind, &cap.place, "when `--env` gives HOME", was.clone(), is);
            }
            let Some(condition) = reach.meets(&cap.condition) else { continue };
            let mut openings = twins.iter().map(|new| self.opening(new, cap, id));
            match openings.next() {
                None => findings.add(kind, &cap.place, &condition, was, Side::new("no cap is known to hold it", None)),
                Some(Some(grant)) if openings.all(|opening| opening.is_some()) => {
                    let condition = grant.condition.as_ref().unwrap_or(&condition);
                    let is = Side::new("may open that cap", Some(&grant.place));
                    findings.add(grant.kind.keyword(), &grant.place, condition, was, is);
                }
                Some(_) => {}
            }
        }
    }

    /// `new` stands at the location of `old`, or above it.
    fn is_as_tight(&self, new: &Cap, old: &Cap) -> bool {
        let pins =
            |link: &AbsPath| new.site.links.contains(link) || new.site.path().is_some_and(|root| link.is_beneath(root));
        new.limit <= old.limit
            && new.existing <= old.existing
            && new.sealed >= old.sealed
            && new.worktrees >= old.worktrees
            && old.site.links.iter().all(pins)
            && self.budget.spend(new.except.len())
            && new.except.is_subset(&old.except)
    }

    /// A grant that may open `new` where nothing opened `old`, which is the cap at position `id`.
    fn opening(&self, new: &Cap, old: &Cap, id: usize) -> Option<&'a Grant> {
        let carve_outs = self.after.outline.grants.get(new.carve_outs.clone()).unwrap_or_default();
        let overrides = self.overrides.iter().copied().filter(|grant| {
            let is_outside = grant.site.path().zip(new.site.path()).is_some_and(|(path, root)| !path.is_within(root));
            !is_outside && overrides_cap(self.after, grant, new)
        });
        // Running out of steps makes the whole comparison undecided.
        if !self.budget.spend(carve_outs.len() + self.overrides.len()) {
            return None;
        }
        carve_outs.iter().chain(overrides).filter(|grant| grant.kind.on_host() > old.limit).find(|grant| {
            let paths = grant.site.path().zip(old.site.path());
            if paths.is_some_and(|(path, root)| !path.is_within(root) && !root.is_within(path)) {
                return false;
            }
            // An override opens no cap beneath it, so its twin may fail where `new` is the higher cap.
            let reaches =
                new.site.location == old.site.location || paths.is_some_and(|(path, root)| path.is_within(root));
            let opened = |twin: &Grant| match twin.opening {
                Opening::None => false,
                Opening::Override => grant.opening == Opening::Override && overrides_cap(self.before, twin, old),
                Opening::CarveOut(cap) => cap == id,
            };
            let mut twins = self.at(&self.old_grants, &grant.site.location);
            !(reaches && twins.any(|twin| opened(twin) && self.gives(twin, grant)))
        })
    }

    fn lost_scratch(&self, findings: &mut Findings) {
        let is_tree = |grant: &&Grant| matches!(grant.kind, GrantKind::Live(_) | GrantKind::Git { .. });
        let trees = GrantSummary::of(self.after.outline.grants.iter().filter(is_tree));
        for old in self.before.outline.grants.iter().filter(|grant| grant.kind == GrantKind::Scratch) {
            if let Some(condition) = trees.meets(&old.condition)
                && !self.at(&self.new_grants, &old.site.location).any(|new| new.kind == GrantKind::Scratch)
            {
                let is = Side::new("a grant above it may show the host's files", None);
                findings.add("read", &old.place, &condition, Side::new("scratch", Some(&old.place)), is);
            }
        }
    }

    /// A run that had to have its copy may now start without it.
    fn lost_refusals(&self, findings: &mut Findings) {
        let demands = |grant: &Grant| {
            let GrantKind::Expose { refuses, required } = grant.kind else { return None };
            Some([refuses, required])
        };
        let cases = [("or refuse", "when the copy fails"), ("required", "when the file is absent")];
        for old in &self.before.outline.grants {
            let Some(had) = demands(old) else { continue };
            let twins = || self.at(&self.new_grants, &old.site.location).filter(|new| demands(new).is_some());
            let has = twins().filter_map(demands).fold([false; 2], |[a, b], [c, d]| [a || c, b || d]);
            let Some(new) = twins().next() else { continue };
            for (((was, condition), _), _) in cases.into_iter().zip(had).zip(has).filter(|((_, had), has)| had > has) {
                let is = Side::new("the command starts without it", Some(&new.place));
                findings.add("expose", &new.place, condition, Side::new(was, Some(&old.place)), is);
            }
        }
    }
}

/// Whether one fixed grant gives all that `grant` does, caps aside.
fn is_covered(fixed: &Evaluator<'_>, grant: &Grant) -> bool {
    let (GrantKind::Live(access), Some(path)) = (grant.kind, grant.site.path()) else { return false };
    let verdict = fixed.verdict(path);
    let cover = verdict.grant.and_then(|id| fixed.policy().grants.get(id));
    verdict.granted >= access
        && cover.is_some_and(|cover| cover.is_live() && cover.holes.is_empty() && !cover.is_override())
}

/// Whether an override stands in a file that may open the cap.
fn overrides_cap(profile: &Profile, grant: &Grant, cap: &Cap) -> bool {
    let (ours, theirs) = (grant.place.file(), cap.place.file());
    profile.fixed.uses(ours, theirs) || (ours == theirs && matches!(cap.site.location, Location::Guards(_)))
}

fn describe(cap: &Cap) -> &'static str {
    match (&cap.site.location, cap.limit) {
        (Location::Guards(_), _) => "`git write` protects what git obeys",
        (_, Access::None) => "denied",
        (_, Access::Read | Access::Write) => "protected",
    }
}

fn new_directories(old: &Outline, new: &Outline, findings: &mut Findings) {
    let [old, new] = [old, new].map(|outline| {
        let grants = outline.grants.iter().filter(|grant| grant.materialise);
        let caps = outline.caps.iter().filter(|cap| cap.materialise);
        let grants = grants.map(|grant| (&grant.site.location, &grant.condition, &grant.place));
        grants.chain(caps.map(|cap| (&cap.site.location, &cap.condition, &cap.place)))
    });
    let made: BTreeSet<_> = old.map(|(location, ..)| location).collect();
    for (location, condition, place) in new {
        if let (Some(condition), false) = (condition, made.contains(location)) {
            findings.add(
                "create",
                place,
                condition,
                Side::new("not created", None),
                Side::new("materialised", Some(place)),
            );
        }
    }
}
