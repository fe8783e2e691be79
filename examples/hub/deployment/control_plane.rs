//! ControlPlane, this example's own kind: what a user asks of a cluster. It keeps one ClusterDeployment.

use std::collections::BTreeMap;

use coppice_actors::{Context, Controller, Plan, Reader, Stop, Summary, Watch};
use kube::{CustomResource, Resource, ResourceExt};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::kinds::{AgentClusterInstall, ClusterDeployment, InstallRef, LocalRef, Networking, Requirements};

#[derive(CustomResource, Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[kube(group = "hub.example.com", version = "v1", kind = "ControlPlane", namespaced, schema = "disabled")]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct ControlPlaneSpec {
    pub(super) version: String,
    pub(super) base_domain: String,
    pub(super) pull_secret_ref: Option<LocalRef>,
    /// A ConfigMap of manifests that point the cluster at a mirror registry.
    pub(super) image_registry_ref: Option<LocalRef>,
    pub(super) agents: Requirements,
    pub(super) networking: Networking,
    #[serde(rename = "apiVIPs")]
    pub(super) api_vips: Vec<String>,
    #[serde(rename = "ingressVIPs")]
    pub(super) ingress_vips: Vec<String>,
    pub(super) ssh_public_key: Option<String>,
    pub(super) proxy: Option<Value>,
    pub(super) disk_encryption: Option<Value>,
    pub(super) masters_schedulable: bool,
}

pub(crate) struct ControlPlanes {
    pub(crate) namespace: String,
}

/// The label that every object of a cluster gets.
pub(super) fn cluster_label(name: &str) -> BTreeMap<String, String> {
    [("cluster.x-k8s.io/cluster-name".to_owned(), name.to_owned())].into()
}

impl Controller for ControlPlanes {
    type Root = ControlPlane;
    type Tree = ControlPlaneSpec;
    type State = ();
    type Status = ();

    async fn plan(&self, root: &ControlPlane, _: &Reader) -> Result<Plan<ControlPlaneSpec>, Stop> {
        Ok(Plan::single(root.spec.clone()))
    }

    async fn reconcile(&self, wanted: &ControlPlaneSpec, _: &mut (), cx: &Context) -> Result<(), Stop> {
        let name = cx.root().name();
        let change = |deployment: &mut ClusterDeployment| {
            deployment.labels_mut().extend(cluster_label(name));
            let spec = &mut deployment.spec;
            spec.cluster_name = name.into();
            spec.base_domain.clone_from(&wanted.base_domain);
            spec.pull_secret_ref.clone_from(&wanted.pull_secret_ref);
            spec.platform.agent_bare_metal.get_or_insert_default().agent_selector.match_labels =
                Some(cluster_label(name));
            spec.cluster_install_ref = Some(InstallRef {
                group: AgentClusterInstall::group(&()).into(),
                version: AgentClusterInstall::version(&()).into(),
                kind: AgentClusterInstall::kind(&()).into(),
                name: name.into(),
            });
        };
        cx.ensure(cx.root(), change).await?;
        Ok(())
    }

    fn status(&self, _: &Summary<'_, Self>) {}

    fn watches(&self) -> Vec<Watch> {
        [Watch::all::<ControlPlane>(), Watch::all::<ClusterDeployment>()]
            .map(|watch| watch.within(&self.namespace))
            .into()
    }
}
