//! The NUMAResourcesOperator resource. Doc comments here become the descriptions in its CRD.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, OwnerReference};
use kube::Resource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    LogLevel,
    group_config::GroupConfig,
    resource,
    rollout::{RolloutSpec, Unchecked},
    status::OperatorStatus,
};

/// The only name that the resource may have.
pub(crate) const NAME: &str = "numaresourcesoperator";

resource! {
    NUMAResourcesOperator in "nodetopology.openshift.io" / "v1" as "numaresourcesoperators" {
        spec: OperatorSpec,
        #[serde(skip_serializing_if = "Option::is_none")]
        status: Option<OperatorStatus>,
    }
}

/// Whether an owner reference is to the resource. Any uid counts, since a restore changes it.
pub(crate) fn is_referred_to_by(owner: &OwnerReference) -> bool {
    let group = owner.api_version.split_once('/').map_or("", |(group, _)| group);
    group == NUMAResourcesOperator::group(&()) && owner.kind == NUMAResourcesOperator::kind(&()) && owner.name == NAME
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
    /// When pools reboot and exporters restart. Without it, both happen as soon as a change calls for them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) rollout: Option<Unchecked<RolloutSpec>>,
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
    /// Stops all writes for this group. The others go on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) suspend: Option<Unchecked<bool>>,
    /// Gives this group's exporters an image or a log level of their own, as for a canary.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) exporter: Option<Box<Unchecked<ExporterOverride>>>,
}

/// What differs for one group's exporters.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct ExporterOverride {
    /// Their image; refused unless the operator runs with EXPORTER_IMAGE_RESTRICTION=false.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) image: Option<String>,
    /// How much they log.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) log_level: Option<LogLevel>,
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

/// The resource, read for no more than the pools that its status lists as deployed.
pub(crate) mod deployed {
    use serde::{Deserialize, Serialize};

    use crate::api::or_default;

    super::resource! {
        NUMAResourcesOperator in "nodetopology.openshift.io" / "v1" as "numaresourcesoperators" {
            #[serde(deserialize_with = "or_default")]
            status: Status,
        }
    }

    #[derive(Clone, Debug, Default, Deserialize, Serialize)]
    #[serde(default, rename_all = "camelCase")]
    pub(crate) struct Status {
        pub(crate) node_groups: Vec<Group>,
    }

    #[derive(Clone, Debug, Deserialize, Serialize)]
    pub(crate) struct Group {
        pub(crate) selector: String,
    }
}
