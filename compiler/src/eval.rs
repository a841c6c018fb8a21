//! The one evaluator: what a policy allows at a path.
//!
//! ```text
//! access(path) = min(the widest grant that covers it, the tightest cap that covers it)
//! ```
//!
//! Lowering, validation, expectations, `explain` and `diff` all ask here. A query costs one hash
//! look-up for each component of the path, and one match for each glob.

use serde::Serialize;
use smallvec::SmallVec;

use crate::ir::{Absence, Access, Cap, CapId, CapOrigin, Grant, GrantId, GrantKind, Policy, Rule, is_always_present};
use crate::path::{AbsPath, PathMap};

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

/// What the command finds at a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum View {
    Hidden,
    Read,
    Write,
    /// A read-only copy of the host's file.
    Copy,
    Device,
    /// A private directory in place of the host's.
    Scratch,
    /// The same, under a `protect`.
    FrozenScratch,
    /// The sandbox's own `/dev` or `/proc`.
    System,
}

impl View {
    /// What the command can do at the path.
    pub fn usable(self) -> Access {
        match self {
            Self::Hidden => Access::None,
            Self::Read | Self::Copy | Self::FrozenScratch => Access::Read,
            Self::Write | Self::Device | Self::Scratch | Self::System => Access::Write,
        }
    }

    /// What the command can do to the host's file at the path.
    pub fn on_host(self) -> Access {
        match self {
            Self::Hidden | Self::Scratch | Self::FrozenScratch | Self::System => Access::None,
            Self::Read | Self::Copy | Self::Write | Self::Device => self.usable(),
        }
    }

    fn live(access: Access) -> Self {
        match access {
            Access::None => Self::Hidden,
            Access::Read => Self::Read,
            Access::Write => Self::Write,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Verdict {
    pub view: View,
    /// What the grants alone give on the host.
    pub granted: Access,
    /// The grant that decides: the deepest of the widest.
    pub grant: Option<GrantId>,
    /// What the caps alone leave of the host's file, also where a scratch directory hides it.
    pub limit: Access,
    /// The tightest cap, if it leaves less than `write`.
    pub cap: Option<CapId>,
    /// A wider grant that would cover the path but for its `except`.
    pub hole: Option<GrantId>,
    /// The grant that lets the command connect to a socket here, whatever the view of the file.
    pub socket: Option<GrantId>,
}

impl Verdict {
    /// The rule that a reader would point at: the cap if it takes anything away, else the grant.
    pub fn rule(&self) -> Option<Rule> {
        let bites = matches!(self.view, View::Hidden | View::FrozenScratch)
            || (self.view == View::Read && self.limit < self.granted);
        self.cap.filter(|_| bites).map(Rule::Cap).or(self.hole.or(self.grant).map(Rule::Grant))
    }
}

#[derive(Default)]
struct Rules {
    grants: SmallVec<[GrantId; 1]>,
    holes: SmallVec<[GrantId; 1]>,
    caps: SmallVec<[CapId; 1]>,
}

pub struct Evaluator<'a> {
    policy: &'a Policy,
    index: PathMap<Rules>,
    globs: Vec<(CapId, &'a Cap)>,
    /// Those that follow a symlink.
    exposures: Vec<(GrantId, &'a Grant)>,
}

/// The rules met on the way from the root to a path, shallowest first.
#[derive(Default)]
struct Met<'a> {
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
        Self::with_rules(policy, reading, |_| true)
    }

    /// As if the policy had only the rules that `keep` accepts.
    pub fn with_rules(policy: &'a Policy, reading: Reading, keep: impl Fn(Rule) -> bool) -> Self {
        let counts = |path| reading != Reading::Launch || policy.exists(path);
        let mut index = PathMap::<Rules>::default();
        index.reserve(policy.grants.len() + policy.caps.len());
        let mut globs = Vec::new();
        for (id, grant) in policy.grants.iter().enumerate() {
            if keep(Rule::Grant(id)) && (grant.present || reading == Reading::Written) {
                index.entry(grant.route.path.clone()).or_default().grants.push(id);
                for hole in grant.holes.iter().filter(|hole| counts(&hole.path)) {
                    index.entry(hole.path.clone()).or_default().holes.push(id);
                }
            }
        }
        for (id, cap) in policy.caps.iter().enumerate().filter(|(id, _)| keep(Rule::Cap(*id))) {
            if cap.search.is_some() && reading != Reading::Launch {
                globs.push((id, cap));
                continue;
            }
            for root in cap.roots() {
                if cap.absence != Absence::Existing || counts(root) {
                    index.entry(root.clone()).or_default().caps.push(id);
                }
            }
        }
        let follows = |(id, grant): &(GrantId, &Grant)| {
            grant.present
                && keep(Rule::Grant(*id))
                && grant.exposure().is_some_and(|copy| copy.from.path != grant.route.path)
        };
        Self { policy, index, globs, exposures: policy.grants.iter().enumerate().filter(follows).collect() }
    }

    #[must_use]
    pub fn without_globs(self) -> Self {
        Self { globs: Vec::new(), ..self }
    }

    #[must_use]
    pub fn without_holes(mut self) -> Self {
        self.index.values_mut().for_each(|rules| rules.holes.clear());
        self
    }

    pub fn policy(&self) -> &'a Policy {
        self.policy
    }

    fn walk(&self, path: &AbsPath) -> Met<'a> {
        let policy = self.policy;
        let mut met = Met::default();
        for prefix in path.prefixes() {
            // Devices never follow from `read "/"`.
            if prefix == b"/dev" {
                met.barrier = prefix.len();
            }
            let Some(rules) = self.index.get(prefix) else { continue };
            for (id, grant) in rules.grants.iter().filter_map(|id| Some((*id, policy.grants.get(*id)?))) {
                if matches!(grant.kind, GrantKind::Scratch) {
                    met.barrier = prefix.len();
                }
                met.grants.push((id, grant));
            }
            if !rules.holes.is_empty() {
                let holed = |id: &GrantId| rules.holes.binary_search(id).is_ok();
                met.holed.extend(met.grants.iter().filter(|(id, _)| holed(id)));
                met.grants.retain(|(id, _)| !holed(id));
            }
            let cap = |id: &CapId| Some((*id, policy.caps.get(*id)?, prefix.len()));
            met.caps.extend(rules.caps.iter().filter_map(cap));
        }
        met.caps.extend(
            self.globs.iter().filter_map(|&(id, cap)| Some((id, cap, cap.search.as_ref()?.deepest_hit(path)?))),
        );
        met
    }

    /// Every cap that covers `path`, whatever opens it.
    pub fn caps_over(&self, path: &AbsPath) -> Vec<(CapId, &'a Cap)> {
        self.walk(path).caps.into_iter().map(|(id, cap, _)| (id, cap)).collect()
    }

    pub fn view(&self, path: &AbsPath) -> View {
        self.verdict(path).view
    }

    pub fn verdict(&self, path: &AbsPath) -> Verdict {
        let mut verdict = Verdict {
            view: View::System,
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
        let met = self.walk(path);
        let is_live = Grant::is_live;
        let reaches = |(_, grant): &&(GrantId, &Grant)| is_live(grant) && depth(grant) >= met.barrier;
        let widest = |grants: &[(GrantId, &Grant)]| {
            grants.iter().filter(reaches).map(|(id, g)| (g.kind.access(), depth(g), *id)).max()
        };
        if let Some((access, _, id)) = widest(&met.grants) {
            (verdict.granted, verdict.grant) = (access, Some(id));
        }
        let hole = widest(&met.holed);
        verdict.hole = hole.filter(|(access, ..)| *access > verdict.granted).map(|(.., id)| id);
        (verdict.limit, verdict.cap) = met.limit(is_live, |_, _| true);
        verdict.view = View::live(verdict.granted.min(verdict.limit));

        let is_socket = |grant: &Grant| matches!(grant.kind, GrantKind::Socket) && depth(grant) == path.bytes().len();
        verdict.socket = met
            .grants
            .iter()
            .rfind(|(_, grant)| is_socket(grant))
            .map(|(id, _)| *id)
            .filter(|_| met.limit(|grant| is_live(grant) || is_socket(grant), |_, _| true).0 == Access::Write);

        let open_host = verdict.view != View::Hidden;
        for &(id, grant) in met.grants.iter().rev() {
            let here = depth(grant) == path.bytes().len();
            match grant.kind {
                GrantKind::Device if here && verdict.limit == Access::Write => {
                    return Verdict { view: View::Device, grant: Some(id), ..verdict };
                }
                // An exposure opens caps for its copy alone, never for a live grant.
                GrantKind::Expose(_) if here && !open_host => {
                    let opener = |other: &Grant| is_live(other) || (other.route.path == *path && !is_socket(other));
                    if met.limit(opener, |_, _| true).0 > Access::None {
                        return Verdict { view: View::Copy, grant: Some(id), ..verdict };
                    }
                }
                _ => {}
            }
        }
        if verdict.grant.is_some() || hole.is_some() {
            return verdict;
        }
        met.scratch(is_live).map_or(verdict, |(id, view)| Verdict { view, grant: Some(id), ..verdict })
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
    pub fn reach(&self, path: &AbsPath) -> (View, Option<Rule>) {
        let verdict = self.verdict(path);
        let copied = |(_, grant): &&(GrantId, &Grant)| {
            grant.exposure().is_some_and(|exposure| exposure.from.path == *path)
                && self.view(&grant.route.path) == View::Copy
        };
        match self.exposures.iter().find(copied).filter(|_| verdict.view.on_host() == Access::None) {
            Some((id, _)) => (View::Copy, Some(Rule::Grant(*id))),
            None => (verdict.view, verdict.rule()),
        }
    }
}

impl Met<'_> {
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
        let view = match self.limit(opener, binds).0 {
            Access::None => View::Hidden,
            Access::Read => View::FrozenScratch,
            Access::Write => View::Scratch,
        };
        Some((*id, view))
    }
}
