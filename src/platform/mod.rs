//! What the cluster is: its platform and version, its TLS profile, and the selectors that its objects hold.

pub(crate) mod api_server;
pub(crate) mod cluster;
pub(crate) mod hold;
pub(crate) mod nodes;
pub(crate) mod pending_change;
pub(crate) mod pool_state;
pub(crate) mod pools;
#[cfg_attr(not(feature = "cli"), allow(dead_code))]
pub(crate) mod reboots;
pub(crate) mod release;
pub(crate) mod rendered;
pub(crate) mod schedule;
pub(crate) mod selector;
pub(crate) mod settings;
pub(crate) mod taints;
pub(crate) mod tls;
pub(crate) mod trim;
pub(crate) mod windows;
