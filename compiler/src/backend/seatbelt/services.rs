//! The network, Unix sockets and Mach services.
//!
//! SBPL can only tell `localhost` from every other host, so a host list is the proxy's to hold.

use super::LaunchFacts;
use super::writer::Writer;
use crate::backend::gateway::GatewayPlan;
use crate::eval::{Evaluator, Reading};
use crate::ir::{PathRule, Policy};

const KEYCHAIN: [&str; 6] = [
    "com.apple.SecurityServer",
    "com.apple.securityd",
    "com.apple.securityd.xpc",
    "com.apple.secd",
    "com.apple.security.agent",
    "com.apple.security.keychaind",
];

pub(super) fn rules(policy: &Policy, launch: &LaunchFacts, writer: &mut Writer<'_>) {
    sockets(policy, launch, writer);
    if policy.network.any.is_some() {
        writer.fixed(
            r#"
; connect any. An unfiltered rule would open every Unix socket too.
(allow network-outbound (remote ip "*:*") (literal "/private/var/run/mDNSResponder"))
(allow network-bind network-inbound (local ip "*:*"))
(allow system-socket (socket-domain AF_UNIX))
(allow mach-lookup
  (global-name "com.apple.dnssd.service")
  (global-name "com.apple.trustd.agent")
  (global-name "com.apple.SystemConfiguration.configd")
)"#,
        );
    }
    let GatewayPlan { proxy, forwarded, published } = GatewayPlan::new(&policy.network, launch.proxy);
    let at = |side: &str, port: &u16| (format!("({side} tcp \"localhost:{port}\")"), None);
    let outbound: Vec<_> = proxy.iter().chain(&forwarded).map(|port| at("remote", port)).collect();
    writer.rule("allow", "network-outbound", &outbound);
    let inbound: Vec<_> = published.iter().map(|port| at("local", port)).collect();
    writer.rule("allow", "network-bind network-inbound", &inbound);

    let keychain = if policy.process.keychain.is_some() { KEYCHAIN.as_slice() } else { &[] };
    let names = policy.process.mach.iter().map(|service| service.name.as_str()).chain(keychain.iter().copied());
    let services: Vec<_> = names.map(|name| writer.filter("global-name", name.as_bytes(), None)).collect();
    writer.rule("allow", "mach-lookup", &services);
}

fn sockets(policy: &Policy, launch: &LaunchFacts, writer: &mut Writer<'_>) {
    let evaluator = Evaluator::new(policy, Reading::Effective);
    let granted =
        evaluator.sockets().map(|(id, path)| writer.filter("literal", path.bytes(), Some(PathRule::Grant(id))));
    let granted: Vec<_> = granted.collect();
    if launch.scratch.is_some() || !granted.is_empty() {
        writer.fixed("\n; Unix sockets: the command's own, and those that are granted.");
        writer.fixed("(allow system-socket (socket-domain AF_UNIX))");
    }
    let own: Vec<_> = launch.scratch.iter().map(|scratch| writer.subpath(scratch)).collect();
    writer.rule("allow", "network-bind network-inbound network-outbound", &own);
    writer.rule("allow", "network-outbound", &granted);
}
