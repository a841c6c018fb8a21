//! What a policy allows at a path.
//!
//! ```text
//! access(path) = min(the widest grant that covers it, the tightest cap that covers it)
//! ```
//!
//! Lowering, validation, expectations, `explain` and `diff` all ask here. A query costs one hash
//! look-up for each component of the path, and one match for each glob.

use std::sync::Arc;

use smallvec::SmallVec;

use super::index::Index;
use super::{Backing, Reading, Verdict, View};
use crate::ir::{
    Absence, Access, Cap, CapId, CapOrigin, Grant, GrantId, GrantKind, PathRule, Policy, is_always_present,
};
use crate::path::AbsPath;

pub struct Evaluator<'a> {
    policy: &'a Policy,
    index: Arc<Index>,
}

/// The rules that match on the way from the root to a path, shallowest first.
#[derive(Default)]
struct Matched<'a> {
    grants: SmallVec<[(GrantId, &'a Grant); 4]>,
    holed: Vec<(GrantId, &'a Grant)>,
    /// With the length of the prefix at which each stands.
    caps: SmallVec<[(CapId, &'a Cap, usize); 4]>,
    /// Grants from above the prefix of this length stop there.
    barrier: usize,
}

fn depth(grant: &Grant) -> usize {
    grant.route.path.bytes().len()
}

impl<'a> Evaluator<'a> {
    pub fn new(policy: &'a Policy, reading: Reading) -> Self {
        Self { policy, index: policy.indexes.get(reading, || Index::new(policy, reading, |_| true)) }
    }

    /// As if the policy had only the rules that `keep` accepts.
    pub fn with_rules(policy: &'a Policy, reading: Reading, keep: impl Fn(PathRule) -> bool) -> Self {
        Self { policy, index: Index::new(policy, reading, keep).into() }
    }

    #[must_use]
    pub fn without_globs(self) -> Self {
        Self { index: Index { globs: Vec::new(), ..self.index.copy_rules() }.into(), ..self }
    }

    #[must_use]
    pub fn without_holes(self) -> Self {
        let mut index = self.index.copy_rules();
        index.paths.values_mut().for_each(|rules| rules.holes.clear());
        Self { index: index.into(), ..self }
    }

    pub fn policy(&self) -> &'a Policy {
        self.policy
    }

    fn walk(&self, path: &AbsPath) -> Matched<'a> {
        let policy = self.policy;
        let mut matched = Matched::default();
        for prefix in path.prefixes() {
            // Devices never follow from `read "/"`.
            if prefix == b"/dev" {
                matched.barrier = prefix.len();
            }
            let Some(rules) = self.index.paths.get(prefix) else { continue };
            for (id, grant) in rules.grants.iter().filter_map(|id| Some((*id, policy.grants.get(*id)?))) {
                if matches!(grant.kind, GrantKind::Scratch) {
                    matched.barrier = prefix.len();
                }
                matched.grants.push((id, grant));
            }
            if !rules.holes.is_empty() {
                let holed = |id: &GrantId| rules.holes.binary_search(id).is_ok();
                matched.holed.extend(matched.grants.iter().filter(|(id, _)| holed(id)));
                matched.grants.retain(|(id, _)| !holed(id));
            }
            let cap = |id: &CapId| Some((*id, policy.caps.get(*id)?, prefix.len()));
            matched.caps.extend(rules.caps.iter().filter_map(cap));
        }
        matched.caps.extend(self.glob_hits(path));
        matched
    }

    /// Each glob that covers `path`, at its deepest match.
    fn glob_hits(&self, path: &AbsPath) -> impl Iterator<Item = (CapId, &'a Cap, usize)> {
        let globs = self.index.globs.iter().filter_map(|id| Some((*id, self.policy.caps.get(*id)?)));
        globs.filter_map(move |(id, cap)| Some((id, cap, cap.search.as_ref()?.deepest_hit(path)?)))
    }

    /// Every cap that covers `path`, whatever opens it.
    pub fn caps_over(&self, path: &AbsPath) -> Vec<(CapId, &'a Cap)> {
        self.walk(path).caps.into_iter().map(|(id, cap, _)| (id, cap)).collect()
    }

    pub fn view(&self, path: &AbsPath) -> View {
        self.verdict(path).view
    }

    pub fn verdict(&self, path: &AbsPath) -> Verdict {
        match self.index.paths.get(path) {
            Some(rules) => **rules.verdict.get_or_init(|| self.decide(path).into()),
            None => self.decide(path),
        }
    }

    fn decide(&self, path: &AbsPath) -> Verdict {
        let mut verdict = Verdict {
            view: View::SYSTEM,
            granted: Access::None,
            grant: None,
            limit: Access::Write,
            cap: None,
            hole: None,
            socket: None,
        };
        if is_always_present(self.policy.os, path) {
            return verdict;
        }
        let mut matched = self.walk(path);
        let is_live = Grant::is_live;
        let reaches = |(_, grant): &&(GrantId, &Grant)| is_live(grant) && depth(grant) >= matched.barrier;
        let widest = |grants: &[(GrantId, &Grant)]| {
            grants.iter().filter(reaches).map(|(id, g)| (g.kind.access(), depth(g), *id)).max()
        };
        if let Some((access, _, id)) = widest(&matched.grants) {
            (verdict.granted, verdict.grant) = (access, Some(id));
        }
        let hole = widest(&matched.holed);
        verdict.hole = hole.filter(|(access, ..)| *access > verdict.granted).map(|(.., id)| id);
        (verdict.limit, verdict.cap) = matched.limit(is_live, |_, _| true);
        verdict.view = View::new(Backing::Host, verdict.granted.min(verdict.limit));

        let is_socket = |grant: &Grant| matches!(grant.kind, GrantKind::Socket) && depth(grant) == path.bytes().len();
        if let Some((id, _)) = matched.grants.iter().rfind(|(_, grant)| is_socket(grant))
            && matched.limit(|grant| is_live(grant) || is_socket(grant), |_, _| true).0 == Access::Write
        {
            verdict.socket = Some(*id);
        }

        let open_host = verdict.view != View::HIDDEN;
        for &(id, grant) in matched.grants.iter().rev() {
            let here = depth(grant) == path.bytes().len();
            match grant.kind {
                GrantKind::Device if here && verdict.limit == Access::Write => {
                    return Verdict { view: View::DEVICE, grant: Some(id), ..verdict };
                }
                // An exposure opens caps for its copy alone, never for a live grant.
                GrantKind::Expose(_) if here && !open_host => {
                    let opener = |other: &Grant| is_live(other) || (other.route.path == *path && !is_socket(other));
                    if matched.limit(opener, |_, _| true).0 > Access::None {
                        return Verdict { view: View::COPY, grant: Some(id), ..verdict };
                    }
                }
                _ => {}
            }
        }
        if verdict.grant.is_some() || hole.is_some() {
            return verdict;
        }
        // A match inside a scratch directory does not count there, and must not hide one above it.
        if let Some(root) =
            path.bytes().get(..matched.barrier).filter(|root| !root.is_empty() && !self.index.globs.is_empty())
        {
            matched.caps.extend(self.glob_hits(&AbsPath::new(root)));
        }
        matched.scratch(is_live).map_or(verdict, |(id, view)| Verdict { view, grant: Some(id), ..verdict })
    }

    /// Each socket that the command may connect to, once, with the grant that says so.
    pub fn sockets(&self) -> impl Iterator<Item = (GrantId, &'a AbsPath)> {
        let grants = self.policy.grants.iter().enumerate().filter(|(_, grant)| matches!(grant.kind, GrantKind::Socket));
        grants.map(|(id, grant)| (id, &grant.route.path)).filter(|(id, path)| self.verdict(path).socket == Some(*id))
    }

    /// Whether a grant gives anything of the host's, so that the way to it must be open.
    pub fn shows(&self, path: &AbsPath) -> bool {
        let verdict = self.verdict(path);
        verdict.view.on_host() > Access::None || verdict.socket.is_some()
    }

    /// Like [`Self::view`], but a hidden file that an exposure copies under another name counts too.
    pub fn view_with_copies(&self, path: &AbsPath) -> (View, Option<PathRule>) {
        let verdict = self.verdict(path);
        let copied = |(_, grant): &(GrantId, &Grant)| {
            grant.exposure().is_some_and(|exposure| exposure.from.path == *path)
                && self.view(&grant.route.path) == View::COPY
        };
        match self.index.exposures.iter().filter_map(|id| Some((*id, self.policy.grants.get(*id)?))).find(copied) {
            Some((id, _)) if verdict.view.on_host() == Access::None => (View::COPY, Some(PathRule::Grant(id))),
            _ => (verdict.view, verdict.rule()),
        }
    }
}

impl Matched<'_> {
    /// The least that the caps chosen by `binds` leave, after the grants chosen by `opener`.
    fn limit(&self, opener: impl Fn(&Grant) -> bool, binds: impl Fn(&Cap, usize) -> bool) -> (Access, Option<CapId>) {
        let caps = self.caps.iter().filter(|(_, cap, at)| binds(cap, *at));
        let limits = caps.map(|&(id, cap, at)| {
            let opens = |grant: &&Grant| grant.opens.contains(&id) && depth(grant) >= at && opener(grant);
            let openings = self.grants.iter().map(|(_, grant)| *grant).filter(opens);
            (openings.map(|grant| grant.kind.access()).fold(cap.kind.limit(), Access::max), id)
        });
        match limits.min() {
            Some((limit, id)) if limit < Access::Write => (limit, Some(id)),
            _ => (Access::Write, None),
        }
    }

    /// The scratch directory that the path lies in, and what the caps leave of it.
    fn scratch(&self, opener: impl Fn(&Grant) -> bool) -> Option<(GrantId, View)> {
        let is_scratch = |grant: &Grant| matches!(grant.kind, GrantKind::Scratch);
        let (id, _) = self.grants.iter().find(|(_, g)| is_scratch(g) && depth(g) == self.barrier)?;
        // A scratch directory starts empty, so beneath it an `existing` cap has nothing to cover,
        // and the caps that sbxc derives speak of the host's files alone.
        let binds = |cap: &Cap, at| {
            at <= self.barrier
                || !cap.carve_outs.is_empty()
                || (cap.origin == CapOrigin::Written && cap.absence != Absence::Existing)
        };
        Some((*id, View::new(Backing::Scratch, self.limit(opener, binds).0)))
    }
}
