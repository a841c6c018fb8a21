//! Network rules that cannot stand together.

use crate::diagnostic::{Code, Diagnostic};
use crate::ir::{HostRule, Policy};
use crate::network::Destination;

pub(super) fn check(policy: &Policy) -> Vec<Diagnostic> {
    let network = &policy.network;
    let filters = (network.deny.iter().map(|cap| ("deny connect", "denied here", &cap.place)))
        .chain(network.deny_requests.iter().map(|cap| ("deny request", "denied here", &cap.host.place)))
        .chain(network.secrets.iter().map(|secret| ("secret", "it needs the proxy", &secret.place)));
    let unfiltered = network.any.iter().zip(filters).map(|(any, (statement, label, place))| {
        Diagnostic::new(Code::NetworkConflict, format!("`{statement}` cannot hold together with `connect any`"))
            .at(place, label)
            .at(any, "nothing filters this network")
            .help("write `connect \"*\"`, with each port that is needed, in place of `connect any`")
    });
    let secret_hosts = network.secrets.iter().flat_map(|secret| &secret.hosts);
    let is_offered = |to: &Destination| network.verdict(to).grant.or(network.ask_for(to)).is_some();
    let ungranted = secret_hosts.filter(|host| !is_offered(&host.pattern.witness())).map(|host| {
        Diagnostic::new(Code::BadSecret, format!("this secret is for `{}`, which nothing grants", host.pattern))
            .at(&host.place, "a secret grants no connection")
            .help(format!("add `connect \"{}\"`, or a `request` for that host", host.pattern))
    });
    let both_ways = network.local_ports().filter_map(|(port, place)| {
        let listen = network.listen.iter().find(|listen| listen.port == port)?;
        Some(
            Diagnostic::new(
                Code::NetworkConflict,
                format!("port {port} cannot lead both into the sandbox and out of it"),
            )
            .at(&listen.place, "published here")
            .at(place, "the host's here")
            .help("keep one; the sandbox reaches its own servers without `connect`"),
        )
    });
    let swallowed = network.offered().filter_map(|grant| {
        let (ours, witness) = (grant.place.file(), grant.pattern.witness());
        let swallows = |cap: &&HostRule| {
            cap.pattern.covers(&witness) && (cap.place.file() == ours || policy.uses(ours, cap.place.file()))
        };
        let cap = network.deny.iter().find(swallows)?;
        Some(
            Diagnostic::new(Code::Swallowed, format!("`{}` is denied, so this grant has no effect", grant.pattern))
                .at(&grant.place, "granted here")
                .at(&cap.place, "denied here")
                .help("remove the grant, or narrow the `deny connect`; nothing overrides one"),
        )
    });
    unfiltered.chain(ungranted).chain(both_ways).chain(swallowed).take(sbxc_grammar::MAX_ERRORS).collect()
}
