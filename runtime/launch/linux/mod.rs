//! The launcher's side of a sandbox on Linux. The sandbox's side is [`super::child`].

mod bwrap;
mod diagnosis;
mod inherited;
mod masks;
pub(super) mod name_settings;
mod network;
mod routes;
mod setup;
mod stand_ins;
mod start;
mod supervisor;
mod terminal;

pub(super) use self::setup::{SandboxBuilder, Setup, watch_host};
pub(super) use self::start::Built;
pub(super) use self::supervisor::Supervisor;
