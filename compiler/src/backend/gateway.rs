//! The ports that a launcher serves for the sandbox.

use std::collections::BTreeSet;

use super::grade::{Grade, Shortfall};
use crate::ir::{Network, RuleId};
use crate::network::{Destination, Hostname};

/// Below the ports that the kernel hands out, and unlike those that servers usually take.
const PROXY_PORT: u16 = 31328;
/// Where a mount target shows the program behind `SBXC_PROXY_COMMAND`.
pub const CONNECTOR: &str = "/dev/.sbxc-connect";

/// All ports are TCP ports of a loopback.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct GatewayPlan {
    /// Where the command finds the proxy.
    pub proxy: Option<u16>,
    /// From the sandbox to the same port of the host.
    pub forwarded: BTreeSet<u16>,
    /// From the host to the same port of the sandbox.
    pub published: BTreeSet<u16>,
}

impl GatewayPlan {
    pub fn new(network: &Network, proxy: Option<u16>) -> Self {
        Self {
            proxy,
            forwarded: network.local_ports().map(|(port, _)| port).collect(),
            published: network.published().map(|listen| listen.port).collect(),
        }
    }

    /// For a sandbox with a loopback of its own, where every port is free.
    pub fn in_namespace(network: &Network) -> Self {
        let ports = Self::new(network, None);
        let mut free = (PROXY_PORT..).filter(|port| !ports.forwarded.contains(port) && !ports.published.contains(port));
        let proxy = if network.proxied().next().is_some() { free.next() } else { None };
        Self { proxy, ..ports }
    }

    /// For a sandbox that dials the host's loopback itself. It reaches an intercepted port only through the proxy.
    pub fn on_host_loopback(network: &Network, proxy: Option<u16>) -> Self {
        let mut ports = Self::new(network, proxy);
        ports.forwarded.retain(|port| !is_intercepted(network, *port));
        ports
    }

    /// Whether a sandbox with a loopback of its own gets a name server there.
    pub fn serves_names(network: &Network) -> bool {
        network.proxied().any(|rule| matches!(rule.pattern.hosts.witness(), Hostname::Name(_)))
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// For people.
    pub fn describe(&self) -> Vec<String> {
        let proxy = self.proxy.iter().map(|port| format!("proxy on port {port}"));
        let out = self.forwarded.iter().map(|port| format!("port {port} leads to the host's loopback"));
        let published = self.published.iter().map(|port| format!("port {port} is published on the host's loopback"));
        proxy.chain(out).chain(published).collect()
    }
}

/// Whether the gateway has to stand before this port of the host's loopback: to read what is sent, or until a person
/// grants it.
pub fn is_intercepted(network: &Network, port: u16) -> bool {
    let local = Destination { host: Hostname::Local, port };
    network.interceptor(&local).is_some() || network.ask_for(&local).is_some()
}

/// The grade of a secret where sbxc is not the launcher.
pub(super) fn secret_without_proxy() -> Shortfall {
    let reason = "only sbxc's own launcher has the proxy that uses a secret, and keeps its value out of files and other variables";
    Shortfall::new(Grade::Unenforced, reason, "use `sbxc run`")
}

/// The grade of rule `id`, when nothing serves the rules in `closed`, which is sorted. Only the
/// first of them is warned of.
pub(super) fn grade_if_closed(id: RuleId, closed: &[RuleId], reason: &str) -> Option<Shortfall> {
    let position = closed.binary_search(&id).ok()?;
    let remedy = "use `sbxc run`, on a host where its default target works";
    Some(Shortfall::new(Grade::Narrower, reason, remedy).noticeable(position == 0))
}
