//! Whether the ports that lead into or out of the sandbox are those that the policy names.

use super::Mismatch;
use crate::backend::grade::{Grade, Grades};
use crate::backend::linux::LinuxPlan;
use crate::ir::{Policy, RuleId};
use crate::network::{Destination, HostSet, Hostname};

pub(super) fn compare(policy: &Policy, plan: &LinuxPlan, grades: &Grades) -> Result<(), Mismatch> {
    // Without namespaces, the proxy's port is only known at launch.
    let (network, gateway, is_whole) = (&policy.network, &plan.gateway, plan.has_namespaces());
    // With neither, the launcher has no way to stand between the command and a port of the host's.
    let dials_directly = !plan.has_namespaces() && plan.broker.is_none();
    let is_intercepted = |port| {
        let local = Destination { host: Hostname::Local, port };
        network.interceptor(&local).is_some() || network.verdict(&local).grant.is_none()
    };
    if let Some(port) = gateway.forwarded.iter().find(|port| dials_directly && is_intercepted(**port)) {
        return Err(Mismatch::at(format!("`localhost:{port}`"), "only some requests", "a way around the proxy"));
    }
    if network.any.is_some() {
        return Mismatch::unless(gateway.is_empty(), "ports are served although the network is the host's");
    }
    let passes = |to: &Destination| network.verdict(to).passes().or(network.ask_for(to)).is_some();
    if let Some(port) = gateway.forwarded.iter().find(|&&port| !passes(&Destination { host: Hostname::Local, port })) {
        return Err(Mismatch::at(format!("`localhost:{port}`"), "deny", "a way to the host"));
    }
    if let Some(port) = gateway.published.iter().find(|port| network.listen.iter().all(|rule| rule.port != **port)) {
        return Err(Mismatch::at(format!("port {port}"), "closed", "a way in"));
    }
    let excused = |id| grades.of(id) == Grade::Narrower;
    let mut open = network.offering_rules().filter(|(_, rule)| passes(&rule.pattern.witness())).peekable();
    Mismatch::unless(gateway.proxy.is_none() || open.peek().is_some(), "there is a proxy that no rule needs")?;
    for (_, rule) in open.filter(|(id, _)| !excused(*id)) {
        let served = match (&rule.pattern.hosts, rule.pattern.port) {
            (HostSet::One(Hostname::Local), Some(port)) if !(dials_directly && is_intercepted(port)) => {
                gateway.forwarded.contains(&port)
            }
            _ => gateway.proxy.is_some() || !is_whole,
        };
        if !served {
            return Err(Mismatch::at(format!("`{}`", rule.pattern), "allow", "no way there"));
        }
    }
    let mut listed = network.listen.iter().enumerate();
    match listed.find(|(index, rule)| !gateway.published.contains(&rule.port) && !excused(RuleId::Listen(*index))) {
        Some((_, rule)) => Err(Mismatch::at(format!("port {}", rule.port), "published", "no way in")),
        None => Ok(()),
    }
}
