//! Waits for pools, and names what holds each up.

use coppice_actors::{Context, Reader, Stop};
use kube::ResourceExt;

use super::{
    arrival::{Arrival, lacks_policy},
    rejected,
    rollout::recent::{Grace, Recent},
    state::{BUILD_DEGRADED, NODE_DEGRADED, PAUSED, RENDER_BLOCKED, RENDER_DEGRADED, SUSPENDED, UPDATING},
};
use crate::{
    api::{
        machine_config::MachineConfigPool,
        status::Progress,
        text::{excerpt, some},
    },
    platform::{
        hold,
        nodes::NodeFacts,
        pool_state::{PoolState, all_nodes, is_observed},
        rendered::POLICY_PATH,
    },
};

/// One pool that a pass depends on.
#[derive(Clone, Debug)]
pub(super) struct PoolWait {
    pub(super) name: String,
    pub(super) has_arrived: bool,
    /// A node runs, or is heading for, a configuration without the custom policy. Only read until the change has arrived.
    pub(super) lacks_policy: bool,
    pub(super) nodes: Progress,
    pub(super) standing: Standing,
}

/// In the order in which they are reported.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Standing {
    /// It will not finish without help.
    Stuck(Stop),
    Updating(String),
    /// A pause holds our change back.
    Paused,
    /// Our own pause does, until the pool has its turn.
    Held,
    /// All its nodes have our change, and none is moving.
    Settled,
}

impl PoolWait {
    /// `context` follows "is updating" in the message.
    pub(super) async fn read(
        pool: &MachineConfigPool,
        matching: &[NodeFacts],
        arrival: Arrival,
        context: &str,
        recent: &Recent,
        cx: &Context,
    ) -> Self {
        let (name, status) = (pool.name_any(), &pool.status);
        let (is_rendered, has_arrived) = (arrival != Arrival::Unrendered, arrival == Arrival::Arrived);
        let state = PoolState::of(pool, matching, is_rendered);
        let is_still = pool.spec.paused && state != PoolState::Moving;
        let standing = match arrival {
            Arrival::Overridden { ours, by } => {
                let problem = format!("MachineConfig {by} overrides {POLICY_PATH} or its unit from {ours}");
                Standing::Stuck(Stop::fail(problem).reason("MachineConfigOverridden"))
            }
            Arrival::Arrived if state != PoolState::Moving => Standing::Settled,
            _ if is_still && !hold::is_ours(pool) => Standing::Paused,
            _ if is_still && is_rendered && is_observed(pool) && PoolState::has_work(pool, matching) => Standing::Held,
            _ => match obstacle(pool, is_rendered, cx).await {
                Some(_) if recent.lasts(Grace::Fixed, &name, cx) => Standing::Updating(format!(
                    "{name} is updating{context}, and is degraded until its nodes have the fix"
                )),
                Some(stop) => Standing::Stuck(stop),
                None => Standing::Updating(updating(&name, &state, context)),
            },
        };
        let done = match standing {
            Standing::Settled => {
                recent.forget(Grace::Fixed, &name);
                status.machine_count
            }
            // Until the pool says that it is updating, its counts are about the configuration before ours.
            _ if is_rendered && is_observed(pool) && status.condition("Updated", "False").is_some() => {
                status.ready_machine_count
            }
            _ => 0,
        };
        let lacks_policy = !has_arrived && lacks_policy(&all_nodes(pool, matching), cx).await;
        Self { name, has_arrived, lacks_policy, nodes: Progress { done, total: status.machine_count }, standing }
    }

    /// Whether it has not settled for another cause than a pause.
    pub(super) fn is_rolling(&self) -> bool {
        matches!(self.standing, Standing::Stuck(_) | Standing::Updating(_))
    }
}

/// `Ok` once all have settled. `held` are further pools whose pause holds a change back.
pub(super) fn outcome<'a>(waits: impl Iterator<Item = &'a PoolWait>, held: &mut Vec<String>) -> Result<(), Stop> {
    let (mut stuck, mut updating) = (None, None);
    for PoolWait { name, standing, .. } in waits {
        match standing {
            Standing::Stuck(stop) => stuck = stuck.or(Some(stop.clone())),
            Standing::Updating(message) => updating = updating.or(Some(Stop::wait(message).reason(UPDATING))),
            Standing::Paused => held.push(name.clone()),
            Standing::Held | Standing::Settled => {}
        }
    }
    stuck.or(updating).or_else(|| (!held.is_empty()).then(|| paused(held))).map_or(Ok(()), Err)
}

pub(super) fn paused(pools: &[String]) -> Stop {
    Stop::wait(format!("{} is paused", some(pools, ", "))).reason(PAUSED)
}

pub(super) fn suspended(pool: &str) -> Stop {
    Stop::wait(format!("{pool} is suspended, and a change waits")).reason(SUSPENDED)
}

fn updating(pool: &str, state: &PoolState, context: &str) -> String {
    match state {
        PoolState::Blocked(nodes) => {
            format!("{pool} is updating{context}, and waits for cordoned or unready nodes: {}", some(nodes, ", "))
        }
        _ => format!("{pool} is updating{context}"),
    }
}

/// Why a pool is not at rest, for those that wait for its slot.
pub(super) async fn delay(pool: &MachineConfigPool, state: &PoolState, cx: &Reader) -> String {
    match obstacle(pool, *state != PoolState::Unrendered, cx).await {
        Some(stop) => stop.to_step().message().to_owned(),
        None if pool.status.observed_generation.is_none() => format!("{} has no status yet", pool.name_any()),
        None => updating(&pool.name_any(), state, ""),
    }
}

/// Why a pool has not settled, if it is stuck and not just slow.
pub(super) async fn obstacle(pool: &MachineConfigPool, is_rendered: bool, cx: &Reader) -> Option<Stop> {
    let name = pool.name_any();
    let causes = [
        ("RenderDegraded", RENDER_DEGRADED, "fails to render"),
        ("ImageBuildDegraded", BUILD_DEGRADED, "fails to build its image"),
        ("NodeDegraded", NODE_DEGRADED, "is degraded on a node"),
    ];
    let reported = causes.into_iter().find_map(|(type_, reason, what)| {
        let condition = pool.status.condition(type_, "True")?;
        let why = [&condition.message, &condition.reason].into_iter().find(|text| !text.is_empty());
        let why = why.map(|text| format!(": {}", excerpt(text))).unwrap_or_default();
        Some(Stop::fail(format!("{name} {what}{why}")).reason(reason))
    });
    if reported.is_some() || is_rendered {
        return reported;
    }
    let cause = rejected::blocking(pool, cx).await?;
    Some(Stop::fail(format!("{name} is not being rendered, since {cause}")).reason(RENDER_BLOCKED))
}
