//! One walk of the host for all glob caps.
//!
//! It enters a directory only if some pattern could match beneath it and some grant shows
//! something there, and it never follows a symlink. It sees the host as it will be at launch, with
//! the directories that `materialise` creates.

use std::collections::{BTreeMap, BTreeSet};

use crate::diagnostic::{Code, Diagnostic};
use crate::eval::{Evaluator, Reading};
use crate::host::{DirEntry, FileKind, Host, HostError};
use crate::ir::{Cap, CapId, CapOrigin, Grant, GrantKind, GrantOrigin, Policy, Search, is_always_present};
use crate::limits;
use crate::locate::End;
use crate::path::{AbsPath, components};
use crate::resolve::Resolver;
use crate::resolve::statements::caps::cover;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum SearchResult {
    Match,
    Unsearchable,
}

/// The roots of some grants.
struct Roots(BTreeSet<AbsPath>);

impl Roots {
    fn of(policy: &Policy, keep: impl Fn(&Grant) -> bool) -> Self {
        let live = |grant: &&Grant| grant.present && keep(grant);
        Self(policy.grants.iter().filter(live).map(|grant| grant.route.path.clone()).collect())
    }

    fn any_within(&self, path: &AbsPath) -> bool {
        self.0.range::<AbsPath, _>(path..).next().is_some_and(|root| root.is_within(path))
    }

    /// The children of `directory` that are a root or lie above one.
    fn children_towards(&self, directory: &AbsPath) -> Vec<DirEntry> {
        let beneath = self.0.range::<AbsPath, _>(directory..).map_while(|root| root.strip(directory));
        let names: BTreeSet<_> = beneath.filter_map(|rest| components(rest).next()).collect();
        names.into_iter().map(directory_entry).collect()
    }
}

fn directory_entry(name: &[u8]) -> DirEntry {
    DirEntry { name: name.into(), kind: FileKind::Directory, inode: 0 }
}

struct Walk<'a> {
    host: &'a dyn Host,
    policy: &'a Policy,
    searches: Vec<(CapId, &'a Search)>,
    shown: Roots,
    /// A match at or above one of these covers the private directory.
    scratch: Roots,
    /// What `materialise` will create in each directory.
    created: BTreeMap<AbsPath, Vec<DirEntry>>,
    /// Beneath a match, these are the only places that could still be open.
    openings: Roots,
    budget: usize,
    findings: Vec<(CapId, AbsPath, SearchResult)>,
    cut_off: BTreeSet<CapId>,
    /// The dead mounts on the way, which can be neither searched nor capped.
    unresponsive: Vec<AbsPath>,
}

impl<'a> Walk<'a> {
    /// The finished walk, unless the policy has no glob.
    fn all(policy: &'a Policy, host: &'a dyn Host, created: BTreeMap<AbsPath, Vec<DirEntry>>) -> Option<Self> {
        let caps = policy.caps.iter().enumerate();
        let searches: Vec<_> = caps.filter_map(|(id, cap)| Some((id, cap.search.as_deref()?))).collect();
        if searches.is_empty() {
            return None;
        }
        let is_scratch = |grant: &Grant| matches!(grant.kind, GrantKind::Scratch);
        let mut walk = Self {
            host,
            policy,
            searches,
            shown: Roots::of(policy, |grant| !is_scratch(grant)),
            scratch: Roots::of(policy, |grant| is_scratch(grant) && !matches!(grant.origin, GrantOrigin::BuiltIn)),
            created,
            openings: Roots::of(policy, |grant| matches!(grant.origin, GrantOrigin::Override { .. })),
            budget: limits::GLOB_ENTRIES,
            findings: Vec::new(),
            cut_off: BTreeSet::new(),
            unresponsive: Vec::new(),
        };
        walk.run();
        walk.findings.sort();
        walk.findings.dedup();
        Some(walk)
    }

    fn run(&mut self) {
        let bases: BTreeSet<_> = self.searches.iter().map(|(.., search)| &search.pattern.base).collect();
        let mut pending: Vec<(AbsPath, bool, Vec<usize>)> = Vec::new();
        for base in bases {
            if !pending.last().is_some_and(|(outer, ..)| base.is_within(outer)) {
                let shown = base.ancestors().any(|above| self.shown.0.contains(&above));
                pending.push((base.clone(), shown, (0..self.searches.len()).collect()));
            }
        }
        while let Some((directory, shown, active)) = pending.pop() {
            let shown = (shown && directory.bytes() != b"/dev") || self.shown.0.contains(&directory);
            if !is_always_present(self.policy.os, &directory) {
                let next = self.visit(&directory, shown || self.shown.any_within(&directory), &active);
                pending.extend(next.into_iter().map(|(child, active)| (child, shown, active)));
            }
        }
    }

    /// Records the matches in a directory. Returns each subdirectory with the searches left for it.
    ///
    /// Of a directory that no grant leads into, the sandbox has only the way to its scratch directories.
    fn visit(&mut self, directory: &AbsPath, is_granted: bool, active: &[usize]) -> Vec<(AbsPath, Vec<usize>)> {
        let mut live = Vec::new();
        let mut last_exception = (&[][..], false);
        for (index, &(id, search)) in active.iter().filter_map(|i| Some((*i, self.searches.get(*i)?))) {
            // The patterns of one statement share their exceptions.
            if search.except != last_exception.0 {
                last_exception = (&search.except, search.excepted_from(directory).is_some());
            }
            if !last_exception.1
                && let Some(state) = search.pattern.enter(directory)
            {
                live.push((index, id, search, search.pattern.last_name(state)));
            }
        }
        if live.is_empty() {
            return Vec::new();
        }
        let too_deep = directory.prefixes().count() > limits::PATH_DEPTH - 1;
        let listing = if is_granted {
            self.host.list(directory, self.budget)
        } else {
            Ok(self.scratch.children_towards(directory))
        };
        let entries = match listing {
            Ok(entries) if !too_deep => entries,
            Err(HostError::Absent | HostError::NotAFile(_)) => Vec::new(),
            Err(HostError::TooLarge(_)) => {
                self.cut_off.extend(live.iter().map(|(_, id, ..)| *id));
                return Vec::new();
            }
            Err(HostError::Unresponsive(point)) => {
                self.unresponsive.push(point);
                self.cut_off.extend(live.iter().map(|(_, id, ..)| *id));
                return Vec::new();
            }
            Ok(_) | Err(HostError::Other(_)) => {
                self.findings
                    .extend(live.iter().map(|(_, id, ..)| (*id, directory.clone(), SearchResult::Unsearchable)));
                return Vec::new();
            }
        };
        self.budget = self.budget.saturating_sub(entries.len());
        let created = if is_granted { self.created.remove(directory).unwrap_or_default() } else { Vec::new() };
        let mut next = Vec::new();
        for entry in entries.into_iter().chain(created) {
            let mut settled = Vec::new();
            for &(index, id, search, last) in &live {
                if !last.is_some_and(|last| last.matches(&entry.name)) {
                    continue;
                }
                let path = directory.join(&*entry.name);
                if search.excepted_from(&path).is_none() {
                    // The other searches go on: a symlink that they match may lead out of here.
                    if !self.openings.any_within(&path) {
                        settled.push(index);
                    }
                    self.findings.push((id, path, SearchResult::Match));
                }
            }
            if entry.kind == FileKind::Directory {
                let left = live.iter().map(|(index, ..)| *index).filter(|index| !settled.contains(index));
                next.push((directory.join(&*entry.name), left.collect()));
            }
        }
        next
    }
}

/// What a search finds that the one at launch did not.
#[derive(Debug)]
pub enum NewMatch {
    Found(AbsPath),
    /// A directory that cannot be listed, or the start of a search that was cut off.
    Unsearchable(AbsPath),
}

/// Searches again, for a launcher that has to report what its globs did not cover.
pub fn new_matches(policy: &Policy, host: &dyn Host) -> Vec<(CapId, NewMatch)> {
    let Some(walk) = Walk::all(policy, host, BTreeMap::new()) else { return Vec::new() };
    let launch = Evaluator::new(policy, Reading::Launch);
    let is_new = |(id, path, _): &(CapId, AbsPath, SearchResult)| {
        let Some(cap) = policy.caps.get(*id) else { return false };
        // A symlink that matched has its own check, and its target a cap.
        let is_known_link = policy.kind(path) == Some(FileKind::Symlink)
            && policy.caps.iter().any(|other| {
                other.origin == CapOrigin::MatchedLink { of: *id }
                    && other.route.links.iter().any(|link| link.at == *path)
            });
        !is_known_link && cap.roots().binary_search(path).is_err() && launch.view(path).on_host() > cap.kind.limit()
    };
    let found = walk.findings.into_iter().filter(is_new).map(|(id, path, result)| match result {
        SearchResult::Match => (id, NewMatch::Found(path)),
        SearchResult::Unsearchable => (id, NewMatch::Unsearchable(path)),
    });
    let start = |id: CapId| Some((id, NewMatch::Unsearchable(policy.caps.get(id)?.route.path.clone())));
    found.chain(walk.cut_off.into_iter().filter_map(start)).collect()
}

impl Resolver<'_> {
    pub(in crate::resolve) fn search_globs(&mut self) {
        if self.globs == 0 {
            return;
        }
        let mut created = BTreeMap::<_, Vec<_>>::new();
        for (path, _) in self.locator.nodes.iter().filter(|(path, node)| node.identity.is_none() && !path.is_root()) {
            created.entry(path.parent().unwrap_or_else(AbsPath::root)).or_default().push(directory_entry(path.name()));
        }
        let Some(walk) = Walk::all(&self.policy, self.host, created) else { return };
        let Walk { mut findings, mut cut_off, unresponsive, .. } = walk;
        self.locator.unresponsive.extend(unresponsive);
        cut_off.extend(findings.drain(findings.len().min(limits::RULES)..).map(|(id, ..)| id));
        for (id, path, finding) in findings {
            self.record(id, &path, finding);
        }
        for id in cut_off {
            if let Some(search) = self.policy.caps.get_mut(id).and_then(|cap| cap.search.as_mut()) {
                search.complete = false;
            }
        }
    }

    fn record(&mut self, id: CapId, path: &AbsPath, finding: SearchResult) {
        let Some(cap) = self.policy.caps.get_mut(id) else { return };
        // A path that is too long to name is covered by way of its directory.
        let found =
            std::iter::once(path.clone()).chain(path.ancestors()).find_map(|up| self.locator.locate(up.bytes()).ok());
        let Some(found) = found else { return };
        let origin = match (finding, &found.end) {
            _ if !found.route.links.is_empty() => CapOrigin::MatchedLink { of: id },
            (_, End::System | End::Absent) => return,
            (SearchResult::Match, End::Present(_)) if found.route.path == *path => {
                if let Some(search) = &mut cap.search {
                    search.matches.push(path.clone());
                }
                return;
            }
            _ => CapOrigin::Unsearchable { of: id },
        };

        let derived = Cap::new(cap.kind, cover(found), origin, cap.place.clone());
        let derived = Cap { trust: cap.trust, sealed: cap.sealed, ..derived };
        if derived.covers(&self.policy.project) {
            return match (&derived.origin, &mut cap.search) {
                (CapOrigin::Unsearchable { .. }, Some(search)) => search.complete = false,
                // Anyone who can write the tree can plant such a link.
                _ => self.drop_alias(&derived),
            };
        }
        if matches!(derived.origin, CapOrigin::Unsearchable { .. }) {
            let message =
                format!("`{}` cannot be searched, so it is capped whole", self.policy.show(&derived.route.path));
            self.report.push(
                Diagnostic::new(Code::Unsearchable, message)
                    .at(&derived.place, "it may hold a match for this")
                    .help("make the directory readable, or list it after `except`"),
            );
        }
        self.policy.caps.push(derived);
    }
}
