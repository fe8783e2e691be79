//! OpenShift's cluster configuration and security resources.

use serde::{Deserialize, Serialize};

use super::{or_default, resource};

resource! {
    APIServer in "config.openshift.io" / "v1" as "apiservers" {
        spec: ApiServerSpec,
    }
}

resource! {
    ClusterOperator in "config.openshift.io" / "v1" as "clusteroperators" {
        status: Option<ClusterOperatorStatus>,
    }
}

// Only the command line, which detects the platform, reads these two.
#[cfg(feature = "cli")]
resource! {
    ClusterVersion in "config.openshift.io" / "v1" as "clusterversions" {}
}

#[cfg(feature = "cli")]
resource! {
    Infrastructure in "config.openshift.io" / "v1" as "infrastructures" {
        status: Option<InfrastructureStatus>,
    }
}

#[cfg(feature = "cli")]
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct InfrastructureStatus {
    pub(crate) control_plane_topology: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct ApiServerSpec {
    pub(crate) tls_security_profile: Option<TlsSecurityProfile>,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) struct TlsSecurityProfile {
    #[serde(rename = "type")]
    pub(crate) type_: Option<String>,
    pub(crate) custom: Option<CustomTlsProfile>,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) struct CustomTlsProfile {
    #[serde(rename = "minTLSVersion")]
    pub(crate) min_tls_version: Option<String>,
    pub(crate) ciphers: Option<Vec<String>>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub(crate) struct ClusterOperatorStatus {
    #[serde(default, deserialize_with = "or_default")]
    versions: Vec<OperandVersion>,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
struct OperandVersion {
    #[serde(default)]
    name: String,
    version: String,
}

impl ClusterOperator {
    pub(crate) fn version(&self) -> Option<&str> {
        let versions = &self.status.as_ref()?.versions;
        Some(&versions.iter().find(|it| it.name == "operator").or(versions.first())?.version)
    }
}

resource! {
    /// The schema requires the capabilities and the priority even when they are `null`, so no patch may remove them.
    SecurityContextConstraints in "security.openshift.io" / "v1" as "securitycontextconstraints" {
        allow_host_dir_volume_plugin: bool,
        #[serde(rename = "allowHostIPC")]
        allow_host_ipc: bool,
        allow_host_network: bool,
        #[serde(rename = "allowHostPID")]
        allow_host_pid: bool,
        allow_host_ports: bool,
        allow_privileged_container: bool,
        read_only_root_filesystem: bool,
        allowed_capabilities: Option<Vec<String>>,
        default_add_capabilities: Option<Vec<String>>,
        required_drop_capabilities: Option<Vec<String>>,
        priority: Option<i32>,
        run_as_user: Option<Strategy>,
        fs_group: Option<Strategy>,
        supplemental_groups: Option<Strategy>,
        se_linux_context: Option<Strategy>,
        users: Option<Vec<String>>,
        volumes: Option<Vec<String>>,
    }
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Strategy {
    #[serde(rename = "type")]
    pub(crate) type_: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) se_linux_options: Option<k8s_openapi::api::core::v1::SELinuxOptions>,
}
