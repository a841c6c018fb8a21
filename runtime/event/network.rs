//! What the gateway refuses. The client is told the same, so no message holds an address or a value that the
//! command could not have learned.

use sbxc_compiler::ir::HostRule;
use sbxc_compiler::network::{Destination, Hostname, RequestPathError};
use sbxc_compiler::source::Place;
use thiserror::Error;

use super::{Offer, optional};
use crate::sys::OsError;

#[derive(Debug, Error)]
#[error("a connection to `{destination}` was refused: {reason}{}", self.remedy())]
pub(crate) struct ConnectionRefusal {
    pub destination: Destination,
    pub reason: DenialReason,
    /// The run's id, if an `ask` covers it.
    pub askable_in: Option<String>,
    /// Whether the profile says `expect cannot connect` of it, so that a person need not be told.
    pub is_expected: bool,
}

#[derive(Debug, Error)]
pub(crate) enum DenialReason {
    #[error("no `connect` covers it")]
    NotGranted,
    #[error("`deny connect \"{}\"` ({}) covers it", .0.pattern, .0.place)]
    Capped(HostRule),
    #[error("`*` covers public addresses only")]
    Private,
    #[error("it leads to a loopback, link-local or metadata address")]
    Forbidden,
}

impl ConnectionRefusal {
    fn remedy(&self) -> String {
        match self.statement().zip(self.askable_in.clone()) {
            Some((statement, run)) => format!("; {}", Offer { statement, run }),
            None => optional("; to allow it, add `", &self.statement(), "`"),
        }
    }

    /// The line that would allow it, if one would.
    pub fn statement(&self) -> Option<String> {
        match self.reason {
            DenialReason::NotGranted | DenialReason::Private => Some(format!("connect \"{}\"", self.destination)),
            DenialReason::Capped(_) | DenialReason::Forbidden => None,
        }
    }
}

/// A lookup does not say which port it is for.
#[derive(Debug, Error)]
#[error(
    "a lookup of `{host}` was refused: {}{}",
    .cap.clone().map_or(DenialReason::NotGranted, DenialReason::Capped),
    optional("; to allow it, add `", &self.statement(), "`, with the port unless that is 443")
)]
pub(crate) struct LookupRefusal {
    pub host: Hostname,
    pub cap: Option<HostRule>,
    pub is_expected: bool,
}

impl LookupRefusal {
    pub fn statement(&self) -> Option<String> {
        self.cap.is_none().then(|| format!("connect \"{}\"", self.host))
    }
}

#[derive(Debug, Error)]
#[error("the request `{method} {destination}{path}` was refused: {reason} ({rule}){}", optional("; to allow it, add `", &self.statement(), "`"))]
pub(crate) struct RequestRefusal {
    pub destination: Destination,
    pub method: String,
    /// Without the query.
    pub path: String,
    pub reason: RequestDenial,
    pub rule: Place,
    /// Whether the profile says `expect cannot request` of it.
    pub is_expected: bool,
}

/// Each message is followed by the place of the rule.
#[derive(Debug, Error)]
pub(crate) enum RequestDenial {
    #[error("it is not among the host's `request` rules")]
    NotGranted { statement: Option<String> },
    #[error("`deny request {0}` covers it")]
    Capped(String),
    #[error("its path {0}, so the server might read it otherwise than the rule does")]
    Path(RequestPathError),
    #[error("its method is not in capitals, so the server might read it otherwise than the rule does")]
    Method,
    #[error("it has `{0}`, so the server might read it otherwise than the rule does")]
    Override(String),
    #[error("it names another host than the one that it is sent to, which has a rule")]
    OtherHost,
    #[error("it carries another credential in `{0}`, and the host's secret is `only`")]
    OtherCredential(String),
    #[error("it is not in TLS, and the host has a secret")]
    Cleartext,
    #[error("its answer would be the request itself, and the host has a secret")]
    Echo,
}

impl RequestRefusal {
    pub fn statement(&self) -> Option<String> {
        if let RequestDenial::NotGranted { statement } = &self.reason { statement.clone() } else { None }
    }
}

#[derive(Debug, Error)]
#[error("the proxy reads the requests to `{destination}` for the rule at {rule}, but {cause}")]
pub(crate) struct InterceptionFailure {
    pub destination: Destination,
    pub rule: Place,
    pub cause: InterceptionCause,
}

#[derive(Debug, Error)]
pub(crate) enum InterceptionCause {
    #[error("a client does not speak HTTP/1, so it was refused; to let it through, give the rule another port")]
    NotHttp,
    #[error("a client speaks TLS, and `localhost` takes plain HTTP")]
    LocalTls,
    #[error(
        "a client does not trust the proxy's certificate; it may have its authorities built in, so point it at the file that `SSL_CERT_FILE` names"
    )]
    Distrusted,
    #[error("a client's TLS handshake failed: {0}")]
    ClientHandshake(OsError),
    #[error("a client asked in TLS for `{0}`, so it was refused")]
    OtherName(String),
    #[error("the TLS handshake with the server failed: {0}")]
    ServerHandshake(String),
    #[error("an answer was compressed against its wish, and so cannot be searched for the secret")]
    Compressed,
}
