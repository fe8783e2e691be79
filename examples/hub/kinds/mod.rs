//! Views of other projects' kinds. Each models only the fields that are read or written; the runtime keeps the rest.

mod assisted;
mod hive;
mod metal;

use coppice_actors::{Key, Object};
use coppice_sandbox::Cluster;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub(crate) use self::{assisted::*, hive::*, metal::*};
use crate::{Failure, deployment::ControlPlane};

/// A reference within a namespace.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub(crate) struct LocalRef {
    pub(crate) name: String,
}

/// A reference that may leave its namespace.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub(crate) struct Ref {
    pub(crate) name: String,
    pub(crate) namespace: String,
}

impl Ref {
    /// The object that it names, if any, for a reference made in the namespace `home`.
    pub(crate) fn key(&self, home: &str) -> Option<Key> {
        let namespace = if self.namespace.is_empty() { home } else { &self.namespace };
        (!self.name.is_empty()).then(|| (namespace, &self.name).into())
    }
}

/// Installs stand-ins for the kinds' CRDs. They accept any content, but for one immutable field.
pub(crate) async fn install(hub: &Cluster, spoke: &Cluster) -> Result<(), Failure> {
    let any = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    let with = |field: &str, schema: Value| json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true, "properties": {field: schema}});
    // On a hub, a webhook defaults this field and then holds it.
    let mut networking = with("userManagedNetworking", json!({"type": "boolean"}));
    networking["x-kubernetes-validations"] = json!([{
        "rule": "!has(oldSelf.userManagedNetworking) || \
                 (has(self.userManagedNetworking) && self.userManagedNetworking == oldSelf.userManagedNetworking)",
        "message": "userManagedNetworking is immutable",
    }]);
    let crds = [
        stand_in::<Agent>("Namespaced", &any)?,
        stand_in::<AgentClusterInstall>("Namespaced", &with("spec", with("networking", networking)))?,
        stand_in::<BareMetalHost>("Namespaced", &any)?,
        stand_in::<ClusterDeployment>("Namespaced", &any)?,
        stand_in::<ClusterImageSet>("Cluster", &any)?,
        stand_in::<ControlPlane>("Namespaced", &any)?,
        stand_in::<DataImage>("Namespaced", &any)?,
        stand_in::<ImageClusterInstall>("Namespaced", &any)?,
        stand_in::<InfraEnv>("Namespaced", &any)?,
    ];
    hub.install_crds(crds.into_iter().chain(coppice_operator::crds())).await?;
    let crds = [stand_in::<BareMetalHost>("Namespaced", &any)?, stand_in::<Machine>("Namespaced", &any)?];
    Ok(spoke.install_crds(crds).await?)
}

fn stand_in<K: Object>(scope: &str, schema: &Value) -> serde_json::Result<CustomResourceDefinition> {
    let (group, plural) = (K::group(&()), K::plural(&()));
    serde_json::from_value(json!({
        "metadata": {"name": format!("{plural}.{group}")},
        "spec": {
            "group": group,
            "names": {"kind": K::kind(&()), "plural": plural},
            "scope": scope,
            "versions": [{
                "name": K::version(&()), "served": true, "storage": true,
                "subresources": {"status": {}}, "schema": {"openAPIV3Schema": schema},
            }],
        },
    }))
}
