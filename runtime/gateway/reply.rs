//! The proxy's own last reply to a client, in the protocol that the client spoke.

use std::io;
use std::time::Duration;

use super::http;
use super::reader::{HEAD_BYTES, MessageError, MessageReader};
use super::route::ProxyError;
use super::socks::{self, Reply};
use super::stream::Stream;

#[derive(Clone, Copy)]
pub(super) enum Protocol {
    Http,
    Socks,
}

pub(super) fn reply_with_error(client: &Stream, protocol: Protocol, error: &ProxyError) -> io::Result<()> {
    let (status, reply) = match error {
        ProxyError::Denied(_) => ("403 Forbidden", Reply::NotAllowed),
        // The client knows what to do when a kept connection closes under a request.
        ProxyError::PeerLeft => return Ok(()),
        ProxyError::DryRun => ("200 OK", Reply::Granted),
        ProxyError::NoLogin => {
            ("407 Proxy Authentication Required\r\nProxy-Authenticate: Basic realm=\"sbxc\"", Reply::NotAllowed)
        }
        ProxyError::Unreachable { .. } | ProxyError::BadResponse(_) => ("502 Bad Gateway", Reply::Unreachable),
        ProxyError::Request(
            MessageError::Malformed(_) | MessageError::Host(_) | MessageError::Ended | MessageError::Reset,
        ) => ("400 Bad Request", Reply::Failed),
        ProxyError::Request(MessageError::TimedOut) => ("408 Request Timeout", Reply::Failed),
        ProxyError::Request(MessageError::TooLarge) => ("431 Request Header Fields Too Large", Reply::Failed),
        ProxyError::Request(MessageError::Unsupported(_)) => ("501 Not Implemented", Reply::Unsupported),
    };
    let answer = match protocol {
        Protocol::Socks => socks::reply(reply),
        Protocol::Http => http::own_response(status, &error.to_string()),
    };
    reply_and_close(client, &answer)
}

pub(super) fn reply_and_close(client: &Stream, reply: &[u8]) -> io::Result<()> {
    client.send(&[reply])?;
    client.finish()?;
    linger(client)
}

/// Closing with unread bytes would send a reset, and the client might lose the reply.
pub(super) fn linger(client: &Stream) -> io::Result<()> {
    let mut rest = MessageReader::new(client, Some(Duration::from_secs(1)));
    rest.take_exactly(256 * HEAD_BYTES as u64, |_| Ok(()))
}
