//! Why a statement is not granted.

#![cfg_attr(not(target_os = "linux"), allow(dead_code, reason = "only Linux grants paths"))]

use sbxc_compiler::diagnostic::{Diagnostic, Report};
use sbxc_compiler::ir::{Policy, Rule};

use crate::sys::OsError;

/// How many `ask` rules a message lists.
const MAX_LISTED: usize = 8;

#[derive(Debug, thiserror::Error)]
pub(super) enum GrantError {
    #[error("{message}; {help}")]
    Syntax { message: String, help: String },
    #[error("a grant during a run is one `read`, `write` or `connect`, with no `override`, `except` or modifier")]
    NotPlain,
    #[error("a run takes at most {0} grants; grant a directory or a domain that covers them")]
    TooMany(usize),
    #[error("{}", .0.iter().map(Diagnostic::summary).collect::<Vec<_>>().join("; and "))]
    Rejected(Vec<Diagnostic>),
    #[error("`{grant}` lies within no `ask`: the profile has {asks}")]
    NotAsked { grant: String, asks: String },
    #[error("`{grant}` cannot be granted: {cap} covers it, and a cap wins over an `ask`")]
    Capped { grant: String, cap: String },
    #[error("this run's target has no mounts, so it cannot be given a path; end the run, and add the line")]
    NoMounts,
    #[error("the command has that already, but for an `except` in it; to open that, grant `{0}`")]
    Excepted(String),
    #[error("`{0}` does not exist")]
    Absent(String),
    #[error("`{path}` cannot be added to a running sandbox, as {cause}; end the run, and add the line")]
    Impossible { path: String, cause: &'static str },
    #[error("cannot mount `{path}` in the sandbox: {cause}")]
    Failed { path: String, cause: OsError },
}

impl GrantError {
    pub fn not_asked(grant: String, policy: &Policy) -> Self {
        let rules =
            policy.rules().map(|(_, rule)| rule).filter(|rule| matches!(rule, Rule::AskPath(_) | Rule::AskConnect(_)));
        let mut asks: Vec<_> = rules.map(|rule| format!("`{}`", rule.describe(policy))).collect();
        let more = asks.drain(asks.len().min(MAX_LISTED)..).count();
        asks.extend((more > 0).then(|| format!("and {more} more")));
        Self::NotAsked { grant, asks: if asks.is_empty() { "none".into() } else { asks.join(", ") } }
    }
}

impl From<Report> for GrantError {
    fn from(report: Report) -> Self {
        Self::Rejected(report.finish().into_iter().filter(Diagnostic::is_error).collect())
    }
}
