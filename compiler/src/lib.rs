//! The pure core of sbxc.
//!
//! ```text
//! .sbx ─load─▶ Units ─resolve─▶ Policy ─verify─▶ Verified ─lower─▶ Artifact ─validate─▶ …
//! ```
//!
//! It does no I/O: it sees a machine only through [`host::Host`], and equal inputs give identical
//! bytes. This crate is a private part of `sbxc`, which pins its exact version. It has no stable API.

#![doc(hidden)]
#![forbid(unsafe_code)]

pub mod backend;
pub mod ceiling;
pub mod diagnostic;
pub mod diff;
pub mod eval;
pub mod explain;
mod glob;
pub mod host;
pub mod ir;
pub mod limits;
pub mod lint;
pub mod load;
pub mod locate;
pub mod names;
pub mod network;
pub mod output;
pub mod path;
pub mod programs;
pub mod resolve;
pub mod secret;
mod shape;
pub mod source;

pub mod text;
pub mod validate;
pub mod verify;

pub use sbxc_grammar::{decode, is_invisible};

use crate::diagnostic::Report;
use crate::host::Host;
use crate::load::{Entry, Library};
use crate::resolve::Inputs;
use crate::verify::Verified;

/// Loads, resolves and verifies a profile for a host.
pub fn compile(
    entry: &Entry,
    library: Library<'_>,
    host: &dyn Host,
    inputs: &Inputs,
    report: &mut Report,
) -> Option<Verified> {
    let units = load::load(entry, library, host.facts().os, report);
    if units.list.is_empty() || report.is_full() {
        return None;
    }
    let policy = resolve::resolve(&units, host, inputs, report)?;
    if report.has_errors() { None } else { verify::verify(policy, report) }
}

/// The names of a profile's parameters, as far as it can be read.
pub fn parameters(entry: &Entry, library: Library<'_>, os: host::Os) -> Vec<String> {
    load::load(entry, library, os, &mut Report::default()).parameters().map(String::from).collect()
}

/// Property tests are seeded, so that a failure can be repeated.
#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { cases, rng_seed, failure_persistence: None, ..Default::default() }
}
