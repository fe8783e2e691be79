//! Whether a pool's exporters are being disrupted, as the budgets and the order of a policy's writes need to know.
//!
//! That is less than not being ready. A pod on a dead node, or one that waits for another group's exporter to leave its
//! node, will not get ready whatever this group does, and must not hold up the change that would let it.

use coppice_actors::{Error, Key, Reader};
use k8s_openapi::api::{apps::v1::DaemonSetStatus, core::v1::Pod};

use super::pods;
use crate::{api::daemon_set::DaemonSetView, manifests::exporter_name, platform::nodes};

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Unsettled {
    pub(super) cause: String,
    /// A pod has failed, and is not just taking its time.
    pub(super) has_fault: bool,
    /// Every pod that can run does, but dead nodes use up the DaemonSet's `maxUnavailable`, so old pods remain.
    pub(super) is_stalled: bool,
}

impl Unsettled {
    /// `None` if there is no DaemonSet, or every pod that can run is current and ready.
    pub(super) async fn read(namespace: &str, pool: &str, cx: &Reader) -> Result<Option<Self>, Error> {
        let key = Key::from((namespace, exporter_name(pool)));
        let Some(set) = cx.get::<DaemonSetView>(&key).await?.filter(|set| !is_ready(set)) else { return Ok(None) };
        let (mut excused, mut troubles) = (Vec::new(), Vec::new());
        let is_observed = current_pods(&set).is_some() && set.metadata.deletion_timestamp.is_none();
        let all = if is_observed { pods::list(&key, cx).await.unwrap_or_default() } else { Vec::new() };
        for (pod, trouble) in all.iter().filter_map(|pod| Some((pod, pods::trouble(pod)?))) {
            if cannot_run(&key, pod, cx).await { excused.push(trouble.node) } else { troubles.push(trouble) }
        }
        let DaemonSetStatus { desired_number_scheduled: wanted, number_ready, updated_number_scheduled, .. } =
            set.status.unwrap_or_default();
        let spare = i32::try_from(excused.len()).unwrap_or(i32::MAX);
        let all_run = spare > 0 && troubles.is_empty() && number_ready.saturating_add(spare) >= wanted;
        if all_run && updated_number_scheduled.unwrap_or(0).saturating_add(spare) >= wanted {
            return Ok(None);
        }
        // `maxUnavailable` is a quarter, rounded up.
        let is_stalled = all_run && spare.saturating_mul(4) >= wanted;
        let worst = troubles.iter().max_by_key(|trouble| trouble.is_fault);
        let detail = match (worst, excused.first()) {
            (Some(trouble), _) if trouble.is_fault => format!(" on node {}: {}", trouble.node, trouble.cause),
            (None, Some(node)) if is_stalled => {
                format!(", and cannot all be replaced while there is none on node {node}")
            }
            _ => String::new(),
        };
        let (cause, has_fault) =
            (format!("the exporters of {pool} are not ready{detail}"), worst.is_some_and(|it| it.is_fault));
        Ok(Some(Self { cause, has_fault, is_stalled }))
    }
}

async fn cannot_run(set: &Key, pod: &Pod, cx: &Reader) -> bool {
    let node = pods::node(pod);
    nodes::get(node, cx).await.is_ok_and(|node| node.is_some_and(|node| !node.is_ready))
        || pods::has_other_exporter(set, node, cx).await
}

/// How many pods are surely current and ready. Until the DaemonSet controller has seen this generation, its counts do
/// not tell. They never say which pods are the ready ones, but it replaces unready old ones first.
pub(super) fn current_pods(set: &DaemonSetView) -> Option<i32> {
    let status = set.status.as_ref()?;
    let is_seen = status.observed_generation.is_some() && status.observed_generation == set.metadata.generation;
    let updated = status.updated_number_scheduled.unwrap_or(0);
    let old = status.current_number_scheduled.saturating_sub(updated).max(0);
    is_seen.then(|| status.number_ready.saturating_sub(old).min(updated).max(0))
}

pub(super) fn is_ready(set: &DaemonSetView) -> bool {
    let wanted = set.status.as_ref().map_or(0, |status| status.desired_number_scheduled);
    current_pods(set).is_some_and(|done| done >= wanted) && set.metadata.deletion_timestamp.is_none()
}
