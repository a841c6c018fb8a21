//! Which hosts and ports a client may ask for. Addresses are IPv4.

use std::net::Ipv4Addr;

use super::syntax::Source;

pub fn allows(source: &Source, host: &str, port: u16) -> bool {
    let host = canonical(host);
    let items = |verb| source.with_verb(verb).flat_map(|statement| &statement.items).map(|item| split(item));
    // With no port, a grant means 443 and a cap means every port.
    let granted = items("connect").any(|(hosts, listed)| {
        // `*` leads to public addresses only.
        let is_private = host.parse().is_ok_and(|address: Ipv4Addr| address.is_private() || address.is_link_local());
        covers(&hosts, &host) && listed.unwrap_or(443) == port && !(hosts == "*" && is_private)
    });
    let denied = items("deny connect").any(|(hosts, listed)| covers(&hosts, &host) && listed.unwrap_or(port) == port);
    (granted || source.with_verb("connect any").next().is_some()) && !denied
}

fn split(item: &str) -> (String, Option<u16>) {
    match item.split_once(':') {
        Some((hosts, port)) => (canonical(hosts), Some(port.parse().unwrap())),
        None => (canonical(item), None),
    }
}

/// "Letter case and a trailing dot do not matter."
fn canonical(host: &str) -> String {
    if host == "127.0.0.1" { "localhost".into() } else { host.trim_end_matches('.').to_lowercase() }
}

fn covers(hosts: &str, host: &str) -> bool {
    match hosts.strip_prefix('*') {
        Some("") => host != "localhost",
        Some(suffix) => host.ends_with(suffix),
        None => hosts == host,
    }
}
