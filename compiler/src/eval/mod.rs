//! The evaluator: what a policy allows of paths, connections and variables.

mod network;
mod paths;
mod variables;
mod view;

pub use network::NetworkVerdict;
pub use paths::{Evaluator, Reading, Verdict};
pub use variables::{Supply, VariableVerdict};
pub use view::{Backing, View};
