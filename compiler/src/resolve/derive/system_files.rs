//! What the grants of the system's settings need beyond their paths.

use crate::host::{FileKind, Host};
use crate::ir::{Exposure, GrantKind, GrantOrigin, OnFailure, Route};
use crate::limits;
use crate::path::AbsPath;
use crate::resolve::Resolver;

/// The block that grants the system's public settings.
const PUBLIC_SETTINGS: &str = "std/etc";

/// What lies at or beneath `root` that not every user may read. What cannot be searched counts too.
fn private_paths(host: &dyn Host, root: &AbsPath, kind: FileKind) -> Vec<AbsPath> {
    let (mut private, mut pending, mut budget) = (Vec::new(), vec![(root.clone(), kind)], limits::SETTINGS_ENTRIES);
    while let Some((path, kind)) = pending.pop() {
        if !host.is_public(&path) {
            private.push(path);
        } else if kind == FileKind::Directory {
            let Ok(entries) = host.list(&path, budget) else {
                private.push(path);
                continue;
            };
            budget -= entries.len();
            let entries = entries.iter().filter(|entry| entry.kind != FileKind::Symlink);
            pending.extend(entries.map(|entry| (path.join(&*entry.name), entry.kind)));
        }
    }
    private.sort();
    private
}

impl Resolver<'_> {
    /// Root owns what is in `/etc`, so no file's mode would keep it from a secret among the settings.
    pub(in crate::resolve) fn except_private_settings(&mut self) {
        if !self.host.facts().is_root {
            return;
        }
        let etc = AbsPath::new("/etc");
        for grant in self.policy.grants.iter_mut().filter(|grant| grant.place.source.name == PUBLIC_SETTINGS) {
            let path = &grant.route.path;
            let Some(node) = self.locator.nodes.get(path).filter(|_| grant.present && path.is_within(&etc)) else {
                continue;
            };
            for private in private_paths(self.host, path, node.kind) {
                // One that is gone or cannot be looked at is held as an absent hole.
                let _ = self.locator.look(&private);
                grant.holes.push(Route::from(private));
            }
        }
    }

    /// A directory service is out of the sandbox's reach, and programs such as ssh refuse a user without a name.
    pub(in crate::resolve) fn name_the_account(&mut self) {
        for (file, appended) in self.host.unlisted_account() {
            for grant in self.policy.grants.iter_mut().filter(|grant| grant.present && grant.route.path == file) {
                if matches!((&grant.kind, &grant.origin), (GrantKind::Read, GrantOrigin::Written)) {
                    let (from, because) = (grant.route.clone(), Some("it has a line for your account".into()));
                    let (on_failure, appended) = (OnFailure::Refuse, appended.clone());
                    grant.kind = GrantKind::Expose(Exposure { from, on_failure, because, appended });
                }
            }
        }
    }
}
