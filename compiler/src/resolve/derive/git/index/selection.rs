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
    children: HashMap<&'a [u8], Self, foldhash::fast::RandomState>,
}

impl<'a> FromIterator<&'a [u8]> for Wanted<'a> {
    fn from_iter<I: IntoIterator<Item = &'a [u8]>>(paths: I) -> Self {
        let mut root = Self::default();
        for path in paths.into_iter().filter(|path| !path.is_empty()) {
            components(path).fold(&mut root, |node, name| node.children.entry(name).or_default()).is_listed = true;
        }
        root
    }
}

impl Wanted<'_> {
    /// Whether `path` could be at, above or beneath one of them.
    pub fn includes(&self, path: &[u8]) -> bool {
        let mut node = self;
        for (depth, name) in components(path).enumerate() {
            match node.children.get(name) {
                Some(child) if child.is_listed => return true,
                Some(child) => node = child,
                None => return depth > 0 && components(path).any(|name| name == b".."),
            }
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
    pub fn offer(&mut self, entry: Entry<'_>, wanted: Option<&Wanted<'_>>) {
        let is_skipped = self.skipping.as_ref().is_some_and(|directory| entry.path.starts_with(directory));
        if self.is_cut_short || (is_skipped && !entry.is_directory()) {
            return;
        }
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
