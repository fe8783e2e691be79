//! What the writes would set off: reboots of nodes, and restarts of pods.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::change::Change;
use crate::{
    api::machine_config::{MachineConfig, MachineConfigPool},
    platform::reboots::{self, Edit},
};

#[derive(Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Reboot {
    pub(super) pool: String,
    pub(super) nodes: u32,
    /// The reboot then waits until the pool is resumed.
    pub(super) paused: bool,
    /// The causes.
    pub(super) machine_configs: Vec<String>,
}

#[derive(Debug, Serialize)]
pub(super) struct Pods {
    pub(super) effect: Effect,
    pub(super) kind: String,
    pub(super) name: String,
    /// How many there are now.
    pub(super) count: u64,
}

#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum Effect {
    Start,
    Restart,
    Stop,
}

pub(super) fn is_machine_config(change: &Change) -> bool {
    change.kind == "MachineConfig"
}

pub(super) fn reboots(changes: &[Change], pools: &[MachineConfigPool], configs: &[MachineConfig]) -> Vec<Reboot> {
    let decode = |config: &Option<Value>| MachineConfig::deserialize(config.as_ref()?).ok();
    let edit = |change: &Change| Edit { before: decode(&change.before), after: decode(&change.after) };
    let edits: Vec<_> = changes.iter().filter(|change| is_machine_config(change)).map(edit).collect();
    let found = reboots::reboots(pools, configs, &edits).into_iter().filter(|it| it.certain);
    found
        .map(|it| Reboot { pool: it.pool, nodes: it.nodes, paused: it.paused, machine_configs: it.machine_configs })
        .collect()
}

/// What a change does to the pods of an exporter or of the scheduler.
pub(super) fn pods(change: &Change) -> Option<Pods> {
    let counter = match change.kind.as_str() {
        "DaemonSet" => "currentNumberScheduled",
        "Deployment" => "replicas",
        _ => return None,
    };
    let effect = match (&change.before, &change.after) {
        (None, _) => Effect::Start,
        (_, None) => Effect::Stop,
        _ => change.touches("/spec/template").then_some(Effect::Restart)?,
    };
    let count = change.before.as_ref().and_then(|live| live["status"][counter].as_u64()).unwrap_or(0);
    Some(Pods { effect, kind: change.kind.clone(), name: change.name.clone(), count })
}
