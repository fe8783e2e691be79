//! Other clusters than the runtime's own: how one is reached, and the connections that are open.

mod access;
mod connections;
mod kubeconfig;

pub use self::{access::Access, connections::ClusterHealth};
pub(crate) use self::{
    access::Source,
    connections::{Connection, Connections, Credentials, Login},
    kubeconfig::{Kubeconfig, Unusable, credentials},
};
