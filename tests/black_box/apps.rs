//! The per-app profiles.

mod runs_later;
