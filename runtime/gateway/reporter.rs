//! The gateway's warnings, limited so that a command cannot flood the user with them.

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, PoisonError};

use sbxc_compiler::network::Hostname;

use crate::event::{ConnectionRefusal, EventSender, Warning};

/// A command that tries more hosts than this is not worth the user's whole screen.
const MAX_HOSTS: usize = 100;

pub(super) struct Reporter {
    events: EventSender,
    reported_hosts: Mutex<HashSet<(Hostname, bool)>>,
    has_warned: AtomicBool,
}

impl Reporter {
    pub fn new(events: EventSender) -> Self {
        Self { events, reported_hosts: Mutex::default(), has_warned: AtomicBool::new(false) }
    }

    /// Warns of the first refusal for each host.
    pub fn refused(&self, refusal: ConnectionRefusal) {
        let mut hosts = self.reported_hosts.lock().unwrap_or_else(PoisonError::into_inner);
        if hosts.len() <= MAX_HOSTS && hosts.insert((refusal.destination.host.clone(), refusal.is_expected)) {
            self.events.send(match hosts.len() {
                ..=MAX_HOSTS => Warning::ConnectionRefused(refusal),
                _ => Warning::TooManyHostsRefused { limit: MAX_HOSTS },
            });
        }
    }

    /// Warns of the first thing that goes wrong in the gateway itself.
    pub fn warn_once(&self, warning: Warning) {
        if !self.has_warned.swap(true, Ordering::Relaxed) {
            self.events.send(warning);
        }
    }
}
