//! Validates a NUMAResourcesScheduler and fills in its defaults. A fault here touches no object.

use coppice_actors::{Plan, Reader, Stop};
use kube::ResourceExt;

use super::{
    image::Trust,
    replicas::{Hosts, Replicas},
};
use crate::{
    api::{
        is_annotated, is_paused,
        scheduler::{Informer, NAME, NUMAResourcesScheduler},
    },
    manifests::scheduler::{
        config::{self, Profile},
        deployment::{Pods, Quality},
    },
    platform::{cluster::Cluster, nodes},
};

pub(super) const WRONG_NAME: &str = "IncorrectNUMAResourcesSchedulerResourceName";
pub(super) const INVALID_IMAGE: &str = "InvalidSchedulerImage";
const QUALITY: &str = "config.numa-operator.openshift.io/scheduler-qos-request";

#[derive(Debug, PartialEq)]
pub(super) struct Wanted {
    pub(super) profile: Profile,
    pub(super) pods: Pods,
    pub(super) replicas: Replicas,
}

pub(super) async fn plan(
    cluster: &Cluster,
    trust: &Trust,
    root: &NUMAResourcesScheduler,
    cx: &Reader,
) -> Result<Plan<Wanted>, Stop> {
    let spec = &root.spec;
    if root.name_any() != NAME {
        let problem = format!("incorrect NUMAResourcesScheduler resource name: {}", root.name_any());
        return Err(Stop::fail(problem).reason(WRONG_NAME));
    }
    if is_paused(root) {
        return Ok(Plan::paused());
    }
    let version = cluster.version(cx).await?;
    let inherited_image = trust.inherited(&cluster.settings.namespace, cx).await?;
    let trusted = trust.check(&spec.image_spec, inherited_image.as_deref());
    trusted.map_err(|refusal| Stop::fail(refusal.to_string()).reason(INVALID_IMAGE))?;
    let period = config::period(spec.cache_resync_period.as_deref()).map_err(|error| Stop::fail(error.to_string()))?;
    let hosts = Hosts::count(cluster.settings.platform, cx).await?;
    let replicas = Replicas::new(spec.replicas, hosts).map_err(Stop::fail)?;
    let quality = if is_annotated(root, QUALITY, "guaranteed") { Quality::Guaranteed } else { Quality::Burstable };
    let mut profile = Profile::new(spec, period, version.as_ref());
    // The dedicated informer counts finished pods, and distrusts a node whose kubelet does not.
    if spec.scheduler_informer.is_none() && version.is_none() && nodes::all_list_active_pods(cx).await? {
        profile.informer = Informer::Shared;
    }
    let mut pods = Pods::new(spec, quality, cluster.tls(cx).await?);
    pods.inherited_image = inherited_image;
    Ok(Plan::single(Wanted { profile, pods, replicas }))
}
