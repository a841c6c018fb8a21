//! Reads git's index, whole or split, for its submodules and for the entries near capped paths.

mod bitmap;
mod format;
mod selection;

use std::fmt;

use self::format::{IndexFile, damaged};
use self::selection::Selection;
pub(super) use self::selection::Wanted;
use crate::host::{Host, HostError};
use crate::limits;
use crate::path::{AbsPath, components};
use crate::text::hex;

const TYPE_BITS: u32 = 0o170_000;
const MAX_GITLINKS: usize = limits::GIT_DIRECTORIES * 10;

/// The length of an object name. The index does not say it; the repository's `config` does.
#[derive(Clone, Copy, Debug, Default)]
pub(super) enum Hash {
    #[default]
    Sha1 = 20,
    Sha256 = 32,
}

#[derive(Clone, Copy)]
pub(super) struct Entry<'a> {
    pub path: &'a [u8],
    pub mode: u32,
    pub object: &'a [u8],
}

impl Entry<'_> {
    /// Git looks at the type alone, whatever the permission bits are.
    pub fn is_gitlink(&self) -> bool {
        self.mode & TYPE_BITS == 0o160_000
    }

    /// A sparse index has one entry for a whole directory that is not checked out.
    pub fn is_directory(&self) -> bool {
        self.mode & TYPE_BITS == 0o040_000
    }
}

/// An index as it was when it was read. One that does not exist is empty.
#[derive(Clone)]
pub(super) struct Index {
    pub hash: Hash,
    /// `index`, and the shared part of a split one.
    pub files: Vec<AbsPath>,
    /// The paths that it records as repositories of their own, sorted.
    pub gitlinks: Vec<Vec<u8>>,
    kept: Selection,
}

impl fmt::Debug for Index {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Index").field("files", &self.files).finish_non_exhaustive()
    }
}

impl Index {
    /// Keeps the entries that are `wanted`, or else those that are likely to be.
    pub fn read(
        host: &dyn Host,
        git_dir: &AbsPath,
        hash: Hash,
        wanted: Option<&Wanted<'_>>,
    ) -> Result<Self, HostError> {
        let add = |(gitlinks, kept): &mut (Vec<Vec<u8>>, Selection), entry: Entry<'_>| {
            // One past the limit is enough for a refusal, and version 4 can pack many long paths.
            if entry.is_gitlink() && gitlinks.len() <= MAX_GITLINKS {
                gitlinks.push(entry.path.to_vec());
            }
            kept.offer(entry, wanted);
        };
        let ((gitlinks, kept), files) = fold(host, git_dir, hash, add)?;
        let mut index = Self { hash, files, gitlinks, kept };
        if index.gitlinks.len() > MAX_GITLINKS {
            return Err(HostError::Other(format!("it records more than {MAX_GITLINKS} repositories")));
        }
        let leaves_tree = |path: &Vec<u8>| path.starts_with(b"/") || components(path).any(|part| part == b"..");
        if index.gitlinks.iter().any(leaves_tree) {
            return Err(damaged());
        }
        index.gitlinks.retain(|path| components(path).next().is_some());
        index.gitlinks.sort();
        index.gitlinks.dedup();
        Ok(index)
    }

    /// For one that was read before it was known what is wanted: whether it has kept all that.
    pub fn covers(&self, wanted: &Wanted<'_>) -> bool {
        self.kept.covers(wanted)
    }

    /// Those that were kept, in no particular order.
    pub fn entries(&self) -> impl Iterator<Item = Entry<'_>> {
        self.kept.iter()
    }

    /// Whether more entries were wanted than are kept.
    pub fn is_cut_short(&self) -> bool {
        self.kept.is_cut_short
    }
}

/// Adds each entry of an index to a value. Also gives the files that were read.
pub(super) fn fold<T: Default>(
    host: &dyn Host,
    git_dir: &AbsPath,
    hash: Hash,
    add: impl Fn(&mut T, Entry<'_>),
) -> Result<(T, Vec<AbsPath>), HostError> {
    let (path, mut value) = (git_dir.join("index"), T::default());
    let mut own = match host.open(&path, limits::GIT_INDEX_BYTES) {
        Err(HostError::Absent) => return Ok((value, vec![path])),
        opened => IndexFile::new(opened?, hash),
    };
    let link = own.parse(|entry| add(&mut value, entry)).ok_or_else(|| own.error())?;
    let (name, bitmaps) = link.split_at(link.len().min(hash as usize));
    if name.iter().all(|byte| *byte == 0) {
        return Ok((value, vec![path]));
    }
    // Only its last part shows that an index is split, so start again.
    let (shared, mut value) = (git_dir.join(format!("sharedindex.{}", hex(name))), T::default());
    let opened = host.open(&shared, limits::GIT_INDEX_BYTES);
    let opened = opened.map_err(|error| HostError::Other(format!("cannot read its shared part: {error}")))?;
    merge(&mut own, &mut IndexFile::new(opened, hash), bitmaps, |entry| add(&mut value, entry))?;
    Ok((value, vec![path, shared]))
}

/// Visits the entries of a split index. `bitmaps` say which of the shared ones are deleted, and which are replaced.
fn merge(
    own: &mut IndexFile,
    shared: &mut IndexFile,
    bitmaps: &[u8],
    mut visit: impl FnMut(Entry<'_>),
) -> Result<(), HostError> {
    let size = shared.count().ok_or_else(|| shared.error())?;
    let decode = || {
        let (deleted, rest) = bitmap::decode(bitmaps, size)?;
        Some((deleted, bitmap::decode(rest, size)?.0))
    };
    let (deleted, replaced) = if bitmaps.is_empty() { Default::default() } else { decode().ok_or_else(damaged)? };
    // The first entries have no path: each takes that of the shared entry which it replaces.
    let (count, mut replacements) = (replaced.iter().filter(|bit| **bit).count(), Vec::new());
    let parsed = own.parse(|entry| match replacements.len() < count {
        true => replacements.push((entry.mode, entry.object.to_vec())),
        false => visit(entry),
    });
    parsed.filter(|_| replacements.len() == count).ok_or_else(|| own.error())?;
    let (mut replacements, mut changes) = (replacements.iter(), deleted.iter().zip(&replaced));
    let parsed = shared.parse(|entry| {
        let (&deleted, &replaced) = changes.next().unwrap_or((&false, &false));
        match replaced.then(|| replacements.next()).flatten() {
            Some((mode, object)) => visit(Entry { mode: *mode, object, ..entry }),
            None if deleted => {}
            None => visit(entry),
        }
    });
    parsed.map(drop).ok_or_else(|| shared.error())
}
