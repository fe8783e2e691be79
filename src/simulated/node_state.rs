//! A Node as the pool controller and the node daemon see it: the annotations between them, and its health.

use k8s_openapi::{api::core::v1::Node, jiff::Timestamp};
use kube::ResourceExt;

/// Written by the pool controller: the rendered MachineConfig that the node must reach.
pub(super) const DESIRED: &str = "machineconfiguration.openshift.io/desiredConfig";
/// Written by the node daemon: the rendered MachineConfig in force.
pub(super) const CURRENT: &str = "machineconfiguration.openshift.io/currentConfig";
pub(super) const STATE: &str = "machineconfiguration.openshift.io/state";
pub(super) const REASON: &str = "machineconfiguration.openshift.io/reason";
const ZONE: &str = "topology.kubernetes.io/zone";

/// What the node daemon last reported.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum DaemonState {
    Done,
    Working,
    Degraded,
    Unreconcilable,
}

impl DaemonState {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Done => "Done",
            Self::Working => "Working",
            Self::Degraded => "Degraded",
            Self::Unreconcilable => "Unreconcilable",
        }
    }

    fn parse(text: &str) -> Option<Self> {
        [Self::Done, Self::Working, Self::Degraded, Self::Unreconcilable].into_iter().find(|state| state.name() == text)
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct NodeState {
    pub(super) name: String,
    pub(super) zone: Option<String>,
    pub(super) created: Option<Timestamp>,
    pub(super) current: String,
    pub(super) desired: String,
    pub(super) daemon: Option<DaemonState>,
    pub(super) reason: String,
    pub(super) healthy: bool,
}

impl NodeState {
    pub(super) fn of(node: &Node) -> Self {
        let annotation = |key: &str| node.annotations().get(key).cloned().unwrap_or_default();
        let mut conditions = node.status.iter().flat_map(|status| status.conditions.iter().flatten());
        let conditions_pass = conditions.all(|condition| match condition.type_.as_str() {
            "Ready" => condition.status == "True",
            "DiskPressure" | "NetworkUnavailable" => condition.status == "False",
            _ => true,
        });
        Self {
            name: node.name_any(),
            zone: node.labels().get(ZONE).cloned(),
            created: node.creation_timestamp().map(|time| time.0),
            current: annotation(CURRENT),
            desired: annotation(DESIRED),
            daemon: DaemonState::parse(&annotation(STATE)),
            reason: annotation(REASON),
            healthy: conditions_pass && node.spec.as_ref().is_none_or(|spec| spec.unschedulable != Some(true)),
        }
    }

    pub(super) fn is_done(&self) -> bool {
        !self.current.is_empty() && self.current == self.desired && self.daemon == Some(DaemonState::Done)
    }

    pub(super) fn is_degraded(&self) -> bool {
        matches!(self.daemon, Some(DaemonState::Degraded | DaemonState::Unreconcilable))
    }

    pub(super) fn is_failing(&self) -> bool {
        self.current != self.desired && self.is_degraded()
    }

    pub(super) fn is_updated(&self, target: &str) -> bool {
        self.is_done() && self.desired == target
    }

    /// The target plays no part: a node on its way to an abandoned configuration is just as much out of service.
    pub(super) fn is_unavailable(&self) -> bool {
        !self.healthy || !(self.is_done() || self.is_failing())
    }

    pub(super) fn is_candidate(&self, target: &str) -> bool {
        self.healthy && self.desired != target
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_absent_condition_passes_and_an_unknown_one_fails() {
        let healthy = |type_: &str, status: &str| {
            let node = json!({"status": {"conditions": [{"type": type_, "status": status}]}});
            NodeState::of(&serde_json::from_value(node).unwrap()).healthy
        };
        assert!(healthy("Ready", "True") && healthy("DiskPressure", "False") && healthy("MemoryPressure", "True"));
        assert!(!healthy("Ready", "Unknown") && !healthy("DiskPressure", "True"));
        assert!(!healthy("NetworkUnavailable", "Unknown"));
    }

    #[test]
    fn a_node_without_annotations_is_unavailable() {
        let state = NodeState::of(&Node::default());
        assert!(state.healthy && state.is_unavailable());
    }
}
