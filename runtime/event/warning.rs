//! What goes wrong without stopping the run.

use sbxc_compiler::diagnostic::{Code, Diagnostic};
use sbxc_compiler::ir::HostRule;
use sbxc_compiler::network::Destination;
use sbxc_compiler::path::AbsPath;
use sbxc_compiler::source::Place;
use sbxc_compiler::text::Bytes;
use thiserror::Error;

use super::git::GitWarning;
use super::optional;
use super::refusal::{ExposureError, Refusal};
use crate::sys::OsError;

#[derive(Debug, Error)]
#[cfg_attr(not(target_os = "linux"), allow(dead_code, reason = "only Linux has masks"))]
pub(crate) enum Warning {
    #[error("{}", .0.summary())]
    Diagnostic(Diagnostic),
    #[error(transparent)]
    ExposureSkipped(ExposureError),

    #[error("cannot remove the scratch directory: {0}")]
    ScratchNotRemoved(OsError),
    #[error("cannot remove the placeholder `{path}`: {cause}")]
    PlaceholderNotRemoved { path: AbsPath, cause: OsError },
    #[error("`{path}` appeared during the run, so `{rule}`{} did not cover it", optional(" (", .place, ")"))]
    CappedPathAppeared { path: AbsPath, rule: String, place: Option<Place> },
    #[error(
        "cannot check whether the command created `{path}`: {cause}; make the directories above it accessible, and look"
    )]
    PathNotChecked { path: AbsPath, cause: OsError },

    #[error(
        "`{0}` was replaced on the host, which removed its mask; the mask is back, but the file was accessible for a moment"
    )]
    MaskRestored(AbsPath),
    #[error("`{path}` was replaced on the host, and its mask cannot be put back: {cause}")]
    MaskLost { path: AbsPath, cause: OsError },
    #[error("cannot watch for masked files that are replaced on the host: {0}")]
    WatchFailed(OsError),

    #[error(transparent)]
    Git(GitWarning),

    /// Sent once for each host.
    #[error(transparent)]
    ConnectionRefused(ConnectionRefusal),
    #[error("connections to over {limit} hosts were refused; no more are reported")]
    TooManyHostsRefused { limit: usize },
    #[error("a connection was turned away: {0}")]
    ConnectionDropped(OsError),
    #[error("not all that the command sent had gone out {seconds} seconds after its end, so the connection was reset")]
    ConnectionCutOff { seconds: usize },
    #[error("the proxy has stopped: {0}")]
    ProxyStopped(OsError),

    #[error("cannot let go of the standard streams: {0}")]
    StreamsNotReleased(OsError),
    #[error("cannot write to `--status-fd`: {0}")]
    StatusNotWritten(OsError),

    #[error(transparent)]
    TraceIncomplete(TraceGap),
    #[error("the command did not succeed, so it may need more than this")]
    LearnedFromFailure,
    /// Followed by a [`Self::DraftRejected`] for each reason.
    #[error("no profile is written, as none compiles after what the command did:")]
    NothingLearned,
    #[error(transparent)]
    DraftRejected(Refusal),
    #[error("cannot write `{file}`: {cause}; this is the profile:")]
    ProfileNotSaved { file: Bytes, cause: OsError },
}

impl Warning {
    pub fn code(&self) -> Option<Code> {
        match self {
            Self::Diagnostic(diagnostic) => Some(diagnostic.code),
            Self::ExposureSkipped(_) => Some(Code::ExposureSkipped),
            Self::DraftRejected(refusal) => refusal.code(),
            _ => None,
        }
    }
}

/// A connection that the proxy refused. The client is told the same, so it never holds an address
/// that the command could not have learned.
#[derive(Debug, Error)]
#[error("a connection to `{destination}` was refused: {reason}{}", optional("; to allow it, add `", &self.statement(), "`"))]
pub(crate) struct ConnectionRefusal {
    pub destination: Destination,
    pub reason: DenialReason,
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
    /// The line that would allow it, if one would.
    pub fn statement(&self) -> Option<String> {
        match self.reason {
            DenialReason::NotGranted | DenialReason::Private => Some(format!("connect \"{}\"", self.destination)),
            DenialReason::Capped(_) | DenialReason::Forbidden => None,
        }
    }
}

/// Why a trace may lack something.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Error)]
pub(crate) enum TraceGap {
    #[error("the trace is incomplete: the memory of a program could not be read")]
    Unreadable,
    #[error("the trace is incomplete: the tracer stopped, and the command went on without it")]
    Stopped,
    #[error("the trace is incomplete: the command tried more paths than a trace holds")]
    Full,
}
