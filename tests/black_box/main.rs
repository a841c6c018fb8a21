//! The real binary against the real kernel, bubblewrap and git.

#![cfg(target_os = "linux")]
#![allow(clippy::unwrap_used, clippy::panic, clippy::indexing_slicing, reason = "a test fails by panicking")]

#[path = "../support/mod.rs"]
mod support;

mod apps;
mod busy_host;
mod commands;
mod completions;
mod day;
mod diagnostics;
mod diff;
mod docs;
mod editors;
mod environment;
mod exposures;
mod file_systems;
mod files;
mod fmt;
mod git;
mod hints;
mod hosts;
mod init;
mod isolation;
mod lab;
mod landlock;
mod learn;
mod lsp;
mod network;
mod placeholders;
mod process;
mod profiles;
mod schema;
mod secrets;
mod servers;
mod shell;
mod snapshots;
mod sockets;
mod survivors;
mod system_files;
mod terminal;
mod tools;
mod trace;
mod trust;
mod verdicts;
mod warnings;
mod with;
