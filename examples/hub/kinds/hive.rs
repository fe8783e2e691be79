//! Hive's kinds, and those that extend it.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, LabelSelector, Time};
use kube::CustomResource;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{LocalRef, Ref};

#[derive(CustomResource, Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[kube(group = "hive.openshift.io", version = "v1", kind = "ClusterDeployment", namespaced)]
#[kube(schema = "disabled", derive = "Default")]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct ClusterDeploymentSpec {
    pub(crate) cluster_name: String,
    pub(crate) base_domain: String,
    pub(crate) cluster_install_ref: Option<InstallRef>,
    pub(crate) platform: ClusterPlatform,
    pub(crate) pull_secret_ref: Option<LocalRef>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct InstallRef {
    pub(crate) group: String,
    pub(crate) version: String,
    pub(crate) kind: String,
    pub(crate) name: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct ClusterPlatform {
    pub(crate) agent_bare_metal: Option<AgentBareMetal>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct AgentBareMetal {
    pub(crate) agent_selector: LabelSelector,
}

#[derive(CustomResource, Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[kube(group = "hive.openshift.io", version = "v1", kind = "ClusterImageSet")]
#[kube(schema = "disabled", derive = "Default")]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct ClusterImageSetSpec {
    pub(crate) release_image: String,
}

#[derive(CustomResource, Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[kube(group = "extensions.hive.openshift.io", version = "v1alpha1", kind = "ImageClusterInstall", namespaced)]
#[kube(schema = "disabled", derive = "Default", status = "InstallStatus")]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct ImageClusterInstallSpec {
    pub(crate) cluster_deployment_ref: Option<LocalRef>,
    pub(crate) bare_metal_host_ref: Option<Ref>,
    pub(crate) machine_network: String,
    pub(crate) cluster_metadata: Option<ClusterMetadata>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct ClusterMetadata {
    #[serde(rename = "clusterID")]
    pub(crate) cluster_id: String,
    #[serde(rename = "infraID")]
    pub(crate) infra_id: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct InstallStatus {
    pub(crate) conditions: Vec<Condition>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) bare_metal_host_ref: Option<Ref>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) boot_time: Option<Time>,
}

#[derive(CustomResource, Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[kube(group = "extensions.hive.openshift.io", version = "v1beta1", kind = "AgentClusterInstall", namespaced)]
#[kube(schema = "disabled", derive = "Default")]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct AgentClusterInstallSpec {
    pub(crate) cluster_deployment_ref: LocalRef,
    pub(crate) image_set_ref: Option<LocalRef>,
    pub(crate) platform_type: String,
    pub(crate) provision_requirements: Requirements,
    pub(crate) networking: Networking,
    #[serde(rename = "apiVIPs")]
    pub(crate) api_vips: Vec<String>,
    #[serde(rename = "ingressVIPs")]
    pub(crate) ingress_vips: Vec<String>,
    pub(crate) ssh_public_key: Option<String>,
    pub(crate) proxy: Option<Value>,
    pub(crate) disk_encryption: Option<Value>,
    pub(crate) masters_schedulable: bool,
    pub(crate) manifests_config_map_refs: Vec<LocalRef>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Requirements {
    pub(crate) control_plane_agents: u32,
    pub(crate) worker_agents: u32,
}

/// It also has `userManagedNetworking`, which is not ours to write.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Networking {
    pub(crate) cluster_network: Vec<ClusterNetwork>,
    pub(crate) service_network: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct ClusterNetwork {
    pub(crate) cidr: String,
    pub(crate) host_prefix: u8,
}
