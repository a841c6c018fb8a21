//! The library's public types. They wrap the compiler's, which are free to change.

mod command;
mod error;
mod policy;

pub use command::{Child, Command, Outcome, Output};
pub use error::{Diagnostic, Error, Location};
pub use policy::{Access, Decision, Plan, Policy, Profile, Rule, Target};
