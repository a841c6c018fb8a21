//! Which addresses a rule may lead to.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

/// How near to the launcher an address lies, from furthest to nearest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scope {
    Public,
    /// Only a host that is listed leads there, never `*`.
    Private,
    /// Loopback, link-local, multicast, or a cloud's metadata service. No name leads there.
    Forbidden,
}

const FORBIDDEN_V4: [([u8; 4], u32); 8] = [
    ([0, 0, 0, 0], 8),
    ([127, 0, 0, 0], 8),
    ([169, 254, 0, 0], 16),
    ([224, 0, 0, 0], 4),
    ([255, 255, 255, 255], 32),
    // The metadata services of Alibaba, Azure and Oracle.
    ([100, 100, 100, 200], 32),
    ([168, 63, 129, 16], 32),
    ([192, 0, 0, 192], 32),
];
const PRIVATE_V4: [([u8; 4], u32); 11] = [
    ([10, 0, 0, 0], 8),
    ([100, 64, 0, 0], 10),
    ([172, 16, 0, 0], 12),
    ([192, 0, 0, 0], 24),
    ([192, 0, 2, 0], 24),
    ([192, 88, 99, 0], 24),
    ([192, 168, 0, 0], 16),
    ([198, 18, 0, 0], 15),
    ([198, 51, 100, 0], 24),
    ([203, 0, 113, 0], 24),
    ([240, 0, 0, 0], 4),
];

impl Scope {
    pub fn of(address: IpAddr) -> Self {
        match Self::carried(address) {
            IpAddr::V4(address) => of_v4(address),
            IpAddr::V6(address) => of_v6(address),
        }
    }

    /// The IPv4 address that a translator or a tunnel would deliver to, else the address itself.
    pub fn carried(address: IpAddr) -> IpAddr {
        let IpAddr::V6(six) = address else { return address };
        match six.segments() {
            // Mapped, compatible, translated, NAT64, and 6to4.
            [0, 0, 0, 0, 0, 0 | 0xffff, high, low]
            | [0, 0, 0, 0, 0xffff, 0, high, low]
            | [0x64, 0xff9b, 0, 0, 0, 0, high, low]
            | [0x2002, high, low, ..] => Ipv4Addr::from(u32::from(high) << 16 | u32::from(low)).into(),
            _ => address,
        }
    }
}

fn of_v4(address: Ipv4Addr) -> Scope {
    let within =
        |(network, bits): &([u8; 4], u32)| (address.to_bits() ^ u32::from_be_bytes(*network)) >> (32 - bits) == 0;
    if FORBIDDEN_V4.iter().any(within) {
        Scope::Forbidden
    } else if PRIVATE_V4.iter().any(within) {
        Scope::Private
    } else {
        Scope::Public
    }
}

fn of_v6(address: Ipv6Addr) -> Scope {
    match address.segments() {
        [0xfe80..=0xfebf | 0xff00..=0xffff, ..] => Scope::Forbidden,
        // The metadata services of AWS, Google, Oracle and Akamai.
        [0xfd00, 0xec2, ..] | [0xfd20, 0xce, 0, 0, 0, 0, 0, 0x254] | [0xfd00, .., 0xa9fe, 0xa9fe] => Scope::Forbidden,
        [0xfd00, 0xa9fe, 0xa9fe, ..] => Scope::Forbidden,
        // A site's own NAT64 prefix may carry any IPv4 address.
        [0x64, 0xff9b, 1, .., high, low] => of_v4((u32::from(high) << 16 | u32::from(low)).into()).max(Scope::Private),
        // Teredo and other special purposes, and documentation.
        [0x2001, 0..0x200 | 0xdb8, ..] | [0x3fff, 0..0x1000, ..] => Scope::Private,
        [0x2000..0x4000, ..] => Scope::Public,
        _ => Scope::Private,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_has_the_scope_of_where_it_leads() {
        let forbidden = "127.0.0.2 0.0.0.0 169.254.169.254 100.100.100.200 168.63.129.16 224.0.0.1 :: ::1 fe80::1 \
            ff02::1 fd00:ec2::254 ::ffff:169.254.169.254 ::127.0.0.1 64:ff9b::a9fe:a9fe 64:ff9b:1::7f00:1 2002:7f00:1::";
        let private = "10.1.2.3 172.31.255.255 192.168.0.1 100.64.0.1 198.19.0.1 fd12::1 fec0::1 2001:db8::1 \
            2001::1 64:ff9b::a00:1 2002:c0a8:1::1";
        let public = "9.255.255.255 11.0.0.0 172.32.0.0 100.128.0.0 169.255.0.0 2400::1 2001:200::1 64:ff9b::b00:1";
        for (scope, list) in [(Scope::Forbidden, forbidden), (Scope::Private, private), (Scope::Public, public)] {
            for address in list.split_whitespace() {
                assert_eq!(Scope::of(address.parse().unwrap()), scope, "{address}");
            }
        }
    }
}
