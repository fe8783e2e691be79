//! ClusterDeployment: children kept by create-or-patch, each by a tree of its own.

mod control_plane;

use std::sync::Arc;

use coppice_actors::{Context, Controller, Key, Plan, Reader, Stop, Summary, Watch};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Resource, ResourceExt};

pub(crate) use self::control_plane::{ControlPlane, ControlPlanes};
use self::control_plane::{ControlPlaneSpec, cluster_label};
use crate::kinds::{AgentClusterInstall, ClusterDeployment, ClusterImageSet, LocalRef};

pub(crate) struct Deployments {
    pub(crate) namespace: String,
}

#[derive(PartialEq)]
pub(crate) enum Child {
    ImageSet { version: String },
    Registry { source: String },
    Install(Box<ControlPlaneSpec>),
}

impl Controller for Deployments {
    type Root = ClusterDeployment;
    type Tree = Child;
    type State = ();
    /// The status is Hive's.
    type Status = ();

    async fn plan(&self, root: &ClusterDeployment, cx: &Reader) -> Result<Plan<Child>, Stop> {
        let Some(owner) = root.owner_references().iter().find(|owner| owner.kind == ControlPlane::kind(&())) else {
            return Ok(Plan::paused());
        };
        let spec = cx.require::<ControlPlane>(Key::new(cx.root().namespace(), &owner.name)).await?.spec;
        let registry =
            spec.image_registry_ref.clone().map(|source| ("registry", Child::Registry { source: source.name }));
        let image_set = Child::ImageSet { version: spec.version.clone() };
        Ok(Plan::trees(
            [("image-set", image_set), ("install", Child::Install(spec.into()))].into_iter().chain(registry),
        ))
    }

    async fn reconcile(&self, child: &Child, _: &mut (), cx: &Context) -> Result<(), Stop> {
        let (namespace, cluster) = (cx.root().namespace(), cx.root().name());
        match child {
            Child::ImageSet { version } => {
                let image = format!("quay.io/openshift-release-dev/ocp-release:{version}-multi");
                let change = |set: &mut ClusterImageSet| set.spec.release_image.clone_from(&image);
                // All clusters of a version share it.
                cx.ensure_unowned(&image_set_name(version), change).await?
            }
            Child::Registry { source } => {
                let source: ConfigMap = cx.require(Key::new(namespace, source)).await?;
                let change = |copy: &mut ConfigMap| {
                    copy.labels_mut().extend(cluster_label(cluster));
                    copy.data.clone_from(&source.data);
                };
                cx.ensure(Key::new(namespace, &registry_name(cluster)), change).await?
            }
            Child::Install(wanted) => cx.ensure(cx.root(), |install| configure(install, cluster, wanted)).await?,
        };
        Ok(())
    }

    async fn prune(&self, children: &[Arc<Child>], cx: &Context) -> Result<(), Stop> {
        let mirrors = children.iter().any(|child| matches!(**child, Child::Registry { .. }));
        cx.prune::<ConfigMap>(None, mirrors.then(|| registry_name(cx.root().name()))).await?;
        Ok(())
    }

    fn status(&self, _: &Summary<'_, Self>) {}

    fn watches(&self) -> Vec<Watch> {
        let kinds = [
            Watch::all::<ClusterDeployment>(),
            Watch::all::<ControlPlane>(),
            Watch::all::<AgentClusterInstall>(),
            Watch::all::<ClusterImageSet>(),
            Watch::all::<ConfigMap>(),
        ];
        kinds.map(|watch| watch.within(&self.namespace)).into()
    }
}

fn image_set_name(version: &str) -> String {
    format!("openshift-{version}")
}

fn registry_name(cluster: &str) -> String {
    format!("{cluster}-registry")
}

/// Sets the fields that are ours. Whatever else the install has stays, even inside `networking`.
fn configure(install: &mut AgentClusterInstall, cluster: &str, wanted: &ControlPlaneSpec) {
    install.labels_mut().extend(cluster_label(cluster));
    let spec = &mut install.spec;
    spec.cluster_deployment_ref.name = cluster.into();
    spec.image_set_ref = Some(LocalRef { name: image_set_name(&wanted.version) });
    spec.platform_type = if wanted.api_vips.is_empty() { "None" } else { "BareMetal" }.into();
    spec.provision_requirements.clone_from(&wanted.agents);
    spec.networking.clone_from(&wanted.networking);
    spec.api_vips.clone_from(&wanted.api_vips);
    spec.ingress_vips.clone_from(&wanted.ingress_vips);
    spec.ssh_public_key.clone_from(&wanted.ssh_public_key);
    spec.proxy.clone_from(&wanted.proxy);
    spec.disk_encryption.clone_from(&wanted.disk_encryption);
    spec.masters_schedulable = wanted.masters_schedulable;

    let (manifests, registry) = (&mut spec.manifests_config_map_refs, LocalRef { name: registry_name(cluster) });
    if wanted.image_registry_ref.is_none() {
        manifests.retain(|manifest| *manifest != registry);
    } else if !manifests.contains(&registry) {
        manifests.push(registry);
    }
}
