//! The launcher's side of a sandbox on Linux. The sandbox's side is [`super::child`].

mod bwrap;
mod diagnosis;
mod network;
mod setup;
mod start;
mod supervisor;
mod terminal;
mod watcher;

pub(super) use self::setup::{SandboxBuilder, Setup};
pub(super) use self::start::Built;
pub(super) use self::supervisor::Supervisor;
