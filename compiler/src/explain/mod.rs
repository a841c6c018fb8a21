//! `sbxc explain`, as data: the whole policy at a glance, and the answer to one question.

mod connections;
mod overview;
mod query;

pub use connections::{connect_query, socket_query};
pub use overview::{Overview, Row, Standing, overview};
pub use query::{Answer, Reason, path_query, variable_query};
