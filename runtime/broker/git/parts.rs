//! Which paths are the parts of a repository that git runs or obeys.

use rustix::fs::OFlags;
use rustix::io::Errno;
use sbxc_compiler::path::AbsPath;

use crate::broker::files::{Files, kind_in};

/// Git takes a directory that has both for the common directory of a repository, whatever they are.
pub(super) const MARKERS: [&[u8]; 2] = [b"objects", b"refs"];

pub(super) enum Part<'a> {
    Configuration,
    /// Its path within `hooks`, which is empty for that directory itself.
    Hook(&'a [u8]),
    /// A `commondir`, which would give the repository another's hooks and configuration.
    Redirect,
}

pub(super) fn is_configuration_name(name: &[u8]) -> bool {
    matches!(name, b"config" | b"config.worktree")
}

/// Git never runs these.
pub(super) fn is_sample(hook: &[u8]) -> bool {
    hook.ends_with(b".sample") && !hook.contains(&b'/')
}

pub(super) fn has_markers(files: &Files, directory: &AbsPath) -> Result<[bool; 2], Errno> {
    let directory = files.open(directory, OFlags::PATH)?;
    let [objects, refs] = MARKERS.map(|marker| kind_in(&directory, marker));
    Ok([objects?.is_some(), refs?.is_some()])
}

pub(super) fn is_repository(files: &Files, directory: &AbsPath) -> Result<bool, Errno> {
    Ok(directory.name() == b".git" || has_markers(files, directory)? == [true; 2])
}

pub(super) fn part<'a>(files: &Files, path: &'a AbsPath) -> Result<Option<Part<'a>>, Errno> {
    let is_in_repository = |path: &AbsPath| path.parent().map_or(Ok(false), |above| is_repository(files, &above));
    for hooks in path.prefixes().filter(|prefix| prefix.ends_with(b"/hooks")).map(AbsPath::new) {
        if is_in_repository(&hooks)? {
            return Ok(path.strip(&hooks).filter(|hook| !is_sample(hook)).map(Part::Hook));
        }
    }
    Ok(match path.name() {
        // Any directory can become a worktree's git directory, with no marker.
        b"config.worktree" => Some(Part::Configuration),
        b"config" if is_in_repository(path)? => Some(Part::Configuration),
        b"commondir" if is_in_repository(path)? => Some(Part::Redirect),
        _ => None,
    })
}
