//! `sbxc explain`, as data: the whole policy at a glance, and the answer to one question.

mod answer;
mod connections;
mod git;
mod host_files;
mod lookup;
mod overview;
mod paths;
mod question;
mod requests;
mod variables;

pub use answer::{Answer, Reason};
pub use host_files::{Rulings, host_file_query};
pub use overview::{Overview, Row, Standing, overview};
pub use paths::{path_query, to_allow_writing};
pub use question::Question;
pub use variables::variable_query;
