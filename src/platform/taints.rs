//! Which taints keep a DaemonSet's pod off a node.

use k8s_openapi::api::core::v1::{Taint, Toleration};

/// Starts the keys of the taints that Kubernetes sets and lifts by itself.
pub(crate) const BY_KUBERNETES: &str = "node.kubernetes.io/";
/// Those of them that the DaemonSet controller has every pod tolerate.
const ALWAYS_TOLERATED: [(&str, &str); 6] = [
    ("not-ready", "NoExecute"),
    ("unreachable", "NoExecute"),
    ("disk-pressure", "NoSchedule"),
    ("memory-pressure", "NoSchedule"),
    ("pid-pressure", "NoSchedule"),
    ("unschedulable", "NoSchedule"),
];

pub(crate) fn forbids(taint: &Taint, tolerations: &[Toleration]) -> bool {
    let text = |field: &Option<String>| field.clone().unwrap_or_default();
    let tolerates = |toleration: &Toleration| {
        let (key, effect) = (text(&toleration.key), text(&toleration.effect));
        (key.is_empty() || key == taint.key)
            && (effect.is_empty() || effect == taint.effect)
            && (text(&toleration.operator) == "Exists" || text(&toleration.value) == text(&taint.value))
    };
    let short = taint.key.strip_prefix(BY_KUBERNETES);
    taint.effect != "PreferNoSchedule"
        && !short.is_some_and(|key| ALWAYS_TOLERATED.contains(&(key, taint.effect.as_str())))
        && !tolerations.iter().any(tolerates)
}
