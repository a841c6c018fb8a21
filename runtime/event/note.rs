//! What the user may want to know, though nothing is wrong.

use sbxc_compiler::diagnostic::{Code, Diagnostic};
use sbxc_compiler::ir::HostRule;
use sbxc_compiler::path::AbsPath;
use sbxc_compiler::source::Place;
use sbxc_compiler::text::Bytes;
use serde::Serialize;
use thiserror::Error;

use super::journal::Counts;

#[derive(Debug, Error)]
#[cfg_attr(not(target_os = "linux"), allow(dead_code, reason = "only Linux has Landlock"))]
pub(crate) enum Note {
    #[error("the command ran out of time, and was ended")]
    OutOfTime,
    #[error("the command went over `limit memory`, and was killed with all that it had started")]
    OutOfMemory,
    #[error("the proxy that `{variable}` names resolves hosts itself, so `{}` ({}) holds for addresses only as far as this machine's resolver agrees with it", .rule.pattern, .rule.place)]
    UpstreamResolves { variable: String, rule: HostRule },

    #[error("run {run}: {counts}{}", if .counts.is_empty() { "" } else { "; `sbxc changes` shows what, and `sbxc undo` puts it back" })]
    Journalled { run: String, counts: Counts },
    #[error("`{0}` is granted for the rest of this run")]
    Granted(String),

    #[error("{}", .0.summary())]
    Diagnostic(Diagnostic),
    #[error(
        "`{name}` is `{path}` outside, which no grant covers, so another would run in its place; add `read {directory}`"
    )]
    ProgramHidden { name: Bytes, path: String, directory: String },
    #[error(
        "`{0}` is a descriptor of your shell's, and only the standard streams get in; pipe the data in, or put the `<(…)` inside, as in `bash -c '…'`"
    )]
    DescriptorAsArgument(Bytes),
    #[error(
        "this profile hides your shell's start-up files, since they often set secrets; `sbxc run interactive` has them"
    )]
    ShellNotYours,
    #[error("the command names `{path}`, which {advice}")]
    ArgumentHidden { path: String, advice: String },
    #[error("the command failed; if that may be the sandbox's doing, `--trace` shows what it refused")]
    TryTrace,
    #[error(
        "the command failed; if it starts a server of its own, add `allow loopback`, and `--trace` says how to see what else was refused"
    )]
    TryLoopback,
    #[error("git will stop at `{path}`, which its settings include and the profile hides; add `read {quoted}`")]
    IncludeHidden { path: String, quoted: String },
    #[error(
        "macOS cannot run Codex's sandbox inside this one; pass `-c sandbox_mode=danger-full-access`, which leaves this one in force"
    )]
    CodexCannotNest,

    #[error(
        "on the landlock target the trace shows what the profile refuses, but not what the target refuses besides, such as scratch paths and kinds of socket; `sbxc explain --target landlock` lists those"
    )]
    TraceOnLandlock,
    #[error(r#"macOS reports refusals only to its log; to see them, run this in another terminal: log stream --style compact --predicate 'sender == "Sandbox"'"#)]
    TraceOnSeatbelt,
    #[error(
        "signals interrupted calls that were waiting for the tracer, so they may have failed; if the command behaves differently when traced, that is why"
    )]
    TraceInterrupted,
    /// Sent as it happens, for programs. People get the report at the end.
    #[error("{}", .0.summary)]
    Traced(Box<TracedRefusal>),
    /// A line of the report that `--trace` or `learn` writes for people.
    #[error("{0}")]
    Report(String),
    /// A statement that would allow what a trace saw refused.
    #[error("  {0}")]
    Suggestion(String),

    #[error("to give it more while it is learned from, pass a line as `--with 'LINE'`")]
    HowToLearnMore,
    #[error("wrote `{0}`; read it before you rely on it")]
    ProfileSaved(Bytes),
}

impl Note {
    pub fn code(&self) -> Option<Code> {
        if let Self::Diagnostic(diagnostic) = self { Some(diagnostic.code) } else { None }
    }
}

/// Something that a traced command tried and the policy refused.
#[derive(Debug, Serialize)]
pub(crate) struct TracedRefusal {
    #[serde(skip)]
    pub summary: String,
    pub operation: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<AbsPath>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub port: Option<u16>,
    pub program: Option<Bytes>,
    /// The deciding line.
    pub source: Option<Place>,
    pub statement: Option<String>,
}
