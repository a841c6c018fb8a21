//! A connection to a host that has a secret or a rule on requests. The proxy answers in the server's place, and
//! passes on nothing but HTTP.

use std::io;
use std::net::TcpStream;
use std::sync::Arc;

use sbxc_compiler::network::{Destination, Hostname};

use super::connections::{Connection, reset};
use super::http::{self, Origin};
use super::reader::{MessageError, MessageReader, REQUEST_TIMEOUT};
use super::reply::{Protocol, reply_with_error};
use super::route::{ProxyError, Router};
use super::session::Session;
use super::stream::Stream;
use crate::event::{self, InterceptionCause, InterceptionFailure};

/// The first byte of a TLS handshake.
const HANDSHAKE: u8 = 22;

/// `early` has been read from the client already.
pub(super) fn serve(
    socket: &Arc<TcpStream>,
    early: Vec<u8>,
    destination: &Destination,
    connection: &Connection,
    router: &Router,
) -> io::Result<()> {
    let fail = |cause| {
        router.interception_failed(destination, cause);
        reset(socket);
        Ok(())
    };
    let plain = Stream::from(Arc::clone(socket));
    let mut reader = MessageReader::resume(&plain, early, Some(REQUEST_TIMEOUT));
    let is_secure = match reader.peek() {
        // In some protocols the server speaks first.
        Err(MessageError::TimedOut) => return fail(InterceptionCause::NotHttp),
        first => first? == HANDSHAKE,
    };
    let secured = match router.authority.as_ref().filter(|_| destination.host != Hostname::Local) {
        _ if !is_secure => None,
        None => return fail(InterceptionCause::LocalTls),
        Some(authority) => {
            let early = std::mem::replace(&mut reader, MessageReader::new(&plain, None)).into_rest()?;
            match authority.accept(Arc::clone(socket), early, &destination.host) {
                Ok(secured) => Some(secured),
                // A reset could overtake the alert.
                Err(error) => {
                    return Err(io::Error::other(router.interception_failed(destination, handshake_cause(error))));
                }
            }
        }
    };
    let (client, mut reader) = secured.as_ref().map_or((&plain, reader), |it| (it, MessageReader::new(it, None)));
    // A client may open a connection long before it has a request.
    reader.peek()?;
    reader.set_timeout(Some(REQUEST_TIMEOUT))?;
    let origin = Origin { destination: destination.clone(), is_secure };
    let is_http = |bytes: &[u8]| Ok(http::is_request(bytes).map(|is_request| (is_request, 0)));
    let cause = match client.server_name().filter(|name| Hostname::parse(name).as_ref() != Ok(&destination.host)) {
        Some(name) => InterceptionCause::OtherName(name),
        None if reader.parse(is_http) == Ok(false) => InterceptionCause::NotHttp,
        None => return Session { client, tunnel: Some(&origin), connection, router }.run(&mut reader).map(drop),
    };
    reply_with_error(client, Protocol::Http, &ProxyError::Denied(router.interception_failed(destination, cause)))
}

fn handshake_cause(error: io::Error) -> InterceptionCause {
    match error.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(rustls::Error::NoApplicationProtocol) => InterceptionCause::NotHttp,
        // OpenSSL sends its alert in the clear, where the keys have already changed.
        Some(rustls::Error::AlertReceived(_) | rustls::Error::DecryptError) => InterceptionCause::Distrusted,
        None if error.kind() != io::ErrorKind::TimedOut => InterceptionCause::Distrusted,
        Some(_) | None => InterceptionCause::ClientHandshake(error.into()),
    }
}

impl Router {
    /// Sends the warning, and gives its text for the reply to the client.
    pub(super) fn interception_failed(&self, destination: &Destination, cause: InterceptionCause) -> String {
        let Some(rule) = self.rules_for(destination).interceptor(destination).cloned() else {
            return cause.to_string();
        };
        let failure = InterceptionFailure { destination: destination.clone(), rule, cause };
        let words = event::message(&failure);
        self.reporter.interception_failed(failure);
        words
    }

    /// The client cannot see the server's certificate for itself, and few show the body of an error.
    pub(super) fn handshake_failed(&self, destination: &Destination, error: io::Error) -> ProxyError {
        self.interception_failed(destination, InterceptionCause::ServerHandshake(error.to_string()));
        ProxyError::Unreachable { destination: destination.clone(), cause: error.into() }
    }
}
