//! The real binary against the real kernel, bubblewrap and git.

#![cfg(target_os = "linux")]
#![allow(clippy::unwrap_used, clippy::panic, clippy::indexing_slicing, reason = "a test fails by panicking")]

#[path = "../support/mod.rs"]
mod support;

mod commands;
mod diagnostics;
mod diff;
mod docs;
mod environment;
mod exposures;
mod files;
mod git;
mod hosts;
mod landlock;
mod placeholders;
mod process;
mod profiles;
mod secrets;
mod shell;
mod side_doors;
mod snapshots;
mod terminal;
