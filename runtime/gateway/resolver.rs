//! From names to addresses.

use std::io;
use std::net::{IpAddr, ToSocketAddrs as _};

/// What the machine knows of addresses. Tests put their own in its place.
pub(super) trait DnsResolver: Send + Sync {
    /// A name that ends in a dot is not tried under the machine's search domains.
    fn resolve(&self, name: &str) -> io::Result<Vec<IpAddr>>;
    fn own_addresses(&self) -> io::Result<Vec<IpAddr>>;
}

pub(super) struct SystemResolver;

impl DnsResolver for SystemResolver {
    fn resolve(&self, name: &str) -> io::Result<Vec<IpAddr>> {
        // The C library does not find a name with a dot at its end in this file.
        let listed = name.strip_suffix('.').and_then(|name| Some(listed(&std::fs::read("/etc/hosts").ok()?, name)));
        if let Some(addresses) = listed.filter(|addresses| !addresses.is_empty()) {
            return Ok(addresses);
        }
        Ok((name, 0).to_socket_addrs()?.map(|address| address.ip()).collect())
    }

    fn own_addresses(&self) -> io::Result<Vec<IpAddr>> {
        let ip = |address: nix::sys::socket::SockaddrStorage| {
            let four = address.as_sockaddr_in().map(|four| four.ip().into());
            four.or_else(|| address.as_sockaddr_in6().map(|six| six.ip().into()))
        };
        Ok(nix::ifaddrs::getifaddrs()?.filter_map(|interface| ip(interface.address?)).collect())
    }
}

fn listed(hosts: &[u8], name: &str) -> Vec<IpAddr> {
    let entry = |line: &str| {
        let mut words = line.split('#').next()?.split_whitespace();
        let address = words.next()?;
        if words.any(|word| word.eq_ignore_ascii_case(name)) { address.parse().ok() } else { None }
    };
    String::from_utf8_lossy(hosts).lines().filter_map(entry).collect()
}
