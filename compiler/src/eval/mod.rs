//! The evaluator: what a policy allows of paths, connections, requests and variables.

mod network;
mod paths;
mod request_search;
mod requests;
mod variables;
mod view;

pub use network::NetworkVerdict;
pub use paths::{Evaluator, Reading, Verdict};
pub use request_search::{Example, RequestSearch};
pub use requests::RequestVerdict;
pub use variables::{Supply, VariableVerdict};
pub use view::{Backing, View};
