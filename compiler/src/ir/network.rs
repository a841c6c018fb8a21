//! Rules on connections, on requests, and on the secrets that requests may carry.

use super::{Route, Trust};
use crate::network::{Pattern, RequestSet};
use crate::source::Place;

#[derive(Clone, Debug, Default)]
pub struct Network {
    /// `connect any`, which makes the other grants moot.
    pub any: Option<Place>,
    /// Each has a port.
    pub connect: Vec<HostRule>,
    /// What a person may grant during the run. Each has a port.
    pub asks: Vec<HostRule>,
    pub deny: Vec<HostRule>,
    /// Each is for one host and one port.
    pub requests: Vec<RequestRule>,
    pub deny_requests: Vec<RequestRule>,
    pub secrets: Vec<Secret>,
    pub listen: Vec<Listen>,
}

#[derive(Clone, Debug)]
pub struct HostRule {
    pub pattern: Pattern,
    pub trust: Trust,
    pub place: Place,
}

#[derive(Clone, Debug)]
pub struct Listen {
    pub port: u16,
    pub place: Place,
}

#[derive(Clone, Debug)]
pub struct RequestRule {
    pub host: HostRule,
    pub set: RequestSet,
}

/// The use of a value that the command never has. The value itself is no part of the IR.
#[derive(Clone, Debug)]
pub struct Secret {
    /// The variable that holds its dummy.
    pub name: String,
    pub source: SecretSource,
    /// Each is one host and one port.
    pub hosts: Vec<HostRule>,
    /// Whether those hosts may be sent no other credential. That holds also if the source is missing.
    pub only: bool,
    /// Whether the source held a value.
    pub present: bool,
    pub trust: Trust,
    pub place: Place,
}

#[derive(Clone, Debug)]
pub enum SecretSource {
    /// The launcher's variable of the secret's name.
    Variable,
    File {
        route: Route,
        after: Option<String>,
    },
    /// A file that is named by way of an unset variable.
    Unnamed,
}

impl Network {
    /// As if a person had granted all that they may.
    pub fn granting_asks(&self) -> Self {
        Self { connect: self.connect.iter().chain(&self.asks).cloned().collect(), asks: Vec::new(), ..self.clone() }
    }
}

impl Secret {
    pub fn file(&self) -> Option<&Route> {
        if let SecretSource::File { route, .. } = &self.source { Some(route) } else { None }
    }

    /// Whether the proxy has anything to do for it.
    pub fn is_active(&self) -> bool {
        self.present || self.only
    }

    pub fn has_source_of(&self, other: &Self) -> bool {
        match (&self.source, &other.source) {
            (SecretSource::File { route, after }, SecretSource::File { route: theirs, after: text }) => {
                route.path == theirs.path && after == text
            }
            (SecretSource::Variable, SecretSource::Variable) | (SecretSource::Unnamed, SecretSource::Unnamed) => {
                self.name == other.name
            }
            _ => false,
        }
    }
}
