//! Reports a symlink that a program outside put at a capped path, or on the way to one.
//!
//! The broker judges a file by its real path, so the command could change what such a link leads to.

use sbxc_compiler::backend::broker::BrokerPlan;
use sbxc_compiler::host::FileKind;
use sbxc_compiler::path::AbsPath;
use sbxc_compiler::verify::Verified;

use super::Sidecar;
use crate::event::{CitedRule, EventSink, Warning};
use crate::host::os_path;
use crate::launch::ending::Ending;

pub(crate) struct NewLinks {
    pub policy: Verified,
    pub broker: BrokerPlan,
}

impl Sidecar for NewLinks {
    fn finish(self: Box<Self>, _: Option<Ending>, sink: EventSink<'_>) {
        // Each path comes directly before those beneath it, which need no look unless it is a directory.
        let mut skipped: Option<&AbsPath> = None;
        for (path, way) in &self.broker.ways {
            if skipped.is_some_and(|above| path.is_beneath(above)) {
                continue;
            }
            let kind = os_path(path).symlink_metadata().map(|found| found.file_type());
            skipped = Some(path).filter(|_| !kind.as_ref().is_ok_and(|kind| kind.is_dir()));
            let is_new = kind.is_ok_and(|kind| kind.is_symlink()) && self.policy.kind(path) != Some(FileKind::Symlink);
            if let (true, Some(rule)) = (is_new, way.rule) {
                sink(Warning::LinkAppeared { path: path.clone(), rule: CitedRule::new(&self.policy, rule) }.into());
            }
        }
    }
}
