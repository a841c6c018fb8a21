//! Paths that newly can be reached.
//!
//! Globs aside, the paths that either policy mentions split the file tree into classes, and each
//! such path, with one fresh child, stands for its class.

use std::collections::BTreeSet;

use super::{Change, Side, gain};
use crate::eval::{Evaluator, Reading, View};
use crate::glob::{Glob, Segment};
use crate::ir::{Absence, Access, Cap, CapOrigin, GrantKind, Policy, Rule, Search};
use crate::path::AbsPath;

/// Each policy protects its own files, which says nothing about what it means.
fn evaluator(policy: &Policy, keep: impl Fn(&Cap) -> bool) -> Evaluator<'_> {
    Evaluator::with_rules(policy, Reading::Written, |rule| match rule {
        Rule::Grant(_) => true,
        Rule::Cap(id) => policy.caps.get(id).is_some_and(|cap| cap.origin != CapOrigin::Own && keep(cap)),
    })
}

/// What `after` lets the command do that `before` does not.
fn excess(before: View, after: View) -> Option<&'static str> {
    let (kind, included) = match after {
        View::Hidden | View::System => return None,
        View::Copy => ("read", matches!(before, View::Copy | View::Read | View::Write)),
        View::Read => ("read", matches!(before, View::Read | View::Write)),
        View::Write => ("write", before == View::Write),
        View::Device => ("device", before == View::Device),
        View::Scratch => ("scratch", matches!(before, View::Scratch | View::Write)),
        View::FrozenScratch => {
            ("scratch", matches!(before, View::FrozenScratch | View::Scratch | View::Read | View::Write))
        }
    };
    (!included).then_some(kind)
}

fn side(evaluator: &Evaluator<'_>, path: &AbsPath) -> Side {
    let (verdict, (view, rule)) = (evaluator.verdict(path), evaluator.reach(path));
    let word = match view {
        View::Hidden if verdict.limit == Access::None => "denied",
        View::Hidden if verdict.hole.is_some() => "excepted",
        View::Hidden => "not granted",
        View::Read if verdict.granted == Access::Write => "protected",
        View::Read => "read",
        View::Write => "write",
        View::Copy => "exposed as a copy",
        View::Device => "device",
        View::Scratch | View::FrozenScratch => "scratch",
        View::System => "always present",
    };
    Side::new(word, rule.and_then(|rule| evaluator.policy().place(rule)))
}

struct Comparison<'a> {
    before: Evaluator<'a>,
    after: Evaluator<'a>,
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
    let comparison = Comparison { before: evaluator(before, |_| true), after: evaluator(after, |_| true), points };
    let mut changes = comparison.at_points();
    changes.extend(before.caps.iter().filter_map(|cap| comparison.lost_glob(cap, cap.search.as_deref()?)));
    changes.extend(comparison.sockets().chain(comparison.uncapped_sockets()));
    changes.extend(comparison.weakened_caps());
    changes.extend(super::safeguards::gains(&comparison.before, &comparison.after));
    changes
}

impl Comparison<'_> {
    fn at(&self, path: &AbsPath) -> Option<Change> {
        let kind = excess(self.before.reach(path).0, self.after.reach(path).0)?;
        Some(gain(kind, self.after.policy().show(path), side(&self.before, path), side(&self.after, path)))
    }

    fn at_points(&self) -> Vec<Change> {
        let views = |path: &AbsPath| (self.before.reach(path).0, self.after.reach(path).0);
        // A change is reported where it starts, not again at each path beneath.
        let starts = |path: &&AbsPath| path.parent().is_none_or(|parent| views(&parent) != views(path));
        self.points.iter().filter(starts).filter_map(|path| self.at(path)).collect()
    }

    fn sockets(&self) -> impl Iterator<Item = Change> {
        let policy = self.after.policy();
        self.after.sockets().filter_map(move |(id, path)| {
            let old = self.before.verdict(path);
            let cap = old.cap.and_then(|id| self.before.policy().place(Rule::Cap(id)));
            let was = Side::new(if cap.is_some() { "denied" } else { "not granted" }, cap);
            let is = Side::new("socket", policy.place(Rule::Grant(id)));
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
                (Side::new("denied", Some(&cap.place)), Side::new("socket", policy.place(Rule::Grant(grant))));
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
        let suspects: Vec<_> = open.into_iter().filter(|point| !held || overridden(point)).collect();
        let excepted = policy.caps.iter().filter_map(|cap| cap.search.as_ref()).flat_map(|search| &search.except);
        let hideouts: Vec<_> = excepted.map(|except| except.example("")).filter(|_| !held).collect();
        let mut patterns =
            suspects.iter().copied().chain(&hideouts).flat_map(|point| search.pattern.beneath(point)).peekable();
        if suspects.is_empty() || patterns.peek().is_none() {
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
        let firm = |cap: &Cap| cap.absence != Absence::Existing;
        let when_absent = [before, after].map(|policy| evaluator(policy, firm).without_holes());
        let when_replaced = [before, after].map(|policy| evaluator(policy, |cap| cap.sealed).without_holes());
        let weakened = |cap: &Cap| {
            let path = cap.search.as_ref().map_or_else(|| cap.route.path.clone(), |search| search.pattern.example(""));
            let had = self.before.view(&path).on_host();
            // A cap that an override had already opened has nothing to lose.
            let lost = |[old, new]: &[Evaluator<'_>; 2]| new.view(&path).on_host() > had.max(old.view(&path).on_host());
            let (kind, was, is) = if cap.sealed && lost(&when_replaced) {
                (if had == Access::None { "read" } else { "write" }, "sealed", "open if the host replaces it")
            } else if firm(cap) && lost(&when_absent) && when_absent[1].view(&path) == View::Write {
                ("write", "capped even when absent", "can be created when absent")
            } else {
                return None;
            };
            let now = Side { verdict: is.into(), ..side(&self.after, &path) };
            self.at(&path).is_none().then(|| gain(kind, after.show(&path), Side::new(was, Some(&cap.place)), now))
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
