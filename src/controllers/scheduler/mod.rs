//! The NUMAResourcesScheduler controller. Its one tree is the scheduler's Deployment with all that it needs.

mod image;
mod plan;
mod readiness;
mod replicas;
mod status;

use std::sync::Arc;

use coppice_actors::{Claim, Context, Controller, Plan, Previewable, Reader, Runtime, Stop, Summary, Watch};
use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{ConfigMap, ServiceAccount},
    networking::v1::NetworkPolicy,
    rbac::v1::{ClusterRole, ClusterRoleBinding, Role, RoleBinding},
};

use self::{image::Trust, plan::Wanted};
use crate::{
    api::scheduler::{NUMAResourcesScheduler, SchedulerStatus},
    manifests::scheduler::{self, access, names::NAME},
    platform::{api_server::ApiPorts, cluster::Cluster, nodes},
};

/// The last phase of a pass, in which it has written all and only waits for the pods.
pub(crate) const READINESS: &str = "Deployment";

pub(crate) fn add_to(runtime: &mut Runtime, cluster: &Arc<Cluster>) {
    if cluster.settings.scheduler {
        runtime.add(controller(cluster));
    }
}

pub(crate) fn controller(cluster: &Arc<Cluster>) -> impl Previewable<Root = NUMAResourcesScheduler> + use<> {
    Scheduler { cluster: cluster.clone(), trust: Trust::new(&cluster.settings) }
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

impl Previewable for Scheduler {}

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
        cx.adopt(super::adoption::by_scheduler);

        cx.phase("Scheduler");
        let present = cx.get::<Deployment>(key).await?.and_then(|deployment| deployment.spec?.replicas);
        let replicas = wanted.replicas.count(present).map_err(Stop::fail)?;
        let ports = ApiPorts::read(cx).await;
        super::ensure_all(cx, scheduler::all(settings, &wanted.profile, &wanted.pods, replicas, &ports)).await?;
        state.applied = true;
        if let Some(problem) = wanted.replicas.problem() {
            return Err(Stop::fail(problem));
        }

        cx.phase(READINESS);
        readiness::readiness(&cx.get(key).await?.unwrap_or_default())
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

    fn name(&self) -> String {
        "coppice/scheduler".into()
    }

    fn claim(&self, stored: Option<&SchedulerStatus>) -> Claim<SchedulerStatus> {
        let blank = SchedulerStatus::default();
        let stored = stored.unwrap_or(&blank);
        let take = |related_objects| SchedulerStatus { related_objects, ..stored.clone() };
        super::claim::claim(&self.cluster.settings.namespace, &stored.related_objects, stored.deployment.as_ref(), take)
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
            nodes::watch(),
            ApiPorts::watch(),
        ]);
        watches.extend(settings.platform.has_openshift_apis().then(|| Watch::all::<ClusterRoleBinding>().named(NAME)));
        watches.extend(self.cluster.watches());
        watches
    }
}
