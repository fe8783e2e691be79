//! What is wrong with a node, for `coppice check` and `coppice status --nodes`.

use std::time::Duration;

use serde::Serialize;

use super::{
    cluster::{Cluster, Node, Part},
    kubelet::Settings,
    pod::Phase,
    resource::Resource,
    topology::{SINGLE_ZONE, Topology},
};
use crate::{api::text::some, go_compat::duration::GoDuration};

const RECONCILE_PERIODS: std::ops::RangeInclusive<Duration> = Duration::from_secs(1)..=Duration::from_secs(10);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub(crate) struct Finding {
    pub(crate) severity: Severity,
    pub(crate) reason: Reason,
    /// It has the setting and its value.
    pub(crate) message: String,
    pub(crate) fix: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub(crate) enum Severity {
    Error,
    Advice,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub(crate) enum Reason {
    Missing,
    NotAvailable,
    NotCovered,
    MissingPermission,
    PoolLeftPaused,
    NamespaceLabel,
    NotPublished,
    Stale,
    PolicyMismatch,
    WrongTopology,
    TopologyManagerPolicy,
    CpuManagerPolicy,
    MemoryManagerPolicy,
    FingerprintMismatch,
    NoFingerprint,
    Informer,
    ReconcilePeriod,
    ReservedCpus,
    ReservedMemory,
    PodsWaiting,
    PodsRefused,
    PodsNotRunning,
    MovingTag,
}

impl Finding {
    pub(crate) fn error(reason: Reason, message: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { severity: Severity::Error, reason, message: message.into(), fix: fix.into() }
    }

    pub(crate) fn advice(reason: Reason, message: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { severity: Severity::Advice, ..Self::error(reason, message, fix) }
    }

    /// For the topology of a node that no longer exists.
    pub(crate) fn leftover() -> Self {
        Self::error(Reason::Stale, "nothing refreshes its data: the node is gone", "Delete its NodeResourceTopology.")
    }
}

/// Why nothing keeps a node's topology up to date.
pub(crate) fn unrefreshed(node: &Node, cluster: &Cluster) -> Option<String> {
    match &node.exporter {
        None if cluster.knows(Part::Exporters) => Some("it has no exporter pod".into()),
        Some(pod) if pod.paused => Some("infoRefreshPause is Enabled".into()),
        Some(pod) if !pod.ready => Some(format!("its exporter is not ready: {}", pod.state)),
        _ => None,
    }
}

/// Errors come first.
pub(crate) fn of(node: &Node, cluster: &Cluster) -> Vec<Finding> {
    if !cluster.covers(node) {
        let message = "no node group covers it, and the scheduler still goes by its old topology";
        let fix = "Delete its NodeResourceTopology, or add its pool to spec.nodeGroups.";
        return node.topology.iter().map(|_| Finding::advice(Reason::Stale, message, fix)).collect();
    }
    let mut found = Vec::from_iter(publishing(node, cluster));
    found.extend(managers(node));
    found.extend(node.kubelet.settings().into_iter().flat_map(tuning));
    if let Some(topology) = node.topology.as_ref().filter(|it| !it.zones.is_empty()) {
        found.extend(contradictions(node, topology));
        if topology.fingerprint.is_none() && cluster.scheduler.caches {
            let message =
                "publishes no fingerprint of its pods, so the scheduler's cache never learns of freed resources";
            found.push(Finding::advice(Reason::NoFingerprint, message, "Leave the group's podsFingerprinting unset."));
        }
    }
    found.extend(node.mismatch.iter().map(|it| {
        let new = if it.may_be_harmless { Finding::advice } else { Finding::error };
        new(Reason::FingerprintMismatch, format!("the fingerprints of its pods differ: {}", it.difference), it.fix)
    }));
    found.extend(pods(node));
    found.sort();
    found
}

fn publishing(node: &Node, cluster: &Cluster) -> Option<Finding> {
    let fix = match &node.exporter {
        None => "See `coppice status`. If the node is tainted, give its group config.tolerations.",
        Some(pod) if pod.paused => "Remove infoRefreshPause from its group's config.",
        Some(_) => "Read the log and the Events of its exporter pod, which `coppice status --nodes` names.",
    };
    let (reason, message) = match (&node.topology, unrefreshed(node, cluster)) {
        (None, Some(cause)) => (Reason::NotPublished, format!("publishes nothing: {cause}")),
        (None, None) if !cluster.knows(Part::Topologies) => return None,
        (None, None) => (Reason::NotPublished, "publishes nothing: it has no NodeResourceTopology".into()),
        (Some(topology), _) if topology.zones.is_empty() => (Reason::NotPublished, "publishes no zone".into()),
        (Some(_), cause) => (Reason::Stale, format!("nothing refreshes its data: {}", cause?)),
    };
    Some(Finding::error(reason, message, fix))
}

fn set(setting: &str) -> String {
    format!("Set {setting} for its kubelet: on OpenShift, in the pool's KubeletConfig or PerformanceProfile.")
}

/// Where the kubelet's settings are not known, what the node publishes tells of them.
fn managers(node: &Node) -> Vec<Finding> {
    let (settings, mut found) = (node.kubelet.settings(), Vec::new());
    if let Some(policy) = node.policy().map(|it| &it.policy).filter(|policy| *policy != SINGLE_ZONE) {
        let (subject, otherwise) = match settings {
            Some(_) => ("topologyManagerPolicy", ""),
            None => ("the published topologyManagerPolicy", " If it is set, the exporter has not been told."),
        };
        let message = format!("{subject} is {policy}, so the scheduler does not look at its zones");
        let fix = set("topologyManagerPolicy: single-numa-node") + otherwise;
        found.push(Finding::error(Reason::TopologyManagerPolicy, message, fix));
    }
    let has_zones = node.topology.as_ref().is_some_and(|it| !it.zones.is_empty());
    for (reason, resource, key, value, wanted) in [
        (
            Reason::CpuManagerPolicy,
            Resource::Cpu,
            "cpuManagerPolicy",
            settings.map(|it| &it.cpu_manager_policy),
            "static",
        ),
        (
            Reason::MemoryManagerPolicy,
            Resource::Memory,
            "memoryManagerPolicy",
            settings.map(|it| &it.memory_manager_policy),
            "Static",
        ),
    ] {
        let message = match value {
            _ if node.pins(&resource) => continue,
            Some(value) => format!("{key} is {value}, so it does not align {}", resource.noun()),
            None if has_zones => format!("its zones offer no {}, so {key} is not {wanted}", resource.noun()),
            None => continue,
        };
        found.push(Finding::error(reason, message, set(&format!("{key}: {wanted}"))));
    }
    found
}

fn tuning(settings: &Settings) -> Vec<Finding> {
    let (period, mut found) = (&settings.cpu_manager_reconcile_period, Vec::new());
    if !period.parse().is_ok_and(|GoDuration(period)| RECONCILE_PERIODS.contains(&period)) {
        let message = format!("cpuManagerReconcilePeriod is {period}, and should be from 1s to 10s");
        found.push(Finding::advice(Reason::ReconcilePeriod, message, set("cpuManagerReconcilePeriod: 5s")));
    }
    if settings.reserved_system_cpus.is_empty() {
        let message = "reservedSystemCPUs is not set, so no chosen CPUs are kept for the system";
        found.push(Finding::advice(Reason::ReservedCpus, message, set("reservedSystemCPUs to whole cores")));
    }
    if settings.reserved_memory.is_empty() {
        let message = "reservedMemory is not set, and the Static memory manager does not start without it";
        found.push(Finding::advice(Reason::ReservedMemory, message, set("reservedMemory")));
    }
    found
}

/// Where the topology cannot be true of the node.
fn contradictions(node: &Node, topology: &Topology) -> Vec<Finding> {
    let fix = "Delete its exporter pod, which reads the kubelet's settings when it starts. If that does not help, \
               correct the exporter's ConfigMap.";
    let (published, mut found) = (&topology.policy, Vec::new());
    if let Some(real) = node.policy().filter(|real| !published.acts_like(real)) {
        let message = format!("publishes the policy {published}, and its kubelet runs {real}");
        found.push(Finding::error(Reason::PolicyMismatch, message, fix));
    }
    for resource in [Resource::Cpu, Resource::Memory].iter().filter(|it| node.pins(it) && !topology.offers(it)) {
        let message = format!("publishes no {} on any zone, though its kubelet has some to pin", resource.noun());
        found.push(Finding::error(Reason::WrongTopology, message, fix));
    }
    let mut stocks = topology.zones.iter().flat_map(|zone| zone.resources.iter().map(move |it| (zone.id, it)));
    if let Some((zone, (resource, stock))) = stocks.find(|(_, (_, stock))| stock.available > stock.allocatable) {
        let (free, all) = (resource.phrase(stock.available), resource.number(stock.allocatable));
        found.push(Finding::error(
            Reason::WrongTopology,
            format!("publishes {free} free of {all} on zone {zone}"),
            fix,
        ));
    }
    found
}

fn pods(node: &Node) -> Vec<Finding> {
    let (mut refused, mut idle) = (Vec::new(), Vec::new());
    for pod in node.load.pods.iter().filter(|pod| pod.phase != Phase::Running) {
        match &pod.refusal {
            Some(reason) => refused.push(format!("{} ({reason})", pod.name)),
            None => idle.push(format!("{} ({:?})", pod.name, pod.phase)),
        }
    }
    let lists = [
        (Reason::PodsRefused, "its kubelet refused", refused, "Run `coppice why` on them, and then delete them."),
        (
            Reason::PodsNotRunning,
            "has pods that do not run:",
            idle,
            "Delete those that have ended. They can make the scheduler and the exporter count different pods.",
        ),
    ];
    let lists = lists.into_iter().filter(|(_, _, pods, _)| !pods.is_empty());
    lists
        .map(|(reason, words, pods, fix)| Finding::advice(reason, format!("{words} {}", some(&pods, ", ")), fix))
        .collect()
}
