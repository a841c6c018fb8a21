//! What each probe must find, from the evaluator and the host's tree. It never sees the mount plan.

use std::collections::{BTreeMap, BTreeSet};

use sbxc_compiler::eval::{Evaluator, Reading, View};
use sbxc_compiler::ir::{Absence, Access, GrantKind, Policy, Route, Rule};
use sbxc_compiler::path::AbsPath;
use sbxc_compiler::target::Target;
use sbxc_compiler::target::grade::{Grade, Grades};

use crate::probe::{Identity, Sight};
use crate::tree::{NAMES, Node, Tree};

/// The number of attempts that had to work, that had to fail, and that the language leaves open.
#[derive(Debug, Default)]
pub struct Tally {
    pub allowed: u64,
    pub denied: u64,
    pub undecided: u64,
}

/// Ordered so that `min` is "and".
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Expect {
    Fails,
    Either,
    Works,
}

fn only_if(allowed: bool) -> Expect {
    if allowed { Expect::Works } else { Expect::Fails }
}

/// Some paths, and all their ancestors.
#[derive(Default)]
struct Ways(BTreeSet<AbsPath>);

impl Ways {
    fn add<'p>(&mut self, paths: impl IntoIterator<Item = &'p AbsPath>) {
        self.0.extend(paths.into_iter().flat_map(AbsPath::prefixes).map(AbsPath::new));
    }

    fn has(&self, path: &AbsPath) -> bool {
        self.0.contains(path)
    }
}

fn links(route: &Route) -> impl Iterator<Item = &AbsPath> {
    route.links.iter().map(|link| &link.at)
}

pub struct Oracle<'a> {
    policy: &'a Policy,
    launch: Evaluator<'a>,
    target: Target,
    /// The tree with what `materialise` adds.
    pub host: Tree,
    /// What a grant needs to be there.
    needed: Ways,
    /// What may be there besides: the root of a `deny` block, and the way to a grant that is capped.
    tolerated: Ways,
    /// What a cap, a hole or a scratch directory names, where a mask or a pin may stand.
    held: Ways,
    /// What must stay in place, or the next run would miss a cap or a hole.
    pinned: Ways,
    /// What must not be created, because a cap that is not `existing` lies at or beneath it.
    reserved: Ways,
    copies: Ways,
    /// The symlinks that a grant leads through.
    followed: BTreeSet<&'a AbsPath>,
}

impl<'a> Oracle<'a> {
    pub fn new(policy: &'a Policy, grades: &Grades, target: Target, tree: &Tree) -> Self {
        let (launch, effective) = (Evaluator::new(policy, Reading::Launch), Evaluator::new(policy, Reading::Effective));
        let [mut needed, mut tolerated, mut held, mut pinned, mut reserved, mut copies, mut made] =
            std::array::from_fn(|_| Ways::default());
        let mut followed = BTreeSet::new();
        needed.add([&policy.workdir]);
        for (id, grant) in policy.grants.iter().enumerate() {
            let path = &grant.route.path;
            made.add(grant.materialise.then_some(path));
            if !grant.present {
                continue;
            }
            let way = || links(&grant.route).chain([path]);
            tolerated.add(way());
            let shown = effective.view(path) != View::Hidden && grades.of(Rule::Grant(id)) != Grade::Narrower;
            needed.add(way().filter(|_| shown));
            followed.extend(links(&grant.route).filter(|_| shown));
            copies.add((launch.view(path) == View::Copy).then_some(path));
            held.add(matches!(grant.kind, GrantKind::Scratch).then_some(path));
            for hole in &grant.holes {
                let way = || links(hole).chain([&hole.path]);
                held.add(way());
                pinned.add(way().filter(|_| effective.view(&hole.path).on_host() < grant.kind.access()));
            }
        }
        for cap in &policy.caps {
            made.add((cap.absence == Absence::Materialise).then_some(&cap.route.path));
            tolerated.add((!cap.carve_outs.is_empty()).then_some(&cap.route.path));
            held.add(links(&cap.route).chain(cap.roots()));
            for root in cap.roots().iter().filter(|root| effective.verdict(root).limit < Access::Write) {
                pinned.add(links(&cap.route).chain([root]));
                reserved.add((cap.absence != Absence::Existing).then_some(root));
            }
        }
        let mut host = tree.clone();
        for path in made.0.iter().filter(|path| path.is_beneath(&policy.project)) {
            host.0.entry(relative(policy, path).unwrap().into()).or_insert(Node::Directory);
        }
        Self { policy, launch, target, host, needed, tolerated, held, pinned, reserved, copies, followed }
    }

    /// Every path of the tree and of the rules, a fresh child of each, and the names past each link.
    pub fn paths(&self) -> BTreeSet<AbsPath> {
        let project = &self.policy.project;
        let mentioned = self.tolerated.0.iter().chain(&self.held.0).filter(|path| path.is_within(project)).cloned();
        let mut paths: BTreeSet<_> = self.host.0.keys().map(|path| project.join(path)).chain(mentioned).collect();
        paths.insert(project.clone());
        for path in paths.clone() {
            match self.node(&path) {
                Some(Node::File(_)) => {}
                Some(Node::Link(_)) => paths.extend(NAMES.map(|name| path.join(name))),
                Some(Node::Directory) | None => paths.extend([path.join("fresh"), path.join("k.env")]),
            }
        }
        paths
    }

    fn node(&self, path: &AbsPath) -> Option<&Node> {
        match relative(self.policy, path) {
            Some("") | None => Some(&Node::Directory),
            Some(path) => self.host.0.get(path),
        }
    }

    fn is_live(&self, path: &AbsPath) -> bool {
        matches!(self.launch.view(path), View::Read | View::Write)
    }

    /// Whether the host's symlink at `path` is in the sandbox.
    fn shows_link(&self, path: &AbsPath) -> Expect {
        let in_view = self.is_live(&path.parent().unwrap());
        match (in_view && self.is_live(path)) || self.needed.has(path) {
            true => Expect::Works,
            false if in_view => Expect::Either,
            false => Expect::Fails,
        }
    }

    /// The target of the symlink at `path`, unless a copy or the way to one stands in its place.
    fn link(&self, path: &AbsPath) -> Option<&str> {
        let stays = self.is_live(&path.parent()?) || self.followed.contains(path);
        let replaced = self.launch.view(path) == View::Copy || (self.copies.has(path) && !stays);
        match self.node(path) {
            Some(Node::Link(target)) if !replaced => Some(target),
            _ => None,
        }
    }

    /// Where `path` leads, and whether the links on the way are there to follow.
    fn follow(&self, path: &AbsPath, on_host: bool) -> (AbsPath, Expect) {
        let (mut path, mut passable) = (path.clone(), Expect::Works);
        let target = |at: &AbsPath| match self.node(at) {
            Some(Node::Link(target)) if on_host => Some(target.as_str()),
            _ => self.link(at),
        };
        for _ in 0..40 {
            let Some(at) = path.prefixes().map(AbsPath::new).find(|at| target(at).is_some()) else {
                return (path, passable);
            };
            passable = passable.min(self.shows_link(&at));
            let next = AbsPath::new(at.parent().unwrap().spell(target(&at).unwrap().as_bytes()));
            path = next.join(path.strip(&at).unwrap());
        }
        (path, Expect::Fails)
    }

    /// What reading the canonical `path` gives.
    fn contents(&self, path: &AbsPath) -> Option<&String> {
        let verdict = self.launch.verdict(path);
        let source = match verdict.view {
            View::Read | View::Write => path.clone(),
            View::Copy => self.follow(&self.policy.grants[verdict.grant?].exposure()?.from.path, true).0,
            _ => return None,
        };
        if let Some(Node::File(contents)) = self.node(&source) { Some(contents) } else { None }
    }

    fn lists(&self, path: &AbsPath) -> Expect {
        let verdict = self.launch.verdict(path);
        let made_up = self.tolerated.has(path) || self.held.has(path) || self.needed.has(path);
        match (verdict.view, self.node(path)) {
            (View::Read | View::Write, Some(node)) => only_if(*node == Node::Directory),
            (View::Scratch | View::FrozenScratch, _) if self.needed.has(path) => Expect::Works,
            (View::Copy, _) => Expect::Fails,
            (View::Scratch | View::FrozenScratch, _) if made_up => Expect::Either,
            _ if made_up && verdict.limit > Access::None => Expect::Either,
            _ => Expect::Fails,
        }
    }

    /// Whether `path` shows in a listing of its parent. A mask shows as a name.
    fn is_listed(&self, path: &AbsPath) -> Expect {
        let parent = path.parent().unwrap();
        let (shown, exists) = (self.is_live(&parent), self.node(path).is_some());
        let masked = self.held.has(path) && self.launch.view(&parent) != View::Hidden;
        if exists && self.is_live(path) {
            Expect::Works
        } else if (shown && exists) || masked || self.tolerated.has(path) || self.needed.has(path) {
            Expect::Either
        } else {
            Expect::Fails
        }
    }

    /// Whether the entry at `path`, in a writable directory, can be removed or renamed.
    fn moves(&self, path: &AbsPath, is_link: bool) -> Expect {
        let (view, around) = (self.launch.view(path), self.launch.view(&path.parent().unwrap()));
        let private = around == View::Scratch;
        if is_link && (private || (self.target == Target::Bwrap && self.held.has(path))) {
            // The sandbox's own link, or one that bubblewrap cannot pin and the grade admits to.
            Expect::Either
        } else if view != around || (!private && self.pinned.has(path)) {
            Expect::Fails
        } else if self.held.has(path) {
            Expect::Either
        } else {
            Expect::Works
        }
    }

    /// Every disagreement. `identities` are those of the host's files.
    pub fn judge(
        &self,
        sights: &BTreeMap<String, Sight>,
        identities: &BTreeMap<String, Identity>,
        tally: &mut Tally,
    ) -> Vec<String> {
        let mut faults = Vec::new();
        let paths = self.paths();
        for path in &paths {
            let (sight, view) = (&sights[&path.to_string()], self.launch.view(path));
            let mut fault = |what: String| faults.push(format!("{path} ({view:?}): {what}"));
            let (end, passable) = self.follow(path, false);
            let contents = self.contents(&end);
            let writable = contents.is_some() && self.launch.view(&end) == View::Write;
            let mut attempts = vec![
                ("read", sight.read.is_some(), passable.min(only_if(contents.is_some()))),
                ("list", sight.list.is_some(), passable.min(self.lists(&end))),
                ("write", sight.write, passable.min(only_if(writable))),
            ];
            if sight.read.is_some() && sight.read.as_ref() != contents {
                fault(format!("read {:?}", sight.read));
            }
            // Past a link, the entry is one that is also tried under its own name.
            if !path.ancestors().any(|above| self.link(&above).is_some()) {
                let parent = sights.get(&path.parent().unwrap().to_string());
                attempts.extend(self.on_entry(path, sight, parent.is_some_and(|parent| parent.is_directory)));
                let host = identities.get(&path.to_string());
                let is_hosts = host.is_some() && sight.identity.as_ref() == host;
                // A shadowed directory is made up, and so is a symlink in it.
                if host.is_some()
                    && self.link(path).is_none()
                    && view != View::Read
                    && is_hosts != (view == View::Write)
                {
                    fault(format!("it is {}the host's", if is_hosts { "" } else { "not " }));
                }
                if sight.link.is_some() && sight.link.as_deref() != self.link(path) {
                    fault(format!("it leads to {:?}", sight.link));
                }
            }
            for (operation, worked, expected) in attempts {
                match expected {
                    Expect::Works => tally.allowed += 1,
                    Expect::Fails => tally.denied += 1,
                    Expect::Either => tally.undecided += 1,
                }
                if expected == only_if(!worked) {
                    fault(format!("{operation} {}", if worked { "worked" } else { "failed" }));
                }
            }
            let Some(names) = &sight.list else { continue };
            let children = paths.iter().filter(|child| child.parent().as_ref() == Some(&end)).cloned();
            for child in children.chain(names.iter().map(|name| end.join(name))) {
                let listed = names.iter().any(|name| name.as_bytes() == child.name());
                if self.is_listed(&child) == only_if(!listed) {
                    fault(format!("{child} is {}listed", if listed { "" } else { "not " }));
                }
            }
        }
        faults
    }

    /// The operations that act on the directory entry, and so follow no link.
    fn on_entry(&self, path: &AbsPath, sight: &Sight, has_parent: bool) -> Vec<(&'static str, bool, Expect)> {
        let (view, around) = (self.launch.view(path), self.launch.view(&path.parent().unwrap()));
        let open = only_if(has_parent && matches!(around, View::Write | View::Scratch));
        let there = sight.identity.is_some();
        let moves = open.min(only_if(there)).min(self.moves(path, sight.link.is_some()));
        let creates = match there || (view == View::Write && self.reserved.has(path)) {
            true => Expect::Fails,
            false => open.min(only_if(view == around)),
        };
        let mut attempts =
            vec![("create", sight.create, creates), ("remove", sight.remove, moves), ("rename", sight.rename, moves)];
        if self.link(path).is_some() {
            attempts.push(("readlink", sight.link.is_some(), self.shows_link(path)));
        }
        attempts
    }
}

fn relative<'p>(policy: &Policy, path: &'p AbsPath) -> Option<&'p str> {
    path.strip(&policy.project).map(|rest| std::str::from_utf8(rest).unwrap())
}
