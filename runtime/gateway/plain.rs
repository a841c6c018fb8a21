//! Plain HTTP through the proxy.
//!
//! A connection carries one request. Whatever follows its body is thrown away, and both sides are
//! told `Connection: close`, so a second request can only come on a connection that is judged anew.

use std::io::{self, Write as _};
use std::net::{Shutdown, TcpStream};

use super::connections::{Connection, reset};
use super::http::{self, Body, Plain};
use super::reader::{HEAD_BYTES, MessageError, MessageReader};
use super::relay;
use super::reply::{Protocol, reply_with_error};
use super::route::{ProxyError, ProxyRoute, Router};
use super::upstream::RequestKind;

pub(super) fn forward(
    client: &TcpStream,
    mut reader: MessageReader<'_>,
    request: &Plain,
    connection: &Connection,
    router: &Router,
) -> io::Result<()> {
    let route = router.route(&request.destination, RequestKind::Plain).and_then(|route| check_request(request, route));
    let opened = route.and_then(|route| Ok((route.plain(&request.destination, connection)?, route)));
    let (server, route) = match opened {
        Ok(opened) => opened,
        Err(error) => return reply_with_error(client, Protocol::Http, &error),
    };
    reader.clear_deadline()?;
    let upstream = route.upstream_fields();
    (&*server).write_all(&request.head(upstream.as_deref()))?;
    let has_login = upstream.is_some_and(|fields| !fields.is_empty());
    exchange(client, reader, request.body, connection, &server, &*server, || respond(&server, client, has_login))
}

/// Sends the body through `writer`, which leads to `server`, while `respond` passes the answer back: a server may
/// answer before it has read the body.
pub(super) fn exchange(
    client: &TcpStream,
    mut reader: MessageReader<'_>,
    body: Body,
    connection: &Connection,
    server: &TcpStream,
    writer: impl io::Write,
    respond: impl FnOnce() -> io::Result<()> + Send,
) -> io::Result<()> {
    std::thread::scope(|scope| {
        // A client that cannot be written to is gone, and has no use for the error.
        let inward = relay::Inward::spawn(scope, || drop(respond()))?;
        let sent = send_body(&mut reader, writer, body, connection);
        connection.set_unflushed(false);
        if sent.is_err() {
            // It must not wait for the rest of the body, and it may have gone already.
            let _ = server.shutdown(Shutdown::Write);
        }
        match std::iter::repeat_with(|| reader.take(HEAD_BYTES as u64).err()).flatten().next() {
            Some(MessageError::Ended) => server.shutdown(Shutdown::Write).and(inward.wait(client, server)),
            _ => {
                reset(server);
                Ok(())
            }
        }
    })
}

pub(super) fn check_request<'a>(request: &Plain, route: ProxyRoute<'a>) -> Result<ProxyRoute<'a>, ProxyError> {
    // A proxy answers these with the request itself, and so with the launcher's password.
    let is_echo = ["TRACE", "TRACK"].iter().any(|method| method.eq_ignore_ascii_case(&request.method));
    if request.is_ambiguous {
        Err(ProxyError::Request(MessageError::Malformed("its `Host` field names another host than its URL")))
    } else if is_echo && route.upstream_fields().is_some() {
        Err(ProxyError::Request(MessageError::Unsupported("TRACE does not go through an upstream proxy")))
    } else {
        Ok(route)
    }
}

fn send_body<W: io::Write>(
    reader: &mut MessageReader<'_>,
    mut server: W,
    body: Body,
    connection: &Connection,
) -> io::Result<()> {
    let pass = |reader: &mut MessageReader<'_>, mut left: u64, server: &mut W| {
        while left > 0 {
            let bytes = reader.take(left)?;
            connection.sending(|| server.write_all(bytes.as_slice()))?;
            left -= bytes.len() as u64;
        }
        Ok(())
    };
    match body {
        Body::None => Ok(()),
        Body::Length(length) => pass(reader, length, &mut server),
        Body::Chunked => loop {
            let size = reader.parse(http::chunk_size)?;
            server.write_all(format!("{size:x}\r\n").as_bytes())?;
            if size == 0 {
                // Trailer fields are left out, since one could be a second `Host`.
                return server.write_all(b"\r\n");
            }
            pass(reader, size, &mut server)?;
            reader.parse(http::chunk_end)?;
            server.write_all(b"\r\n")?;
        },
    }
}

fn respond(server: &TcpStream, mut client: &TcpStream, has_login: bool) -> io::Result<()> {
    let mut reader = MessageReader::new(server, None);
    let head = loop {
        match reader.parse(http::response) {
            Ok(interim) if interim.status < 200 => client.write_all(&interim.head)?,
            // A proxy's error page may quote the request, and with it the launcher's password.
            Ok(error) if has_login && error.status >= 400 => {
                client.write_all(&error.without_body())?;
                return client.shutdown(Shutdown::Write);
            }
            Ok(response) => break response.head,
            Err(error) => {
                let text = format!("the server's answer cannot be passed on: {error}");
                client.write_all(&http::answer("502 Bad Gateway", &text))?;
                return client.shutdown(Shutdown::Write);
            }
        }
    };
    client.write_all(&[head, reader.into_rest()?].concat())?;
    relay::pump(server, client, None);
    Ok(())
}
