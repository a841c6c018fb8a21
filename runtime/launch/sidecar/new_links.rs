//! Reports a symlink that a program outside put at a capped path, or on the way to one.
//!
//! The broker judges a file by its real path, so the command could change what such a link leads to.

use std::collections::HashSet;
use std::fs::DirEntry;
use std::io;

use sbxc_compiler::backend::broker::BrokerPlan;
use sbxc_compiler::host::FileKind;
use sbxc_compiler::ir::PathRule;
use sbxc_compiler::path::{AbsPath, PathMap};
use sbxc_compiler::verify::Verified;

use super::Sidecar;
use crate::event::{CitedRule, EventSink, Warning};
use crate::host::os_path;
use crate::launch::ending::Ending;

/// A listing costs about as much as one `stat` for each so many entries, and one for itself.
const ENTRIES_PER_STAT: usize = 4;

pub(crate) struct NewLinks {
    policy: Verified,
    /// The paths to look at, by their directories. Parents come first.
    paths: PathMap<Vec<(AbsPath, Option<PathRule>)>>,
}

impl NewLinks {
    pub fn new(policy: &Verified, broker: &BrokerPlan) -> Self {
        let mut paths = PathMap::<Vec<_>>::default();
        for (path, way) in &broker.ways {
            paths.entry(path.parent().unwrap_or_else(AbsPath::root)).or_default().push((path.clone(), way.rule));
        }
        Self { policy: policy.clone(), paths }
    }
}

/// Whether a listing shows that a directory has no symlink. False if `count` calls of `stat` would be quicker.
fn is_free_of_links(directory: &AbsPath, count: usize) -> bool {
    let limit = count.saturating_sub(ENTRIES_PER_STAT) * ENTRIES_PER_STAT;
    let is_plain =
        |entry: io::Result<DirEntry>| entry.and_then(|it| it.file_type()).is_ok_and(|kind| !kind.is_symlink());
    limit > 0
        && os_path(directory)
            .read_dir()
            .is_ok_and(|mut entries| entries.by_ref().take(limit).all(is_plain) && entries.next().is_none())
}

impl Sidecar for NewLinks {
    fn finish(self: Box<Self>, _: Option<Ending>, sink: EventSink<'_>) {
        // What lies beneath a new link, or beneath nothing, needs no look.
        let mut skipped = HashSet::<&[u8]>::new();
        for (directory, paths) in &self.paths {
            if directory.prefixes().any(|above| skipped.contains(above)) {
                continue;
            }
            let is_free = is_free_of_links(directory, paths.len());
            for (path, rule) in paths {
                let is_link = !is_free && os_path(path).is_symlink();
                if self.paths.contains_key(path) && (is_link || !os_path(path).is_dir()) {
                    skipped.insert(path.bytes());
                }
                if let Some(rule) = rule.filter(|_| is_link && self.policy.kind(path) != Some(FileKind::Symlink)) {
                    sink(Warning::LinkAppeared { path: path.clone(), rule: CitedRule::new(&self.policy, rule) }.into());
                }
            }
        }
    }
}
