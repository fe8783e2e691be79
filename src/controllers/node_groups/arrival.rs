//! Judges whether a pool has really taken a change to our MachineConfig.
//!
//! Its status often looks finished when it describes the state before the change, so the nodes and the rendered
//! MachineConfigs are asked too.

use std::collections::BTreeSet;

use coppice_actors::{Error, Reader};
use kube::ResourceExt;

use crate::{
    api::machine_config::{Configuration, MachineConfig, MachineConfigPool},
    platform::{
        nodes::NodeFacts,
        pool_state::{all_nodes, is_degraded, is_observed},
        reboots::has_policy_of,
        rendered::{self, Installed, loads_policy},
    },
};

/// What is wanted of one of our MachineConfigs.
#[derive(Clone, Copy)]
pub(super) enum Awaited<'a> {
    Present(&'a MachineConfig),
    Absent(&'a str),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Arrival {
    /// The pool's target does not have our change.
    Unrendered,
    /// It never will, since this later MachineConfig replaces what ours installs.
    Overridden {
        ours: String,
        by: String,
    },
    /// The target has it, and some node may not.
    Arriving,
    Arrived,
}

impl Arrival {
    /// `is_changing` says that a change of ours is known to be under way, so that only positive proof ends the wait.
    pub(super) async fn read(
        pool: &MachineConfigPool,
        matching: &[NodeFacts],
        awaited: Awaited<'_>,
        is_changing: bool,
        cx: &Reader,
    ) -> Result<Self, Error> {
        let (target, nodes) = (&pool.spec.configuration, all_nodes(pool, matching));
        if !has(target, awaited, cx).await? {
            let Awaited::Present(ours) = awaited else { return Ok(Self::Unrendered) };
            let sources = rendered::sources(target, cx).await?;
            let mut later = sources.iter().skip_while(|source| source.metadata.name != ours.metadata.name).skip(1);
            let by = later.find(|later| Installed::by(later).overrides(&Installed::by(ours)));
            return Ok(by.map_or(Self::Unrendered, |by| Self::Overridden { ours: ours.name_any(), by: by.name_any() }));
        }
        let is_proven = match (is_changing, awaited) {
            _ if all_are_at_target(pool) => true,
            (true, Awaited::Present(_)) => !nodes.is_empty() && is_observed(pool) && !are_contradicted(&nodes, pool),
            (true, Awaited::Absent(_)) => false,
            (false, _) => !nodes.is_empty() || has(&pool.status.configuration, awaited, cx).await?,
        };
        Ok(if is_proven && nodes_agree(&target.name, &nodes, awaited, cx).await? {
            Self::Arrived
        } else {
            Self::Arriving
        })
    }
}

fn all_are_at_target(pool: &MachineConfigPool) -> bool {
    let status = &pool.status;
    // `Updated` also needs every node ready, so its value says too much. It only shows that the counts were written.
    let is_counted = ["True", "False"].into_iter().any(|value| status.condition("Updated", value).is_some());
    is_observed(pool)
        && is_counted
        && !pool.spec.configuration.name.is_empty()
        && status.updated_machine_count == status.machine_count
}

/// Whether the pool denies that its nodes all run its target. A name comes back when a change is made again, so nodes
/// whose watch is behind may still have it from the last time.
fn are_contradicted(nodes: &[&NodeFacts], pool: &MachineConfigPool) -> bool {
    let is_at_target = |node: &&NodeFacts| node.current_config == pool.spec.configuration.name && !node.is_updating();
    nodes.iter().all(is_at_target)
        && pool.status.updated_machine_count < pool.status.machine_count
        && !is_degraded(pool)
}

/// Whether no node runs, or is heading for, a configuration that lacks what the target has of our change.
async fn nodes_agree(target: &str, nodes: &[&NodeFacts], awaited: Awaited<'_>, cx: &Reader) -> Result<bool, Error> {
    let others = configs_of(nodes, target, cx).await?;
    if others.is_empty() {
        return Ok(true);
    }
    // The pool's watch can be ahead of that of the MachineConfigs.
    let Some(target) = cx.get::<MachineConfig>(target).await? else {
        return Ok(matches!(awaited, Awaited::Absent(_)) && others.iter().all(Option::is_none));
    };
    Ok(others.iter().all(|other| match awaited {
        Awaited::Present(_) => other.as_ref().is_some_and(|it| has_policy_of(it, std::slice::from_ref(&target))),
        Awaited::Absent(_) => {
            other.iter().all(|it| Installed::by(it).policy.is_none()) || Installed::by(&target).policy.is_some()
        }
    }))
}

/// Whether a node runs, or is heading for, a configuration without the custom policy. So it is if a read fails.
pub(super) async fn lacks_policy(nodes: &[&NodeFacts], cx: &Reader) -> bool {
    let configs = configs_of(nodes, "", cx).await;
    !configs.is_ok_and(|configs| configs.iter().flatten().all(loads_policy))
}

/// The rendered MachineConfigs that nodes run or are heading for, with `None` for each that the cache lacks.
async fn configs_of(nodes: &[&NodeFacts], except: &str, cx: &Reader) -> Result<Vec<Option<MachineConfig>>, Error> {
    let names = nodes.iter().flat_map(|node| [&node.current_config, &node.desired_config]);
    let mut configs = Vec::new();
    for name in BTreeSet::from_iter(names.filter(|name| *name != except && !name.is_empty())) {
        configs.push(cx.get(name).await?);
    }
    Ok(configs)
}

/// Whether a configuration has our MachineConfig as it is now, and not as it was before an edit, or else lacks it.
async fn has(configuration: &Configuration, awaited: Awaited<'_>, cx: &Reader) -> Result<bool, Error> {
    let ours = match awaited {
        Awaited::Absent(name) => return Ok(!configuration.lists(name)),
        Awaited::Present(ours) if configuration.name.is_empty() || !configuration.lists(&ours.name_any()) => {
            return Ok(false);
        }
        Awaited::Present(ours) => ours,
    };
    // With nothing to compare, being listed is proof enough for one that was never edited.
    let Some(rendered) = cx.get::<MachineConfig>(&configuration.name).await? else {
        return Ok(ours.metadata.generation <= Some(1));
    };
    // Another MachineConfig may add fields to the policy's file or unit.
    Ok(Installed::by(&rendered) == Installed::by(ours)
        && (has_policy_of(&rendered, std::slice::from_ref(ours))
            || has_policy_of(&rendered, &rendered::sources(configuration, cx).await?)))
}
