//! Whether the ports that lead through the sandbox's wall are those that the policy names.

use super::Mismatch;
use crate::ir::Policy;
use crate::network::{Destination, Host, Hosts};
use crate::source::Place;
use crate::target::gateway::Gateway;
use crate::target::grade::{Grade, Grades};

/// `is_whole` is false where the proxy's port is only known at launch.
pub(super) fn compare(policy: &Policy, gateway: &Gateway, grades: &Grades, is_whole: bool) -> Result<(), Mismatch> {
    let network = &policy.network;
    if network.any.is_some() {
        return Mismatch::unless(gateway.is_empty(), "ports are served although the network is the host's");
    }
    let passes = |destination: &Destination| network.verdict(destination).passes().is_some();
    if let Some(port) = gateway.forwarded.iter().find(|&&port| !passes(&Destination { host: Host::Local, port })) {
        return Err(Mismatch::at(format!("`localhost:{port}`"), "deny", "a way to the host"));
    }
    if let Some(port) = gateway.published.iter().find(|port| network.listen.iter().all(|rule| rule.port != **port)) {
        return Err(Mismatch::at(format!("port {port}"), "closed", "a way in"));
    }
    let excused = |place: &Place| grades.of_statement(place).is_some_and(|found| found.grade == Grade::Narrower);
    let mut open = network.connect.iter().filter(|rule| passes(&rule.pattern.witness())).peekable();
    Mismatch::unless(gateway.proxy.is_none() || open.peek().is_some(), "there is a proxy that no rule needs")?;
    for rule in open.filter(|rule| !excused(&rule.place)) {
        let served = match (&rule.pattern.hosts, rule.pattern.port) {
            (Hosts::One(Host::Local), Some(port)) => gateway.forwarded.contains(&port),
            _ => gateway.proxy.is_some() || !is_whole,
        };
        if !served {
            return Err(Mismatch::at(format!("`{}`", rule.pattern), "allow", "no way there"));
        }
    }
    match network.listen.iter().find(|rule| !gateway.published.contains(&rule.port) && !excused(&rule.place)) {
        Some(rule) => Err(Mismatch::at(format!("port {}", rule.port), "published", "no way in")),
        None => Ok(()),
    }
}
