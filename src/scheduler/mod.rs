//! The NUMAResourcesScheduler controller. Its one tree is the scheduler's Deployment with all that it needs.

mod access;
mod config;
mod deployment;
mod image;
mod objects;
mod plan;
mod replicas;
mod status;

use std::sync::Arc;

use coppice_actors::{Context, Controller, Plan, Reader, Runtime, Stop, Summary, Watch};
use k8s_openapi::{
    api::{
        apps::v1::Deployment,
        core::v1::{ConfigMap, ServiceAccount},
        networking::v1::NetworkPolicy,
        rbac::v1::{ClusterRole, ClusterRoleBinding, Role, RoleBinding},
    },
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};

use self::{image::Trust, plan::Wanted};
use crate::{
    api::scheduler::{self, NUMAResourcesScheduler, SchedulerStatus},
    cluster::Cluster,
};

/// The name of the Deployment, its container and its ServiceAccount.
const NAME: &str = "secondary-scheduler";
const POD_LABEL: (&str, &str) = ("app", NAME);
const LEASE: &str = "numa-scheduler-leader";

pub(crate) fn add_to(runtime: &mut Runtime, cluster: &Arc<Cluster>) {
    if cluster.settings.scheduler {
        runtime.add(controller(cluster));
    }
}

pub(crate) fn controller(cluster: &Arc<Cluster>) -> impl Controller + use<> {
    Scheduler { cluster: cluster.clone(), trust: Trust::new(&cluster.settings) }
}

pub(crate) fn crd() -> Vec<CustomResourceDefinition> {
    vec![scheduler::definition()]
}

/// The objects of a scheduler with one pod and the default spec.
#[cfg(feature = "cli")]
pub(crate) async fn manifests(
    keeper: &impl crate::render::keeper::Keeper,
    settings: &crate::Settings,
    image: &str,
) -> Result<(), coppice_actors::Error> {
    let spec = scheduler::SchedulerSpec { image_spec: image.into(), ..Default::default() };
    let profile = config::Profile::new(&spec, config::DEFAULT_PERIOD, settings.version.as_ref());
    let pods = deployment::Pods::new(&spec, deployment::Quality::Burstable, Default::default());
    objects::keep_all(keeper, settings, &profile, &pods, 1).await
}

struct Scheduler {
    cluster: Arc<Cluster>,
    trust: Trust,
}

/// What the last pass got to.
#[derive(Clone, Default, PartialEq)]
struct State {
    applied: bool,
}

impl Controller for Scheduler {
    type Root = NUMAResourcesScheduler;
    type Tree = Wanted;
    type State = State;
    type Status = SchedulerStatus;

    async fn plan(&self, root: &NUMAResourcesScheduler, cx: &Reader) -> Result<Plan<Wanted>, Stop> {
        plan::plan(&self.cluster, &self.trust, root, cx).await
    }

    async fn reconcile(&self, wanted: &Wanted, state: &mut State, cx: &Context) -> Result<(), Stop> {
        let settings = &self.cluster.settings;
        let key = (settings.namespace.as_str(), NAME);
        state.applied = false;

        cx.phase("Scheduler");
        let present = cx.get::<Deployment>(key).await?.and_then(|deployment| deployment.spec?.replicas);
        let replicas = wanted.replicas.count(present).map_err(Stop::fail)?;
        objects::keep_all(cx, settings, &wanted.profile, &wanted.pods, replicas).await?;
        state.applied = true;
        if let Some(problem) = wanted.replicas.problem() {
            return Err(Stop::fail(problem));
        }
        if cx.is_preview() {
            return Ok(());
        }

        cx.phase("Deployment");
        deployment::readiness(&cx.get(key).await?.unwrap_or_default())
    }

    /// Deletes the binding that early releases of the Go operator gave the scheduler. A failure is only logged, as
    /// the scheduler runs just as well with it.
    async fn prune(&self, _: &[Arc<Wanted>], cx: &Context) -> Result<(), Stop> {
        let settings = &self.cluster.settings;
        let retire = async || match cx.get::<ClusterRoleBinding>(NAME).await? {
            Some(binding) if access::binds_scheduler(&binding, &settings.namespace) => {
                cx.delete::<ClusterRoleBinding>(NAME).await
            }
            _ => Ok(false),
        };
        if settings.platform.has_openshift_apis()
            && let Err(error) = retire().await
        {
            tracing::warn!(%error, "cannot delete the scheduler's former ClusterRoleBinding");
        }
        Ok(())
    }

    fn status(&self, summary: &Summary<'_, Self>) -> SchedulerStatus {
        status::status(&self.cluster.settings.namespace, summary)
    }

    fn watches(&self) -> Vec<Watch> {
        let settings = &self.cluster.settings;
        // All but the last are the operator's own watches, so they cost nothing more.
        let local = [
            Watch::all::<ServiceAccount>(),
            Watch::all::<ConfigMap>(),
            Watch::all::<Role>(),
            Watch::all::<RoleBinding>(),
            Watch::all::<NetworkPolicy>(),
            Watch::all::<Deployment>().named(NAME),
        ];
        let mut watches: Vec<_> = local.map(|watch| watch.within(&settings.namespace)).into();
        watches.extend([
            Watch::all::<ClusterRole>().named(access::CLUSTER_ROLE),
            Watch::all::<ClusterRoleBinding>().named(access::CLUSTER_ROLE),
            replicas::watch(),
        ]);
        watches.extend(settings.platform.has_openshift_apis().then(|| Watch::all::<ClusterRoleBinding>().named(NAME)));
        watches.extend(self.cluster.watches());
        watches
    }
}
