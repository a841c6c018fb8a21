//! On the host's own loopback every program of every user can reach the gateway. Only the command may use a secret.

use std::collections::{BTreeMap, HashSet};
use std::io;
use std::net::SocketAddr;
use std::sync::Mutex;

use base64::Engine as _;
use ring::digest::{SHA256, digest};
use ring::rand::SecureRandom as _;
use sbxc_compiler::text::hex;

use crate::sys::lock;

/// What the gateway shares with a broker that makes the command's connections.
#[derive(Default)]
pub(crate) struct BrokeredPorts {
    /// For each intercepted port of the host's, the gateway's port that the broker dials in its place.
    pub redirects: BTreeMap<u16, u16>,
    /// Where the broker is about to connect from. The gateway takes no other connection.
    callers: Mutex<HashSet<SocketAddr>>,
}

impl BrokeredPorts {
    #[cfg_attr(not(target_os = "linux"), expect(dead_code, reason = "only Linux has the broker"))]
    pub fn announce(&self, caller: SocketAddr) {
        lock(&self.callers).insert(caller);
    }

    pub(super) fn claim(&self, caller: SocketAddr) -> bool {
        lock(&self.callers).remove(&caller)
    }
}

/// Without a broker, the command finds this in the proxy's URL: `user:password`, made for one run.
#[derive(Clone)]
pub(crate) struct Login(pub String);

impl Login {
    pub fn new() -> io::Result<Self> {
        let mut password = [0; 16];
        ring::rand::SystemRandom::new().fill(&mut password).map_err(|_| io::Error::other("there is no randomness"))?;
        Ok(Self(format!("sbxc:{}", hex(&password))))
    }

    /// As the value of a `Proxy-Authorization`.
    pub(super) fn field(&self) -> String {
        format!("Basic {}", base64::engine::general_purpose::STANDARD.encode(&self.0))
    }

    /// It compares digests, so that the time it takes reveals nothing of the password.
    pub(super) fn is_in(&self, field: &[u8]) -> bool {
        digest(&SHA256, field).as_ref() == digest(&SHA256, self.field().as_bytes()).as_ref()
    }
}
