//! The pool controller on its own.

use std::time::Duration;

use coppice_operator::simulated::{NodeFault, Options, Pool, set_fault};
use coppice_sandbox::{Fault, Request, Verb, scenario};
use serde_json::json;
use tokio::time::sleep;

use super::simulation::{Simulation, pool_condition, put_file, reboots, simulate, until_rolled};
use crate::{
    kinds::{MACHINE_CONFIG, NODE, POOL},
    stage::ROLE_LABEL,
    world::World,
};

#[scenario(memory, real)]
async fn a_paused_pool_renders_and_rolls_only_once_resumed(world: World) {
    let _running = simulate(&world, world.proxy.client(), &[Pool::new("a", 2).paused()]).await;
    world.proxy.clear();
    put_file(&world, "a", "/new").await;
    world.until(async || pool_condition(&world, "a", "Updated").await["status"].clone(), "False").await;
    world.quiet().await;
    assert_eq!(pool_condition(&world, "a", "Updating").await["status"], "False");
    assert_eq!(world.field(POOL, "a", "/spec/configuration/source/1/name").await, "50-a");
    assert_eq!(world.writes(NODE), [""; 0]);

    world.patch(POOL, "a", json!({"spec": {"paused": false}})).await;
    until_rolled(&world, "a", Some("/new")).await;
    assert_eq!(reboots(&world).await, [1, 1]);
}

#[scenario(memory, real)]
async fn a_bad_target_stops_at_one_node_and_is_rolled_back(world: World) {
    let _running = simulate(&world, world.proxy.client(), &[Pool::new("a", 3)]).await;
    let original = world.field(POOL, "a", "/spec/configuration").await;
    set_fault(&world.admin, "a-1", Some(NodeFault::Unreconcilable)).await.unwrap();
    put_file(&world, "a", "/bad").await;
    let complaint = async || pool_condition(&world, "a", "Degraded").await["message"].clone();
    world.until(complaint, r#"node a-1 reports "simulated failure""#).await;
    world.quiet().await;
    let is_waiting =
        async |node| world.field(NODE, node, "/spec/taints").await.to_string().contains("UpdateInProgress");
    assert!(!is_waiting("a-1").await && is_waiting("a-2").await && is_waiting("a-3").await);

    world.delete(MACHINE_CONFIG, "50-a").await;
    until_rolled(&world, "a", None).await;
    assert_eq!(world.field(POOL, "a", "/status/configuration").await, original);
    assert_eq!(pool_condition(&world, "a", "Degraded").await["status"], "False");
    assert_eq!(reboots(&world).await, [0, 0, 0]);
    world.until(async || is_waiting("a-3").await, false).await;
}

#[scenario(memory, real)]
async fn a_malformed_pool_is_reported_on_itself_alone(world: World) {
    let pools = ["a", "b", "c", "d"];
    let _running = simulate(&world, world.admin.clone(), &pools.map(|name| Pool::new(name, 1))).await;
    let selector = json!({"matchExpressions": [{"key": "role", "operator": "Near"}]});
    let faults = [
        ("a", json!({"maxUnavailable": "half"}), r#"spec.maxUnavailable: "half" is neither"#),
        ("b", json!({"nodeSelector": selector}), r#"spec.nodeSelector.matchExpressions[0].operator: "Near""#),
        ("c", json!({"machineConfigSelector": selector}), r#"spec.machineConfigSelector.matchExpressions[0].operator"#),
    ];
    for (pool, spec, start) in faults {
        world.patch(POOL, pool, json!({"spec": spec})).await;
        world.until(async || pool_condition(&world, pool, "Degraded").await["status"].clone(), "True").await;
        let message = pool_condition(&world, pool, "Degraded").await["message"].clone();
        assert!(message.as_str().unwrap().starts_with(start), "{message}");
    }
    for pool in pools {
        put_file(&world, pool, "/new").await;
    }
    until_rolled(&world, "d", Some("/new")).await;
    assert_eq!(pool_condition(&world, "d", "Degraded").await["status"], "False");
    assert_eq!(reboots(&world).await, [0, 0, 0, 1]);

    world.patch(POOL, "a", json!({"spec": {"maxUnavailable": "50%"}})).await;
    until_rolled(&world, "a", Some("/new")).await;
    assert_eq!(pool_condition(&world, "a", "Degraded").await["status"], "False");
}

#[scenario(memory, real)]
async fn a_custom_pool_takes_its_nodes_from_the_workers_and_inherits_their_configuration(world: World) {
    let pools = [Pool::new("worker", 3), Pool::new("edge", 0), Pool::new("gpu", 0)];
    let _running = simulate(&world, world.admin.clone(), &pools).await;
    let roles = json!({"key": ROLE_LABEL, "operator": "In", "values": ["worker", "edge"]});
    let inherit = json!({"machineConfigSelector": {"matchLabels": null, "matchExpressions": [roles]}});
    world.patch(POOL, "edge", json!({"spec": inherit})).await;
    let (edge, gpu) = ("node-role.kubernetes.io/edge", "node-role.kubernetes.io/gpu");
    world.patch(NODE, "worker-2", json!({"metadata": {"labels": {edge: ""}}})).await;
    world.patch(NODE, "worker-3", json!({"metadata": {"labels": {edge: "", gpu: ""}}})).await;
    let count = async |pool| world.field(POOL, pool, "/status/machineCount").await;
    let counts = async || json!([count("worker").await, count("edge").await, count("gpu").await]);
    world.until(counts, json!([1, 1, 0])).await;

    put_file(&world, "worker", "/new").await;
    until_rolled(&world, "worker", Some("/new")).await;
    until_rolled(&world, "edge", Some("/new")).await;
    assert_eq!(reboots(&world).await[2], 0);

    world.delete(POOL, "gpu").await;
    world.until(async || count("edge").await, 2).await;
}

#[scenario(memory)]
async fn a_rollout_sends_no_request_for_any_other_pool(world: World) {
    let pools: Vec<_> = (0..50).map(|number| Pool::new(format!("other-{number}"), 1)).collect();
    let _running = simulate(&world, world.proxy.client(), &[pools, vec![Pool::new("rolling", 2)]].concat()).await;
    world.quiet().await;
    world.proxy.clear();
    put_file(&world, "rolling", "/new").await;
    until_rolled(&world, "rolling", Some("/new")).await;
    let requests = world.proxy.requests();
    assert!(requests.iter().all(|it| it.name.as_ref().is_some_and(|name| name.contains("rolling"))), "{requests:#?}");
}

#[scenario(memory)]
async fn a_node_sent_by_a_write_whose_answer_was_lost_still_counts(world: World) {
    drop(simulate(&world, world.admin.clone(), &[Pool::new("a", 2)]).await);
    let (mut pools, mut nodes) = (Options::default(), Options::default());
    (pools.nodes, pools.render_delay, nodes.pools) = (false, Duration::ZERO, false);
    let _running = [Simulation::start(world.proxy.client(), pools), Simulation::start(world.admin.clone(), nodes)];
    set_fault(&world.admin, "a-2", Some(NodeFault::Degraded)).await.unwrap();
    let sends_second = |request: &Request| {
        request.name.as_deref() == Some("a-2") && json!(request.body).to_string().contains("desiredConfig")
    };
    let held = world.proxy.inject(sends_second, Fault::Hold);
    let lost = world.proxy.inject(sends_second, Fault::LoseReply).times(1);
    put_file(&world, "a", "/new").await;
    world.until(async || held.hits(), 1).await;

    // The target goes back. In the cache the second node never left it, which would free the slot for the first.
    let blind = world.proxy.inject(|it| it.verb == Verb::Watch && it.resource == "nodes", Fault::HoldEvents);
    world.delete(MACHINE_CONFIG, "50-a").await;
    sleep(Duration::from_secs(1)).await;
    drop(held);
    world.quiet().await;
    assert_eq!(lost.hits(), 1);
    assert_eq!(world.field(NODE, "a-2", "/spec/unschedulable").await, true);
    assert_eq!(reboots(&world).await, [1, 0]);

    drop(blind);
    set_fault(&world.admin, "a-2", None).await.unwrap();
    until_rolled(&world, "a", None).await;
    assert_eq!(reboots(&world).await, [2, 2]);
}
