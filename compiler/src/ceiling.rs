//! A ceiling: a profile that another must not go beyond, as both resolve here and now.

use crate::diagnostic::{Code, Diagnostic, Report};
use crate::diff::{Change, excess};
use crate::host::Host;
use crate::ir::{CapOrigin, Policy, Route};
use crate::load::{Entry, Library};
use crate::resolve::Inputs;
use crate::text::Bytes;
use crate::verify::Verified;

/// If it exists, it holds for every run on the machine.
pub const MACHINE_CEILING: &str = "/etc/sbxc/ceiling.sbx";

#[derive(Clone, Debug)]
pub struct Ceiling {
    name: Bytes,
    policy: Verified,
}

impl Ceiling {
    /// `inputs` are those of the profile. `--set` is not for the ceiling, or whoever widens the one would widen the other.
    pub fn compile(
        entry: &Entry,
        library: Library<'_>,
        host: &dyn Host,
        inputs: &Inputs,
        report: &mut Report,
    ) -> Option<Self> {
        let inputs = Inputs { set: Default::default(), chdir: None, ..inputs.clone() };
        let (name, mut own) = (name_of(entry), Report::for_launch());
        let Some(policy) = crate::compile(entry, library, host, &inputs, &mut own) else {
            let message = format!("the ceiling `{name}` cannot be used, so nothing can be held within it");
            report.push(Diagnostic::new(Code::BadCeiling, message).help("mend it, or ask whoever keeps it"));
            report.extend(own.finish().into_iter().filter(Diagnostic::is_error));
            return None;
        };
        Some(Self { name, policy })
    }

    /// The paths of its files, spelled through any symlinks that lead to them. A command that could change one would widen the next run.
    pub fn files(&self) -> impl Iterator<Item = Bytes> {
        let is_file = |route: &&Route| self.policy.files.iter().any(|file| file.path.as_ref() == Some(&route.path));
        let spell =
            |route: &Route| route.links.first().map_or(route.path.bytes().into(), |link| link.at.spell(&link.rest));
        let own = self.policy.caps.iter().filter(|cap| cap.origin == CapOrigin::Own);
        own.map(|cap| &cap.route).filter(is_file).map(spell).map(|path| path.strip_suffix(b"/").unwrap_or(&path).into())
    }

    /// Reports each excess.
    pub fn check(&self, policy: &Policy, host: &dyn Host, report: &mut Report) {
        for Change { kind, witness, old, new, .. } in excess(&self.policy, policy, host) {
            let message = format!(
                "{kind} {witness} goes beyond the ceiling `{}` (profile: {}; ceiling: {})",
                self.name, new.verdict, old.verdict
            );
            let mut error = Diagnostic::new(Code::AboveCeiling, message);
            for (place, label) in [(new.source, "in the profile"), (old.source, "in the ceiling")] {
                if let Some(place) = place {
                    error = error.at(&place, label);
                }
            }
            report.push(error.help("narrow the profile, or ask whoever keeps the ceiling"));
        }
    }
}

fn name_of(entry: &Entry) -> Bytes {
    match entry {
        Entry::Named(name) => name.clone(),
        Entry::Text { name, .. } => name.as_str().into(),
        Entry::Pinned { file, .. } => file.bytes().into(),
        Entry::With { base, .. } | Entry::Reloaded { base, .. } => name_of(base),
    }
}
