//! Rules on connections, and what they let through.

use std::net::IpAddr;

use serde::Serialize;
use serde::ser::{SerializeMap as _, Serializer};

use crate::network::{Destination, Host, Hosts, Pattern, Scope};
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

#[derive(Clone, Debug, Serialize)]
pub struct HostRule {
    #[serde(flatten)]
    pub pattern: Pattern,
    #[serde(rename = "source")]
    pub place: Place,
}

#[derive(Clone, Debug, Serialize)]
pub struct Listen {
    pub port: u16,
    #[serde(rename = "source")]
    pub place: Place,
}

/// What the rules say of one destination, as it was asked for.
#[derive(Clone, Copy, Debug)]
pub struct NetworkVerdict<'a> {
    /// The widest grant that covers it, and the nearest scope that it may lead to.
    pub grant: Option<(&'a Place, Scope)>,
    pub denied_by: Option<&'a HostRule>,
}

impl<'a> NetworkVerdict<'a> {
    pub fn passes(&self) -> Option<(&'a Place, Scope)> {
        self.grant.filter(|_| self.denied_by.is_none())
    }
}

impl HostRule {
    /// The nearest scope that the rule may lead to as a grant.
    pub fn scope(&self) -> Scope {
        if self.pattern.hosts == Hosts::All { Scope::Public } else { Scope::Private }
    }
}

impl Network {
    pub fn verdict(&self, destination: &Destination) -> NetworkVerdict<'_> {
        let literal = if let Host::Address(address) = destination.host { Some(address) } else { None };
        let covering = self.connect.iter().filter(|rule| rule.pattern.covers(destination));
        let reaching = covering.filter(|rule| literal.is_none_or(|address| Scope::of(address) <= rule.scope()));
        let listed = reaching.rev().max_by_key(|rule| rule.scope()).map(|rule| (&rule.place, rule.scope()));
        let by_name = self.deny.iter().find(|rule| rule.pattern.covers(destination));
        NetworkVerdict {
            grant: self.any.as_ref().map(|place| (place, Scope::Forbidden)).or(listed),
            denied_by: by_name.or_else(|| self.denies_address(literal?, destination.port)),
        }
    }

    /// The cap on an address, however the destination that leads there is spelled.
    pub fn denies_address(&self, address: IpAddr, port: u16) -> Option<&HostRule> {
        let spellings = [address, Scope::carried(address)].map(|address| Destination { host: address.into(), port });
        self.deny.iter().find(|rule| spellings.iter().any(|spelling| rule.pattern.covers(spelling)))
    }

    /// The `connect` items that a launcher has to serve: no cap swallows them, nor `connect any`.
    pub fn proxied(&self) -> impl Iterator<Item = &HostRule> {
        let open = |rule: &&HostRule| self.any.is_none() && self.verdict(&rule.pattern.witness()).denied_by.is_none();
        self.connect.iter().filter(open)
    }

    /// The ports of the host's loopback that the command may reach.
    pub fn local_ports(&self) -> impl Iterator<Item = (u16, &Place)> {
        let local = self.proxied().filter(|rule| rule.pattern.hosts == Hosts::One(Host::Local));
        local.filter_map(|rule| Some((rule.pattern.port?, &rule.place)))
    }

    /// The `listen` items that a launcher has to serve.
    pub fn published(&self) -> impl Iterator<Item = &Listen> {
        self.listen.iter().filter(|_| self.any.is_none())
    }

    /// The lines that need a launcher's gateway.
    pub fn served(&self) -> impl Iterator<Item = &Place> {
        self.proxied().map(|rule| &rule.place).chain(self.published().map(|rule| &rule.place))
    }

    /// Each rule in the words of the language.
    pub fn rules(&self) -> impl Iterator<Item = (String, &Place)> {
        let connect = self.connect.iter().map(|rule| (format!("connect \"{}\"", rule.pattern), &rule.place));
        let deny = self.deny.iter().map(|rule| (format!("deny connect \"{}\"", rule.pattern), &rule.place));
        let listen = self.listen.iter().map(|rule| (format!("listen {}", rule.port), &rule.place));
        self.any.iter().map(|place| ("connect any".into(), place)).chain(connect).chain(deny).chain(listen)
    }
}

impl Serialize for Network {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self { any, connect, deny, listen } = self;
        let mut map = serializer.serialize_map(None)?;
        let mode = if connect.is_empty() { "none" } else { "hosts" };
        map.serialize_entry("mode", if any.is_some() { "any" } else { mode })?;
        any.iter().try_for_each(|source| map.serialize_entry("source", source))?;
        for (name, rules) in [("connect", connect), ("deny", deny)].iter().filter(|(_, rules)| !rules.is_empty()) {
            map.serialize_entry(name, rules)?;
        }
        if !listen.is_empty() {
            map.serialize_entry("listen", listen)?;
        }
        map.end()
    }
}
