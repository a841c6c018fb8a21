//! Writing a profile from one traced run of a command.
//!
//! The command runs under a [`LearningPolicy`]. [`infer`] then builds a draft that allows what the
//! trace recorded, and a [`DraftCompiler`] compiles each draft to see what it would still refuse.

mod draft;
mod inference;
mod policy;

pub(crate) use self::draft::DraftCompiler;
pub(crate) use self::inference::infer;
pub(crate) use self::policy::LearningPolicy;
