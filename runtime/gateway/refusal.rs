//! Why a connection was refused, said to the client each time and to the user once a host.

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, PoisonError};

use sbxc_compiler::ir::HostRule;
use sbxc_compiler::network::{Destination, Host};

use crate::launch::aside::Voice;
use crate::launch::event::{Connection, Event, Message, warning};

/// A command that tries more hosts than this is not worth the user's whole screen.
const MOST_HOSTS: usize = 100;

#[derive(Clone, Copy, Debug)]
pub(super) enum Reason<'a> {
    NotGranted,
    Capped(&'a HostRule),
    /// Only `*` covers it, and it has no public address.
    Private,
    Forbidden,
}

pub(super) struct Refusals {
    voice: Voice,
    told: Mutex<HashSet<Host>>,
    has_had_trouble: AtomicBool,
}

impl Refusals {
    pub fn new(voice: Voice) -> Self {
        Self { voice, told: Mutex::default(), has_had_trouble: AtomicBool::new(false) }
    }

    /// Gives the explanation. It never holds an address that the command could not have learned.
    pub fn record(&self, destination: &Destination, reason: Reason<'_>) -> String {
        let grant = format!("connect \"{destination}\"");
        let (why, statement) = match reason {
            Reason::NotGranted => ("no `connect` covers it".into(), Some(grant)),
            Reason::Private => ("`*` covers public addresses only".into(), Some(grant)),
            Reason::Capped(cap) => (format!("`deny connect \"{}\"` ({}) covers it", cap.pattern, cap.place), None),
            Reason::Forbidden => ("it leads to a loopback, link-local or metadata address".into(), None),
        };
        let advice = statement.as_ref().map(|line| format!("; to allow it, add `{line}`")).unwrap_or_default();
        let text = format!("a connection to `{destination}` was refused: {why}{advice}");

        let mut told = self.told.lock().unwrap_or_else(PoisonError::into_inner);
        if told.len() <= MOST_HOSTS && told.insert(destination.host.clone()) {
            let connection = Connection { host: destination.host.bare(), port: destination.port, statement };
            self.voice.say(match told.len() {
                ..=MOST_HOSTS => Event::Warning(Message { connection: Some(connection), ..text.clone().into() }),
                _ => warning(format!("connections to over {MOST_HOSTS} hosts were refused; no more are reported")),
            });
        }
        sbxc_compiler::text::visible(text)
    }

    /// Warns of the first thing that goes wrong in the gateway itself.
    pub fn trouble(&self, text: String) {
        if !self.has_had_trouble.swap(true, Ordering::Relaxed) {
            self.voice.say(warning(text));
        }
    }
}
