//! The private directory that stands in for every `scratch` on the targets that have no mounts.

use std::os::unix::fs::PermissionsExt as _;

use sbxc_compiler::ir::{Grant, GrantKind, GrantOrigin, Policy};
use sbxc_compiler::path::AbsPath;
use tempfile::TempDir;

use super::{Sidecar, Sidecars};
use crate::event::{EventSink, Warning};
use crate::host::bytes;
use crate::launch::ending::Ending;
use crate::launch::error::LaunchError;

/// Makes it if the profile asks for one, and gives its path.
pub(in crate::launch) fn create(policy: &Policy, sidecars: &mut Sidecars) -> Result<Option<AbsPath>, LaunchError> {
    let is_scratch = |grant: &Grant| matches!((&grant.kind, &grant.origin), (GrantKind::Scratch, GrantOrigin::Written));
    if !policy.grants.iter().any(is_scratch) {
        return Ok(None);
    }
    let private = std::fs::Permissions::from_mode(0o700);
    let directory = tempfile::Builder::new().prefix("sbxc-").permissions(private).tempdir();
    let directory = directory.map_err(LaunchError::cannot("make a scratch directory"))?;
    let path = directory.path().canonicalize().map_err(LaunchError::cannot("find the scratch directory"))?;
    sidecars.add(Box::new(directory));
    Ok(Some(AbsPath::new(&*bytes(path))))
}

impl Sidecar for TempDir {
    fn finish(self: Box<Self>, _: Option<Ending>, sink: EventSink<'_>) {
        if let Err(error) = self.close() {
            sink(Warning::ScratchNotRemoved(error.into()).into());
        }
    }
}
