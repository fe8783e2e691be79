//! What the controllers need to know of a node, which is a small part of it.

use std::collections::BTreeMap;

use coppice_actors::{Error, Reader, Watch};
use k8s_openapi::api::core::v1::{Node, Taint};
use kube::core::Selector;
use serde_json::{Value, json};

use super::trim::{index, keep};

const CURRENT_CONFIG: &str = "machineconfiguration.openshift.io/currentConfig";
const DESIRED_CONFIG: &str = "machineconfiguration.openshift.io/desiredConfig";
/// In the cache alone, the label of a node whose kubelet leaves finished pods out of its list of pod resources.
const LISTS_ACTIVE_PODS: &str = "coppice.dev/lists-active-pods";
/// The first minor version of Kubernetes that does so.
const ACTIVE_PODS_FROM: u32 = 34;

/// In the cache alone, the label of a node that is on its way to a configuration, with the pool of that.
const UPDATING_FOR: &str = "~updating-for";

#[derive(Default)]
pub(crate) struct NodeFacts {
    pub(crate) name: String,
    pub(crate) labels: BTreeMap<String, String>,
    pub(crate) taints: Vec<Taint>,
    /// Whether its kubelet reports, and says that it is ready.
    pub(crate) is_ready: bool,
    /// Whether the Machine Config Operator would update it: it is ready, and not cordoned.
    pub(crate) is_healthy: bool,
    /// The rendered MachineConfig that it runs, or nothing outside OpenShift.
    pub(crate) current_config: String,
    /// The one that it has been told to reach.
    pub(crate) desired_config: String,
}

impl NodeFacts {
    fn of(node: Node) -> Self {
        let (spec, mut annotations) = (node.spec.unwrap_or_default(), node.metadata.annotations.unwrap_or_default());
        let conditions = node.status.and_then(|status| status.conditions).unwrap_or_default();
        Self {
            name: node.metadata.name.unwrap_or_default(),
            labels: node.metadata.labels.unwrap_or_default(),
            taints: spec.taints.unwrap_or_default(),
            is_ready: !conditions.iter().any(|it| it.type_ == "Ready" && it.status != "True"),
            is_healthy: spec.unschedulable != Some(true)
                && !conditions.iter().any(|condition| is_unhealthy(&condition.type_, &condition.status)),
            current_config: annotations.remove(CURRENT_CONFIG).unwrap_or_default(),
            desired_config: annotations.remove(DESIRED_CONFIG).unwrap_or_default(),
        }
    }

    pub(crate) fn is_updating(&self) -> bool {
        self.current_config != self.desired_config
    }

    /// Whether its configuration comes from this pool.
    pub(crate) fn is_configured_by(&self, pool: &str) -> bool {
        pool_of(&self.desired_config) == Some(pool)
    }
}

/// A rendered MachineConfig is named `rendered-<pool>-<hash>`.
fn pool_of(config: &str) -> Option<&str> {
    Some(config.strip_prefix("rendered-")?.rsplit_once('-')?.0)
}

pub(crate) async fn get(name: &str, cx: &Reader) -> Result<Option<NodeFacts>, Error> {
    Ok(cx.get::<Node>(name).await?.map(NodeFacts::of))
}

/// Whether a node is known to be on its way to a configuration of this pool, which need not exist any more.
pub(crate) async fn any_updating_for(pool: &str, cx: &Reader) -> bool {
    let updating = Selector::from_iter([(UPDATING_FOR.to_owned(), pool.to_owned())]);
    cx.keys::<Node>(None, &updating).await.is_ok_and(|nodes| !nodes.is_empty())
}

pub(crate) async fn list(selector: &Selector, cx: &Reader) -> Result<Vec<NodeFacts>, Error> {
    Ok(cx.list::<Node>(None, selector).await?.into_iter().map(NodeFacts::of).collect())
}

/// Whether there are nodes, and no kubelet lists the resources of finished pods.
pub(crate) async fn all_list_active_pods(cx: &Reader) -> Result<bool, Error> {
    let count = async |selector: Selector| cx.keys::<Node>(None, &selector).await.map(|nodes| nodes.len());
    let recent = count(Selector::from_iter([(LISTS_ACTIVE_PODS, "")])).await?;
    Ok(recent > 0 && recent == count(Selector::default()).await?)
}

/// Both controllers declare this one, and so share its cache.
pub(crate) fn watch() -> Watch {
    Watch::all::<Node>().trim(trim)
}

fn is_unhealthy(type_: &str, status: &str) -> bool {
    match type_ {
        "Ready" => status != "True",
        "DiskPressure" | "NetworkUnavailable" => status != "False",
        _ => false,
    }
}

fn trim(node: &mut Value) {
    let conditions = node["status"]["conditions"].as_array().into_iter().flatten();
    let pairs = conditions.filter_map(|condition| condition["type"].as_str().zip(condition["status"].as_str()));
    let unhealthy = pairs.filter(|(type_, status)| is_unhealthy(type_, status));
    let unhealthy: Vec<_> = unhealthy.map(|(type_, status)| json!({"type": type_, "status": status})).collect();
    let version = node["status"]["nodeInfo"]["kubeletVersion"].as_str().and_then(|it| it.strip_prefix("v1."));
    if version.and_then(|it| it.split('.').next()?.parse().ok()).is_some_and(|minor: u32| minor >= ACTIVE_PODS_FROM) {
        node["metadata"]["labels"][LISTS_ACTIVE_PODS] = "".into();
    }
    let [current, desired] = [CURRENT_CONFIG, DESIRED_CONFIG].map(|key| node["metadata"]["annotations"][key].as_str());
    if let Some(pool) = desired.filter(|_| current != desired).and_then(pool_of).map(str::to_owned) {
        index(node, UPDATING_FOR, &pool);
    }
    keep(node, "", &["metadata", "spec"]);
    keep(node, "/metadata", &["name", "uid", "resourceVersion", "labels", "annotations"]);
    keep(node, "/metadata/annotations", &[CURRENT_CONFIG, DESIRED_CONFIG]);
    keep(node, "/spec", &["taints", "unschedulable"]);
    if !unhealthy.is_empty() {
        node["status"] = json!({"conditions": unhealthy});
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_trimmed_node_is_small_and_tells_the_same() {
        let mut node = json!({
            "metadata": {"name": "n", "annotations": {"large": "x".repeat(9000), DESIRED_CONFIG: "rendered-a-b-1"}},
            "spec": {"podCIDR": "10.0.0.0/24", "taints": [{"key": "k", "effect": "NoSchedule"}]},
            "status": {"images": ["y".repeat(9000)], "conditions": [{"type": "Ready", "status": "Unknown"}]},
        });
        trim(&mut node);
        assert!(node.to_string().len() < 300, "{node}");
        let facts = NodeFacts::of(serde_json::from_value(node).unwrap());
        assert!(!facts.is_healthy && facts.is_updating() && facts.taints.len() == 1);
        assert!(facts.is_configured_by("a-b") && !facts.is_configured_by("a"));
    }
}
