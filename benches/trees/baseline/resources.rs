//! The fields of the custom resources that the baselines read.

use std::borrow::Cow;

use k8s_openapi::{
    ClusterResourceScope,
    apimachinery::pkg::apis::meta::v1::{LabelSelector, ObjectMeta},
};
use kube::Resource;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Deserialize)]
pub(super) struct Root {
    pub(super) metadata: ObjectMeta,
    pub(super) spec: RootSpec,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct RootSpec {
    pub(super) node_groups: Vec<NodeGroup>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct NodeGroup {
    pub(super) pool_name: String,
    #[serde(default)]
    pub(super) config: GroupConfig,
}

/// With the defaults filled in, as the status repeats it. Only the period reaches the DaemonSet.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct GroupConfig {
    pods_fingerprinting: Cow<'static, str>,
    info_refresh_mode: Cow<'static, str>,
    pub(super) info_refresh_period: Cow<'static, str>,
    info_refresh_pause: Cow<'static, str>,
}

impl Default for GroupConfig {
    fn default() -> Self {
        Self {
            pods_fingerprinting: "EnabledExclusiveResources".into(),
            info_refresh_mode: "Periodic".into(),
            info_refresh_period: "10s".into(),
            info_refresh_pause: "Disabled".into(),
        }
    }
}

#[derive(Clone, Debug, Deserialize)]
pub(super) struct Pool {
    metadata: ObjectMeta,
    spec: PoolSpec,
    #[serde(default)]
    status: PoolStatus,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct PoolSpec {
    #[serde(default)]
    paused: bool,
    node_selector: Option<LabelSelector>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct PoolStatus {
    conditions: Vec<PoolCondition>,
}

#[derive(Clone, Debug, Deserialize)]
struct PoolCondition {
    r#type: String,
    status: String,
}

impl Pool {
    /// The selector of its nodes, unless they are rolling.
    pub(super) fn settled_nodes(&self) -> Option<&LabelSelector> {
        let rolling = self.status.conditions.iter().any(|it| it.r#type == "Updated" && it.status == "False");
        self.spec.node_selector.as_ref().filter(|_| !self.spec.paused && !rolling)
    }
}

macro_rules! cluster_resource {
    ($type:ty, $group:literal, $kind:literal, $plural:literal) => {
        impl Resource for $type {
            type DynamicType = ();
            type Scope = ClusterResourceScope;

            fn kind(_: &()) -> Cow<'_, str> {
                $kind.into()
            }

            fn group(_: &()) -> Cow<'_, str> {
                $group.into()
            }

            fn version(_: &()) -> Cow<'_, str> {
                "v1".into()
            }

            fn plural(_: &()) -> Cow<'_, str> {
                $plural.into()
            }

            fn meta(&self) -> &ObjectMeta {
                &self.metadata
            }

            fn meta_mut(&mut self) -> &mut ObjectMeta {
                &mut self.metadata
            }
        }
    };
}

cluster_resource!(Root, "nodetopology.openshift.io", "NUMAResourcesOperator", "numaresourcesoperators");
cluster_resource!(Pool, "machineconfiguration.openshift.io", "MachineConfigPool", "machineconfigpools");
