//! One HTTP request and its response, each relayed as it arrives.
//!
//! The response has a thread of its own, since a server may answer before it has read the body.

use std::io;
use std::net::Shutdown;
use std::time::Duration;

use super::connections::{Connection, reset};
use super::http::body::Framing;
use super::http::{self, Request, Response};
use super::inspect::Permit;
use super::reader::{MessageError, MessageReader};
use super::relay::InboundThread;
use super::route::{ProxyError, Router};
use super::secrets::Scrubber;
use super::stream::Stream;
use super::websocket;
use crate::event::InterceptionCause;

/// How many interim (1xx) responses may come before the final one.
const MAX_INTERIM_RESPONSES: usize = 1000;

/// What becomes of the client's connection.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum ClientState {
    KeepAlive,
    /// It has been closed for sending.
    Close,
    /// It is dropped at once, so that the client cannot mistake a partial response for a complete one.
    Abort,
}

pub(super) struct Exchange<'a> {
    pub client: &'a Stream,
    pub connection: &'a Connection,
    pub router: &'a Router,
    pub server: &'a Stream,
    pub upstream_fields: Option<&'a str>,
    /// Whether the server has answered an earlier request on this connection.
    pub is_reused: bool,
    pub request: &'a Request,
    pub permit: &'a Permit,
}

/// Why a body was not passed on in full.
enum BodyError {
    Read(MessageError),
    Write,
}

impl From<MessageError> for BodyError {
    fn from(error: MessageError) -> Self {
        Self::Read(error)
    }
}

impl From<io::Error> for BodyError {
    fn from(_: io::Error) -> Self {
        Self::Write
    }
}

/// The head of the response that follows the interim ones.
struct FinalResponse {
    response: Response,
    /// Whether the client has been told to go on with its body, if it was waiting for that.
    has_continued: bool,
}

impl Exchange<'_> {
    /// On an error, the client has had no answer.
    pub fn run(&self, client: &mut MessageReader<'_>) -> Result<ClientState, ProxyError> {
        let (connection, mut server) = (self.connection, MessageReader::new(self.server, None));
        // If the server has gone, reading its answer will say so.
        let _ = connection.sending(|| self.server.send(&[&self.request.head(self.upstream_fields)]));
        let answer = self.request.is_websocket.then(|| self.await_head(&mut server, client));
        let answer = match answer {
            Some(Ok(FinalResponse { response, .. })) if response.starts_websocket() => {
                return self.relay_websocket(response, client, server);
            }
            other => other,
        };
        std::thread::scope(|scope| {
            let inbound = InboundThread::spawn(scope, move || {
                let answer = answer.unwrap_or_else(|| self.read_head(&mut server));
                let state = answer.and_then(|answer| self.relay_response(answer, &mut server));
                if matches!(state, Err(_) | Ok(ClientState::Abort)) {
                    // This wakes the other thread, whichever of the two it waits for.
                    reset(&self.server.socket);
                    let _ = (self.client.socket.shutdown(Shutdown::Read), self.server.socket.shutdown(Shutdown::Both));
                }
                state
            });
            let inbound = inbound.map_err(|error| self.bad_response(error))?;
            let sent = self.send_body(client);
            connection.set_unflushed(false);
            match sent {
                Ok(()) => self.await_response(&inbound, client),
                Err(BodyError::Read(error @ (MessageError::Malformed(_) | MessageError::TooLarge))) => {
                    let _ = self.server.socket.shutdown(Shutdown::Both);
                    self.await_response(&inbound, client).map(|_| ClientState::Abort).map_err(|_| error.into())
                }
                Err(_) => {
                    // It must not wait for the rest of the body, and it may have gone already.
                    let _ = self.server.socket.shutdown(Shutdown::Write);
                    let state = self.await_response(&inbound, client)?;
                    Ok(if state == ClientState::KeepAlive { self.finish() } else { state })
                }
            }
        })
    }

    fn send_body(&self, client: &mut MessageReader<'_>) -> Result<(), BodyError> {
        let (body, connection) = (self.request.body, self.connection);
        let send = |parts: &[&[u8]]| connection.sending(|| self.server.send(parts)).map_err(BodyError::from);
        body.read(client, |piece| body.write(piece, send))?;
        send(&[body.end()])
    }

    /// A WebSocket's client sends nothing until it has the answer.
    fn await_head(
        &self,
        server: &mut MessageReader<'_>,
        client: &mut MessageReader<'_>,
    ) -> Result<FinalResponse, ProxyError> {
        std::thread::scope(|scope| {
            let inbound =
                InboundThread::spawn(scope, || self.read_head(server)).map_err(|error| self.bad_response(error))?;
            self.await_response(&inbound, client)
        })
    }

    /// Waits for the thread that reads the response. Meanwhile it relays a client's half-close, and notices a client
    /// that is gone.
    fn await_response<T: Send>(
        &self,
        inbound: &InboundThread<Result<T, ProxyError>>,
        client: &mut MessageReader<'_>,
    ) -> Result<T, ProxyError> {
        let is_connected = || {
            let peeked = client.set_timeout(Some(Duration::ZERO)).map(|()| client.peek());
            match (peeked, client.set_timeout(None)) {
                (Ok(Err(MessageError::Ended)), Ok(())) => drop(self.server.socket.shutdown(Shutdown::Write)),
                (Ok(Ok(_) | Err(MessageError::TimedOut)), Ok(())) => {}
                _ => return false,
            }
            matches!(self.client.socket.take_error(), Ok(None))
        };
        inbound.wait_while(is_connected).unwrap_or_else(|| {
            reset(&self.server.socket);
            Err(ProxyError::PeerLeft)
        })
    }

    fn scrubber(&self) -> Scrubber<'_> {
        self.router.secrets.scrubber(&self.request.origin.destination, &self.permit.encoded)
    }

    fn bad_response(&self, cause: impl ToString) -> ProxyError {
        ProxyError::BadResponse(cause.to_string())
    }

    fn send_head(&self, mut response: Response, body: Framing, keeps_alive: bool) -> io::Result<()> {
        response.fields.retain(|field| !(self.permit.drops_cookies && field.is("set-cookie")));
        let mut head = response.head(body, keeps_alive);
        self.scrubber().scrub(&mut head);
        self.client.send(&[&head])
    }

    /// Relays interim responses until the final one arrives.
    fn read_head(&self, server: &mut MessageReader<'_>) -> Result<FinalResponse, ProxyError> {
        if self.is_reused && server.peek().is_err() {
            return Err(ProxyError::PeerLeft);
        }
        let mut has_continued = !self.request.expects_continue();
        for _ in 0..MAX_INTERIM_RESPONSES {
            let response = server.parse(http::response).map_err(|error| self.bad_response(error))?;
            if !response.is_interim() {
                return Ok(FinalResponse { response, has_continued });
            }
            has_continued |= response.status == 100;
            self.send_head(response, Framing::None, true).map_err(|error| self.bad_response(error))?;
        }
        Err(self.bad_response("it never gets past its interim answers"))
    }

    /// A compressed response cannot be searched for a secret, so a host that is sent one may not give it.
    fn check_scrubbable(&self, response: &Response) -> Result<(), ProxyError> {
        let (router, destination) = (self.router, &self.request.origin.destination);
        if response.is_encoded() && router.secrets.first_for(destination).is_some() {
            return Err(self.bad_response(router.interception_failed(destination, InterceptionCause::Compressed)));
        }
        Ok(())
    }

    fn relay_response(&self, answer: FinalResponse, server: &mut MessageReader<'_>) -> Result<ClientState, ProxyError> {
        let FinalResponse { mut response, has_continued } = answer;
        if response.status == 101 {
            return Err(self.bad_response("it switches to a protocol that was not asked for"));
        }
        // A proxy's error page may quote the request, and with it the launcher's password.
        if response.status >= 400 && self.upstream_fields.is_some_and(|login| !login.is_empty()) {
            response.fields.retain(|field| !field.folded_name().starts_with("content-"));
            return Ok(self
                .send_head(response, Framing::Length(0), false)
                .map_or(ClientState::Abort, |()| self.finish()));
        }
        let body = response.framing(&self.request.method).map_err(|error| self.bad_response(error))?;
        if !matches!(body, Framing::None | Framing::Length(0)) {
            self.check_scrubbable(&response)?;
        }
        // Without the interim answer, there is no telling whether the client will send its body.
        let keeps_alive =
            self.request.keeps_alive && response.keeps_alive() && body != Framing::UntilClose && has_continued;
        let passed = self
            .send_head(response, body, keeps_alive)
            .map_err(Into::into)
            .and_then(|()| self.relay_body(body, server));
        Ok(match passed {
            Ok(()) if keeps_alive && server.is_drained() => ClientState::KeepAlive,
            // The server closed without TLS's `close_notify`. The client sees the same, and judges it.
            Ok(()) if body == Framing::UntilClose && self.server.was_truncated() => {
                self.client.socket.shutdown(Shutdown::Write).map_or(ClientState::Abort, |()| ClientState::Close)
            }
            Ok(()) => self.finish(),
            Err(_) => {
                reset(&self.client.socket);
                ClientState::Abort
            }
        })
    }

    fn relay_body(&self, body: Framing, server: &mut MessageReader<'_>) -> Result<(), BodyError> {
        let send = |parts: &[&[u8]]| self.client.send(parts).map_err(BodyError::from);
        let mut scrubber = self.scrubber();
        body.read(server, |piece| body.write(scrubber.push(piece), send))?;
        body.write(scrubber.finish(), send)?;
        send(&[body.end()])
    }

    fn finish(&self) -> ClientState {
        self.client.finish().map_or(ClientState::Abort, |()| ClientState::Close)
    }

    fn relay_websocket(
        &self,
        response: Response,
        client: &mut MessageReader<'_>,
        mut server: MessageReader<'_>,
    ) -> Result<ClientState, ProxyError> {
        self.check_scrubbable(&response)?;
        self.send_head(response, Framing::None, true).map_err(|error| self.bad_response(error))?;
        let (to_client, connection) = (self.client, self.connection);
        let relayed = std::thread::scope(|scope| {
            let inbound = InboundThread::spawn(scope, move || {
                if websocket::relay(&mut server, to_client, self.scrubber()).and_then(|()| to_client.finish()).is_err()
                {
                    reset(&to_client.socket);
                }
            })?;
            let sent = Framing::UntilClose.read(client, |piece| connection.sending(|| self.server.send(&[piece])));
            connection.set_unflushed(false);
            if sent.and_then(|()| self.server.finish()).is_err() {
                reset(&self.server.socket);
            }
            inbound.wait(&to_client.socket, &self.server.socket);
            io::Result::Ok(())
        });
        // Both connections are over, however that came about.
        drop(relayed);
        Ok(ClientState::Abort)
    }
}
