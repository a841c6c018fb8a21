//! Reports a capped path that was absent at launch, had no placeholder, and appeared during the run.

use rustix::io::Errno;
use sbxc_compiler::ir::{CapKind, PathRule, Policy};
use sbxc_compiler::path::AbsPath;

use super::Sidecar;
use crate::event::{CitedRule, EventSink, Warning};
use crate::host::placeholder::has_appeared;
use crate::launch::ending::Ending;

pub(crate) struct AbsentCaps(Vec<AbsentCap>);

struct AbsentCap {
    path: AbsPath,
    rule: CitedRule,
    /// Such a path is watched: a secret that is gone by the end could be read all the same.
    is_hidden: bool,
    was_seen: bool,
}

impl AbsentCaps {
    pub fn new(policy: &Policy, absent: &[(AbsPath, PathRule)]) -> Self {
        let entry = |&(ref path, rule): &(AbsPath, PathRule)| {
            let is_hidden = match rule {
                PathRule::Cap(id) => policy.caps.get(id).is_some_and(|cap| cap.kind == CapKind::Deny),
                PathRule::Grant(_) => true,
            };
            AbsentCap { path: path.clone(), rule: CitedRule::new(policy, rule), is_hidden, was_seen: false }
        };
        Self(absent.iter().map(entry).collect())
    }
}

impl Sidecar for AbsentCaps {
    fn watched(&self) -> Vec<&AbsPath> {
        self.0.iter().filter(|cap| cap.is_hidden).map(|cap| &cap.path).collect()
    }

    fn on_change(&mut self, _: EventSink<'_>) -> Result<(), Errno> {
        for cap in self.0.iter_mut().filter(|cap| cap.is_hidden && !cap.was_seen) {
            // A check that fails is reported at the end, if it still does.
            cap.was_seen = has_appeared(&cap.path).unwrap_or(false);
        }
        Ok(())
    }

    fn finish(self: Box<Self>, _: Option<Ending>, sink: EventSink<'_>) {
        for AbsentCap { path, rule, is_hidden, was_seen } in self.0 {
            let warning = Warning::CappedPathAppeared { path: path.clone(), rule: rule.clone(), is_hidden };
            if !warn_if_appeared(&path, warning, sink) && was_seen {
                sink(Warning::CappedPathCameAndWent { path, rule }.into());
            }
        }
    }
}

/// Says whether it warned. The command can close a directory above what it planted, so a check that
/// fails is reported too.
pub(super) fn warn_if_appeared(path: &AbsPath, warning: Warning, sink: EventSink<'_>) -> bool {
    match has_appeared(path) {
        Ok(false) => return false,
        Ok(true) => sink(warning.into()),
        Err(error) => sink(Warning::PathNotChecked { path: path.clone(), cause: error.into() }.into()),
    }
    true
}
