//! Reports a granted path that no longer names the file that the sandbox was given.
//!
//! A mount and a Landlock rule both stay with their file when a program outside moves or replaces it.

use std::os::fd::OwnedFd;

use rustix::fs::OFlags;
use rustix::io::Errno;
use sbxc_compiler::backend::linux::LinuxPlan;
use sbxc_compiler::backend::mounts::{Action, Role};
use sbxc_compiler::host::Identity;
use sbxc_compiler::ir::Access;
use sbxc_compiler::path::{AbsPath, PathMap};

use super::Sidecar;
use crate::event::{EventSink, Warning};
use crate::host::{identity, open_canonical, os_path};
use crate::launch::ending::Ending;

/// Those that have not been reported.
pub(crate) struct StaleGrants(PathMap<Granted>);

struct Granted {
    identity: Identity,
    is_writable: bool,
    /// Keeps the inode's number from going to its successor, where the mount that would can be detached.
    _file: Option<OwnedFd>,
}

fn identity_at(path: &AbsPath) -> Option<Identity> {
    std::fs::symlink_metadata(os_path(path)).ok().map(|found| identity(&found))
}

impl StaleGrants {
    /// Call it once the host is prepared. A path that cannot be looked at fails the launch by itself.
    pub fn new(plan: &LinuxPlan) -> Self {
        let mut granted = PathMap::default();
        let mut add = |path: &AbsPath, known: Option<Identity>, is_writable, can_detach: bool| {
            if !path.is_root()
                && !granted.contains_key(path)
                && let Some(identity) = known.or_else(|| identity_at(path))
            {
                let _file = if can_detach { open_canonical(path, OFlags::PATH).ok() } else { None };
                granted.insert(path.clone(), Granted { identity, is_writable, _file });
            }
        };
        for step in &plan.mounts.steps {
            match step.action {
                // This one is a mask.
                Action::Bind { writable: false, role: Role::Rule, .. } if !step.create => {}
                Action::Bind { writable, role: Role::Rule | Role::Socket, identity, .. } => {
                    add(&step.path, identity, writable, !step.create)
                }
                Action::Device => add(&step.path, None, false, !step.create),
                _ => {}
            }
        }
        // Under mounts, Landlock's rules stand for no rule of the profile.
        for allowance in plan.landlock.paths.iter().filter(|allowance| allowance.rule.is_some()) {
            add(&allowance.path, allowance.identity, allowance.access() == Access::Write, false);
        }
        Self(granted)
    }

    fn check(&mut self, sink: EventSink<'_>) {
        self.0.retain(|path, &mut Granted { identity, is_writable, .. }| {
            let is_same = identity_at(path) == Some(identity);
            if !is_same {
                sink(Warning::GrantStale { path: path.clone(), is_writable }.into());
            }
            is_same
        });
    }
}

impl Sidecar for StaleGrants {
    fn watched(&self) -> Vec<&AbsPath> {
        self.0.keys().collect()
    }

    /// At once, as what the command writes from here on may be lost.
    fn on_change(&mut self, sink: EventSink<'_>) -> Result<(), Errno> {
        self.check(sink);
        Ok(())
    }

    fn finish(mut self: Box<Self>, _: Option<Ending>, sink: EventSink<'_>) {
        self.check(sink);
    }
}
