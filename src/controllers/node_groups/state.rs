//! What a node group's pass reports: its state, and the reasons of its stops.

use std::collections::{BTreeMap, BTreeSet};

use crate::api::{machine_config::PoolCondition, status::Progress};

/// The reason of a tree with a paused pool, and the type of the condition that lists those.
pub(super) const PAUSED: &str = "MachineConfigPoolPaused";
/// The reason of a tree that waits for its pods.
pub(super) const ROLLING: &str = "DaemonSetIsUpdating";
/// The reason of the Event for a write that reboots nodes.
pub(super) const REBOOT: &str = "PoolRebootCaused";

/// What a group's actor knows.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct State {
    /// Pools that have yet to be seen without our MachineConfig. One deleted in the middle of its own rollout is in
    /// neither of the pool's lists, yet some nodes run it.
    pub(super) removing: BTreeSet<String>,
    /// The rest is what the last pass found.
    pub(super) paused: Vec<String>,
    pub(super) conditions: BTreeMap<String, Vec<PoolCondition>>,
    pub(super) progress: Option<Progress>,
    /// The DaemonSets have the group's configuration.
    pub(super) applied: bool,
}
