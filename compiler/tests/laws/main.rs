//! The laws of the language, on generated profiles and one described host.
//!
//! Every run tries the same cases. `PROPTEST_CASES` asks for more.

#![allow(clippy::unwrap_used, clippy::panic, clippy::indexing_slicing, reason = "a test fails by panicking")]

mod agreement;
mod comparison;
mod everywhere;
mod monotonicity;
mod network;
mod order;
mod profile;
mod reference;
mod robustness;
mod setting;
mod world;

use proptest::test_runner::{Config, RngSeed};

/// A law fails if fewer than a fifth of its cases meet its premise, so none passes vacuously.
fn seeded() -> Config {
    let config = Config::default();
    let max_global_rejects = config.cases * 4;
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, max_global_rejects, ..config }
}
