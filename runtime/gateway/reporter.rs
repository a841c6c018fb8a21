//! The gateway's warnings, limited so that a command cannot flood the user with them.

use std::collections::HashSet;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use sbxc_compiler::network::{Destination, Hostname};

use crate::event::{
    ConnectionRefusal, EventSender, InterceptionFailure, LookupRefusal, Record, RequestRefusal, Warning,
};
use crate::sys::{OsError, lock};

/// How many hosts, and how many requests, get a warning each. One more warning stands for the rest.
const MAX_REPORTS: usize = 100;

pub(super) struct Reporter {
    events: EventSender,
    hosts: Mutex<HashSet<String>>,
    requests: Mutex<HashSet<String>>,
    has_warned: AtomicBool,
}

impl Reporter {
    pub fn new(events: EventSender) -> Self {
        Self { events, hosts: Mutex::default(), requests: Mutex::default(), has_warned: AtomicBool::new(false) }
    }

    /// Sends the first warning for each `key`.
    fn first(&self, seen: &Mutex<HashSet<String>>, key: String, warning: Warning, too_many: Warning) {
        let mut seen = lock(seen);
        if seen.len() <= MAX_REPORTS && seen.insert(key) {
            self.events.send(if seen.len() <= MAX_REPORTS { warning } else { too_many });
        }
    }

    fn about_host(&self, key: String, warning: Warning) {
        self.first(&self.hosts, key, warning, Warning::TooManyHostsRefused { limit: MAX_REPORTS });
    }

    fn about_request(&self, warning: Warning) {
        self.first(
            &self.requests,
            warning.to_string(),
            warning,
            Warning::TooManyRequestsRefused { limit: MAX_REPORTS },
        );
    }

    pub fn connection(&self, destination: &Destination, allowed: bool) {
        self.events.record(|| Record::Connection { host: destination.host.bare(), port: destination.port, allowed });
    }

    pub fn refused(&self, refusal: ConnectionRefusal) {
        self.connection(&refusal.destination, false);
        // Each port is granted by a command of its own.
        let port = refusal.askable_in.as_ref().map(|_| refusal.destination.port);
        let key = format!("{} {port:?} {}", refusal.destination.host, refusal.is_expected);
        self.about_host(key, Warning::ConnectionRefused(refusal));
    }

    pub fn lookup_refused(&self, refusal: LookupRefusal) {
        self.events.record(|| Record::RefusedLookup { host: refusal.host.bare() });
        self.about_host(refusal.host.to_string(), Warning::LookupRefused(refusal));
    }

    pub fn request_refused(&self, refusal: RequestRefusal) {
        let RequestRefusal { destination, method, path, .. } = &refusal;
        self.events.record(|| Record::RefusedRequest {
            host: destination.host.bare(),
            port: destination.port,
            method: method.clone(),
            path: path.clone(),
        });
        self.about_request(Warning::RequestRefused(refusal));
    }

    pub fn interception_failed(&self, failure: InterceptionFailure) {
        self.about_request(Warning::InterceptionFailed(failure));
    }

    /// For a client that can be told nothing but a reset. A port of the loopback is often tried until it is up.
    pub fn unreachable(&self, destination: &Destination, cause: &OsError) {
        if destination.host != Hostname::Local {
            let warning = Warning::Unreachable { destination: destination.clone(), cause: cause.to_string() };
            self.about_host(destination.to_string(), warning);
        }
    }

    /// Warns of the first thing that goes wrong in the gateway itself.
    pub fn warn_once(&self, warning: Warning) {
        if !self.has_warned.swap(true, Ordering::Relaxed) {
            self.events.send(warning);
        }
    }
}
