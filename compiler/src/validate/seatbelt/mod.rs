//! Reads SBPL back, and compares it with the policy.

mod files;
mod model;
mod services;

use self::model::SbplModel;
use super::Mismatch;
use crate::backend::LaunchFacts;
use crate::backend::grade::Grades;
use crate::ir::Policy;

pub(super) fn compare(policy: &Policy, launch: &LaunchFacts, text: &str, grades: &Grades) -> Result<(), Mismatch> {
    let profile = SbplModel::read(text)?;
    services::compare(policy, launch, &profile)?;
    files::compare(policy, launch, &profile, grades)
}
