//! One connection to the proxy. Its first byte tells SOCKS5 from HTTP.

use std::io::{self, Write as _};
use std::net::TcpStream;
use std::time::Duration;

use sbxc_compiler::network::Destination;

use super::connections::Connection;
use super::http::{self, ProxyRequest};
use super::reader::MessageReader;
use super::reply::{Protocol, reply_and_close, reply_with_error};
use super::route::{ProxyError, ProxyRoute, Router};
use super::socks::{self, Reply};
use super::upstream::RequestKind;
use super::{plain, relay, tls};

/// How long a client has to say where it wants to go.
pub(super) const REQUEST_TIMEOUT: Duration = Duration::from_secs(if cfg!(test) { 1 } else { 10 });

pub(super) fn serve(mut client: &TcpStream, connection: &Connection, router: &Router) -> io::Result<()> {
    let mut reader = MessageReader::new(client, Some(REQUEST_TIMEOUT));
    let (protocol, request) = match reader.parse(|bytes| Ok(bytes.first().map(|first| (*first, 0)))) {
        Ok(socks::VERSION) => {
            if !reader.parse(socks::greeting)? {
                return reply_and_close(client, &[socks::VERSION, socks::NO_METHOD]);
            }
            client.write_all(&[socks::VERSION, socks::NO_LOGIN])?;
            (Protocol::Socks, reader.parse(socks::request).map(ProxyRequest::Tunnel))
        }
        first => (Protocol::Http, first.and_then(|_| reader.parse(http::request))),
    };
    match request {
        Ok(ProxyRequest::Tunnel(destination)) => tunnel(client, reader, protocol, &destination, connection, router),
        Ok(ProxyRequest::Plain(request)) if request.is_secure => {
            tls::forward(client, reader, &request, connection, router)
        }
        Ok(ProxyRequest::Plain(request)) => plain::forward(client, reader, &request, connection, router),
        Err(error) => reply_with_error(client, protocol, &ProxyError::Request(error)),
    }
}

fn tunnel(
    mut client: &TcpStream,
    reader: MessageReader<'_>,
    protocol: Protocol,
    destination: &Destination,
    connection: &Connection,
    router: &Router,
) -> io::Result<()> {
    let granted = match protocol {
        Protocol::Http => b"HTTP/1.1 200 Connection established\r\n\r\n".to_vec(),
        Protocol::Socks => socks::reply(Reply::Granted),
    };
    let sent_early = reader.into_rest()?;
    // A client that gives up on a slow host has left nothing that the run's end must wait for.
    connection.set_unflushed(!sent_early.is_empty());
    let opened = match router.route(destination, RequestKind::Tunnel) {
        Ok(ProxyRoute::DryRun) => return reply_and_close(client, &granted),
        route => route.and_then(|route| route.tunnel(destination, connection)),
    };
    let (server, received_early) = match opened {
        Ok(opened) => opened,
        Err(error) => return reply_with_error(client, protocol, &error),
    };
    connection.set_unflushed(true);
    (&*server).write_all(&sent_early)?;
    client.write_all(&[granted, received_early].concat())?;
    relay::join(client, &server, connection)
}
