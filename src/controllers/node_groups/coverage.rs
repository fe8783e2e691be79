//! Counts the nodes of a pool that have an exporter, and tells why the others do not.

use std::collections::BTreeMap;

use indexmap::IndexSet;
use k8s_openapi::api::{
    apps::v1::DaemonSetStatus,
    core::v1::{Pod, Taint, Toleration},
};

use super::{
    pods,
    pool_view::PoolView,
    state::{Gap, GapCause},
};
use crate::{
    api::{
        status::Coverage,
        text::{NAMED, some},
    },
    platform::{
        nodes::NodeFacts,
        taints::{BY_KUBERNETES, forbids},
    },
};

/// The nodes on which no pod may be placed, each with a taint that forbids it.
pub(super) type Tainted<'a> = BTreeMap<&'a str, &'a Taint>;

pub(super) fn tainted<'a>(nodes: &'a [NodeFacts], tolerations: &[Toleration]) -> Tainted<'a> {
    let obstacle = |node: &'a NodeFacts| {
        let forbidding = node.taints.iter().filter(|taint| forbids(taint, tolerations));
        Some((node.name.as_str(), forbidding.min_by_key(|taint| taint.key.starts_with(BY_KUBERNETES))?))
    };
    nodes.iter().filter_map(obstacle).collect()
}

pub(super) struct PoolCoverage {
    pub(super) count: Coverage,
    pub(super) gaps: Vec<Gap>,
}

impl PoolCoverage {
    /// Without `pods`, as when they were not worth reading or cannot be read, it goes by the DaemonSet's counts.
    pub(super) fn count(view: &PoolView<'_>, tainted: &Tainted<'_>, status: &DaemonSetStatus, pods: &[Pod]) -> Self {
        let (pool, number) = (&view.pool.name, |count: usize| i32::try_from(count).unwrap_or(i32::MAX));
        let nodes = view.members.nodes.as_deref().unwrap_or_default();
        let total = number(nodes.len());
        let served: IndexSet<_> = pods.iter().filter(|pod| pods::is_ready(pod)).map(pods::node).collect();
        // A pod stays on a node that is tainted later. Its DaemonSet calls it ready or, once it notices, misscheduled.
        let covered = match pods {
            [] => status.number_ready.saturating_add(status.number_misscheduled).clamp(0, total),
            _ => number(nodes.iter().filter(|node| served.contains(node.name.as_str())).count()),
        };
        let bare: Vec<_> = tainted.iter().filter(|(node, _)| !served.contains(**node)).collect();

        let mut gaps = Vec::new();
        if covered < total {
            let mut by_taint = BTreeMap::<_, Vec<_>>::new();
            for (node, Taint { key, value, effect, .. }) in &bare {
                let cause =
                    if key.starts_with(BY_KUBERNETES) { GapCause::NodeNotReady } else { GapCause::UntoleratedTaint };
                let value = value.as_ref().filter(|value| !value.is_empty()).map(|value| format!("={value}"));
                by_taint.entry((cause, format!("{key}{}:{effect}", value.unwrap_or_default()))).or_default().push(node);
            }
            gaps.extend(by_taint.into_iter().take(NAMED).map(|((cause, taint), nodes)| Gap {
                cause,
                message: format!("{pool} does not tolerate the taint {taint} on {}", some(&nodes, ", ")),
            }));
            if let unready @ 1.. = total - covered - number(bare.len()) {
                let message = format!("{pool} has no ready exporter on {unready} of its {total} nodes");
                gaps.push(Gap { cause: GapCause::ExporterNotReady, message });
            }
        }
        if !view.members.contested.is_empty() {
            let nodes = some(&view.members.contested, ", ");
            let message = format!("no pool configures a node that is in two custom pools: {nodes}");
            gaps.push(Gap { cause: GapCause::NodeInTwoPools, message });
        }
        Self { count: Coverage { covered, total }, gaps }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_taint_is_tolerated_as_kubernetes_has_it() {
        let taint = |key: &str, effect: &str| Taint {
            key: key.into(),
            effect: effect.into(),
            value: Some("v".into()),
            time_added: None,
        };
        for (toleration, tolerates) in [
            (json!({"operator": "Exists"}), true),
            (json!({"key": "k", "operator": "Exists", "effect": "NoSchedule"}), true),
            (json!({"key": "k", "value": "v"}), true),
            (json!({"key": "k"}), false),
            (json!({"key": "k", "operator": "Exists", "effect": "NoExecute"}), false),
            (json!({"key": "other", "operator": "Exists"}), false),
        ] {
            let tolerations = [serde_json::from_value(toleration.clone()).unwrap()];
            assert_eq!(!forbids(&taint("k", "NoSchedule"), &tolerations), tolerates, "{toleration}");
        }
        assert!(!forbids(&taint("k", "PreferNoSchedule"), &[]));
        assert!(!forbids(&taint("node.kubernetes.io/unschedulable", "NoSchedule"), &[]));
        assert!(forbids(&taint("node.kubernetes.io/not-ready", "NoSchedule"), &[]));
    }
}
