//! The cryptography that the binary uses.

use rustls::{
    NamedGroup,
    crypto::{CryptoProvider, ring},
};

#[allow(
    deprecated,
    reason = "ring has no post-quantum key exchange, but it is the client's provider too, and builds quickly"
)]
pub(super) fn provider() -> CryptoProvider {
    ring::default_provider()
}

/// Has clients offer X25519 first. Each watch and each request in flight has a connection, and with ring's first choice,
/// P-384, their handshakes cost more than all the rest of a small cluster's start.
pub(super) fn install_for_clients() {
    let mut provider = provider();
    provider.kx_groups.sort_by_key(|group| group.name() != NamedGroup::X25519);
    // It fails only if the process has chosen one already.
    let _ = provider.install_default();
}
