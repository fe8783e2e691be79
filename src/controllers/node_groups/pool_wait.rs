//! Waits for pools, and names what holds each up.

use std::collections::BTreeSet;

use coppice_actors::{Context, Reader, Stop};
use kube::ResourceExt;

use super::{
    pool_standing::{Awaited, PoolState, Standing},
    pool_view::gone,
    rejected,
    state::{BUILD_DEGRADED, NODE_DEGRADED, PAUSED, RENDER_BLOCKED, RENDER_DEGRADED, SUSPENDED, UPDATING},
};
use crate::{
    api::{
        machine_config::MachineConfigPool,
        status::Progress,
        text::{excerpt, some},
    },
    platform::{
        nodes::{self, NodeFacts},
        pools,
    },
};

/// What has been found of some pools so far.
#[derive(Default)]
pub(super) struct PoolWait {
    pub(super) nodes: Progress,
    /// The paused ones that hold a change back.
    pub(super) held: Vec<String>,
    stuck: Option<Stop>,
    updating: Option<String>,
}

impl PoolWait {
    /// Adds a pool that the pass's DaemonSets depend on. `changing` has those that a change of ours is on its way to.
    pub(super) async fn add(
        &mut self,
        name: &str,
        nodes: &[NodeFacts],
        awaited: Awaited<'_>,
        changing: &mut BTreeSet<String>,
        cx: &Context,
    ) -> Result<(), Stop> {
        let is_changing = changing.contains(name);
        // Only a pool read after our write can speak of it.
        let mut pool = cx.get::<MachineConfigPool>(name).await?.ok_or_else(|| gone(name))?;
        let mut standing = PoolState::new(&pool, nodes).standing(awaited, is_changing, cx).await?;
        let has_arrived = |standing| matches!(standing, Standing::Moving | Standing::Settled);
        if is_changing && matches!(awaited, Awaited::Absent(_)) && has_arrived(standing) {
            // After a quick create and delete, a pool cached before both looks just like one that has seen both.
            pool = cx.get_live(name).await?.ok_or_else(|| gone(name))?;
            standing = PoolState::new(&pool, nodes).standing(awaited, true, cx).await?;
        }
        if has_arrived(standing) {
            changing.remove(name);
        } else {
            changing.insert(name.to_owned());
        }
        self.note(&PoolState::new(&pool, nodes), standing, "", cx).await;
        Ok(())
    }

    /// Adds a pool that has been judged. `context` follows "is updating" in the message.
    pub(super) async fn note(&mut self, state: &PoolState<'_>, standing: Standing, context: &str, cx: &Reader) {
        let (pool, status) = (state.pool, &state.pool.status);
        let done = match standing {
            Standing::Settled => status.machine_count,
            // Until the pool says that it is updating, its counts are about the configuration before ours.
            Standing::Arriving | Standing::Moving
                if state.is_observed() && status.condition("Updated", "False").is_some() =>
            {
                status.ready_machine_count
            }
            _ => 0,
        };
        self.nodes = Progress {
            done: self.nodes.done.saturating_add(done),
            total: self.nodes.total.saturating_add(status.machine_count),
        };
        if standing == Standing::Settled {
            return;
        }
        if pool.spec.paused && !state.has_updating_node() {
            self.held.push(pool.name_any());
            return;
        }
        if self.stuck.is_none() {
            self.stuck = obstacle(pool, standing, cx).await;
        }
        self.updating.get_or_insert_with(|| updating(state, context));
    }

    /// Whether some pool is not settled for another cause than a pause.
    pub(super) fn is_rolling(&self) -> bool {
        self.updating.is_some()
    }

    pub(super) fn outcome(self) -> Result<(), Stop> {
        let updating = self.updating.map(|message| Stop::wait(message).reason(UPDATING));
        self.stuck.or(updating).or_else(|| (!self.held.is_empty()).then(|| paused(&self.held))).map_or(Ok(()), Err)
    }
}

pub(super) fn paused(pools: &[String]) -> Stop {
    Stop::wait(format!("{} is paused", some(pools, ", "))).reason(PAUSED)
}

pub(super) fn suspended(pool: &str) -> Stop {
    Stop::wait(format!("{pool} is suspended, and a change waits")).reason(SUSPENDED)
}

fn updating(state: &PoolState<'_>, context: &str) -> String {
    let cause = match &state.holding_back()[..] {
        [] => String::new(),
        nodes => format!(", and waits for cordoned or unready nodes: {}", some(nodes, ", ")),
    };
    format!("{} is updating{context}{cause}", state.pool.name_any())
}

/// Why a pool has not settled, for those that wait for its slot.
pub(super) async fn delay(state: &PoolState<'_>, standing: Standing, cx: &Reader) -> String {
    let stuck = obstacle(state.pool, standing, cx).await;
    stuck.map_or_else(|| updating(state, ""), |stop| stop.to_step().message().to_owned())
}

/// The nodes that a pool's selector matches, or none if they are unknown.
pub(super) async fn nodes_of(pool: &MachineConfigPool, cx: &Reader) -> Vec<NodeFacts> {
    match pools::node_selector(pool) {
        Some(selector) => nodes::list(&selector, cx).await.unwrap_or_default(),
        None => Vec::new(),
    }
}

/// Why a pool has not settled, if it is stuck and not just slow.
async fn obstacle(pool: &MachineConfigPool, standing: Standing, cx: &Reader) -> Option<Stop> {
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
    if reported.is_some() || standing != Standing::Unrendered {
        return reported;
    }
    let cause = rejected::blocking(pool, cx).await?;
    Some(Stop::fail(format!("{name} is not being rendered, since {cause}")).reason(RENDER_BLOCKED))
}
