//! The part of `git write` that depends on the whole profile: what else is writable, and what is overridden.

use std::collections::HashSet;
use std::sync::Arc;

use super::guard::{Guard, GuardState};
use super::named::is_overridden;
use super::pointers::Redirection;
use super::search::{self, Found};
use super::user_files::absolute_paths;
use crate::diagnostic::{Code, Diagnostic};
use crate::eval::{Evaluator, Reading, View};
use crate::host::Host;
use crate::ir::{Access, Policy};
use crate::path::AbsPath;
use crate::resolve::Resolver;

/// Each repository that the search finds costs a launch some five mounts and a read of its index.
const FOUND_REPOSITORIES: usize = 32;

impl Resolver<'_> {
    pub(in crate::resolve) fn finish_git(&mut self) {
        let mut all = std::mem::take(&mut self.git.guarded);
        let known: Vec<_> = all.iter().flat_map(|(_, guarded)| guarded.baseline.known.iter().cloned()).collect();
        for (_, guarded) in &mut all {
            self.guard_found_repositories(guarded, &known);
        }
        let checkouts = all.iter().flat_map(|(_, guarded)| &guarded.baseline.checkouts);
        let mut done = checkouts.map(|checkout| checkout.tree.clone()).collect();
        for (_, guarded) in &mut all {
            self.guard_other_trees(guarded, &mut done);
        }
        let configs = if all.is_empty() { Vec::new() } else { self.user_settings().files.clone() };
        for (position, mut guarded) in all {
            self.protect_named(&guarded.named, &configs, &guarded.place);
            self.warn_of_redirections(&guarded);
            guarded.baseline.templates = self.templates();
            guarded.absent_includes.retain(|path| !is_overridden(&self.policy, path));
            if let Some(repository) = self.policy.repositories.get_mut(position) {
                repository.redirects = [guarded.redirects, guarded.absent_includes].concat();
                (repository.submodules, repository.vacant) = (guarded.submodules, guarded.vacant);
                repository.baseline = Some(Arc::new(guarded.baseline));
            }
        }
    }

    fn templates(&mut self) -> Vec<AbsPath> {
        let settings = self.user_settings();
        let named = settings.list.iter().filter(|setting| setting.is("init.templatedir"));
        let spelled: Vec<_> = named.flat_map(|setting| absolute_paths(self.host, &setting.value)).collect();
        spelled.iter().filter_map(|path| Some(self.locator.locate(path).ok()?.route.path)).collect()
    }

    /// `known` has each `.git` that some `git write` has guarded already.
    fn guard_found_repositories(&mut self, guarded: &mut GuardState, known: &[AbsPath]) {
        let Some(tree) = guarded.baseline.trees.first().cloned() else { return };
        let (is_repository, mut budget) = (guarded.baseline.is_repository(), guarded.baseline.budget());
        let automounts = automounts(self.host, &guarded.baseline.trees);
        let mut found = search::search(self.host, &tree, &mut budget, |path| !automounts.contains(path));
        (guarded.baseline.automounts, guarded.baseline.was_cut_short) = (automounts, found.cut_short);
        guarded.baseline.searched = found.git_dirs().collect();
        found.trees.retain(|tree| !known.contains(&tree.join(".git")));
        keep_writable(&self.policy, &mut found);
        let mut guard = Guard::new(self, guarded);
        guard.tolerate_failures();
        for (directory, error) in &found.closed {
            let message = format!("cannot look for a repository in `{}`: {error}", guard.show(directory));
            guard.warn(message, "make the directory accessible, or `protect` it");
        }
        if found.cut_short {
            let message =
                format!("`{}` is too large to search, so repositories in it may be unprotected", guard.show(&tree));
            match is_repository {
                true => guard.note(message),
                false => guard
                    .warn(message, "name each repository in a `git write` of its own, and grant the rest with `write`"),
            }
        }
        let repositories =
            found.trees.iter().map(|tree| (tree, false)).chain(found.bare.iter().map(|bare| (bare, true)));
        for (path, is_bare) in repositories.clone().take(FOUND_REPOSITORIES) {
            if is_bare { guard.bare(path) } else { guard.tree(path) }
        }
        if let Some((first, _)) = repositories.clone().nth(FOUND_REPOSITORIES) {
            let message = format!(
                "`{}` holds {} repositories, and only the hooks and config of the first {FOUND_REPOSITORIES} are protected: not those of `{}`",
                guard.show(&tree),
                repositories.count(),
                guard.show(first),
            );
            guard.warn(message, "start in one of them, or name each of the others in a `git write` of its own");
        }
    }

    /// The worktrees that some other statement makes writable. `done` has the trees that are guarded.
    fn guard_other_trees(&mut self, guarded: &mut GuardState, done: &mut HashSet<AbsPath>) {
        let mut trees = std::mem::take(&mut guarded.other_trees);
        trees.retain(|tree| done.insert(tree.clone()));
        if trees.is_empty() {
            return;
        }
        let evaluator = Evaluator::new(&self.policy, Reading::Effective);
        trees.retain(|tree| evaluator.view(tree) == View::WRITE || is_overridden(&self.policy, tree));
        if !trees.is_empty() {
            guarded.baseline.automounts.extend(automounts(self.host, &trees));
            guarded.baseline.trees.extend(trees.iter().cloned());
        }
        let mut guard = Guard::new(self, guarded);
        guard.tolerate_failures();
        trees.iter().for_each(|tree| guard.tree(tree));
    }

    fn warn_of_redirections(&mut self, guarded: &GuardState) {
        if guarded.baseline.redirections.is_empty() {
            return;
        }
        let evaluator = Evaluator::new(&self.policy, Reading::Effective);
        for redirection in &guarded.baseline.redirections {
            // Where no run can write, this is a stale registration whose path has found another use.
            if matches!(redirection, Redirection::Pointer(pointer) if evaluator.verdict(pointer).granted < Access::Write)
            {
                continue;
            }
            let help = "an earlier run may have written it; restore it or delete the worktree before you run git there";
            let warning = Diagnostic::new(Code::GitUnprotected, redirection.to_string());
            self.report.push(warning.at(&guarded.place, "here").help(help));
        }
    }
}

fn automounts(host: &dyn Host, trees: &[AbsPath]) -> Vec<AbsPath> {
    let mounts = host.mounts().unwrap_or_default().iter().filter(|mount| mount.automount);
    mounts.map(|mount| mount.point.clone()).filter(|point| trees.iter().any(|tree| point.is_beneath(tree))).collect()
}

fn keep_writable(policy: &Policy, found: &mut Found) {
    if found.trees.is_empty() && found.bare.is_empty() && found.closed.is_empty() {
        return;
    }
    let evaluator = Evaluator::new(policy, Reading::Effective);
    // Overrides have not yet opened the caps above them.
    let opens = |path: &AbsPath| policy.grants.iter().any(|it| it.is_override() && it.route.path.is_within(path));
    let is_writable =
        |path: &AbsPath| evaluator.view(path) == View::WRITE || is_overridden(policy, path) || opens(path);
    found.trees.retain(is_writable);
    found.bare.retain(is_writable);
    found.closed.retain(|(path, _)| is_writable(path));
}
