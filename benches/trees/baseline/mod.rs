//! Operators on kube's own `Controller`, and a bare client, for groups with a `poolName` and the default policy.
//!
//! They write the objects that `coppice --render` prints, read from caches, and skip what is unchanged. They do less
//! than the operator: no MachineConfigs, KubeletConfigs, pruning, metrics or Events.

mod caches;
mod floor;
mod manifests;
mod pass;
mod resources;
mod status;
mod writer;

use std::{future::ready, sync::Arc, time::Duration};

use futures::StreamExt;
use kube::{
    Api, Client,
    runtime::{Controller, WatchStreamExt, controller::Action, predicates, reflector, watcher},
};

pub(crate) use self::manifests::Manifests;
use self::{caches::Caches, pass::Operator, resources::Root};
use crate::Result;

/// How many requests are in flight where several can be, as in the runtime.
const WIDTH: usize = 32;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(crate) enum Baseline {
    /// All trees pass each stage together, and the writes of a stage overlap.
    Horizontal,
    /// Each tree advances alone, in one loop.
    Sequential,
    /// Creates the objects, reading nothing.
    Floor,
}

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Failure(crate::Error);

impl Baseline {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Horizontal => "horizontal",
            Self::Sequential => "sequential",
            Self::Floor => "floor",
        }
    }

    /// Runs until the process is killed.
    pub(crate) async fn serve(self) -> Result<()> {
        let (client, manifests) = (Client::try_default().await?, Manifests::load()?);
        if self == Self::Floor {
            floor::create_all(client, &manifests).await?;
            return std::future::pending().await;
        }
        let (caches, changes) = Caches::start(&client, &manifests.shared).await?;
        let (store, writer) = reflector::store();
        let roots = watcher(Api::<Root>::all(client.clone()), watcher::Config::default())
            .default_backoff()
            .reflect(writer)
            .applied_objects()
            .predicate_filter(predicates::generation, Default::default());
        let reconcile = async |root: Arc<_>, operator: Arc<Operator>| {
            operator.pass(&root).await.map(|()| Action::await_change()).map_err(Failure)
        };
        let retry = |_, error: &Failure, _| {
            eprintln!("{error}");
            Action::requeue(Duration::from_millis(100))
        };
        Controller::for_stream(roots, store)
            .reconcile_all_on(changes)
            .run(reconcile, retry, Arc::new(Operator::new(self, client, caches, manifests)))
            .for_each(|_| ready(()))
            .await;
        Ok(())
    }
}
