//! The pool controller: one actor per MachineConfigPool, which renders its MachineConfigs and rolls its nodes.
//!
//! Merging is done in the plan, so a node's news costs no rendering.

#[cfg(test)]
mod cases;
mod delay;
mod membership;
pub(super) mod render;
mod rollout;
mod status;

use std::time::Duration;

use coppice_actors::{Context, Controller, Key, Plan, Reader, Stop, Summary, Watch};
use k8s_openapi::api::core::v1::{Node, Taint};
use kube::{
    ResourceExt,
    core::{Selector, SelectorExt},
};

use self::{
    delay::Delay,
    render::{RenderError, Rendered},
    status::{NodeCounts, Observations},
};
use super::{
    node_state::{DESIRED, NodeState},
    taints,
    views::{MachineConfig, selected_pools},
};
use crate::{
    api::machine_config::{ContainerRuntimeConfig, KubeletConfig, MachineConfigPool, PoolSpec, PoolStatus},
    platform::selector::{self, InvalidSelector},
};

/// Steers new pods away from the nodes that have yet to reboot.
const TAINT: &str = "UpdateInProgress";

pub(super) struct Pools {
    pub(super) render_delay: Duration,
    pub(super) update_delay: Duration,
}

#[derive(Debug, PartialEq)]
pub(super) struct Desired {
    generation: Option<i64>,
    spec: PoolSpec,
    /// `None` beside a rejected configuration, and for an empty selector, which would merge every MachineConfig.
    rendered: Option<Result<Rendered, RenderError>>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct State {
    /// Runs while the target is behind the MachineConfigs.
    render: Delay,
    /// Runs while the counts are out of date, or there are nodes to write.
    update: Delay,
    /// A node that may have been sent on its way by a write whose answer was lost.
    unconfirmed: Option<String>,
    observed: Observations,
}

impl Controller for Pools {
    type Root = MachineConfigPool;
    type Tree = Desired;
    type State = State;
    type Status = Option<PoolStatus>;

    async fn plan(&self, pool: &MachineConfigPool, cx: &Reader) -> Result<Plan<Desired>, Stop> {
        if !membership::is_indexed(pool) {
            return Err(Stop::fail("the simulated pool controller needs a runtime of its own"));
        }
        let rendered = match pool.spec.machine_config_selector.as_ref().map(selector::parse) {
            _ if has_rejected_config(pool, cx).await => None,
            None => Some(Err(RenderError::NoSelector)),
            Some(Err(error)) => Some(Err(error.into())),
            Some(Ok(selector)) if selector.selects_all() => None,
            Some(Ok(selector)) => Some(merge(pool, &selector, cx).await?),
        };
        Ok(Plan::single(Desired { generation: pool.metadata.generation, spec: pool.spec.clone(), rendered }))
    }

    async fn reconcile(&self, desired: &Desired, state: &mut State, cx: &Context) -> Result<(), Stop> {
        cx.phase("Render");
        let retargeted = self.retarget(desired, state, cx).await;
        if retargeted == Ok(true) {
            return Err(Stop::wait("the pool has a new target"));
        }
        // Whatever keeps a new target from being set, the nodes go on to the old one.
        cx.phase("Nodes");
        roll(desired, self.update_delay, state, cx).await?;
        retargeted?;
        let Observations { render_failure, invalid, .. } = &state.observed;
        render_failure.as_ref().or(invalid.as_ref()).map_or(Ok(()), |problem| Err(Stop::fail(problem)))
    }

    fn status(&self, summary: &Summary<'_, Self>) -> Option<PoolStatus> {
        let stored = summary.stored.and_then(Option::as_ref);
        match summary.trees.first() {
            Some(tree) => status::status(stored, &tree.state.observed, summary.now),
            None => stored.cloned(),
        }
    }

    fn watches(&self) -> Vec<Watch> {
        let pools = Watch::all::<MachineConfigPool>().trim(membership::index);
        let runtime_configs = Watch::all::<ContainerRuntimeConfig>().optional();
        vec![
            pools,
            Watch::all::<MachineConfig>(),
            Watch::all::<Node>(),
            Watch::all::<KubeletConfig>().optional(),
            runtime_configs,
        ]
    }
}

/// A rejected KubeletConfig or ContainerRuntimeConfig stops its pools' rendering, and no condition of theirs says so.
async fn has_rejected_config(pool: &MachineConfigPool, cx: &Reader) -> bool {
    // A cluster need not have either CRD.
    let all = Selector::default();
    let kubelets = cx.list::<KubeletConfig>(None, &all).await.unwrap_or_default();
    let runtimes = cx.list::<ContainerRuntimeConfig>(None, &all).await.unwrap_or_default();
    let kubelets = kubelets.iter().map(|it| (&it.spec.machine_config_pool_selector, &it.status));
    let runtimes = runtimes.iter().map(|it| (&it.spec.machine_config_pool_selector, &it.status));
    kubelets.chain(runtimes).any(|(pools, status)| {
        status.rejection().is_some() && selected_pools(pools.as_ref()).is_some_and(|pools| pools.matches(pool.labels()))
    })
}

async fn merge(
    pool: &MachineConfigPool,
    selector: &Selector,
    cx: &Reader,
) -> Result<Result<Rendered, RenderError>, Stop> {
    let rendered = render::render(&pool.name_any(), cx.list(None, selector).await?);
    let old = &pool.spec.configuration.name;
    let old = match &rendered {
        Ok(new) if !old.is_empty() && new.target.name != *old => cx.get::<MachineConfig>(old).await?,
        _ => None,
    };
    Ok(rendered.and_then(|new| old.map_or(Ok(()), |old| render::check_applicable(&old.spec, &new.spec)).map(|()| new)))
}

impl Pools {
    /// Stores the rendered MachineConfig and then points the pool at it. Tells whether the pool was changed.
    async fn retarget(&self, desired: &Desired, state: &mut State, cx: &Context) -> Result<bool, Stop> {
        let mut delay = std::mem::take(&mut state.render);
        state.observed.render_failure = desired.rendered.as_ref().and_then(|it| Some(it.as_ref().err()?.to_string()));
        let Some(Ok(Rendered { target, spec })) = &desired.rendered else { return Ok(false) };
        let behind = *target != desired.spec.configuration;
        if behind {
            let is_due = delay.is_over(self.render_delay, cx);
            state.render = delay;
            if !is_due {
                return Ok(false);
            }
        }
        cx.ensure(&target.name, |config: &mut MachineConfig| config.spec.clone_from(spec)).await?;
        if behind {
            cx.update(cx.root(), |pool: &mut MachineConfigPool| pool.spec.configuration.clone_from(target)).await?;
            state.render.reset();
        }
        Ok(behind)
    }
}

/// Sends as many nodes to the target as the budget allows, and counts them all.
async fn roll(desired: &Desired, delay: Duration, state: &mut State, cx: &Context) -> Result<(), Stop> {
    let (spec, target) = (&desired.spec, desired.spec.configuration.name.as_str());
    let invalid = |error: InvalidSelector| format!("spec.nodeSelector.{error}");
    let selector = spec.node_selector.as_ref().map(selector::parse).transpose().map_err(invalid);
    state.observed.invalid = selector.as_ref().err().cloned();
    let Ok(selector) = selector else { return Ok(()) };
    if target.is_empty() || selector.as_ref().is_some_and(Selector::selects_all) {
        return Ok(());
    }
    if let Some(node) = &state.unconfirmed {
        cx.get_live::<Node>(node).await?;
        state.unconfirmed = None;
    }
    // A pass's own writes do not wake it, so it looks again after them: a node that was sent back may be done at once.
    loop {
        let nodes = match &selector {
            Some(selector) => membership::members(selector, cx).await?,
            None => Vec::new(),
        };
        let states: Vec<_> = nodes.iter().map(NodeState::of).collect();
        let picked = rollout::pick(spec, &states);
        state.observed.invalid = picked.as_ref().err().map(ToString::to_string);
        let counts = Some(NodeCounts::of(desired.generation, spec, &states));
        let may_write = picked.is_ok() && !spec.paused;
        let picked = picked.unwrap_or_default();
        let has_wrong_taint = |(index, node): &(usize, &Node)| {
            may_write && !picked.contains(index) && is_tainted(node) != is_waiting(node, target)
        };
        let wrongly_tainted: Vec<_> = nodes.iter().enumerate().filter(has_wrong_taint).collect();
        let has_work = counts != state.observed.counts || !picked.is_empty() || !wrongly_tainted.is_empty();
        if has_work && !state.update.is_over(delay, cx) {
            return Ok(());
        }
        // With a delay these counts are published, so a pool that has just picked a node shows none unavailable.
        state.observed.counts = counts;
        for name in picked.iter().map(|index| &states[*index].name) {
            state.unconfirmed = Some(name.clone());
            cx.update(name, |node: &mut Node| send(node, target)).await?;
            state.unconfirmed = None;
        }
        for (_, node) in wrongly_tainted {
            cx.update(Key::of(node), |node: &mut Node| set_taint(node, target)).await?;
        }
        state.update.reset();
        if picked.is_empty() {
            return Ok(());
        }
    }
}

fn send(node: &mut Node, target: &str) {
    // A conflict brings a newer node, which may have been cordoned since it was picked.
    if NodeState::of(node).is_candidate(target) {
        node.annotations_mut().insert(DESIRED.into(), target.into());
    }
    set_taint(node, target);
}

fn is_waiting(node: &Node, target: &str) -> bool {
    node.annotations().get(DESIRED).is_none_or(|desired| desired != target)
}

fn is_tainted(node: &Node) -> bool {
    taints::of(node).any(|taint| taint.key == TAINT)
}

fn set_taint(node: &mut Node, target: &str) {
    let waiting = is_waiting(node, target);
    if waiting != is_tainted(node) {
        let taints = &mut node.spec.get_or_insert_default().taints;
        let others = taints.take().into_iter().flatten().filter(|taint| taint.key != TAINT);
        let ours = waiting.then(|| Taint { key: TAINT.into(), effect: "PreferNoSchedule".into(), ..Taint::default() });
        *taints = crate::manifests::unless_empty(others.chain(ours).collect::<Vec<_>>());
    }
}
