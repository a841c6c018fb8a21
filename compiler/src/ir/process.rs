//! Rules on what the command's processes may do and use.

use std::collections::BTreeMap;

pub use sbxc_grammar::ast::ServiceKind;

use super::Trust;
use crate::source::Place;

#[derive(Clone, Debug, Default)]
pub struct Process {
    pub nesting: Option<Place>,
    pub debugging: Option<Place>,
    pub keychain: Option<Place>,
    pub loopback: Option<Place>,
    pub services: Vec<Service>,
    /// The tightest of each kind.
    pub limits: BTreeMap<LimitKind, Limit>,
}

/// A Mach service or shared memory of macOS. The whole machine shares their names.
#[derive(Clone, Debug)]
pub struct Service {
    pub kind: ServiceKind,
    /// It may end in `*`.
    pub name: String,
    pub trust: Trust,
    pub place: Place,
}

/// What a Mach service does for its client that no rule of the profile governs.
const RISKS: &[(&str, &str)] = &[
    ("com.apple.coreservices.launchservicesd", "it starts applications outside the sandbox"),
    ("com.apple.lsd.open", "it starts applications outside the sandbox"),
    ("com.apple.coreservices.appleevents", "it scripts other applications"),
    ("com.apple.SecurityServer", "it opens the keychain"),
    ("com.apple.pasteboard.1", "it reads and sets the clipboard"),
    ("com.apple.cfprefsd.daemon", "it reads and writes preferences for its client"),
    ("com.apple.cfprefsd.agent", "it reads and writes preferences for its client"),
    ("com.apple.trustd.agent", "it fetches the addresses that a certificate names, past the proxy"),
    ("com.apple.nsurlsessiond", "it makes requests, past the proxy"),
    ("com.apple.dnssd.service", "it looks names up, past the proxy"),
    ("com.apple.FSEvents", "it tells the names of files that change, hidden ones too"),
];

impl Service {
    pub fn prefix(&self) -> Option<&str> {
        self.name.strip_suffix('*')
    }

    /// How it reaches past the rest of the profile, as far as is known.
    pub fn risk(&self) -> Option<&'static str> {
        let covers = |name: &str| self.prefix().map_or(self.name == name, |prefix| name.starts_with(prefix));
        match self.kind {
            ServiceKind::Mach | ServiceKind::MachRegister => {
                RISKS.iter().find(|(name, _)| covers(name)).map(|(_, risk)| *risk)
            }
            ServiceKind::Shm | ServiceKind::ShmRead => Some("your other programs' memory of that name is open too"),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum LimitKind {
    /// In milliseconds.
    Time,
    Files,
    Processes,
    /// In bytes.
    Memory,
    /// In cores.
    Cpu,
    /// In bytes, for all scratch directories together.
    Scratch,
}

#[derive(Clone, Debug)]
pub struct Limit {
    pub value: u64,
    pub place: Place,
}
