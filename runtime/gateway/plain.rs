//! Plain HTTP through the proxy.
//!
//! A connection carries one request. Whatever follows its body is thrown away, and both sides are
//! told `Connection: close`, so a second request can only come on a connection that is judged anew.

use std::io::{self, Write as _};
use std::net::{Shutdown, TcpStream};

use super::http::{self, Body, Plain};
use super::incoming::{Fault, HEAD_BYTES, Incoming};
use super::links::Link;
use super::proxy::{Dialect, turn_away};
use super::relay;
use super::route::{Purpose, Route, Router, Setback};

pub(super) fn forward(
    client: &TcpStream,
    mut incoming: Incoming<'_>,
    request: &Plain,
    link: &Link,
    router: &Router,
) -> io::Result<()> {
    let route = router.route(&request.destination, Purpose::Plain).and_then(|route| admit(request, route));
    let opened = route.and_then(|route| Ok((route.plain(&request.destination, link)?, route)));
    let (server, route) = match opened {
        Ok(opened) => opened,
        Err(setback) => return turn_away(client, Dialect::Http, &setback),
    };
    incoming.relax()?;
    let upstream = route.upstream_fields();
    (&*server).write_all(&request.head(upstream.as_deref()))?;
    let has_login = upstream.is_some_and(|fields| !fields.is_empty());
    // Both at once, since a server may answer before it has read the body.
    std::thread::scope(|scope| {
        relay::thread().spawn_scoped(scope, || respond(&server, client, has_login))?;
        let sent = send_body(&mut incoming, &server, request.body, link);
        link.set_owes(false);
        if sent.is_err() {
            // It must not wait for the rest of the body, and it may have gone already.
            let _ = server.shutdown(Shutdown::Write);
        }
        match std::iter::repeat_with(|| incoming.take(HEAD_BYTES as u64).err()).flatten().next() {
            Some(Fault::Ended) => server.shutdown(Shutdown::Write).and(relay::outlast(client, &server)),
            _ => {
                relay::reset(&server);
                Ok(())
            }
        }
    })
}

fn admit<'a>(request: &Plain, route: Route<'a>) -> Result<Route<'a>, Setback> {
    // A proxy answers these with the request itself, and so with the launcher's password.
    let is_echo = ["TRACE", "TRACK"].iter().any(|method| method.eq_ignore_ascii_case(&request.method));
    if request.is_ambiguous {
        Err(Setback::Request(Fault::Malformed("its `Host` field names another host than its URL")))
    } else if is_echo && route.upstream_fields().is_some() {
        Err(Setback::Request(Fault::Unsupported("TRACE does not go through an upstream proxy")))
    } else {
        Ok(route)
    }
}

fn send_body(incoming: &mut Incoming<'_>, mut server: &TcpStream, body: Body, link: &Link) -> io::Result<()> {
    let pass = |incoming: &mut Incoming<'_>, mut left: u64, mut server: &TcpStream| {
        while left > 0 {
            let bytes = incoming.take(left)?;
            link.sending(|| server.write_all(bytes.as_slice()))?;
            left -= bytes.len() as u64;
        }
        Ok(())
    };
    match body {
        Body::None => Ok(()),
        Body::Length(length) => pass(incoming, length, server),
        Body::Chunked => loop {
            let size = incoming.parse(http::chunk_size)?;
            server.write_all(format!("{size:x}\r\n").as_bytes())?;
            if size == 0 {
                // Trailer fields are left out, since one could be a second `Host`.
                return server.write_all(b"\r\n");
            }
            pass(incoming, size, server)?;
            incoming.parse(http::chunk_end)?;
            server.write_all(b"\r\n")?;
        },
    }
}

fn respond(server: &TcpStream, mut client: &TcpStream, has_login: bool) -> io::Result<()> {
    let mut incoming = Incoming::new(server, None);
    let head = loop {
        match incoming.parse(http::response) {
            Ok(interim) if interim.status < 200 => client.write_all(&interim.head)?,
            // A proxy's error page may quote the request, and with it the launcher's password.
            Ok(error) if has_login && error.status >= 400 => {
                client.write_all(&error.without_body())?;
                return client.shutdown(Shutdown::Write);
            }
            Ok(response) => break response.head,
            Err(fault) => {
                let text = format!("the server's answer cannot be passed on: {}", fault.describe());
                client.write_all(&http::answer("502 Bad Gateway", &text))?;
                return client.shutdown(Shutdown::Write);
            }
        }
    };
    client.write_all(&[head, incoming.into_rest()?].concat())?;
    relay::pump(server, client, None);
    Ok(())
}
