//! What lies outside the hub's API: the spoke clusters, and the installer's list of hosts.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use coppice_actors::{Key, Stop};
use kube::Client;
use parking_lot::Mutex;

pub(crate) trait Fleet: Send + Sync + 'static {
    /// A client for the spoke of a ClusterDeployment.
    fn connect(&self, cluster: &Key) -> impl Future<Output = Result<Client, Stop>> + Send;
    fn register(&self, agent: &Key) -> impl Future<Output = Result<(), Stop>> + Send;
    fn deregister(&self, agent: &Key) -> impl Future<Output = Result<(), Stop>> + Send;
}

/// A fixed set of spokes, with the list of hosts in memory. A real hub would read each spoke's kubeconfig Secret.
#[derive(Clone, Default)]
pub(crate) struct KnownFleet {
    pub(crate) spokes: BTreeMap<Key, Client>,
    pub(crate) hosts: Arc<Mutex<BTreeSet<Key>>>,
}

impl Fleet for KnownFleet {
    async fn connect(&self, cluster: &Key) -> Result<Client, Stop> {
        self.spokes.get(cluster).cloned().ok_or_else(|| Stop::retry(format!("no spoke is known for {cluster}")))
    }

    async fn register(&self, agent: &Key) -> Result<(), Stop> {
        self.hosts.lock().insert(agent.clone());
        Ok(())
    }

    async fn deregister(&self, agent: &Key) -> Result<(), Stop> {
        self.hosts.lock().remove(agent);
        Ok(())
    }
}
