//! A request for an `https://` URL that comes without CONNECT, as axios sends it. The proxy speaks TLS for the client.
//!
//! As in [`plain`](super::plain), a connection carries one request.

use std::io::{self, Write as _};
use std::net::{Shutdown, TcpStream};
use std::sync::{Arc, LazyLock};

use rustls::pki_types::pem::PemObject as _;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, ClientConnection, RootCertStore, Stream};

use super::connections::{Connection, reset};
use super::dial::CONNECT_TIMEOUT;
use super::http::Plain;
use super::plain::{check_request, send_body};
use super::reader::MessageReader;
use super::reply::{Protocol, reply_with_error};
use super::route::{ProxyError, Router};
use super::upstream::RequestKind;

/// It trusts what the launcher's own programs would. An authority that cannot be read vouches for no server.
static CONFIG: LazyLock<Result<Arc<ClientConfig>, rustls::Error>> = LazyLock::new(|| {
    let extra = std::env::var_os("NODE_EXTRA_CA_CERTS").and_then(|file| CertificateDer::pem_file_iter(file).ok());
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    roots.add_parsable_certificates(extra.into_iter().flatten().flatten());
    #[expect(deprecated, reason = "the other provider needs a far larger C build")]
    let builder = ClientConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
    Ok(builder.with_safe_default_protocol_versions()?.with_root_certificates(roots).with_no_client_auth().into())
});

pub(super) fn forward(
    mut client: &TcpStream,
    mut reader: MessageReader<'_>,
    request: &Plain,
    connection: &Connection,
    router: &Router,
) -> io::Result<()> {
    let destination = &request.destination;
    let route = router.route(destination, RequestKind::Tunnel).and_then(|route| check_request(request, route));
    let opened = route.and_then(|route| route.tunnel(destination, connection)).and_then(|(server, _)| {
        let unreachable =
            |error: io::Error| ProxyError::Unreachable { destination: destination.clone(), cause: error.into() };
        Ok((handshake(&server, destination.host.bare()).map_err(unreachable)?, server))
    });
    let (mut session, server) = match opened {
        Ok(opened) => opened,
        Err(error) => return reply_with_error(client, Protocol::Http, &error),
    };
    reader.clear_deadline()?;
    let mut socket = &*server;
    let mut stream = Stream::new(&mut session, &mut socket);
    stream.write_all(&request.head(None))?;
    // A server that refuses a body still has an answer.
    let sent = send_body(&mut reader, &mut stream, request.body, connection).and_then(|()| stream.flush());
    connection.set_unflushed(false);
    if sent.is_err() {
        server.shutdown(Shutdown::Write)?;
    }
    match io::copy(&mut stream, &mut client) {
        // Many servers close without TLS's own notice. The client has the answer's length to go by.
        Err(error) if error.kind() != io::ErrorKind::UnexpectedEof => {
            reset(client);
            Ok(())
        }
        _ => client.shutdown(Shutdown::Write),
    }
}

fn handshake(mut server: &TcpStream, host: String) -> io::Result<ClientConnection> {
    let (config, name) =
        (CONFIG.clone().map_err(io::Error::other)?, ServerName::try_from(host).map_err(io::Error::other)?);
    let mut session = ClientConnection::new(config, name).map_err(io::Error::other)?;
    server.set_read_timeout(Some(CONNECT_TIMEOUT))?;
    while session.is_handshaking() {
        session.complete_io(&mut server)?;
    }
    server.set_read_timeout(None)?;
    Ok(session)
}
