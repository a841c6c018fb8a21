//! A project's own profile, used from one of its subdirectories.

use crate::diagnostic::{Code, Diagnostic};
use crate::host::Host;
use crate::ir::Policy;
use crate::path::AbsPath;

/// For a project that is only the working directory. Every relative path of the profile, its caps
/// among them, then names something else than its author meant.
pub(super) fn beneath_profile(policy: &Policy, host: &dyn Host) -> Option<Diagnostic> {
    let profile = policy.files.iter().find_map(|file| file.path.as_ref())?;
    if profile.is_within(&policy.project) {
        return None;
    }
    // What lies in the home or above it is meant for any project.
    let is_shared =
        |directory: &AbsPath| directory.is_root() || policy.home.as_ref().is_some_and(|home| home.is_within(directory));
    let is_top = |directory: &AbsPath| {
        *profile == directory.join("sandbox.sbx")
            || host.stat(&directory.join(".git")).is_ok_and(|found| found.is_some())
    };
    let top = profile
        .ancestors()
        .take_while(|up| !is_shared(up))
        .find(is_top)
        .filter(|top| policy.project.is_beneath(top))?;
    let message = format!("`{profile}` belongs to `{top}`, but its relative paths are taken from `{}`", policy.project);
    let flag = crate::text::shell_word(top.bytes());
    let help = format!("pass `--project {flag} --chdir .`, or `--project .` if this is what you want");
    Some(Diagnostic::new(Code::ProjectBeneathProfile, message).help(help))
}
