//! The evaluator: what a policy allows of paths, connections, requests and variables.

mod index;
mod network;
mod paths;
mod request_search;
mod requests;
mod variables;
mod verdict;
mod view;

pub use index::{Reading, SharedIndexes};
pub use network::NetworkVerdict;
pub use paths::Evaluator;
pub use request_search::{Example, RequestSearch};
pub use requests::RequestVerdict;
pub use variables::{Supply, VariableVerdict};
pub use verdict::Verdict;
pub use view::{Backing, View};
