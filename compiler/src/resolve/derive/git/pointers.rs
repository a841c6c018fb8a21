//! Follows git's pointer files as git does, to tell where they would lead it.
//!
//! Nothing here grants anything, so it accepts every spelling that git accepts.

use super::config::{self, Setting};
use crate::host::{FileKind, Host, HostError};
use crate::limits;
use crate::locate::{End, Locator};
use crate::path::AbsPath;

/// A way in which a worktree's registration differs from what `git worktree add` writes.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Redirection {
    #[error("`{0}` is a symlink, so git would take a worktree's settings from somewhere else")]
    Symlink(AbsPath),
    #[error("`{0}` does not lead to its own repository, so git would obey other hooks and config in that worktree")]
    Commondir(AbsPath),
    #[error("`{0}` has no `commondir` but files of its own, so git would obey other hooks and config in that worktree")]
    Standalone(AbsPath),
    #[error("`{0}` does not lead to its worktree's registration, so git would obey other hooks and config there")]
    Pointer(AbsPath),
}

/// The path in a pointer file, as spelled. A relative one is taken from the file's directory.
/// `None` if git would not take it for a pointer either.
pub(super) fn try_read(host: &dyn Host, file: &AbsPath, prefix: &str) -> Result<Option<Vec<u8>>, HostError> {
    let bytes = match host.read(file, limits::GIT_CONFIG_BYTES) {
        Err(HostError::Absent | HostError::TooLarge(_) | HostError::NotAFile(_)) => return Ok(None),
        other => other?,
    };
    let Some(mut text) = bytes.strip_prefix(prefix.as_bytes()) else { return Ok(None) };
    while let [rest @ .., b'\n' | b'\r'] = text {
        text = rest;
    }
    Ok(file.parent().map(|directory| directory.spell(config::until_nul(text))))
}

fn read(host: &dyn Host, file: &AbsPath, prefix: &str) -> Option<Vec<u8>> {
    try_read(host, file, prefix).ok().flatten()
}

/// Where a pointer file leads, if anything is there.
pub(super) fn follow(host: &dyn Host, locator: &mut Locator<'_>, file: &AbsPath, prefix: &str) -> Option<AbsPath> {
    let found = locator.locate(&read(host, file, prefix)?).ok()?;
    matches!(found.end, End::Present(_)).then_some(found.route.path)
}

/// The settings in one file, without its includes. An absent file has none.
pub(super) fn settings_in(host: &dyn Host, file: &AbsPath) -> Result<Vec<Setting>, HostError> {
    match host.read(file, limits::GIT_CONFIG_BYTES) {
        Err(HostError::Absent) => Ok(Vec::new()),
        other => other.map(|text| config::parse(&text)),
    }
}

/// The `.git` of the worktree that a registration names, if it is there.
pub(super) fn worktree_pointer(host: &dyn Host, locator: &mut Locator<'_>, registration: &AbsPath) -> Option<AbsPath> {
    let spelled = read(host, &registration.join("gitdir"), "")?;
    let tree = locator.locate(spelled.strip_suffix(b"/.git")?).ok()?;
    let pointer = tree.route.path.join(".git");
    (tree.end == End::Present(FileKind::Directory) && matches!(locator.look(&pointer), Ok(Some(_)))).then_some(pointer)
}

/// Checks one entry of `common/worktrees`, and the `.git` that it names. One that git is still
/// writing, or has half removed, is in order.
pub(super) fn redirection(
    host: &dyn Host,
    locator: &mut Locator<'_>,
    common: &AbsPath,
    registration: &AbsPath,
    pointer: Option<&AbsPath>,
) -> Option<Redirection> {
    let commondir = registration.join("commondir");
    // Git makes the file empty, and fills it a moment later.
    let is_unwritten = |file| matches!(host.read(file, 0), Ok(_) | Err(HostError::Absent));
    if locator.look(registration) == Ok(Some(FileKind::Symlink)) {
        return Some(Redirection::Symlink(registration.clone()));
    }
    if locator.look(&commondir) == Ok(None) {
        if locator.look(&registration.join("objects")) != Ok(None) {
            return Some(Redirection::Standalone(registration.clone()));
        }
    } else if follow(host, locator, &commondir, "").as_ref() != Some(common) && !is_unwritten(&commondir) {
        return Some(Redirection::Commondir(commondir));
    }
    let pointer = pointer?;
    let names_back = follow(host, locator, pointer, "gitdir: ").as_ref() == Some(registration);
    let is_gone = || host.stat(registration).is_ok_and(|found| found.is_none());
    (!names_back && !is_unwritten(pointer) && !is_gone()).then(|| Redirection::Pointer(pointer.clone()))
}
