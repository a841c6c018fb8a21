//! The launcher's own proxy, as its `HTTPS_PROXY` and related variables name it.
//!
//! The password goes to that proxy and nowhere else: not into a message, and not into the sandbox.

use std::io::{self, Write as _};
use std::net::{IpAddr, TcpStream, ToSocketAddrs as _};
use std::sync::Arc;

use base64::Engine as _;
use sbxc_compiler::network::{Destination, Hostname};

use super::connections::Connection;
use super::dial::{self, on_host};
use super::reader::MessageReader;
use super::{http, socks};
use crate::event::{ProxyUrlError, Refusal};
use crate::host::cause;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum RequestKind {
    Tunnel,
    Plain,
}

#[derive(Default)]
pub(super) struct Upstreams {
    tunnels: Option<Upstream>,
    plain: Option<Upstream>,
    /// The items of `NO_PROXY`.
    bypass: Vec<String>,
}

pub(super) struct Upstream {
    variable: String,
    address: Destination,
    is_socks: bool,
    login: Option<[Vec<u8>; 2]>,
}

impl std::fmt::Debug for Upstream {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.variable)
    }
}

impl Upstreams {
    /// As with curl, lower case wins, and `ALL_PROXY` stands in for what is unset.
    pub fn read(variable: impl Fn(&str) -> Option<String>) -> Result<Self, Refusal> {
        let either_case = |name: &str| {
            let set = |name: String| variable(&name).filter(|it| !it.trim().is_empty()).map(|value| (name, value));
            set(name.into()).or_else(|| set(name.to_uppercase()))
        };
        let upstream = |name: &str| {
            let Some((name, url)) = either_case(name).or_else(|| either_case("all_proxy")) else { return Ok(None) };
            let refusal = |cause| Refusal::UpstreamProxy { variable: name.clone(), cause };
            Upstream::parse(&name, url.trim()).map(Some).map_err(refusal)
        };
        let bypass = either_case("no_proxy").map(|(_, list)| list.to_ascii_lowercase()).unwrap_or_default();
        let bypass = bypass.split([',', ' ']).filter(|item| !item.is_empty()).map(String::from).collect();
        Ok(Self { tunnels: upstream("https_proxy")?, plain: upstream("http_proxy")?, bypass })
    }

    /// A variable that names one.
    pub fn variable(&self) -> Option<&str> {
        let upstream = self.tunnels.as_ref().or(self.plain.as_ref())?;
        self.bypass.iter().all(|item| item != "*").then_some(&upstream.variable)
    }

    pub fn choose(&self, destination: &Destination, kind: RequestKind) -> Option<&Upstream> {
        let upstream = if kind == RequestKind::Plain { &self.plain } else { &self.tunnels };
        if self.bypass.iter().any(|item| bypasses(item, destination)) { None } else { upstream.as_ref() }
    }
}

/// An item is `*`, an address, a range, or a domain with all beneath it; a port narrows it.
fn bypasses(item: &str, destination: &Destination) -> bool {
    if let (Some((network, bits)), Hostname::Address(address)) = (item.split_once('/'), &destination.host) {
        let shared = match (network.parse(), address) {
            (Ok(IpAddr::V4(network)), IpAddr::V4(address)) => (network.to_bits() ^ address.to_bits()).leading_zeros(),
            (Ok(IpAddr::V6(network)), IpAddr::V6(address)) => (network.to_bits() ^ address.to_bits()).leading_zeros(),
            _ => return false,
        };
        return bits.parse().is_ok_and(|bits| shared >= bits);
    }
    let (bare, port) = (item.trim_start_matches(['*', '.']), destination.port);
    let listed = Hostname::parse(bare).map(|host| Destination { host, port }).or(Destination::parse(bare, None));
    let covers = |listed: Destination| match (&listed.host, &destination.host) {
        _ if listed.port != port => false,
        (Hostname::Name(domain), Hostname::Name(name)) => format!(".{name}").ends_with(&format!(".{domain}")),
        (listed, host) => listed == host,
    };
    item == "*" || listed.is_ok_and(covers)
}

impl Upstream {
    fn parse(variable: &str, url: &str) -> Result<Self, ProxyUrlError> {
        let (scheme, rest) = url.split_once("://").unwrap_or(("http", url));
        let is_socks = match scheme.to_ascii_lowercase().as_str() {
            "http" => false,
            "socks5" | "socks5h" | "socks" => true,
            _ => return Err(ProxyUrlError::Scheme),
        };
        let (login, rest) = rest.rsplit_once('@').map_or((None, rest), |(login, rest)| (Some(login), rest));
        let decode = |part| percent_encoding::percent_decode_str(part).collect::<Vec<u8>>();
        let login = login.map(|login| <[&str; 2]>::from(login.split_once(':').unwrap_or((login, ""))).map(decode));
        if is_socks && login.iter().flatten().any(|part| part.len() > 255) {
            return Err(ProxyUrlError::LongLogin);
        }
        let authority = rest.split('/').next().unwrap_or_default();
        let address = Destination::parse(authority, Some(if is_socks { 1080 } else { 80 }))?;
        Ok(Self { variable: variable.into(), address, is_socks, login })
    }

    /// The fields of a request to it, if it speaks HTTP.
    pub fn fields(&self) -> Option<String> {
        let token = |login: &[Vec<u8>; 2]| base64::engine::general_purpose::STANDARD.encode(login.join(&b':'));
        let field = self.login.as_ref().map(|login| format!("Proxy-Authorization: Basic {}\r\n", token(login)));
        (!self.is_socks).then(|| field.unwrap_or_default())
    }

    fn with_context(&self, error: io::Error) -> io::Error {
        io::Error::other(format!("the proxy that the launcher's `{}` names: {}", self.variable, cause(error)))
    }

    /// The launcher's environment is trusted, so the proxy may be at any address.
    pub fn connect(&self, connection: &Connection) -> io::Result<Arc<TcpStream>> {
        let addresses = match &self.address.host {
            Hostname::Local => Ok(dial::loopback(self.address.port).into()),
            host => (host.bare(), self.address.port).to_socket_addrs().map(Vec::from_iter),
        };
        let connected = addresses.and_then(|addresses| dial::first(&on_host, &addresses));
        connection.add_socket(connected.map_err(|error| self.with_context(error))?)
    }

    pub fn tunnel(&self, destination: &Destination, connection: &Connection) -> io::Result<(Arc<TcpStream>, Vec<u8>)> {
        let server = self.connect(connection)?;
        let stream = Arc::clone(&server).into();
        let mut reader = MessageReader::new(&stream, Some(dial::CONNECT_TIMEOUT));
        let agreed = match self.fields() {
            Some(fields) => ask_http(&server, &mut reader, destination, &fields),
            None => self.ask_socks(&server, &mut reader, destination),
        };
        agreed.map_err(|error| self.with_context(error))?;
        let rest = reader.into_rest()?;
        Ok((server, rest))
    }

    fn ask_socks(&self, mut server: &TcpStream, reader: &mut MessageReader<'_>, to: &Destination) -> io::Result<()> {
        server.write_all(match self.login {
            Some(_) => &[socks::VERSION, 2, socks::NO_LOGIN, socks::PASSWORD],
            None => &[socks::VERSION, 1, socks::NO_LOGIN],
        })?;
        let is_admitted = match (reader.parse(socks::choice)?, &self.login) {
            (socks::PASSWORD, Some([name, password])) => {
                server.write_all(&[&[1, name.len() as u8], &**name, &[password.len() as u8], password].concat())?;
                reader.parse(socks::choice)? == 0
            }
            (method, _) => method == socks::NO_LOGIN,
        };
        if !is_admitted {
            return Err(io::Error::other("it refused the login"));
        }
        server.write_all(&socks::connect(to))?;
        match reader.parse(socks::reply_code)? {
            0 => Ok(()),
            code => Err(io::Error::other(format!("it answered with SOCKS code {code}"))),
        }
    }
}

fn ask_http(mut server: &TcpStream, reader: &mut MessageReader<'_>, to: &Destination, fields: &str) -> io::Result<()> {
    server.write_all(http::connect(to, fields).as_bytes())?;
    match reader.parse(http::response)?.status {
        200..300 => Ok(()),
        status => Err(io::Error::other(format!("it answered {status}"))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_proxy_covers_domains_addresses_and_ranges() {
        let bypassed = |item, to| bypasses(item, &Destination::parse(to, Some(443)).unwrap());
        for (item, to) in [
            ("*", "a.test"),
            ("a.test", "a.test"),
            (".a.test", "b.a.test"),
            ("*.a.test", "b.a.test"),
            ("a.test:8", "a.test:8"),
            ("10.0.0.0/8", "10.9.0.1"),
            ("fd00::/8", "[fd12::1]"),
            ("fd12::1", "[fd12::1]"),
        ] {
            assert!(bypassed(item, to), "{item} {to}");
        }
        for (item, to) in [("a.test", "ba.test"), ("a.test:8", "a.test"), ("10.0.0.0/8", "11.0.0.1"), (".", "a.test")] {
            assert!(!bypassed(item, to), "{item} {to}");
        }
    }
}
