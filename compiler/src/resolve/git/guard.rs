//! The caps of `git write`: all that git would later run or obey outside the sandbox.

use std::collections::HashSet;

use super::config::{self, Setting};
use crate::diagnostic::{Code, Diagnostic};
use crate::host::{FileKind, HostError};
use crate::ir::{Absence, Cap, CapKind, CapOrigin, Repository, Route};
use crate::limits;
use crate::locate::End;
use crate::path::AbsPath;
use crate::resolve::Resolver;
use crate::resolve::caps::cover;
use crate::source::Place;

/// Past this many worktrees, the registration of one that is not granted is protected whole. That
/// takes one mount instead of four, but `git gc` can no longer tidy it.
const MANY_WORKTREES: usize = 64;
/// As in git.
const INCLUDE_DEPTH: usize = 10;
const INCLUDED_FILES: usize = 100;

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
        if let Some(found) = self.resolver.locator.locate(spelled).ok().filter(|found| found.end != End::System) {
            self.add(cover(found), absence);
        }
    }

    fn add(&mut self, route: Route, absence: Absence) {
        let cap = Cap::new(CapKind::Protect, route, CapOrigin::Git, self.place.clone());
        self.resolver.policy.caps.push(Cap { absence, ..cap });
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
        let git_dir = match found.end {
            End::Absent => return self.repository.vacant.push(pointer),
            End::Present(FileKind::Directory) => found.route.path,
            End::System => return,
            End::Present(_) | End::Blocked { .. } => {
                let file = cover(found).path;
                self.add(file.clone().into(), Absence::Existing);
                let Ok(git_dir) = self.resolver.follow_pointer(&file, "gitdir: ") else { return };
                git_dir
            }
        };
        let registered = git_dir.parent().filter(|parent| parent.name() == b"worktrees").and_then(|up| up.parent());
        let linked = registered.filter(|_| self.resolver.kind_at(&git_dir.join("commondir")).is_some());
        let common = linked.unwrap_or_else(|| git_dir.clone());
        // A pointer can name any directory; only a repository is worth placeholders.
        if git_dir != pointer && self.resolver.kind_at(&common.join("HEAD")).is_none() {
            return;
        }
        self.git_directory(&common);
        self.configuration(tree, &git_dir, &common);
        for submodule in super::gitlinks(self.resolver.host, tree, &git_dir).unwrap_or_default() {
            self.repository.submodules.push(submodule.clone());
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
            if ["HEAD", "config"].iter().any(|name| self.resolver.kind_at(&child.join(name)).is_some()) {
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
        let mut entries = self.resolver.host.list(&found.route.path, limits::GIT_DIRECTORIES).unwrap_or_default();
        entries.retain(|entry| entry.kind == FileKind::Symlink);
        entries.sort_by(|a, b| a.name.cmp(&b.name));
        for entry in entries {
            self.protect(found.route.path.join(&*entry.name).bytes(), Absence::Existing);
        }
    }

    fn configuration(&mut self, tree: &AbsPath, git_dir: &AbsPath, common: &AbsPath) {
        let settings = self.resolver.git_settings(git_dir, common);
        if let Some((file, error)) = settings.unreadable {
            let message = format!("cannot tell which files git obeys: cannot read `{file}`: {error}");
            let help = "make it an ordinary, readable file, or use `git read`";
            self.resolver.report.push(Diagnostic::new(Code::BadHost, message).at(self.place, "here").help(help));
        }
        let in_tree = |spelled: &[u8], absence| {
            let path = AbsPath::new(spelled);
            if path.is_within(tree) || path.is_within(common) { absence } else { Absence::Existing }
        };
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

/// A repository's settings, the user's and the system's among them, weakest first.
#[derive(Default)]
pub(super) struct Settings {
    pub list: Vec<Setting>,
    /// As spelled.
    included: Vec<Vec<u8>>,
    /// A file of the repository's own that exists but could not be read.
    unreadable: Option<(AbsPath, HostError)>,
}

impl Resolver<'_> {
    pub(super) fn git_path(&self, value: &[u8], from: &AbsPath) -> Vec<u8> {
        match (value.strip_prefix(b"~/"), &self.host.facts().home) {
            (Some(rest), Some(home)) => [home, b"/".as_slice(), rest].concat(),
            _ => from.spell(value),
        }
    }

    pub(super) fn git_settings(&mut self, git_dir: &AbsPath, common: &AbsPath) -> Settings {
        let facts = self.host.facts();
        let mut files = vec![b"/etc/gitconfig".to_vec()];
        files.extend(facts.config_homes().first().map(|home| [home, b"/git/config".as_slice()].concat()));
        files.push(self.git_path(b"~/.gitconfig", &facts.cwd));
        files.extend(facts.variable("GIT_CONFIG_GLOBAL").map(|path| facts.cwd.spell(path)));
        let mut settings = Settings::default();
        files.iter().for_each(|file| self.read_settings(file, 0, &mut settings));
        settings.unreadable = None;
        for file in [common.join("config"), git_dir.join("config.worktree")] {
            self.read_settings(file.bytes(), 0, &mut settings);
        }
        settings
    }

    fn read_settings(&mut self, spelled: &[u8], depth: usize, settings: &mut Settings) {
        let Ok(found) = self.locator.locate(spelled) else { return };
        if found.end != End::Present(FileKind::File) {
            return;
        }
        let text = self.host.read(&found.route.path, limits::GIT_CONFIG_BYTES).unwrap_or_else(|error| {
            if error != HostError::Absent {
                settings.unreadable = Some((found.route.path.clone(), error));
            }
            Vec::new()
        });
        for setting in config::parse(&text) {
            if !matches!(setting.name.as_str(), "include.path" | "includeif.path") {
                settings.list.push(setting);
                continue;
            }
            let included = self.git_path(&setting.value, &AbsPath::new(spelled).join(".."));
            if setting.value.is_empty() || settings.included.contains(&included) {
                continue;
            }
            if depth >= INCLUDE_DEPTH || settings.included.len() >= INCLUDED_FILES {
                let cause =
                    HostError::Other(format!("it includes more than {INCLUDED_FILES} files, or nests them too deep"));
                settings.unreadable = Some((found.route.path, cause));
                return;
            }
            settings.included.push(included.clone());
            self.read_settings(&included, depth + 1, settings);
        }
    }
}
