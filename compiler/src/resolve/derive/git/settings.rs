//! Gathers settings from every file that git would read.
//!
//! The conditions of includes are not evaluated, and no variable switches a file off: the user may
//! later run git on another branch, or from another shell.

use std::rc::Rc;

use super::config::{self, Setting};
use super::index::Hash;
use super::spelling::{self, SpellingError};
use super::{keys, variables};
use crate::host::{FileKind, HostError, Os};
use crate::limits;
use crate::locate::End;
use crate::path::AbsPath;
use crate::resolve::Resolver;

/// As in git.
const INCLUDE_DEPTH: usize = 10;
const INCLUDED_FILES: usize = 100;

/// The settings of some files and of all that they include, weakest first.
#[derive(Default)]
pub(super) struct Settings {
    pub list: Vec<Setting>,
    /// The files that the reading started from, as spelled, whether they exist or not.
    pub files: Vec<Vec<u8>>,
    /// As spelled.
    pub included: Vec<Vec<u8>>,
    /// A file that exists but could not be read.
    pub unreadable: Option<(AbsPath, HostError)>,
    /// A file that may exist, behind a directory that cannot be entered.
    pub blocked: Option<(AbsPath, HostError)>,
    pub format: Format,
    /// The names of includes that lead to no known path.
    pub lost: Vec<(String, SpellingError)>,
}

/// What git takes from a repository's `config` alone, and from no include.
#[derive(Clone, Copy, Default)]
pub(super) struct Format {
    pub hash: Hash,
    pub has_worktree_config: bool,
}

impl Format {
    pub fn of(settings: &[Setting]) -> Self {
        let last = |name| settings.iter().rfind(|setting| setting.is(name));
        let is_sha256 = last("extensions.objectformat").is_some_and(|format| format.value == b"sha256");
        let has_worktree_config = last("extensions.worktreeconfig").is_some_and(Setting::is_true);
        Self { hash: if is_sha256 { Hash::Sha256 } else { Hash::Sha1 }, has_worktree_config }
    }
}

impl Resolver<'_> {
    pub(super) fn format(&mut self, common: &AbsPath) -> Format {
        self.repository_settings(common, common).format
    }

    /// The system's, the user's and the environment's settings, which hold in every repository.
    pub(super) fn user_settings(&mut self) -> Rc<Settings> {
        if let Some(settings) = &self.git.user_settings {
            return Rc::clone(settings);
        }
        let facts = self.host.facts();
        let variable = |name| facts.variable(name).map(|path| facts.cwd.spell(path));
        let mut files = vec![b"/etc/gitconfig".to_vec()];
        if facts.os == Os::Macos {
            files.extend(["/usr/local/etc/gitconfig", "/opt/homebrew/etc/gitconfig"].map(Vec::from));
        }
        files.extend(variable("GIT_CONFIG_SYSTEM"));
        let default = facts.home.as_ref().map(|home| [home, b"/.config".as_slice()].concat());
        let homes = default.into_iter().chain(variable("XDG_CONFIG_HOME"));
        files.extend(homes.map(|home| [home.as_slice(), b"/git/config"].concat()));
        files.extend(facts.home.as_ref().map(|home| [home, b"/.gitconfig".as_slice()].concat()));
        files.extend(variable("GIT_CONFIG_GLOBAL"));
        files.dedup();
        let mut settings = self.read_files(files);
        self.add_settings(variables::settings(facts), facts.cwd.bytes(), &facts.cwd, 0, &mut settings);
        Rc::clone(self.git.user_settings.insert(Rc::new(settings)))
    }

    /// The settings of one worktree of a repository.
    pub(super) fn repository_settings(&mut self, git_dir: &AbsPath, common: &AbsPath) -> Rc<Settings> {
        if let Some(settings) = self.git.repository_settings.get(git_dir) {
            return Rc::clone(settings);
        }
        let files = [common.join("config"), git_dir.join("config.worktree")];
        let settings = Rc::new(self.read_files(files.map(|file| file.bytes().into()).into()));
        self.git.repository_settings.insert(git_dir.clone(), Rc::clone(&settings));
        settings
    }

    fn read_files(&mut self, files: Vec<Vec<u8>>) -> Settings {
        let mut settings = Settings::default();
        files.iter().for_each(|file| self.read_settings(file, 0, &mut settings));
        Settings { files, ..settings }
    }

    fn read_settings(&mut self, spelled: &[u8], depth: usize, settings: &mut Settings) {
        let Ok(found) = self.locator.locate(spelled) else { return };
        if let Some(cause) = found.obstacle() {
            settings.blocked = Some((found.route.path.clone(), HostError::Other(cause)));
        }
        if found.end != End::Present(FileKind::File) {
            return;
        }
        let file = found.route.path;
        match self.host.read(&file, limits::GIT_CONFIG_BYTES) {
            Ok(text) => {
                // An include is relative to the name by which git opened the file, not to where a link leads.
                let slash = spelled.iter().rposition(|byte| *byte == b'/').unwrap_or_default();
                let list = config::parse(&text);
                if depth == 0 && spelled.ends_with(b"/config") {
                    settings.format = Format::of(&list);
                }
                self.add_settings(list, spelled.split_at(slash).0, &file, depth, settings);
            }
            Err(HostError::Absent) => {}
            Err(error) => settings.unreadable = Some((file, error)),
        }
    }

    fn add_settings(
        &mut self,
        list: Vec<Setting>,
        directory: &[u8],
        file: &AbsPath,
        depth: usize,
        settings: &mut Settings,
    ) {
        for setting in list {
            if !keys::is_include(&setting) {
                settings.list.push(setting);
                continue;
            }
            if depth >= INCLUDE_DEPTH || settings.included.len() + settings.lost.len() >= INCLUDED_FILES {
                let cause = format!("it includes more than {INCLUDED_FILES} files, or nests them too deep");
                settings.unreadable = Some((file.clone(), HostError::Other(cause)));
                continue;
            }
            let paths = spelling::paths(self.host, &setting.value, directory).unwrap_or_else(|error| {
                settings.lost.push((setting.name(), error));
                Vec::new()
            });
            for included in paths {
                if !settings.included.contains(&included) {
                    settings.included.push(included.clone());
                    self.read_settings(&included, depth + 1, settings);
                }
            }
        }
    }
}
