//! SOCKS5 messages (RFC 1928), as far as CONNECT needs them.

use std::net::IpAddr;

use sbxc_compiler::network::{Destination, Host};

use super::incoming::{Fault, Parsed};

pub(super) const VERSION: u8 = 5;
pub(super) const NO_LOGIN: u8 = 0;
pub(super) const PASSWORD: u8 = 2;
pub(super) const NO_METHOD: u8 = 0xff;

const CONNECT: u8 = 1;
const FOUR: u8 = 1;
const NAME: u8 = 3;
const SIX: u8 = 4;
const NOT_SOCKS: Fault = Fault::Malformed("it is not SOCKS5");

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
        [VERSION, code, 0, FOUR, rest @ ..] => (code, FOUR, 4, rest),
        [VERSION, code, 0, SIX, rest @ ..] => (code, SIX, 16, rest),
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
        _ if command != CONNECT => return Err(Fault::Unsupported("only CONNECT is served")),
        _ if port == 0 => return Err(Fault::Malformed("a port is a number from 1 to 65535")),
        (FOUR, Ok(octets), _) => IpAddr::from(octets).into(),
        (SIX, _, Ok(octets)) => IpAddr::from(octets).into(),
        _ => Host::parse(&String::from_utf8_lossy(address)).map_err(Fault::Malformed)?,
    };
    Ok(Some((Destination { host, port }, length)))
}

pub(super) fn reply(code: Reply) -> Vec<u8> {
    vec![VERSION, code as u8, 0, FOUR, 0, 0, 0, 0, 0, 0]
}

/// The request for another proxy.
pub(super) fn connect(destination: &Destination) -> Vec<u8> {
    let address = match &destination.host {
        Host::Address(IpAddr::V4(address)) => [&[FOUR], address.octets().as_slice()].concat(),
        Host::Address(IpAddr::V6(address)) => [&[SIX], address.octets().as_slice()].concat(),
        // A name has at most 253 bytes.
        named => [&[NAME, named.bare().len() as u8], named.bare().as_bytes()].concat(),
    };
    [&[VERSION, CONNECT, 0], address.as_slice(), &destination.port.to_be_bytes()].concat()
}

/// The code in another proxy's reply.
pub(super) fn outcome(bytes: &[u8]) -> Parsed<u8> {
    Ok(frame(bytes)?.map(|((code, ..), length)| (code, length)))
}

/// The second byte of another proxy's answer to a greeting or a login.
pub(super) fn choice(bytes: &[u8]) -> Parsed<u8> {
    Ok(bytes.get(1).map(|choice| (*choice, 2)))
}
