//! Gathers a repository's settings from every file that git would read.

use super::config::{self, Setting};
use crate::host::{FileKind, HostError};
use crate::limits;
use crate::locate::End;
use crate::path::AbsPath;
use crate::resolve::Resolver;

/// As in git.
const INCLUDE_DEPTH: usize = 10;
const INCLUDED_FILES: usize = 100;

/// A repository's settings, the user's and the system's among them, weakest first.
#[derive(Default)]
pub(super) struct Settings {
    pub list: Vec<Setting>,
    /// Every file that was read.
    pub read: Vec<AbsPath>,
    /// As spelled.
    pub included: Vec<Vec<u8>>,
    /// A file of the repository's own that exists but could not be read.
    pub unreadable: Option<(AbsPath, HostError)>,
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
        settings.read.push(found.route.path.clone());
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
