//! On a file system that ignores case, a file has many names. A mount or a Landlock rule knows one.

use std::collections::BTreeMap;

use super::grade::{Grade, Shortfall};
use crate::eval::Evaluator;
use crate::host::{DirEntry, Host, Mount};
use crate::ir::{Access, GrantKind, Policy, Rule};
use crate::limits;
use crate::path::{AbsPath, PathMap};

/// Finds the caps, holes and scratch directories that another spelling gets round.
pub(super) struct Spellings<'a> {
    evaluator: &'a Evaluator<'a>,
    host: &'a dyn Host,
    /// Empty unless one of them may ignore case.
    mounts: PathMap<&'a Mount>,
    /// The live grants, by their paths in lower case.
    grants: BTreeMap<AbsPath, Vec<&'a AbsPath>>,
    /// Each of those paths and their ancestors in lower case, with its spelling if it has only one.
    spellings: PathMap<Option<&'a [u8]>>,
}

fn lower_case(path: &AbsPath) -> AbsPath {
    if path.bytes().iter().all(|byte| byte.is_ascii() && !byte.is_ascii_uppercase()) {
        return path.clone();
    }
    AbsPath::new(String::from_utf8_lossy(path.bytes()).to_lowercase())
}

impl<'a> Spellings<'a> {
    pub fn new(evaluator: &'a Evaluator<'a>, host: &'a dyn Host) -> Self {
        // Without the table, the policy was not resolved.
        let all = Some(host.mounts().unwrap_or_default()).filter(|all| all.iter().any(|mount| mount.may_fold_case));
        let mounts = all.into_iter().flatten().map(|mount| (mount.point.clone(), mount)).collect();
        let mut grants = BTreeMap::<_, Vec<_>>::new();
        for grant in evaluator.policy().grants.iter().filter(|grant| grant.present && grant.is_live()) {
            grants.entry(lower_case(&grant.route.path)).or_default().push(&grant.route.path);
        }
        let mut spellings = PathMap::default();
        for (lower, path) in grants.iter().flat_map(|(lower, paths)| paths.iter().map(move |path| (lower, *path))) {
            for (lower, spelled) in lower.prefixes().zip(path.prefixes()) {
                match spellings.get_mut(lower) {
                    Some(known) if *known == Some(spelled) => {}
                    Some(known) => *known = None,
                    None => drop(spellings.insert(AbsPath::new(lower), Some(spelled))),
                }
            }
        }
        Self { evaluator, host, mounts, grants, spellings }
    }

    /// Whether a grant spells `path`, or a directory above it, in another way.
    fn is_respelled(&self, path: &AbsPath, lower: &AbsPath) -> bool {
        let known = lower.prefixes().map_while(|lower| self.spellings.get(lower));
        known.zip(path.prefixes()).any(|(known, spelled)| *known != Some(spelled))
    }

    pub fn grade(&self, rule: Rule<'_>) -> Option<Shortfall> {
        let directory = if let Rule::Cap(_, cap) = rule {
            let any_match = cap.search.as_ref().map(|_| cap.route.path.join("match"));
            let left = |root: &AbsPath| cap.kind.limit().max(self.evaluator.verdict(root).limit);
            let mut roots = cap.roots().iter().map(|root| (root, left(root)));
            let found = roots.find_map(|(root, left)| self.folding_directory(root, left));
            found.or_else(|| self.folding_directory(&any_match?, cap.kind.limit()))
        } else if let Rule::Grant(_, grant) = rule {
            let scratch = Some(&grant.route).filter(|_| matches!(grant.kind, GrantKind::Scratch));
            let mut roots = grant.holes.iter().chain(scratch).map(|route| &route.path);
            roots.find_map(|root| self.folding_directory(root, self.evaluator.view(root).on_host()))
        } else {
            None
        }?;
        let shown = self.evaluator.policy().show(&directory);
        let reason = format!("`{shown}` ignores the case of names, so another spelling gets round it");
        Some(Shortfall::new(Grade::Unenforced, reason, "move the files to a file system that tells case apart"))
    }

    /// A directory that ignores case, on a way from a grant to `root` that gives more than `left`.
    fn folding_directory(&self, root: &AbsPath, left: Access) -> Option<AbsPath> {
        let lower = lower_case(root);
        if self.mounts.is_empty() && !self.is_respelled(root, &lower) {
            return None;
        }
        let above = lower.prefixes().filter_map(|prefix| self.grants.get(&AbsPath::new(prefix)));
        let beneath = self.grants.range::<AbsPath, _>(&lower..).take_while(|(path, _)| path.is_within(&lower));
        let mut near = above.chain(beneath.map(|(_, grants)| grants)).flatten();
        near.find_map(|grant| {
            // The directories in which the two are spelled differently, and those that the command looks in.
            let is_respelled = !root.is_within(grant) && !grant.is_within(root);
            let is_suspect = |directory: &AbsPath| match is_respelled {
                true => root.is_beneath(directory) && directory.prefixes().count() == shared_depth(root, grant),
                false => directory.is_within(grant) && self.may_fold_case(directory),
            };
            if !is_respelled && self.mounts.is_empty() {
                return None;
            }
            let mut suspects =
                root.ancestors().filter(is_suspect).filter(|_| self.evaluator.view(grant).on_host() > left);
            suspects.find(|directory| self.folds_case(directory).unwrap_or(!is_respelled && self.is_top(directory)))
        })
    }

    fn may_fold_case(&self, directory: &AbsPath) -> bool {
        directory.prefixes().rev().find_map(|prefix| self.mounts.get(prefix)).is_some_and(|mount| mount.may_fold_case)
    }

    /// Whether nothing above `directory` could tell how its file system treats case.
    fn is_top(&self, directory: &AbsPath) -> bool {
        self.mounts.contains_key(directory)
    }

    /// Looks an entry up under a spelling that is not listed. `None` if there is none to try.
    fn folds_case(&self, directory: &AbsPath) -> Option<bool> {
        let entries = self.host.list(directory, limits::RULES).ok()?;
        let swap = |byte: &u8| if byte.is_ascii_alphabetic() { byte ^ 0x20 } else { *byte };
        let mut others = entries.iter().map(|entry| entry.name.iter().map(swap).collect::<Vec<_>>());
        let other = others.find(|other| entries.iter().all(|entry| *entry.name != **other))?;
        self.host.stat(&directory.join(other)).ok().map(|found| found.is_some())
    }
}

/// The number of prefixes that two paths have in common.
fn shared_depth(a: &AbsPath, b: &AbsPath) -> usize {
    a.prefixes().zip(b.prefixes()).take_while(|(a, b)| a == b).count()
}

/// Removes from a listing the entries that `named` has under another spelling.
pub(super) fn drop_respelled<'a>(
    entries: &mut Vec<DirEntry>,
    policy: &Policy,
    named: impl Iterator<Item = &'a AbsPath>,
) {
    let inode = |path: &AbsPath| Some(policy.nodes.get(path)?.identity?.inode);
    let names: BTreeMap<_, _> = named.filter_map(|path| Some((inode(path)?, path.name()))).collect();
    entries.retain(|entry| !names.get(&entry.inode).is_some_and(|name| name.eq_ignore_ascii_case(&entry.name)));
}
