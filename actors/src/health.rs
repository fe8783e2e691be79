//! The state of a runtime's watches and leadership, for probes and metrics.

use std::{fmt, sync::Arc};

use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, EncodeMetric},
    metrics::{MetricType, gauge::ConstGauge},
};

use crate::{ObjectName, scope::Services};

/// Answers a host's probes about its [`Runtime`](crate::Runtime).
#[derive(Clone)]
pub struct Health(pub(crate) Arc<Services>);

/// The state of one watch.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct WatchHealth {
    /// What it watches.
    pub watch: ObjectName,
    /// Whether it has ever been listed.
    pub synced: bool,
    /// Why it is failing, if it is. Its cache then serves what it last saw.
    pub failure: Option<String>,
    /// How many objects its cache holds.
    pub objects: usize,
}

impl Health {
    /// Every watch that has been declared or opened.
    pub fn watches(&self) -> Vec<WatchHealth> {
        self.0.caches.health()
    }

    /// Whether every watch has been listed and works.
    pub fn is_ready(&self) -> bool {
        self.watches().iter().all(WatchHealth::is_up)
    }

    /// Whether the controllers are running, as opposed to waiting for their caches or for the lease.
    pub fn is_leader(&self) -> bool {
        self.0.metrics.leader.get() == 1
    }
}

impl WatchHealth {
    /// Whether it has been listed and works.
    pub fn is_up(&self) -> bool {
        self.synced && self.failure.is_none()
    }
}

impl fmt::Debug for Health {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Health").field("leader", &self.is_leader()).field("watches", &self.watches()).finish()
    }
}

/// The metrics that are read off the caches at each scrape.
#[derive(Debug)]
pub(crate) struct CacheMetrics(pub(crate) Health);

impl Collector for CacheMetrics {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let watches = self.0.watches();
        let mut per_watch = |name, help, value: fn(&WatchHealth) -> usize| {
            let mut family = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
            watches.iter().try_for_each(|watch| {
                let labels = [("watch", watch.watch.to_string())];
                ConstGauge::new(value(watch) as i64).encode(family.encode_family(&labels)?)
            })
        };
        per_watch("watch_up", "1 while a watch has been listed and works.", |watch| watch.is_up().into())?;
        per_watch("cached_objects", "Objects in a watch's cache.", |watch| watch.objects)?;
        let help = "Entries in the index of who read what.";
        let subscriptions = encoder.encode_descriptor("subscriptions", help, None, MetricType::Gauge)?;
        ConstGauge::new(self.0.0.caches.index.len() as i64).encode(subscriptions)
    }
}
