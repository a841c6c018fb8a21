//! Other names for capped files: second mounts and hard links.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};

use super::Resolver;
use super::caps::cover;
use crate::diagnostic::{Code, Diagnostic};
use crate::eval::{Evaluator, Reading};
use crate::host::{FileKind, Host, Identity, Mount, Os};
use crate::ir::{Absence, Cap, CapId, CapKind, CapOrigin, GrantKind};
use crate::limits;
use crate::locate::End;
use crate::path::{AbsPath, PathMap};

/// The mounts that can be seen, by mount point.
struct Table<'a> {
    points: PathMap<&'a Mount>,
    /// Only file systems that are mounted more than once.
    shared: HashMap<&'a str, Vec<&'a Mount>>,
}

impl<'a> Table<'a> {
    fn new(mounts: &'a [Mount]) -> Self {
        let points: PathMap<_> = mounts.iter().map(|mount| (mount.point.clone(), mount)).collect();
        let mut shared = HashMap::<_, Vec<_>>::new();
        points.values().for_each(|mount| shared.entry(mount.device.as_str()).or_default().push(*mount));
        shared.retain(|_, mounts| mounts.len() > 1);
        Self { points, shared }
    }

    fn holding(&self, path: &AbsPath) -> Option<&'a Mount> {
        path.prefixes().rev().find_map(|prefix| self.points.get(prefix).copied())
    }

    /// Pairs of a path at or beneath `root`, and another path that shows the same files.
    fn aliases(&self, root: &AbsPath) -> Vec<(AbsPath, AbsPath)> {
        let beneath = self.points.values().filter(|mount| mount.point.is_beneath(root));
        let parts = self.holding(root).map(|mount| (mount, root)).into_iter();
        let mut pairs = Vec::new();
        for (mount, start) in parts.chain(beneath.map(|mount| (*mount, &mount.point))) {
            let Some(others) = self.shared.get(mount.device.as_str()) else { continue };
            let inner = mount.root.join(start.strip(&mount.point).unwrap_or_default());
            for other in others.iter().filter(|other| other.point != mount.point) {
                let pair = match (inner.strip(&other.root), other.root.strip(&inner)) {
                    (Some(rest), _) => (start.clone(), other.point.join(rest)),
                    (None, Some(rest)) => (start.join(rest), other.point.clone()),
                    (None, None) => continue,
                };
                let uncovered = self.holding(&pair.1).is_some_and(|top| top.point == other.point);
                if uncovered && !pair.1.is_within(root) {
                    pairs.push(pair);
                }
            }
        }
        pairs
    }
}

/// A capped file with more than one name.
struct Linked {
    cap: CapId,
    path: AbsPath,
    links: u64,
    names: BTreeSet<AbsPath>,
}

impl Resolver<'_> {
    pub(super) fn cap_second_mounts(&mut self) {
        if self.policy.os != Os::Linux {
            return;
        }
        let table = match self.host.mounts() {
            Ok(mounts) => Table::new(mounts),
            Err(error) => {
                let message = format!("cannot read the mount table, so a cap could miss a second mount: {error}");
                return self.report.push(Diagnostic::new(Code::BadHost, message).help("mount `/proc`"));
            }
        };
        if table.shared.is_empty() {
            return;
        }
        let evaluator = Evaluator::new(&self.policy, Reading::Effective);
        let shown: BTreeSet<_> = self.policy.grants.iter().filter(|g| g.present).map(|g| &g.route.path).collect();
        let mut found = Vec::new();
        for (id, cap) in self.policy.caps.iter().enumerate() {
            for (original, alias) in cap.roots().iter().flat_map(|root| table.aliases(root)) {
                let reached = evaluator.view(&alias).on_host() > cap.kind.limit()
                    || shown.range::<&AbsPath, _>(&alias..).next().is_some_and(|grant| grant.is_beneath(&alias));
                if reached && evaluator.verdict(&original).limit <= cap.kind.limit() {
                    found.push((id, alias));
                }
            }
        }
        for (of, alias) in found {
            self.cap_alias(of, &alias, CapOrigin::SecondMount { of });
        }
    }

    fn cap_alias(&mut self, of: CapId, alias: &AbsPath, origin: CapOrigin) {
        let Some(cap) = self.policy.caps.get(of).cloned() else { return };
        let Some(found) = self.locate(alias.bytes(), cap.trust, &cap.place) else { return };
        let absence = match (&found.end, cap.absence) {
            (End::System, _) => return,
            (End::Absent, Absence::Materialise) => Absence::Placeholder,
            (End::Absent, absence) => absence,
            _ => Absence::Existing,
        };
        let derived = Cap::new(cap.kind, cover(found), origin, cap.place);
        let derived = Cap { trust: cap.trust, sealed: cap.sealed, absence, ..derived };
        if derived.covers(&self.policy.project) {
            self.drop_alias(&derived);
        } else {
            self.policy.caps.push(derived);
        }
    }

    /// Looks a little way into what is capped. Only a file with several links starts a search.
    pub(super) fn cap_hard_links(&mut self) {
        let mut linked = self.linked_files();
        if linked.is_empty() {
            return;
        }
        let evaluator = Evaluator::new(&self.policy, Reading::Effective);
        linked.retain(|_, file| {
            let limit = self.policy.caps.get(file.cap).map(|cap| cap.kind.limit());
            file.names.iter().any(|name| {
                let verdict = evaluator.verdict(name);
                Some(verdict.limit) <= limit && Some(verdict.view.on_host()) <= limit
            })
        });
        let mut aliases = Vec::new();
        for tree in self.trees_to_search() {
            if linked.values().any(|file| (file.names.len() as u64) < file.links) {
                aliases.extend(search(self.host, &tree, &mut linked));
            }
        }
        aliases.sort();
        aliases.retain(|(of, alias)| {
            self.policy.caps.get(*of).is_some_and(|cap| evaluator.view(alias).on_host() > cap.kind.limit())
        });
        for (of, alias) in aliases {
            self.cap_alias(of, &alias, CapOrigin::HardLink { of });
        }
        let mut reported = BTreeSet::new();
        for file in linked.values().filter(|file| (file.names.len() as u64) < file.links) {
            let cap = self.policy.caps.get(file.cap).filter(|cap| cap.kind == CapKind::Deny);
            let Some(cap) = cap.filter(|_| reported.insert(file.cap)) else { continue };
            let (shown, missing) = (self.policy.show(&file.path), file.links as usize - file.names.len());
            let message = format!("`{shown}` has {} that sbxc did not find", crate::text::count(missing, "hard link"));
            let code = if cap.sealed { Code::NotSealed } else { Code::LooseHardLink };
            self.report.push(
                Diagnostic::new(code, message)
                    .at(&cap.place, "a link in a granted tree would get round this")
                    .help("deny the other names too, or replace the file with a copy of itself"),
            );
        }
    }

    fn linked_files(&self) -> BTreeMap<Identity, Linked> {
        let mut linked = BTreeMap::new();
        let mut add = |cap, path: AbsPath, identity, links| {
            let first = || Linked { cap, path: path.clone(), links, names: BTreeSet::new() };
            linked.entry(identity).or_insert_with(first).names.insert(path.clone());
        };
        let caps = self.policy.caps.iter().enumerate();
        for (id, cap) in caps.filter(|(_, cap)| !matches!(cap.origin, CapOrigin::SecondMount { .. })) {
            for (root, node) in cap.roots().iter().filter_map(|root| Some((root, self.locator.nodes.get(root)?))) {
                match (node.kind, node.identity) {
                    (FileKind::File, Some(identity)) if node.links > 1 => add(id, root.clone(), identity, node.links),
                    (FileKind::Directory, Some(_)) if cap.kind == CapKind::Deny => {
                        visit_files(self.host, root, limits::LINKED_DEPTH, limits::LINKED_ENTRIES, |path, _| {
                            let path = path();
                            if let Some(meta) = self.host.stat(&path).ok().flatten().filter(|meta| meta.links > 1) {
                                add(id, path, meta.identity, meta.links);
                            }
                        });
                    }
                    _ => {}
                }
            }
        }
        linked
    }

    /// Writable trees, where an earlier run could have left a link, and the user's own readable ones.
    fn trees_to_search(&self) -> Vec<AbsPath> {
        let policy = &self.policy;
        let users = |path: &AbsPath| policy.home.iter().chain([&policy.project]).any(|own| path.is_within(own));
        let mut trees = Vec::new();
        for grant in policy.grants.iter().filter(|grant| grant.present) {
            let path = &grant.route.path;
            match grant.kind {
                GrantKind::Write => trees.push(path.clone()),
                GrantKind::Read if users(path) => trees.push(path.clone()),
                _ => continue,
            }
        }
        // The project has a budget of its own, whichever grant shows it.
        trees.retain(|tree| *tree != policy.project);
        trees.sort();
        trees.dedup();
        trees.insert(0, policy.project.clone());
        trees
    }
}

/// Finds further names of the linked files in one tree.
fn search(host: &dyn Host, tree: &AbsPath, linked: &mut BTreeMap<Identity, Linked>) -> Vec<(CapId, AbsPath)> {
    let inodes: BTreeSet<_> = linked.keys().map(|identity| identity.inode).collect();
    let mut found = Vec::new();
    let mut check = |path: AbsPath| {
        let meta = host.stat(&path).ok().flatten();
        if let Some(file) = meta.and_then(|meta| linked.get_mut(&meta.identity))
            && file.names.insert(path.clone())
        {
            found.push((file.cap, path));
        }
    };
    check(tree.clone());
    visit_files(host, tree, limits::PATH_DEPTH, limits::ALIAS_ENTRIES, |path, inode| {
        if inodes.contains(&inode) {
            check(path());
        }
    });
    found
}

/// Calls `visit` with the path and inode number of each regular file, shallowest first.
fn visit_files(
    host: &dyn Host,
    root: &AbsPath,
    depth: usize,
    mut budget: usize,
    mut visit: impl FnMut(&dyn Fn() -> AbsPath, u64),
) {
    let mut pending = VecDeque::from([(root.clone(), 1)]);
    while let Some((directory, level)) = pending.pop_front().filter(|_| budget > 0) {
        if crate::ir::is_always_present(host.facts().os, &directory) {
            continue;
        }
        let mut entries = host.list(&directory, limits::ALIAS_ENTRIES).unwrap_or_default();
        entries.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        entries.truncate(budget);
        budget -= entries.len();
        for entry in entries {
            match entry.kind {
                FileKind::File => visit(&|| directory.join(&*entry.name), entry.inode),
                FileKind::Directory if level < depth => pending.push_back((directory.join(&*entry.name), level + 1)),
                _ => {}
            }
        }
    }
}
