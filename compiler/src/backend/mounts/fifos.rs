//! A read-only mount does not stop a write to a FIFO, so the grades have to know of them.

use std::collections::VecDeque;

use crate::eval::{Evaluator, View};
use crate::host::{FileKind, Host};
use crate::limits;
use crate::path::AbsPath;

/// A FIFO that the policy makes read-only, at `root` or in the first few directories beneath it.
pub(super) fn find(evaluator: &Evaluator<'_>, host: &dyn Host, root: &AbsPath) -> Option<AbsPath> {
    let mut pending = VecDeque::from([(root.clone(), evaluator.policy().kind(root)?)]);
    let mut listings = 0..limits::FIFO_DIRECTORIES;
    while let Some((path, kind)) = pending.pop_front() {
        if kind == FileKind::Fifo && evaluator.view(&path) == View::READ {
            return Some(path);
        }
        if kind == FileKind::Directory && listings.next().is_some() {
            // The search is a bounded one, and the manual says so.
            let mut entries = host.list(&path, limits::FIFO_ENTRIES).unwrap_or_default();
            entries.retain(|entry| matches!(entry.kind, FileKind::Fifo | FileKind::Directory));
            entries.sort_unstable_by(|a, b| a.name.cmp(&b.name));
            pending.extend(entries.iter().map(|entry| (path.join(&*entry.name), entry.kind)));
        }
    }
    None
}
