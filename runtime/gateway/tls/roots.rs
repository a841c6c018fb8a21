//! The authorities that vouch for servers: those that the command's own programs would trust.

use std::io;
use std::net::TcpStream;
use std::sync::{Arc, OnceLock};

use rustls::pki_types::pem::PemObject as _;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, ClientConnection, RootCertStore};
use sbxc_compiler::network::Hostname;

use crate::gateway::dial::CONNECT_TIMEOUT;
use crate::gateway::stream::Stream;

/// Each names a file of authorities. The first adds to the system's, and the others replace them.
pub(crate) const ROOT_VARIABLES: [&str; 12] = [
    "NODE_EXTRA_CA_CERTS",
    "SSL_CERT_FILE",
    "NIX_SSL_CERT_FILE",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "REQUESTS_CA_BUNDLE",
    "PIP_CERT",
    "CARGO_HTTP_CAINFO",
    "npm_config_cafile",
    "AWS_CA_BUNDLE",
    "DENO_CERT",
    "BUNDLE_SSL_CA_CERT",
];

/// They are read for the first connection, so that a launch does not wait for them.
#[derive(Default)]
pub(crate) struct Roots {
    /// In PEM: those that the command is given, besides the launcher's own.
    pub given: Arc<Vec<u8>>,
    config: OnceLock<Result<Arc<ClientConfig>, rustls::Error>>,
}

impl Roots {
    /// An authority that cannot be read vouches for no server.
    fn load(&self) -> Result<Arc<ClientConfig>, rustls::Error> {
        let files: std::collections::BTreeSet<_> = ROOT_VARIABLES.into_iter().filter_map(std::env::var_os).collect();
        let files = files.into_iter().filter(|file| std::path::Path::new(file).is_file());
        let named = files.filter_map(|file| CertificateDer::pem_file_iter(file).ok()).flatten();
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        roots.add_parsable_certificates(named.chain(CertificateDer::pem_slice_iter(&self.given)).flatten());
        let builder = ClientConfig::builder_with_provider(super::provider()).with_safe_default_protocol_versions()?;
        Ok(builder.with_root_certificates(roots).with_no_client_auth().into())
    }

    pub(in crate::gateway) fn connect(&self, server: Arc<TcpStream>, host: &Hostname) -> io::Result<Stream> {
        let config = self.config.get_or_init(|| self.load()).clone().map_err(io::Error::other)?;
        let name = ServerName::try_from(host.bare()).map_err(io::Error::other)?;
        let session = ClientConnection::new(config, name).map_err(io::Error::other)?;
        Stream::secure(server, session.into(), Vec::new(), CONNECT_TIMEOUT)
    }
}
