//! Every kind of question about what a target does.

use super::answer::Answer;
use super::connections::{connect_query, socket_query};
use super::paths::path_query;
use super::requests::request_query;
use super::variables::variable_query;
use crate::backend::Lowered;
use crate::diagnostic::{Code, Diagnostic};
use crate::host::Host;
use crate::ir::{Access, Policy};
use crate::text::Bytes;

/// Paths are absolute.
pub enum Question<'a> {
    Path(Access, Vec<u8>),
    Socket(Vec<u8>),
    Variable(Bytes),
    Connect(&'a str),
    Request(&'a str),
}

impl Question<'_> {
    pub fn answer(&self, policy: &Policy, lowered: &Lowered, host: &dyn Host) -> Result<Answer, Diagnostic> {
        let no_file = |cause| Diagnostic::new(Code::BadPath, format!("no file can have this path: {cause}"));
        match self {
            Self::Path(access, path) => path_query(policy, Some(lowered), host, *access, path).map_err(no_file),
            Self::Socket(path) => socket_query(policy, lowered, host, path).map_err(no_file),
            Self::Variable(name) => Ok(variable_query(policy, host, name)),
            Self::Connect(address) => connect_query(policy, lowered, address)
                .map_err(|error| Diagnostic::new(Code::BadValue, format!("`--connect` does not name a host: {error}"))),
            Self::Request(text) => request_query(policy, lowered, text).map_err(|error| {
                Diagnostic::new(Code::BadValue, format!("`--request` does not name a request: {error}"))
            }),
        }
    }
}
