//! Which entries of an index are kept in memory.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use super::Entry;
use crate::path::components;

/// How much is kept on a guess, and how much of what was asked for.
const GUESSED_BYTES: usize = 1 << 20;
const WANTED_BYTES: usize = 32 << 20;

/// Paths in a work tree, as a tree of their names.
#[derive(Default)]
pub(in crate::resolve::derive::git) struct Wanted<'a> {
    is_listed: bool,
    is_excepted: bool,
    children: HashMap<&'a [u8], Self, foldhash::fast::RandomState>,
}

impl<'a> Wanted<'a> {
    /// What is at, above or beneath `paths`, but not merely beneath one of `exceptions`.
    pub fn new(paths: impl Iterator<Item = &'a [u8]>, exceptions: impl Iterator<Item = &'a [u8]>) -> Self {
        let mut root = Self::default();
        paths.filter(|path| !path.is_empty()).for_each(|path| root.node(path).is_listed = true);
        exceptions.for_each(|path| root.node(path).is_excepted = true);
        root
    }

    fn node(&mut self, path: &'a [u8]) -> &mut Self {
        components(path).fold(self, |node, name| node.children.entry(name).or_default())
    }

    /// It errs towards yes.
    pub fn includes(&self, path: &[u8]) -> bool {
        let (mut node, mut is_listed, mut is_excepted) = (self, false, self.is_excepted);
        for (depth, name) in components(path).enumerate() {
            let Some(child) = node.children.get(name) else {
                return (is_listed && !is_excepted) || (depth > 0 && components(path).any(|name| name == b".."));
            };
            (node, is_listed, is_excepted) = (child, is_listed || child.is_listed, is_excepted || child.is_excepted);
        }
        true
    }
}

/// Some entries of an index. They include each directory of a sparse one.
#[derive(Clone, Default)]
pub(super) struct Selection {
    /// Each entry's mode, and where its path and its object name lie in `bytes`.
    entries: Vec<(u32, Range<usize>, Range<usize>)>,
    bytes: Vec<u8>,
    /// The directories at the top of the tree that a guess has left out.
    skipped: HashSet<Vec<u8>>,
    /// The latest of those, with a slash.
    skipping: Option<Vec<u8>>,
    /// What has been spent of the budget.
    spent: usize,
    pub is_cut_short: bool,
}

impl Selection {
    /// Keeps `entry` if it is wanted. Before the caps are known, it guesses at those of the built-in profiles: the files
    /// at the top of the tree, and all in its hidden directories.
    #[inline]
    pub fn offer(&mut self, entry: Entry<'_>, wanted: Option<&Wanted<'_>>) {
        let is_skipped = self.skipping.as_ref().is_some_and(|directory| entry.path.starts_with(directory));
        if !self.is_cut_short && (!is_skipped || entry.is_directory()) {
            self.consider(entry, wanted);
        }
    }

    fn consider(&mut self, entry: Entry<'_>, wanted: Option<&Wanted<'_>>) {
        let mut names = components(entry.path);
        let is_kept = entry.is_directory()
            || match (wanted, names.next().filter(|top| !top.starts_with(b".") && names.next().is_some())) {
                (Some(wanted), _) => wanted.includes(entry.path),
                (None, Some(top)) => {
                    self.spent += size_of::<Vec<u8>>() + top.len();
                    self.skipped.insert(top.into());
                    self.skipping = Some([top, b"/"].concat());
                    false
                }
                (None, None) => true,
            };
        if is_kept {
            let [path, object] = [entry.path, entry.object].map(|part| {
                self.bytes.extend_from_slice(part);
                self.bytes.len() - part.len()..self.bytes.len()
            });
            self.spent += path.len() + object.len();
            self.entries.push((entry.mode, path, object));
        }
        self.is_cut_short = self.spent > if wanted.is_some() { WANTED_BYTES } else { GUESSED_BYTES };
    }

    /// Whether a guess has kept all that is wanted.
    pub fn covers(&self, wanted: &Wanted<'_>) -> bool {
        !self.is_cut_short && !wanted.children.keys().any(|top| self.skipped.contains(*top))
    }

    pub fn iter(&self) -> impl Iterator<Item = Entry<'_>> {
        self.entries.iter().filter_map(|(mode, path, object)| {
            Some(Entry { mode: *mode, path: self.bytes.get(path.clone())?, object: self.bytes.get(object.clone())? })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::Wanted;

    #[test]
    fn what_lies_beneath_an_exception_is_not_wanted_unless_it_leads_to_a_path() {
        let wanted = Wanted::new([&b"a/b"[..], b"a/b/open/x/y"].into_iter(), [&b"a/b/open"[..]].into_iter());
        let includes = |path: &str| wanted.includes(path.as_bytes());
        assert_eq!(["a", "a/b", "a/b/c/d", "a/b/open/x", "a/c/../b"].map(includes), [true; 5]);
        assert_eq!(["b", "a/c", "a/b/open/z"].map(includes), [false; 3]);
    }
}
