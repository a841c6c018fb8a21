//! Warns of denied files that git tracks. A mask hides such a file, but not the copy that git holds.

use std::borrow::Cow;
use std::collections::BTreeMap;

use super::index::{Entry, Hash, Index, Wanted};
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
        let mut tracked = BTreeMap::new();
        let checkouts = repository.baseline.iter().flat_map(|baseline| &baseline.checkouts);
        let known = checkouts.map(|checkout| (&checkout.git_dir, &checkout.index)).find(|(known, _)| *known == git_dir);
        let wanted = Wanted::from_iter(denied.keys().copied());
        let read = |hash| Index::read(host, git_dir, hash, Some(&wanted)).ok().map(Cow::Owned);
        let index = match known {
            Some((_, index)) => index.covering(host, &wanted).ok(),
            None => [Hash::Sha1, Hash::Sha256].into_iter().find_map(read),
        };
        // An index that cannot be read is one that git cannot use either.
        for Entry { path, .. } in index.iter().flat_map(|index| index.entries()) {
            let ends = path.iter().enumerate().filter(|(_, byte)| **byte == b'/').map(|(at, _)| at);
            for (root, cap) in ends.chain([path.len()]).filter_map(|end| denied.get_key_value(path.get(..end)?)) {
                if !tracked.contains_key(root) && evaluator.view(&repository.tree.join(path)) == View::HIDDEN {
                    tracked.insert(*root, (repository.tree.join(path), *cap));
                }
            }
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
