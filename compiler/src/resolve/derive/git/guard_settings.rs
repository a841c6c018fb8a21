//! The caps on what a repository's settings name: hooks, templates and included files.

use super::config::Setting;
use super::guard::Guard;
use super::settings::Settings;
use super::{named, spelling};
use crate::host::{FileKind, HostError};
use crate::ir::Absence;
use crate::limits;
use crate::locate::End;
use crate::path::AbsPath;

/// The hooks for which husky runs a script of the same name in the directory above its own.
const HUSKY_HOOKS: &[&str] = &[
    "applypatch-msg",
    "commit-msg",
    "post-applypatch",
    "post-checkout",
    "post-commit",
    "post-merge",
    "post-rewrite",
    "pre-applypatch",
    "pre-auto-gc",
    "pre-commit",
    "pre-merge-commit",
    "pre-push",
    "pre-rebase",
    "prepare-commit-msg",
];

impl Guard<'_, '_> {
    /// Guards what git obeys when it runs in `tree`. For a bare repository that is its git directory.
    pub fn configuration(&mut self, tree: &AbsPath, git_dir: &AbsPath, common: &AbsPath) {
        if !self.state.configured.insert((tree.clone(), git_dir.clone())) {
            return;
        }
        let (user, own) = (self.resolver.user_settings(), self.resolver.repository_settings(git_dir, common));
        if let Some((file, error)) = &user.unreadable {
            let message = format!("cannot tell which files git obeys: cannot read `{file}`: {error}");
            self.warn(message, "make it ordinary and readable; until then, nothing that it names is protected");
        }
        if let Some((file, error)) = own.unreadable.as_ref().or(own.blocked.as_ref()) {
            self.refuse(file, error);
        }
        for settings in [&user, &own] {
            self.includes(settings, common);
            // Any of several values may be the one that counts.
            for setting in &settings.list {
                if setting.is("core.hookspath") {
                    self.hooks_path(setting, tree, git_dir);
                } else if setting.is("init.templatedir") {
                    for template in self.paths(setting, tree) {
                        self.protect(&template, Absence::Existing);
                    }
                } else if self.state.named.len() < limits::RULES {
                    self.state.named.extend(named::programs(self.resolver.host, setting, tree));
                } else {
                    let error = HostError::Other(format!("the settings name more than {} files", limits::RULES));
                    return self.refuse(&common.join("config"), &error);
                }
            }
        }
    }

    fn paths(&mut self, setting: &Setting, directory: &AbsPath) -> Vec<Vec<u8>> {
        spelling::paths(self.resolver.host, &setting.value, directory.bytes()).unwrap_or_else(|error| {
            self.warn_of_lost(&setting.name(), error);
            Vec::new()
        })
    }

    fn warn_of_lost(&mut self, setting: &str, error: spelling::SpellingError) {
        let message = format!("what git's setting `{setting}` names is not protected: {error}");
        self.warn(message, "write the path in full in that setting");
    }

    fn includes(&mut self, settings: &Settings, common: &AbsPath) {
        settings.lost.iter().for_each(|(setting, error)| self.warn_of_lost(setting, *error));
        for included in &settings.included {
            let Ok(found) = self.resolver.locator.locate(included) else { continue };
            let path = found.route.path;
            if path.is_within(common) && !self.is_in_another_worktree(&path) {
                self.protect(included, Absence::PlaceholderFile);
                continue;
            }
            self.protect(included, Absence::Existing);
            // The user's `git add -A` would commit a placeholder, and git dies on a directory there.
            let is_exposed = found.end == End::Absent && (self.is_granted(&path) || path.is_within(common));
            if is_exposed && !self.state.absent_includes.contains(&path) {
                self.state.absent_includes.push(path);
            }
        }
    }

    fn hooks_path(&mut self, setting: &Setting, tree: &AbsPath, git_dir: &AbsPath) {
        for hooks in self.paths(setting, tree) {
            let path = AbsPath::new(&hooks);
            // A placeholder would switch an optional directory on, and the user's other hooks off.
            let may_hold = (path.is_within(tree) || path.is_within(git_dir) || self.is_granted(&path))
                && !setting.value.starts_with(spelling::OPTIONAL);
            let absence = if may_hold { Absence::Placeholder } else { Absence::Existing };
            self.hooks(&hooks, absence);
            self.husky(&hooks, absence);
        }
        // The hooks that serve a push run in the git directory, so a relative path starts there.
        for hooks in self.paths(setting, git_dir) {
            if !git_dir.is_within(&AbsPath::new(&hooks)) {
                self.hooks(&hooks, Absence::Existing);
            }
        }
    }

    fn husky(&mut self, hooks: &[u8], absence: Absence) {
        let Some(above) = hooks.strip_suffix(b"/").unwrap_or(hooks).strip_suffix(b"/_") else { return };
        if above.ends_with(b"/.husky") {
            return self.hooks(above, absence);
        }
        // Any other directory may hold more than hooks.
        for name in HUSKY_HOOKS {
            self.protect(&[above, b"/", name.as_bytes()].concat(), Absence::Existing);
        }
    }

    /// A directory of hooks, and the scripts that links in it lead to.
    pub fn hooks(&mut self, spelled: &[u8], absence: Absence) {
        if !self.protect(spelled, absence) {
            return;
        }
        let Ok(found) = self.resolver.locator.locate(spelled) else { return };
        if found.end != End::Present(FileKind::Directory) {
            return;
        }
        let entries = self.resolver.host.list(&found.route.path, limits::GIT_DIRECTORIES);
        let mut entries = self.or_refuse(entries, &found.route.path).unwrap_or_default();
        entries.retain(|entry| entry.kind == FileKind::Symlink);
        entries.sort_by(|a, b| a.name.cmp(&b.name));
        for entry in entries {
            self.protect(found.route.path.join(&*entry.name).bytes(), Absence::Existing);
        }
    }
}
