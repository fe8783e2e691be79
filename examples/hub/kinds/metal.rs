//! Metal3's and the Machine API's kinds.

use kube::CustomResource;
use serde::{Deserialize, Serialize};

#[derive(CustomResource, Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[kube(group = "metal3.io", version = "v1alpha1", kind = "BareMetalHost", namespaced)]
#[kube(schema = "disabled", derive = "Default", status = "HostStatus")]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct BareMetalHostSpec {
    pub(crate) automated_cleaning_mode: String,
    pub(crate) externally_provisioned: bool,
    pub(crate) online: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct HostStatus {
    pub(crate) provisioning: Provisioning,
    pub(crate) hardware: Option<Hardware>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Provisioning {
    pub(crate) state: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Hardware {
    pub(crate) nics: Vec<Nic>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Nic {
    pub(crate) ip: String,
}

#[derive(CustomResource, Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[kube(group = "metal3.io", version = "v1alpha1", kind = "DataImage", namespaced)]
#[kube(schema = "disabled", derive = "Default", status = "DataImageStatus")]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct DataImageSpec {
    pub(crate) url: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct DataImageStatus {
    pub(crate) attached_image: AttachedImage,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct AttachedImage {
    pub(crate) url: String,
}

#[derive(CustomResource, Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[kube(group = "machine.openshift.io", version = "v1beta1", kind = "Machine", namespaced)]
#[kube(schema = "disabled", derive = "Default")]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct MachineSpec {}
