use k8s_openapi::{api::apps::v1::Deployment, apimachinery::pkg::apis::meta::v1::Condition};
use kube::CustomResource;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

#[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[kube(group = "example.com", version = "v1", kind = "Release", namespaced, status = "ReleaseStatus")]
#[serde(rename_all = "camelCase")]
pub(crate) struct ReleaseSpec {
    /// In the order of the rollout.
    pub(crate) clusters: Vec<String>,
    /// How many clusters change at a time. The default is 3.
    pub(crate) at_once: Option<u16>,
    #[schemars(schema_with = "any_object")]
    pub(crate) manifest: Deployment,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub(crate) struct ReleaseStatus {
    /// How many clusters run the manifest.
    pub(crate) updated: usize,
    pub(crate) conditions: Vec<Condition>,
}

fn any_object(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
}
