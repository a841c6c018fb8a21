//! The caps of `git write`: all that git would later run or obey outside the sandbox.

use std::collections::{HashMap, HashSet};

use super::baseline::{Baseline, Checkout};
use super::index::Index;
use super::named::Named;
use super::pointers::{self, Redirection};
use super::{config, keys};
use crate::diagnostic::{Code, Diagnostic};
use crate::host::{FileKind, HostError};
use crate::ir::{Absence, Cap, CapKind, CapOrigin, Route};
use crate::limits;
use crate::locate::End;
use crate::path::AbsPath;
use crate::resolve::Resolver;
use crate::resolve::statements::caps::cover;
use crate::source::Place;

/// Past this many worktrees, the registration of one that is not granted is protected whole. That
/// takes one mount instead of four, but `git gc` can no longer tidy it.
const MANY_WORKTREES: usize = 64;

/// What one `git write` has come across so far.
pub(super) struct GuardState {
    pub place: Place,
    pub baseline: Baseline,
    pub redirects: Vec<AbsPath>,
    pub submodules: Vec<AbsPath>,
    pub vacant: Vec<AbsPath>,
    /// Included files that are absent and get no placeholder.
    pub absent_includes: Vec<AbsPath>,
    pub named: Vec<Named>,
    /// Worktrees that the statement does not grant, though another may.
    pub other_trees: Vec<AbsPath>,
    /// Each tree and git directory whose settings have been gone through.
    pub configured: HashSet<(AbsPath, AbsPath)>,
    /// The git directory of the tree that the statement names.
    own_git_dir: Option<AbsPath>,
    /// What has been visited: the `.git` of each tree, the `HEAD` of each git directory, and the directories under `modules`.
    seen: HashSet<AbsPath>,
    /// The paths that have a cap, as spelled.
    capped: HashSet<Vec<u8>>,
}

impl GuardState {
    /// `trees` are the work trees that the statement grants, the named one first.
    pub fn new(place: Place, trees: Vec<AbsPath>, own_git_dir: Option<AbsPath>) -> Self {
        Self {
            baseline: Baseline { place: Some(place.clone()), trees, ..Baseline::default() },
            place,
            redirects: Vec::new(),
            submodules: Vec::new(),
            vacant: Vec::new(),
            absent_includes: Vec::new(),
            named: Vec::new(),
            other_trees: Vec::new(),
            configured: HashSet::new(),
            own_git_dir,
            seen: HashSet::new(),
            capped: HashSet::new(),
        }
    }
}

pub(super) struct Guard<'r, 'a> {
    pub resolver: &'r mut Resolver<'a>,
    pub state: &'r mut GuardState,
    /// Whether a file that cannot be read is only a warning.
    tolerant: bool,
}

impl<'r, 'a> Guard<'r, 'a> {
    pub fn new(resolver: &'r mut Resolver<'a>, state: &'r mut GuardState) -> Self {
        Self { resolver, state, tolerant: false }
    }

    /// A broken repository that merely lies in the tree must not keep every command from running.
    pub fn tolerate_failures(&mut self) {
        self.tolerant = true;
    }

    pub fn show(&self, path: &AbsPath) -> String {
        self.resolver.policy.show(path)
    }

    pub fn note(&mut self, text: String) {
        self.resolver.note(&self.state.place, text);
    }

    pub fn warn(&mut self, message: String, help: &str) {
        self.report(Code::GitUnprotected, message, help);
    }

    fn report(&mut self, code: Code, message: String, help: &str) {
        self.resolver.report.push(Diagnostic::new(code, message).at(&self.state.place, "here").help(help));
    }

    pub fn is_granted(&self, path: &AbsPath) -> bool {
        self.state.baseline.trees.iter().any(|tree| path.is_within(tree))
    }

    /// Whether a path lies in the registration of a worktree other than the named one.
    pub fn is_in_another_worktree(&self, path: &AbsPath) -> bool {
        let is_registry =
            |above: &AbsPath| above.name() == b"worktrees" && self.state.seen.contains(&above.join("../HEAD"));
        let own = self.state.own_git_dir.as_ref();
        path.ancestors()
            .any(|above| is_registry(&above) && !own.is_some_and(|own| own.is_beneath(&above) && path.is_within(own)))
    }

    /// Adds a `protect` cap. Returns false if this spelling already has one.
    pub fn protect(&mut self, spelled: &[u8], absence: Absence) -> bool {
        if !self.state.capped.insert(spelled.to_vec()) {
            return false;
        }
        // No file can have a path that does not resolve, so git cannot obey one.
        if let Some(found) = self.resolver.locator.locate(spelled).ok().filter(|found| !found.is_system()) {
            let absence = if found.end == End::System { Absence::Existing } else { absence };
            self.add(cover(found), absence);
        }
        true
    }

    fn add(&mut self, route: Route, absence: Absence) {
        let cap = Cap::new(CapKind::Protect, route, CapOrigin::Git, self.state.place.clone());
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
        self.state.vacant.extend(absent.then_some(path));
    }

    /// An earlier run can have removed `HEAD`, but not `config` and `hooks`, which were protected.
    fn is_git_directory(&mut self, directory: &AbsPath) -> bool {
        let mut kind = |name| self.resolver.kind_at(&directory.join(name));
        kind("HEAD").is_some()
            || (kind("config").is_some_and(|kind| kind != FileKind::Directory) && kind("hooks").is_some())
    }

    pub fn refuse(&mut self, file: &AbsPath, error: &HostError) {
        let message = format!("cannot tell which files git obeys: cannot read `{file}`: {error}");
        let code = if self.tolerant { Code::GitUnprotected } else { Code::BadHost };
        self.report(code, message, "make it ordinary and readable, or use `git read`");
    }

    /// An earlier run may have made `file` unreadable, to leave what it names unguarded.
    pub fn or_refuse<T>(&mut self, read: Result<T, HostError>, file: &AbsPath) -> Option<T> {
        if let Err(error) = &read
            && *error != HostError::Absent
        {
            self.refuse(file, error);
        }
        read.ok()
    }

    fn warn_of_pointer(&mut self, file: &AbsPath, error: &HostError) {
        let message = format!("what `{}` leads to is not protected: {error}", self.show(file));
        self.warn(message, "make it ordinary and readable, and review it before you run git there");
    }

    fn over_limit(&mut self) -> bool {
        let over = self.state.seen.len() > limits::GIT_DIRECTORIES;
        if over {
            let message = format!("this repository has more than {} worktrees and submodules", limits::GIT_DIRECTORIES);
            let help = "run `git worktree prune`, or use `git read`";
            self.report(Code::Limit, message, help);
        }
        over
    }

    /// Guards whatever repository git would find in `tree`, vouched for or not: a cap only narrows.
    pub fn tree(&mut self, tree: &AbsPath) {
        let pointer = tree.join(".git");
        if !self.state.seen.insert(pointer.clone()) || self.over_limit() {
            return;
        }
        let Ok(found) = self.resolver.locator.locate(pointer.bytes()) else { return };
        // With a `HEAD` of its own, git takes a tree whose `.git` is spoiled for a bare repository.
        self.watch(tree.join("HEAD"));
        let has_pointer = found.end != End::Absent || !found.route.links.is_empty();
        if has_pointer {
            self.state.baseline.known.insert(pointer.clone());
        }
        // Beside a `.git`, a `HEAD` alone is more likely a stray file.
        let mut kind = |name| self.resolver.kind_at(&tree.join(name));
        if kind("HEAD").is_some_and(|kind| kind != FileKind::Directory) && (!has_pointer || kind("objects").is_some()) {
            self.bare(tree);
        }
        let git_dir = match found.end {
            End::Absent if found.route.links.is_empty() => return self.state.vacant.push(pointer),
            End::Absent => return,
            End::Present(FileKind::Directory) => {
                // A link out of the granted trees is no repository to the command; `run` reports a swap.
                if !found.route.links.is_empty() && self.is_granted(&found.route.path) {
                    self.pin_way(pointer.bytes());
                }
                found.route.path
            }
            End::System => return,
            End::Present(_) | End::Blocked { .. } => {
                let (obstacle, route) = (found.obstacle(), cover(found));
                self.add(route.clone(), Absence::Existing);
                if let Some(cause) = obstacle {
                    return self.warn_of_pointer(&pointer, &HostError::Other(cause));
                }
                let read = pointers::try_read(self.resolver.host, &route.path, "gitdir: ");
                let Some(spelled) = self.or_refuse(read, &pointer).flatten() else { return };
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
        // The command could open a directory that an earlier run closed.
        if git_dir != pointer
            && let Ok(head) = self.resolver.locator.locate(git_dir.join("HEAD").bytes())
            && let End::Blocked { at, cause } = head.end
            && !self.resolver.host.is_unwritable(&at)
        {
            return self.refuse(&at, &HostError::Other(cause));
        }
        // A pointer can name any directory; only a repository is worth placeholders.
        if git_dir != pointer && !self.is_git_directory(&common) {
            return;
        }
        if git_dir != common && common.name() == b".git" {
            self.state.other_trees.extend(common.parent());
        }
        self.git_directory(&common);
        self.configuration(tree, &git_dir, &common);
        self.index(tree, &git_dir, &common);
    }

    pub fn bare(&mut self, directory: &AbsPath) {
        self.git_directory(directory);
        self.configuration(directory, directory, directory);
    }

    /// Guards the repositories that the index records, as git runs itself in each.
    fn index(&mut self, tree: &AbsPath, git_dir: &AbsPath, common: &AbsPath) {
        let index = Index::read(self.resolver.host, git_dir, self.resolver.format(common).hash, None);
        let Some(index) = self.or_refuse(index, &git_dir.join("index")) else { return };
        let gitlinks = index.gitlinks.clone();
        self.state.baseline.checkouts.push(Checkout { tree: tree.clone(), git_dir: git_dir.clone(), index });
        if gitlinks.is_empty() {
            return;
        }
        // A name that is missed here is still found by the check after the run.
        let declared = pointers::settings_in(self.resolver.host, &tree.join(".gitmodules")).unwrap_or_default();
        let declared = declared.iter().filter(|setting| setting.is("submodule.*.path"));
        let names: HashMap<_, _> = declared.filter_map(|it| Some((it.value.as_slice(), it.subsection()?))).collect();
        for path in &gitlinks {
            let (submodule, modules) = (tree.join(path), git_dir.join("modules"));
            self.state.submodules.push(submodule.clone());
            // `git submodule update` adopts what it finds under the submodule's name.
            let adopted = modules.join(names.get(path.as_slice()).copied().unwrap_or(path));
            if adopted.is_beneath(&modules) {
                self.watch(adopted);
            }
            self.tree(&submodule);
        }
    }

    /// A main git directory, with its worktrees' registrations and its submodules.
    fn git_directory(&mut self, directory: &AbsPath) {
        if !self.state.seen.insert(directory.join("HEAD")) || self.over_limit() {
            return;
        }
        self.state.baseline.git_dirs.push(directory.clone());
        self.hooks(directory.join("hooks").bytes(), Absence::Placeholder);
        self.protect(directory.join("config").bytes(), Absence::PlaceholderFile);
        self.worktree_config(directory, directory);
        self.state.redirects.push(directory.join("commondir"));
        self.modules(&directory.join("modules"));
        let registry = directory.join("worktrees");
        if self.resolver.kind_at(&registry) == Some(FileKind::Symlink) {
            return self.state.baseline.redirections.push(Redirection::Symlink(registry));
        }
        let registrations = self.list(&registry);
        for registration in &registrations {
            self.registration(directory, registration, registrations.len() > MANY_WORKTREES);
        }
    }

    fn registration(&mut self, common: &AbsPath, registration: &AbsPath, many: bool) {
        let (host, locator) = (self.resolver.host, &mut self.resolver.locator);
        let pointer = pointers::worktree_pointer(host, locator, registration);
        self.state.baseline.redirections.extend(pointers::redirection(
            host,
            locator,
            common,
            registration,
            pointer.as_ref(),
        ));
        if self.resolver.kind_at(registration) != Some(FileKind::Directory) {
            return;
        }
        self.state.baseline.registrations.insert(registration.clone());
        let file = registration.join("gitdir");
        if pointer.is_none()
            && let Err(error) = pointers::try_read(host, &file, "")
        {
            self.warn_of_pointer(&file, &error);
        }
        let tree = pointer.as_ref().and_then(AbsPath::parent);
        if many && !tree.as_ref().is_some_and(|tree| self.state.baseline.trees.contains(tree)) {
            self.protect(registration.bytes(), Absence::Existing);
            self.state.baseline.known.insert(registration.join("modules"));
        } else {
            for name in ["gitdir", "commondir"] {
                self.protect(registration.join(name).bytes(), Absence::Existing);
            }
            self.worktree_config(registration, common);
            self.modules(&registration.join("modules"));
        }
        let (Some(pointer), Some(tree)) = (pointer, tree) else { return };
        // A worktree may be checked out inside a granted one.
        if self.is_granted(&tree) {
            return self.tree(&tree);
        }
        if self.resolver.kind_at(&pointer) == Some(FileKind::File) {
            self.protect(pointer.bytes(), Absence::Existing);
            self.state.baseline.known.insert(pointer);
        }
        // Its own settings may name files in the trees that are granted.
        if self.resolver.format(common).has_worktree_config {
            self.configuration(&tree, registration, common);
        }
        self.state.other_trees.push(tree);
    }

    fn worktree_config(&mut self, git_dir: &AbsPath, common: &AbsPath) {
        let file = git_dir.join("config.worktree");
        // A placeholder that appears while `git worktree remove` empties the registration makes it fail.
        // It is worth that only where git would obey a planted file at once.
        let is_ignored_for_now =
            self.is_in_another_worktree(&file) && !self.resolver.format(common).has_worktree_config;
        self.protect(file.bytes(), if is_ignored_for_now { Absence::Existing } else { Absence::PlaceholderFile });
        if self.resolver.kind_at(&file).is_none() {
            return;
        }
        let text = self.resolver.host.read(&file, limits::GIT_CONFIG_BYTES).unwrap_or_default();
        if is_ignored_for_now && !config::parse(&text).iter().all(keys::is_harmless) {
            let message = format!(
                "git will obey `{}` once `extensions.worktreeConfig` is set, but did not write it",
                self.show(&file)
            );
            self.warn(message, "an earlier run may have planted it; review it, or delete it");
        }
        self.state.baseline.worktree_configs.push(text);
    }

    /// A submodule's name may hold slashes, so its git directory may lie at any depth.
    fn modules(&mut self, directory: &AbsPath) {
        if self.resolver.kind_at(directory) == Some(FileKind::Symlink) {
            self.state.baseline.known.insert(directory.clone());
            let message = format!(
                "`{}` is a symlink, so git may take a submodule's hooks and config from elsewhere",
                self.show(directory)
            );
            return self
                .warn(message, "an earlier run may have planted it; put the directory itself there, or delete it");
        }
        for child in self.list(directory) {
            if self.resolver.kind_at(&child) == Some(FileKind::Directory) && self.is_git_directory(&child) {
                self.git_directory(&child);
                match self.resolver.configured_worktree(&child) {
                    Some(tree) => {
                        self.tree(&tree);
                        self.configuration(&tree, &child, &child);
                    }
                    None => self.configuration(&child, &child, &child),
                }
            } else if self.state.seen.insert(child.clone()) && !self.over_limit() {
                self.modules(&child);
            }
        }
    }

    /// The subdirectories and symlinks, sorted. What cannot be listed is protected whole.
    fn list(&mut self, directory: &AbsPath) -> Vec<AbsPath> {
        if self.resolver.locator.look(directory) == Ok(None) {
            return Vec::new();
        }
        let mut entries = self.resolver.host.list(directory, limits::GIT_DIRECTORIES).unwrap_or_else(|error| {
            if error != HostError::Absent {
                let message =
                    format!("`{}` is protected whole, but what it holds is not checked: {error}", self.show(directory));
                self.warn(message, "make it an ordinary directory, and review it before you run git");
                self.protect(directory.bytes(), Absence::Existing);
            }
            Vec::new()
        });
        entries.retain(|entry| matches!(entry.kind, FileKind::Directory | FileKind::Symlink));
        let mut paths: Vec<_> = entries.iter().map(|entry| directory.join(&*entry.name)).collect();
        paths.sort();
        paths
    }
}
