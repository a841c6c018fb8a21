//! A hard link that was made before the run is another name for a capped file.
//!
//! sbxc looks a little way into what is capped. Only a file with several links starts a search.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use crate::diagnostic::{Code, Diagnostic};
use crate::eval::{Evaluator, Reading, View};
use crate::host::{FileKind, Host, HostError, Identity};
use crate::ir::{Access, Cap, CapKind, CapOrigin, GrantKind, Node, PathRule, Policy};
use crate::limits;
use crate::path::{AbsPath, PathMap};
use crate::resolve::Resolver;

/// A file with more than one name.
#[derive(Default)]
struct Linked {
    links: u64,
    names: BTreeSet<AbsPath>,
}

type LinkedFiles = BTreeMap<Identity, Linked>;
type Unlisted = Vec<(AbsPath, HostError)>;

impl Linked {
    fn missing(&self) -> usize {
        (self.links as usize).saturating_sub(self.names.len())
    }

    /// The least that any rule leaves of it, with that rule and the name that it covers.
    fn tightest(&self, evaluator: &Evaluator<'_>) -> Option<(Access, PathRule, AbsPath)> {
        let restrictions = self.names.iter().flat_map(|name| {
            let verdict = evaluator.verdict(name);
            let cap = if verdict.view == View::COPY { None } else { verdict.cap };
            let cap = cap.map(|id| (verdict.limit, PathRule::Cap(id), name.clone()));
            cap.into_iter().chain(verdict.hole.map(|id| (verdict.granted, PathRule::Grant(id), name.clone())))
        });
        restrictions.min_by_key(|(limit, rule, _)| (*limit, matches!(rule, PathRule::Grant(_))))
    }
}

impl Resolver<'_> {
    pub(in crate::resolve) fn cap_hard_links(&mut self) {
        let (mut files, unlisted) = linked_files(&self.policy, &self.locator.nodes, self.host);
        for (directory, error) in unlisted {
            let verdict = Evaluator::new(&self.policy, Reading::Effective).verdict(&directory);
            let Some(place) = verdict.rule().and_then(|rule| self.policy.place(rule)) else { continue };
            let message = format!("cannot look for hard links in `{}`: {error}", self.policy.show(&directory));
            self.report.push(
                Diagnostic::new(Code::LooseHardLink, message)
                    .at(place, "a link in a granted tree would get round this")
                    .help("let yourself list the directory, or name the secrets in it one by one"),
            );
        }
        if files.is_empty() {
            return;
        }
        let policy = &self.policy;
        let evaluator = Evaluator::new(policy, Reading::Effective);
        files.retain(|_, file| file.tightest(&evaluator).is_some());
        for tree in self.trees_to_search() {
            if files.values().any(|file| file.missing() > 0) {
                search(self.host, &tree, &mut files);
            }
        }
        // A file that the profile opens by this very name is open on purpose.
        let named: BTreeSet<_> =
            policy.grants.iter().filter(|grant| !grant.opens.is_empty()).map(|grant| &grant.route.path).collect();
        let (mut aliases, mut reported) = (Vec::new(), BTreeSet::new());
        for (file, (limit, rule, name)) in files.values().filter_map(|file| Some((file, file.tightest(&evaluator)?))) {
            let open =
                file.names.iter().filter(|alias| evaluator.view(alias).on_host() > limit && !named.contains(alias));
            aliases.extend(open.map(|alias| (alias.clone(), rule)));
            if limit > Access::None || file.missing() == 0 {
                continue;
            }
            let Some(place) = policy.place(rule) else { continue };
            let sealed = evaluator.caps_over(&name).iter().any(|(_, cap)| cap.sealed);
            if reported.insert((rule, sealed)) {
                let links = crate::text::count(file.missing(), "hard link");
                let message = format!("`{}` has {links} that sbxc did not find", policy.show(&name));
                self.report.push(
                    Diagnostic::new(if sealed { Code::NotSealed } else { Code::LooseHardLink }, message)
                        .at(place, "a link in a granted tree would get round this")
                        .help("deny the other names too, or replace the file with a copy of itself"),
                );
            }
        }
        aliases.sort();
        for (alias, rule) in aliases {
            self.cover_alias(rule, &alias, |of| CapOrigin::HardLink { of });
        }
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

/// Whether a policy that was resolved with [`Inputs::assume_no_hard_links`](super::Inputs) was wrong to.
pub fn has_hard_links(policy: &Policy, host: &dyn Host) -> bool {
    let (files, unlisted) = linked_files(policy, &policy.nodes, host);
    !(files.is_empty() && unlisted.is_empty())
}

/// Also gives the user's own directories that could not be listed.
fn linked_files(policy: &Policy, nodes: &PathMap<Node>, host: &dyn Host) -> (LinkedFiles, Unlisted) {
    let (mut files, mut unlisted) = (LinkedFiles::new(), Unlisted::new());
    let mut add = |path: AbsPath, identity, links| {
        let file = files.entry(identity).or_default();
        file.links = links;
        file.names.insert(path);
    };
    let mut look = |root: &AbsPath, inside: bool, covers: &dyn Fn(&AbsPath) -> bool| match nodes.get(root) {
        Some(node) if node.kind == FileKind::Directory && inside => {
            let missed = visit_files(host, root, limits::LINKED_DEPTH, limits::LINKED_ENTRIES, |path, _| {
                let path = path();
                let found = covers(&path).then(|| host.stat(&path).ok().flatten()).flatten();
                if let Some(meta) = found.filter(|meta| meta.links > 1) {
                    add(path, meta.identity, meta.links);
                }
            });
            unlisted.extend(
                missed.into_iter().filter(|(directory, _)| covers(directory) && !host.is_unwritable(directory)),
            );
        }
        Some(node) if node.kind == FileKind::File && node.links > 1 && covers(root) => {
            if let Some(identity) = node.identity {
                add(root.clone(), identity, node.links);
            }
        }
        _ => {}
    };
    let walked = |base: &AbsPath| {
        policy
            .grants
            .iter()
            .any(|grant| matches!(grant.kind, GrantKind::Read | GrantKind::Write) && base.is_within(&grant.route.path))
    };
    // A journal links to the user's files on purpose.
    let is_journals = |cap: &Cap| (&cap.origin, cap.kind) == (&CapOrigin::Own, CapKind::Deny);
    for cap in
        policy.caps.iter().filter(|cap| !matches!(cap.origin, CapOrigin::SecondMount { .. }) && !is_journals(cap))
    {
        // Package managers hard-link whole trees, and those get protected, but not denied.
        let inside = cap.kind == CapKind::Deny;
        cap.roots().iter().for_each(|root| look(root, inside, &|_| true));
        if cap.search.is_some() && !walked(&cap.route.path) {
            look(&cap.route.path, inside, &|path| cap.covers(path));
        }
    }
    policy.grants.iter().flat_map(|grant| &grant.holes).for_each(|hole| look(&hole.path, true, &|_| true));
    (files, unlisted)
}

/// Finds further names of the files in one tree.
fn search(host: &dyn Host, tree: &AbsPath, files: &mut LinkedFiles) {
    let inodes: BTreeSet<_> = files.keys().map(|identity| identity.inode).collect();
    let mut check = |path: AbsPath| {
        if let Some(file) = host.stat(&path).ok().flatten().and_then(|meta| files.get_mut(&meta.identity)) {
            file.names.insert(path);
        }
    };
    check(tree.clone());
    // A name in a directory that cannot be listed stays missing, and that has its warning.
    visit_files(host, tree, limits::PATH_DEPTH, limits::ALIAS_ENTRIES, |path, inode| {
        if inodes.contains(&inode) {
            check(path());
        }
    });
}

/// Calls `visit` with the path and inode number of each regular file, shallowest first.
fn visit_files(
    host: &dyn Host,
    root: &AbsPath,
    depth: usize,
    mut budget: usize,
    mut visit: impl FnMut(&dyn Fn() -> AbsPath, u64),
) -> Unlisted {
    let mut unlisted = Unlisted::new();
    let mut pending = VecDeque::from([(root.clone(), 1)]);
    while budget > 0
        && let Some((directory, level)) = pending.pop_front()
    {
        if crate::ir::is_always_present(host.facts().os, &directory) {
            continue;
        }
        let mut entries = match host.list(&directory, limits::ALIAS_ENTRIES) {
            Ok(entries) => entries,
            Err(HostError::Absent | HostError::NotAFile(_)) => continue,
            Err(error) => {
                unlisted.push((directory, error));
                continue;
            }
        };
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
    unlisted
}
