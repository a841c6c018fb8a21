//! One connection to the proxy, or to a port that stands for a listed host.

use std::io::{self, Write as _};
use std::net::TcpStream;
use std::sync::Arc;

use sbxc_compiler::network::Destination;

use super::connections::{Connection, reset};
use super::reader::{MessageReader, REQUEST_TIMEOUT};
use super::reply::{Protocol, reply_and_close, reply_with_error};
use super::route::{ProxyError, ProxyRoute, Router};
use super::session::Session;
use super::socks::{self, Reply};
use super::stream::Stream;
use super::upstream::RequestKind;
use super::{intercept, relay};

/// What stands at the other end of a tunnel.
enum Peer {
    /// With what has come from it already.
    Server(Arc<TcpStream>, Vec<u8>),
    Interceptor,
}

/// Its first byte tells SOCKS5 from HTTP.
pub(super) fn serve(socket: &Arc<TcpStream>, connection: &Connection, router: &Router) -> io::Result<()> {
    let client = &Stream::from(Arc::clone(socket));
    let mut reader = MessageReader::new(client, Some(REQUEST_TIMEOUT));
    let (protocol, destination) = match reader.peek() {
        Ok(socks::VERSION) => {
            if !reader.parse(socks::greeting)? {
                return reply_and_close(client, &[socks::VERSION, socks::NO_METHOD]);
            }
            client.send(&[&[socks::VERSION, socks::NO_LOGIN]])?;
            let destination = reader.parse(socks::request).map_err(ProxyError::Request);
            (Protocol::Socks, destination.and_then(|it| router.check_login(&it, None).map(|()| it)))
        }
        Ok(_) => match (Session { client, tunnel: None, connection, router }).run(&mut reader)? {
            Some(destination) => (Protocol::Http, Ok(destination)),
            None => return Ok(()),
        },
        Err(error) => (Protocol::Http, Err(error.into())),
    };
    let granted = match protocol {
        Protocol::Http => b"HTTP/1.1 200 Connection established\r\n\r\n".to_vec(),
        Protocol::Socks => socks::reply(Reply::Granted),
    };
    let sent_early = reader.into_rest()?;
    // A client that gives up on a slow host has left nothing that the run's end must wait for.
    connection.set_unflushed(!sent_early.is_empty());
    match destination.and_then(|destination| Ok((open(&destination, connection, router)?, destination))) {
        Ok((peer, destination)) => {
            connection.set_unflushed(true);
            client.send(&[&granted])?;
            peer.join(socket, sent_early, &destination, connection, router)
        }
        Err(ProxyError::DryRun) => reply_and_close(client, &granted),
        Err(error) => reply_with_error(client, protocol, &error),
    }
}

/// The client believes that it has reached `destination` itself.
pub(super) fn serve_direct(
    client: &Arc<TcpStream>,
    destination: &Destination,
    connection: &Connection,
    router: &Router,
) -> io::Result<()> {
    let peer = open(destination, connection, router).inspect_err(|error| {
        reset(client);
        if let ProxyError::Unreachable { destination, cause } = error {
            router.reporter.unreachable(destination, cause);
        }
    });
    peer.map_err(io::Error::other)?.join(client, Vec::new(), destination, connection, router)
}

fn open(destination: &Destination, connection: &Connection, router: &Router) -> Result<Peer, ProxyError> {
    let scope = router.admit(destination)?;
    // Which addresses it may reach depends on the request, so nothing is dialled yet.
    if router.rules_for(destination).interceptor(destination).is_some() {
        return Ok(Peer::Interceptor);
    }
    match router.route(destination, scope, RequestKind::Tunnel)? {
        ProxyRoute::DryRun => Err(ProxyError::DryRun),
        route => route.tunnel(destination, connection).map(|(server, early)| Peer::Server(server, early)),
    }
}

impl Peer {
    fn join(
        self,
        client: &Arc<TcpStream>,
        sent_early: Vec<u8>,
        destination: &Destination,
        connection: &Connection,
        router: &Router,
    ) -> io::Result<()> {
        let Self::Server(server, received_early) = self else {
            return intercept::serve(client, sent_early, destination, connection, router);
        };
        (&*server).write_all(&sent_early)?;
        (&**client).write_all(&received_early)?;
        relay::join(client, &server, connection)
    }
}
