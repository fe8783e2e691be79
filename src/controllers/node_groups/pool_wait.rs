//! Judges whether a pool has really taken a change to its MachineConfigs.
//!
//! A pool's status is written by several controllers, each some seconds behind the last, so it often looks finished
//! when it describes the state before the change.

use coppice_actors::Stop;
use kube::ResourceExt;

use crate::api::{machine_config::MachineConfigPool, status::Progress};

/// The reason of a tree that waits for its pool.
pub(super) const UPDATING: &str = "MachineConfigPoolIsUpdating";
/// The reasons of a tree whose pool will not finish without help.
pub(super) const RENDER_DEGRADED: &str = "MachineConfigPoolRenderDegraded";
pub(super) const NODE_DEGRADED: &str = "MachineConfigPoolNodeDegraded";

/// What a tree needs of a pool before it touches that pool's DaemonSet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Awaited {
    /// Every node runs our MachineConfig.
    Present,
    /// No node runs it any more.
    Removed,
    /// We have no stake in its rollouts, and only avoid rolling pods while it rolls nodes.
    Calm,
}

/// Whether the pool's lists and counts show what is awaited. That a rendered MachineConfig has the latest content
/// cannot be told from the pool, and is the caller's check.
pub(super) fn has_settled(pool: &MachineConfigPool, machine_config: &str, awaited: Awaited) -> bool {
    let (target, status) = (&pool.spec.configuration, &pool.status);
    if awaited == Awaited::Calm {
        return status.condition("Updated", "False").is_none();
    }
    let status_is_current = status.observed_generation == pool.metadata.generation
        && !target.name.is_empty()
        && status.configuration.name == target.name;
    let wanted = awaited == Awaited::Present;
    let lists_agree = target.lists(machine_config) == wanted && status.configuration.lists(machine_config) == wanted;
    let nodes_are_there = status.condition("Updated", "True").is_some()
        && status.updated_machine_count == status.machine_count
        && status.ready_machine_count == status.machine_count;
    status_is_current && lists_agree && nodes_are_there
}

/// Why a pool has not settled, if it is stuck and not just slow.
pub(super) fn degradation(pool: &MachineConfigPool) -> Option<Stop> {
    let causes = [
        ("RenderDegraded", RENDER_DEGRADED, "fails to render"),
        ("NodeDegraded", NODE_DEGRADED, "is degraded on a node"),
    ];
    causes.into_iter().find_map(|(type_, reason, what)| {
        let condition = pool.status.condition(type_, "True")?;
        let why = [&condition.message, &condition.reason].into_iter().find(|text| !text.is_empty());
        let why = why.map(|text| format!(": {text}")).unwrap_or_default();
        Some(Stop::fail(format!("{} {what}{why}", pool.name_any())).reason(reason))
    })
}

/// How many nodes of a pool that has not settled are where they should be.
pub(super) fn progress(pool: &MachineConfigPool) -> Progress {
    let status = &pool.status;
    // Until the pool says that it is updating, its counts are about the configuration before ours.
    let counted =
        status.observed_generation == pool.metadata.generation && status.condition("Updated", "False").is_some();
    Progress { done: if counted { status.ready_machine_count } else { 0 }, total: status.machine_count }
}
