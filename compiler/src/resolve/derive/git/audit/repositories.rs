//! Searches for repositories that the launch did not protect, and judges what the run left in them.

use super::super::baseline::Baseline;
use super::super::pointers::Redirection;
use super::super::search::{self, Budget, Found};
use super::super::{keys, pointers};
use super::{Check, Finding};
use crate::host::{FileKind, HostError};
use crate::limits;
use crate::path::AbsPath;

impl Check<'_> {
    /// Repositories that the launch did not find, or that were made since.
    pub(super) fn other_repositories(&mut self, baseline: &Baseline) {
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
        self.check_found(named, found, |git_dir| !baseline.was_cut_short && !baseline.searched.contains(git_dir));
        let entries = run.search_entries();
        if entries > at_launch.entries {
            let mut budget = Budget { levels: limits::PATH_DEPTH, is_thorough: true, directories: entries, entries };
            for tree in &baseline.trees {
                let found = search::search(self.host, tree, &mut budget, |path| wanted(path) && !run.is_out_of_time());
                self.check_found(tree, found, |_| false);
            }
        }
    }

    /// `is_new` tells a git directory that was not in its place at launch, however old its files are.
    fn check_found(&mut self, tree: &AbsPath, found: Found, is_new: impl Fn(&AbsPath) -> bool) {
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
                let has_appeared =
                    is_new(&git_dir) || if is_directory { was_moved(&git_dir) } else { has_changed(&git_dir) };
                if has_appeared && !self.is_harmless(&git_dir) {
                    self.findings.push(Finding::Unprotected(git_dir));
                }
                continue;
            }
            let suspects = match is_directory {
                true => self.suspects(&git_dir),
                _ if self.is_clean_worktree(&git_dir) => continue,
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
    pub(super) fn is_harmless(&mut self, git: &AbsPath) -> bool {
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
    fn is_clean_worktree(&mut self, pointer: &AbsPath) -> bool {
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
        if !self.clean.contains_key(&common) {
            let is_clean = self.suspects(&common).is_empty();
            self.clean.insert(common.clone(), is_clean);
        }
        self.clean.get(&common) == Some(&true)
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
