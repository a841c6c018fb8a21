//! Connections that do not go through the proxy, which reports its own.

use std::collections::HashSet;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use sbxc_compiler::backend::gateway::GatewayPlan;
use sbxc_compiler::ir::Network;
use sbxc_compiler::network::{Destination, HostSet, Hostname, Scope};

use super::record::{Finding, Resource};
use crate::gateway::stands_for_a_name;
use crate::launch::ObservedSandbox;

const DNS: u16 = 53;

pub(super) struct NetworkCheck<'a> {
    network: &'a Network,
    proxy: Option<u16>,
    /// Whether listed hosts can be reached without the proxy.
    has_mounts: bool,
    /// The ports on which the command has servers of its own.
    bound: HashSet<u16>,
}

impl<'a> NetworkCheck<'a> {
    pub fn new(sandbox: &'a ObservedSandbox) -> Self {
        Self {
            network: &sandbox.policy.network,
            proxy: sandbox.proxy,
            has_mounts: sandbox.has_mounts,
            bound: HashSet::new(),
        }
    }

    pub fn bound(&mut self, port: u16) {
        self.bound.insert(port);
    }

    pub fn refusal(&self, address: SocketAddr) -> Option<Finding> {
        let (network, ip, port) = (self.network, address.ip(), address.port());
        // Resolvers connect to port 0 to learn a route, and send nothing.
        if network.any.is_some() || port == 0 {
            return None;
        }
        let is_local = ip.is_loopback() || ip.is_unspecified();
        let destination = Destination { host: if is_local && port != DNS { Hostname::Local } else { ip.into() }, port };
        let verdict = network.verdict(&destination);
        let is_own = self.bound.contains(&port) || self.proxy == Some(port) || verdict.passes().is_some();
        let is_name_server = is_local && port == DNS && GatewayPlan::serves_names(network);
        let is_listed = if is_local {
            is_name_server || stands_for_a_name(ip)
        } else {
            verdict.passes().is_some() && network.proxied().any(|rule| rule.pattern.hosts == HostSet::One(ip.into()))
        };
        if self.has_mounts && is_listed {
            return None;
        }
        let has_proxy = self.proxy.is_some();
        let (why, source, is_closed) = match verdict.denied_by {
            _ if is_local && (is_own || (port != DNS && !host_listens(port))) => return None,
            Some(cap) => {
                (format!("`deny connect \"{}\"` ({}) covers it", cap.pattern, cap.place), Some(cap.place.clone()), true)
            }
            None if port == DNS && has_proxy => {
                ("it looks names up itself, but only the proxy that `HTTPS_PROXY` names leads out".into(), None, true)
            }
            None if port == DNS => {
                ("it looks a name up, and the profile has no network; name the host in a `connect`".into(), None, true)
            }
            None if is_local => {
                ("a server of the host's listens there, and no `connect` covers it".into(), None, false)
            }
            None if has_proxy => ("only the proxy that `HTTPS_PROXY` names leads out".into(), None, true),
            None => ("the profile has no network".into(), None, Scope::of(ip) == Scope::Forbidden),
        };
        Some(Finding { resource: Resource::Host(destination), program: None, why, source, is_closed })
    }
}

/// Whether the host's `localhost` has a TCP server on a port. It is looked up, never dialled.
fn host_listens(port: u16) -> bool {
    const LISTEN: &str = "0A";
    // The kernel prints an address as 32-bit words in the machine's own byte order.
    let spell = |ip: IpAddr| {
        let bytes = match ip {
            IpAddr::V4(ip) => ip.octets().to_vec(),
            IpAddr::V6(ip) => ip.octets().to_vec(),
        };
        let words: String =
            bytes.as_chunks().0.iter().map(|word| format!("{:08X}", u32::from_ne_bytes(*word))).collect();
        format!("{words}:{port:04X}")
    };
    let four = [Ipv4Addr::LOCALHOST, Ipv4Addr::UNSPECIFIED].map(|ip| spell(ip.into()));
    let six =
        [Ipv6Addr::LOCALHOST, Ipv6Addr::UNSPECIFIED, Ipv4Addr::LOCALHOST.to_ipv6_mapped()].map(|ip| spell(ip.into()));
    [("/proc/net/tcp", four.as_slice()), ("/proc/net/tcp6", &six)].into_iter().any(|(table, wanted)| {
        use std::io::BufRead as _;
        let Ok(file) = std::fs::File::open(table) else { return false };
        // The servers come first, and the rest of the table is slow to read.
        let rows = std::io::BufReader::new(file).lines().map_while(Result::ok).skip(1);
        let mut servers = rows.take_while(|row| row.split_whitespace().nth(3) == Some(LISTEN));
        servers.any(|row| wanted.iter().any(|address| row.split_whitespace().nth(1) == Some(address)))
    })
}
