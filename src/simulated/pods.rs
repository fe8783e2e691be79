//! Simulated pods: one actor per DaemonSet, which reports them starting together and being replaced in turn.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use coppice_actors::{Context, Controller, Plan, Reader, Stop, Summary, Watch};
use k8s_openapi::{
    api::{
        apps::v1::DaemonSetStatus,
        core::v1::{Node, Toleration},
    },
    apimachinery::pkg::{
        apis::meta::v1::{LabelSelector, LabelSelectorRequirement},
        util::intstr::IntOrString,
    },
};
use kube::ResourceExt;
use tokio::time::Instant;

use super::{
    taints,
    views::{DaemonSet, Placement},
};
use crate::platform::selector;

pub(super) struct Pods {
    pub(super) start_time: Duration,
}

#[derive(Debug, PartialEq)]
pub(super) struct Template {
    /// Any change to the spec counts as a change to the pods.
    generation: i64,
    /// A node gets a pod if it matches any of them, and its taints allow.
    nodes: Vec<LabelSelector>,
    tolerations: Vec<Toleration>,
    max_unavailable: Option<IntOrString>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct PodSet {
    generation: i64,
    by_node: BTreeMap<String, Pod>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct Pod {
    generation: i64,
    /// `None` once it is ready.
    starting_since: Option<Instant>,
}

impl PodSet {
    /// The pods that a status describes, as near as its counts tell.
    fn recover(status: &DaemonSetStatus, nodes: &BTreeSet<String>, now: Instant) -> Self {
        let generation = status.observed_generation.unwrap_or(0);
        let starting = status.current_number_scheduled.saturating_sub(status.number_ready);
        let pod = |index| Pod {
            generation: if index < status.updated_number_scheduled.unwrap_or(0) { generation } else { 0 },
            starting_since: (index < starting).then_some(now),
        };
        Self { generation, by_node: nodes.iter().cloned().zip((0..status.current_number_scheduled).map(pod)).collect() }
    }

    /// Moves on to `now`, and tells how long it is until the next pod is ready.
    fn advance(
        &mut self,
        template: &Template,
        nodes: BTreeSet<String>,
        start: Duration,
        now: Instant,
    ) -> Option<Duration> {
        let fresh = Pod { generation: template.generation, starting_since: (!start.is_zero()).then_some(now) };
        self.generation = template.generation;
        self.by_node.retain(|node, _| nodes.contains(node));
        for node in nodes {
            self.by_node.entry(node).or_insert(fresh).starting_since.take_if(|since| now - *since >= start);
        }
        let mut spare = at_once(template.max_unavailable.as_ref(), self.by_node.len())
            .saturating_sub(self.by_node.values().filter(|pod| pod.starting_since.is_some()).count());
        for pod in self.by_node.values_mut().filter(|pod| pod.generation != template.generation) {
            if pod.starting_since.is_some() {
                *pod = fresh;
            } else if spare > 0 {
                *pod = fresh;
                spare -= usize::from(fresh.starting_since.is_some());
            }
        }
        self.by_node.values().filter_map(|pod| Some(start.saturating_sub(now - pod.starting_since?))).min()
    }

    fn status(&self) -> DaemonSetStatus {
        let count = |holds: &dyn Fn(&Pod) -> bool| {
            i32::try_from(self.by_node.values().filter(|pod| holds(pod)).count()).unwrap_or(i32::MAX)
        };
        let (total, ready) = (count(&|_| true), count(&|pod| pod.starting_since.is_none()));
        // The API server leaves these out when they are zero.
        let optional = |count| Some(count).filter(|count| *count > 0);
        DaemonSetStatus {
            observed_generation: Some(self.generation),
            desired_number_scheduled: total,
            current_number_scheduled: total,
            number_ready: ready,
            number_available: optional(ready),
            number_unavailable: optional(total - ready),
            updated_number_scheduled: optional(count(&|pod| pod.generation == self.generation)),
            ..DaemonSetStatus::default()
        }
    }
}

/// How many pods may be down together. Unlike a pool, a DaemonSet rounds a percentage up.
fn at_once(max_unavailable: Option<&IntOrString>, pods: usize) -> usize {
    let count = match max_unavailable {
        Some(IntOrString::Int(count)) => usize::try_from(*count).ok(),
        Some(IntOrString::String(text)) => {
            text.trim_end_matches('%').parse().ok().map(|percent| pods.saturating_mul(percent).div_ceil(100))
        }
        None => None,
    };
    count.unwrap_or(1).max(1)
}

fn selectors(placement: &Placement) -> Vec<LabelSelector> {
    let labels = LabelSelector { match_labels: Some(placement.node_selector.clone()), match_expressions: None };
    let Some(required) = &placement.affinity.node_affinity.required_during_scheduling_ignored_during_execution else {
        return vec![labels];
    };
    let terms = required.node_selector_terms.iter().map(|term| {
        let expressions = term.match_expressions.iter().flatten().cloned();
        let expressions =
            expressions.map(|it| LabelSelectorRequirement { key: it.key, operator: it.operator, values: it.values });
        LabelSelector { match_expressions: Some(expressions.collect()), ..labels.clone() }
    });
    terms.collect()
}

impl Controller for Pods {
    type Root = DaemonSet;
    type Tree = Template;
    type State = Option<PodSet>;
    type Status = Option<DaemonSetStatus>;

    async fn plan(&self, set: &DaemonSet, _: &Reader) -> Result<Plan<Template>, Stop> {
        let rolling = set.spec.update_strategy.rolling_update.as_ref();
        Ok(Plan::single(Template {
            generation: set.metadata.generation.unwrap_or(1),
            nodes: selectors(&set.spec.template.spec),
            tolerations: set.spec.template.spec.tolerations.clone(),
            max_unavailable: rolling.and_then(|rolling| rolling.max_unavailable.clone()),
        }))
    }

    async fn reconcile(&self, template: &Template, state: &mut Option<PodSet>, cx: &Context) -> Result<(), Stop> {
        let mut nodes = BTreeSet::new();
        for labels in &template.nodes {
            let selector = selector::parse(labels).map_err(|error| Stop::fail(error.to_string()))?;
            let selected = cx.list::<Node>(None, &selector).await?;
            let admitted = selected.iter().filter(|node| taints::admit_daemon_pod(node, &template.tolerations));
            nodes.extend(admitted.map(Node::name_any));
        }
        let pods = match state {
            Some(pods) => pods,
            None => {
                let status = cx.get::<DaemonSet>(cx.root()).await?.and_then(|set| set.status).unwrap_or_default();
                state.insert(PodSet::recover(&status, &nodes, Instant::now()))
            }
        };
        match pods.advance(template, nodes, self.start_time, Instant::now()) {
            Some(left) => Err(Stop::wait_for(left, "pods are starting")),
            None => Ok(()),
        }
    }

    fn status(&self, summary: &Summary<'_, Self>) -> Option<DaemonSetStatus> {
        let pods = summary.trees.first().and_then(|tree| tree.state.as_ref());
        pods.map(PodSet::status).or_else(|| summary.stored?.clone())
    }

    fn watches(&self) -> Vec<Watch> {
        vec![Watch::all::<Node>()]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const START: Duration = Duration::from_secs(1);

    fn nodes() -> BTreeSet<String> {
        ["a", "b", "c"].map(String::from).into()
    }

    /// The ready and updated counts at each second, until nothing is left to do.
    fn roll(pods: &mut PodSet, generation: i64) -> Vec<(i32, i32)> {
        let template = Template { generation, nodes: Vec::new(), tolerations: Vec::new(), max_unavailable: None };
        let (mut now, mut counts) = (Some(Instant::now()), Vec::new());
        while let Some(at) = now {
            now = pods.advance(&template, nodes(), START, at).map(|left| at + left);
            counts.push((pods.status().number_ready, pods.status().updated_number_scheduled.unwrap_or(0)));
        }
        counts
    }

    #[test]
    fn pods_start_together_and_are_replaced_one_by_one() {
        let mut pods = PodSet::default();
        assert_eq!(roll(&mut pods, 1), [(0, 3), (3, 3)]);
        assert_eq!(roll(&mut pods, 2), [(2, 1), (2, 2), (2, 3), (3, 3)]);
    }

    #[test]
    fn a_restart_leaves_ready_pods_ready() {
        let mut pods = PodSet::default();
        roll(&mut pods, 4);
        assert_eq!(PodSet::recover(&pods.status(), &nodes(), Instant::now()), pods);
    }
}
