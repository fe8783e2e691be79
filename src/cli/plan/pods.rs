//! What the writes do to the pods of the exporters and of the scheduler.

use std::collections::BTreeMap;

use k8s_openapi::{
    api::core::v1::{Node, NodeAffinity, NodeSelectorRequirement, Toleration},
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};
use kube::{Client, ResourceExt};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    change::Change,
    live::{self, ReadError},
};
use crate::platform::taints::forbids;

#[derive(Debug, Serialize)]
pub(super) struct Pods {
    pub(super) effect: Effect,
    pub(super) kind: String,
    pub(super) name: String,
    /// How many of the present pods it happens to.
    pub(super) count: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum Effect {
    Start,
    Restart,
    Stop,
}

/// The nodes' labels and taints, if one of the writes changes where a DaemonSet runs.
pub(super) async fn nodes(client: &Client, mut writes: impl Iterator<Item = &Change>) -> Result<Vec<Node>, ReadError> {
    if !writes.any(moves_pods) {
        return Ok(Vec::new());
    }
    let trim = |Node { metadata, spec, .. }| {
        Some(Node { metadata: ObjectMeta { labels: metadata.labels, ..ObjectMeta::default() }, spec, status: None })
    };
    live::list_as::<Node, _, _>(client, "", trim).await
}

fn moves_pods(change: &Change) -> bool {
    let fields = ["nodeSelector", "affinity/nodeAffinity", "tolerations"];
    change.kind == "DaemonSet"
        && !change.fields.is_empty()
        && fields.iter().any(|field| change.touches(&format!("/spec/template/spec/{field}")))
}

pub(super) fn of(change: &Change, nodes: &[Node]) -> Vec<Pods> {
    let counter = match change.kind.as_str() {
        "DaemonSet" => "currentNumberScheduled",
        "Deployment" => "replicas",
        _ => return Vec::new(),
    };
    let pods = |effect, count| Pods { effect, kind: change.kind.clone(), name: change.name.clone(), count };
    let Some(before) = &change.before else { return vec![pods(Effect::Start, 0)] };
    let present = before["status"][counter].as_u64().unwrap_or(0);
    let Some(after) = &change.after else { return vec![pods(Effect::Stop, present)] };
    let stopping = present.min(match [before, after].map(|it| it["spec"]["replicas"].as_u64()) {
        [Some(old), Some(new)] => old.saturating_sub(new),
        _ if moves_pods(change) => {
            let (old, new) = (Placement::of(before), Placement::of(after));
            nodes.iter().filter(|node| old.includes(node) && !new.includes(node)).count() as u64
        }
        _ => 0,
    });
    let restarts = change.touches("/spec/template") && (stopping == 0 || stopping < present);
    let effects = [
        restarts.then(|| pods(Effect::Restart, present - stopping)),
        (stopping > 0).then(|| pods(Effect::Stop, stopping)),
    ];
    effects.into_iter().flatten().collect()
}

/// What decides where a DaemonSet's pods run.
struct Placement {
    node_selector: BTreeMap<String, String>,
    affinity: NodeAffinity,
    tolerations: Vec<Toleration>,
}

impl Placement {
    fn of(set: &Value) -> Self {
        let pod = &set["spec"]["template"]["spec"];
        Self {
            node_selector: Deserialize::deserialize(&pod["nodeSelector"]).unwrap_or_default(),
            affinity: Deserialize::deserialize(&pod["affinity"]["nodeAffinity"]).unwrap_or_default(),
            tolerations: Deserialize::deserialize(&pod["tolerations"]).unwrap_or_default(),
        }
    }

    /// Whether the DaemonSet controller puts a pod on the node.
    fn includes(&self, node: &Node) -> bool {
        let labels = node.labels();
        let holds = |rule: &NodeSelectorRequirement| {
            let is_listed =
                labels.get(&rule.key).is_some_and(|value| rule.values.iter().flatten().any(|it| it == value));
            match rule.operator.as_str() {
                "In" => is_listed,
                "NotIn" => !is_listed,
                "DoesNotExist" => !labels.contains_key(&rule.key),
                _ => labels.contains_key(&rule.key),
            }
        };
        let required = self.affinity.required_during_scheduling_ignored_during_execution.as_ref();
        let mut taints = node.spec.iter().flat_map(|spec| spec.taints.iter().flatten());
        self.node_selector.iter().all(|(key, value)| labels.get(key) == Some(value))
            && required.is_none_or(|it| {
                it.node_selector_terms.iter().any(|term| term.match_expressions.iter().flatten().all(holds))
            })
            && !taints.any(|taint| forbids(taint, &self.tolerations))
    }
}
