//! A rule that stopped holding during the run, as one graded `launch` can.

#![cfg_attr(not(target_os = "linux"), allow(dead_code, reason = "only Linux has masks"))]

use std::fmt;

use rustix::io::Errno;
use sbxc_compiler::ir::{Grant, PathRule, Policy};
use sbxc_compiler::path::AbsPath;
use sbxc_compiler::source::Place;

use super::optional;
use crate::sys::OsError;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum MaskKind {
    Hidden,
    ReadOnly,
    Scratch,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Lapse {
    /// In one step, as by a rename. The mask was then put back.
    Replaced,
    /// It may have been removed, and made again by either side. The mask was then put back.
    Recreated,
    NotRestored(Errno),
    /// The last three are how it was found when the command had ended.
    Uncovered,
    Removed,
    Unknown(Errno),
}

#[derive(Debug, thiserror::Error)]
pub(crate) struct MaskLapse {
    pub path: AbsPath,
    pub kind: MaskKind,
    pub lapse: Lapse,
}

impl fmt::Display for MaskLapse {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let path = &self.path;
        let (mask, could, advice) = match self.kind {
            MaskKind::Hidden => ("mask", "read or change it", "check it, and renew any secret that it holds"),
            MaskKind::ReadOnly => ("mask", "change it", "review it before anything uses it"),
            MaskKind::Scratch => {
                ("scratch directory", "reach the host's files there", "review them before anything uses them")
            }
        };
        let lost = format_args!("on the host, which removed its {mask}");
        match self.lapse {
            Lapse::Replaced => write!(
                f,
                "`{path}` was replaced {lost}; the {mask} is back, but for a moment the command could {could}; {advice}"
            ),
            Lapse::Recreated => write!(
                f,
                "`{path}` was removed or replaced {lost}, so the command could {could}, and may have created it; the {mask} is back, but {advice}"
            ),
            Lapse::NotRestored(cause) => write!(
                f,
                "`{path}` was replaced {lost}, and that cannot be put back ({}), so the command can {could}; {advice}",
                OsError::from(cause)
            ),
            Lapse::Uncovered => write!(
                f,
                "`{path}` was removed or replaced {lost}, so the command could {could}, and may have created it; {advice}"
            ),
            Lapse::Removed => {
                write!(f, "`{path}` was removed {lost}, so the command could have used that name; nothing is there now")
            }
            Lapse::Unknown(cause) => write!(
                f,
                "cannot check whether `{path}` kept its {mask}: {}; make the directories above it accessible, and look",
                OsError::from(cause)
            ),
        }
    }
}

/// A cap, an `except` or a `scratch`, as a message cites it.
#[derive(Clone, Debug, thiserror::Error)]
#[error("`{text}`{}", optional(" (", .place, ")"))]
pub(crate) struct CitedRule {
    text: String,
    pub place: Option<Place>,
}

impl CitedRule {
    pub fn new(policy: &Policy, rule: PathRule) -> Self {
        let is_hole = matches!(rule, PathRule::Grant(id) if policy.grants.get(id).is_some_and(Grant::is_live));
        let tail = if is_hole { " except …" } else { "" };
        Self { text: policy.describe(rule) + tail, place: policy.place(rule).cloned() }
    }
}
