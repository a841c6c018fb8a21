//! Reports what matches a glob after the run, and did not at launch.

use sbxc_compiler::ir::{CapId, CapKind, PathRule};
use sbxc_compiler::resolve::{NewMatch, new_matches};
use sbxc_compiler::verify::Verified;

use super::Sidecar;
use crate::event::{CitedRule, EventSink, Warning};
use crate::host::Machine;
use crate::host::placeholder::has_appeared;
use crate::launch::ending::Ending;

/// How many are named for one glob. The rest are counted.
const MAX_NAMED: usize = 20;

pub(crate) struct NewMatches {
    pub policy: Verified,
    /// Those that cover only what matched at launch.
    pub globs: Vec<CapId>,
    pub machine: Machine,
}

impl Sidecar for NewMatches {
    fn finish(self: Box<Self>, _: Option<Ending>, sink: EventSink<'_>) {
        let mut found = new_matches(&self.policy, &self.machine);
        found.retain(|(id, _)| self.globs.contains(id));
        // Another run's placeholder does not count.
        found.retain(|(_, new)| !matches!(new, NewMatch::Found(path) if has_appeared(path).is_ok_and(|is| !is)));
        for group in found.chunk_by(|a, b| a.0 == b.0) {
            let Some(&(id, _)) = group.first() else { continue };
            let rule = CitedRule::new(&self.policy, PathRule::Cap(id));
            let is_hidden = self.policy.caps.get(id).is_some_and(|cap| cap.kind == CapKind::Deny);
            for (_, new) in group.iter().take(MAX_NAMED) {
                let rule = rule.clone();
                let warning = match new {
                    NewMatch::Found(path) => Warning::CappedPathAppeared { path: path.clone(), rule, is_hidden },
                    NewMatch::Unsearchable(path) => Warning::MatchesNotChecked { path: path.clone(), rule },
                };
                sink(warning.into());
            }
            if group.len() > MAX_NAMED {
                sink(Warning::MoreMatchesAppeared { count: group.len() - MAX_NAMED, rule }.into());
            }
        }
    }
}
