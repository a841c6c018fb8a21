//! The policy's answers for the broker, about paths that may have appeared since the launch.

use std::collections::BTreeSet;

use super::{BrokerPlan, Way};
use crate::eval::{Backing, Evaluator, Reading, View};
use crate::ir::{Access, CapId, CapOrigin, PathRule, Policy, Search};
use crate::path::{AbsPath, components};

pub struct Judge<'a> {
    plan: &'a BrokerPlan,
    effective: Evaluator<'a>,
    /// The readings [`Reading::Launch`] and [`Reading::Written`], if an override names an absent path.
    others: Option<[Evaluator<'a>; 2]>,
    globs: Vec<(CapId, &'a Search)>,
}

/// The entries of a directory that a rule could single out, or that lead to one that it could.
pub enum Children {
    Named(BTreeSet<Vec<u8>>),
    Any,
}

impl<'a> Judge<'a> {
    pub fn new(policy: &'a Policy, plan: &'a BrokerPlan) -> Self {
        let globs = policy.caps.iter().enumerate().filter_map(|(id, cap)| Some((id, cap.search.as_deref()?))).collect();
        let opens_absent = policy.grants.iter().any(|grant| !grant.present && !grant.opens.is_empty());
        let others =
            opens_absent.then(|| [Reading::Launch, Reading::Written].map(|reading| Evaluator::new(policy, reading)));
        Self { plan, effective: Evaluator::new(policy, Reading::Effective), others, globs }
    }

    pub fn policy(&self) -> &'a Policy {
        self.effective.policy()
    }

    pub fn evaluator(&self) -> &Evaluator<'a> {
        &self.effective
    }

    /// The view of a path, for a call that needs `access`.
    ///
    /// An override of an absent path has no mount, but still opens a cap that has none either. So a
    /// login can be saved for the first time.
    pub fn view(&self, path: &AbsPath, access: Access) -> View {
        let view = self.effective.view(path);
        let is_short = view.access < access && matches!(view.backing, Backing::None | Backing::Host);
        let (Some([launch, written]), true) = (&self.others, is_short) else { return view };
        match launch.view(path).on_host_tree() {
            mounted if mounted > view.access => {
                View::new(Backing::Host, mounted.min(written.view(path).on_host_tree()).max(view.access))
            }
            _ => view,
        }
    }

    /// The cap or `except` that keeps the command from changing a path in a writable tree.
    pub fn restriction(&self, path: &AbsPath) -> Option<PathRule> {
        let verdict = self.effective.verdict(path);
        let is_write = |id: &usize| self.policy().grants.get(*id).is_some_and(|it| it.kind.access() == Access::Write);
        let hole = verdict.hole.filter(is_write).map(PathRule::Grant);
        verdict.cap.filter(|_| verdict.granted == Access::Write).map(PathRule::Cap).or(hole)
    }

    /// Whether only the cap that `git write` put on this very file keeps the command from changing it.
    pub fn is_capped_only_by_git(&self, file: &AbsPath) -> bool {
        let is_on_file = |id| {
            self.policy().caps.get(id).is_some_and(|cap: &crate::ir::Cap| {
                cap.origin == CapOrigin::Git && cap.route.path == *file && cap.route.links.is_empty()
            })
        };
        let keep = |rule| !matches!(rule, PathRule::Cap(id) if is_on_file(id));
        Evaluator::with_rules(self.policy(), Reading::Effective, keep).view(file) == View::WRITE
    }

    pub fn way(&self, path: &AbsPath) -> Option<Way> {
        self.plan.ways.get(path).copied()
    }

    /// What would be got round by a symlink at `path`, since the names beneath it would lead elsewhere.
    pub fn way_through(&self, path: &AbsPath) -> Option<Way> {
        let is_named = |search: &Search| search.pattern.names_directory(path) && search.excepted_from(path).is_none();
        let glob = || self.globs.iter().find(|(_, search)| is_named(search));
        self.way(path).or_else(|| glob().map(|(id, _)| Way { rule: Some(PathRule::Cap(*id)), is_pinned: false }))
    }

    pub fn children(&self, directory: &AbsPath) -> Children {
        let can_match = |search: &Search| {
            directory.is_within(&search.pattern.base)
                && search.pattern.enter(directory).is_some()
                && search.excepted_from(directory).is_none()
        };
        if self.globs.iter().any(|(_, search)| can_match(search)) {
            return Children::Any;
        }
        let beneath = self.plan.ways.range::<AbsPath, _>(directory..).map_while(|(way, _)| way.strip(directory));
        Children::Named(beneath.filter_map(|rest| components(rest).next()).map(Vec::from).collect())
    }
}
