//! Reads exposed files, with the outcome that the profile chose for every failure.

use rustix::fs::OFlags;
use rustix::io::Errno;
use sbxc_compiler::eval::{Evaluator, Reading, View};
use sbxc_compiler::ir::OnFailure;
use sbxc_compiler::limits::EXPOSURE_BYTES;
use sbxc_compiler::path::AbsPath;

use super::attempt::Attempt;
use super::error::LaunchError;
use super::secrets;
use crate::event::{ExposureError, Refusal, Warning};
use crate::host::{cause, open_canonical, read_regular};

/// `None` if the file is absent. Nothing is decided by `stat` or `access`, which can succeed where
/// `open` does not.
pub(super) fn read(path: &AbsPath) -> Result<Option<Vec<u8>>, String> {
    match open_canonical(path, OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY) {
        Ok(file) => read_regular(file.into(), EXPOSURE_BYTES).map(Some).map_err(|error| error.to_string()),
        Err(Errno::NOENT | Errno::NOTDIR) => Ok(None),
        Err(error) => Err(cause(error)),
    }
}

/// Warns of an exposure that failed, or refuses the launch.
pub(super) fn failed(
    attempt: &mut Attempt<'_>,
    error: ExposureError,
    on_failure: OnFailure,
) -> Result<(), LaunchError> {
    match on_failure {
        OnFailure::Warn => attempt.events.push(Warning::ExposureSkipped(error).into()),
        OnFailure::Refuse => return Err(Refusal::Exposure(error).into()),
    }
    Ok(())
}

/// For the targets without mounts: an exposure that cannot be read has the same outcome there. Unless the target
/// `makes_copies`, so has one that holds a secret.
pub(super) fn find_unreadable(attempt: &mut Attempt<'_>, makes_copies: bool) -> Result<Vec<AbsPath>, LaunchError> {
    let policy = attempt.policy;
    let evaluator = Evaluator::new(policy, Reading::Effective);
    let check = |attempt: &Attempt<'_>, path: &AbsPath, contents: Option<Vec<u8>>| {
        let leaks = !makes_copies && secrets::is_in(&attempt.secrets, policy, path, &contents.unwrap_or_default());
        if leaks { Err("it holds a secret, and this target makes no copies".into()) } else { Ok(()) }
    };
    let mut unreadable = Vec::new();
    for grant in policy.grants.iter().filter(|grant| grant.present) {
        let path = &grant.route.path;
        if let Some(exposed) = grant.exposure()
            && evaluator.view(path) == View::COPY
            && let Err(cause) =
                read(&exposed.from.path).and_then(|contents| check(attempt, &exposed.from.path, contents))
        {
            failed(attempt, ExposureError { path: path.clone(), cause }, exposed.on_failure)?;
            unreadable.push(path.clone());
        }
    }
    Ok(unreadable)
}
