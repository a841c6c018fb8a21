//! Certificates: those that the proxy shows the command, and those that it accepts from servers.

mod authority;
mod roots;

use std::sync::Arc;

use rustls::crypto::CryptoProvider;

pub(crate) use self::authority::Authority;
pub(crate) use self::roots::{ROOT_VARIABLES, Roots};

fn provider() -> Arc<CryptoProvider> {
    #[expect(deprecated, reason = "the other provider needs a far larger C build")]
    rustls::crypto::ring::default_provider().into()
}
