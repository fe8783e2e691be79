//! The pool controller: one actor per MachineConfigPool, which renders its MachineConfigs and rolls its nodes.
//!
//! Merging is done in the plan, so a node's news costs no rendering.

#[cfg(test)]
mod cases;
mod membership;
pub(super) mod render;
mod rollout;
mod status;

use std::time::Duration;

use coppice_actors::{Context, Controller, Key, Plan, Reader, Stop, Summary, Watch};
use k8s_openapi::api::core::v1::{Node, Taint};
use kube::{ResourceExt, core::Selector};
use tokio::time::Instant;

use self::{
    render::{RenderError, Rendered},
    status::{Census, Findings},
};
use super::{
    machine::{DESIRED, Machine},
    views::MachineConfig,
};
use crate::{
    api::machine_config::{MachineConfigPool, PoolSpec, PoolStatus},
    platform::selector::{self, InvalidSelector},
};

/// Steers new pods away from the nodes that have yet to reboot.
const TAINT: &str = "UpdateInProgress";

pub(super) struct Pools {
    pub(super) render_delay: Duration,
}

#[derive(Debug, PartialEq)]
pub(super) struct Intent {
    generation: Option<i64>,
    spec: PoolSpec,
    /// `None` for a selector that is empty, which would merge every MachineConfig of the cluster.
    rendered: Option<Result<Rendered, RenderError>>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct State {
    /// Since when the target has been behind the MachineConfigs. Later changes do not postpone the new one.
    behind_since: Option<Instant>,
    /// A node that may have been sent on its way by a write whose answer was lost.
    in_doubt: Option<String>,
    findings: Findings,
}

impl Controller for Pools {
    type Root = MachineConfigPool;
    type Tree = Intent;
    type State = State;
    type Status = Option<PoolStatus>;

    async fn plan(&self, pool: &MachineConfigPool, cx: &Reader) -> Result<Plan<Intent>, Stop> {
        if !membership::is_indexed(pool) {
            return Err(Stop::fail("the simulated pool controller needs a runtime of its own"));
        }
        let rendered = match pool.spec.machine_config_selector.as_ref().map(selector::parse) {
            None => Some(Err(RenderError::NoSelector)),
            Some(Err(error)) => Some(Err(error.into())),
            Some(Ok(selector)) if selector.selects_all() => None,
            Some(Ok(selector)) => Some(merge(pool, &selector, cx).await?),
        };
        Ok(Plan::single(Intent { generation: pool.metadata.generation, spec: pool.spec.clone(), rendered }))
    }

    async fn reconcile(&self, intent: &Intent, state: &mut State, cx: &Context) -> Result<(), Stop> {
        cx.phase("Render");
        let retargeted = self.retarget(intent, state, cx).await;
        if retargeted == Ok(true) {
            return Err(Stop::wait("the pool has a new target"));
        }
        // Whatever keeps a new target from being set, the nodes go on to the old one.
        cx.phase("Nodes");
        roll(intent, state, cx).await?;
        retargeted?;
        let Findings { render_failure, invalid, .. } = &state.findings;
        render_failure.as_ref().or(invalid.as_ref()).map_or(Ok(()), |problem| Err(Stop::fail(problem)))
    }

    fn status(&self, summary: &Summary<'_, Self>) -> Option<PoolStatus> {
        let stored = summary.stored.and_then(Option::as_ref);
        match summary.trees.first() {
            Some(tree) => status::status(stored, &tree.state.findings, summary.now),
            None => stored.cloned(),
        }
    }

    fn watches(&self) -> Vec<Watch> {
        let pools = Watch::all::<MachineConfigPool>().trim(membership::index);
        vec![pools, Watch::all::<MachineConfig>(), Watch::all::<Node>()]
    }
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
    async fn retarget(&self, intent: &Intent, state: &mut State, cx: &Context) -> Result<bool, Stop> {
        let behind_since = state.behind_since.take();
        state.findings.render_failure = intent.rendered.as_ref().and_then(|it| Some(it.as_ref().err()?.to_string()));
        let Some(Ok(Rendered { target, spec })) = &intent.rendered else { return Ok(false) };
        let behind = *target != intent.spec.configuration;
        if behind {
            let since = state.behind_since.insert(behind_since.unwrap_or_else(Instant::now));
            let left = self.render_delay.saturating_sub(since.elapsed());
            if !left.is_zero() {
                cx.wake_after(left);
                return Ok(false);
            }
        }
        cx.ensure(&target.name, |config: &mut MachineConfig| config.spec.clone_from(spec)).await?;
        if behind {
            cx.update(cx.root(), |pool: &mut MachineConfigPool| pool.spec.configuration.clone_from(target)).await?;
        }
        Ok(behind)
    }
}

/// Sends as many nodes to the target as the budget allows, and counts them all.
async fn roll(intent: &Intent, state: &mut State, cx: &Context) -> Result<(), Stop> {
    let (spec, target) = (&intent.spec, intent.spec.configuration.name.as_str());
    let invalid = |error: InvalidSelector| format!("spec.nodeSelector.{error}");
    let selector = spec.node_selector.as_ref().map(selector::parse).transpose().map_err(invalid);
    state.findings.invalid = selector.as_ref().err().cloned();
    let Ok(selector) = selector else { return Ok(()) };
    if target.is_empty() || selector.as_ref().is_some_and(Selector::selects_all) {
        return Ok(());
    }
    if let Some(node) = &state.in_doubt {
        cx.get_live::<Node>(node).await?;
        state.in_doubt = None;
    }
    // A pass's own writes do not wake it, so it looks again after them: a node that was sent back may be done at once.
    loop {
        let nodes = match &selector {
            Some(selector) => membership::members(selector, cx).await?,
            None => Vec::new(),
        };
        let machines: Vec<_> = nodes.iter().map(Machine::of).collect();
        let picked = rollout::pick(spec, &machines);
        state.findings.invalid = picked.as_ref().err().map(ToString::to_string);
        state.findings.census = Some(Census::take(intent.generation, spec, &machines));
        let Some(picked) = picked.ok().filter(|_| !spec.paused) else { return Ok(()) };
        if picked.is_empty() {
            for node in nodes.iter().filter(|node| is_tainted(node) != is_waiting(node, target)) {
                cx.update(Key::of(node), |node: &mut Node| set_taint(node, target)).await?;
            }
            return Ok(());
        }
        for name in picked.into_iter().map(|index| &machines[index].name) {
            state.in_doubt = Some(name.clone());
            cx.update(name, |node: &mut Node| send(node, target)).await?;
            state.in_doubt = None;
        }
    }
}

fn send(node: &mut Node, target: &str) {
    // A conflict brings a newer node, which may have been cordoned since it was picked.
    if Machine::of(node).is_candidate(target) {
        node.annotations_mut().insert(DESIRED.into(), target.into());
    }
    set_taint(node, target);
}

fn is_waiting(node: &Node, target: &str) -> bool {
    node.annotations().get(DESIRED).is_none_or(|desired| desired != target)
}

fn is_tainted(node: &Node) -> bool {
    node.spec.iter().flat_map(|spec| spec.taints.iter().flatten()).any(|taint| taint.key == TAINT)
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
