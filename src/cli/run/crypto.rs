//! The cryptography that the binary uses.

use rustls::crypto::{CryptoProvider, ring};

#[allow(
    deprecated,
    reason = "ring has no post-quantum key exchange, but it is the client's provider too, and builds quickly"
)]
pub(super) fn provider() -> CryptoProvider {
    ring::default_provider()
}
