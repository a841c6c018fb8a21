//! The HTTP/1.1 loop of one client's connection, plain or intercepted.
//!
//! Each request is judged anew. The connection to the server is kept for as long as requests go to the same origin.

use std::io;

use sbxc_compiler::network::{Destination, Scope};

use super::connections::Connection;
use super::exchange::{ClientState, Exchange};
use super::http::{self, Origin, ProxyRequest, Request};
use super::inspect::is_echo;
use super::reader::{MessageError, MessageReader, REQUEST_TIMEOUT};
use super::reply::{Protocol, linger, reply_with_error};
use super::route::{ProxyError, ProxyRoute, Router};
use super::stream::Stream;
use super::upstream::RequestKind;

/// A client that speaks HTTP, and what serving its requests takes.
pub(super) struct Session<'a> {
    pub client: &'a Stream,
    /// Where the client's connection leads, if it is not the proxy's own.
    pub tunnel: Option<&'a Origin>,
    pub connection: &'a Connection,
    pub router: &'a Router,
}

/// A connection to a server, or to an upstream proxy.
struct ServerConnection {
    origin: Origin,
    /// The scope that it was opened under. A request that is held to a narrower one may not reuse it.
    scope: Scope,
    server: Stream,
    upstream_fields: Option<String>,
    is_used: bool,
}

impl Session<'_> {
    /// Serves requests until the connection ends, or until the client asks for a tunnel.
    pub fn run(&self, reader: &mut MessageReader<'_>) -> io::Result<Option<Destination>> {
        let mut outbound = None;
        loop {
            let served = match reader.parse(|bytes| http::request(bytes, self.tunnel)) {
                Ok(ProxyRequest::Tunnel { destination, login }) => {
                    match self.router.check_login(&destination, login.as_deref()) {
                        Ok(()) => {
                            self.close(outbound);
                            return Ok(Some(destination));
                        }
                        Err(error) => Err(error),
                    }
                }
                Ok(ProxyRequest::Http(mut request)) => {
                    request.keeps_alive &= !request.could_hide_a_request(|| reader.peek().ok());
                    reader.set_timeout(None)?;
                    self.serve(request, reader, &mut outbound)
                }
                Err(error) => Err(error.into()),
            };
            match served {
                Ok(ClientState::KeepAlive) => {}
                Ok(ClientState::Close) => return linger(self.client).map(|()| None),
                Ok(ClientState::Abort) => return Ok(None),
                Err(error) => return reply_with_error(self.client, Protocol::Http, &error).map(|()| None),
            }
            // A client may keep its connection idle for any time, and may send a last request just before it exits.
            self.connection.set_unflushed(true);
            reader.peek()?;
            reader.set_timeout(Some(REQUEST_TIMEOUT))?;
        }
    }

    fn serve(
        &self,
        mut request: Request,
        reader: &mut MessageReader<'_>,
        kept: &mut Option<ServerConnection>,
    ) -> Result<ClientState, ProxyError> {
        if self.tunnel.is_none() {
            self.router.check_login(&request.origin.destination, request.login.as_deref())?;
        }
        let permit = self.router.inspect(&mut request)?;
        let is_reusable = |outbound: &mut ServerConnection| {
            outbound.origin == request.origin && outbound.scope <= permit.scope && outbound.server.is_idle()
        };
        let outbound = match kept.take_if(is_reusable) {
            Some(outbound) => outbound,
            None => {
                self.close(kept.take());
                self.open(&request.origin, permit.scope)?
            }
        };
        let outbound = kept.insert(outbound);
        // A proxy would answer with the launcher's password.
        if outbound.upstream_fields.is_some() && is_echo(&request.method) {
            return Err(MessageError::Unsupported("TRACE does not go through an upstream proxy").into());
        }
        let exchange = Exchange {
            client: self.client,
            connection: self.connection,
            router: self.router,
            server: &outbound.server,
            upstream_fields: outbound.upstream_fields.as_deref(),
            is_reused: std::mem::replace(&mut outbound.is_used, true),
            request: &request,
            permit: &permit,
        };
        exchange.run(reader)
    }

    fn open(&self, origin: &Origin, scope: Scope) -> Result<ServerConnection, ProxyError> {
        let Origin { destination, is_secure } = origin;
        let kind = if *is_secure { RequestKind::Tunnel } else { RequestKind::Plain };
        let (server, upstream_fields) = match self.router.route(destination, scope, kind)? {
            ProxyRoute::DryRun => return Err(ProxyError::DryRun),
            route if *is_secure => {
                let (socket, _) = route.tunnel(destination, self.connection)?;
                let secured = self.router.roots.connect(socket, &destination.host);
                (secured.map_err(|error| self.router.handshake_failed(destination, error))?, None)
            }
            route => (route.plain(destination, self.connection)?.into(), route.upstream_fields()),
        };
        Ok(ServerConnection { origin: origin.clone(), scope, server, upstream_fields, is_used: false })
    }

    fn close(&self, outbound: Option<ServerConnection>) {
        if let Some(outbound) = outbound {
            self.connection.remove_socket(&outbound.server.socket);
        }
    }
}
