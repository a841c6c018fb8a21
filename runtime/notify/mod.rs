//! The seccomp listener, of which a process can have only one, and what it makes of each call.
//!
//! The filter that reports the calls is part of the validated plan.

#![cfg_attr(not(target_os = "linux"), allow(dead_code, reason = "only Linux reports a command's calls"))]

mod call;
#[cfg(target_os = "linux")]
mod caller;
#[cfg(target_os = "linux")]
mod decode;
#[cfg(target_os = "linux")]
mod listener;
#[cfg(target_os = "linux")]
mod tap;
#[cfg(test)]
#[cfg(target_os = "linux")]
pub(crate) mod tests;

pub(crate) use self::call::{Intent, ObservedCall, Operation};
#[cfg(target_os = "linux")]
pub(crate) use self::{caller::Caller, decode::ARCH, listener::listen, tap::Tap};

/// Receives the command's calls, on the listener's thread. The next call waits until it returns.
pub(crate) trait Subscriber: Send {
    /// Once this is false, calls are answered without being read.
    fn is_active(&self) -> bool;
    fn observed(&mut self, call: ObservedCall);
    fn missed(&mut self, why: Missed);
}

/// Why a call was not passed on.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Missed {
    /// A signal reached the caller while it waited, so the call may have failed with `EINTR`.
    Interrupted,
    /// The caller's memory cannot be read.
    Unreadable,
}
