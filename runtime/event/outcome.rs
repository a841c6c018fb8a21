//! How a run ended, in one word for programs.

use serde::Serialize;

#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Outcome {
    Exited,
    Signalled,
    OutOfTime,
    OutOfMemory,
    /// The profile, its trust, a ceiling or a grade stands in the way.
    RefusedByPolicy,
    NoSuchProgram,
    NotExecutable,
    /// The sandbox could not be built.
    CannotStart,
}
