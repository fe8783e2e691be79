//! The parts of a DaemonSet that a pass looks at. Decoding all of it would be the dearest thing that most passes do.

use k8s_openapi::api::{
    apps::v1::{DaemonSet, DaemonSetStatus},
    core::v1::{SecurityContext, Toleration},
};
use kube::{Resource, api::ObjectMeta};
use serde::{Deserialize, Serialize};

#[derive(Default, Deserialize, Resource, Serialize)]
#[resource(inherit = DaemonSet)]
#[serde(default)]
pub(crate) struct DaemonSetView {
    pub(crate) metadata: ObjectMeta,
    pub(crate) spec: Option<Spec>,
    pub(crate) status: Option<DaemonSetStatus>,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
pub(crate) struct Spec {
    pub(crate) template: Template,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
pub(crate) struct Template {
    pub(crate) metadata: Option<ObjectMeta>,
    pub(crate) spec: Option<Pod>,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
pub(crate) struct Pod {
    pub(crate) containers: Option<Vec<Container>>,
    pub(crate) tolerations: Option<Vec<Toleration>>,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Container {
    pub(crate) name: String,
    pub(crate) image: Option<String>,
    pub(crate) args: Option<Vec<String>>,
    pub(crate) security_context: Option<SecurityContext>,
}
