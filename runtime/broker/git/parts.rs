//! Which paths are the parts of a repository that git runs, obeys or writes.

use rustix::fs::OFlags;
use rustix::io::Errno;
use sbxc_compiler::path::{AbsPath, components};

use crate::broker::files::{Files, kind_in};

/// Git takes a directory that has both for the common directory of a repository, whatever they are.
pub(super) const MARKERS: [&str; 2] = ["objects", "refs"];

pub(super) const COMMONDIR: &str = "commondir";
/// Git takes a directory that has both for the git directory of a worktree.
pub(super) const WORKTREE_MARKERS: [&str; 2] = [COMMONDIR, "HEAD"];
pub(super) const ADDRESSES: [&str; 2] = ["branches", "remotes"];

/// The directories in which git writes files, for a git directory that may also hold work trees, as a bare one does.
const WRITTEN_BY_GIT: [&str; 15] = [
    "NOTES_MERGE_WORKTREE",
    "info",
    "lfs",
    "logs",
    "lost-found",
    "modules",
    "objects",
    "rebase-apply",
    "rebase-merge",
    "refs",
    "reftable",
    "rr-cache",
    "sequencer",
    "svn",
    "worktrees",
];

pub(super) enum Part<'a> {
    Configuration,
    /// What git writes the next text of a configuration to.
    Lock,
    /// Its path within `hooks`, which is empty for that directory itself.
    Hook(&'a [u8]),
    /// `remotes` or `branches`, in which old versions of git kept addresses. Today's still reads them.
    Addresses,
    /// A file in one of those; or a `commondir`, which would give the repository another's hooks and configuration.
    Redirect,
}

/// Some file systems ignore case.
pub(super) fn is(name: &[u8], known: &str) -> bool {
    name.eq_ignore_ascii_case(known.as_bytes())
}

pub(super) fn is_marker(name: &[u8]) -> bool {
    MARKERS.iter().any(|marker| is(name, marker))
}

pub(super) fn is_configuration_name(name: &[u8]) -> bool {
    is(name, "config") || is(name, "config.worktree")
}

pub(super) fn is_lock_name(name: &[u8]) -> bool {
    is(name, "config.lock") || is(name, "config.worktree.lock")
}

pub(super) fn is_written_by_git(name: &[u8]) -> bool {
    WRITTEN_BY_GIT.iter().any(|known| is(name, known))
}

/// `git init` makes this link to see whether it can. Git never opens a file of such a name.
pub(super) fn is_probe(name: &[u8], target: &[u8]) -> bool {
    target == b"testing" && name.len() == "tXXXXXX".len() && name.starts_with(b"t")
}

/// Git never runs these.
pub(super) fn is_sample(hook: &[u8]) -> bool {
    hook.ends_with(b".sample") && !hook.contains(&b'/')
}

pub(super) fn has_markers(files: &Files, directory: &AbsPath, markers: [&str; 2]) -> Result<[bool; 2], Errno> {
    let directory = files.open(directory, OFlags::PATH)?;
    let [first, second] = markers.map(|marker| kind_in(&directory, marker.as_bytes()));
    Ok([first?.is_some(), second?.is_some()])
}

/// Whether something new at `path` would give its directory the second of these markers.
pub(super) fn completes(files: &Files, path: &AbsPath, markers: [&str; 2]) -> Result<bool, Errno> {
    let others = markers.map(|marker| !is(path.name(), marker));
    let Some(directory) = path.parent().filter(|_| others != [true; 2]) else { return Ok(false) };
    Ok(has_markers(files, &directory, markers)? == others)
}

pub(super) fn is_within_dot_git(path: &AbsPath) -> bool {
    components(path.bytes()).any(|name| is(name, ".git"))
}

pub(super) fn is_repository(files: &Files, directory: &AbsPath) -> Result<bool, Errno> {
    Ok(is(directory.name(), ".git") || has_markers(files, directory, MARKERS)? == [true; 2])
}

/// A repository, or the directory that git keeps for one of its worktrees.
fn is_git_directory(files: &Files, directory: &AbsPath) -> Result<bool, Errno> {
    Ok(is_repository(files, directory)? || has_markers(files, directory, WORKTREE_MARKERS)? == [true; 2])
}

type Test = fn(&Files, &AbsPath) -> Result<bool, Errno>;

fn is_in(files: &Files, path: &AbsPath, is_owner: Test) -> Result<bool, Errno> {
    path.parent().map_or(Ok(false), |above| is_owner(files, &above))
}

/// The outermost entry that `path` lies within, of those with a wanted name in a directory that `is_owner` accepts.
fn enclosing(
    files: &Files,
    path: &AbsPath,
    is_wanted: impl Fn(&[u8]) -> bool,
    is_owner: Test,
) -> Result<Option<AbsPath>, Errno> {
    let is_named = |prefix: &&[u8]| prefix.rsplit(|byte| *byte == b'/').next().is_some_and(&is_wanted);
    for entry in path.prefixes().filter(is_named).map(AbsPath::new) {
        if is_in(files, &entry, is_owner)? {
            return Ok(Some(entry));
        }
    }
    Ok(None)
}

/// Whether git may write to a file at this path.
pub(super) fn is_gits_own(files: &Files, path: &AbsPath) -> Result<bool, Errno> {
    Ok(is_within_dot_git(path)
        || is_in(files, path, is_git_directory)?
        || enclosing(files, path, is_written_by_git, is_git_directory)?.is_some())
}

pub(super) fn part<'a>(files: &Files, path: &'a AbsPath) -> Result<Option<Part<'a>>, Errno> {
    if let Some(hooks) = enclosing(files, path, |name| is(name, "hooks"), is_repository)? {
        return Ok(path.strip(&hooks).filter(|hook| !is_sample(hook)).map(Part::Hook));
    }
    let is_addresses = |path: &AbsPath| {
        Ok::<_, Errno>(ADDRESSES.iter().any(|known| is(path.name(), known)) && is_in(files, path, is_repository)?)
    };
    if is_addresses(path)? {
        return Ok(Some(Part::Addresses));
    } else if path.parent().map_or(Ok(false), |above| is_addresses(&above))? {
        return Ok(Some(Part::Redirect));
    }
    let is_own = |known| Ok::<_, Errno>(is(path.name(), known) && is_in(files, path, is_repository)?);
    // Any directory can become a worktree's git directory, with no marker.
    Ok(if is(path.name(), "config.worktree") || is_own("config")? {
        Some(Part::Configuration)
    } else if is(path.name(), "config.worktree.lock") || is_own("config.lock")? {
        Some(Part::Lock)
    } else {
        is_own(COMMONDIR)?.then_some(Part::Redirect)
    })
}
