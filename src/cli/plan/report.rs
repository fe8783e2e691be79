//! A plan's findings, in the shape of `-o json`.

use coppice_actors::Step;
use serde::Serialize;

use super::{
    change::Change,
    effects::{Pods, Reboot},
};
use crate::Settings;

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Report {
    pub(super) platform: String,
    pub(super) namespace: String,
    /// What applying the input does to the resources themselves.
    pub(super) resources: Vec<Change>,
    /// What the operator does then, in order.
    pub(super) writes: Vec<Change>,
    pub(super) reboots: Vec<Reboot>,
    /// Those of the pools that are not paused.
    pub(super) rebooted_nodes: u64,
    pub(super) pods: Vec<Pods>,
    pub(super) held: Vec<Held>,
    pub(super) notes: Vec<String>,
}

impl Report {
    pub(super) fn new(settings: &Settings, notes: Vec<String>) -> Self {
        Self {
            platform: settings.platform.to_string(),
            namespace: settings.namespace.clone(),
            notes,
            ..Self::default()
        }
    }

    pub(super) fn set_reboots(&mut self, reboots: Vec<Reboot>) {
        self.rebooted_nodes = reboots.iter().filter(|pool| !pool.paused).map(|pool| u64::from(pool.nodes)).sum();
        self.reboots = reboots;
    }

    pub(super) fn has_changes(&self) -> bool {
        !(self.resources.is_empty() && self.writes.is_empty())
    }
}

/// A part of a resource for which the operator would stop short.
#[derive(Debug, Serialize)]
pub(super) struct Held {
    pub(super) kind: String,
    /// `None` for the whole resource.
    pub(super) tree: Option<String>,
    /// Whether it makes the resource Degraded.
    pub(super) failed: bool,
    pub(super) reason: String,
    pub(super) message: String,
}

impl Held {
    pub(super) fn new(kind: &str, tree: String, step: &Step) -> Self {
        let (reason, message) = (step.reason().into(), step.message().into());
        Self { kind: kind.into(), tree: (tree != "(plan)").then_some(tree), failed: step.is_failed(), reason, message }
    }

    pub(super) fn paused(kind: &str) -> Self {
        let message = "its pause-reconciliation annotation stops all writes".into();
        Self { kind: kind.into(), tree: None, failed: false, reason: "ReconciliationPaused".into(), message }
    }
}
