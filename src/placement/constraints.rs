//! The filters that any scheduler has: selectors, node affinity, cordons and taints.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{Affinity, NodeSelectorRequirement, NodeSelectorTerm, Taint, Toleration};
use serde::Deserialize;

use super::{cause::Cause, cluster::Node};

const CORDON: &str = "node.kubernetes.io/unschedulable";

/// It is decoded from a pod's spec.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Constraints {
    node_selector: BTreeMap<String, String>,
    affinity: Affinity,
    tolerations: Vec<Toleration>,
}

impl Constraints {
    /// A pod that names its node meets only the kubelet, which heeds no cordon and only `NoExecute` taints.
    pub(super) fn refusals(&self, node: &Node, is_scheduled: bool) -> Vec<Cause> {
        let mut causes = Vec::new();
        if self.node_selector.iter().any(|(key, value)| node.metadata.labels.get(key) != Some(value)) {
            causes.push(Cause::Selector);
        }
        let affinity = self.affinity.node_affinity.as_ref();
        let required = affinity.and_then(|it| it.required_during_scheduling_ignored_during_execution.as_ref());
        if required.is_some_and(|it| !it.node_selector_terms.iter().any(|term| matches(term, node))) {
            causes.push(Cause::Affinity);
        }
        let cordon = Taint { key: CORDON.into(), effect: "NoSchedule".into(), ..Taint::default() };
        if is_scheduled && node.spec.unschedulable && !self.tolerates(&cordon) {
            causes.push(Cause::Cordon);
        }
        let forbids = |taint: &&Taint| taint.effect == "NoExecute" || (is_scheduled && taint.effect == "NoSchedule");
        let taints = node.spec.taints.iter().filter(|taint| !(node.spec.unschedulable && taint.key == CORDON));
        causes.extend(taints.filter(forbids).filter(|taint| !self.tolerates(taint)).map(|taint| {
            let value = taint.value.as_ref().filter(|value| !value.is_empty()).map(|value| format!("={value}"));
            Cause::Taint(format!("{}{}:{}", taint.key, value.unwrap_or_default(), taint.effect))
        }));
        causes
    }

    /// Whether the pod is not meant for the node at all.
    pub(super) fn excludes(&self, node: &Node) -> bool {
        matches!(self.refusals(node, false).first(), Some(Cause::Selector | Cause::Affinity))
    }

    fn tolerates(&self, taint: &Taint) -> bool {
        fn text(field: &Option<String>) -> &str {
            field.as_deref().unwrap_or_default()
        }
        self.tolerations.iter().any(|it| {
            ["", &taint.key].contains(&text(&it.key))
                && ["", &taint.effect].contains(&text(&it.effect))
                && (text(&it.operator) == "Exists" || text(&it.value) == text(&taint.value))
        })
    }
}

/// An empty term matches no node.
fn matches(term: &NodeSelectorTerm, node: &Node) -> bool {
    let label = |it: &NodeSelectorRequirement| holds(it, node.metadata.labels.get(&it.key).map(String::as_str));
    let field = |it: &NodeSelectorRequirement| holds(it, (it.key == "metadata.name").then(|| node.name()));
    let labels = term.match_expressions.iter().flatten().map(label);
    labels.chain(term.match_fields.iter().flatten().map(field)).reduce(|a, b| a && b).unwrap_or(false)
}

fn holds(requirement: &NodeSelectorRequirement, found: Option<&str>) -> bool {
    let values = requirement.values.as_deref().unwrap_or_default();
    let is_listed = found.is_some_and(|found| values.iter().any(|value| value == found));
    let order = || Some(found?.parse::<i64>().ok()?.cmp(&values.first()?.parse().ok()?));
    match requirement.operator.as_str() {
        "In" => is_listed,
        "NotIn" => !is_listed,
        "Exists" => found.is_some(),
        "DoesNotExist" => found.is_none(),
        "Gt" => order().is_some_and(|it| it.is_gt()),
        "Lt" => order().is_some_and(|it| it.is_lt()),
        _ => false,
    }
}
