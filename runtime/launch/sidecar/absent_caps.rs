//! Reports a capped path that was absent at launch, had no placeholder, and exists after the run.

use sbxc_compiler::ir::{PathRule, Policy};
use sbxc_compiler::path::AbsPath;

use super::Sidecar;
use crate::event::{EventSink, Warning};
use crate::host::placeholder::has_appeared;
use crate::launch::ending::Ending;

/// Each path, with the warning to give if it appears.
pub(crate) struct AbsentCaps(Vec<(AbsPath, Warning)>);

impl AbsentCaps {
    pub fn new(policy: &Policy, absent: &[(AbsPath, PathRule)]) -> Self {
        let entry = |(path, rule): &(AbsPath, PathRule)| {
            let (rule, place) = (policy.describe(*rule), policy.place(*rule).cloned());
            (path.clone(), Warning::CappedPathAppeared { path: path.clone(), rule, place })
        };
        Self(absent.iter().map(entry).collect())
    }
}

impl Sidecar for AbsentCaps {
    fn finish(self: Box<Self>, _: Option<Ending>, sink: EventSink<'_>) {
        for (path, warning) in self.0 {
            warn_if_appeared(&path, warning, sink);
        }
    }
}

/// The command can close a directory above what it planted, so a check that fails is reported too.
pub(super) fn warn_if_appeared(path: &AbsPath, warning: Warning, sink: EventSink<'_>) {
    match has_appeared(path) {
        Ok(false) => {}
        Ok(true) => sink(warning.into()),
        Err(error) => sink(Warning::PathNotChecked { path: path.clone(), cause: error.into() }.into()),
    }
}
