//! The objects that all node groups rely on.

use std::sync::Arc;

use coppice_actors::{Context, Stop, Watch};
use k8s_openapi::{
    api::{
        core::v1::{Service, ServiceAccount},
        networking::v1::NetworkPolicy,
        rbac::v1::{ClusterRole, ClusterRoleBinding, Role, RoleBinding},
    },
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};

use super::{
    image::Images,
    rollout::{record::Upkeep, rules::Rules},
    state::State,
};
use crate::{
    Settings,
    api::{crd, openshift::SecurityContextConstraints, status::ImageSource, topology::NodeResourceTopology},
    controllers::ensure_all,
    manifests::{EXPORTER_ACCOUNT, image_record::Interfaces, security::Policy, shared, topology_crd},
    platform::{api_server::ApiPorts, release::Release},
};

#[derive(Debug, PartialEq)]
pub(crate) struct Shared {
    /// False if an admin has said that the cluster provides the NodeResourceTopology CRD.
    pub(super) installs_topology_crd: bool,
    /// False under the Go operator's CRD, which prunes `status.trees`. Sending it would be a write at every start.
    pub(super) stores_trees: bool,
    /// The same for the generation, the image and the counts of nodes, which our first CRD lacks too.
    pub(super) stores_details: bool,
    /// That of the control plane.
    pub(super) release: &'static Release,
    pub(super) images: Images,
    pub(super) interfaces: Interfaces,
    pub(super) rules: Arc<Rules>,
    pub(super) record: Upkeep,
}

impl Shared {
    pub(super) async fn reconcile(&self, settings: &Settings, state: &mut State, cx: &Context) -> Result<(), Stop> {
        let (namespace, platform) = (settings.namespace.as_str(), settings.platform);
        if self.record != Upkeep::Nothing {
            cx.phase("RolloutRecord");
            self.record.carry_out(cx).await?;
        }

        cx.phase("TopologyCrd");
        if self.installs_topology_crd {
            cx.ensure_unowned(&crd::name::<NodeResourceTopology>(), topology_crd::apply).await?;
        }

        cx.phase("SharedObjects");
        let is_default = self.images.in_use.source == ImageSource::Default;
        if !std::mem::replace(&mut state.memory.has_warned, is_default) && is_default {
            let image = &self.images.in_use.image;
            tracing::warn!(image, "the exporters get upstream's image; choose one with --image-exporter");
        }
        let ports = ApiPorts::read(cx).await;
        Ok(ensure_all(cx, shared::all(namespace, platform, &ports, Some((&self.images.base, &self.interfaces))))
            .await?)
    }
}

/// Cluster-scoped kinds are watched by name: a cluster has hundreds of each, and RBAC can then name them too.
pub(super) fn watches(settings: &Settings) -> Vec<Watch> {
    let local = [
        Watch::all::<ServiceAccount>(),
        Watch::all::<Role>(),
        Watch::all::<RoleBinding>(),
        Watch::all::<NetworkPolicy>(),
        Watch::all::<Service>(),
    ];
    let mut watches: Vec<_> = local.map(|watch| watch.within(&settings.namespace)).into();
    watches.extend([
        Watch::all::<CustomResourceDefinition>().named(crd::name::<NodeResourceTopology>()),
        Watch::all::<ClusterRole>().named(EXPORTER_ACCOUNT),
        Watch::all::<ClusterRoleBinding>().named(EXPORTER_ACCOUNT),
        ApiPorts::watch(),
    ]);
    if settings.platform.has_openshift_apis() {
        let names = [Policy::Custom, Policy::BuiltIn].map(Policy::constraints_name);
        watches.extend(names.map(|name| Watch::all::<SecurityContextConstraints>().named(name)));
    }
    watches
}
