//! Judges whether a pool has really taken a change to our MachineConfig, and whether its nodes are moving.
//!
//! A pool's status is written by several controllers, each some seconds behind the last, so it often looks finished
//! when it describes the state before the change. It also looks unfinished for as long as a node is cordoned.

use std::collections::BTreeSet;

use coppice_actors::{Reader, Stop};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::ResourceExt;

use crate::{
    api::machine_config::{Configuration, MachineConfig, MachineConfigPool},
    platform::{
        nodes::NodeFacts,
        rendered::{self, Installed, POLICY_PATH},
    },
};

/// What is wanted of one of our MachineConfigs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Awaited<'a> {
    Present(&'a str),
    Absent(&'a str),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Standing {
    /// The pool's target does not have our change.
    Unrendered,
    /// It does, and some node may not.
    Arriving,
    /// All nodes have it, and are moving to another configuration.
    Moving,
    Settled,
}

/// A pool, with its nodes as far as they can be seen.
pub(super) struct PoolState<'a> {
    pub(super) pool: &'a MachineConfigPool,
    /// Empty unless they are all there. Their annotations tell what the pool's counts cannot.
    nodes: Vec<&'a NodeFacts>,
}

impl<'a> PoolState<'a> {
    /// `matching` may have other pools' nodes too.
    pub(super) fn new(pool: &'a MachineConfigPool, matching: &'a [NodeFacts]) -> Self {
        let name = pool.name_any();
        let nodes: Vec<_> = matching.iter().filter(|node| node.is_configured_by(&name)).collect();
        let has_all = i32::try_from(nodes.len()).is_ok_and(|count| count >= pool.status.machine_count);
        Self { pool, nodes: if has_all { nodes } else { Vec::new() } }
    }

    /// `changing` says that a change of ours is known to be under way, so that only positive proof ends the wait.
    pub(super) async fn standing(&self, awaited: Awaited<'_>, changing: bool, cx: &Reader) -> Result<Standing, Stop> {
        let (pool, sees_nodes) = (self.pool, !self.nodes.is_empty());
        if !has(&pool.spec.configuration, awaited, cx).await? {
            report_override(&pool.spec.configuration, awaited, cx).await?;
            return Ok(Standing::Unrendered);
        }
        let is_proven = match (changing, awaited) {
            _ if self.all_are_at_target() => true,
            (true, Awaited::Present(_)) => sees_nodes && self.is_observed(),
            (true, Awaited::Absent(_)) => false,
            (false, _) => sees_nodes || has(&pool.status.configuration, awaited, cx).await?,
        };
        Ok(match is_proven && self.nodes_agree(awaited, cx).await? {
            false => Standing::Arriving,
            true if self.is_moving() => Standing::Moving,
            true => Standing::Settled,
        })
    }

    pub(super) fn is_observed(&self) -> bool {
        self.pool.status.observed_generation == self.pool.metadata.generation
    }

    fn all_are_at_target(&self) -> bool {
        let status = &self.pool.status;
        // `Updated` also needs every node ready, so its value says too much. It only shows that the counts were written.
        let is_counted = ["True", "False"].into_iter().any(|value| status.condition("Updated", value).is_some());
        self.is_observed()
            && is_counted
            && !self.pool.spec.configuration.name.is_empty()
            && status.updated_machine_count == status.machine_count
    }

    /// Whether no node runs, or is heading for, a configuration that lacks what the target has of our change.
    async fn nodes_agree(&self, awaited: Awaited<'_>, cx: &Reader) -> Result<bool, Stop> {
        let target = &self.pool.spec.configuration.name;
        let names = self.nodes.iter().flat_map(|node| [&node.current_config, &node.desired_config]);
        let others: BTreeSet<_> = names.filter(|name| *name != target && !name.is_empty()).collect();
        if others.is_empty() {
            return Ok(true);
        }
        let Some(target) = cx.get::<MachineConfig>(target).await? else { return Ok(true) };
        for name in others {
            let Some(other) = cx.get::<MachineConfig>(name).await? else { continue };
            let (theirs, wanted) = (Installed::by(&other), Installed::by(&target));
            let lags = match awaited {
                Awaited::Present(_) => theirs != wanted,
                Awaited::Absent(_) => theirs.policy.is_some() && wanted.policy.is_none(),
            };
            if lags {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Whether a node has been sent to another configuration. It gets there even if the pool is paused.
    pub(super) fn has_updating_node(&self) -> bool {
        self.nodes.iter().any(|node| node.is_updating())
    }

    fn is_moving(&self) -> bool {
        let (spec, status) = (&self.pool.spec, &self.pool.status);
        if self.has_updating_node() {
            return true;
        }
        let has_work = match self.nodes.is_empty() {
            false => self.behind().next().is_some() && self.holding_back().is_empty(),
            true => {
                let all_ready = status.ready_machine_count >= status.machine_count;
                // A pool that has never had a status has no nodes to move.
                let is_behind = status.observed_generation.is_some() && !self.is_observed();
                status.updated_machine_count < status.machine_count
                    || (is_behind && spec.configuration.name != status.configuration.name)
                    || (all_ready && status.condition("Updated", "False").is_some())
            }
        };
        has_work && !spec.paused
    }

    fn behind(&self) -> impl Iterator<Item = &&NodeFacts> {
        self.nodes.iter().filter(|node| node.desired_config != self.pool.spec.configuration.name)
    }

    /// The cordoned or unready nodes for which the rollout stands still, if it does.
    pub(super) fn holding_back(&self) -> Vec<&str> {
        let unhealthy: Vec<_> = self.nodes.iter().filter(|node| !node.is_healthy).map(|node| &*node.name).collect();
        let can_pick = unhealthy.len() < self.max_unavailable() && self.behind().any(|node| node.is_healthy);
        let stands_still = !self.has_updating_node() && self.behind().next().is_some() && !can_pick;
        if stands_still { unhealthy } else { Vec::new() }
    }

    fn max_unavailable(&self) -> usize {
        let count = match &self.pool.spec.max_unavailable {
            Some(IntOrString::Int(count)) => usize::try_from(*count).ok(),
            Some(IntOrString::String(text)) => {
                text.trim_end_matches('%').parse().ok().map(|percent| self.nodes.len().saturating_mul(percent) / 100)
            }
            None => None,
        };
        count.unwrap_or(1).max(1)
    }
}

/// Whether a configuration has our MachineConfig as it is now, and not as it was before an edit, or else lacks it.
async fn has(configuration: &Configuration, awaited: Awaited<'_>, cx: &Reader) -> Result<bool, Stop> {
    let name = match awaited {
        Awaited::Absent(name) => return Ok(!configuration.lists(name)),
        Awaited::Present(name) if configuration.name.is_empty() || !configuration.lists(name) => return Ok(false),
        Awaited::Present(name) => name,
    };
    let Some(ours) = cx.get::<MachineConfig>(name).await? else { return Ok(false) };
    Ok(match cx.get::<MachineConfig>(&configuration.name).await? {
        Some(rendered) => Installed::by(&rendered) == Installed::by(&ours),
        // With nothing to compare, being listed is proof enough for one that was never edited.
        None => ours.metadata.generation <= Some(1),
    })
}

/// Fails if a later MachineConfig replaces what ours installs, since no wait would end that.
async fn report_override(target: &Configuration, awaited: Awaited<'_>, cx: &Reader) -> Result<(), Stop> {
    let Awaited::Present(name) = awaited else { return Ok(()) };
    let Some(ours) = cx.get::<MachineConfig>(name).await? else { return Ok(()) };
    let sources = rendered::sources(target, cx).await?;
    for later in sources.iter().skip_while(|source| source.name_any() != name).skip(1) {
        if Installed::by(later).overrides(&Installed::by(&ours)) {
            let problem = format!("MachineConfig {} overrides {POLICY_PATH} or its unit from {name}", later.name_any());
            return Err(Stop::fail(problem).reason("MachineConfigOverridden"));
        }
    }
    Ok(())
}
