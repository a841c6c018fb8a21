//! A policy's rules on paths, by the path that each stands at.

use std::sync::{Arc, OnceLock};

use smallvec::SmallVec;

use super::Verdict;
use crate::ir::{Absence, CapId, Grant, GrantId, PathRule, Policy};
use crate::path::PathMap;

/// How to read the rules whose paths are absent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reading {
    /// Every rule counts: what the profile means on any day.
    Written,
    /// Grants on absent paths are skipped: what this run is allowed.
    Effective,
    /// Also, globs, holes and `existing` caps cover only what was there: what mounts can hold.
    Launch,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Rules {
    pub grants: SmallVec<[GrantId; 2]>,
    pub holes: SmallVec<[GrantId; 2]>,
    pub caps: SmallVec<[CapId; 2]>,
    /// Every pass asks about the paths that rules stand at, so each answer is kept.
    pub verdict: OnceLock<Box<Verdict>>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Index {
    pub paths: PathMap<Rules>,
    pub globs: Vec<CapId>,
    /// Those that follow a symlink.
    pub exposures: Vec<GrantId>,
}

impl Index {
    /// Of the rules that `keep` accepts.
    pub fn new(policy: &Policy, reading: Reading, keep: impl Fn(PathRule) -> bool) -> Self {
        let counts = |path| reading != Reading::Launch || policy.exists(path);
        let mut index = Self::default();
        if reading != Reading::Launch {
            index.paths.reserve(policy.grants.len() + policy.caps.len());
        }
        for (id, grant) in policy.grants.iter().enumerate().filter(|(id, _)| keep(PathRule::Grant(*id))) {
            if grant.present || reading == Reading::Written {
                index.paths.entry(grant.route.path.clone()).or_default().grants.push(id);
                for hole in grant.holes.iter().filter(|hole| counts(&hole.path)) {
                    index.paths.entry(hole.path.clone()).or_default().holes.push(id);
                }
            }
            if grant.present && copies_another_path(grant) {
                index.exposures.push(id);
            }
        }
        for (id, cap) in policy.caps.iter().enumerate().filter(|(id, _)| keep(PathRule::Cap(*id))) {
            if cap.search.is_some() && reading != Reading::Launch {
                index.globs.push(id);
                continue;
            }
            for root in cap.roots().iter().filter(|root| cap.absence != Absence::Existing || counts(root)) {
                index.paths.entry(root.clone()).or_default().caps.push(id);
            }
        }
        index
    }

    /// A copy without the answers, in which the rules may be changed.
    pub fn copy_rules(&self) -> Self {
        let mut copy = self.clone();
        for rules in copy.paths.values_mut() {
            rules.verdict.take();
        }
        copy
    }
}

fn copies_another_path(grant: &Grant) -> bool {
    grant.exposure().is_some_and(|copy| copy.from.path != grant.route.path)
}

/// The index for each reading, which all passes over a policy share once it can no longer change.
///
/// INVARIANT: only `verify` turns this on, for a policy that it owns and never lends out mutably. A clone can
/// be changed, so it starts with this off.
#[derive(Debug, Default)]
pub struct SharedIndexes(Option<[OnceLock<Arc<Index>>; 3]>);

impl Clone for SharedIndexes {
    fn clone(&self) -> Self {
        Self(None)
    }
}

impl SharedIndexes {
    pub(crate) fn on() -> Self {
        Self(Some(Default::default()))
    }

    pub(super) fn get(&self, reading: Reading, make: impl FnOnce() -> Index) -> Arc<Index> {
        match self.0.as_ref().and_then(|all| all.get(reading as usize)) {
            Some(shared) => Arc::clone(shared.get_or_init(|| make().into())),
            None => make().into(),
        }
    }
}
