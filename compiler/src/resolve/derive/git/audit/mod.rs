//! Compares the guarded repositories after a run with what they were at launch.

mod repositories;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use super::baseline::{Baseline, Checkout};
use super::index::{Entry, Index, Wanted};
use super::pointers::{self, Redirection};
use super::settings::Format;
use crate::host::{DirEntry, FileKind, Host, HostError};
use crate::ir::{Access, Policy};
use crate::limits;
use crate::locate::Locator;
use crate::path::AbsPath;

/// Something that a run left for git to run or obey.
#[derive(Debug, PartialEq)]
pub enum Finding {
    /// The index records this directory as a repository, and did not at launch.
    Gitlink(AbsPath),
    /// An entry of the index at or near a capped path was added, changed or removed. `path` is the
    /// first of `count` under one cap.
    IndexEntry {
        path: AbsPath,
        count: usize,
    },
    IndexUnreadable {
        git_dir: AbsPath,
        cause: HostError,
    },
    Redirection(Redirection),
    /// A new git directory for a submodule.
    Module(AbsPath),
    /// A hook, a configuration or a pointer that no cap covered.
    Unprotected(AbsPath),
    NotChecked {
        path: AbsPath,
        cause: HostError,
    },
}

/// What only the launcher knows about the run.
pub trait Run {
    /// Whether a file was created or changed since the launch. In doubt, it was.
    fn has_changed(&self, path: &AbsPath) -> bool;

    /// Whether a directory's times show that it was renamed since the launch. A later write in it hides that.
    fn was_renamed(&self, directory: &AbsPath) -> bool;

    /// How many directory entries the search for repositories may read, if more than a launch does.
    fn search_entries(&self) -> usize;

    fn is_out_of_time(&self) -> bool;
}

pub struct Audit {
    baselines: Vec<Arc<Baseline>>,
    /// By git directory, each index with its entries near the capped paths, as it was before the run.
    indexes: HashMap<AbsPath, Result<Index, HostError>>,
    /// The capped paths in the guarded trees.
    capped: BTreeSet<AbsPath>,
    /// The length of the longest of them.
    longest: usize,
    /// Paths beneath those that may be written all the same.
    opened: Vec<AbsPath>,
    /// Whether no repository could gain a hook or a harmful setting, so that only those that had one matter.
    is_brokered: bool,
}

fn wanted_in<'a>(tree: &AbsPath, capped: &'a BTreeSet<AbsPath>, opened: &'a [AbsPath]) -> Wanted<'a> {
    let inside = |path: &'a AbsPath| path.strip(tree);
    Wanted::new(capped.iter().filter_map(inside), opened.iter().filter_map(inside))
}

impl Audit {
    /// Call it before the command starts.
    pub fn new(policy: &Policy, host: &dyn Host) -> Self {
        let baselines: Vec<_> =
            policy.repositories.iter().filter_map(|repository| repository.baseline.clone()).collect();
        let trees = || baselines.iter().flat_map(|baseline| &baseline.trees);
        let links = policy.caps.iter().flat_map(|cap| &cap.route.links).map(|link| &link.at);
        let capped = policy.caps.iter().flat_map(|cap| cap.roots()).chain(links).filter(|path| {
            let mut inner = trees().filter_map(|tree| path.strip(tree));
            inner.any(|inner| crate::path::components(inner).all(|part| part != b".git"))
        });
        let opened =
            policy.grants.iter().filter(|grant| !grant.opens.is_empty() && grant.kind.access() == Access::Write);
        let capped: BTreeSet<_> = capped.cloned().collect();
        let longest = capped.iter().map(|path| path.bytes().len()).max().unwrap_or_default();
        let opened: Vec<_> = opened.map(|grant| grant.route.path.clone()).collect();
        let mut indexes = HashMap::new();
        for Checkout { tree, git_dir, index } in baselines.iter().flat_map(|baseline| &baseline.checkouts) {
            let wanted = wanted_in(tree, &capped, &opened);
            let read = || match index.covers(&wanted) {
                true => Ok(index.clone()),
                false => Index::read(host, git_dir, index.hash, Some(&wanted)),
            };
            indexes.entry(git_dir.clone()).or_insert_with(read);
        }
        Self { baselines, indexes, capped, longest, opened, is_brokered: false }
    }

    /// For a run in which no repository can gain a hook or a harmful setting.
    #[must_use]
    pub fn beside_broker(self) -> Self {
        Self { is_brokered: true, ..self }
    }

    /// The files of each index. [`Run::has_changed`] must notice when one is removed or replaced.
    pub fn index_files(&self) -> impl Iterator<Item = &AbsPath> {
        self.baselines.iter().flat_map(|baseline| &baseline.checkouts).flat_map(|checkout| &checkout.index.files)
    }

    pub fn findings(&self, host: &dyn Host, run: &dyn Run) -> Vec<Finding> {
        if self.baselines.is_empty() {
            return Vec::new();
        }
        let known = self.baselines.iter().flat_map(|baseline| baseline.known.iter().chain(&baseline.git_dirs));
        let (known, locator) = (known.cloned().collect(), Locator::new(host));
        let mut check = Check { audit: self, host, run, locator, known, clean: HashMap::new(), findings: Vec::new() };
        let mut seen = HashSet::new();
        for baseline in &self.baselines {
            for checkout in &baseline.checkouts {
                if seen.insert(checkout.git_dir.join("index"))
                    && checkout.index.files.iter().any(|file| run.has_changed(file))
                {
                    check.index(checkout);
                }
            }
            for git_dir in baseline.git_dirs.iter().filter(|git_dir| seen.insert((*git_dir).clone())) {
                check.modules(&git_dir.join("modules"));
                check.registrations(git_dir, baseline);
            }
        }
        for baseline in
            self.baselines.iter().filter(|baseline| baseline.trees.iter().any(|tree| seen.insert(tree.join("HEAD"))))
        {
            check.other_repositories(baseline);
        }
        let mut findings = std::mem::take(&mut check.findings);
        findings.retain(|finding| match finding {
            Finding::Gitlink(tree) if self.is_brokered => !check.is_harmless(&tree.join(".git")),
            Finding::Module(git_dir) if self.is_brokered => !check.is_harmless(git_dir),
            _ => true,
        });
        findings
    }

    /// The nearest capped directory above a path.
    fn cap_above(&self, path: &AbsPath) -> Option<AbsPath> {
        let above = path.prefixes().rev().skip(1).filter(|prefix| prefix.len() <= self.longest);
        above.map(AbsPath::new).find(|above| self.capped.contains(above))
    }

    fn is_capped(&self, path: &AbsPath) -> bool {
        let covered = self.capped.contains(path) || self.cap_above(path).is_some();
        covered && !self.opened.iter().any(|opened| path.is_within(opened))
    }

    /// A file or a symlink in the place of a directory above a cap would replace the capped path too.
    fn is_above_a_cap(&self, path: &AbsPath) -> bool {
        self.capped.range::<AbsPath, _>(path..).next().is_some_and(|next| next.is_beneath(path))
    }
}

struct Check<'a> {
    audit: &'a Audit,
    host: &'a dyn Host,
    run: &'a dyn Run,
    locator: Locator<'a>,
    /// Each `.git` and git directory that was guarded, or that a finding is already about.
    known: HashSet<AbsPath>,
    /// For each common directory that a pointer has led to, whether it has nothing for git to run.
    clean: HashMap<AbsPath, bool>,
    findings: Vec<Finding>,
}

impl Check<'_> {
    fn index(&mut self, Checkout { tree, git_dir, index: before }: &Checkout) {
        let wanted = wanted_in(tree, &self.audit.capped, &self.audit.opened);
        let after = match Index::read(self.host, git_dir, before.hash, Some(&wanted)) {
            Ok(index) => index,
            Err(cause) => return self.findings.push(Finding::IndexUnreadable { git_dir: git_dir.clone(), cause }),
        };
        for link in after.gitlinks.iter().filter(|link| before.gitlinks.binary_search(link).is_err()) {
            self.known.insert(tree.join(link).join(".git"));
            self.findings.push(Finding::Gitlink(tree.join(link)));
        }
        let not_checked = |cause| Finding::NotChecked { path: git_dir.join("index"), cause };
        let before = match self.audit.indexes.get(git_dir).map_or(Ok(before), Result::as_ref) {
            Ok(before) if !before.is_cut_short() && !after.is_cut_short() => before,
            Ok(_) => {
                let cause = HostError::Other("it has too many entries under protected paths".into());
                return self.findings.push(not_checked(cause));
            }
            Err(cause) => return self.findings.push(not_checked(cause.clone())),
        };
        let relevant = |entry: Entry<'_>| {
            // The launch may have kept more than that.
            if !entry.is_directory() && !wanted.includes(entry.path) {
                return None;
            }
            let path = tree.join(entry.path);
            // Git opens a sparse directory that is on disk, and what it holds is in no index.
            let is_opaque = entry.is_directory() && self.host.stat(&path).map_or(true, |found| found.is_some());
            let is_above = !entry.is_gitlink() && self.audit.is_above_a_cap(&path);
            (is_opaque || is_above || self.audit.is_capped(&path)).then(|| (path, entry.mode, entry.object.to_vec()))
        };
        let [before, after] =
            [before, &after].map(|index| index.entries().filter_map(relevant).collect::<BTreeSet<_>>());
        let changed: BTreeSet<_> = before.symmetric_difference(&after).map(|(path, ..)| path.clone()).collect();
        let mut by_cap = BTreeMap::new();
        for path in changed {
            let root = self.audit.cap_above(&path).unwrap_or_else(|| path.clone());
            by_cap.entry(root).or_insert((path, 0)).1 += 1;
        }
        self.findings.extend(by_cap.into_values().map(|(path, count)| Finding::IndexEntry { path, count }));
    }

    /// The entries of a directory, sorted. The command can close or fill one to hide what it planted.
    fn list(&mut self, directory: &AbsPath) -> Vec<(AbsPath, FileKind)> {
        let mut entries = self.host.list(directory, limits::GIT_DIRECTORIES).unwrap_or_else(|cause| {
            if !matches!(cause, HostError::Absent | HostError::NotAFile(_)) && self.run.has_changed(directory) {
                self.findings.push(Finding::NotChecked { path: directory.clone(), cause });
            }
            Vec::new()
        });
        entries.sort_by(|a, b| a.name.cmp(&b.name));
        entries.iter().map(|DirEntry { name, kind, .. }| (directory.join(&**name), *kind)).collect()
    }

    /// The command can give a submodule any name in `.gitmodules`, so every new git directory counts.
    fn modules(&mut self, root: &AbsPath) {
        let mut pending = vec![root.clone()];
        for _ in 0..limits::GIT_DIRECTORIES * 2 {
            let Some(path) = pending.pop() else { return };
            let kind = self.locator.look(&path);
            if self.known.contains(&path) && (kind != Ok(Some(FileKind::Symlink)) || !self.run.has_changed(&path)) {
                continue;
            }
            let mut has = |name| matches!(self.locator.look(&path.join(name)), Ok(Some(_)));
            match kind {
                Ok(Some(FileKind::Directory)) if !(has("HEAD") || (has("config") && has("hooks"))) => {
                    pending.extend(self.list(&path).into_iter().map(|(child, _)| child));
                }
                Ok(Some(FileKind::Directory | FileKind::Symlink)) => self.findings.push(Finding::Module(path)),
                Ok(_) => {}
                Err(cause) => self.findings.push(Finding::NotChecked { path, cause }),
            }
        }
        self.findings
            .push(Finding::NotChecked { path: root.clone(), cause: HostError::TooLarge(limits::GIT_DIRECTORIES) });
    }

    fn registrations(&mut self, common: &AbsPath, baseline: &Baseline) {
        let directory = common.join("worktrees");
        let mut redirections = Vec::new();
        let registrations = match self.locator.look(&directory) {
            Ok(None) => return,
            Ok(Some(FileKind::Symlink)) => {
                redirections.push(Redirection::Symlink(directory));
                Vec::new()
            }
            _ => self.list(&directory),
        };
        for (registration, kind) in registrations {
            if !matches!(kind, FileKind::Directory | FileKind::Symlink) {
                continue;
            }
            let pointer = pointers::worktree_pointer(self.host, &mut self.locator, &registration);
            redirections.extend(pointers::redirection(
                self.host,
                &mut self.locator,
                common,
                &registration,
                pointer.as_ref(),
            ));
            if let Some(tree) = pointer.as_ref().and_then(AbsPath::parent)
                && kind == FileKind::Directory
                && !baseline.registrations.contains(&registration)
            {
                self.new_index(&tree, &registration, common);
            }
            self.known.extend(pointer);
            if kind == FileKind::Directory {
                self.worktree_config(&registration.join("config.worktree"), baseline);
                self.modules(&registration.join("modules"));
            }
        }
        redirections.retain(|redirection| !baseline.redirections.contains(redirection));
        self.findings.extend(redirections.into_iter().map(Finding::Redirection));
    }

    /// The index of a worktree that was added during the run. A checkout leaves each submodule empty.
    fn new_index(&mut self, tree: &AbsPath, git_dir: &AbsPath, common: &AbsPath) {
        let format = Format::of(&pointers::settings_in(self.host, &common.join("config")).unwrap_or_default());
        let index = match Index::read(self.host, git_dir, format.hash, Some(&Wanted::default())) {
            Ok(index) => index,
            Err(cause) => return self.findings.push(Finding::IndexUnreadable { git_dir: git_dir.clone(), cause }),
        };
        for path in index.gitlinks.iter().map(|link| tree.join(link)) {
            if !matches!(self.host.stat(&path.join(".git")), Ok(None)) && self.known.insert(path.join(".git")) {
                self.findings.push(Finding::Gitlink(path));
            }
        }
    }

    fn worktree_config(&mut self, file: &AbsPath, baseline: &Baseline) {
        if self.locator.look(file) == Ok(None) || !self.run.has_changed(file) {
            return;
        }
        let text = self.host.read(file, limits::GIT_CONFIG_BYTES);
        if !self.audit.is_brokered && !text.is_ok_and(|text| baseline.is_worktree_copy(&text)) {
            self.findings.push(Finding::Unprotected(file.clone()));
        }
    }
}
