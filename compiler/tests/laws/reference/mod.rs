//! A second evaluator, written from `docs/language.md` and `docs/network.md`.
//!
//! It reads a profile's text and a test's own description of the file tree, and shares no code with
//! the compiler: it has its own parser, path resolution and pattern matching. Every answer is a
//! linear scan of the rules. It assumes that the profile is valid, and panics on a statement that the
//! generators do not write. Comments in quotes sum up a rule of the manual.
//!
//! The laws compare it with the compiler, and `tests/kernel` compares it with real sandboxes.

#![allow(dead_code, reason = "each test crate uses a part of it")]

pub mod hosts;
pub mod machine;
pub mod paths;
mod pattern;
pub mod rules;
pub mod syntax;
pub mod variables;
