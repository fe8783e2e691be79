//! The custom kinds of the scenarios. Their schemas are loose, so that a server stores what the types cannot decode.

use std::collections::BTreeMap;

use k8s_openapi::{
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
    apimachinery::pkg::apis::meta::v1::Condition,
};
use kube::CustomResource;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// The root. Each of its trees keeps the ConfigMap `<grove>-<tree>`.
#[derive(CustomResource, Clone, Debug, Default, Deserialize, Serialize)]
#[kube(group = "test.coppice.dev", version = "v1", kind = "Grove", namespaced, status = "GroveStatus")]
#[kube(schema = "disabled")]
#[serde(default)]
pub(crate) struct GroveSpec {
    pub(crate) trees: BTreeMap<String, TreeSpec>,
    pub(crate) shared: Option<TreeSpec>,
    pub(crate) paused: bool,
    pub(crate) budget: Option<usize>,
    /// For how many seconds after the plan an observer cannot tell whether something under that budget is disrupted.
    pub(crate) doubt: Option<u64>,
    /// A ConfigMap for the plan to wait for, with its last trees running.
    pub(crate) needs: Option<String>,
    pub(crate) plan: Act,
    pub(crate) status: Act,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub(crate) struct TreeSpec {
    pub(crate) value: u32,
    /// A ConfigMap to wait for.
    pub(crate) needs: Option<String>,
    pub(crate) act: Act,
    /// How many bytes the tree adds to the full status.
    pub(crate) ballast: usize,
}

/// How a plan, a pass or a status goes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize)]
pub(crate) enum Act {
    #[default]
    Work,
    Panic,
    Hang,
    Reject,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub(crate) struct GroveStatus {
    pub(crate) conditions: Vec<Condition>,
    pub(crate) trees: BTreeMap<String, TreeStatus>,
    pub(crate) brief: bool,
    /// The schema prunes this.
    pub(crate) unlisted: usize,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub(crate) struct TreeStatus {
    pub(crate) reason: String,
    pub(crate) message: String,
    pub(crate) value: u32,
    pub(crate) ballast: String,
}

/// A child with more fields than this type models. `spec.soil.kind` is immutable once set.
#[derive(CustomResource, Clone, Debug, Default, Deserialize, Serialize)]
#[kube(group = "test.coppice.dev", version = "v1", kind = "Plot", namespaced, status = "PlotStatus")]
#[kube(schema = "disabled", derive = "Default")]
#[serde(default)]
pub(crate) struct PlotSpec {
    pub(crate) soil: Soil,
    pub(crate) beds: Vec<Bed>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default)]
pub(crate) struct Soil {
    pub(crate) depth: u32,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) struct Bed {
    pub(crate) name: String,
    pub(crate) width: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
pub(crate) struct PlotStatus {
    pub(crate) dug: u32,
}

pub(crate) fn crds() -> [CustomResourceDefinition; 3] {
    let any = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    let grove_status = json!({"type": "object", "properties": {
        "conditions": {"type": "array", "items": any},
        "trees": any,
        "brief": {"type": "boolean"},
        "foreign": {"type": "string"},
    }});
    let soil = json!({
        "type": "object",
        "properties": {"depth": {"type": "integer"}, "kind": {"type": "string", "maxLength": 20}},
        "x-kubernetes-validations": [{"rule": "!has(oldSelf.kind) || (has(self.kind) && self.kind == oldSelf.kind)"}],
    });
    let plot_spec =
        json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true, "properties": {"soil": soil}});
    [crd("Grove", &any, &grove_status), crd("Plot", &plot_spec, &any), crd("Rig", &any, &any)]
}

pub(crate) fn crd(kind: &str, spec: &Value, status: &Value) -> CustomResourceDefinition {
    let plural = format!("{}s", kind.to_lowercase());
    serde_json::from_value(json!({
        "metadata": {"name": format!("{plural}.test.coppice.dev")},
        "spec": {
            "group": "test.coppice.dev",
            "names": {"kind": kind, "plural": plural},
            "scope": "Namespaced",
            "versions": [{
                "name": "v1", "served": true, "storage": true, "subresources": {"status": {}},
                "schema": {"openAPIV3Schema": {"type": "object", "properties": {"spec": spec, "status": status}}},
            }],
        },
    }))
    .unwrap()
}
