//! Network rules that cannot stand together.

use crate::diagnostic::{Code, Diagnostic};
use crate::ir::{HostRule, Policy};

pub(super) fn check(policy: &Policy) -> Vec<Diagnostic> {
    let network = &policy.network;
    let unfiltered = network.any.iter().zip(&network.deny).map(|(any, cap)| {
        Diagnostic::new(Code::NetworkConflict, "`deny connect` cannot hold together with `connect any`")
            .at(&cap.place, "denied here")
            .at(any, "nothing filters this network")
            .help("write `connect \"*\"`, with each port that is needed, in place of `connect any`")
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
    let swallowed = network.connect.iter().filter_map(|grant| {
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
    unfiltered.chain(both_ways).chain(swallowed).take(sbxc_grammar::MAX_ERRORS).collect()
}
