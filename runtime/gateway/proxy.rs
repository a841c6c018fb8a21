//! One connection to the proxy. Its first byte tells SOCKS5 from HTTP.

use std::io::{self, Write as _};
use std::net::{Shutdown, TcpStream};
use std::time::Duration;

use sbxc_compiler::network::Destination;

use super::http::{self, Request};
use super::incoming::{Fault, HEAD_BYTES, Incoming};
use super::links::Link;
use super::route::{Purpose, Route, Router, Setback};
use super::socks::{self, Reply};
use super::{plain, relay};

/// How long a client has to say where it wants to go.
pub(super) const PATIENCE: Duration = Duration::from_secs(if cfg!(test) { 1 } else { 10 });

#[derive(Clone, Copy)]
pub(super) enum Dialect {
    Http,
    Socks,
}

pub(super) fn serve(mut client: &TcpStream, link: &Link, router: &Router) -> io::Result<()> {
    let mut incoming = Incoming::new(client, Some(PATIENCE));
    let (dialect, request) = match incoming.parse(|bytes| Ok(bytes.first().map(|first| (*first, 0)))) {
        Ok(socks::VERSION) => {
            if !incoming.parse(socks::greeting)? {
                return part(client, &[socks::VERSION, socks::NO_METHOD]);
            }
            client.write_all(&[socks::VERSION, socks::NO_LOGIN])?;
            (Dialect::Socks, incoming.parse(socks::request).map(Request::Tunnel))
        }
        first => (Dialect::Http, first.and_then(|_| incoming.parse(http::request))),
    };
    match request {
        Ok(Request::Tunnel(destination)) => tunnel(client, incoming, dialect, &destination, link, router),
        Ok(Request::Plain(request)) => plain::forward(client, incoming, &request, link, router),
        Err(fault) => turn_away(client, dialect, &Setback::Request(fault)),
    }
}

fn tunnel(
    mut client: &TcpStream,
    incoming: Incoming<'_>,
    dialect: Dialect,
    destination: &Destination,
    link: &Link,
    router: &Router,
) -> io::Result<()> {
    let granted = match dialect {
        Dialect::Http => b"HTTP/1.1 200 Connection established\r\n\r\n".to_vec(),
        Dialect::Socks => socks::reply(Reply::Granted),
    };
    let sent_early = incoming.into_rest()?;
    // A client that gives up on a slow host has left nothing that the run's end must wait for.
    link.set_owes(!sent_early.is_empty());
    let opened = match router.route(destination, Purpose::Tunnel) {
        Ok(Route::Nowhere) => return part(client, &granted),
        route => route.and_then(|route| route.tunnel(destination, link)),
    };
    let (server, heard_early) = match opened {
        Ok(opened) => opened,
        Err(setback) => return turn_away(client, dialect, &setback),
    };
    link.set_owes(true);
    (&*server).write_all(&sent_early)?;
    client.write_all(&[granted, heard_early].concat())?;
    relay::join(client, &server, link)
}

pub(super) fn turn_away(client: &TcpStream, dialect: Dialect, setback: &Setback) -> io::Result<()> {
    let (status, reply) = match setback {
        Setback::Denied(_) => ("403 Forbidden", Reply::NotAllowed),
        Setback::Unreachable(_) => ("502 Bad Gateway", Reply::Unreachable),
        Setback::Request(Fault::Malformed(_) | Fault::Ended | Fault::Reset) => ("400 Bad Request", Reply::Failed),
        Setback::Request(Fault::Stalled) => ("408 Request Timeout", Reply::Failed),
        Setback::Request(Fault::TooLarge) => ("431 Request Header Fields Too Large", Reply::Failed),
        Setback::Request(Fault::Unsupported(_)) => ("501 Not Implemented", Reply::Unsupported),
    };
    let answer = match (dialect, setback) {
        (Dialect::Socks, _) => socks::reply(reply),
        (Dialect::Http, Setback::Denied(text) | Setback::Unreachable(text)) => http::answer(status, text),
        (Dialect::Http, Setback::Request(fault)) => {
            http::answer(status, &format!("the proxy refuses this request: {}", fault.describe()))
        }
    };
    part(client, &answer)
}

/// Closing with unread bytes would send a reset, and the client might lose the last words.
fn part(mut client: &TcpStream, last_words: &[u8]) -> io::Result<()> {
    client.write_all(last_words)?;
    client.shutdown(Shutdown::Write)?;
    let mut rest = Incoming::new(client, Some(Duration::from_secs(1)));
    (0..256).try_for_each(|_| rest.take(HEAD_BYTES as u64).map(drop).map_err(io::Error::from))
}
