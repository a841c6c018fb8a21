//! A request for an `https://` URL that comes without CONNECT, as axios sends it. The proxy speaks TLS for the client.
//!
//! As in [`plain`](super::plain), a connection carries one request.

use std::io::{self, Read as _, Write as _};
use std::net::{Shutdown, TcpStream};
use std::sync::{Arc, LazyLock, Mutex, PoisonError};

use rustls::pki_types::pem::PemObject as _;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, ClientConnection, RootCertStore};

use super::connections::{Connection, reset};
use super::dial::CONNECT_TIMEOUT;
use super::http::Plain;
use super::plain::{check_request, exchange};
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
    client: &TcpStream,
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
    let (session, server) = match opened {
        Ok(opened) => opened,
        Err(error) => return reply_with_error(client, Protocol::Http, &error),
    };
    reader.clear_deadline()?;
    let stream = Duplex { session: session.into(), socket: &server };
    (&stream).write_all(&request.head(None))?;
    exchange(client, reader, request.body, connection, &server, &stream, || stream.respond(client))
}

/// A session that one thread writes while another reads. Neither holds the lock while it waits for the socket.
struct Duplex<'a> {
    session: Mutex<ClientConnection>,
    socket: &'a TcpStream,
}

impl io::Write for &Duplex<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let (mut session, mut records) = (self.session.lock().unwrap_or_else(PoisonError::into_inner), Vec::new());
        let taken = session.writer().write(bytes)?;
        while session.wants_write() {
            session.write_tls(&mut records)?;
        }
        drop(session);
        { self.socket }.write_all(&records).map(|()| taken)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Duplex<'_> {
    fn respond(&self, client: &TcpStream) -> io::Result<()> {
        self.pass_answer(client).and_then(|()| client.shutdown(Shutdown::Write)).inspect_err(|_| reset(client))
    }

    /// Many servers close without TLS's own notice. The client has the answer's length to go by.
    fn pass_answer(&self, mut client: &TcpStream) -> io::Result<()> {
        let (mut buffer, mut length) = (vec![0; 16 << 10], 0);
        loop {
            let (mut records, mut plain) = (buffer.get(..length).unwrap_or_default(), Vec::new());
            let mut session = self.session.lock().unwrap_or_else(PoisonError::into_inner);
            let is_closed = loop {
                let state = session.process_new_packets().map_err(io::Error::other)?;
                session.reader().take(state.plaintext_bytes_to_read() as u64).read_to_end(&mut plain)?;
                if records.is_empty() || state.peer_has_closed() {
                    break state.peer_has_closed();
                }
                session.read_tls(&mut records)?;
            };
            drop(session);
            client.write_all(&plain)?;
            length =
                if is_closed { 0 } else { rustix::io::retry_on_intr(|| rustix::io::read(self.socket, &mut *buffer))? };
            if length == 0 {
                return Ok(());
            }
        }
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
