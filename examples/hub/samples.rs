//! The objects that the tour and the tests start from.

use k8s_openapi::api::core::v1::Secret;
use serde_json::{Value, json};

use crate::{Failure, agent::INFRA_ENV_LABEL, kinds::ClusterDeployment, site::Site};

/// An ImageClusterInstall whose ClusterDeployment and host are both named `edge`.
pub(crate) fn install(namespace: &str) -> Value {
    json!({"spec": {
        "clusterDeploymentRef": {"name": "edge"},
        "bareMetalHostRef": {"name": "edge", "namespace": namespace},
        "machineNetwork": "192.0.2.0/24",
    }})
}

/// Creates the ClusterDeployment `edge` and its pull secret.
pub(crate) async fn create_edge_deployment(site: &Site) -> Result<(), Failure> {
    // Base64 for `{}`.
    site.create::<Secret>("pull", json!({"data": {".dockerconfigjson": "e30="}})).await?;
    let spec = json!({"clusterName": "edge", "baseDomain": "example.com", "pullSecretRef": {"name": "pull"}});
    site.create::<ClusterDeployment>("edge", json!({"spec": spec})).await
}

pub(crate) fn host(state: &str) -> Value {
    json!({"spec": {}, "status": {"provisioning": {"state": state}, "hardware": {"nics": [{"ip": "192.0.2.10"}]}}})
}

/// An Agent that is bound to the ClusterDeployment `core`, and belongs to the InfraEnv `core`.
pub(crate) fn agent(hostname: &str, stage: &str) -> Value {
    json!({
        "metadata": {"labels": {INFRA_ENV_LABEL: "core"}},
        "spec": {"clusterDeploymentName": {"name": "core"}, "hostname": hostname},
        "status": {"progress": {"currentStage": stage}},
    })
}

pub(crate) fn control_plane() -> Value {
    json!({"spec": {
        "version": "4.20.0",
        "baseDomain": "example.com",
        "pullSecretRef": {"name": "pull"},
        "agents": {"controlPlaneAgents": 3, "workerAgents": 2},
        "networking": {"clusterNetwork": [{"cidr": "10.128.0.0/14", "hostPrefix": 23}], "serviceNetwork": ["172.30.0.0/16"]},
        "apiVIPs": ["192.0.2.2"],
        "ingressVIPs": ["192.0.2.3"],
    }})
}

/// The Secret for the spoke of the ClusterDeployment `core`.
pub(crate) fn kubeconfig() -> Value {
    let cluster = json!({"name": "core", "cluster": {"server": "https://core.invalid"}});
    let context = json!({"name": "core", "context": {"cluster": "core"}});
    let kubeconfig = json!({"clusters": [cluster], "contexts": [context], "current-context": "core"});
    json!({"data": {"kubeconfig": k8s_openapi::ByteString(kubeconfig.to_string().into())}})
}
