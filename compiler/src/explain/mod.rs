//! `sbxc explain`, as data: the whole policy at a glance, and the answer to one question.

mod overview;
mod query;

pub use overview::{Overview, Row, Standing, overview};
pub use query::{Answer, Reason, connect_query, path_query, variable_query};
