//! Hosts, ports and addresses, each with exactly one spelling.
//!
//! A profile and a request go through the same parser, so no spelling can mean one thing to the
//! rules and another to the resolver. What has two readings is refused.

mod address;
mod error;
mod path_pattern;
mod pattern;
mod request;
mod request_path;

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

pub use address::Scope;
pub use error::{HostnameError, RequestError, RequestPathError};
pub(crate) use path_pattern::Progress;
pub use path_pattern::{Case, PathPattern};
pub use pattern::{HostSet, Pattern};
pub use request::{HttpRequest, Methods, RequestSet, is_method, path_start};
pub use request_path::RequestPath;

/// What a grant or a question means when it names no port.
pub const USUAL_PORT: u16 = 443;

const NAME_BYTES: usize = 253;
const LABEL_BYTES: usize = 63;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Hostname {
    /// `localhost`, `127.0.0.1` or `::1`: the launcher's own loopback.
    Local,
    /// In lower case, without a trailing dot.
    Name(String),
    /// Never IPv4-mapped.
    Address(IpAddr),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Destination {
    pub host: Hostname,
    pub port: u16,
}

impl Hostname {
    /// A name, a dotted quad, or an IPv6 address with or without brackets.
    pub fn parse(text: &str) -> Result<Self, HostnameError> {
        let bracketed = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
        if bracketed.is_some() || text.contains(':') {
            let address = bracketed.unwrap_or(text).parse::<Ipv6Addr>();
            return address.map(|address| IpAddr::V6(address).into()).map_err(|_| HostnameError::NotIpv6);
        }
        let name = text.strip_suffix('.').unwrap_or(text).to_ascii_lowercase();
        if let Ok(address) = name.parse::<Ipv4Addr>() {
            return Ok(IpAddr::V4(address).into());
        }
        check_name(&name)?;
        Ok(if name == "localhost" { Self::Local } else { Self::Name(name) })
    }

    /// Without the brackets of an IPv6 address.
    pub fn bare(&self) -> String {
        match self {
            Self::Local => "localhost".into(),
            Self::Name(name) => name.clone(),
            Self::Address(address) => address.to_string(),
        }
    }
}

fn check_name(name: &str) -> Result<(), HostnameError> {
    let last = name.rsplit('.').next().unwrap_or_default();
    // Resolvers read `0x7f.1`, `0177.0.0.1` and `2130706433` as addresses.
    let numeric = match last.strip_prefix("0x") {
        Some(digits) => digits.bytes().all(|byte| byte.is_ascii_hexdigit()),
        None => last.bytes().all(|byte| byte.is_ascii_digit()),
    };
    Err(if name.is_empty() {
        HostnameError::Empty
    } else if !name.is_ascii() {
        HostnameError::NotAscii
    } else if !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte)) {
        HostnameError::BadCharacter
    } else if name.len() > NAME_BYTES || name.split('.').any(|label| !(1..=LABEL_BYTES).contains(&label.len())) {
        HostnameError::BadLength
    } else if name.starts_with('-') {
        HostnameError::LeadingDash
    } else if numeric {
        HostnameError::NotIpv4
    } else {
        return Ok(());
    })
}

/// Splits `host`, `host:port` or `[address]:port`.
fn split_port(text: &str) -> Result<(&str, Option<u16>), HostnameError> {
    if text.ends_with(']') {
        return Ok((text, None));
    }
    let Some((host, port)) = text.rsplit_once(':') else { return Ok((text, None)) };
    if host.contains(':') && !host.ends_with(']') {
        return Err(HostnameError::NoBrackets);
    }
    let number = port.parse().ok().filter(|number| *number != 0 && !port.starts_with('+'));
    number.map(|number| (host, Some(number))).ok_or(HostnameError::BadPort)
}

impl Destination {
    /// The authority of a request. Without a `default`, it must have a port.
    pub fn parse(text: &str, default: Option<u16>) -> Result<Self, HostnameError> {
        if text.contains('@') {
            return Err(HostnameError::UserName);
        }
        let (host, port) = split_port(text)?;
        Ok(Self { host: Hostname::parse(host)?, port: port.or(default).ok_or(HostnameError::NoPort)? })
    }
}

impl From<IpAddr> for Hostname {
    fn from(address: IpAddr) -> Self {
        match address.to_canonical() {
            IpAddr::V4(Ipv4Addr::LOCALHOST) | IpAddr::V6(Ipv6Addr::LOCALHOST) => Self::Local,
            address => Self::Address(address),
        }
    }
}

impl fmt::Display for Hostname {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Address(IpAddr::V6(address)) => write!(f, "[{address}]"),
            _ => f.write_str(&self.bare()),
        }
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn read(text: &str) -> Result<String, HostnameError> {
        Destination::parse(text, Some(443)).map(|destination| destination.to_string())
    }

    #[test]
    fn each_spelling_of_a_host_reads_the_same() {
        for (text, meaning) in [
            ("API.Example.COM.", "api.example.com:443"),
            ("example.com:0080", "example.com:80"),
            ("LocalHost.:1", "localhost:1"),
            ("127.0.0.1:1", "localhost:1"),
            ("[::1]:1", "localhost:1"),
            ("[::ffff:7f00:1]:1", "localhost:1"),
            ("[::FFFF:10.0.0.1]", "10.0.0.1:443"),
            ("10.0.0.1.", "10.0.0.1:443"),
            ("[2001:DB8:0::1]:8", "[2001:db8::1]:8"),
        ] {
            assert_eq!(read(text).as_deref(), Ok(meaning), "{text}");
        }
    }

    #[test]
    fn what_has_two_readings_is_refused() {
        let long = "a".repeat(64);
        for text in [
            "",
            ":80",
            "2130706433",
            "0x7f000001",
            "0X7F.1",
            "127.1",
            "0177.0.0.1",
            "127.0.0.01",
            "1.2.3.4.5",
            "0x",
            "a.com..",
            ".a.com",
            "a..com",
            "user@a.com",
            "a.com:443@b.com",
            "a.com\\@b.com",
            "a.com/b",
            "a.com#b",
            "a.com\0.b.com",
            "a.com%2e",
            "a.com ",
            "bücher.example",
            "a.com:",
            "a.com:0",
            "a.com:65536",
            "a.com:+80",
            "a.com:80:80",
            "::1",
            "[::1",
            "[fe80::1%eth0]",
            "[a.com]",
            "[1.2.3.4]",
            "[::1]x:80",
            "*",
            "-a",
            &long,
        ] {
            assert!(read(text).is_err(), "{text:?} reads as {:?}", read(text));
        }
    }

    proptest! {
        #![proptest_config(crate::seeded(20_000))]

        #[test]
        fn what_is_accepted_reads_back_as_itself(text in "[\\[\\]:.@xXaF019%*é-]{0,12}") {
            if let Ok(destination) = Destination::parse(&text, Some(1)) {
                prop_assert_eq!(Destination::parse(&destination.to_string(), None), Ok(destination));
            }
            if let Ok(pattern) = Pattern::parse(&text) {
                prop_assert_eq!(Pattern::parse(&pattern.to_string()), Ok(pattern));
            }
        }
    }
}
