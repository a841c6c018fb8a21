//! Whether a policy lets a command do something at a path, symlinks on the way included.

use sbxc_compiler::backend::broker::{BrokerPlan, Judge, Level};
use sbxc_compiler::eval::{Backing, Evaluator, Reading, View};
use sbxc_compiler::ir::{Access, Grant, GrantKind, PathRule, Policy};
use sbxc_compiler::path::{AbsPath, PathMap, components};
use sbxc_compiler::text::Bytes;

use super::advisor::{Advisor, Need, PathKind};
use crate::host::{bytes, os_path};
use crate::notify::Operation;

/// An operation where its path really leads on the host.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct PathUse {
    pub need: Need,
    /// Each symlink on the way, with what remained of the path after it.
    pub links: Vec<(AbsPath, Bytes)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum RefusalCause {
    NotGranted,
    /// This grant gives too little.
    Insufficient(PathRule),
    /// This scratch directory stands in the place of the host's.
    Scratch(PathRule),
    /// A cap or an `except` covers it.
    Closed(PathRule),
}

pub(crate) struct AccessCheck<'a> {
    /// What the sandbox holds.
    pub enforced: Evaluator<'a>,
    /// What the profile means, also of paths that were absent at launch.
    written: Evaluator<'a>,
    /// Directories that are in the sandbox only because a grant lies beneath them.
    ancestors: PathMap<()>,
    /// It also holds the caps that no mount does.
    broker: Option<(Level, Judge<'a>)>,
}

impl<'a> AccessCheck<'a> {
    pub fn new(policy: &'a Policy) -> Self {
        Self::under(policy, None)
    }

    /// For a run that has this broker.
    pub fn under(policy: &'a Policy, broker: Option<&'a BrokerPlan>) -> Self {
        let enforced = Evaluator::new(policy, Reading::Launch);
        let is_shown = |grant: &&Grant| {
            grant.present && (matches!(grant.kind, GrantKind::Scratch) || enforced.shows(&grant.route.path))
        };
        let ends = policy.grants.iter().filter(is_shown).flat_map(|Grant { route, .. }| {
            route.links.iter().map(|link| &link.at).chain(&route.detours).chain([&route.path])
        });
        let ancestors = ends.flat_map(AbsPath::prefixes).map(|way| (AbsPath::new(way), ())).collect();
        Self {
            enforced,
            written: Evaluator::new(policy, Reading::Written),
            ancestors,
            broker: broker.map(|plan| (plan.level, Judge::new(policy, plan))),
        }
    }

    fn is_ancestor(&self, path: &AbsPath) -> bool {
        self.ancestors.contains_key(path)
    }

    /// All that stands in the way of `path_use`: nothing, if it is allowed.
    pub fn refusals(&self, path_use: &PathUse, advisor: &Advisor<'_>) -> Vec<(Need, RefusalCause)> {
        let PathUse { need, links } = path_use;
        let at_end = self.refusal(need);
        let mut refusals = Vec::new();
        for (at, rest) in links {
            let view = self.enforced.view(at);
            if view == View::COPY && need.operation.access() == Access::Read {
                return refusals;
            } else if view.on_host() > Access::None || self.is_ancestor(at) {
                continue;
            }
            let operation = if need.operation.access() == Access::Read { need.operation } else { Operation::Stat };
            let cause = self.cause(at, Access::Read);
            if let RefusalCause::Closed(_) = cause {
                return vec![(Need { operation, path: at.join(&**rest), kind: need.kind }, cause)];
            } else if let Some(RefusalCause::Closed(_)) = at_end {
                break;
            } else if rest.is_empty() && need.kind == PathKind::File {
                refusals.push((Need { operation, path: at.clone(), kind: PathKind::File }, cause));
                continue;
            }
            // A grant through a link gives where it leads, so go on until that is narrow enough.
            let steps = components(rest).scan(at.clone(), |path, name| {
                *path = path.join(name);
                Some(path.clone())
            });
            let is_narrow = |path: &AbsPath| {
                let real = os_path(path).canonicalize().map(|real| AbsPath::new(&*bytes(real)));
                real.is_ok_and(|real| advisor.is_narrow(&real))
            };
            let Some(path) = std::iter::once(at.clone()).chain(steps).find(is_narrow) else {
                return vec![(need.clone(), at_end.unwrap_or(cause))];
            };
            refusals.push((Need { operation, path, kind: PathKind::Link }, cause));
            if need.operation.access() == Access::Read {
                return refusals;
            }
        }
        refusals.extend(at_end.map(|cause| (need.clone(), cause)));
        refusals
    }

    fn refusal(&self, need: &Need) -> Option<RefusalCause> {
        let Need { operation, path, kind } = need;
        let (verdict, access) = (self.enforced.verdict(path), operation.access());
        let is_scratch = verdict.view.backing == Backing::Scratch;
        let is_there = verdict.view.on_host() > Access::None || self.is_ancestor(path);
        let is_allowed = match operation {
            _ if verdict.view == View::SYSTEM => true,
            Operation::Connect => verdict.socket.is_some(),
            Operation::Stat => is_there,
            Operation::List | Operation::Read | Operation::Execute => {
                verdict.view.on_host() > Access::None || (is_scratch && is_there)
            }
            Operation::MakeDirectory if self.is_ancestor(path) || (*kind != PathKind::Absent && is_there) => true,
            _ => {
                let is_writable = |path: AbsPath| self.enforced.view(&path).access == Access::Write;
                verdict.view.access == Access::Write
                    && (!need.changes_parent() || path.parent().is_some_and(is_writable))
            }
        };
        if let Some((level, judge)) = &self.broker
            && verdict.view.backing == Backing::Host
        {
            // The broker says so itself if it refuses git's change to its configuration.
            let is_saved = *operation == Operation::Create
                && path.name().starts_with(b"config")
                && judge.is_capped_only_by_git(path);
            let is_judged = match operation {
                Operation::Stat | Operation::Execute | Operation::TestWrite | Operation::Connect => false,
                Operation::MakeDirectory if *kind != PathKind::Absent => false,
                Operation::List | Operation::Read => *level == Level::Opens,
                _ => true,
            };
            if is_saved {
                return None;
            } else if is_judged && judge.view(path, access).access < access {
                return Some(self.cause(path, access));
            }
        }
        (!is_allowed).then(|| self.cause(path, access))
    }

    fn cause(&self, path: &AbsPath, access: Access) -> RefusalCause {
        let (written, enforced) = (self.written.verdict(path), self.enforced.verdict(path));
        let cap = written.cap_below(access).map(PathRule::Cap);
        match (cap.or(written.hole.map(PathRule::Grant)), enforced.grant.map(PathRule::Grant)) {
            (Some(rule), _) => RefusalCause::Closed(rule),
            (None, Some(rule)) if enforced.view.backing == Backing::Scratch => RefusalCause::Scratch(rule),
            (None, Some(rule)) => RefusalCause::Insufficient(rule),
            (None, None) => RefusalCause::NotGranted,
        }
    }
}
