//! The taints that keep a DaemonSet's pods off a node.

use k8s_openapi::api::core::v1::{Node, Taint, Toleration};

/// The API server gives every new node this taint, and the node lifecycle controller takes it off a Ready one.
const NOT_READY: &str = "node.kubernetes.io/not-ready";
/// The keys and effects that the DaemonSet controller has every pod tolerate.
const ALWAYS_TOLERATED: [(&str, &str); 6] = [
    (NOT_READY, "NoExecute"),
    ("node.kubernetes.io/unreachable", "NoExecute"),
    ("node.kubernetes.io/disk-pressure", "NoSchedule"),
    ("node.kubernetes.io/memory-pressure", "NoSchedule"),
    ("node.kubernetes.io/pid-pressure", "NoSchedule"),
    ("node.kubernetes.io/unschedulable", "NoSchedule"),
];

pub(super) fn of(node: &Node) -> impl Iterator<Item = &Taint> {
    node.spec.iter().flat_map(|spec| spec.taints.iter().flatten())
}

pub(super) fn admit_daemon_pod(node: &Node, tolerations: &[Toleration]) -> bool {
    of(node).all(|taint| {
        taint.effect == "PreferNoSchedule"
            || ALWAYS_TOLERATED.contains(&(&taint.key, &taint.effect))
            || tolerations.iter().any(|toleration| tolerates(toleration, taint))
    })
}

fn tolerates(toleration: &Toleration, taint: &Taint) -> bool {
    let any_or = |field: &Option<String>, value: &str| field.as_deref().is_none_or(|it| it.is_empty() || it == value);
    any_or(&toleration.key, &taint.key)
        && any_or(&toleration.effect, &taint.effect)
        && (toleration.operator.as_deref() == Some("Exists")
            || toleration.value.as_deref().unwrap_or_default() == taint.value.as_deref().unwrap_or_default())
}

pub(super) fn is_ready_but_tainted(node: &Node) -> bool {
    let mut conditions = node.status.iter().flat_map(|status| status.conditions.iter().flatten());
    conditions.any(|it| it.type_ == "Ready" && it.status == "True") && of(node).any(|taint| taint.key == NOT_READY)
}

pub(super) fn remove_not_ready(node: &mut Node) {
    let others: Vec<_> = of(node).filter(|taint| taint.key != NOT_READY).cloned().collect();
    node.spec.get_or_insert_default().taints = crate::manifests::unless_empty(others);
}
