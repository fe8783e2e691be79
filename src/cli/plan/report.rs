//! A plan's findings, in the shape of `-o json`.

use serde::Serialize;

use super::{
    change::Change,
    pods::{self, Pods},
    preview::Held,
    reboots::{Reboot, Reboots},
    unknown::Unknown,
    waves::Rollout,
};
use crate::{Settings, api::status::ExporterImage};

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Report {
    pub(super) platform: String,
    pub(super) namespace: String,
    /// Whether the input is deleted. The `writes` are then the garbage collector's.
    #[serde(skip)]
    pub(super) deletes: bool,
    /// `None` without a NUMAResourcesOperator.
    pub(super) exporter_image: Option<ExporterImage>,
    /// What applying the input does to the resources themselves.
    pub(super) resources: Vec<Change>,
    /// What it does to its other objects, but for the harmless ones.
    pub(super) other_resources: Vec<Change>,
    /// What the operator does then, in order.
    pub(super) writes: Vec<Change>,
    pub(super) reboots: Vec<Reboot>,
    /// Those of the pools that are not paused.
    pub(super) rebooted_nodes: u64,
    /// When those come, if `spec.rollout` has a say.
    pub(super) rollout: Option<Rollout>,
    pub(super) pods: Vec<Pods>,
    pub(super) held: Vec<Held>,
    /// What follows once every pool and the resources are resumed.
    pub(super) later_writes: Vec<Change>,
    pub(super) later_pods: Vec<Pods>,
    pub(super) later_reboots: Vec<Reboot>,
    pub(super) later_rebooted_nodes: u64,
    pub(super) unknown_reboots: Vec<Unknown>,
    pub(super) notes: Vec<String>,
}

/// What `--fail-on` can name.
#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub(super) enum Effect {
    /// A node reboots, now or after a pause, or may
    Reboot,
    /// A pod of an exporter or of the scheduler restarts or stops, now or after a pause, or may
    Restart,
    /// A pause or a fault holds a change back
    Held,
}

impl Report {
    pub(super) fn new(settings: &Settings) -> Self {
        Self { platform: settings.platform.to_string(), namespace: settings.namespace.clone(), ..Self::default() }
    }

    pub(super) fn set_reboots(&mut self, Reboots { written, later, unknown, .. }: Reboots) {
        self.rebooted_nodes = written.iter().filter(|pool| !pool.paused).map(|pool| u64::from(pool.nodes)).sum();
        self.later_rebooted_nodes = later.iter().map(|pool| u64::from(pool.nodes)).sum();
        (self.reboots, self.later_reboots, self.unknown_reboots) = (written, later, unknown);
    }

    pub(super) fn has_changes(&self) -> bool {
        !(self.resources.is_empty() && self.other_resources.is_empty() && self.writes.is_empty())
    }

    /// Whether the effect occurs, or is unknown.
    pub(super) fn may_have(&self, effect: Effect) -> bool {
        match effect {
            Effect::Reboot => self.rebooted_nodes + self.later_rebooted_nodes > 0 || !self.unknown_reboots.is_empty(),
            // What reboots a pool in a way that is unknown may also change the kubelet settings that its exporters have.
            Effect::Restart => {
                self.pods.iter().chain(&self.later_pods).any(|pods| pods.effect != pods::Effect::Start)
                    || !self.unknown_reboots.is_empty()
            }
            Effect::Held => !self.held.is_empty() || !self.later_writes.is_empty() || self.later_rebooted_nodes > 0,
        }
    }
}
