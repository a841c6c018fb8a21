//! `git read` and `git write`. Only the named tree's own `.git` is looked at, and git is never run.

mod config;
mod guard;
mod index;
mod settings;
mod vouch;

use std::collections::BTreeMap;

use sbxc_grammar::ast::{Mode, Statement, Str};

use self::guard::Guard;
use self::vouch::Layout;
use crate::diagnostic::{Code, Diagnostic, Report};
use crate::eval::{Evaluator, Reading, View};
use crate::host::{FileKind, Host, HostError};
use crate::ir::{Access, CapKind, Grant, GrantOrigin, Policy, Repository, Vouch};
use crate::limits;
use crate::locate::End;
use crate::path::{AbsPath, components};
use crate::resolve::Resolver;
use crate::resolve::statements::grants::live;
use crate::source::Place;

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
                let mut guard = Guard::new(self, &place, &trees, &mut repository);
                trees.iter().for_each(|tree| guard.tree(tree));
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
            let settings = self.git_settings(git_dir, common);
            let named = settings.list.iter().rfind(|setting| setting.name == "core.excludesfile");
            let default = || Some([self.host.facts().config_homes().first()?, b"/git/ignore".as_slice()].concat());
            let spelled = named.map(|setting| self.git_path(&setting.value, tree)).or_else(default)?;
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

/// Scans the index, and the shared parts of a split one.
fn scan_index(host: &dyn Host, git_dir: &AbsPath, mut visit: impl FnMut(&[u8], bool)) -> Result<(), HostError> {
    let entries = host.list(git_dir, limits::GIT_DIRECTORIES * 10)?;
    for entry in entries.iter().filter(|entry| *entry.name == *b"index" || entry.name.starts_with(b"sharedindex.")) {
        let bytes = host.read(&git_dir.join(&*entry.name), limits::GIT_INDEX_BYTES)?;
        index::scan(&bytes, &mut visit).ok_or_else(|| HostError::Other("it is damaged".into()))?;
    }
    Ok(())
}

/// The directories of `tree` that its index records as repositories of their own, sorted.
pub fn gitlinks(host: &dyn Host, tree: &AbsPath, git_dir: &AbsPath) -> Result<Vec<AbsPath>, HostError> {
    let mut links = Vec::new();
    scan_index(host, git_dir, |path, is_link| {
        if is_link && !path.is_empty() && components(path).all(|part| part != b"..") {
            links.push(tree.join(path));
        }
    })?;
    links.sort();
    links.dedup();
    Ok(links)
}

/// A mask hides a file, but not the copy that git holds.
pub(in crate::resolve) fn warn_of_tracked_secrets(policy: &Policy, host: &dyn Host, report: &mut Report) {
    for repository in &policy.repositories {
        let denies = policy.caps.iter().filter(|cap| cap.kind == CapKind::Deny);
        let roots = denies.flat_map(|cap| cap.roots().iter().map(move |root| (root, cap)));
        let denied: BTreeMap<_, _> =
            roots.filter_map(|(root, cap)| Some((root.strip(&repository.tree)?, cap))).collect();
        let (Some(git_dir), false) = (&repository.git_dir, denied.is_empty()) else { continue };
        let evaluator = Evaluator::new(policy, Reading::Effective);
        if evaluator.view(git_dir).on_host() == Access::None {
            continue;
        }
        let mut tracked = BTreeMap::new();
        // An index that cannot be read is one that git cannot use either.
        let _ = scan_index(host, git_dir, |path, _| {
            let ends = path.iter().enumerate().filter(|(_, byte)| **byte == b'/').map(|(at, _)| at);
            for (root, cap) in ends.chain([path.len()]).filter_map(|end| denied.get_key_value(path.get(..end)?)) {
                if !tracked.contains_key(root) && evaluator.view(&repository.tree.join(path)) == View::HIDDEN {
                    tracked.insert(*root, (repository.tree.join(path), *cap));
                }
            }
        });
        for (path, cap) in tracked.into_values() {
            let message =
                format!("`{}` is denied, but git tracks it, so `git show` still prints it", policy.show(&path));
            report.push(
                Diagnostic::new(Code::TrackedSecret, message)
                    .at(&cap.place, "denied here")
                    .help("remove it from the repository and its history; until then `git add -A` fails on it too"),
            );
        }
    }
}
