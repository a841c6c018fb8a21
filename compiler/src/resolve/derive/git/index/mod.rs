//! Reads git's index: versions 2 to 4, with either hash, whole or split.
//!
//! The command can write the index, so one that git could read in a second way counts as damaged.

use std::fmt;

use super::bitmap;
use crate::host::{Host, HostError};
use crate::limits;
use crate::path::{AbsPath, components};
use crate::text::hex;

/// The fields of an entry before its object name.
const STAT_BYTES: usize = 40;
const HEADER_BYTES: usize = 12;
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
pub(super) struct Index {
    pub hash: Hash,
    /// `index`, and the shared part of a split one.
    pub files: Vec<AbsPath>,
    /// The paths that it records as repositories of their own, sorted.
    pub gitlinks: Vec<Vec<u8>>,
    own: Vec<u8>,
    shared: Option<Shared>,
}

/// The shared part of a split index, and which of its entries the other part changes.
struct Shared {
    bytes: Vec<u8>,
    deleted: Vec<bool>,
    replaced: Vec<bool>,
}

impl fmt::Debug for Index {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Index").field("files", &self.files).finish_non_exhaustive()
    }
}

impl Index {
    pub fn read(host: &dyn Host, git_dir: &AbsPath, hash: Hash) -> Result<Self, HostError> {
        let damaged = || HostError::Other("it is damaged".into());
        let file = git_dir.join("index");
        let read = host.read(&file, limits::GIT_INDEX_BYTES);
        let mut index = Self { hash, files: vec![file], gitlinks: Vec::new(), own: Vec::new(), shared: None };
        index.own = match read {
            Err(HostError::Absent) => return Ok(index),
            other => other?,
        };
        let mut gitlinks = Vec::new();
        let note = |gitlinks: &mut Vec<Vec<u8>>, entry: Entry<'_>| {
            // One past the limit is enough for a refusal, and version 4 can pack many long paths.
            if entry.is_gitlink() && gitlinks.len() <= MAX_GITLINKS {
                gitlinks.push(entry.path.to_vec());
            }
        };
        let link = parse(&index.own, hash, |entry| note(&mut gitlinks, entry)).ok_or_else(damaged)?;
        let (name, bitmaps) = link.split_at(link.len().min(hash as usize));
        if name.iter().any(|byte| *byte != 0) {
            let file = git_dir.join(format!("sharedindex.{}", hex(name)));
            let bytes = host.read(&file, limits::GIT_INDEX_BYTES);
            let bytes = bytes.map_err(|error| HostError::Other(format!("cannot read its shared part: {error}")))?;
            index.shared = Some(Shared::new(bytes, bitmaps).ok_or_else(damaged)?);
            index.files.push(file);
            gitlinks.clear();
            index.try_scan(|entry| note(&mut gitlinks, entry)).ok_or_else(damaged)?;
        }
        if gitlinks.len() > MAX_GITLINKS {
            return Err(HostError::Other(format!("it records more than {MAX_GITLINKS} repositories")));
        }
        let leaves_tree = |path: &Vec<u8>| path.starts_with(b"/") || components(path).any(|part| part == b"..");
        if gitlinks.iter().any(leaves_tree) {
            return Err(damaged());
        }
        gitlinks.retain(|path| components(path).next().is_some());
        gitlinks.sort();
        gitlinks.dedup();
        Ok(Self { gitlinks, ..index })
    }

    /// Calls `visit` with each entry, in no particular order.
    pub fn scan(&self, visit: impl FnMut(Entry<'_>)) {
        // `read` has been through it, so it fails only when there is no index.
        let _ = self.try_scan(visit);
    }

    fn try_scan(&self, mut visit: impl FnMut(Entry<'_>)) -> Option<()> {
        let Some(shared) = &self.shared else { return parse(&self.own, self.hash, visit).map(drop) };
        // The first entries have no path: each takes that of the shared entry which it replaces.
        let (count, mut replacements) = (shared.replaced.iter().filter(|bit| **bit).count(), Vec::new());
        parse(&self.own, self.hash, |entry| match replacements.len() < count {
            true => replacements.push((entry.mode, entry.object.to_vec())),
            false => visit(entry),
        })?;
        let mut replacements = (replacements.len() == count).then(|| replacements.iter())?;
        let mut changes = shared.deleted.iter().zip(&shared.replaced);
        let parsed = parse(&shared.bytes, self.hash, |entry| {
            let (&deleted, &replaced) = changes.next().unwrap_or((&false, &false));
            match replaced.then(|| replacements.next()).flatten() {
                Some((mode, object)) => visit(Entry { mode: *mode, object, ..entry }),
                None if deleted => {}
                None => visit(entry),
            }
        });
        parsed.map(drop)
    }
}

impl Shared {
    fn new(bytes: Vec<u8>, bitmaps: &[u8]) -> Option<Self> {
        let count = Some(number(&bytes, 8)? as usize).filter(|count| *count <= bytes.len() / STAT_BYTES)?;
        if bitmaps.is_empty() {
            return Some(Self { bytes, deleted: Vec::new(), replaced: Vec::new() });
        }
        let (deleted, rest) = bitmap::decode(bitmaps, count)?;
        let (replaced, _) = bitmap::decode(rest, count)?;
        Some(Self { bytes, deleted, replaced })
    }
}

fn number(bytes: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_be_bytes(*bytes.get(at..)?.first_chunk()?))
}

/// Visits the entries of one file, and gives its `link` extension, which is empty unless it is split.
fn parse(index: &[u8], hash: Hash, mut visit: impl FnMut(Entry<'_>)) -> Option<&[u8]> {
    let end = entries(index, hash, |entry, _| visit(entry))?;
    let body = index.get(..index.len().checked_sub(hash as usize)?)?;
    let (mut rest, mut link) = (body.get(end..)?, [].as_slice());
    while !rest.is_empty() {
        let (data, next) = rest.get(8..)?.split_at_checked(number(rest, 4)? as usize)?;
        match rest.first_chunk()? {
            b"link" if link.is_empty() && data.len() >= hash as usize => link = data,
            b"link" => return None,
            b"IEOT" => check_blocks(index, hash, data)?,
            _ => {}
        }
        rest = next;
    }
    // Git finds this extension from the end of the file, and reads the others from where it points.
    for size in [Hash::Sha1, hash].map(|hash| 12 + hash as usize) {
        let tail = body.get(body.len().saturating_sub(size)..)?;
        if tail.starts_with(b"EOIE") && number(tail, 8)? as usize != end {
            return None;
        }
    }
    Some(link)
}

/// With several threads git reads blocks of entries from a table of offsets. They must be the same entries.
fn check_blocks(index: &[u8], hash: Hash, table: &[u8]) -> Option<()> {
    let mut blocks = table.get(4..)?.chunks(8).map(|block| number(block, 0).zip(number(block, 4)));
    let (mut left, mut agrees) = (0, true);
    entries(index, hash, |_, start| {
        if left == 0 {
            let (offset, count) = blocks.next().flatten().unwrap_or_default();
            agrees &= count > 0 && start == Some(offset as usize);
            left = count;
        }
        left = left.saturating_sub(1);
    })?;
    (agrees && left == 0 && blocks.next().is_none()).then_some(())
}

/// Gives the offset at which the entries end. `visit` also gets the offset of each entry that can be
/// read without the one before it.
fn entries(index: &[u8], hash: Hash, mut visit: impl FnMut(Entry<'_>, Option<usize>)) -> Option<usize> {
    let version = number(index, 4).filter(|v| index.starts_with(b"DIRC") && (2..=4).contains(v))?;
    let flags_at = STAT_BYTES + hash as usize;
    let (mut offset, mut path) = (HEADER_BYTES, Vec::new());
    for _ in 0..number(index, 8)? {
        let rest = index.get(offset..)?;
        let flags = u16::from_be_bytes(*rest.get(flags_at..)?.first_chunk()?);
        let mut at = flags_at + if flags & 0x4000 == 0 { 2 } else { 4 };
        let mut shared = 0;
        if version == 4 {
            let (dropped, length) = varint(rest.get(at..)?)?;
            (shared, at) = (path.len().checked_sub(dropped)?, at + length);
        }
        let name = std::ffi::CStr::from_bytes_until_nul(rest.get(at..)?).ok()?.to_bytes();
        path.truncate(shared);
        path.extend_from_slice(name);
        if usize::from(flags & 0xfff) != path.len().min(0xfff) || !is_possible(&path) {
            return None;
        }
        let entry = Entry { path: &path, mode: number(rest, 24)?, object: rest.get(STAT_BYTES..flags_at)? };
        visit(entry, (shared == 0).then_some(offset));
        let end = at + name.len() + 1;
        offset += if version == 4 { end } else { end.next_multiple_of(8) };
    }
    Some(offset)
}

/// Version 4 can repeat a path of any length for a few bytes.
fn is_possible(path: &[u8]) -> bool {
    let is_shallow = || path.len() <= limits::PATH_DEPTH || components(path).count() <= limits::PATH_DEPTH;
    path.len() < limits::PATH_BYTES && is_shallow()
}

fn varint(bytes: &[u8]) -> Option<(usize, usize)> {
    let mut value = 0;
    for (index, byte) in bytes.iter().take(4).enumerate() {
        value |= usize::from(byte & 0x7f);
        if byte & 0x80 == 0 {
            return Some((value, index + 1));
        }
        value = (value + 1) << 7;
    }
    None
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::seeded(512))]

        #[test]
        fn no_bytes_give_more_entries_than_they_claim(
            version in 2u8..5,
            count in 0u8..4,
            body in prop::collection::vec(prop_oneof![Just(0u8), any::<u8>()], 0..300),
        ) {
            let index = [b"DIRC".as_slice(), &[0, 0, 0, version, 0, 0, 0, count], &body].concat();
            let mut seen = 0;
            super::parse(&index, super::Hash::Sha1, |_| seen += 1);
            prop_assert!(seen <= count);
        }
    }
}
