//! Whether a policy lets a command do something at a path, symlinks on the way included.

use sbxc_compiler::eval::{Evaluator, Reading, View};
use sbxc_compiler::ir::{Access, Grant, GrantKind, Policy, Rule};
use sbxc_compiler::path::{AbsPath, PathMap, components};
use sbxc_compiler::text::Bytes;

use super::fold::{Guide, Kind, Need};
use super::sighting::Operation;
use crate::host::{bytes, os_path};

/// An operation where its path really leads on the host.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Touch {
    pub need: Need,
    /// Each symlink on the way, with what remained of the path after it.
    pub links: Vec<(AbsPath, Bytes)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Cause {
    NotGranted,
    /// This grant gives too little.
    Short(Rule),
    /// This scratch directory stands in the place of the host's.
    Scratch(Rule),
    /// A cap or an `except` covers it.
    Closed(Rule),
}

pub(crate) struct Gate<'a> {
    /// What the sandbox holds.
    pub held: Evaluator<'a>,
    /// What the profile means, also of paths that were absent at launch.
    meant: Evaluator<'a>,
    /// What is there only as the way to something else.
    ways: PathMap<()>,
}

impl<'a> Gate<'a> {
    pub fn new(policy: &'a Policy) -> Self {
        let held = Evaluator::new(policy, Reading::Launch);
        let is_shown = |grant: &&Grant| {
            grant.present && (matches!(grant.kind, GrantKind::Scratch) || held.shows(&grant.route.path))
        };
        let ends = policy.grants.iter().filter(is_shown).flat_map(|Grant { route, .. }| {
            route.links.iter().map(|link| &link.at).chain(&route.detours).chain([&route.path])
        });
        let ways = ends.flat_map(AbsPath::prefixes).map(|way| (AbsPath::new(way), ())).collect();
        Self { held, meant: Evaluator::new(policy, Reading::Written), ways }
    }

    fn is_way(&self, path: &AbsPath) -> bool {
        self.ways.contains_key(path)
    }

    /// All that stands in the way of `touch`: nothing, if it is allowed.
    pub fn refusals(&self, touch: &Touch, guide: &Guide<'_>) -> Vec<(Need, Cause)> {
        let Touch { need, links } = touch;
        let at_end = self.refusal(need);
        let mut refusals = Vec::new();
        for (at, rest) in links {
            let view = self.held.view(at);
            if view == View::Copy && need.operation.access() == Access::Read {
                return refusals;
            } else if view.on_host() > Access::None || self.is_way(at) {
                continue;
            }
            let operation = if need.operation.access() == Access::Read { need.operation } else { Operation::Look };
            let cause = self.cause(at, Access::Read);
            if let Cause::Closed(_) = cause {
                return vec![(Need { operation, path: at.join(&**rest), kind: need.kind }, cause)];
            } else if let Some(Cause::Closed(_)) = at_end {
                break;
            } else if rest.is_empty() && need.kind == Kind::File {
                refusals.push((Need { operation, path: at.clone(), kind: Kind::File }, cause));
                continue;
            }
            // A grant through a link gives where it leads, so go on until that is narrow enough.
            let steps = components(rest).scan(at.clone(), |path, name| {
                *path = path.join(name);
                Some(path.clone())
            });
            let is_narrow = |path: &AbsPath| {
                let real = os_path(path).canonicalize().map(|real| AbsPath::new(&*bytes(real)));
                real.is_ok_and(|real| guide.is_narrow(&real))
            };
            let Some(path) = std::iter::once(at.clone()).chain(steps).find(is_narrow) else {
                return vec![(need.clone(), at_end.unwrap_or(cause))];
            };
            refusals.push((Need { operation, path, kind: Kind::Link }, cause));
            if need.operation.access() == Access::Read {
                return refusals;
            }
        }
        refusals.extend(at_end.map(|cause| (need.clone(), cause)));
        refusals
    }

    fn refusal(&self, need: &Need) -> Option<Cause> {
        let Need { operation, path, kind } = need;
        let (verdict, access) = (self.held.verdict(path), operation.access());
        let is_scratch = matches!(verdict.view, View::Scratch | View::FrozenScratch);
        let is_there = verdict.view.on_host() > Access::None || self.is_way(path);
        let is_allowed = match operation {
            _ if verdict.view == View::System => true,
            Operation::Connect => verdict.socket.is_some(),
            Operation::Look => is_there,
            Operation::List | Operation::Read | Operation::Execute => {
                verdict.view.on_host() > Access::None || (is_scratch && is_there)
            }
            Operation::MakeDirectory if self.is_way(path) || (*kind != Kind::Absent && is_there) => true,
            _ => {
                let is_writable = |path: AbsPath| self.held.view(&path).usable() == Access::Write;
                verdict.view.usable() == Access::Write
                    && (!need.changes_parent() || path.parent().is_some_and(is_writable))
            }
        };
        (!is_allowed).then(|| self.cause(path, access))
    }

    fn cause(&self, path: &AbsPath, access: Access) -> Cause {
        let (meant, held) = (self.meant.verdict(path), self.held.verdict(path));
        let cap = meant.cap.filter(|_| meant.limit < access).map(Rule::Cap);
        match (cap.or(meant.hole.map(Rule::Grant)), held.grant.map(Rule::Grant)) {
            (Some(rule), _) => Cause::Closed(rule),
            (None, Some(rule)) if matches!(held.view, View::Scratch | View::FrozenScratch) => Cause::Scratch(rule),
            (None, Some(rule)) => Cause::Short(rule),
            (None, None) => Cause::NotGranted,
        }
    }
}
