//! `scratch default`: private space where the profile gives the command nothing else.

use sbxc_grammar::ast::Str;

use crate::host::FileKind;
use crate::ir::{Grant, GrantKind, GrantOrigin};
use crate::locate::End;
use crate::path::PathMap;
use crate::resolve::Resolver;
use crate::resolve::paths::Named;
use crate::source::Place;

impl Resolver<'_> {
    /// A path that cannot be a scratch directory is skipped: the profile does not rely on it.
    pub(in crate::resolve) fn default_scratch(&mut self, paths: &[Str], place: &Place) {
        for Named { found, place, trust, .. } in self.primary_paths(paths, place) {
            let path = &found.route.path;
            let holder = path.ancestors().find_map(|up| self.locator.nodes.get(&up));
            let is_possible = matches!(found.end, End::Absent | End::Present(FileKind::Directory))
                && holder.is_some_and(|node| node.kind == FileKind::Directory)
                && path.bytes() != b"/dev";
            // A write to the home must fail, and not vanish.
            if is_possible && !self.policy.home.as_ref().is_some_and(|home| home.is_within(path)) {
                let grant = Grant::new(GrantKind::Scratch, found.route, trust, place);
                self.default_scratch.push(Grant { origin: GrantOrigin::Default, ..grant });
            }
        }
    }

    pub(in crate::resolve) fn add_default_scratch(&mut self) {
        if self.default_scratch.is_empty() {
            return;
        }
        let mut granted: PathMap<()> = self.policy.grants.iter().map(|grant| (grant.route.path.clone(), ())).collect();
        self.default_scratch.sort_by(|a, b| a.route.path.cmp(&b.route.path));
        for grant in self.default_scratch.drain(..) {
            if !grant.route.path.prefixes().any(|above| granted.contains_key(above)) {
                granted.insert(grant.route.path.clone(), ());
                self.policy.grants.push(grant);
            }
        }
    }
}
