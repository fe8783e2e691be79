//! The NodeResourceTopology API, which the exporters write and the scheduler reads. The operator only installs it.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{crd, resource};

resource! {
    NodeResourceTopology in "topology.node.k8s.io" / "v1alpha2" as "noderesourcetopologies" {}
}

/// How one node's resources are divided among its NUMA zones.
#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Topology {
    /// The node's zones.
    zones: Vec<Zone>,
    /// Facts about the whole node, such as its topology manager's policy.
    attributes: Option<Vec<Attribute>>,
    /// The topology manager's policy and scope as one word. Newer readers use the attributes.
    topology_policies: Option<Vec<String>>,
}

/// A part of a node that has resources of its own.
#[derive(Deserialize, Serialize, JsonSchema)]
struct Zone {
    /// Its name, such as node-0.
    name: String,
    /// What kind of part it is, such as Node for a NUMA node.
    r#type: String,
    /// The zone that contains it.
    parent: Option<String>,
    /// Its distance to each zone.
    costs: Option<Vec<Cost>>,
    /// Facts about it.
    attributes: Option<Vec<Attribute>>,
    /// What it holds.
    resources: Option<Vec<Amounts>>,
}

/// A named fact.
#[derive(Deserialize, Serialize, JsonSchema)]
struct Attribute {
    name: String,
    value: String,
}

/// The distance to the named zone.
#[derive(Deserialize, Serialize, JsonSchema)]
struct Cost {
    name: String,
    value: i64,
}

/// How much of one resource a zone has.
#[derive(Deserialize, Serialize, JsonSchema)]
struct Amounts {
    /// The resource, such as cpu.
    name: String,
    /// All that there is.
    #[schemars(schema_with = "quantity")]
    capacity: String,
    /// What pods may use of it.
    #[schemars(schema_with = "quantity")]
    allocatable: String,
    /// What no pod uses now.
    #[schemars(schema_with = "quantity")]
    available: String,
}

fn quantity(_: &mut SchemaGenerator) -> Schema {
    let number = r"[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)";
    json_schema!({"x-kubernetes-int-or-string": true, "pattern": format!("^{number}([KMGTPE]i|[numkMGTPE]|[eE]{number})?$")})
}

pub(crate) fn definition() -> CustomResourceDefinition {
    let mut current = crd::schema::<Topology>();
    for (field, type_) in [("apiVersion", "string"), ("kind", "string"), ("metadata", "object")] {
        current["properties"][field] = json!({"type": type_});
    }
    let mut first = current.clone();
    first["properties"].as_object_mut().map(|fields| fields.remove("attributes"));
    first["required"] = json!(["topologyPolicies", "zones"]);
    let versions = vec![crd::version("v1alpha1", false, first), crd::version("v1alpha2", true, current)];
    let mut definition = crd::definition::<NodeResourceTopology>("node-res-topo", versions);
    // The API server refuses a group under k8s.io without the address of its API review.
    let approval = ("api-approved.kubernetes.io".into(), "https://github.com/kubernetes/enhancements/pull/1870".into());
    definition.metadata.annotations = Some([approval].into());
    definition
}
