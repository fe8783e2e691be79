//! A pool's status, as a pure function of what its actor found.

use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};

use crate::{
    api::machine_config::{Configuration, PoolCondition, PoolSpec, PoolStatus},
    simulated::node_state::NodeState,
};

/// How many degraded nodes a condition names.
const NAMED: usize = 3;

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Observations {
    pub(super) render_failure: Option<String>,
    /// A malformed `nodeSelector` or `maxUnavailable`.
    pub(super) invalid: Option<String>,
    /// `None` until the pool has a target and a usable selector.
    pub(super) counts: Option<NodeCounts>,
}

/// The nodes, counted against one generation of the pool.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct NodeCounts {
    generation: Option<i64>,
    target: Configuration,
    paused: bool,
    total: i32,
    updated: i32,
    ready: i32,
    unavailable: i32,
    degraded: i32,
    failures: Vec<String>,
}

impl NodeCounts {
    pub(super) fn of(generation: Option<i64>, pool: &PoolSpec, states: &[NodeState]) -> Self {
        let target = &pool.configuration.name;
        let count = |holds: &dyn Fn(&NodeState) -> bool| {
            i32::try_from(states.iter().filter(|state| holds(state)).count()).unwrap_or(i32::MAX)
        };
        let failure = |state: &NodeState| format!("node {} reports {:?}", state.name, state.reason);
        Self {
            generation,
            target: pool.configuration.clone(),
            paused: pool.paused,
            total: count(&|_| true),
            updated: count(&|state| state.is_updated(target)),
            ready: count(&|state| state.is_updated(target) && state.healthy),
            unavailable: count(&NodeState::is_unavailable),
            degraded: count(&NodeState::is_degraded),
            failures: states.iter().filter(|state| state.is_degraded()).take(NAMED).map(failure).collect(),
        }
    }
}

pub(super) fn status(stored: Option<&PoolStatus>, observed: &Observations, now: Timestamp) -> Option<PoolStatus> {
    if *observed == Observations::default() && stored.is_none_or(|stored| stored.observed_generation.is_some()) {
        return stored.cloned();
    }
    let mut status = stored.cloned().unwrap_or_default();
    let failure = observed.render_failure.as_deref();
    set(&mut status, "RenderDegraded", failure.map(|failure| ("RenderFailed", failure)), now);
    if let Some(counts) = &observed.counts {
        count(&mut status, counts, now);
    }
    let cause =
        ["RenderDegraded", "NodeDegraded"].into_iter().find_map(|type_| status.condition(type_, "True")).cloned();
    let cause = cause.as_ref().map(|cause| (cause.type_.as_str(), cause.message.as_str()));
    // The Machine Config Operator only logs a malformed spec, which leaves its author with a pool that never moves.
    set(&mut status, "Degraded", cause.or(observed.invalid.as_deref().map(|problem| ("InvalidSpec", problem))), now);
    Some(status)
}

fn count(status: &mut PoolStatus, counts: &NodeCounts, now: Timestamp) {
    status.observed_generation = counts.generation;
    status.machine_count = counts.total;
    status.updated_machine_count = counts.updated;
    status.ready_machine_count = counts.ready;
    status.unavailable_machine_count = counts.unavailable;
    status.degraded_machine_count = counts.degraded;
    let all_updated = counts.ready == counts.total && counts.unavailable == 0;
    if all_updated {
        status.configuration = counts.target.clone();
    }
    let (target, failures) = (&counts.target.name, counts.failures.join(", "));
    set(status, "Updated", all_updated.then_some(("AllNodesUpdated", &format!("all nodes run {target}"))), now);
    let updating = !all_updated && !counts.paused;
    set(status, "Updating", updating.then_some(("NodesUpdating", &format!("the nodes are moving to {target}"))), now);
    set(status, "NodeDegraded", (counts.degraded > 0).then_some(("NodesFailing", &failures)), now);
}

/// Makes a condition true with this reason and message, or false.
fn set(status: &mut PoolStatus, type_: &str, holds: Option<(&str, &str)>, now: Timestamp) {
    let value = if holds.is_some() { "True" } else { "False" };
    let since = status.condition(type_, value).and_then(|same| same.last_transition_time.clone());
    let (reason, message) = holds.unwrap_or_default();
    let condition = PoolCondition {
        type_: type_.into(),
        status: value.into(),
        reason: reason.into(),
        message: message.into(),
        last_transition_time: since.or(Some(Time(now))),
    };
    match status.conditions.iter_mut().find(|old| old.type_ == type_) {
        Some(old) => *old = condition,
        None => status.conditions.push(condition),
    }
}
