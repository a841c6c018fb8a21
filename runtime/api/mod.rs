//! The library's public types. They wrap the compiler's, which are free to change.

mod command;
mod error;
mod event;
mod policy;
mod reports;

pub use command::{Child, Command, Outcome, Output};
pub use error::{Diagnostic, Error, Location};
pub use event::{Ending, Event, EventKind, Launch};
pub use policy::{Access, Decision, Plan, Policy, Profile, Rule, Target};
pub use reports::{Change, Difference, Explanation, Question};
