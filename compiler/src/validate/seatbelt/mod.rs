//! Reads SBPL back, and compares it with the policy.

mod files;
mod model;
mod services;

use self::model::{Kinds, SbplModel, SbplOperation};
use super::Mismatch;
use crate::backend::LaunchFacts;
use crate::backend::grade::Grades;
use crate::ir::Policy;
use crate::path::AbsPath;

pub(super) fn compare(policy: &Policy, launch: &LaunchFacts, text: &str, grades: &Grades) -> Result<(), Mismatch> {
    let profile = SbplModel::read(text)?;
    services::compare(policy, launch, &profile)?;
    files::compare(policy, launch, &profile, grades)
}

/// Whether the model allows one request, in SBPL's words. `filter` is `literal` for a path, which may
/// be of any kind. `None` if the text is not SBPL, or the operation is unknown.
pub fn allows(text: &str, operation: &str, filter: &str, argument: &str) -> Option<bool> {
    let (profile, operation) = (SbplModel::read(text).ok()?, SbplOperation::named(operation)?);
    Some(match filter {
        "literal" => profile.at(&AbsPath::new(argument)).allowed(operation) != Kinds::NONE,
        _ => profile.allows(operation, filter, argument),
    })
}
