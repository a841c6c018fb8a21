//! What goes wrong without stopping the run.

use sbxc_compiler::diagnostic::{Code, Diagnostic};
use sbxc_compiler::network::Destination;
use sbxc_compiler::path::AbsPath;

use sbxc_compiler::text::Bytes;
use thiserror::Error;

use super::Offer;
use super::change::ChangeRefusal;
use super::git::GitWarning;
use super::journal::JournalGap;
use super::lapse::{CitedRule, MaskLapse};
use super::network::{ConnectionRefusal, InterceptionFailure, LookupRefusal, RequestRefusal};
use super::refusal::{ExposureError, Refusal};
use crate::sys::OsError;

#[derive(Debug, Error)]
#[cfg_attr(not(target_os = "linux"), allow(dead_code, reason = "only Linux has masks"))]
pub(crate) enum Warning {
    #[error("{}", .0.summary())]
    Diagnostic(Diagnostic),
    #[error(transparent)]
    ExposureSkipped(ExposureError),

    #[error("the command has no `/dev/shm`: {0}")]
    NoSharedMemory(Refusal),
    #[error("cannot remove the scratch directory `{path}`: {cause}")]
    ScratchNotRemoved { path: Bytes, cause: OsError },
    #[error("cannot remove the placeholder `{path}`: {cause}")]
    PlaceholderNotRemoved { path: AbsPath, cause: OsError },
    #[error(
        "`{0}` was absent, so an empty directory stood in for it, and a program outside has put files into that; if it meant to write a file there, move that out and remove the directory"
    )]
    PlaceholderFilled(AbsPath),

    #[error("`{path}` appeared during the run, and {rule} covers only what is there at launch; unless you made it, review or delete it{}", if *.is_hidden { ", and if it is a secret, the command could read it" } else { "" })]
    CappedPathAppeared { path: AbsPath, rule: CitedRule, is_hidden: bool },
    #[error(
        "`{path}` existed for a part of the run, and {rule} covers only what is there at launch; if it held a secret, the command could read it"
    )]
    CappedPathCameAndWent { path: AbsPath, rule: CitedRule },
    #[error("{count} more paths appeared that {rule} does not cover; search for them as it would")]
    MoreMatchesAppeared { count: usize, rule: CitedRule },
    #[error("cannot search `{path}` for new matches of {rule}; make the directories there accessible, and look")]
    MatchesNotChecked { path: AbsPath, rule: CitedRule },
    #[error(
        "the symlink `{path}` was changed during the run, and {rule} covers only where it led at launch; check where it leads now"
    )]
    CappedLinkChanged { path: AbsPath, rule: CitedRule },
    #[error(
        "`{path}` became a symlink during the run, and {rule} covers where it leads only from the next launch; review what is there"
    )]
    LinkAppeared { path: AbsPath, rule: CitedRule },
    #[error("`{path}` was moved, removed or replaced during the run, and the command may still have the old one, wherever that is now{}; start it again to give it the new one", if *.is_writable { ", so what it writes does not reach this path" } else { "" })]
    GrantStale { path: AbsPath, is_writable: bool },
    #[error(
        "cannot check whether the command created `{path}`: {cause}; make the directories above it accessible, and look"
    )]
    PathNotChecked { path: AbsPath, cause: OsError },

    #[error(transparent)]
    MaskLapsed(MaskLapse),
    #[error("cannot watch for files that are replaced on the host ({0}), so a mask that is lost stays lost")]
    WatchFailed(OsError),
    #[error(
        "cannot look into the sandbox ({0}), so a mask that is lost is neither put back nor reported; raise `ulimit -n`"
    )]
    MasksNotChecked(OsError),

    #[error("cannot keep hold of the sandbox's mounts ({0}), so no path can be granted in this run; raise `ulimit -n`")]
    NoPathGrants(OsError),

    #[error(transparent)]
    Git(GitWarning),

    /// Sent once for each path.
    #[error(transparent)]
    ChangeRefused(ChangeRefusal),
    #[error("changes to over {limit} paths were refused; no more are reported")]
    TooManyChangesRefused { limit: usize },
    #[error(
        "the broker cannot read the memory of a program that you may execute but not read, so that program can change no file of the host's; make it readable, or pass `--broker never`"
    )]
    CallerUnreadable,
    #[error("the broker has stopped ({0}), so the command can change no more files")]
    BrokerStopped(OsError),
    #[error(
        "this kernel cannot keep a server of the command's apart from the host's programs (TCP_MD5SIG: {0}), so the server was refused; to let both reach it, add `listen PORT`"
    )]
    NoOwnServers(OsError),

    #[error("a change to `{path}` was refused, as the journal cannot record it: {cause}")]
    ChangeNotRecorded { path: AbsPath, cause: JournalGap },
    #[error("{0}")]
    JournalFailed(String),
    /// Sent once for each statement.
    #[error("`{program}` may not {verb} `{path}` yet; {offer}")]
    PathNotGranted { program: Bytes, verb: &'static str, path: AbsPath, offer: Offer },
    #[error("`sbxc allow` cannot reach this run: {0}")]
    NoChannel(OsError),

    /// Sent once for each host.
    #[error(transparent)]
    ConnectionRefused(ConnectionRefusal),
    #[error("connections to over {limit} hosts were refused; no more are reported")]
    TooManyHostsRefused { limit: usize },
    #[error(transparent)]
    LookupRefused(LookupRefusal),
    #[error(transparent)]
    RequestRefused(RequestRefusal),
    #[error("over {limit} kinds of request were refused; no more are reported")]
    TooManyRequestsRefused { limit: usize },
    #[error(transparent)]
    InterceptionFailed(InterceptionFailure),
    #[error("`{destination}` is allowed, but cannot be reached: {cause}")]
    Unreachable { destination: Destination, cause: String },
    #[error(
        "`{destination}` can be reached only through the proxy, as its port cannot be opened inside: {cause}; a server there on that port should bind `127.0.0.1`, and not every address"
    )]
    NameNotServed { destination: Destination, cause: OsError },
    #[error("a connection was turned away: {0}")]
    ConnectionDropped(OsError),
    #[error("not all that the command sent had gone out {seconds} seconds after its end, so the connection was reset")]
    ConnectionCutOff { seconds: usize },
    #[error("the proxy has stopped: {0}")]
    ProxyStopped(OsError),
    #[error(
        "`SBXC_PROXY_COMMAND` is not set, so ssh cannot reach a listed host; the launcher must call `sbxc::init`, and lie in a directory that the command's user may enter and whose path needs no quoting, such as `/usr/local/bin`"
    )]
    NoProxyCommand,

    #[error(
        "`{0}` was still running when the command ended, and was killed, as nothing outlives a run; keep a server in the foreground, or wait for it"
    )]
    ProcessKilled(Bytes),
    #[error(
        "the command's status says that a program was ended by `SIGSYS`, which is how the sandbox refuses a 32-bit program; use a 64-bit build"
    )]
    ForeignProgram,
    #[error("the sandbox's first process was killed from outside, which ended the command")]
    InitKilled,
    #[error("cannot supervise the command ({0}), so it was killed")]
    SupervisionFailed(OsError),

    #[error("cannot let go of the standard streams: {0}")]
    StreamsNotReleased(OsError),
    #[error("cannot write to `--status-fd`: {0}")]
    StatusNotWritten(OsError),
    #[error("cannot write to the log, which lacks the rest of this run: {0}")]
    LogNotWritten(OsError),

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
    /// Whether the profile says `expect cannot` of it, so that a person need not be told.
    pub fn is_expected(&self) -> bool {
        match self {
            Self::ConnectionRefused(refusal) => refusal.is_expected,
            Self::LookupRefused(refusal) => refusal.is_expected,
            Self::RequestRefused(refusal) => refusal.is_expected,
            Self::ChangeRefused(refusal) => refusal.is_expected,
            _ => false,
        }
    }

    pub fn code(&self) -> Option<Code> {
        match self {
            Self::Diagnostic(diagnostic) => Some(diagnostic.code),
            Self::ExposureSkipped(_) => Some(Code::ExposureSkipped),
            Self::DraftRejected(refusal) => refusal.code(),
            _ => None,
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
