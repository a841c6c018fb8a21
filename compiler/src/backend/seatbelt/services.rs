//! The network, Unix sockets, Mach services and shared memory.
//!
//! SBPL can only tell `localhost` from every other host, so a host list is the proxy's to hold.

use super::LaunchFacts;
use super::writer::Writer;
use crate::backend::gateway::GatewayPlan;
use crate::eval::{Evaluator, Reading};
use crate::ir::{PathRule, Policy, ServiceKind};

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
    let GatewayPlan { proxy, forwarded, published } = GatewayPlan::on_host_loopback(&policy.network, launch.proxy);
    let at = |side: &str, port: &u16| (format!("({side} tcp \"localhost:{port}\")"), None);
    let outbound: Vec<_> = proxy.iter().chain(&forwarded).map(|port| at("remote", port)).collect();
    writer.rule("allow", "network-outbound", &outbound);
    let inbound: Vec<_> = published.iter().map(|port| at("local", port)).collect();
    writer.rule("allow", "network-bind network-inbound", &inbound);

    if policy.process.loopback.is_some() {
        writer.fixed(
            r#"
; allow loopback. A `local` filter on the way out would open every host.
(allow network-bind network-inbound (local ip "localhost:*"))
(allow network-outbound (remote ip "localhost:*"))"#,
        );
    }
    named(policy, writer);
}

fn named(policy: &Policy, writer: &mut Writer<'_>) {
    let keychain = if policy.process.keychain.is_some() { KEYCHAIN.as_slice() } else { &[] };
    for (kind, operations, filter) in [
        (ServiceKind::Mach, "mach-lookup", "global-name"),
        (ServiceKind::MachRegister, "mach-register mach-lookup", "global-name"),
        (ServiceKind::Shm, "ipc-posix-shm*", "ipc-posix-name"),
        (ServiceKind::ShmRead, "ipc-posix-shm-read*", "ipc-posix-name"),
    ] {
        let services = policy.process.services.iter().filter(|service| service.kind == kind);
        let mut names: Vec<_> = services.map(|service| service.name.as_str()).collect();
        if kind == ServiceKind::Mach {
            names.extend(keychain);
        }
        let spell = |name: &str| match name.strip_suffix('*') {
            Some(prefix) => writer.filter(&format!("{filter}-prefix"), prefix.as_bytes(), None),
            None => writer.filter(filter, name.as_bytes(), None),
        };
        let filters: Vec<_> = names.into_iter().map(spell).collect();
        writer.rule("allow", operations, &filters);
    }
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
