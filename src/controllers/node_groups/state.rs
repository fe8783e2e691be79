//! What a node group's pass reports: its state, and the reasons of its stops.

use std::collections::{BTreeMap, BTreeSet};

use tokio::time::Instant;

use crate::api::{
    machine_config::PoolCondition,
    status::{Coverage, Progress},
};

/// The reason of a tree that a paused pool holds back, and the type of the condition that lists paused pools.
pub(super) const PAUSED: &str = "MachineConfigPoolPaused";
/// The reason of a suspended group that has a change to make.
pub(super) const SUSPENDED: &str = "Suspended";
/// The reason of a tree that waits for its pool.
pub(super) const UPDATING: &str = "MachineConfigPoolIsUpdating";
/// The reasons of a tree whose pool will not finish without help.
pub(super) const RENDER_DEGRADED: &str = "MachineConfigPoolRenderDegraded";
pub(super) const RENDER_BLOCKED: &str = "MachineConfigPoolRenderBlocked";
pub(super) const BUILD_DEGRADED: &str = "MachineConfigPoolImageBuildDegraded";
pub(super) const NODE_DEGRADED: &str = "MachineConfigPoolNodeDegraded";
/// The reason of a tree that waits for its pods.
pub(super) const ROLLING: &str = "DaemonSetIsUpdating";
/// The reason of one that has waited for a pod too long.
pub(super) const EXPORTER_FAILED: &str = "ExporterFailed";
/// The reason of one with a pool that has nodes and no exporter.
pub(super) const NO_EXPORTER: &str = "NoNodeCovered";

/// What a group's actor knows.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct State {
    pub(super) memory: Memory,
    /// The rest is what the last pass found.
    pub(super) paused: Vec<String>,
    pub(super) conditions: BTreeMap<String, Vec<PoolCondition>>,
    pub(super) progress: Option<Progress>,
    pub(super) nodes: Nodes,
    /// What an admin should know, though it holds nothing up.
    pub(super) notices: Vec<String>,
    /// The DaemonSets have the group's configuration.
    pub(super) applied: bool,
}

impl State {
    /// Takes out all but the memory.
    pub(super) fn take_findings(&mut self) -> Self {
        let fresh = Self { memory: std::mem::take(&mut self.memory), ..Self::default() };
        std::mem::replace(self, fresh)
    }
}

/// What lasts from pass to pass.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Memory {
    /// Pools that have yet to be seen with our last change to a MachineConfig. One deleted in the middle of its own
    /// rollout is in neither of the pool's lists, yet some nodes run it.
    pub(super) changing: BTreeSet<String>,
    /// Pools whose exporters run without the custom policy on a release where it is the default.
    pub(super) without_policy: BTreeSet<String>,
    /// For each node whose exporter is not ready, when that becomes a failure.
    pub(super) deadlines: BTreeMap<String, Instant>,
    /// False in the actor's first pass, when only timestamps can tell how long something has lasted.
    pub(super) has_run: bool,
    /// The warning about upstream's image has been logged.
    pub(super) has_warned: bool,
}

/// Which of a group's nodes have an exporter.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) enum Nodes {
    #[default]
    NotCounted,
    /// They cannot be read, for this cause.
    Unknown(String),
    Counted(Coverage, Vec<Gap>),
}

/// Why some nodes of a pool are not covered.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Gap {
    pub(super) cause: GapCause,
    pub(super) message: String,
}

/// In the order that they are reported.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum GapCause {
    UntoleratedTaint,
    NodeInTwoPools,
    /// The node has one of the taints that Kubernetes sets and lifts by itself.
    NodeNotReady,
    ExporterNotReady,
}

impl GapCause {
    pub(super) fn reason(self) -> &'static str {
        match self {
            Self::UntoleratedTaint => "UntoleratedTaint",
            Self::NodeInTwoPools => "NodeInTwoPools",
            Self::NodeNotReady => "NodeNotReady",
            Self::ExporterNotReady => "ExporterNotReady",
        }
    }
}
