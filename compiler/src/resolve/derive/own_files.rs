//! The caps that keep a run from rewriting its own policy.

use crate::ir::{Absence, Cap, CapKind, CapOrigin, Trust};
use crate::resolve::Resolver;
use crate::resolve::statements::caps::cover;
use crate::source::Place;

impl Resolver<'_> {
    /// Protects the profiles in use, and the directory whose profiles shadow the built-in ones.
    pub(in crate::resolve) fn protect_own_files(&mut self, inputs: &crate::resolve::Inputs) {
        let protect = |this: &mut Self, spelled: &[u8], absence| {
            let found = this.locate(spelled, Trust::Trusted, Place::built_in())?;
            let cap = Cap::new(CapKind::Protect, cover(found), CapOrigin::Own, Place::built_in().clone());
            let path = cap.route.path.clone();
            this.policy.caps.push(Cap { absence, ..cap });
            Some(path)
        };
        let on_this_host = if inputs.foreign { &[] } else { self.units.list.as_slice() };
        for (id, unit) in on_this_host.iter().enumerate() {
            let path = unit.spelled.as_ref().and_then(|path| protect(self, path, Absence::Existing));
            if let Some(file) = self.policy.files.get_mut(id) {
                file.path = path;
            }
        }
        for file in &inputs.protected {
            protect(self, file, Absence::Existing);
        }
        let mut homes = self.host.facts().config_homes();
        homes.dedup();
        homes.push(crate::load::SYSTEM_CONFIG_HOME.into());
        for home in homes {
            let path = protect(self, &[home.as_slice(), b"/sbxc"].concat(), Absence::Placeholder);
            self.policy.configuration.extend(path);
        }
    }
}
