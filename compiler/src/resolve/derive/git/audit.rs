//! Compares the guarded repositories after a run with what they were at launch.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use super::index::{Entry, Index};
use super::pointers::{self, Redirection};
use super::search::{self, Budget, Found};
use super::settings::Format;
use super::{config, keys};
use crate::host::{DirEntry, FileKind, Host, HostError};
use crate::ir::{Access, Policy};
use crate::limits;
use crate::locate::Locator;
use crate::path::AbsPath;
use crate::source::Place;

/// How much of one index, at or near the capped paths, is compared.
const COMPARED_BYTES: usize = 32 << 20;

/// What one `git write` found and protected at launch.
#[derive(Debug, Default)]
pub struct Baseline {
    /// The statement.
    pub place: Option<Place>,
    /// The user's own `init.templateDir`, from which git copies hooks into each new repository.
    pub templates: Vec<AbsPath>,
    /// The granted work trees, the named one first.
    pub(super) trees: Vec<AbsPath>,
    /// Mount points in them that a search must not set off.
    pub(super) automounts: Vec<AbsPath>,
    /// Whether the search for other repositories ran out of its budget.
    pub(super) was_cut_short: bool,
    /// The git directories that it came upon, guarded or not.
    pub(super) searched: HashSet<AbsPath>,
    pub(super) checkouts: Vec<Checkout>,
    /// The main git directories.
    pub(super) git_dirs: Vec<AbsPath>,
    /// Each `.git` that was there, and each symlink among the submodules' git directories.
    pub(super) known: HashSet<AbsPath>,
    pub(super) registrations: HashSet<AbsPath>,
    pub(super) redirections: Vec<Redirection>,
    /// The text of each `config.worktree`, which `git worktree add` may copy.
    pub(super) worktree_configs: Vec<Vec<u8>>,
}

impl Baseline {
    /// Whether a `config.worktree` has only harmless settings, and those that `git worktree add` copies from another.
    pub fn is_worktree_copy(&self, text: &[u8]) -> bool {
        let copied: HashSet<_> = self.worktree_configs.iter().flat_map(|text| config::parse(text)).collect();
        // A relative include would name another file here, which nothing protects.
        let is_copy = |setting: &config::Setting| {
            let moves = keys::is_include(setting) && !matches!(setting.value.first(), Some(b'/' | b'~'));
            copied.contains(setting) && !moves && !setting.is("core.worktree")
        };
        config::parse(text).iter().all(|setting| keys::is_harmless(setting) || is_copy(setting))
    }

    /// The work trees whose repositories were protected.
    pub fn guarded_trees(&self) -> impl Iterator<Item = &AbsPath> {
        self.checkouts.iter().map(|checkout| &checkout.tree)
    }

    pub(super) fn is_repository(&self) -> bool {
        self.trees.first().is_some_and(|tree| self.known.contains(&tree.join(".git")) || self.git_dirs.contains(tree))
    }

    /// For the search that a launch makes in the named tree.
    pub(super) fn budget(&self) -> Budget {
        if self.is_repository() { Budget::REPOSITORY } else { Budget::WORKSPACE }
    }
}

#[derive(Debug)]
pub(super) struct Checkout {
    pub tree: AbsPath,
    pub git_dir: AbsPath,
    pub index: Index,
}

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
    /// The capped paths in the guarded trees.
    capped: BTreeSet<AbsPath>,
    /// The length of the longest of them.
    longest: usize,
    /// Paths beneath those that may be written all the same.
    opened: Vec<AbsPath>,
    /// Whether no repository could gain a hook or a harmful setting, so that only those that had one matter.
    is_brokered: bool,
}

impl Audit {
    pub fn new(policy: &Policy) -> Self {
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
        let opened = opened.map(|grant| grant.route.path.clone()).collect();
        Self { baselines, capped, longest, opened, is_brokered: false }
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
        let mut check = Check { audit: self, host, run, locator, known, plain: HashMap::new(), findings: Vec::new() };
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
            Finding::Gitlink(tree) if self.is_brokered => !check.is_plain(&tree.join(".git")),
            Finding::Module(git_dir) if self.is_brokered => !check.is_plain(git_dir),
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
    /// Whether a common directory that some pointer leads to has nothing for git to run.
    plain: HashMap<AbsPath, bool>,
    findings: Vec<Finding>,
}

impl Check<'_> {
    fn index(&mut self, Checkout { tree, git_dir, index: before }: &Checkout) {
        let after = match Index::read(self.host, git_dir, before.hash) {
            Ok(index) => index,
            Err(cause) => return self.findings.push(Finding::IndexUnreadable { git_dir: git_dir.clone(), cause }),
        };
        for link in after.gitlinks.iter().filter(|link| before.gitlinks.binary_search(link).is_err()) {
            self.known.insert(tree.join(link).join(".git"));
            self.findings.push(Finding::Gitlink(tree.join(link)));
        }
        // Most entries are told apart by their first component, without building a path.
        let first = |path: &[u8]| crate::path::components(path).next().map(Vec::from);
        let starts: HashSet<_> = self.audit.capped.iter().filter_map(|path| first(path.strip(tree)?)).collect();
        let relevant = |entry: &Entry<'_>| {
            let near = crate::path::components(entry.path).next().is_some_and(|part| starts.contains(part));
            if !near && !entry.is_directory() {
                return None;
            }
            let path = tree.join(entry.path);
            // Git opens a sparse directory that is on disk, and what it holds is in no index.
            let is_opaque = entry.is_directory() && self.host.stat(&path).map_or(true, |found| found.is_some());
            let is_above = !entry.is_gitlink() && self.audit.is_above_a_cap(&path);
            (is_opaque || is_above || self.audit.is_capped(&path)).then_some(path)
        };
        let [Some(before), Some(after)] = [before, &after].map(|index| {
            let (mut entries, mut bytes) = (BTreeSet::new(), 0);
            index.scan(|entry| {
                if bytes <= COMPARED_BYTES
                    && let Some(path) = relevant(&entry)
                {
                    bytes += path.bytes().len() + entry.object.len();
                    entries.insert((path, entry.mode, entry.object.to_vec()));
                }
            });
            (bytes <= COMPARED_BYTES).then_some(entries)
        }) else {
            let cause = HostError::Other("it has too many entries under protected paths".into());
            return self.findings.push(Finding::NotChecked { path: git_dir.join("index"), cause });
        };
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
        let index = match Index::read(self.host, git_dir, format.hash) {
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

    /// Repositories that the launch did not find, or that were made since.
    fn other_repositories(&mut self, baseline: &Baseline) {
        let Some(named) = baseline.trees.first() else { return };
        let (audit, run) = (self.audit, self.run);
        let wanted = |path: &AbsPath| {
            let is_closed = audit.capped.contains(path) && !audit.opened.iter().any(|opened| opened.is_within(path));
            !is_closed && !baseline.automounts.contains(path)
        };
        let at_launch = baseline.budget();
        let found = search::search(self.host, named, &mut { at_launch }, wanted);
        // The command can fill the tree, to push a repository out of this search and the next launch's.
        if found.cut_short && !baseline.was_cut_short && !audit.is_brokered {
            let cause = HostError::Other("it has grown too large to search for repositories".into());
            self.findings.push(Finding::NotChecked { path: named.clone(), cause });
        }
        self.found(named, found, |git_dir| !baseline.was_cut_short && !baseline.searched.contains(git_dir));
        let entries = run.search_entries();
        if entries > at_launch.entries {
            let mut budget = Budget { levels: limits::PATH_DEPTH, is_thorough: true, directories: entries, entries };
            for tree in &baseline.trees {
                let found = search::search(self.host, tree, &mut budget, |path| wanted(path) && !run.is_out_of_time());
                self.found(tree, found, |_| false);
            }
        }
    }

    /// `is_new` tells a git directory that was not in its place at launch, however old its files are.
    fn found(&mut self, tree: &AbsPath, found: Found, is_new: impl Fn(&AbsPath) -> bool) {
        let run = self.run;
        let was_moved = |path: &AbsPath| {
            path.prefixes().map(AbsPath::new).any(|above| above.is_beneath(tree) && run.was_renamed(&above))
        };
        let has_changed =
            |path: &AbsPath| run.has_changed(path) || path.parent().is_some_and(|above| was_moved(&above));
        for git_dir in found.git_dirs() {
            if !self.known.insert(git_dir.clone()) {
                continue;
            }
            let is_directory = self.locator.look(&git_dir) == Ok(Some(FileKind::Directory));
            if self.audit.is_brokered {
                // The command can only have moved such a repository there, or pointed at it.
                let has_come =
                    is_new(&git_dir) || if is_directory { was_moved(&git_dir) } else { has_changed(&git_dir) };
                if has_come && !self.is_plain(&git_dir) {
                    self.findings.push(Finding::Unprotected(git_dir));
                }
                continue;
            }
            let suspects = match is_directory {
                true => self.suspects(&git_dir),
                _ if self.is_plain_worktree(&git_dir) => continue,
                _ => vec![git_dir.clone()],
            };
            for path in suspects.into_iter().filter(|path| is_new(&git_dir) || has_changed(path)) {
                self.findings.push(Finding::Unprotected(path));
            }
        }
        for (path, cause) in found.closed {
            if self.known.insert(path.join(".git")) && has_changed(&path) {
                self.findings.push(Finding::NotChecked { path, cause });
            }
        }
    }

    /// Whether the repository that a `.git` or a git directory stands for has only what the broker would let in.
    fn is_plain(&mut self, git: &AbsPath) -> bool {
        let git_dir = pointers::follow(self.host, &mut self.locator, git, "gitdir: ").unwrap_or_else(|| git.clone());
        let common = pointers::follow(self.host, &mut self.locator, &git_dir.join("commondir"), "").unwrap_or(git_dir);
        if self.audit.baselines.iter().any(|baseline| baseline.git_dirs.contains(&common)) {
            return true;
        }
        let settings = pointers::settings_in(self.host, &common.join("config"));
        let read = |path: &AbsPath| self.host.read(path, limits::GIT_CONFIG_BYTES).ok();
        let is_users = |hook: &[u8]| {
            let mut templates = self.audit.baselines.iter().flat_map(|baseline| &baseline.templates);
            templates.any(|template| read(&template.join("hooks").join(hook)) == read(&common.join("hooks").join(hook)))
        };
        let has_no_hook = match self.host.list(&common.join("hooks"), limits::GIT_DIRECTORIES) {
            Ok(hooks) => hooks.iter().all(|hook| hook.name.ends_with(b".sample") || is_users(&hook.name)),
            Err(error) => error == HostError::Absent,
        };
        has_no_hook && settings.is_ok_and(|list| list.iter().all(|it| keys::is_harmless(it) || it.is("core.worktree")))
    }

    /// Whether a `.git` belongs to an intact worktree of a repository with no suspects.
    fn is_plain_worktree(&mut self, pointer: &AbsPath) -> bool {
        let Some(registration) = pointers::follow(self.host, &mut self.locator, pointer, "gitdir: ") else {
            return false;
        };
        let Some(common) = pointers::follow(self.host, &mut self.locator, &registration.join("commondir"), "") else {
            return false;
        };
        if registration.parent() != Some(common.join("worktrees"))
            || pointers::worktree_pointer(self.host, &mut self.locator, &registration).as_ref() != Some(pointer)
        {
            return false;
        }
        if !self.plain.contains_key(&common) {
            let is_plain = self.suspects(&common).is_empty();
            self.plain.insert(common.clone(), is_plain);
        }
        self.plain.get(&common) == Some(&true)
    }

    /// What a git directory holds for git to run or obey, beyond what `init`, `clone` and `worktree add` leave.
    fn suspects(&mut self, git_dir: &AbsPath) -> Vec<AbsPath> {
        let mut suspects = Vec::new();
        let mut configs = vec![git_dir.join("config"), git_dir.join("config.worktree")];
        let mut others = vec![git_dir.join("commondir"), git_dir.join("modules")];
        let hooks = self.children(git_dir.join("hooks"), &mut suspects);
        suspects.extend(hooks.into_iter().filter(|hook| !hook.name().ends_with(b".sample")));
        for registration in self.children(git_dir.join("worktrees"), &mut suspects) {
            // The search comes to the worktree's `.git` on its own.
            match pointers::redirection(self.host, &mut self.locator, git_dir, &registration, None) {
                Some(Redirection::Commondir(file)) => suspects.push(file),
                Some(_) => suspects.push(registration),
                None => {
                    configs.push(registration.join("config.worktree"));
                    others.push(registration.join("modules"));
                }
            }
        }
        configs.retain(|file| {
            !pointers::settings_in(self.host, file).is_ok_and(|list| list.iter().all(keys::is_harmless))
        });
        others.retain(|path| self.locator.look(path) != Ok(None));
        [configs, suspects, others].concat()
    }

    /// Sorted. The directory is itself a suspect if it is a symlink, or cannot be listed.
    fn children(&mut self, directory: AbsPath, suspects: &mut Vec<AbsPath>) -> Vec<AbsPath> {
        let kind = self.locator.look(&directory);
        if kind == Ok(None) {
            return Vec::new();
        }
        let entries = self.host.list(&directory, limits::GIT_DIRECTORIES);
        let mut children: Vec<_> = entries.iter().flatten().map(|entry| directory.join(&*entry.name)).collect();
        children.sort();
        if entries.is_err() || kind == Ok(Some(FileKind::Symlink)) {
            suspects.push(directory);
        }
        children
    }
}
