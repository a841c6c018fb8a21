//! SOCKS5 messages (RFC 1928), as far as CONNECT needs them.

use std::net::IpAddr;

use sbxc_compiler::network::{Destination, Hostname};

use super::reader::{MessageError, Parsed};

pub(super) const VERSION: u8 = 5;
pub(super) const NO_LOGIN: u8 = 0;
pub(super) const PASSWORD: u8 = 2;
pub(super) const NO_METHOD: u8 = 0xff;

const CONNECT: u8 = 1;
const IPV4: u8 = 1;
const NAME: u8 = 3;
const IPV6: u8 = 4;
const NOT_SOCKS: MessageError = MessageError::Malformed("it is not SOCKS5");

#[derive(Clone, Copy)]
pub(super) enum Reply {
    Granted = 0,
    Failed = 1,
    NotAllowed = 2,
    Unreachable = 4,
    Unsupported = 7,
}

/// Whether the client can do without logging in.
pub(super) fn greeting(bytes: &[u8]) -> Parsed<bool> {
    match bytes {
        [VERSION, count, rest @ ..] => {
            Ok(rest.get(..usize::from(*count)).map(|methods| (methods.contains(&NO_LOGIN), 2 + methods.len())))
        }
        [] | [VERSION] => Ok(None),
        _ => Err(NOT_SOCKS),
    }
}

/// A request and a reply have one shape: a code, the kind of address, the address and the port.
fn frame(bytes: &[u8]) -> Parsed<(u8, u8, &[u8], u16)> {
    let (code, kind, length, rest) = match bytes {
        [VERSION, code, 0, IPV4, rest @ ..] => (code, IPV4, 4, rest),
        [VERSION, code, 0, IPV6, rest @ ..] => (code, IPV6, 16, rest),
        [VERSION, code, 0, NAME, length, rest @ ..] => (code, NAME, *length, rest),
        [] | [VERSION] | [VERSION, _] | [VERSION, _, 0] | [VERSION, _, 0, NAME] => return Ok(None),
        _ => return Err(NOT_SOCKS),
    };
    let Some((address, [high, low, after @ ..])) = rest.split_at_checked(length.into()) else { return Ok(None) };
    Ok(Some(((*code, kind, address, u16::from_be_bytes([*high, *low])), bytes.len() - after.len())))
}

pub(super) fn request(bytes: &[u8]) -> Parsed<Destination> {
    let Some(((command, kind, address, port), length)) = frame(bytes)? else { return Ok(None) };
    let host = match (kind, <[u8; 4]>::try_from(address), <[u8; 16]>::try_from(address)) {
        _ if command != CONNECT => return Err(MessageError::Unsupported("only CONNECT is served")),
        _ if port == 0 => return Err(MessageError::Malformed("a port is a number from 1 to 65535")),
        (IPV4, Ok(octets), _) => IpAddr::from(octets).into(),
        (IPV6, _, Ok(octets)) => IpAddr::from(octets).into(),
        _ => Hostname::parse(&String::from_utf8_lossy(address)).map_err(MessageError::Host)?,
    };
    Ok(Some((Destination { host, port }, length)))
}

pub(super) fn reply(code: Reply) -> Vec<u8> {
    vec![VERSION, code as u8, 0, IPV4, 0, 0, 0, 0, 0, 0]
}

/// The request for another proxy.
pub(super) fn connect(destination: &Destination) -> Vec<u8> {
    let address = match &destination.host {
        Hostname::Address(IpAddr::V4(address)) => [&[IPV4], address.octets().as_slice()].concat(),
        Hostname::Address(IpAddr::V6(address)) => [&[IPV6], address.octets().as_slice()].concat(),
        // A name has at most 253 bytes.
        named => [&[NAME, named.bare().len() as u8], named.bare().as_bytes()].concat(),
    };
    [&[VERSION, CONNECT, 0], address.as_slice(), &destination.port.to_be_bytes()].concat()
}

/// The code in another proxy's reply.
pub(super) fn reply_code(bytes: &[u8]) -> Parsed<u8> {
    Ok(frame(bytes)?.map(|((code, ..), length)| (code, length)))
}

/// The second byte of another proxy's answer to a greeting or a login.
pub(super) fn choice(bytes: &[u8]) -> Parsed<u8> {
    Ok(bytes.get(1).map(|choice| (*choice, 2)))
}
