//! What each probe must find, according to the [second evaluator](crate::reference). It sees neither
//! the compiler's policy nor the mount plan.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use crate::probe::{Identity, Observation, SPARE_NAME};
use crate::reference::machine::{Node, Resolved};
use crate::reference::paths::{Absent, Evaluator, Found};
use crate::reference::rules::{Access, GrantKind, Rules};
use crate::support::Launcher;
use crate::tree::NAMES;

const READ: Found = Found::Host(Access::Read);
const WRITE: Found = Found::Host(Access::Write);
const SCRATCH: Found = Found::Private(Access::Write);

/// The number of attempts that had to work, that had to fail, and that the language leaves open.
#[derive(Debug, Default)]
pub struct Counts {
    pub allowed: u64,
    pub denied: u64,
    pub undecided: u64,
    /// The answers of `explain` that were compared.
    pub explained: u64,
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

#[derive(Default)]
struct PathsWithAncestors(BTreeSet<PathBuf>);

impl PathsWithAncestors {
    fn add(&mut self, path: &Path) {
        self.0.extend(path.ancestors().map(PathBuf::from));
    }

    /// Adds the path, and each symlink on the way to it.
    fn add_with_links(&mut self, resolved: &Resolved) {
        for path in resolved.links.iter().chain([&resolved.path]) {
            self.add(path);
        }
    }

    fn has(&self, path: &Path) -> bool {
        self.0.contains(path)
    }
}

/// With the broker every cap counts, but an override of an absent path opens one that has no mount.
pub fn brokered(rules: &Rules, path: &Path) -> Found {
    let [effective, launch, written] = [Absent::GrantsSkipped, Absent::AsAtLaunch, Absent::Counts]
        .map(|absent| Evaluator { rules, absent }.find(path));
    match (effective, launch, written) {
        (Found::Nothing | Found::Host(_), Found::Host(mounted), Found::Host(meant)) => {
            Found::Host(mounted.min(meant).max(effective.on_host()))
        }
        _ => effective,
    }
}

pub struct Oracle<'a> {
    rules: &'a Rules,
    launch: Evaluator<'a>,
    launcher: Launcher,
    has_broker: bool,
    /// What a grant needs to be there.
    needed: PathsWithAncestors,
    /// What may be there besides: the root of a `deny` block, and the way to a grant that is capped.
    tolerated: PathsWithAncestors,
    /// What a cap, a hole or a scratch directory names, where the sandbox may have a mount point.
    mount_points: PathsWithAncestors,
    /// What must stay in place, or the next run would miss a cap or a hole.
    pinned: PathsWithAncestors,
    /// What must not be created, because a cap that is not `existing` lies at or beneath it.
    reserved: PathsWithAncestors,
    copies: PathsWithAncestors,
    /// The symlinks that a grant leads through.
    followed: BTreeSet<&'a Path>,
}

impl<'a> Oracle<'a> {
    /// `narrower` has the paths of the grants of which the target says that it gives less.
    pub fn new(rules: &'a Rules, narrower: &BTreeSet<PathBuf>, launcher: Launcher, has_broker: bool) -> Self {
        let [launch, effective] = [Absent::AsAtLaunch, Absent::GrantsSkipped].map(|absent| Evaluator { rules, absent });
        let [mut needed, mut tolerated, mut mount_points, mut pinned, mut reserved, mut copies] =
            std::array::from_fn(|_| PathsWithAncestors::default());
        let mut followed = BTreeSet::new();
        needed.add(&rules.machine.project);
        for grant in effective.grants() {
            let path = &grant.at.path;
            tolerated.add_with_links(&grant.at);
            if effective.find(path) != Found::Nothing && !narrower.contains(path) {
                needed.add_with_links(&grant.at);
                followed.extend(grant.at.links.iter().map(PathBuf::as_path));
            }
            if launch.find(path) == Found::Copy {
                copies.add(path);
            }
            if grant.kind == GrantKind::Scratch && has_broker {
                mount_points.add_with_links(&grant.at);
            } else if grant.kind == GrantKind::Scratch {
                mount_points.add(path);
            }
            for hole in &grant.holes {
                mount_points.add_with_links(hole);
                if effective.find(&hole.path).on_host() < grant.access {
                    pinned.add_with_links(hole);
                }
            }
        }
        for (id, cap) in rules.caps.iter().enumerate() {
            if rules.grants.iter().any(|grant| grant.block_of == Some(id)) {
                tolerated.add(&cap.at.path);
            }
            for link in &cap.at.links {
                mount_points.add(link);
            }
            for root in rules.roots(cap) {
                mount_points.add(root);
                if effective.limit(root) < Access::Write {
                    pinned.add_with_links(&Resolved { path: root.into(), links: cap.at.links.clone() });
                    if !cap.existing {
                        reserved.add(root);
                    }
                }
            }
        }
        Self {
            rules,
            launch,
            launcher,
            has_broker,
            needed,
            tolerated,
            mount_points,
            pinned,
            reserved,
            copies,
            followed,
        }
    }

    /// Every path of the tree and of the rules, a fresh child of each, and the names past each link.
    pub fn paths(&self) -> BTreeSet<PathBuf> {
        let machine = &self.rules.machine;
        let mentioned = machine.nodes.keys().chain(&self.tolerated.0).chain(&self.mount_points.0);
        let mut paths: BTreeSet<_> = mentioned.filter(|path| path.starts_with(&machine.project)).cloned().collect();
        for path in paths.clone() {
            match self.node(&path) {
                Some(Node::File(_)) => {}
                Some(Node::Link(_)) => paths.extend(NAMES.map(|name| path.join(name))),
                Some(Node::Directory) | None => paths.extend([path.join("fresh"), path.join("k.env")]),
            }
        }
        paths
    }

    fn node(&self, path: &Path) -> Option<&Node> {
        self.rules.machine.nodes.get(path)
    }

    fn find(&self, path: &Path) -> Found {
        match self.launch.find(path) {
            Found::Host(_) if self.has_broker => brokered(self.rules, path),
            found => found,
        }
    }

    fn is_live(&self, path: &Path) -> bool {
        matches!(self.find(path), Found::Host(_))
    }

    /// Whether the host's symlink at `path` is in the sandbox.
    fn shows_link(&self, path: &Path) -> Expect {
        let in_view = self.is_live(path.parent().unwrap());
        match (in_view && self.is_live(path)) || self.needed.has(path) {
            true => Expect::Works,
            false if in_view => Expect::Either,
            false => Expect::Fails,
        }
    }

    /// The target of the symlink at `path`, unless a copy or the way to one stands in its place.
    fn link(&self, path: &Path) -> Option<&str> {
        let stays = self.is_live(path.parent()?) || self.followed.contains(path);
        let replaced = self.find(path) == Found::Copy || (self.copies.has(path) && !stays);
        match self.node(path) {
            Some(Node::Link(target)) if !replaced => Some(target),
            _ => None,
        }
    }

    /// Where `path` leads in the sandbox, and whether the links on the way are there to follow.
    fn follow(&self, path: &Path) -> (PathBuf, Expect) {
        let (mut path, mut passable) = (path.to_owned(), Expect::Works);
        for _ in 0..40 {
            let Some(at) = path.ancestors().filter(|at| self.link(at).is_some()).last() else {
                return (path, passable);
            };
            passable = passable.min(self.shows_link(at));
            let mut next = PathBuf::new();
            for name in &at.with_file_name(self.link(at).unwrap()).join(path.strip_prefix(at).unwrap()) {
                if name == ".." {
                    next.pop();
                } else {
                    next.push(name);
                }
            }
            path = next;
        }
        (path, Expect::Fails)
    }

    /// What reading the canonical `path` gives.
    fn contents(&self, path: &Path) -> Option<&String> {
        let source = match self.find(path) {
            Found::Host(_) => path,
            Found::Copy => self.launch.exposure(path)?,
            Found::Private(_) | Found::Nothing => return None,
        };
        if let Some(Node::File(contents)) = self.node(source) { Some(contents) } else { None }
    }

    fn lists(&self, path: &Path) -> Expect {
        let is_synthetic = self.tolerated.has(path) || self.mount_points.has(path) || self.needed.has(path);
        match (self.find(path), self.node(path)) {
            (Found::Host(_), Some(node)) => only_if(*node == Node::Directory),
            (Found::Private(_), _) if self.needed.has(path) => Expect::Works,
            (Found::Copy, _) => Expect::Fails,
            (Found::Private(_), _) if is_synthetic => Expect::Either,
            _ if is_synthetic && self.launch.limit(path) > Access::None => Expect::Either,
            _ => Expect::Fails,
        }
    }

    /// Whether `path` shows in a listing of its parent. A mask shows as a name.
    fn is_listed(&self, path: &Path) -> Expect {
        let parent = path.parent().unwrap();
        let (shown, exists) = (self.is_live(parent), self.node(path).is_some());
        let masked = self.mount_points.has(path) && self.find(parent) != Found::Nothing;
        if exists && self.is_live(path) {
            Expect::Works
        } else if (shown && exists) || masked || self.tolerated.has(path) || self.needed.has(path) {
            Expect::Either
        } else {
            Expect::Fails
        }
    }

    /// Whether the entry at `path`, in a writable directory, can be removed or renamed.
    fn moves(&self, path: &Path, is_link: bool, is_rename: bool) -> Expect {
        let (found, in_parent) = (self.find(path), self.find(path.parent().unwrap()));
        let private = in_parent == SCRATCH;
        if self.has_broker && found == in_parent && !private {
            return self.moves_with_broker(path, is_link, is_rename);
        }
        if is_link && (private || (self.launcher == Launcher::Bwrap && self.mount_points.has(path) && !self.has_broker))
        {
            // The sandbox's own link, or one that bubblewrap cannot pin and the grade admits to.
            Expect::Either
        } else if found != in_parent || (!private && self.pinned.has(path)) {
            Expect::Fails
        } else if self.mount_points.has(path) || (self.has_broker && self.needed.has(path)) {
            Expect::Either
        } else {
            Expect::Works
        }
    }

    /// Nothing capped may go along with a rename, or come to be capped by it.
    fn moves_with_broker(&self, path: &Path, is_link: bool, is_rename: bool) -> Expect {
        let spare = path.with_file_name(SPARE_NAME);
        let mut inside = self.rules.machine.nodes.keys().filter_map(|node| node.strip_prefix(path).ok());
        let is_capped = |inner: &Path| {
            [path, &spare].iter().any(|end| self.find(&end.join(inner).components().collect::<PathBuf>()) != WRITE)
        };
        if (is_link && self.pinned.has(path)) || (is_rename && inside.any(is_capped)) {
            Expect::Fails
        } else if self.mount_points.has(path)
            || self.rules.caps.iter().any(|cap| cap.glob.is_some()) && self.holds_link(path)
        {
            Expect::Either
        } else {
            Expect::Works
        }
    }

    fn holds_link(&self, path: &Path) -> bool {
        self.rules.machine.nodes.iter().any(|(at, node)| at.starts_with(path) && matches!(node, Node::Link(_)))
    }

    /// Every disagreement. `identities` are those of the host's files.
    pub fn mismatches(
        &self,
        observations: &BTreeMap<PathBuf, Observation>,
        identities: &BTreeMap<PathBuf, Identity>,
        counts: &mut Counts,
    ) -> Vec<String> {
        let mut mismatches = Vec::new();
        let paths = self.paths();
        for path in &paths {
            let (observed, found) = (&observations[path], self.find(path));
            let mut mismatch = |what: String| mismatches.push(format!("{path:?} ({found:?}): {what}"));
            let (end, passable) = self.follow(path);
            let contents = self.contents(&end);
            let writable = contents.is_some() && self.find(&end) == WRITE;
            let mut attempts = vec![
                ("read", observed.read.is_some(), passable.min(only_if(contents.is_some()))),
                ("list", observed.list.is_some(), passable.min(self.lists(&end))),
                ("write", observed.write, passable.min(only_if(writable))),
            ];
            if observed.read.is_some() && observed.read.as_ref() != contents {
                mismatch(format!("read {:?}", observed.read));
            }
            // Past a link, the entry is one that is also tried under its own name.
            if !path.ancestors().skip(1).any(|above| self.link(above).is_some()) {
                let parent = observations.get(path.parent().unwrap());
                attempts.extend(self.on_entry(path, observed, parent.is_some_and(|parent| parent.is_directory)));
                let host = identities.get(path);
                let is_hosts = host.is_some() && observed.identity.as_ref() == host;
                // A shadowed directory is rebuilt, and so is a symlink in it.
                if host.is_some() && self.link(path).is_none() && found != READ && is_hosts != (found == WRITE) {
                    mismatch(format!("it is {}the host's", if is_hosts { "" } else { "not " }));
                }
                if observed.link.is_some() && observed.link.as_deref() != self.link(path) {
                    mismatch(format!("it leads to {:?}", observed.link));
                }
            }
            for (operation, worked, expected) in attempts {
                match expected {
                    Expect::Works => counts.allowed += 1,
                    Expect::Fails => counts.denied += 1,
                    Expect::Either => counts.undecided += 1,
                }
                if expected == only_if(!worked) {
                    mismatch(format!("{operation} {}", if worked { "worked" } else { "failed" }));
                }
            }
            let Some(names) = &observed.list else { continue };
            let children = paths.iter().filter(|child| child.parent() == Some(&end)).cloned();
            for child in children.chain(names.iter().map(|name| end.join(name))) {
                let listed = names.iter().any(|name| child.ends_with(name));
                if self.is_listed(&child) == only_if(!listed) {
                    mismatch(format!("{child:?} is {}listed", if listed { "" } else { "not " }));
                }
            }
        }
        mismatches
    }

    /// The operations that act on the directory entry, and so follow no link.
    fn on_entry(&self, path: &Path, observed: &Observation, has_parent: bool) -> Vec<(&'static str, bool, Expect)> {
        let (found, in_parent) = (self.find(path), self.find(path.parent().unwrap()));
        let open = only_if(has_parent && matches!(in_parent, WRITE | SCRATCH));
        let there = observed.identity.is_some();
        let moves = |is_rename| open.min(only_if(there)).min(self.moves(path, observed.link.is_some(), is_rename));
        let creates = match there || (found == WRITE && self.reserved.has(path) && !self.has_broker) {
            true => Expect::Fails,
            false => open.min(only_if(found == in_parent)),
        };
        let mut attempts = vec![
            ("create", observed.create, creates),
            ("remove", observed.remove, moves(false)),
            ("rename", observed.rename, moves(true)),
        ];
        if self.link(path).is_some() {
            attempts.push(("readlink", observed.link.is_some(), self.shows_link(path)));
        }
        attempts
    }
}
