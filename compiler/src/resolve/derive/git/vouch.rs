//! Decides what a `.git` pointer file may add to a grant.
//!
//! Whoever wrote the tree may have written the pointer, so it counts only when the other side,
//! which they could not write, names it back in exactly the shape that git writes.

use super::config;
use crate::host::{FileKind, HostError};
use crate::ir::Vouch;
use crate::limits;
use crate::locate::{End, PathError};
use crate::path::AbsPath;
use crate::resolve::Resolver;

/// What a tree's `.git` turned out to be.
pub(super) enum Layout {
    None,
    /// A directory: the tree is a main worktree.
    Main,
    Vouched(Vouch),
    Unvouched(VouchError),
}

/// Why a pointer is not trusted.
#[derive(Debug, thiserror::Error)]
pub(super) enum VouchError {
    #[error(transparent)]
    BadPath(#[from] PathError),
    #[error("cannot read `{0}`: {1}")]
    Unreadable(AbsPath, HostError),
    #[error("`{0}` is not a git pointer")]
    NotAPointer(AbsPath),
    #[error("`{0}` does not exist")]
    Absent(AbsPath),
    #[error("{0}")]
    Blocked(String),
    #[error("`.git` is {0}")]
    WrongKind(FileKind),
    #[error("cannot look at `.git`: {0}")]
    Inaccessible(HostError),
    #[error("`{0}` does not name this tree in `core.worktree`")]
    NotNamed(AbsPath),
    #[error("`{git_dir}` belongs to another worktree, `{worktree}`")]
    OtherWorktree { git_dir: AbsPath, worktree: AbsPath },
    #[error("`{0}` is not a git directory")]
    NotAGitDirectory(AbsPath),
    #[error("`{registration}` is not directly inside `{common}/worktrees`")]
    Misplaced { registration: AbsPath, common: AbsPath },
    #[error("`{0}` does not name a `.git` file")]
    NamesNoPointer(AbsPath),
    #[error("`{0}/.git` is a symlink")]
    Symlink(AbsPath),
    #[error("`{pointer}` does not name `{registration}` back")]
    NotNamedBack { pointer: AbsPath, registration: AbsPath },
}

/// The path in a pointer file, which is one line of UTF-8.
fn pointer_text<'a>(bytes: &'a [u8], prefix: &str) -> Option<&'a str> {
    let line = std::str::from_utf8(bytes).ok()?.strip_prefix(prefix)?.trim_end_matches(['\n', '\r']);
    (!line.is_empty() && !line.contains(['\n', '\0'])).then_some(line)
}

impl Resolver<'_> {
    /// Where a pointer file leads.
    fn follow_pointer(&mut self, file: &AbsPath, prefix: &str) -> Result<AbsPath, VouchError> {
        self.existing(&self.read_pointer(file, prefix)?)
    }

    /// The path in a pointer file, as spelled. A relative one is taken from the file's directory.
    fn read_pointer(&self, file: &AbsPath, prefix: &str) -> Result<Vec<u8>, VouchError> {
        let bytes = self
            .host
            .read(file, limits::GIT_POINTER_BYTES)
            .map_err(|error| VouchError::Unreadable(file.clone(), error))?;
        let text = pointer_text(&bytes, prefix).ok_or_else(|| VouchError::NotAPointer(file.clone()))?;
        Ok(file.parent().unwrap_or_else(AbsPath::root).spell(text.as_bytes()))
    }

    fn existing(&mut self, spelled: &[u8]) -> Result<AbsPath, VouchError> {
        let found = self.locator.locate(spelled)?;
        match found.end {
            End::Present(_) => Ok(found.route.path),
            _ => Err(found.obstacle().map_or(VouchError::Absent(found.route.path), VouchError::Blocked)),
        }
    }

    pub(super) fn kind_at(&mut self, path: &AbsPath) -> Option<FileKind> {
        self.locator.look(path).ok().flatten()
    }

    pub(super) fn layout(&mut self, tree: &AbsPath) -> Layout {
        match self.locator.look(&tree.join(".git")) {
            Ok(None) => Layout::None,
            Ok(Some(FileKind::Directory)) => Layout::Main,
            Ok(Some(FileKind::File)) => self.vouch_for(tree).map_or_else(Layout::Unvouched, Layout::Vouched),
            Ok(Some(kind)) => Layout::Unvouched(VouchError::WrongKind(kind)),
            Err(error) => Layout::Unvouched(VouchError::Inaccessible(error)),
        }
    }

    fn vouch_for(&mut self, tree: &AbsPath) -> Result<Vouch, VouchError> {
        let git_dir = self.follow_pointer(&tree.join(".git"), "gitdir: ")?;
        if self.kind_at(&git_dir.join("commondir")).is_none() {
            let names_back = self.configured_worktree(&git_dir).filter(|named| named == tree);
            let names_back = names_back.ok_or_else(|| VouchError::NotNamed(git_dir.clone()))?;
            self.check_repository(&git_dir)?;
            return Ok(Vouch::Submodule { named: tree.clone(), git_dir, names_back });
        }
        let common = self.follow_pointer(&git_dir.join("commondir"), "")?;
        self.check_repository(&common)?;
        match self.vouch_for_registration(tree, &common, &git_dir)? {
            Vouch::Worktree { worktree, .. } if worktree != *tree => {
                Err(VouchError::OtherWorktree { git_dir, worktree })
            }
            vouch => Ok(vouch),
        }
    }

    fn check_repository(&mut self, git_dir: &AbsPath) -> Result<(), VouchError> {
        let whole = ["HEAD", "objects"].iter().all(|name| self.kind_at(&git_dir.join(name)).is_some());
        if whole { Ok(()) } else { Err(VouchError::NotAGitDirectory(git_dir.clone())) }
    }

    /// The handshake between a canonical registration and the worktree that it names.
    pub(super) fn vouch_for_registration(
        &mut self,
        named: &AbsPath,
        common: &AbsPath,
        registration: &AbsPath,
    ) -> Result<Vouch, VouchError> {
        if registration.parent() != Some(common.join("worktrees")) {
            return Err(VouchError::Misplaced { registration: registration.clone(), common: common.clone() });
        }
        let file = registration.join("gitdir");
        let bytes = self
            .host
            .read(&file, limits::GIT_POINTER_BYTES)
            .map_err(|error| VouchError::Unreadable(file.clone(), error))?;
        let tree = pointer_text(&bytes, "").and_then(|text| text.strip_suffix("/.git"));
        let tree = tree.ok_or(VouchError::NamesNoPointer(file))?;
        let worktree = self.existing(&registration.spell(tree.as_bytes()))?;
        let names_pointer = self.existing(worktree.join(".git").bytes())?;
        if names_pointer != worktree.join(".git") {
            return Err(VouchError::Symlink(worktree));
        }
        let names_back = self.follow_pointer(&names_pointer, "gitdir: ")?;
        if names_back != *registration {
            return Err(VouchError::NotNamedBack { pointer: names_pointer, registration: registration.clone() });
        }
        let (named, common, registration) = (named.clone(), common.clone(), registration.clone());
        Ok(Vouch::Worktree { named, worktree, common, registration, names_pointer, names_back })
    }

    /// The tree that a git directory's own `core.worktree` names.
    pub(super) fn configured_worktree(&mut self, git_dir: &AbsPath) -> Option<AbsPath> {
        // A sparse checkout moves the setting to the second file.
        let files =
            ["config", "config.worktree"].map(|name| self.host.read(&git_dir.join(name), limits::GIT_CONFIG_BYTES));
        let mut settings = files.iter().flatten().flat_map(|text| config::parse(text));
        let setting = settings.rfind(|setting| setting.is("core.worktree"))?;
        self.existing(&git_dir.spell(&setting.value)).ok()
    }

    /// The subdirectories of `directory`, sorted. An absent one has none.
    pub(super) fn subdirectories(&mut self, directory: &AbsPath) -> Result<Vec<AbsPath>, HostError> {
        let entries = match self.host.list(directory, limits::GIT_DIRECTORIES) {
            Err(HostError::Absent) => Vec::new(),
            other => other?,
        };
        let directories = entries.iter().filter(|entry| entry.kind == FileKind::Directory);
        let mut paths: Vec<_> = directories.map(|entry| directory.join(&*entry.name)).collect();
        paths.sort();
        Ok(paths)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::seeded(512))]

        #[test]
        fn a_pointer_is_one_clean_line_or_nothing(
            lead in prop::sample::select(vec!["", "gitdir: ", "gitdir:"]),
            body in prop::collection::vec(prop_oneof![Just(b'\n'), Just(b'/'), Just(0), 32u8..127, any::<u8>()], 0..12),
        ) {
            let bytes = [lead.as_bytes(), &body].concat();
            if let Some(text) = super::pointer_text(&bytes, "gitdir: ") {
                prop_assert!(!text.is_empty() && !text.contains(['\n', '\0']));
                let line = format!("gitdir: {text}");
                prop_assert!(bytes.starts_with(line.as_bytes()));
            }
        }
    }
}
