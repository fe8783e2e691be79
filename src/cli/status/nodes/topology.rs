//! What a node has published in its NodeResourceTopology.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::{ResourceExt, api::DynamicObject};
use serde::Serialize;
use serde_json::Value;

/// The words of `topologyPolicies`, which older exporters write in place of attributes.
const POLICIES: [(&str, &str); 4] = [
    ("SingleNUMANode", "single-numa-node"),
    ("Restricted", "restricted"),
    ("BestEffort", "best-effort"),
    ("None", "none"),
];
const SCOPES: [(&str, &str); 2] = [("PodLevel", "pod"), ("ContainerLevel", "container")];

/// The topology manager's settings, with the kubelet's defaults filled in.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub(super) struct Policy {
    pub(super) policy: String,
    pub(super) scope: String,
}

impl Policy {
    pub(super) fn new(policy: Option<&str>, scope: Option<&str>) -> Self {
        let or = |text: Option<&str>, default: &str| text.filter(|text| !text.is_empty()).unwrap_or(default).to_owned();
        Self { policy: or(policy, "none"), scope: or(scope, "container") }
    }

    /// Under the policy `none`, the scope has no effect.
    pub(super) fn acts_like(&self, other: &Self) -> bool {
        self.policy == other.policy && (self.scope == other.scope || self.policy == "none")
    }
}

impl std::fmt::Display for Policy {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{}", self.policy, self.scope)
    }
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Topology {
    pub(super) zones: Vec<String>,
    #[serde(flatten)]
    pub(super) policy: Policy,
    /// The API server stores nothing for a write that changes nothing, so this may be long before the last one.
    pub(super) last_change: Option<Time>,
}

impl Topology {
    pub(super) fn of(object: &DynamicObject) -> Self {
        let entries = |field: &str| object.data[field].as_array().into_iter().flatten();
        let attribute = |name: &str| entries("attributes").rfind(|entry| entry["name"] == name)?["value"].as_str();
        let word = entries("topologyPolicies").find_map(Value::as_str).unwrap_or_default();
        let in_word =
            |table: &[(&str, &'static str)]| table.iter().find(|(part, _)| word.contains(part)).map(|it| it.1);
        let policy = attribute("topologyManagerPolicy").or(in_word(&POLICIES));
        // A label that someone else adds is no news of the node.
        let writers = object.managed_fields().iter();
        let writers = writers.filter(|entry| entry.fields_v1.as_ref().is_some_and(|it| !it.0["f:zones"].is_null()));
        Self {
            zones: entries("zones").filter_map(|zone| zone["name"].as_str()).map(Into::into).collect(),
            policy: Policy::new(policy, attribute("topologyManagerScope").or(in_word(&SCOPES))),
            last_change: writers.filter_map(|entry| entry.time.clone()).max().or(object.creation_timestamp()),
        }
    }
}
