//! The certificate authority of one run. Its key is only ever in the launcher's memory, and its certificate is
//! constrained to the hosts that are intercepted.

use std::collections::HashMap;
use std::io;
use std::net::TcpStream;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, CidrSubnet, DistinguishedName, DnType,
    ExtendedKeyUsagePurpose, GeneralSubtree, IsCa, KeyPair, KeyUsagePurpose, NameConstraints,
};
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::{ServerConfig, ServerConnection};
use sbxc_compiler::network::{HostSet, Hostname};
use sbxc_compiler::text::hex;

use crate::gateway::reader::REQUEST_TIMEOUT;
use crate::gateway::stream::Stream;
use crate::sys::lock;

const DAY: Duration = Duration::from_secs(24 * 60 * 60);
/// Apple's systems refuse a server's certificate that lasts much longer.
const LIFETIME_DAYS: u32 = 365;
const CACHED_HOSTS: usize = 256;

pub(crate) struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    configs: Mutex<HashMap<Hostname, Arc<ServerConfig>>>,
}

/// The default curve takes many times as long, which each launch would pay.
fn new_key() -> io::Result<KeyPair> {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).map_err(io::Error::other)
}

fn parameters(mut params: CertificateParams, part: DnType, name: &str) -> io::Result<CertificateParams> {
    let now = rcgen::date_time_ymd(1970, 1, 1) + SystemTime::UNIX_EPOCH.elapsed().map_err(io::Error::other)?;
    (params.not_before, params.not_after) = (now - DAY, now + DAY * LIFETIME_DAYS);
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(part, name);
    // Python 3.13 refuses a certificate without it.
    params.use_authority_key_identifier_extension = true;
    Ok(params)
}

/// A kind of name for which nothing is permitted is unconstrained, so each kind gets an entry.
fn constraints(hosts: &[HostSet]) -> Option<NameConstraints> {
    let (mut names, mut addresses) = (Vec::new(), Vec::new());
    for hosts in hosts {
        match hosts {
            HostSet::All => return None,
            HostSet::One(Hostname::Address(address)) => {
                addresses.push(CidrSubnet::from_addr_prefix(*address, if address.is_ipv4() { 32 } else { 128 }));
            }
            HostSet::One(host) => names.push(host.bare()),
            HostSet::Beneath(domain) => names.push(domain.clone()),
        }
    }
    names.extend(names.is_empty().then(|| "invalid".into()));
    let every_address = [CidrSubnet::from_v4_prefix([0; 4], 0), CidrSubnet::from_v6_prefix([0; 16], 0)];
    let excluded_subtrees =
        if addresses.is_empty() { every_address.map(GeneralSubtree::IpAddress).into() } else { vec![] };
    let names = names.into_iter().map(GeneralSubtree::DnsName);
    let permitted_subtrees = names.chain(addresses.into_iter().map(GeneralSubtree::IpAddress)).collect();
    Some(NameConstraints { permitted_subtrees, excluded_subtrees })
}

impl Authority {
    pub fn new(hosts: &[HostSet]) -> io::Result<Self> {
        let key = new_key()?;
        // A sandbox inside another trusts two of these.
        let name = format!("sbxc run {}", hex(key.public_key_raw().get(1..9).unwrap_or_default()));
        let mut params = parameters(CertificateParams::default(), DnType::CommonName, &name)?;
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        params.name_constraints = constraints(hosts);
        let issuer = CertifiedIssuer::self_signed(params, key).map_err(io::Error::other)?;
        Ok(Self { issuer, configs: Mutex::default() })
    }

    /// In DER.
    pub fn certificate(&self) -> &[u8] {
        self.issuer.der()
    }

    fn issue(&self, host: &Hostname) -> io::Result<Arc<ServerConfig>> {
        let params = CertificateParams::new([host.bare()]).map_err(io::Error::other)?;
        let mut params = parameters(params, DnType::OrganizationName, "sbxc")?;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        let key = new_key()?;
        let chain = vec![params.signed_by(&key, &self.issuer).map_err(io::Error::other)?.into()];
        let mut config = ServerConfig::builder_with_provider(super::provider())
            .with_safe_default_protocol_versions()
            .and_then(|builder| {
                builder
                    .with_no_client_auth()
                    .with_single_cert(chain, PrivatePkcs8KeyDer::from(key.serialize_der()).into())
            })
            .map_err(io::Error::other)?;
        config.alpn_protocols = vec![b"http/1.1".into(), b"http/1.0".into()];
        Ok(config.into())
    }

    /// Answers a client's handshake as `host`, whichever name the client asks for.
    pub(in crate::gateway) fn accept(
        &self,
        client: Arc<TcpStream>,
        early: Vec<u8>,
        host: &Hostname,
    ) -> io::Result<Stream> {
        let mut configs = lock(&self.configs);
        let config = configs.get(host).cloned().map_or_else(|| self.issue(host), Ok)?;
        if configs.len() >= CACHED_HOSTS {
            configs.clear();
        }
        configs.insert(host.clone(), Arc::clone(&config));
        drop(configs);
        let session = ServerConnection::new(config).map_err(io::Error::other)?;
        Stream::secure(client, session.into(), early, REQUEST_TIMEOUT)
    }
}
