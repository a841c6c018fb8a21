//! The caps of `git write`: all that git would later run or obey outside the sandbox.

use std::collections::HashSet;

use crate::diagnostic::{Code, Diagnostic};
use crate::host::{FileKind, HostError};
use crate::ir::{Absence, Cap, CapKind, CapOrigin, Repository, Route};
use crate::limits;
use crate::locate::End;
use crate::path::AbsPath;
use crate::resolve::Resolver;
use crate::resolve::statements::caps::cover;
use crate::source::Place;

/// Past this many worktrees, the registration of one that is not granted is protected whole. That
/// takes one mount instead of four, but `git gc` can no longer tidy it.
const MANY_WORKTREES: usize = 64;

pub(super) struct Guard<'r, 'a> {
    resolver: &'r mut Resolver<'a>,
    place: &'r Place,
    /// The work trees that the statement grants.
    trees: &'r [AbsPath],
    repository: &'r mut Repository,
    seen: HashSet<AbsPath>,
    capped: HashSet<Vec<u8>>,
}

impl<'r, 'a> Guard<'r, 'a> {
    pub fn new(
        resolver: &'r mut Resolver<'a>,
        place: &'r Place,
        trees: &'r [AbsPath],
        repository: &'r mut Repository,
    ) -> Self {
        Self { resolver, place, trees, repository, seen: HashSet::new(), capped: HashSet::new() }
    }

    fn protect(&mut self, spelled: &[u8], absence: Absence) {
        if !self.capped.insert(spelled.to_vec()) {
            return;
        }
        // No file can have a path that does not resolve, so git cannot obey one.
        if let Some(found) = self.resolver.locator.locate(spelled).ok().filter(|found| !found.is_system()) {
            let absence = if found.end == End::System { Absence::Existing } else { absence };
            self.add(cover(found), absence);
        }
    }

    fn add(&mut self, route: Route, absence: Absence) {
        let cap = Cap::new(CapKind::Protect, route, CapOrigin::Git, self.place.clone());
        self.resolver.policy.caps.push(Cap { absence, ..cap });
    }

    /// Keeps the symlinks on the way to a git directory in place, by way of a cap inside it.
    fn pin_way(&mut self, git_dir: &[u8]) {
        self.protect(&[git_dir, b"/config.worktree"].concat(), Absence::Existing);
    }

    /// Has `run` report the path if it appears.
    fn watch(&mut self, path: AbsPath) {
        let absent = self
            .resolver
            .locator
            .locate(path.bytes())
            .is_ok_and(|found| found.end == End::Absent && found.route.links.is_empty());
        self.repository.vacant.extend(absent.then_some(path));
    }

    /// An earlier run can remove `HEAD`, but not the two that were protected.
    fn is_git_directory(&mut self, directory: &AbsPath) -> bool {
        let mut kind = |name| self.resolver.kind_at(&directory.join(name));
        kind("HEAD").is_some()
            || (kind("config").is_some_and(|kind| kind != FileKind::Directory) && kind("hooks").is_some())
    }

    fn refuse(&mut self, file: &AbsPath, error: &HostError) {
        let message = format!("cannot tell which files git obeys: cannot read `{file}`: {error}");
        let help = "make it ordinary and readable, or use `git read`";
        self.resolver.report.push(Diagnostic::new(Code::BadHost, message).at(self.place, "here").help(help));
    }

    /// An earlier run may have made `file` unreadable, to leave what it names unguarded.
    fn or_refuse<T>(&mut self, read: Result<Vec<T>, HostError>, file: &AbsPath) -> Vec<T> {
        read.unwrap_or_else(|error| {
            if error != HostError::Absent {
                self.refuse(file, &error);
            }
            Vec::new()
        })
    }

    fn over_limit(&mut self) -> bool {
        let over = self.seen.len() > limits::GIT_DIRECTORIES;
        if over {
            let message = format!("this repository has more than {} worktrees and submodules", limits::GIT_DIRECTORIES);
            let help = "run `git worktree prune`, or use `git read`";
            self.resolver.report.push(Diagnostic::new(Code::Limit, message).at(self.place, "here").help(help));
        }
        over
    }

    /// Guards whatever repository git would find in `tree`, vouched for or not: a cap only narrows.
    pub fn tree(&mut self, tree: &AbsPath) {
        let pointer = tree.join(".git");
        if !self.seen.insert(pointer.clone()) || self.over_limit() {
            return;
        }
        let Ok(found) = self.resolver.locator.locate(pointer.bytes()) else { return };
        // With a `HEAD` of its own, git takes a tree whose `.git` is spoiled for a bare repository.
        self.watch(tree.join("HEAD"));
        let git_dir = match found.end {
            End::Absent if found.route.links.is_empty() => return self.repository.vacant.push(pointer),
            End::Absent => return,
            End::Present(FileKind::Directory) => {
                // A link out of the granted trees is no repository to the command; `run` reports a swap.
                if !found.route.links.is_empty() && self.trees.iter().any(|granted| found.route.path.is_within(granted))
                {
                    self.pin_way(pointer.bytes());
                }
                found.route.path
            }
            End::System => return,
            End::Present(_) | End::Blocked { .. } => {
                let route = cover(found);
                self.add(route.clone(), Absence::Existing);
                let Ok(spelled) = self.resolver.read_pointer(&route.path, "gitdir: ") else { return };
                let Ok(named) = self.resolver.locator.locate(&spelled) else { return };
                if !named.route.links.is_empty() {
                    self.pin_way(&spelled);
                }
                named.route.path
            }
        };
        let registered = git_dir.parent().filter(|parent| parent.name() == b"worktrees").and_then(|up| up.parent());
        let common = match registered {
            Some(common) if self.resolver.kind_at(&git_dir.join("commondir")).is_some() => common,
            _ => git_dir.clone(),
        };
        // A pointer can name any directory; only a repository is worth placeholders.
        if git_dir != pointer && !self.is_git_directory(&common) {
            return;
        }
        self.git_directory(&common);
        self.configuration(tree, &git_dir, &common);
        let submodules = super::gitlinks(self.resolver.host, tree, &git_dir);
        for submodule in self.or_refuse(submodules, &git_dir.join("index")) {
            self.repository.submodules.push(submodule.clone());
            // `git submodule update` adopts what it finds there.
            self.watch(git_dir.join("modules").join(submodule.strip(tree).unwrap_or_default()));
            self.tree(&submodule);
        }
    }

    /// A main git directory, with its worktrees' registrations and its submodules.
    fn git_directory(&mut self, directory: &AbsPath) {
        if !self.seen.insert(directory.join("HEAD")) || self.over_limit() {
            return;
        }
        self.hooks(directory.join("hooks").bytes(), Absence::Placeholder);
        for name in ["config", "config.worktree"] {
            self.protect(directory.join(name).bytes(), Absence::PlaceholderFile);
        }
        self.repository.redirects.push(directory.join("commondir"));
        self.modules(&directory.join("modules"));
        let registrations = self.list(&directory.join("worktrees"));
        let many = registrations.len() > MANY_WORKTREES;
        for registration in registrations {
            let pointer = self.resolver.follow_pointer(&registration.join("gitdir"), "").ok();
            let pointer = pointer
                .filter(|pointer| pointer.name() == b".git" && self.resolver.kind_at(pointer) == Some(FileKind::File));
            let granted = pointer.as_ref().and_then(AbsPath::parent).is_some_and(|tree| self.trees.contains(&tree));
            if many && !granted {
                self.protect(registration.bytes(), Absence::Existing);
            } else {
                for name in ["gitdir", "commondir"] {
                    self.protect(registration.join(name).bytes(), Absence::Existing);
                }
                self.protect(registration.join("config.worktree").bytes(), Absence::PlaceholderFile);
                self.modules(&registration.join("modules"));
            }
            // A worktree may be checked out inside a granted one.
            let inside = |tree: &AbsPath| self.trees.iter().any(|granted| tree.is_within(granted));
            if let Some(pointer) = pointer {
                match pointer.parent().filter(inside) {
                    Some(tree) if !many => self.tree(&tree),
                    _ => self.protect(pointer.bytes(), Absence::Existing),
                }
            }
        }
    }

    /// A submodule's name may hold slashes, so its git directory may lie at any depth.
    fn modules(&mut self, directory: &AbsPath) {
        for child in self.list(directory) {
            if self.is_git_directory(&child) {
                self.git_directory(&child);
                if let Some(tree) = self.resolver.configured_worktree(&child) {
                    self.tree(&tree);
                }
            } else if self.seen.insert(child.clone()) && !self.over_limit() {
                self.modules(&child);
            }
        }
    }

    /// What cannot be listed is protected whole.
    fn list(&mut self, directory: &AbsPath) -> Vec<AbsPath> {
        self.resolver.subdirectories(directory).unwrap_or_else(|error| {
            self.resolver.note(self.place, format!("`{directory}` is protected whole: {error}"));
            self.protect(directory.bytes(), Absence::Existing);
            Vec::new()
        })
    }

    /// A directory of hooks, and the scripts that links in it lead to.
    fn hooks(&mut self, spelled: &[u8], absence: Absence) {
        self.protect(spelled, absence);
        let Ok(found) = self.resolver.locator.locate(spelled) else { return };
        if found.end != End::Present(FileKind::Directory) {
            return;
        }
        let entries = self.resolver.host.list(&found.route.path, limits::GIT_DIRECTORIES);
        let mut entries = self.or_refuse(entries, &found.route.path);
        entries.retain(|entry| entry.kind == FileKind::Symlink);
        entries.sort_by(|a, b| a.name.cmp(&b.name));
        for entry in entries {
            self.protect(found.route.path.join(&*entry.name).bytes(), Absence::Existing);
        }
    }

    fn configuration(&mut self, tree: &AbsPath, git_dir: &AbsPath, common: &AbsPath) {
        let settings = self.resolver.git_settings(git_dir, common);
        if let Some((file, error)) = settings.unreadable {
            self.refuse(&file, &error);
        }
        let in_tree = |spelled: &[u8], absence| {
            let path = AbsPath::new(spelled);
            if path.is_within(tree) || path.is_within(common) { absence } else { Absence::Existing }
        };
        // The user's own files may be links into the tree, as with a dotfiles repository.
        for file in settings.read.iter().filter(|file| file.is_within(tree) && !file.is_within(common)) {
            self.protect(file.bytes(), Absence::Existing);
        }
        for included in &settings.included {
            self.protect(included, in_tree(included, Absence::PlaceholderFile));
        }
        // Conditions on includes are not evaluated, so any of these may be the one that counts.
        for setting in settings.list.iter().filter(|s| s.name == "core.hookspath" && !s.value.is_empty()) {
            let hooks = self.resolver.git_path(&setting.value, tree);
            self.hooks(&hooks, in_tree(&hooks, Absence::Placeholder));
        }
    }
}
