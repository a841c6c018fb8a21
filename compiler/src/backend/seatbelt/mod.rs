//! The policy as an SBPL profile for macOS's `sandbox-exec`.
//!
//! Seatbelt does not simply take the last rule that matches: a specific operation beats its
//! wildcard in either order. So every file rule names the same operations, and among those only
//! position counts, with shallow paths first.

mod baseline;
mod files;
mod grading;
mod regex;
mod services;
mod writer;

use self::writer::Writer;
use super::grade::Grades;
use super::linux::Limits;
use super::mounts::{self, Preparation};
use super::{Artifact, LaunchFacts, Options};
use crate::diagnostic::Diagnostic;
use crate::ir::PathRule;
use crate::path::AbsPath;
use crate::verify::Verified;

#[derive(Clone, Debug)]
pub struct SeatbeltPlan {
    pub profile: String,
    pub preparation: Vec<Preparation>,
    pub workdir: AbsPath,
    /// For the launcher to keep.
    pub limits: Limits,
    /// The lines of the profile that each rule gave rise to.
    pub lines: Vec<(PathRule, String)>,
}

pub(super) fn lower(policy: &Verified, options: &Options) -> Result<(Artifact, Grades), Vec<Diagnostic>> {
    let launch = &options.launch;
    let mut writer = Writer::new(policy);
    baseline::process(&mut writer);
    files::rules(policy, launch, &mut writer);
    baseline::devices(launch, &mut writer);
    services::rules(policy, launch, &mut writer);
    baseline::terminal_input(&mut writer);
    let (profile, lines) = writer.finish()?;
    let plan = SeatbeltPlan {
        profile,
        preparation: mounts::materialised(policy),
        workdir: policy.workdir.clone(),
        limits: Limits::of(&policy.process),
        lines,
    };
    Ok((Artifact::Seatbelt(plan), grading::grade(policy, options)))
}
