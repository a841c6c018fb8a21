//! Makes git ignore masks: one that it does not ignore fails `git add -A`.

use super::{Input, MountPlan};
use crate::eval::{Evaluator, Reading};
use crate::ir::{Access, OnFailure, Policy};
use crate::path::{AbsPath, components};
use crate::text::Bytes;

impl MountPlan {
    /// For a target without mounts, whose launcher writes the file at `path`.
    pub(in crate::backend) fn add_git_excludes(&mut self, policy: &Policy, hidden: &[AbsPath], path: AbsPath) {
        if let Some(input) = input(policy, hidden) {
            self.git_excludes = Some(path.clone());
            self.inputs.push(Input { path, ..input });
        }
    }
}

/// The file for `core.excludesFile`: the user's own, and then a line for each masked path.
pub(super) fn input(policy: &Policy, masked: &[AbsPath]) -> Option<Input> {
    let mut lines = std::collections::BTreeSet::new();
    let mut own = None;
    for repository in policy.repositories.iter().filter(|repository| repository.git_dir.is_some()) {
        for path in masked.iter().filter(|path| path.is_beneath(&repository.tree)) {
            let nearest = repository.submodules.iter().filter(|module| path.is_beneath(module)).max();
            let inner = path.strip(nearest.unwrap_or(&repository.tree)).unwrap_or_default();
            if components(inner).all(|part| part != b".git") {
                lines.insert(pattern(inner));
                own = own.or(repository.excludes.as_ref());
            }
        }
    }
    if lines.is_empty() {
        return None;
    }
    // Git inside would not see a file that the policy hides, so neither does the copy.
    let readable = |path: &&AbsPath| Evaluator::new(policy, Reading::Effective).view(path).on_host() > Access::None;
    Some(Input {
        path: AbsPath::new("/dev/.sbxc"),
        from: own.filter(readable).cloned(),
        appended: Bytes(lines.into_iter().flatten().chain(*b"\n").collect()),
        on_failure: OnFailure::Warn,
        grant: None,
    })
}

fn pattern(path: &[u8]) -> Vec<u8> {
    let mut line = b"\n/".to_vec();
    for &byte in path {
        match byte {
            // A pattern has no way to spell a line break.
            b'\n' | b'\r' => line.push(b'?'),
            b'\\' | b'*' | b'?' | b'[' | b' ' => line.extend([b'\\', byte]),
            _ => line.push(byte),
        }
    }
    line
}
