//! What the writes would set off: reboots of nodes, and restarts of pods.

use std::collections::BTreeMap;

use kube::{ResourceExt, core::SelectorExt};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::report::Change;
use crate::{api::machine_config::MachineConfigPool, platform::selector};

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

/// The pools whose rendered configuration would change. A pool that inherits another's MachineConfigs reboots with
/// it, whether or not a node group names it.
pub(super) fn reboots(changes: &[Change], pools: &[MachineConfigPool]) -> Vec<Reboot> {
    let labelled = |config: &Option<Value>| {
        let labels = |config: &Value| BTreeMap::deserialize(&config["metadata"]["labels"]).unwrap_or_default();
        config.as_ref().map(labels)
    };
    let configs = changes.iter().filter(|change| is_machine_config(change));
    let configs: Vec<_> = configs.map(|change| (change, labelled(&change.before), labelled(&change.after))).collect();
    let reboot = |pool: &MachineConfigPool| {
        // For the Machine Config Operator an empty selector selects nothing.
        let selector =
            selector::parse(pool.spec.machine_config_selector.as_ref()?).ok().filter(|s| !s.selects_all())?;
        let selects = |labels: &Option<_>| labels.as_ref().is_some_and(|labels| selector.matches(labels));
        let causes = configs.iter().filter(|(change, before, after)| match (selects(before), selects(after)) {
            (true, true) => change.touches("/spec"),
            (before, after) => before != after,
        });
        let machine_configs: Vec<_> = causes.map(|(change, ..)| change.name.clone()).collect();
        let nodes = pool.status.machine_count.try_into().unwrap_or(0);
        (!machine_configs.is_empty()).then(|| Reboot {
            pool: pool.name_any(),
            nodes,
            paused: pool.spec.paused,
            machine_configs,
        })
    };
    pools.iter().filter_map(reboot).collect()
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

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn config(role: &str, content: u8) -> Option<Value> {
        Some(json!({"metadata": {"labels": {"role": role}}, "spec": {"config": content}}))
    }

    fn rebooted(before: Option<Value>, after: Option<Value>) -> Vec<String> {
        let roles = |roles: &[&str]| json!({"matchExpressions": [{"key": "role", "operator": "In", "values": roles}]});
        let selectors = [("worker", roles(&["worker"])), ("cnf", roles(&["worker", "cnf"])), ("empty", json!({}))];
        let pools = selectors.map(|(name, selector)| {
            let pool = json!({"metadata": {"name": name}, "spec": {"machineConfigSelector": selector}});
            serde_json::from_value(pool).unwrap()
        });
        let change = Change::new("MachineConfig", None, "policy", before, after);
        reboots(&[change], &pools).into_iter().map(|reboot| reboot.pool).collect()
    }

    #[test]
    fn a_pool_reboots_if_what_it_selects_changes() {
        assert_eq!(rebooted(None, config("worker", 1)), ["worker", "cnf"]);
        assert_eq!(rebooted(config("cnf", 1), None), ["cnf"]);
        assert_eq!(rebooted(config("worker", 1), config("worker", 2)), ["worker", "cnf"]);
        assert_eq!(rebooted(config("worker", 1), config("cnf", 1)), ["worker"]);
    }

    #[test]
    fn adopting_a_machine_config_reboots_nothing() {
        let mut adopted = config("worker", 1).unwrap();
        adopted["metadata"]["ownerReferences"] = json!([{"uid": "1"}]);
        assert!(rebooted(config("worker", 1), Some(adopted)).is_empty());
    }
}
