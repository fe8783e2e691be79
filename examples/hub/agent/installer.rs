//! The installer's list of hosts, which lies outside any cluster.

use std::{collections::BTreeSet, sync::Arc};

use coppice_actors::{Key, Stop};
use parking_lot::Mutex;

pub(crate) trait Installer: Send + Sync + 'static {
    fn register(&self, agent: &Key) -> impl Future<Output = Result<(), Stop>> + Send;
    fn deregister(&self, agent: &Key) -> impl Future<Output = Result<(), Stop>> + Send;
}

/// The list in memory.
#[derive(Clone, Default)]
pub(crate) struct KnownHosts(pub(crate) Arc<Mutex<BTreeSet<Key>>>);

impl Installer for KnownHosts {
    async fn register(&self, agent: &Key) -> Result<(), Stop> {
        self.0.lock().insert(agent.clone());
        Ok(())
    }

    async fn deregister(&self, agent: &Key) -> Result<(), Stop> {
        self.0.lock().remove(agent);
        Ok(())
    }
}
