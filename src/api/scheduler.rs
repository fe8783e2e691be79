//! The NUMAResourcesScheduler resource. Doc comments here become the descriptions in its CRD.

use k8s_openapi::{
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
    apimachinery::pkg::apis::meta::v1::Condition,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{
    LogLevel, Switch, crd, resource,
    status::{NamespacedName, RelatedObject},
};
use crate::go_compat::duration;

/// The only name that the resource may have.
pub(crate) const NAME: &str = "numaresourcesscheduler";

resource! {
    NUMAResourcesScheduler in "nodetopology.openshift.io" / "v1" as "numaresourcesschedulers" {
        spec: SchedulerSpec,
        #[serde(skip_serializing_if = "Option::is_none")]
        status: Option<SchedulerStatus>,
    }
}

/// How the NUMA-aware scheduler runs.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct SchedulerSpec {
    /// The scheduler's image, named by a trusted digest unless the operator runs with SCHEDULER_IMAGE_VALIDATION=false.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(crate) image_spec: String,
    /// What pods put in spec.schedulerName to use it. Default: topo-aware-scheduler.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(crate) scheduler_name: String,
    /// How much the scheduler logs.
    pub(crate) log_level: LogLevel,
    /// The time between resyncs of its cache, rounded to whole seconds. 0 turns the cache off. Default: 5s.
    // Text, so that a malformed period is reported and does not make the resource unreadable.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(regex(pattern = duration::PATTERN))]
    pub(crate) cache_resync_period: Option<String>,
    /// Whether it writes the state of its cache to /run/pfpstatus. Default: DumpJSONFile.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) cache_resync_debug: Option<ResyncDebug>,
    /// Which pods of other schedulers make it resync: those with exclusive resources, or all. Default: Relaxed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) cache_resync_detection: Option<ResyncDetection>,
    /// Whether its cache has a watch on pods of its own. Default: Shared where kubelets leave out finished pods.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) scheduler_informer: Option<Informer>,
    /// How it ranks the nodes that fit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) scoring_strategy: Option<ScoringStrategy>,
    /// Whether it takes NUMA zones into account when it preempts. Default: Disabled.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) preemption_mode: Option<Switch>,
    /// How many pods, at most one for each control-plane node. Default: 3 if there are that many nodes, else 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) replicas: Option<i32>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub(crate) enum ResyncDebug {
    Disabled,
    #[default]
    #[serde(rename = "DumpJSONFile")]
    DumpJsonFile,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub(crate) enum ResyncDetection {
    #[default]
    Relaxed,
    Aggressive,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub(crate) enum Informer {
    Shared,
    Dedicated,
}

/// How nodes are ranked.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub(crate) struct ScoringStrategy {
    /// Which nodes come first. Default: LeastAllocated.
    #[serde(rename = "type", skip_serializing_if = "Option::is_none")]
    pub(crate) type_: Option<Scoring>,
    /// How much each resource counts.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) resources: Vec<ResourceWeight>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub(crate) enum Scoring {
    #[default]
    LeastAllocated,
    MostAllocated,
    BalancedAllocation,
}

/// One resource's share in a node's score.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
pub(crate) struct ResourceWeight {
    /// The resource, such as cpu.
    pub(crate) name: String,
    /// Its weight.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) weight: Option<i64>,
}

/// What the operator has achieved.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct SchedulerStatus {
    /// The generation of the resource that this status is about.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) observed_generation: Option<i64>,
    /// Available, Upgradeable, Progressing, Degraded, DedicatedInformerActive and Ready.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) conditions: Vec<Condition>,
    /// The scheduler's Deployment.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) deployment: Option<NamespacedName>,
    /// What pods put in spec.schedulerName to use it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) scheduler_name: Option<String>,
    /// The time between resyncs of its cache.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) cache_resync_period: Option<String>,
    /// Objects to collect when troubleshooting.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) related_objects: Vec<RelatedObject>,
}

pub(crate) fn definition() -> CustomResourceDefinition {
    let mut schema = crd::root::<SchedulerSpec, SchedulerStatus>("Runs a scheduler that knows the nodes' NUMA zones.");
    schema["properties"]["spec"]["required"] = json!(["imageSpec"]);
    crd::singleton::<NUMAResourcesScheduler>("numaressched", NAME, schema.clone(), schema)
}
