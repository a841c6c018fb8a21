//! The IR's `expect` lines.

use schemars::JsonSchema;
use serde::Serialize;

use super::network::{HostPattern, Requests};
use crate::ir::{self, Access};
use crate::path::AbsPath;
use crate::source::Place;

#[derive(Serialize, JsonSchema)]
pub(super) struct Expectation<'a> {
    can: bool,
    #[serde(flatten)]
    subject: Subject<'a>,
    source: &'a Place,
}

#[derive(Serialize, JsonSchema)]
#[serde(tag = "subject", rename_all = "snake_case")]
enum Subject<'a> {
    Path {
        access: Access,
        path: &'a AbsPath,
    },
    Variable {
        name: &'a str,
    },
    Socket {
        path: &'a AbsPath,
    },
    Connect {
        #[serde(flatten)]
        pattern: HostPattern,
    },
    Request {
        #[serde(flatten)]
        requests: Requests<'a>,
    },
}

impl<'a> From<&'a ir::Expectation> for Expectation<'a> {
    fn from(ir::Expectation { can, subject, place }: &'a ir::Expectation) -> Self {
        let subject = match subject {
            ir::Subject::Path { access, path } => Subject::Path { access: *access, path },
            ir::Subject::Variable { name } => Subject::Variable { name: &name.0 },
            ir::Subject::Socket { path } => Subject::Socket { path },
            ir::Subject::Connect(pattern) => Subject::Connect { pattern: pattern.into() },
            ir::Subject::Request(hosts, set) => Subject::Request { requests: Requests::new(hosts, set) },
        };
        Self { can: *can, subject, source: place }
    }
}
