//! The state of a runtime's watches and leadership, for probes and metrics.

use std::{collections::BTreeMap, fmt, sync::Arc};

use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, EncodeMetric},
    metrics::{MetricType, gauge::ConstGauge},
};

use super::conditions;
use crate::{ClusterHealth, WatchHealth, scope::Services};

/// Answers a host's probes about its [`Runtime`](crate::Runtime).
#[derive(Clone)]
pub struct Health(pub(crate) Arc<Services>);

impl Health {
    /// Every watch that has been declared or opened in the runtime's own cluster.
    pub fn watches(&self) -> Vec<WatchHealth> {
        self.0.caches.health()
    }

    /// The [other clusters](crate::Context::cluster) that trees use now. They do not count for readiness.
    pub fn clusters(&self) -> Vec<ClusterHealth> {
        self.0.connections.health()
    }

    /// Whether every [required](WatchHealth::required) watch has been listed and works.
    pub fn is_ready(&self) -> bool {
        self.watches().iter().all(|watch| watch.is_up() || !watch.required)
    }

    /// Whether the controllers are running, as opposed to waiting for their caches or for the lease.
    pub fn is_leader(&self) -> bool {
        self.0.metrics.leader.get() == 1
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
        // Watches that differ only in their labels or their trimming share a series.
        let mut watches = BTreeMap::<_, (bool, usize)>::new();
        for watch in self.0.watches() {
            let (up, objects) = watches.entry(watch.watch.to_string()).or_insert((true, 0));
            (*up, *objects) = (*up && watch.is_up(), *objects + watch.objects);
        }
        let mut per_watch = |name, help, value: fn((bool, usize)) -> usize| {
            let mut family = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
            watches.iter().try_for_each(|(watch, state)| {
                ConstGauge::new(value(*state) as i64).encode(family.encode_family(&[("watch", watch.as_str())])?)
            })
        };
        per_watch("watch_up", "1 while a watch has been listed and works.", |(up, _)| up.into())?;
        per_watch("cached_objects", "Objects in a watch's cache.", |(_, objects)| objects)?;
        conditions::encode(&mut encoder, self.0.0.root_caches(&self.0.0.root_watches.lock()).iter().map(Arc::as_ref))?;
        let clusters = self.0.clusters();
        if !clusters.is_empty() {
            let help = "Other clusters that trees use, by whether their watches work.";
            let mut family = encoder.encode_descriptor("clusters", help, None, MetricType::Gauge)?;
            for (state, is_up) in [("up", true), ("down", false)] {
                let count = clusters.iter().filter(|cluster| cluster.is_up() == is_up).count();
                ConstGauge::new(count as i64).encode(family.encode_family(&[("state", state)])?)?;
            }
        }
        let help = "Entries in the index of who read what.";
        let subscriptions = encoder.encode_descriptor("subscriptions", help, None, MetricType::Gauge)?;
        ConstGauge::new(self.0.0.caches.index.len() as i64).encode(subscriptions)
    }
}
