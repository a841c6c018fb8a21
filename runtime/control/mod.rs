//! The two ways in which a person grants more to a run: `sbxc allow`, and a harness on `--control-fd`.
//!
//! Both speak lines of JSON over a Unix socket.

mod answerer;
mod channel;
mod harness;
mod message;

pub(crate) use self::answerer::answering;
#[cfg(feature = "cli")]
pub(crate) use self::channel::Connection;
pub(crate) use self::channel::{Channel, Hello};
pub(crate) use self::harness::Harness;

/// Grants a statement, or says why not.
pub(crate) type Grant<'a> = &'a dyn Fn(&str) -> Result<GrantOutcome, String>;

/// What a statement that was accepted has changed.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum GrantOutcome {
    Granted,
    /// The profile or an earlier grant gives all of it.
    AlreadyAllowed,
}
