//! Reports a symlink on the way to a cap or an `except` that was changed during the run.

use rustix::io::Errno;
use sbxc_compiler::backend::grade::{Grade, Grades};
use sbxc_compiler::ir::{PathRule, Policy};
use sbxc_compiler::path::{AbsPath, PathMap};
use sbxc_compiler::text::Bytes;

use super::Sidecar;
use crate::event::{CitedRule, EventSink, Warning};
use crate::host::{bytes, os_path};
use crate::launch::ending::Ending;

pub(crate) struct CappedLinks {
    /// Each with its target at launch.
    unchanged: PathMap<(Bytes, CitedRule)>,
    warnings: Vec<Warning>,
}

impl CappedLinks {
    pub fn new(policy: &Policy, grades: &Grades) -> Self {
        let caps = policy.caps.iter().enumerate().map(|(id, cap)| (PathRule::Cap(id), &cap.route));
        let grants = policy.grants.iter().enumerate();
        let holes = grants.flat_map(|(id, grant)| grant.holes.iter().map(move |hole| (PathRule::Grant(id), hole)));
        let mut unchanged = PathMap::default();
        for (rule, route) in caps.chain(holes).filter(|(rule, _)| grades.of(*rule) >= Grade::Launch) {
            for link in &route.links {
                unchanged.entry(link.at.clone()).or_insert_with(|| (link.target.clone(), CitedRule::new(policy, rule)));
            }
        }
        Self { unchanged, warnings: Vec::new() }
    }

    fn check(&mut self) {
        self.unchanged.retain(|path, (target, rule)| {
            let is_same = std::fs::read_link(os_path(path)).is_ok_and(|found| bytes(found) == *target);
            if !is_same {
                self.warnings.push(Warning::CappedLinkChanged { path: path.clone(), rule: rule.clone() });
            }
            is_same
        });
    }
}

impl Sidecar for CappedLinks {
    fn watched(&self) -> Vec<&AbsPath> {
        self.unchanged.keys().collect()
    }

    fn on_change(&mut self, _: EventSink<'_>) -> Result<(), Errno> {
        self.check();
        Ok(())
    }

    fn finish(mut self: Box<Self>, _: Option<Ending>, sink: EventSink<'_>) {
        self.check();
        self.warnings.into_iter().for_each(|warning| sink(warning.into()));
    }
}
