//! Keeps every command from the journals, which hold other projects' files, and from the channels of runs.

use crate::ir::{Cap, CapKind, CapOrigin, GrantKind, Trust};
use crate::locate::Locator;
use crate::resolve::Resolver;
use crate::resolve::statements::caps::cover;
use crate::source::Place;

impl Resolver<'_> {
    /// Most profiles lead nowhere near there, and get no cap.
    pub(in crate::resolve) fn hide_own_state(&mut self) {
        for spelled in self.host.facts().state_directories() {
            // A locator of its own, since the policy's nodes are what a compiled script relies on.
            let Ok(found) = Locator::new(self.host).locate(&spelled) else { continue };
            let aliases = self.second_mounts_of(&found.route.path);
            let mut ways = found.route.stops().chain(&aliases).chain([&found.route.path]);
            let grants = || {
                let all = self.policy.grants.iter().chain(&self.policy.asks);
                all.filter(|grant| !matches!(grant.kind, GrantKind::Scratch))
            };
            if self.policy.state.contains(&found.route.path)
                || !ways.any(|way| grants().any(|grant| grant.route.path.overlaps(way)))
            {
                continue;
            }
            let Some(found) = self.locate(&spelled, Trust::Trusted, Place::built_in()) else { continue };
            if !found.is_system() {
                self.policy.state.push(found.route.path.clone());
                self.policy.caps.push(Cap::new(CapKind::Deny, cover(found), CapOrigin::Own, Place::built_in().clone()));
            }
        }
    }
}
