//! Compile a sandbox profile, ask it questions, and run commands under it.
//!
//! ```
//! use sbxc::{Access, Profile};
//!
//! # let directory = tempfile::tempdir()?;
//! # let project = directory.path();
//! let text = r#"
//!     use "std/system"
//!     write "."
//!     deny "secrets"
//! "#;
//! let policy = Profile::text("example", text).project(project).compile()?;
//!
//! assert!(policy.query(Access::Write, "notes.txt")?.allowed);
//! let decision = policy.query(Access::Read, "secrets/key")?;
//! assert!(!decision.allowed);
//! assert_eq!(decision.rules[0].location.as_ref().map(|at| at.line), Some(4));
//!
//! let output = policy.command("/bin/sh").args(["-c", "echo hello"]).output()?;
//! assert_eq!(output.stdout, b"hello\n");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! Everything here may be used from any thread of a program with many. Nothing installs a signal
//! handler or changes the state of the process, except that `limit memory` and `limit cpu` can move it
//! into a cgroup beneath its own.

#![cfg_attr(
    not(feature = "cli"),
    allow(dead_code, unused_imports, reason = "the command line uses more than the library")
)]

// Each module imports only from the groups above its own, which `tests/structure.rs` checks.
mod profiles;
mod sys;

mod event;
mod host;

mod control;
mod gateway;
#[cfg(target_os = "linux")]
mod journal;
mod notify;
mod request;

mod launch;

mod api;
#[cfg(target_os = "linux")]
mod broker;
#[cfg(feature = "cli")]
mod trace;

#[cfg(feature = "cli")]
mod learn;

#[cfg(feature = "cli")]
mod cli;

pub use api::{
    Access, Change, Child, Command, Decision, Diagnostic, Difference, Ending, Error, Event, EventKind, Explanation,
    Launch, Location, Outcome, Output, Plan, Policy, Profile, Question, Rule, Target,
};
#[cfg(feature = "cli")]
#[doc(hidden)]
pub use cli::command_line;

#[cfg(doctest)]
#[doc = include_str!("../docs/embedding.md")]
struct Manual;

#[cfg(doctest)]
#[doc = include_str!("../docs/harnesses.md")]
struct Harnesses;

/// Lets this program use [`Target::Bwrap`], and give commands `SBXC_PROXY_COMMAND`. Call it first
/// thing in `main`.
///
/// Both start the program again inside the sandbox: as its process 1, and as ssh's way to the proxy.
/// In those processes this call never returns; everywhere else it returns at once. So under a
/// profile that lists hosts, a command on Linux can read this program's file.
pub fn init() {
    gateway::connector::become_connector_if_asked();
    #[cfg(target_os = "linux")]
    launch::become_init_if_asked();
}
