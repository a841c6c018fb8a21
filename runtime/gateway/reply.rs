//! The proxy's own last reply to a client, in the protocol that the client spoke.

use std::io::{self, Write as _};
use std::net::{Shutdown, TcpStream};
use std::time::Duration;

use super::http;
use super::reader::{HEAD_BYTES, MessageError, MessageReader};
use super::route::ProxyError;
use super::socks::{self, Reply};

#[derive(Clone, Copy)]
pub(super) enum Protocol {
    Http,
    Socks,
}

pub(super) fn reply_with_error(client: &TcpStream, protocol: Protocol, error: &ProxyError) -> io::Result<()> {
    let (status, reply) = match error {
        ProxyError::Denied(_) => ("403 Forbidden", Reply::NotAllowed),
        ProxyError::Unreachable { .. } => ("502 Bad Gateway", Reply::Unreachable),
        ProxyError::Request(
            MessageError::Malformed(_) | MessageError::Host(_) | MessageError::Ended | MessageError::Reset,
        ) => ("400 Bad Request", Reply::Failed),
        ProxyError::Request(MessageError::TimedOut) => ("408 Request Timeout", Reply::Failed),
        ProxyError::Request(MessageError::TooLarge) => ("431 Request Header Fields Too Large", Reply::Failed),
        ProxyError::Request(MessageError::Unsupported(_)) => ("501 Not Implemented", Reply::Unsupported),
    };
    let answer = match protocol {
        Protocol::Socks => socks::reply(reply),
        Protocol::Http => http::answer(status, &error.to_string()),
    };
    reply_and_close(client, &answer)
}

/// Closing with unread bytes would send a reset, and the client might lose the reply.
pub(super) fn reply_and_close(mut client: &TcpStream, reply: &[u8]) -> io::Result<()> {
    client.write_all(reply)?;
    client.shutdown(Shutdown::Write)?;
    let mut rest = MessageReader::new(client, Some(Duration::from_secs(1)));
    (0..256).try_for_each(|_| rest.take(HEAD_BYTES as u64).map(drop).map_err(io::Error::from))
}
