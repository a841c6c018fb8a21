//! The addresses of the sandbox's loopback that stand for names.

use std::net::{IpAddr, Ipv4Addr};

/// The names have the 65,536 addresses from here on.
pub(super) const FIRST_ADDRESS: Ipv4Addr = Ipv4Addr::new(127, 77, 0, 0);

/// Past this many, the port that was looked up longest ago is closed until it is looked up again.
pub(super) const MAX_PORTS: usize = 256;

/// Whether a sandbox's name server hands it out.
pub(crate) fn stands_for_a_name(address: IpAddr) -> bool {
    matches!(address.to_canonical(), IpAddr::V4(address) if address.to_bits() >> 16 == FIRST_ADDRESS.to_bits() >> 16)
}
