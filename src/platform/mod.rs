//! What the cluster is: its platform and version, its TLS profile, and the selectors that its objects hold.

pub(crate) mod cluster;
#[allow(dead_code)]
pub(crate) mod reboots;
pub(crate) mod rendered;
pub(crate) mod selector;
pub(crate) mod settings;
pub(crate) mod tls;
