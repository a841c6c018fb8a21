//! Paths that newly can be reached.
//!
//! Globs aside, the paths that either policy mentions split the file tree into classes, and each
//! such path, with one fresh child, stands for its class.

use std::collections::BTreeSet;

use super::{Change, Side, gain};
use crate::eval::{Backing, Evaluator, Reading, View};
use crate::glob::{Glob, Segment};
use crate::ir::{Absence, Access, Cap, CapOrigin, GrantKind, PathRule, Policy, Search};
use crate::path::AbsPath;

/// With the caps that `keep` accepts. Those on the profile's own files are left out: they differ between any two profiles.
fn evaluator(policy: &Policy, keep: impl Fn(&Cap) -> bool) -> Evaluator<'_> {
    Evaluator::with_rules(policy, Reading::Written, |rule| match rule {
        PathRule::Grant(_) => true,
        PathRule::Cap(id) => policy.caps.get(id).is_some_and(|cap| cap.origin != CapOrigin::Own && keep(cap)),
    })
}

/// The kind of change, if `after` lets the command do something that `before` does not.
fn gained_kind(before: View, after: View) -> Option<&'static str> {
    let (kind, covering): (_, &[Backing]) = match after.backing {
        Backing::None | Backing::System => return None,
        Backing::Host => (after.access.keyword(), &[Backing::Host]),
        Backing::Copy => ("read", &[Backing::Copy, Backing::Host]),
        Backing::Device => ("device", &[Backing::Device]),
        Backing::Scratch => ("scratch", &[Backing::Scratch, Backing::Host]),
    };
    let included = covering.contains(&before.backing) && before.access >= after.access;
    (!included).then_some(kind)
}

fn side(evaluator: &Evaluator<'_>, path: &AbsPath) -> Side {
    let (verdict, (view, rule)) = (evaluator.verdict(path), evaluator.view_with_copies(path));
    let word = match view.backing {
        Backing::None if verdict.limit == Access::None => "denied",
        Backing::None if verdict.hole.is_some() => "excepted",
        Backing::None => "not granted",
        Backing::Host if view.access < verdict.granted => "protected",
        Backing::Host => view.access.keyword(),
        Backing::Copy => "exposed as a copy",
        Backing::Device => "device",
        Backing::Scratch => "scratch",
        Backing::System => "always present",
    };
    Side::new(word, rule.and_then(|rule| evaluator.policy().place(rule)))
}

struct Comparison<'a> {
    before: Evaluator<'a>,
    after: Evaluator<'a>,
    /// `before`, with no grant but its scratch directories.
    private: Evaluator<'a>,
    points: BTreeSet<AbsPath>,
}

pub(super) fn gains(before: &Policy, after: &Policy) -> Vec<Change> {
    let mut points = BTreeSet::from([AbsPath::root(), AbsPath::new("/dev")]);
    for policy in [before, after] {
        for grant in &policy.grants {
            let path = &grant.route.path;
            points.extend(grant.holes.iter().map(|hole| hole.path.clone()).chain([path.clone()]));
            points.extend(grant.exposure().map(|exposure| exposure.from.path.clone()));
            match grant.kind {
                GrantKind::Read | GrantKind::Write | GrantKind::Scratch | GrantKind::Socket => {}
                // These hold for the one name only.
                GrantKind::Device | GrantKind::Expose(_) => drop(points.insert(path.join("…"))),
            }
        }
        points.extend(policy.caps.iter().map(|cap| cap.route.path.clone()));
    }
    let private = Evaluator::with_rules(before, Reading::Written, |rule| match rule {
        PathRule::Grant(id) => before.grants.get(id).is_some_and(|grant| matches!(grant.kind, GrantKind::Scratch)),
        PathRule::Cap(id) => before.caps.get(id).is_some_and(|cap| cap.origin != CapOrigin::Own),
    });
    let comparison =
        Comparison { before: evaluator(before, |_| true), after: evaluator(after, |_| true), private, points };
    let mut changes = comparison.at_points();
    changes.extend(before.caps.iter().filter_map(|cap| comparison.lost_glob(cap, cap.search.as_deref()?)));
    changes.extend(comparison.sockets().chain(comparison.uncapped_sockets()));
    changes.extend(comparison.weakened_caps());
    changes.extend(super::safeguards::gains(&comparison.before, &comparison.after));
    changes
}

impl Comparison<'_> {
    fn at(&self, path: &AbsPath) -> Option<Change> {
        let now = self.after.view_with_copies(path).0;
        let kind = gained_kind(self.before.view_with_copies(path).0, now)?;
        // A grant that is taken out of a scratch directory leaves private space, which is no gain.
        gained_kind(self.private.view(path), now)?;
        Some(gain(kind, self.after.policy().show(path), side(&self.before, path), side(&self.after, path)))
    }

    fn at_points(&self) -> Vec<Change> {
        let views = |path: &AbsPath| (self.before.view_with_copies(path).0, self.after.view_with_copies(path).0);
        // A change is reported where it starts, not again at each path beneath.
        let starts =
            |path: &AbsPath| path.parent().is_none_or(|up| views(&up) != views(path) || self.at(&up).is_none());
        self.points.iter().filter_map(|path| self.at(path).filter(|_| starts(path))).collect()
    }

    fn sockets(&self) -> impl Iterator<Item = Change> {
        let policy = self.after.policy();
        self.after.sockets().filter_map(move |(id, path)| {
            let old = self.before.verdict(path);
            let cap = old.cap.and_then(|id| self.before.policy().place(PathRule::Cap(id)));
            let was = Side::new(if cap.is_some() { "denied" } else { "not granted" }, cap);
            let is = Side::new("socket", policy.place(PathRule::Grant(id)));
            old.socket.is_none().then(|| gain("socket", policy.show(path), was, is))
        })
    }

    /// A cap in a directory of sockets stops one that is not there yet.
    fn uncapped_sockets(&self) -> impl Iterator<Item = Change> {
        let policy = self.after.policy();
        self.before.policy().caps.iter().filter_map(move |cap| {
            let path = &cap.route.path;
            let grant = self.after.verdict(&path.parent()?).socket?;
            let is_gone = !policy.exists(path) && policy.caps.iter().all(|kept| kept.route.path != *path);
            let (was, is) =
                (Side::new("denied", Some(&cap.place)), Side::new("socket", policy.place(PathRule::Grant(grant))));
            is_gone.then(|| gain("socket", policy.show(path), was, is))
        })
    }

    /// A glob of `before` that `after` is not known to hold.
    fn lost_glob(&self, cap: &Cap, search: &Search) -> Option<Change> {
        let policy = self.after.policy();
        let holds = |other: &Cap| {
            other.kind.limit() <= cap.kind.limit()
                && other.search.as_ref().is_some_and(|theirs| {
                    includes(&theirs.pattern, &search.pattern)
                        && theirs.except.iter().all(|except| search.except.contains(except))
                })
        };
        let base = &search.pattern.base;
        let inside = self.points.range::<AbsPath, _>(base..).take_while(|point| point.is_within(base));
        let open: Vec<_> = inside.filter(|point| self.after.view(point).on_host() > cap.kind.limit()).collect();
        let overridden =
            |point: &&AbsPath| policy.grants.iter().any(|grant| grant.is_override() && grant.route.path == **point);
        let held = policy.caps.iter().any(holds);
        // Where the pattern is held, only an override can have opened more than its own path.
        let candidates: Vec<_> = open.into_iter().filter(|point| !held || overridden(point)).collect();
        let excepted = policy.caps.iter().filter_map(|cap| cap.search.as_ref()).flat_map(|search| &search.except);
        let excepted_paths = if held { Vec::new() } else { excepted.map(|except| except.example("")).collect() };
        let mut patterns = candidates
            .iter()
            .copied()
            .chain(&excepted_paths)
            .flat_map(|point| search.pattern.beneath(point))
            .peekable();
        if candidates.is_empty() || patterns.peek().is_none() {
            return None;
        }
        let examples = patterns.flat_map(|pattern| ["", "x"].map(|deep| pattern.example(deep)));
        let mut witnesses = search.matches.iter().cloned().chain(examples).filter(|path| cap.covers(path));
        let undecided = || {
            let pattern = policy.show(base).trim_end_matches('/').to_owned() + &search.pattern.tail();
            let kind = if cap.kind.limit() == Access::None { "read" } else { "write" };
            let before = Side::new(format!("{} glob", cap.kind.keyword()), Some(&cap.place));
            Change { certain: false, ..gain(kind, pattern, before, Side::new("no cap is known to cover it", None)) }
        };
        witnesses.find_map(|path| self.at(&path)).or_else(|| (!held).then(undecided))
    }

    /// A cap that lost `sealed`, or became `existing`, holds in fewer cases.
    fn weakened_caps(&self) -> Vec<Change> {
        let (before, after) = (self.before.policy(), self.after.policy());
        let holds_when_absent = |cap: &Cap| cap.absence != Absence::Existing;
        let when_absent = [before, after].map(|policy| evaluator(policy, holds_when_absent).without_holes());
        // A scratch directory, like a mask, comes off when the host replaces it.
        let when_replaced = [before, after].map(|policy| {
            let holds = |rule| match rule {
                PathRule::Grant(id) => {
                    policy.grants.get(id).is_some_and(|grant| !matches!(grant.kind, GrantKind::Scratch))
                }
                PathRule::Cap(id) => policy.caps.get(id).is_some_and(|cap| cap.origin != CapOrigin::Own && cap.sealed),
            };
            Evaluator::with_rules(policy, Reading::Written, holds).without_holes()
        });
        let weakened = |cap: &Cap| {
            let path = cap.search.as_ref().map_or_else(|| cap.route.path.clone(), |search| search.pattern.example(""));
            let had = self.before.view(&path).on_host();
            // A cap that an override had already opened has nothing to lose.
            let lost = |[old, new]: &[Evaluator<'_>; 2]| new.view(&path).on_host() > had.max(old.view(&path).on_host());
            let (kind, was, is) = if cap.sealed && lost(&when_replaced) {
                (if had == Access::None { "read" } else { "write" }, "sealed", "open if the host replaces it")
            } else if holds_when_absent(cap) && lost(&when_absent) && when_absent[1].view(&path) == View::WRITE {
                ("write", "capped even when absent", "can be created when absent")
            } else {
                return None;
            };
            let now = Side { verdict: is.into(), ..side(&self.after, &path) };
            let is_reported = self.at(&path).is_some_and(|change| change.kind != "scratch");
            (!is_reported).then(|| gain(kind, after.show(&path), Side::new(was, Some(&cap.place)), now))
        };
        before.caps.iter().filter(|cap| cap.origin != CapOrigin::Own).filter_map(weakened).collect()
    }
}

/// Whether `outer` is known to match all that `inner` does.
fn includes(outer: &Glob, inner: &Glob) -> bool {
    match outer.segments.as_slice() {
        _ if outer == inner => true,
        [Segment::Deep, last] => inner.base.is_within(&outer.base) && inner.segments.last() == Some(last),
        _ => false,
    }
}
