//! The real binary against the real kernel, bubblewrap and git.
//!
//! On macOS, only the portable modules are built, and they run on the `seatbelt` target.

#![allow(clippy::unwrap_used, clippy::panic, clippy::indexing_slicing, reason = "a test fails by panicking")]

#[path = "../support/mod.rs"]
mod support;

mod fmt;
mod portable;
mod trust;

#[cfg(target_os = "linux")]
mod apps;
#[cfg(target_os = "linux")]
mod asks;
#[cfg(target_os = "linux")]
mod broker;
#[cfg(target_os = "linux")]
mod busy_host;
#[cfg(target_os = "linux")]
mod ceilings;
#[cfg(target_os = "linux")]
mod commands;
#[cfg(target_os = "linux")]
mod completions;
#[cfg(target_os = "linux")]
mod day;
#[cfg(target_os = "linux")]
mod diagnostics;
#[cfg(target_os = "linux")]
mod diff;
#[cfg(target_os = "linux")]
mod docs;
#[cfg(target_os = "linux")]
mod editors;
#[cfg(target_os = "linux")]
mod environment;
#[cfg(target_os = "linux")]
mod exposures;
#[cfg(target_os = "linux")]
mod file_systems;
#[cfg(target_os = "linux")]
mod files;
#[cfg(target_os = "linux")]
mod git;
#[cfg(target_os = "linux")]
mod hints;
#[cfg(target_os = "linux")]
mod hosts;
#[cfg(target_os = "linux")]
mod init;
#[cfg(target_os = "linux")]
mod intercept;
#[cfg(target_os = "linux")]
mod isolation;
#[cfg(target_os = "linux")]
mod journal;
#[cfg(target_os = "linux")]
mod lab;
#[cfg(target_os = "linux")]
mod landlock;
#[cfg(target_os = "linux")]
mod learn;
#[cfg(target_os = "linux")]
mod limits;
#[cfg(target_os = "linux")]
mod log;
#[cfg(target_os = "linux")]
mod lsp;
#[cfg(target_os = "linux")]
mod macos;
#[cfg(target_os = "linux")]
mod network;
#[cfg(target_os = "linux")]
mod placeholders;
#[cfg(target_os = "linux")]
mod process;
#[cfg(target_os = "linux")]
mod profiles;
#[cfg(target_os = "linux")]
mod query;
#[cfg(target_os = "linux")]
mod schema;
#[cfg(target_os = "linux")]
mod secrets;
#[cfg(target_os = "linux")]
mod servers;
#[cfg(target_os = "linux")]
mod shell;
#[cfg(target_os = "linux")]
mod site;
#[cfg(target_os = "linux")]
mod snapshots;
#[cfg(target_os = "linux")]
mod sockets;
#[cfg(target_os = "linux")]
mod survivors;
#[cfg(target_os = "linux")]
mod system_files;
#[cfg(target_os = "linux")]
mod terminal;
#[cfg(target_os = "linux")]
mod tools;
#[cfg(target_os = "linux")]
mod tour;
#[cfg(target_os = "linux")]
mod trace;
#[cfg(target_os = "linux")]
mod verdicts;
#[cfg(target_os = "linux")]
mod warnings;
#[cfg(target_os = "linux")]
mod with;
