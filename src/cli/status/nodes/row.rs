//! One node, and what is wrong with it.

use k8s_openapi::jiff::Timestamp;
use serde::Serialize;

use super::{
    cluster::Cluster,
    pod::ExporterPod,
    topology::{Policy, Topology},
};
use crate::go_compat::duration::GoDuration;

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Row {
    pub(super) name: String,
    pub(super) pool: Option<String>,
    pub(super) pod: Option<ExporterPod>,
    pub(super) topology: Option<Topology>,
    /// Since the topology last changed.
    pub(super) age_seconds: Option<u64>,
    /// What the node really runs, if it publishes and that is known.
    kubelet: Option<Policy>,
    pub(super) problems: Vec<Problem>,
}

#[derive(Debug, Serialize)]
pub(super) struct Problem {
    pub(super) reason: Reason,
    pub(super) message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub(super) enum Reason {
    NotPublished,
    Stale,
    PolicyMismatch,
}

impl Row {
    pub(super) fn new(
        name: &String,
        cluster: &Cluster,
        kubelet: Option<Policy>,
        now: Timestamp,
        stale_after: Option<GoDuration>,
    ) -> Self {
        let (node, topology) = (cluster.nodes.get(name), cluster.topologies.get(name));
        let (pool, pod) = (node.and_then(|node| node.pool.clone()), cluster.pods.as_ref().map(|pods| pods.get(name)));
        let changed = topology.and_then(|topology| topology.last_change.as_ref());
        let age_seconds = changed.map(|time| u64::try_from(now.duration_since(time.0).as_secs()).unwrap_or(0));

        let not_refreshed = match pod {
            _ if node.is_none() => Some("the node is gone".into()),
            Some(None) => Some("it has no exporter pod".into()),
            Some(Some(pod)) if pod.paused => Some("infoRefreshPause is Enabled".into()),
            Some(Some(pod)) if !pod.ready => Some(format!("its exporter is not ready: {}", pod.state)),
            _ => None,
        };
        let too_old = stale_after.filter(|limit| age_seconds.is_some_and(|age| age >= limit.0.as_secs()));
        let mut problems = Vec::new();
        let mut add = |reason, message| problems.push(Problem { reason, message });
        match (topology, not_refreshed, too_old) {
            (None, Some(cause), _) => add(Reason::NotPublished, format!("publishes nothing: {cause}")),
            (None, None, _) => add(Reason::NotPublished, "publishes nothing: it has no NodeResourceTopology".into()),
            (Some(topology), ..) if topology.zones.is_empty() => add(Reason::NotPublished, "publishes no zone".into()),
            (Some(_), Some(cause), _) => add(Reason::Stale, format!("nothing refreshes its data: {cause}")),
            (Some(_), None, Some(limit)) => add(Reason::Stale, format!("its data has not changed for {limit}")),
            (Some(_), None, None) => {}
        }
        if let Some((Topology { policy, .. }, real)) = topology.zip(kubelet.as_ref())
            && !policy.acts_like(real)
        {
            add(Reason::PolicyMismatch, format!("publishes the policy {policy}, and its kubelet runs {real}"));
        }
        let (pod, topology) = (pod.flatten().cloned(), topology.cloned());
        Self { name: name.clone(), pool, pod, topology, age_seconds, kubelet, problems }
    }
}
