//! What worked with a release keeps working.
//!
//! Each folder in `releases/` is named after a release's commit, and is never edited afterwards:
//!
//! | Entry | Holds | Checked by |
//! | --- | --- | --- |
//! | `built-in/` | Its built-in profiles | [`profiles`] |
//! | `profiles/`, `hosts/` | Profiles with every statement and spelling, and host files | [`profiles`] |
//! | `*.txt` | Command lines, with their exit codes, verdicts, diagnostic codes and JSON fields | [`transcript`] |
//! | `library.rs` | A program that uses the whole public API | The compiler, as a module below |
//!
//! A new release adds a folder with what it adds, and a `mod` line for its `library.rs`.

#![cfg(target_os = "linux")]
#![allow(clippy::unwrap_used, clippy::panic, clippy::indexing_slicing, reason = "a test fails by panicking")]

mod fields;
#[path = "releases/1bd3d96/library.rs"]
mod library_1bd3d96;
mod profiles;
mod release;
#[path = "../support/mod.rs"]
mod support;
mod transcript;
