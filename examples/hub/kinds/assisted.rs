//! The assisted installer's kinds.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::CustomResource;
use serde::{Deserialize, Serialize};

use super::Ref;

#[derive(CustomResource, Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[kube(group = "agent-install.openshift.io", version = "v1beta1", kind = "Agent", namespaced)]
#[kube(schema = "disabled", derive = "Default", status = "AgentStatus")]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct AgentSpec {
    pub(crate) cluster_deployment_name: Option<Ref>,
    pub(crate) hostname: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct AgentStatus {
    pub(crate) conditions: Vec<Condition>,
    #[serde(skip_serializing_if = "Progress::is_unknown")]
    pub(crate) progress: Progress,
    pub(crate) debug_info: DebugInfo,
    /// This and the next are others' to write.
    #[serde(skip_serializing)]
    pub(crate) inventory: Inventory,
    #[serde(skip_serializing)]
    pub(crate) csr_status: CsrStatus,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Progress {
    pub(crate) current_stage: String,
}

impl Progress {
    fn is_unknown(&self) -> bool {
        self.current_stage.is_empty()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct DebugInfo {
    pub(crate) state: String,
    pub(crate) state_info: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Inventory {
    pub(crate) hostname: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct CsrStatus {
    #[serde(rename = "approvedCSRs")]
    pub(crate) approved: Vec<Csr>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Csr {
    pub(crate) name: String,
    pub(crate) r#type: String,
}

#[derive(CustomResource, Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[kube(group = "agent-install.openshift.io", version = "v1beta1", kind = "InfraEnv", namespaced)]
#[kube(schema = "disabled", derive = "Default")]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct InfraEnvSpec {}
