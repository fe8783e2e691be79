//! The resources of OpenShift's Machine Config Operator.

use k8s_openapi::apimachinery::pkg::{
    apis::meta::v1::{LabelSelector, Time},
    util::intstr::IntOrString,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{or_default, resource};

/// The label by which pools usually select their MachineConfigs.
pub(crate) const ROLE_LABEL: &str = "machineconfiguration.openshift.io/role";

/// The pool of most nodes, and the role of the MachineConfigs that custom pools inherit.
pub(crate) const WORKER: &str = "worker";

resource! {
    MachineConfigPool in "machineconfiguration.openshift.io" / "v1" as "machineconfigpools" {
        spec: PoolSpec,
        #[serde(deserialize_with = "or_default")]
        status: PoolStatus,
    }
}

resource! {
    MachineConfig in "machineconfiguration.openshift.io" / "v1" as "machineconfigs" {
        spec: MachineConfigSpec,
    }
}

resource! {
    KubeletConfig in "machineconfiguration.openshift.io" / "v1" as "kubeletconfigs" {
        spec: KubeletConfigSpec,
        #[serde(deserialize_with = "or_default")]
        status: ConfigStatus,
    }
}

resource! {
    ContainerRuntimeConfig in "machineconfiguration.openshift.io" / "v1" as "containerruntimeconfigs" {
        spec: ContainerRuntimeConfigSpec,
        #[serde(deserialize_with = "or_default")]
        status: ConfigStatus,
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct PoolSpec {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) machine_config_selector: Option<LabelSelector>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) node_selector: Option<LabelSelector>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) max_unavailable: Option<IntOrString>,
    pub(crate) paused: bool,
    /// The rendered MachineConfig that the nodes are heading to.
    pub(crate) configuration: Configuration,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct PoolStatus {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) observed_generation: Option<i64>,
    /// The rendered MachineConfig that all nodes last reached.
    pub(crate) configuration: Configuration,
    pub(crate) machine_count: i32,
    pub(crate) updated_machine_count: i32,
    pub(crate) ready_machine_count: i32,
    pub(crate) unavailable_machine_count: i32,
    pub(crate) degraded_machine_count: i32,
    #[serde(deserialize_with = "or_default")]
    pub(crate) conditions: Vec<PoolCondition>,
}

impl PoolStatus {
    /// The condition of this type, if it has this status.
    pub(crate) fn condition(&self, type_: &str, status: &str) -> Option<&PoolCondition> {
        self.conditions.iter().find(|condition| condition.type_ == type_ && condition.status == status)
    }
}

/// A rendered MachineConfig, and those that it was merged from.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub(crate) struct Configuration {
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(crate) name: String,
    #[serde(deserialize_with = "or_default", skip_serializing_if = "Vec::is_empty")]
    pub(crate) source: Vec<Source>,
}

impl Configuration {
    pub(crate) fn lists(&self, machine_config: &str) -> bool {
        self.source.iter().any(|source| source.name == machine_config)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Source {
    pub(crate) api_version: String,
    pub(crate) kind: String,
    pub(crate) name: String,
}

/// A condition of a MachineConfigPool.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct PoolCondition {
    /// What it is about, such as Updated.
    #[serde(default, rename = "type")]
    pub(crate) type_: String,
    /// True, False or Unknown.
    #[serde(default)]
    pub(crate) status: String,
    /// Why, for programs.
    #[serde(default)]
    pub(crate) reason: String,
    /// Why, for people.
    #[serde(default)]
    pub(crate) message: String,
    /// When the status last changed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) last_transition_time: Option<Time>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub(crate) struct MachineConfigSpec {
    /// An Ignition configuration, which the API server does not check.
    #[serde(skip_serializing_if = "Value::is_null")]
    pub(crate) config: Value,
    /// Kernel arguments, extensions and the like.
    #[serde(flatten)]
    pub(crate) system: serde_json::Map<String, Value>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct KubeletConfigSpec {
    pub(crate) machine_config_pool_selector: Option<LabelSelector>,
    /// A KubeletConfiguration, which the API server does not check.
    pub(crate) kubelet_config: Value,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct ContainerRuntimeConfigSpec {
    pub(crate) machine_config_pool_selector: Option<LabelSelector>,
}

/// The status of a KubeletConfig or a ContainerRuntimeConfig.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub(crate) struct ConfigStatus {
    #[serde(deserialize_with = "or_default")]
    conditions: Vec<PoolCondition>,
}

impl ConfigStatus {
    /// Why the Machine Config Operator rejects it, if it does. Only the last condition counts.
    pub(crate) fn rejection(&self) -> Option<&str> {
        let last = self.conditions.last()?;
        (last.type_ == "Failure" || (last.type_ == "Accepted" && last.status == "False")).then_some(&last.message)
    }
}
