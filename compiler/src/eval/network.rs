//! Which connections a policy allows. The compiler and the proxy both ask here.

use std::net::IpAddr;

use crate::ir::{HostRule, Listen, Network, RuleId};
use crate::network::{Destination, HostSet, Hostname, Scope};
use crate::source::Place;

/// What the rules say of one destination, as it was asked for.
#[derive(Clone, Copy, Debug)]
pub struct NetworkVerdict<'a> {
    /// The widest grant that covers it, if only for some requests, and the nearest scope that it may lead to.
    pub grant: Option<(&'a Place, Scope)>,
    /// The same, of the `connect` statements alone.
    pub whole: Option<(&'a Place, Scope)>,
    pub denied_by: Option<&'a HostRule>,
}

impl<'a> NetworkVerdict<'a> {
    pub fn passes(&self) -> Option<(&'a Place, Scope)> {
        if self.denied_by.is_some() { None } else { self.grant }
    }
}

impl HostRule {
    /// The nearest scope that the rule may lead to as a grant.
    pub fn scope(&self) -> Scope {
        if self.pattern.hosts == HostSet::All { Scope::Public } else { Scope::Private }
    }
}

pub(super) fn widest<'a>(
    grants: impl DoubleEndedIterator<Item = &'a HostRule>,
    destination: &Destination,
) -> Option<(&'a Place, Scope)> {
    let reaches = |rule: &&HostRule| {
        rule.pattern.covers(destination)
            && !matches!(destination.host, Hostname::Address(address) if Scope::of(address) > rule.scope())
    };
    grants.filter(reaches).rev().max_by_key(|rule| rule.scope()).map(|rule| (&rule.place, rule.scope()))
}

impl Network {
    pub fn verdict(&self, destination: &Destination) -> NetworkVerdict<'_> {
        let literal = if let Hostname::Address(address) = destination.host { Some(address) } else { None };
        let any = self.any.as_ref().map(|place| (place, Scope::Forbidden));
        let by_name = self.deny.iter().find(|rule| rule.pattern.covers(destination));
        NetworkVerdict {
            grant: any.or_else(|| widest(self.grants(), destination)),
            whole: any.or_else(|| widest(self.connect.iter(), destination)),
            denied_by: by_name.or_else(|| self.denies_address(literal?, destination.port)),
        }
    }

    /// The hosts of `connect` and of `request`.
    pub fn grants(&self) -> impl DoubleEndedIterator<Item = &HostRule> {
        self.connect.iter().chain(self.requests.iter().map(|rule| &rule.host))
    }

    /// Those, and the hosts that a person may grant during the run.
    pub fn offered(&self) -> impl Iterator<Item = &HostRule> {
        self.grants().chain(&self.asks)
    }

    /// The widest `ask` under which a person could grant `destination`, and how near it may lead.
    pub fn ask_for(&self, destination: &Destination) -> Option<(&Place, Scope)> {
        let verdict = self.verdict(destination);
        let ask = widest(self.asks.iter(), destination).filter(|_| verdict.denied_by.is_none())?;
        verdict.whole.is_none_or(|(_, scope)| scope < ask.1).then_some(ask)
    }

    /// The hosts of every grant and every cap.
    pub fn host_rules(&self) -> impl Iterator<Item = &HostRule> {
        self.grants().chain(&self.deny).chain(self.deny_requests.iter().map(|rule| &rule.host))
    }

    /// The cap on an address, however the destination that leads there is spelled.
    pub fn denies_address(&self, address: IpAddr, port: u16) -> Option<&HostRule> {
        let spellings = [address, Scope::carried(address)].map(|address| Destination { host: address.into(), port });
        self.deny.iter().find(|rule| spellings.iter().any(|spelling| rule.pattern.covers(spelling)))
    }

    fn is_proxied(&self, rule: &HostRule) -> bool {
        self.any.is_none() && self.verdict(&rule.pattern.witness()).denied_by.is_none()
    }

    /// The offered hosts that a launcher has to serve: neither a cap nor `connect any` makes them moot.
    pub fn proxied(&self) -> impl Iterator<Item = &HostRule> {
        self.offered().filter(|rule| self.is_proxied(rule))
    }

    /// The ports of the host's loopback that the command may reach.
    pub fn local_ports(&self) -> impl Iterator<Item = (u16, &Place)> {
        let local = self.proxied().filter(|rule| rule.pattern.hosts == HostSet::One(Hostname::Local));
        local.filter_map(|rule| Some((rule.pattern.port?, &rule.place)))
    }

    /// The `listen` items that a launcher has to serve.
    pub fn published(&self) -> impl Iterator<Item = &Listen> {
        if self.any.is_some() { [].iter() } else { self.listen.iter() }
    }

    /// The rules that need a launcher's gateway, in ascending order.
    pub fn served(&self) -> impl Iterator<Item = RuleId> {
        let proxied = self.offering_rules().filter(|(_, rule)| self.is_proxied(rule)).map(|(id, _)| id);
        proxied.chain(self.published().enumerate().map(|(index, _)| RuleId::Listen(index)))
    }

    /// [`Self::offered`], each with the id of its rule.
    pub fn offering_rules(&self) -> impl Iterator<Item = (RuleId, &HostRule)> {
        self.granting_rules().chain((0..).map(RuleId::AskConnect).zip(&self.asks))
    }

    /// [`Self::grants`], each with the id of its rule.
    pub fn granting_rules(&self) -> impl Iterator<Item = (RuleId, &HostRule)> {
        (0..self.connect.len()).map(RuleId::Connect).chain((0..).map(RuleId::Request)).zip(self.grants())
    }
}
