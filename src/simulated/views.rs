//! The simulated controllers' views of kinds of which they need more, or much less, than the operator does.

use std::collections::BTreeMap;

use k8s_openapi::{
    ClusterResourceScope, NamespaceResourceScope,
    api::{
        apps::v1::{self as apps, DaemonSetUpdateStrategy},
        core::v1::{NodeAffinity, Toleration},
    },
    apimachinery::pkg::apis::meta::v1::LabelSelector,
};
use kube::{
    api::{ObjectMeta, TypeMeta},
    core::Selector,
};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::{
    api::machine_config::{self, PoolCondition},
    platform::selector,
};

/// Makes a type with a `metadata` field stand for the same kind as another.
macro_rules! view {
    ($view:ty as $kind:ty, $scope:ty) => {
        impl k8s_openapi::Resource for $view {
            const API_VERSION: &'static str = <$kind as k8s_openapi::Resource>::API_VERSION;
            const GROUP: &'static str = <$kind as k8s_openapi::Resource>::GROUP;
            const KIND: &'static str = <$kind as k8s_openapi::Resource>::KIND;
            const VERSION: &'static str = <$kind as k8s_openapi::Resource>::VERSION;
            const URL_PATH_SEGMENT: &'static str = <$kind as k8s_openapi::Resource>::URL_PATH_SEGMENT;
            type Scope = $scope;
        }

        impl k8s_openapi::Metadata for $view {
            type Ty = ObjectMeta;

            fn metadata(&self) -> &ObjectMeta {
                &self.metadata
            }

            fn metadata_mut(&mut self) -> &mut ObjectMeta {
                &mut self.metadata
            }
        }
    };
}

/// A MachineConfig with all of its spec, unchecked, so that a malformed one is a failure to render and not to read.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct MachineConfig {
    api_version: String,
    kind: String,
    pub(super) metadata: ObjectMeta,
    pub(super) spec: Value,
}
view!(MachineConfig as machine_config::MachineConfig, ClusterResourceScope);

impl Default for MachineConfig {
    fn default() -> Self {
        let TypeMeta { api_version, kind } = TypeMeta::resource::<Self>();
        Self { api_version, kind, metadata: ObjectMeta::default(), spec: Map::new().into() }
    }
}

/// A KubeletConfig with a status to write.
#[derive(Debug, Default, Deserialize, Serialize)]
#[serde(default)]
pub(super) struct KubeletConfig {
    pub(super) metadata: ObjectMeta,
    pub(super) spec: machine_config::KubeletConfigSpec,
    pub(super) status: Option<KubeletConfigStatus>,
}
view!(KubeletConfig as machine_config::KubeletConfig, ClusterResourceScope);

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct KubeletConfigStatus {
    pub(super) observed_generation: Option<i64>,
    #[serde(default)]
    pub(super) conditions: Vec<PoolCondition>,
}

/// The pools that a KubeletConfig or a ContainerRuntimeConfig selects. An absent, empty or malformed selector has none.
pub(super) fn selected_pools(labels: Option<&LabelSelector>) -> Option<Selector> {
    selector::parse(labels?).ok().filter(|selector| !selector.selects_all())
}

/// A DaemonSet with only what says where its pods go and how fast they are replaced.
#[derive(Debug, Default, Deserialize, Serialize)]
#[serde(default)]
pub(super) struct DaemonSet {
    pub(super) metadata: ObjectMeta,
    pub(super) spec: DaemonSetSpec,
    pub(super) status: Option<apps::DaemonSetStatus>,
}
view!(DaemonSet as apps::DaemonSet, NamespaceResourceScope);

#[derive(Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct DaemonSetSpec {
    pub(super) template: PodTemplate,
    pub(super) update_strategy: DaemonSetUpdateStrategy,
}

#[derive(Debug, Default, Deserialize, Serialize)]
#[serde(default)]
pub(super) struct PodTemplate {
    pub(super) spec: Placement,
}

#[derive(Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Placement {
    pub(super) node_selector: BTreeMap<String, String>,
    pub(super) affinity: Affinity,
    pub(super) tolerations: Vec<Toleration>,
}

#[derive(Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Affinity {
    pub(super) node_affinity: NodeAffinity,
}
