//! The rollout rules, case by case.
//!
//! The target is `B`; `O` is the original configuration and `A` an abandoned target. A lone letter is a node that is
//! done there, and `O>A` one that runs `O` and is told to reach `A`. The nodes are `n1`, `n2` and so on, oldest first.
//! Counts are total, updated, ready, unavailable and degraded.

use k8s_openapi::{api::core::v1::Node, jiff::Timestamp};
use serde_json::{Value, json};

use super::{
    rollout::pick,
    status::{NodeCounts, Observations, status},
};
use crate::{
    api::machine_config::{PoolSpec, PoolStatus},
    simulated::node_state::{CURRENT, DESIRED, NodeState, STATE},
};

fn machine(number: i64, text: &str) -> NodeState {
    let words: Vec<_> = text.split_whitespace().collect();
    let (current, desired) = words[0].split_once('>').unwrap_or((words[0], words[0]));
    let state = words[1..].iter().find(|word| word.starts_with(char::is_uppercase)).unwrap_or(&"Done");
    let zone = words.iter().find_map(|word| word.strip_prefix("zone="));
    let metadata = json!({
        "name": format!("n{number}"),
        "creationTimestamp": Timestamp::from_second(number).unwrap().to_string(),
        "labels": zone.map(|zone| json!({"topology.kubernetes.io/zone": zone})),
        "annotations": {CURRENT: current, DESIRED: desired, STATE: state},
    });
    let node = json!({"metadata": metadata, "spec": {"unschedulable": words.contains(&"cordoned")}});
    NodeState::of(&serde_json::from_value::<Node>(node).unwrap())
}

/// Checks who is picked and the counts, and returns the status.
#[track_caller]
fn case(nodes: &str, mut spec: Value, picked: &str, counts: &str) -> PoolStatus {
    spec["configuration"] = json!({"name": "B"});
    let spec: PoolSpec = serde_json::from_value(spec).unwrap();
    let machines: Vec<_> = (1..).zip(nodes.split_terminator(',')).map(|(number, text)| machine(number, text)).collect();
    let names: Vec<_> = pick(&spec, &machines).unwrap().into_iter().map(|at| machines[at].name.as_str()).collect();
    assert_eq!(names.join(" "), picked);

    let observed = Observations { counts: Some(NodeCounts::of(Some(1), &spec, &machines)), ..Observations::default() };
    let stored = serde_json::from_value(json!({"configuration": {"name": "O"}})).unwrap();
    let status = status(Some(&stored), &observed, Timestamp::UNIX_EPOCH).unwrap();
    let found = [
        status.machine_count,
        status.updated_machine_count,
        status.ready_machine_count,
        status.unavailable_machine_count,
        status.degraded_machine_count,
    ];
    assert_eq!(found.map(|count| count.to_string()).join("/"), counts);
    status
}

fn budget(value: impl Into<Value>) -> Value {
    json!({"maxUnavailable": value.into()})
}

/// The conditions that hold.
fn holding(status: &PoolStatus) -> Vec<&str> {
    assert_eq!(status.conditions.len(), 5);
    status.conditions.iter().filter(|it| it.status == "True").map(|it| it.type_.as_str()).collect()
}

#[test]
fn the_budget_is_one_by_default_and_at_the_least() {
    for spec in [json!({}), budget(0), budget("10%")] {
        case("O, O, O", spec, "n1", "3/0/0/0/0");
    }
}

#[test]
fn a_percentage_rounds_down() {
    case("O, O, O, O, O", budget("50%"), "n1 n2", "5/0/0/0/0");
}

#[test]
fn work_in_flight_uses_the_budget() {
    case("B, O>B Working cordoned, O, O, O", budget(3), "n3 n4", "5/1/1/1/0");
}

#[test]
fn zone_comes_before_age() {
    case("O, O zone=z2, O zone=z1", budget(2), "n3 n2", "3/0/0/0/0");
}

#[test]
fn a_retarget_keeps_the_budget() {
    for nodes in ["O>A Working, O, O", "O>A Done, O, O"] {
        case(nodes, budget(1), "", "3/0/0/1/0");
    }
}

#[test]
fn a_redirect_uses_the_spare_slot() {
    case("O>A Working, O, O", budget(2), "n1", "3/0/0/1/0");
}

#[test]
fn a_bad_target_does_not_spread() {
    let status = case("O>B Unreconcilable, O, O", budget(1), "", "3/0/0/0/1");
    assert_eq!(holding(&status), ["Updating", "NodeDegraded", "Degraded"]);
}

#[test]
fn a_failing_node_rolls_back() {
    case("B, B>A Unreconcilable, B", budget(1), "n2", "3/2/2/0/1");
}

#[test]
fn a_cordoned_node_does_not_roll_back() {
    for spec in [budget(1), budget(2)] {
        case("B, B>A Degraded cordoned, B", spec, "", "3/2/2/1/1");
    }
}

#[test]
fn a_failing_node_is_not_preferred() {
    case("O, O>A Degraded, O", budget(1), "n1", "3/0/0/0/1");
}

#[test]
fn a_cordoned_failing_node_is_subtracted_twice() {
    case("O>B Degraded cordoned, O, O", budget(2), "", "3/0/0/1/1");
}

#[test]
fn a_node_degraded_at_rest_blocks_the_pool() {
    case("O>O Degraded, O", budget(1), "", "2/0/0/1/1");
}

#[test]
fn a_plain_cordon_keeps_the_pool_from_finishing() {
    let status = case("B cordoned, B, B", budget(1), "", "3/3/2/1/0");
    assert_eq!((holding(&status), status.configuration.name.as_str()), (vec!["Updating"], "O"));
}

#[test]
fn a_paused_pool_is_neither_updated_nor_updating() {
    let status = case("O, O", json!({"maxUnavailable": 1, "paused": true}), "", "2/0/0/0/0");
    assert!(holding(&status).is_empty());
}

#[test]
fn a_pool_without_nodes_is_updated() {
    for spec in [json!({}), budget("50%"), json!({"paused": true})] {
        let status = case("", spec, "", "0/0/0/0/0");
        assert_eq!((holding(&status), status.configuration.name.as_str()), (vec!["Updated"], "B"));
    }
}

#[test]
fn a_transition_time_moves_only_with_its_condition() {
    let stored = case("O, O", budget(1), "n1", "2/0/0/0/0");
    let later = Timestamp::from_second(60).unwrap();
    let observed = Observations { render_failure: Some("broken".into()), ..Observations::default() };
    let status = status(Some(&stored), &observed, later).unwrap();
    let moved = status.conditions.iter().filter(|it| it.last_transition_time.as_ref().unwrap().0 == later);
    assert_eq!(moved.map(|it| it.type_.as_str()).collect::<Vec<_>>(), ["RenderDegraded", "Degraded"]);
}
