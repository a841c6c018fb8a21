//! The paths on which a policy and an artifact are compared.
//!
//! The paths that either side mentions split the file tree into classes that neither can tell
//! apart: each such path, each ancestor, and the other children of each.

use crate::ir::{Policy, Route};
use crate::path::{AbsPath, PathMap};

/// A position among the witnesses. A parent's is less than its children's.
pub(super) type Id = usize;

pub(super) struct Witnesses {
    /// Each path with its parent.
    tree: PathMap<Option<Id>>,
    /// Those before this one come from the policy.
    named: Id,
}

/// The links and detours on the way to a path.
pub(super) fn stops(route: &Route) -> impl Iterator<Item = &AbsPath> {
    route.links.iter().map(|link| &link.at).chain(&route.detours)
}

impl Witnesses {
    pub fn of(policy: &Policy) -> Self {
        let mut this = Self { tree: PathMap::default(), named: 0 };
        this.tree.reserve(policy.nodes.len() + 16);
        this.tree.insert(AbsPath::root(), None);
        let granted = policy.grants.iter().flat_map(|grant| {
            [&grant.route].into_iter().chain(&grant.holes).chain(grant.exposure().map(|exposure| &exposure.from))
        });
        let routes = granted.chain(policy.caps.iter().map(|cap| &cap.route));
        let matches = policy.caps.iter().filter_map(|cap| cap.search.as_ref()).flat_map(|search| &search.matches);
        let always = [AbsPath::new("/dev"), policy.workdir.clone()];
        for path in routes.flat_map(|route| stops(route).chain([&route.path])).chain(matches).chain(&always) {
            this.add(path);
        }
        this.named = this.tree.len();
        this
    }

    /// Adds a path and its ancestors.
    pub fn add(&mut self, path: &AbsPath) -> Id {
        let known = path.prefixes().rev().find_map(|prefix| Some((self.tree.get_index_of(prefix)?, prefix.len())));
        let (mut id, length) = known.unwrap_or((0, 1));
        if length == path.bytes().len() {
            return id;
        }
        for prefix in path.prefixes().filter(|prefix| prefix.len() > length) {
            let next = if prefix.len() == path.bytes().len() { path.clone() } else { AbsPath::new(prefix) };
            id = self.tree.insert_full(next, Some(id)).0;
        }
        id
    }

    pub fn len(&self) -> usize {
        self.tree.len()
    }

    pub fn id(&self, path: &AbsPath) -> Option<Id> {
        self.tree.get_index_of(path)
    }

    pub fn path(&self, id: Id) -> Option<&AbsPath> {
        self.tree.get_index(id).map(|(path, _)| path)
    }

    pub fn parent(&self, id: Id) -> Option<Id> {
        *self.tree.get_index(id)?.1
    }

    /// The witness, its parent, and so on up to the root.
    pub fn lineage(&self, id: Option<Id>) -> impl Iterator<Item = Id> {
        std::iter::successors(id, |id| self.parent(*id))
    }

    /// Whether a rule leads to or through it, so that the policy knows if it exists.
    pub fn is_named(&self, id: Id) -> bool {
        id < self.named
    }

    /// Parents first.
    pub fn iter(&self) -> impl Iterator<Item = (Id, &AbsPath)> {
        self.tree.keys().enumerate()
    }

    /// A child that nothing mentions, which stands for all such children.
    pub fn fresh_child(&self, path: &AbsPath) -> AbsPath {
        let mut child = path.join("any-other-name");
        while self.tree.contains_key(&child) {
            child = path.join([child.name(), b"_"].concat());
        }
        child
    }
}
