//! What stands in for scratch directories, copies and a loopback on the targets that have no mounts.

use std::os::unix::fs::PermissionsExt as _;

use sbxc_compiler::eval::{Evaluator, Reading, View};
use sbxc_compiler::ir::{GrantKind, GrantOrigin, Policy};
use sbxc_compiler::path::AbsPath;
use sbxc_compiler::target::Session;
use tempfile::TempDir;

use super::{Attempt, Failure, exposure, network};
use crate::gateway::Ports;
use crate::host::bytes;

/// The session, and its scratch directory if the profile asks for one.
pub(super) fn open(
    attempt: &mut Attempt<'_>,
    policy: &Policy,
    ports: Option<&mut Ports>,
) -> Result<(Session, Option<TempDir>), Failure> {
    let wanted = policy
        .grants
        .iter()
        .any(|grant| matches!((&grant.kind, &grant.origin), (GrantKind::Scratch, GrantOrigin::Written)));
    let private = std::fs::Permissions::from_mode(0o700);
    let scratch = wanted.then(|| tempfile::Builder::new().prefix("sbxc-").permissions(private).tempdir());
    let scratch = scratch.transpose().map_err(Failure::of("make a scratch directory"))?;
    let canonical = scratch.as_ref().map(|directory| directory.path().canonicalize()).transpose();
    let terminal =
        attempt.job.streams().into_iter().find_map(|stream| rustix::termios::ttyname(stream, Vec::new()).ok());
    let session = Session {
        scratch: canonical.map_err(Failure::of("find the scratch directory"))?.map(|path| AbsPath::new(&*bytes(path))),
        terminal: terminal.map(|name| AbsPath::new(name.as_bytes())),
        withheld: unreadable_exposures(attempt, policy)?,
        proxy: network::proxy_on_host(ports, policy)?,
        connector: None,
    };
    attempt.scratch.clone_from(&session.scratch);
    Ok((session, scratch))
}

/// No copy is made, but an exposure that cannot be read has the same outcome as if one were.
fn unreadable_exposures(attempt: &mut Attempt<'_>, policy: &Policy) -> Result<Vec<AbsPath>, Failure> {
    let evaluator = Evaluator::new(policy, Reading::Effective);
    let mut withheld = Vec::new();
    for grant in policy.grants.iter().filter(|grant| grant.present) {
        let Some(exposed) = grant.exposure().filter(|_| evaluator.view(&grant.route.path) == View::Copy) else {
            continue;
        };
        if let Err(cause) = exposure::read(&exposed.from.path) {
            attempt.events.push(exposure::failed(&grant.route.path, &cause, exposed.on_failure)?);
            withheld.push(grant.route.path.clone());
        }
    }
    Ok(withheld)
}
