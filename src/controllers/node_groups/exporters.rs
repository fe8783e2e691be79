//! Looks at a group's DaemonSets and pods: how many nodes they cover, and whether they are ready.

use std::{collections::BTreeMap, time::Duration};

use coppice_actors::{Context, Error, Reader, Stop};
use k8s_openapi::api::apps::v1::{DaemonSet, DaemonSetStatus};
use tokio::time::Instant;

use super::{
    coverage::{self, PoolCoverage},
    pods::{self, Trouble},
    pool_view::PoolView,
    state::{EXPORTER_FAILED, GapCause, NO_EXPORTER, Nodes, ROLLING, State},
    unsettled::{current_pods, is_ready},
};
use crate::api::{
    daemon_set::DaemonSetView,
    status::{Coverage, Progress},
    text::{excerpt, some},
};

/// How long a node may be without a ready exporter before its group fails.
const DEADLINE: Duration = Duration::from_secs(5 * 60);

pub(super) struct Exporters<'a>(Vec<PoolExporters<'a>>);

struct PoolExporters<'a> {
    view: &'a PoolView<'a>,
    pods: Progress,
    is_ready: bool,
    coverage: Result<PoolCoverage, String>,
    /// What keeps them from being ready, or why that is unknown.
    troubles: Result<Vec<Trouble>, String>,
}

impl<'a> Exporters<'a> {
    pub(super) async fn read(pools: &'a [PoolView<'a>], cx: &Reader) -> Result<Self, Error> {
        let mut all = Vec::with_capacity(pools.len());
        for view in pools {
            all.push(PoolExporters::read(view, cx).await?);
        }
        Ok(Self(all))
    }

    pub(super) fn nodes(&self) -> Nodes {
        let (mut sum, mut gaps) = (Coverage::default(), Vec::new());
        for pool in &self.0 {
            match &pool.coverage {
                Err(cause) => return Nodes::Unknown(cause.clone()),
                Ok(PoolCoverage { count, gaps: own }) => {
                    sum.covered = sum.covered.saturating_add(count.covered);
                    sum.total = sum.total.saturating_add(count.total);
                    gaps.extend(own.iter().cloned());
                }
            }
        }
        Nodes::Counted(sum, gaps)
    }

    /// Done once every pod is current and ready, and each pool with nodes has one.
    pub(super) fn wait(&self, state: &mut State, cx: &Context) -> Result<(), Stop> {
        let (now, earlier) = (Instant::now(), std::mem::take(&mut state.memory.deadlines));
        let mut troubles = Vec::new();
        for pool in &self.0 {
            for trouble in pool.troubles.iter().flatten() {
                troubles.push((deadline(trouble, &earlier, state.memory.has_run, now), trouble, &pool.view.key));
            }
        }
        state.memory.deadlines = troubles.iter().map(|(at, trouble, _)| (trouble.node.clone(), *at)).collect();
        let Some(rolling) = self.0.iter().find(|pool| !pool.is_ready) else {
            return self.0.iter().try_for_each(PoolExporters::require_one);
        };
        let sum =
            |count: fn(&Progress) -> i32| self.0.iter().map(|pool| count(&pool.pods)).fold(0, i32::saturating_add);
        state.progress = Some(Progress { done: sum(|pods| pods.done), total: sum(|pods| pods.total) });
        if let Some(next) = state.memory.deadlines.values().filter(|at| **at > now).min() {
            cx.wake_after(*next - now);
        }

        // An ordinary start is worth naming only once it is overdue.
        troubles.retain(|(at, trouble, _)| trouble.is_fault || *at <= now);
        let worst = troubles.iter().min_by_key(|(at, trouble, _)| (*at > now, !trouble.is_fault, &trouble.node));
        let Some((at, Trouble { node, cause, .. }, set)) = worst else {
            let unknown = rolling.troubles.as_ref().err().map(|cause| format!("; its pods are unknown: {cause}"));
            let message = format!("{} is updating{}", rolling.view.key, unknown.unwrap_or_default());
            return Err(Stop::wait(message).reason(ROLLING));
        };
        let others = if troubles.len() > 1 { format!(" and {} more", troubles.len() - 1) } else { String::new() };
        let detail = format!("on node {node}{others}: {cause}");
        Err(match *at <= now {
            true => {
                let minutes = DEADLINE.as_secs() / 60;
                Stop::fail(format!("{set} has had no ready pod for {minutes} minutes {detail}")).reason(EXPORTER_FAILED)
            }
            false => Stop::wait(format!("{set} is updating; {detail}")).reason(ROLLING),
        })
    }
}

/// Whether the status is that of an earlier DaemonSet with this name, which its controller can write to a quick successor.
pub(super) fn is_foreign(status: &DaemonSetStatus, generation: Option<i64>) -> bool {
    status.observed_generation.zip(generation).is_some_and(|(observed, generation)| observed > generation)
}

/// Wakes the DaemonSet controller. An annotation would too, but it leaves such a status alone unless the counts differ.
pub(super) fn clear_foreign_status(set: &mut DaemonSet) {
    if let Some(status) = set.status.as_mut().filter(|status| is_foreign(status, set.metadata.generation)) {
        *status = DaemonSetStatus::default();
    }
}

/// When a trouble becomes a failure.
///
/// A pod's own timestamp keeps a restart of the operator from starting the time again. Otherwise it counts only for a
/// plain fault, since a pod has also been unready for as long as its node took to reboot.
fn deadline(trouble: &Trouble, earlier: &BTreeMap<String, Instant>, has_run: bool, now: Instant) -> Instant {
    let since = trouble.since.filter(|_| !has_run || trouble.is_dated);
    let age = since.and_then(|since| Duration::try_from(coppice_clock::now().duration_since(since)).ok());
    let own = now + DEADLINE.saturating_sub(age.unwrap_or_default());
    earlier.get(&trouble.node).map_or(own, |earlier| own.min(*earlier))
}

impl<'a> PoolExporters<'a> {
    async fn read(view: &'a PoolView<'a>, cx: &Reader) -> Result<Self, Error> {
        let mut set: DaemonSetView = cx.get(&view.key).await?.unwrap_or_default();
        set.status.take_if(|status| is_foreign(status, set.metadata.generation));
        let (current, is_ready) = (current_pods(&set), is_ready(&set));
        let DaemonSetView { metadata, spec, status } = set;
        let status: DaemonSetStatus = status.unwrap_or_default();
        let (is_seen, done, total) = (current.is_some(), current.unwrap_or(0), status.desired_number_scheduled);

        let tolerations = match spec {
            Some(spec) => spec.template.spec.and_then(|pod| pod.tolerations).unwrap_or_default(),
            None => view.group.exporter.tolerations().into(),
        };
        let nodes = view.members.nodes.as_deref().unwrap_or_default();
        let tainted = coverage::tainted(nodes, &tolerations);
        // A ready DaemonSet's counts say all, so its pods' events need not wake the group.
        let wants_pods = (is_seen && !is_ready) || !tainted.is_empty();
        let pods = if wants_pods { pods::list(&view.key, cx).await } else { Ok(Vec::new()) };
        let pods = pods.map_err(|error| excerpt(&error.to_string()));

        let coverage = (view.members.nodes.as_ref().map_err(Clone::clone))
            .map(|_| PoolCoverage::count(view, &tainted, &status, pods.as_deref().unwrap_or_default()));
        let troubles = match pods {
            Ok(pods) if is_seen && !is_ready => {
                let mut troubles: Vec<_> = pods.iter().filter_map(pods::trouble).collect();
                troubles.retain(|trouble| !tainted.contains_key(trouble.node.as_str()));
                if status.current_number_scheduled < total {
                    let eligible =
                        nodes.iter().map(|node| node.name.as_str()).filter(|node| !tainted.contains_key(node));
                    troubles.extend(pods::missing(&view.key, metadata.uid.as_deref(), eligible, &pods, cx).await);
                }
                Ok(troubles)
            }
            Err(cause) if is_seen && !is_ready => Err(cause),
            _ => Ok(Vec::new()),
        };
        Ok(Self { view, pods: Progress { done, total }, is_ready, coverage, troubles })
    }

    /// Admins leave some nodes out on purpose, and never all.
    fn require_one(&self) -> Result<(), Stop> {
        let Ok(PoolCoverage { count: Coverage { covered: 0, total: 1.. }, gaps }) = &self.coverage else {
            return Ok(());
        };
        let causes: Vec<_> = gaps.iter().map(|gap| &gap.message).collect();
        let message = format!("no node of {} has an exporter: {}", self.view.pool.name, some(&causes, "; "));
        let needs_help = gaps.iter().all(|gap| gap.cause <= GapCause::NodeInTwoPools);
        Err(if needs_help { Stop::fail(message) } else { Stop::wait(message) }.reason(NO_EXPORTER))
    }
}
