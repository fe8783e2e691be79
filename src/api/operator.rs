//! The NUMAResourcesOperator resource. Doc comments here become the descriptions in its CRD.

use std::collections::BTreeMap;

use k8s_openapi::{api::core::v1::Toleration, apimachinery::pkg::apis::meta::v1::LabelSelector};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{LogLevel, Switch, resource, status::OperatorStatus};
use crate::go::duration;

/// The only name that the resource may have.
pub(crate) const NAME: &str = "numaresourcesoperator";

resource! {
    NUMAResourcesOperator in "nodetopology.openshift.io" / "v1" as "numaresourcesoperators" {
        spec: OperatorSpec,
        #[serde(skip_serializing_if = "Option::is_none")]
        status: Option<OperatorStatus>,
    }
}

/// Which nodes get a topology exporter, and how it runs there.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct OperatorSpec {
    /// The groups of nodes. Each advances on its own.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) node_groups: Vec<NodeGroup>,
    /// Deprecated. The exporter's image; refused unless the operator runs with EXPORTER_IMAGE_RESTRICTION=false.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) image_spec: Option<String>,
    /// How much the exporters log.
    pub(crate) log_level: LogLevel,
    /// Pods that the exporters leave out of their accounts.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) pod_excludes: Vec<PodExclude>,
}

/// One group of nodes, named by exactly one of poolName and machineConfigPoolSelector.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct NodeGroup {
    /// A MachineConfigPool on OpenShift, a NodePool on HyperShift, or a value of the pool label on Kubernetes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) pool_name: Option<String>,
    /// Selects MachineConfigPools by their labels. OpenShift only.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) machine_config_pool_selector: Option<LabelSelector>,
    /// At most 8. "config.node.openshift-kni.io/selinux-policy: custom" installs an SELinux policy, which reboots the nodes.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) annotations: BTreeMap<String, String>,
    /// How this group's exporters run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) config: Option<GroupConfig>,
}

/// How a group's exporters run.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct GroupConfig {
    /// Which pods the fingerprint of a node covers. Default: EnabledExclusiveResources.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) pods_fingerprinting: Option<Fingerprinting>,
    /// What makes the exporter refresh its data. Default: Periodic.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) info_refresh_mode: Option<RefreshMode>,
    /// The time between refreshes, such as 30s or 1m30s. 0 turns them off. Default: 10s.
    // Text, so that one malformed period fails its own group and not the whole resource.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(regex(pattern = duration::PATTERN))]
    pub(crate) info_refresh_period: Option<String>,
    /// Enabled stops the exporter from publishing. Default: Disabled.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) info_refresh_pause: Option<Switch>,
    /// The exporter pods' tolerations.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) tolerations: Vec<Toleration>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub(crate) enum Fingerprinting {
    Disabled,
    Enabled,
    #[default]
    EnabledExclusiveResources,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub(crate) enum RefreshMode {
    #[default]
    Periodic,
    Events,
    PeriodicAndEvents,
}

/// Pods, by glob patterns.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub(crate) struct PodExclude {
    /// A pattern for the pod's namespace.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(crate) namespace: String,
    /// A pattern for the pod's name.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(crate) name: String,
}
