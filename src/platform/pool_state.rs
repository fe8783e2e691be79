//! The one definition of a pool's state. The budget, a group's wait, pruning and `coppice plan` all go by it.
//!
//! A pool's status is written by several controllers, each some seconds behind the last. It shows nothing of a write for
//! about ten seconds, and says `Updating` for as long as a node is cordoned. So no condition of it can be taken as it is,
//! and a pool is at rest only when its MachineConfigs, its target, its counts and its nodes all agree.

use std::collections::BTreeSet;

use coppice_actors::{Error, Reader};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::ResourceExt;

use super::{
    nodes::{self, NodeFacts},
    pools,
    reboots::{config_selector, has_policy_of},
    rendered::{self, POLICY_CONFIG_PREFIX},
};
use crate::api::machine_config::{MachineConfig, MachineConfigPool};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum PoolState {
    AtRest,
    /// A node has been sent to another configuration, or is about to be.
    Moving,
    /// Nodes have yet to move, and these cordoned or unready ones keep them from it.
    Blocked(Vec<String>),
    /// Its target lacks a change to the MachineConfigs that it selects.
    Unrendered,
    /// Its status is not about its present spec, so whether nodes are to move is unknown.
    Unreported,
    /// It is one of the above, and no further node moves until it is resumed.
    Paused,
}

impl PoolState {
    /// `matching` are the nodes that its selector matches, if they are known. `is_rendered` is from [`is_rendered`].
    pub(crate) fn of(pool: &MachineConfigPool, matching: &[NodeFacts], is_rendered: bool) -> Self {
        let (spec, status, name) = (&pool.spec, &pool.status, pool.name_any());
        // Such a node gets there even if the pool is paused.
        if matching.iter().any(|node| node.is_updating() && node.is_configured_by(&name)) {
            return Self::Moving;
        }
        let (nodes, has_status) = (all_nodes(pool, matching), status.observed_generation.is_some());
        if nodes.is_empty() && status.machine_count == 0 && (has_status || pools::node_selector(pool).is_none()) {
            return Self::AtRest;
        }
        let behind: Vec<_> = nodes.iter().filter(|node| node.desired_config != spec.configuration.name).collect();
        let is_counted = is_observed(pool) && status.updated_machine_count >= status.machine_count;
        let has_work = match nodes.is_empty() {
            false => !behind.is_empty(),
            true if !has_status => false,
            true => {
                status.updated_machine_count < status.machine_count
                    || (!is_observed(pool) && spec.configuration.name != status.configuration.name)
                    || (status.ready_machine_count >= status.machine_count
                        && status.condition("Updated", "False").is_some())
            }
        };
        let unhealthy: Vec<_> = nodes.iter().filter(|node| !node.is_healthy).map(|node| node.name.clone()).collect();
        let can_pick =
            unhealthy.len() < max_unavailable(pool, nodes.len()) && behind.iter().any(|node| node.is_healthy);
        match (has_work, is_rendered) {
            (false, true) if is_counted => Self::AtRest,
            _ if spec.paused => Self::Paused,
            (true, _) if nodes.is_empty() || can_pick => Self::Moving,
            (true, _) => Self::Blocked(unhealthy),
            (false, false) => Self::Unrendered,
            (false, true) => Self::Unreported,
        }
    }

    /// Reads all that it rests on.
    pub(crate) async fn read(pool: &MachineConfigPool, cx: &Reader) -> Result<Self, Error> {
        Ok(Self::of(pool, &nodes_of(pool, cx).await, is_rendered(pool, cx).await?))
    }

    /// Whether some node is not at the pool's target, whether or not that is paused.
    pub(crate) fn has_work(pool: &MachineConfigPool, matching: &[NodeFacts]) -> bool {
        let mut resumed = pool.clone();
        resumed.spec.paused = false;
        matches!(Self::of(&resumed, matching, true), Self::Moving | Self::Blocked(_))
    }

    /// Whether the pool takes a slot of the budget although it has no turn.
    pub(crate) fn takes_slot(&self) -> bool {
        !matches!(self, Self::AtRest | Self::Paused)
    }
}

pub(crate) fn is_observed(pool: &MachineConfigPool) -> bool {
    pool.status.observed_generation.is_some() && pool.status.observed_generation == pool.metadata.generation
}

/// Whether the pool says that it cannot go on without help.
pub(crate) fn is_degraded(pool: &MachineConfigPool) -> bool {
    let is_true = |type_| pool.status.condition(type_, "True").is_some();
    pool.status.degraded_machine_count > 0 || ["Degraded", "NodeDegraded", "RenderDegraded"].into_iter().any(is_true)
}

/// The pool's own among `matching`, or none unless they are all there.
pub(crate) fn all_nodes<'a>(pool: &MachineConfigPool, matching: &'a [NodeFacts]) -> Vec<&'a NodeFacts> {
    let name = pool.name_any();
    let nodes: Vec<_> = matching.iter().filter(|node| node.is_configured_by(&name)).collect();
    if i32::try_from(nodes.len()).is_ok_and(|count| count >= pool.status.machine_count) { nodes } else { Vec::new() }
}

fn max_unavailable(pool: &MachineConfigPool, nodes: usize) -> usize {
    let count = match &pool.spec.max_unavailable {
        Some(IntOrString::Int(count)) => usize::try_from(*count).ok(),
        Some(IntOrString::String(text)) => {
            text.trim_end_matches('%').parse().ok().map(|percent| nodes.saturating_mul(percent) / 100)
        }
        None => None,
    };
    count.unwrap_or(1).max(1)
}

/// The nodes that a pool's selector matches, or none if they are unknown.
pub(crate) async fn nodes_of(pool: &MachineConfigPool, cx: &Reader) -> Vec<NodeFacts> {
    match pools::node_selector(pool) {
        Some(selector) => nodes::list(&selector, cx).await.unwrap_or_default(),
        None => Vec::new(),
    }
}

/// Whether a pool's target was rendered from the MachineConfigs that it selects, with ours as they are now.
pub(crate) async fn is_rendered(pool: &MachineConfigPool, cx: &Reader) -> Result<bool, Error> {
    let (target, Some(selector)) = (&pool.spec.configuration, config_selector(pool)) else { return Ok(true) };
    let selected = cx.keys::<MachineConfig>(None, &selector).await?;
    let selected: BTreeSet<_> = selected.iter().map(|key| key.name()).collect();
    if selected != target.source.iter().map(|source| source.name.as_str()).collect() {
        return Ok(false);
    }
    if !selected.iter().any(|name| name.starts_with(POLICY_CONFIG_PREFIX)) {
        return Ok(true);
    }
    // An edit in place leaves the lists as they are.
    let sources = rendered::sources(target, cx).await?;
    let is_ours = |config: &MachineConfig| config.name_any().starts_with(POLICY_CONFIG_PREFIX);
    // The pool reboots as soon as a finalizer lets such a one go.
    if sources.iter().any(|config| is_ours(config) && config.metadata.deletion_timestamp.is_some()) {
        return Ok(false);
    }
    Ok(match cx.get::<MachineConfig>(&target.name).await? {
        Some(rendered) => has_policy_of(&rendered, &sources),
        None => !sources.iter().any(|it| is_ours(it) && it.metadata.generation > Some(1)),
    })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::{PoolState::*, *};

    /// A pool of two nodes that is at rest on `rendered-p-1`, but for `change`.
    fn pool(change: Value) -> MachineConfigPool {
        let configuration = json!({"name": "rendered-p-1"});
        let mut pool = json!({
            "metadata": {"name": "p", "generation": 1},
            "spec": {"configuration": configuration, "nodeSelector": {"matchLabels": {"p": ""}}},
            "status": {"configuration": configuration, "observedGeneration": 1, "machineCount": 2, "updatedMachineCount": 2},
        });
        json_patch::merge(&mut pool, &change);
        serde_json::from_value(pool).unwrap()
    }

    /// Each is its current and its desired configuration, and `x` if it is cordoned.
    fn nodes(text: &str) -> Vec<NodeFacts> {
        let node = |(at, text): (usize, &str)| NodeFacts {
            name: format!("n{at}"),
            is_healthy: !text.ends_with('x'),
            current_config: format!("rendered-p-{}", &text[..1]),
            desired_config: format!("rendered-p-{}", &text[1..2]),
            ..NodeFacts::default()
        };
        text.split_whitespace().enumerate().map(node).collect()
    }

    #[test]
    fn a_pool_is_at_rest_only_with_evidence() {
        let retargeted = |paused: bool| json!({"metadata": {"generation": 2}, "spec": {"paused": paused, "configuration": {"name": "rendered-p-2"}}});
        for (case, change, matching, is_rendered, expected) in [
            ("all agree", json!({}), "11 11", true, AtRest),
            ("so do the counts alone", json!({}), "", true, AtRest),
            ("a cordon with nothing to roll out", json!({}), "11x 11", true, AtRest),
            ("a pause with nothing to roll out", json!({"spec": {"paused": true}}), "11 11", true, AtRest),
            ("no nodes", json!({"status": {"machineCount": 0}}), "", false, AtRest),
            ("a write that shows nowhere yet", json!({}), "11 11", false, Unrendered),
            ("a new target before its status", retargeted(false), "11 11", true, Moving),
            ("the same without the nodes", retargeted(false), "", true, Moving),
            ("a node that only its annotations show to move", json!({}), "21", true, Moving),
            ("a cordon in the way", retargeted(false), "11x 11", true, Blocked(vec!["n0".into()])),
            ("a pause in the way", retargeted(true), "11 11", true, Paused),
            ("a pause after a node was picked", retargeted(true), "12 11", true, Moving),
            ("a status about an earlier spec", json!({"metadata": {"generation": 2}}), "11 11", true, Unreported),
            ("counts behind the nodes", json!({"status": {"updatedMachineCount": 1}}), "11 11", true, Unreported),
            ("no status", json!({"status": null}), "", true, Unreported),
        ] {
            assert_eq!(PoolState::of(&pool(change), &nodes(matching), is_rendered), expected, "{case}");
        }
    }
}
