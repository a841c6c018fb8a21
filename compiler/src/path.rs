//! Absolute paths, compared by whole components.

use std::borrow::Borrow;
use std::cmp::Ordering;
use std::fmt;
use std::sync::Arc;

use smallvec::SmallVec;

use crate::text;

/// A hash map that can be asked about the prefixes of a path without copying them.
pub type PathMap<V> = indexmap::IndexMap<AbsPath, V, foldhash::fast::RandomState>;

/// An absolute path with no empty, `.` or `..` component.
///
/// Paths sort as a tree is walked: each one directly before all that lies beneath it. That is not
/// the order of their bytes, so look up borrowed bytes only in a [`PathMap`].
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct AbsPath(Arc<[u8]>);

/// The non-empty parts of a path as written, `.` left out.
pub fn components(path: &[u8]) -> impl DoubleEndedIterator<Item = &[u8]> {
    path.split(|byte| *byte == b'/').filter(|part| !part.is_empty() && *part != b".")
}

impl AbsPath {
    pub fn root() -> Self {
        Self(Arc::from(b"/".as_slice()))
    }

    /// Cleans `path` by its spelling alone, taking it from the root if it is relative.
    pub fn new(path: impl AsRef<[u8]>) -> Self {
        Self::root().join(path)
    }

    /// Appends `path` by its spelling alone; symlinks play no part.
    pub fn join(&self, path: impl AsRef<[u8]>) -> Self {
        let mut bytes = SmallVec::<[u8; 256]>::new();
        if !self.is_root() {
            bytes.extend_from_slice(&self.0);
        }
        for part in components(path.as_ref()) {
            if part == b".." {
                bytes.truncate(bytes.iter().rposition(|byte| *byte == b'/').unwrap_or(0));
            } else {
                bytes.push(b'/');
                bytes.extend_from_slice(part);
            }
        }
        if bytes.is_empty() { Self::root() } else { Self(bytes.as_slice().into()) }
    }

    /// The spelling of `path` taken from here, with `..` kept for the resolver to follow.
    pub fn spell(&self, path: &[u8]) -> Vec<u8> {
        if path.starts_with(b"/") { path.to_vec() } else { [&self.0, b"/".as_slice(), path].concat() }
    }

    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn is_root(&self) -> bool {
        self.0.len() == 1
    }

    pub fn parent(&self) -> Option<Self> {
        if self.is_root() {
            return None;
        }
        let slash = self.0.iter().rposition(|byte| *byte == b'/')?;
        self.0.get(..slash.max(1)).map(|bytes| Self(bytes.into()))
    }

    pub fn name(&self) -> &[u8] {
        self.0.rsplit(|byte| *byte == b'/').next().unwrap_or_default()
    }

    /// The root, each ancestor, and then this path.
    pub fn prefixes(&self) -> impl DoubleEndedIterator<Item = &[u8]> {
        let inner = self.0.iter().enumerate().filter(|(_, byte)| **byte == b'/');
        let whole = (!self.is_root()).then_some(self.0.len());
        inner.map(|(at, _)| at.max(1)).chain(whole).filter_map(|end| self.0.get(..end))
    }

    /// The parent, its parent, and so on up to the root.
    pub fn ancestors(&self) -> impl Iterator<Item = Self> + use<> {
        std::iter::successors(self.parent(), Self::parent)
    }

    /// What follows `ancestor`, with no leading slash; empty for the path itself.
    pub fn strip(&self, ancestor: &Self) -> Option<&[u8]> {
        let rest = self.0.strip_prefix(&*ancestor.0)?;
        if rest.is_empty() || ancestor.is_root() { Some(rest) } else { rest.strip_prefix(b"/") }
    }

    /// Whether this is `other` or lies beneath it.
    pub fn is_within(&self, other: &Self) -> bool {
        self.strip(other).is_some()
    }

    /// Whether either lies within the other.
    pub fn overlaps(&self, other: &Self) -> bool {
        self.is_within(other) || other.is_within(self)
    }

    pub fn is_beneath(&self, other: &Self) -> bool {
        self.strip(other).is_some_and(|rest| !rest.is_empty())
    }
}

impl Ord for AbsPath {
    fn cmp(&self, other: &Self) -> Ordering {
        let rank = |byte: &u8| if *byte == b'/' { 0 } else { *byte };
        // Neighbours share most of their bytes, which are skipped eight at a time.
        let words = self.0.as_chunks::<8>().0.iter().zip(other.0.as_chunks::<8>().0);
        let shared = 8 * words.take_while(|(ours, theirs)| ours == theirs).count();
        match self.0.iter().zip(other.0.iter()).skip(shared).find(|(ours, theirs)| ours != theirs) {
            Some((ours, theirs)) => rank(ours).cmp(&rank(theirs)),
            None => self.0.len().cmp(&other.0.len()),
        }
    }
}

impl PartialOrd for AbsPath {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Borrow<[u8]> for AbsPath {
    fn borrow(&self) -> &[u8] {
        &self.0
    }
}

impl fmt::Display for AbsPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&text::visible(&self.0))
    }
}

impl fmt::Debug for AbsPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&text::quoted(&self.0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn containment_goes_by_whole_components() {
        assert!(AbsPath::new("/a/b").is_beneath(&AbsPath::new("/a/")));
        assert!(AbsPath::new("/a").is_beneath(&AbsPath::root()));
        assert!(!AbsPath::new("/ab").is_within(&AbsPath::new("/a")));
    }

    #[test]
    fn a_directory_sorts_directly_before_its_contents() {
        let mut paths = ["/a-b", "/a/b", "/a", "/a b"].map(AbsPath::new);
        paths.sort();
        assert_eq!(paths, ["/a", "/a/b", "/a b", "/a-b"].map(AbsPath::new));
    }

    #[test]
    fn prefixes_run_from_the_root_to_the_path() {
        let path = AbsPath::new("//a/./x/../b");
        assert_eq!(path.prefixes().collect::<Vec<_>>(), [&b"/"[..], b"/a", b"/a/b"]);
        assert_eq!(AbsPath::root().prefixes().count(), 1);
    }
}
