//! Which absent caps need a placeholder.

use crate::ir::Absence;
use crate::path::PathMap;
use crate::resolve::Resolver;

impl Resolver<'_> {
    /// Where the user cannot make a placeholder, the command cannot make anything either.
    pub(in crate::resolve) fn skip_needless_placeholders(&mut self) {
        let nodes = &self.locator.nodes;
        let mut unwritable = PathMap::default();
        for cap in &mut self.policy.caps {
            let wanted = matches!(cap.absence, Absence::Placeholder | Absence::PlaceholderFile)
                && !nodes.contains_key(&cap.route.path);
            if !wanted {
                continue;
            }
            let Some(holder) = cap.route.path.ancestors().find(|above| nodes.contains_key(above)) else { continue };
            if *unwritable.entry(holder.clone()).or_insert_with(|| self.host.is_unwritable(&holder)) {
                cap.absence = Absence::Existing;
            }
        }
    }
}
