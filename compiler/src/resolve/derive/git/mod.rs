//! `git read` and `git write`. No ancestor's `.git` is looked at, and git is never run.
//!
//! - `vouch` decides what a `.git` pointer may add to a grant, and `user_files` grants what `git settings` covers.
//! - `guard`, `guard_settings` and `named` put caps on what git would run or obey. `finish` adds those that depend on
//!   the whole profile. What they found is kept as a [`Baseline`].
//! - `edit` and `undiscovered` answer the broker during a run, and `audit` compares with the baseline after it.
//! - `config`, `index` and `pointers` read git's file formats, and `settings` gathers the configuration.
//!
//! A *registration* is the directory `worktrees/NAME` that a repository keeps for each linked worktree.

mod audit;
mod baseline;
mod config;
mod edit;
mod finish;
mod guard;
mod guard_settings;
mod index;
mod keys;
mod named;
mod pointers;
mod search;
mod settings;
mod shell;
mod signing;
mod spelling;
mod tracked_secrets;
mod undiscovered;
mod user_files;
mod variables;
mod vouch;

use std::rc::Rc;

use sbxc_grammar::ast::{Mode, Statement, Str};

pub use self::audit::{Audit, Finding, Run};
pub use self::baseline::Baseline;
pub use self::edit::ConfigEdit;
use self::guard::{Guard, GuardState};
pub use self::pointers::Redirection;
use self::settings::Settings;
pub(in crate::resolve) use self::tracked_secrets::warn_of_tracked_secrets;
pub use self::undiscovered::{git_directory_of, named_files};
use self::vouch::Layout;
use crate::host::FileKind;
use crate::ir::{Grant, GrantOrigin, Repository, Vouch};
use crate::locate::End;
use crate::path::{AbsPath, PathMap};
use crate::resolve::Resolver;
use crate::resolve::statements::grants::live;
use crate::source::Place;

/// What the `git` statements share, and leave for [`Resolver::finish_git`].
#[derive(Default)]
pub(in crate::resolve) struct State {
    user_settings: Option<Rc<Settings>>,
    /// By git directory.
    repository_settings: PathMap<Rc<Settings>>,
    /// Each with the position of its repository in the policy.
    guarded: Vec<(usize, GuardState)>,
    /// The first `git settings`.
    grants_settings: Option<Place>,
}

impl Resolver<'_> {
    pub(in crate::resolve) fn git(
        &mut self,
        mode: Mode,
        path: &Str,
        worktrees: bool,
        statement: &Statement,
        place: &Place,
    ) {
        for named in self.primary_paths(std::slice::from_ref(path), place) {
            if self.check_grant(mode, &named, statement).is_none() {
                continue;
            }
            let (tree, place) = (named.found.route.path.clone(), named.place);
            self.policy.grants.push(Grant::new(live(mode), named.found.route, named.trust, place.clone()));
            if named.found.end != End::Present(FileKind::Directory) {
                continue;
            }
            let layout = self.layout(&tree);
            self.explain_layout(&layout, &tree, &place);
            let mut vouched = Vec::new();
            let mut trees = vec![tree.clone()];
            if let Some((_, common)) = directories(&layout, &tree) {
                if let Layout::Vouched(vouch) = &layout {
                    vouched.push((common.clone(), vouch.clone()));
                }
                if worktrees {
                    let siblings = self.siblings(&tree, &common, &layout, &place);
                    trees.extend(siblings.iter().map(|(path, _)| path.clone()));
                    vouched.extend(siblings);
                }
            }
            for (path, vouch) in vouched {
                let origin = GrantOrigin::Git { vouch: Box::new(vouch) };
                self.policy
                    .grants
                    .push(Grant { origin, ..Grant::new(live(mode), path.into(), named.trust, place.clone()) });
            }
            let mut repository = self.repository(&tree, &layout);
            repository.worktrees = worktrees.then(|| (live(mode).access(), place.clone()));
            if mode == Mode::Write {
                repository.guarded = true;
                let mut guarded = GuardState::new(place, trees.clone(), repository.git_dir.clone());
                let mut guard = Guard::new(self, &mut guarded);
                trees.iter().for_each(|tree| guard.tree(tree));
                self.git.guarded.push((self.policy.repositories.len(), guarded));
            }
            self.policy.repositories.push(repository);
        }
    }

    fn explain_layout(&mut self, layout: &Layout, tree: &AbsPath, place: &Place) {
        let shown = self.policy.show(tree);
        let text = match layout {
            Layout::Main | Layout::Vouched(_) => return,
            Layout::Unvouched(reason) => {
                format!("`{shown}` is not vouched for, so git grants nothing extra: {reason}")
            }
            Layout::None => match tree.ancestors().find(|above| self.kind_at(&above.join(".git")).is_some()) {
                Some(above) => format!(
                    "`{shown}` has no `.git`; it lies inside the repository at `{above}`, which is not granted: pass `--project` to work on that"
                ),
                None => format!("`{shown}` has no `.git`, so git grants nothing extra"),
            },
        };
        self.note(place, text);
    }

    /// The other worktrees of a repository that are vouched for, the main one among them.
    fn siblings(&mut self, tree: &AbsPath, common: &AbsPath, layout: &Layout, place: &Place) -> Vec<(AbsPath, Vouch)> {
        let mut siblings = Vec::new();
        if let (Layout::Vouched(own @ Vouch::Worktree { .. }), b".git") = (layout, common.name()) {
            siblings.extend(common.parent().map(|main| (main, own.clone())));
        }
        let registrations = self.subdirectories(&common.join("worktrees")).unwrap_or_else(|error| {
            self.note(place, format!("no worktree is granted: cannot list `{common}/worktrees`: {error}"));
            Vec::new()
        });
        for registration in registrations {
            match self.vouch_for_registration(tree, common, &registration) {
                Ok(vouch) => {
                    if let Vouch::Worktree { worktree, .. } = &vouch {
                        siblings.push((worktree.clone(), vouch.clone()));
                    }
                }
                Err(reason) => self.note(place, format!("a worktree is not vouched for: {reason}")),
            }
        }
        for (path, _) in siblings.extract_if(.., |(path, _)| tree.is_within(path)).collect::<Vec<_>>() {
            if path != *tree {
                self.note(place, format!("the worktree `{path}` is not granted: it lies above the named tree"));
            }
        }
        siblings
    }

    fn repository(&mut self, tree: &AbsPath, layout: &Layout) -> Repository {
        let directories = directories(layout, tree);
        // Only a run with masks needs the user's excludes, but that is not known yet.
        let excludes = directories.as_ref().and_then(|(git_dir, common)| {
            let (user, own) = (self.user_settings(), self.repository_settings(git_dir, common));
            let named = user.list.iter().chain(&own.list).rfind(|setting| setting.is("core.excludesfile"));
            let spelled = match named {
                Some(setting) => spelling::paths(self.host, &setting.value, tree.bytes()).ok()?.into_iter().next()?,
                None => [self.host.facts().config_homes().first()?, b"/git/ignore".as_slice()].concat(),
            };
            let found = self.locator.locate(&spelled).ok()?;
            (found.end == End::Present(FileKind::File)).then_some(found.route.path)
        });
        Repository {
            tree: tree.clone(),
            git_dir: directories.map(|(git_dir, _)| git_dir),
            guarded: false,
            worktrees: None,
            redirects: Vec::new(),
            submodules: Vec::new(),
            vacant: Vec::new(),
            excludes,
            baseline: None,
        }
    }

    /// Masks break `git add -A` in the project whether or not a `git` statement names it.
    pub(in crate::resolve) fn note_project_repository(&mut self) {
        let project = self.policy.project.clone();
        if self.policy.repositories.iter().all(|repository| repository.tree != project) {
            let layout = self.layout(&project);
            let repository = self.repository(&project, &layout);
            self.policy.repositories.extend(repository.git_dir.is_some().then_some(repository));
        }
    }
}

/// A tree's own git directory, and the common one.
fn directories(layout: &Layout, tree: &AbsPath) -> Option<(AbsPath, AbsPath)> {
    match layout {
        Layout::None | Layout::Unvouched(_) => None,
        Layout::Main => Some((tree.join(".git"), tree.join(".git"))),
        Layout::Vouched(Vouch::Worktree { registration, common, .. }) => Some((registration.clone(), common.clone())),
        Layout::Vouched(Vouch::Submodule { git_dir, .. }) => Some((git_dir.clone(), git_dir.clone())),
    }
}
