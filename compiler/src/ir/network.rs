//! Rules on connections.

use super::Trust;
use crate::network::Pattern;
use crate::source::Place;

#[derive(Clone, Debug, Default)]
pub struct Network {
    /// `connect any`, which makes the other grants moot.
    pub any: Option<Place>,
    /// Each has a port.
    pub connect: Vec<HostRule>,
    pub deny: Vec<HostRule>,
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
