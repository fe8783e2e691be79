//! Stand-ins for OpenShift's CRDs.

use k8s_openapi::{
    Resource,
    apiextensions_apiserver::pkg::apis::apiextensions::v1::{
        CustomResourceDefinition, CustomResourceSubresourceStatus, CustomResourceSubresources,
    },
};
use serde_json::json;

use crate::{
    Platform,
    api::{
        crd,
        machine_config::{ContainerRuntimeConfig, KubeletConfig, MachineConfig, MachineConfigPool},
        openshift::{APIServer, ClusterOperator, ClusterVersion, Infrastructure, SecurityContextConstraints},
    },
};

/// CRDs for the kinds that a platform serves and the operator uses. They accept any content.
pub fn platform_crds(platform: Platform) -> Vec<CustomResourceDefinition> {
    let mut crds = Vec::new();
    if platform.has_openshift_apis() {
        crds.extend([
            permissive_crd::<APIServer>(""),
            permissive_crd::<ClusterOperator>("co"),
            permissive_crd::<ClusterVersion>(""),
            permissive_crd::<Infrastructure>(""),
            permissive_crd::<SecurityContextConstraints>("scc"),
        ]);
    }
    if platform == Platform::OpenShift {
        crds.extend([
            permissive_crd::<MachineConfigPool>("mcp"),
            permissive_crd::<MachineConfig>("mc"),
            permissive_crd::<KubeletConfig>(""),
            permissive_crd::<ContainerRuntimeConfig>("ctrcfg"),
        ]);
    }
    crds
}

fn permissive_crd<K: Resource>(short_name: &str) -> CustomResourceDefinition {
    let mut version =
        crd::version(K::VERSION, true, json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true}));
    let status = Some(CustomResourceSubresourceStatus(json!({})));
    version.subresources = Some(CustomResourceSubresources { status, scale: None });
    crd::definition::<K>(short_name, vec![version])
}
