//! Which HTTP requests a policy allows. The compiler and the proxy both ask here.

use super::network::widest;
use crate::ir::{HostRule, Network, RequestRule, Secret};
use crate::network::{Case, Destination, HostSet, Hostname, HttpRequest, Pattern, Scope};
use crate::source::Place;

/// What the rules say of one request.
#[derive(Clone, Copy, Debug)]
pub struct RequestVerdict<'a> {
    /// The widest grant that covers it, and the nearest scope that it may lead to.
    pub grant: Option<(&'a Place, Scope)>,
    pub host_denied_by: Option<&'a HostRule>,
    pub denied_by: Option<&'a RequestRule>,
}

impl<'a> RequestVerdict<'a> {
    pub fn cap(&self) -> Option<&'a Place> {
        self.host_denied_by.or(self.denied_by.map(|rule| &rule.host)).map(|rule| &rule.place)
    }

    pub fn passes(&self) -> Option<(&'a Place, Scope)> {
        if self.cap().is_some() { None } else { self.grant }
    }
}

impl Secret {
    pub fn is_for(&self, destination: &Destination) -> bool {
        self.hosts.iter().any(|host| host.pattern.covers(destination))
    }
}

impl Network {
    pub fn request_verdict(&self, request: &HttpRequest) -> RequestVerdict<'_> {
        let HttpRequest { destination, method, path } = request;
        let connection = self.verdict(destination);
        let is_clear = path.ambiguity.is_none();
        let grant_of = |path: &[u8]| {
            let covers = |rule: &&RequestRule| {
                is_clear
                    && rule.host.pattern.covers(destination)
                    && rule.set.methods.contains(method)
                    && rule.set.path.matches(path, Case::Exact)
            };
            let listed = widest(self.requests.iter().filter(covers).map(|rule| &rule.host), destination);
            listed.into_iter().chain(connection.whole).max_by_key(|(_, scope)| *scope)
        };
        let grant = path.readings_to_grant().map(grant_of).min_by_key(|grant| grant.map(|(_, scope)| scope)).flatten();
        let denied_by = self.deny_requests.iter().find(|cap| caps(cap, destination) && cap.set.may_cover(request));
        RequestVerdict { grant, host_denied_by: connection.denied_by, denied_by }
    }

    /// A rule for which the method and the path of a request to `destination` count.
    pub fn request_rule_on(&self, destination: &Destination) -> Option<&RequestRule> {
        let cap = self.deny_requests.iter().find(|cap| caps(cap, destination));
        // Beside a `connect` that leads as far, a `request` adds nothing.
        let is_needed = || self.verdict(destination).whole.is_none_or(|(_, scope)| scope < Scope::Private);
        cap.or_else(|| self.requests.iter().find(|rule| rule.host.pattern.covers(destination)).filter(|_| is_needed()))
    }

    /// A rule for which the proxy reads what is sent to `destination`. Nothing but HTTP then passes.
    pub fn interceptor(&self, destination: &Destination) -> Option<&Place> {
        let secret = || self.secrets.iter().find(|it| it.is_active() && it.is_for(destination)).map(|it| &it.place);
        self.request_rule_on(destination).map(|rule| &rule.host.place).or_else(secret)
    }

    /// The hosts that the proxy may have to show a certificate for.
    pub fn intercepted_over_tls(&self) -> Vec<HostSet> {
        let secrets = self.secrets.iter().filter(|secret| secret.is_active()).flat_map(|secret| &secret.hosts);
        let rules = secrets.chain(self.requests.iter().chain(&self.deny_requests).map(|rule| &rule.host));
        let granted: Vec<_> = self.proxied().collect();
        let parts = rules.flat_map(|rule| granted.iter().filter_map(|grant| grant.pattern.intersect(&rule.pattern)));
        let parts: std::collections::BTreeSet<Pattern> = parts.collect();
        let parts = parts.into_iter().filter(|part| self.interceptor(&part.witness()).is_some());
        let mut hosts: Vec<_> =
            parts.map(|part| part.hosts).filter(|it| *it != HostSet::One(Hostname::Local)).collect();
        hosts.dedup();
        hosts
    }
}

/// A cap on an address holds however that is spelled.
fn caps(cap: &RequestRule, destination: &Destination) -> bool {
    let carried = |address| Destination { host: Scope::carried(address).into(), port: destination.port };
    cap.host.pattern.covers(destination)
        || matches!(destination.host, Hostname::Address(address) if cap.host.pattern.covers(&carried(address)))
}
