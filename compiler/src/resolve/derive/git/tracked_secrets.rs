//! Warns of denied files that git tracks. A mask hides such a file, but not the copy that git holds.

use std::collections::BTreeMap;

use super::index::{self, Entry, Hash, Wanted};
use crate::diagnostic::{Code, Diagnostic, Report};
use crate::eval::{Evaluator, Reading, View};
use crate::host::Host;
use crate::ir::{Access, CapKind, Policy};

pub(in crate::resolve) fn warn_of_tracked_secrets(policy: &Policy, host: &dyn Host, report: &mut Report) {
    for repository in &policy.repositories {
        let denies = policy.caps.iter().filter(|cap| cap.kind == CapKind::Deny);
        let roots = denies.flat_map(|cap| cap.roots().iter().map(move |root| (root, cap)));
        let denied: BTreeMap<_, _> =
            roots.filter_map(|(root, cap)| Some((root.strip(&repository.tree)?, cap))).collect();
        let (Some(git_dir), false) = (&repository.git_dir, denied.is_empty()) else { continue };
        let evaluator = Evaluator::new(policy, Reading::Effective);
        if evaluator.view(git_dir).on_host() == Access::None {
            continue;
        }
        let wanted = Wanted::new(denied.keys().copied(), std::iter::empty());
        let add = |tracked: &mut BTreeMap<_, _>, Entry { path, .. }: Entry<'_>| {
            if !wanted.includes(path) {
                return;
            }
            let ends = path.iter().enumerate().filter(|(_, byte)| **byte == b'/').map(|(at, _)| at);
            for (root, cap) in ends.chain([path.len()]).filter_map(|end| denied.get_key_value(path.get(..end)?)) {
                if !tracked.contains_key(root) && evaluator.view(&repository.tree.join(path)) == View::HIDDEN {
                    tracked.insert(*root, (repository.tree.join(path), *cap));
                }
            }
        };
        let mut checkouts = repository.baseline.iter().flat_map(|baseline| &baseline.checkouts);
        let known = checkouts.find(|checkout| checkout.git_dir == *git_dir).map(|checkout| &checkout.index);
        let read = |hash| index::fold(host, git_dir, hash, add).ok().map(|(tracked, _)| tracked);
        // An index that cannot be read is one that git cannot use either.
        let mut tracked = BTreeMap::new();
        match known {
            Some(index) if index.covers(&wanted) => index.entries().for_each(|entry| add(&mut tracked, entry)),
            Some(index) => tracked = read(index.hash).unwrap_or_default(),
            None => tracked = [Hash::Sha1, Hash::Sha256].into_iter().find_map(read).unwrap_or_default(),
        }
        for (path, cap) in tracked.into_values() {
            let message =
                format!("`{}` is denied, but git tracks it, so `git show` still prints it", policy.show(&path));
            report.push(
                Diagnostic::new(Code::TrackedSecret, message)
                    .at(&cap.place, "denied here")
                    .help("remove it from the repository and its history; until then `git add -A` fails on it too"),
            );
        }
    }
}
