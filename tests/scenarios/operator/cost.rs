//! What one event costs, counted in passes and in the size of what is kept.

use std::collections::BTreeSet;

use coppice_actors::Runtime;
use coppice_sandbox::scenario;
use prometheus_client::{encoding::text::encode, registry::Registry};
use serde_json::{Value, json};

use super::nodes::*;
use crate::{
    kinds::*,
    stage::{ROLE_LABEL, exporter, plain, with_period},
    world::World,
};

#[scenario(memory)]
async fn an_event_wakes_only_the_group_that_it_concerns(world: World) {
    let names: Vec<_> = (0..20).map(|number| format!("p{number}")).collect();
    let pools: Vec<_> = names.iter().map(String::as_str).collect();
    world.add_pools(&pools).await;
    for pool in &pools {
        add_node(&world, pool, &["worker", pool], Value::Null).await;
    }
    world.set_groups(pools.iter().map(|pool| plain(pool))).await;
    let (mut runtime, mut registry) = (Runtime::new(world.proxy.client()), Registry::default());
    coppice_operator::add_to(&mut runtime, world.settings.clone());
    runtime.register_metrics(&mut registry);
    tokio::spawn(runtime.run(std::future::pending()));
    world.converge(&pools).await;
    world.report_pods("p1", 1, 1).await;

    // Each of a group's passes goes through this phase once.
    let mut seen = 0;
    let mut new_passes = async || {
        world.quiet().await;
        let mut text = String::new();
        encode(&mut text, &registry).unwrap();
        let is_count = |line: &&str| line.contains("phase_duration_seconds_count") && line.contains("\"ConfigMap\"");
        let count: u32 = text.lines().find(is_count).unwrap().rsplit(' ').next().unwrap().parse().unwrap();
        count - std::mem::replace(&mut seen, count)
    };
    assert!(new_passes().await >= 20);
    world.patch(NODE, "p3", json!({"spec": {"taints": [{"key": "k", "effect": "NoSchedule"}]}})).await;
    assert_eq!(new_passes().await, 1);
    add_node(&world, "stranger", &["worker"], Value::Null).await;
    assert_eq!(new_passes().await, 0);
    for (pool, passes) in [("p1", 1), ("p2", 0)] {
        let owner = json!([{"apiVersion": "apps/v1", "kind": "DaemonSet", "name": exporter(pool), "uid": "u"}]);
        let metadata = json!({"labels": {"name": "resource-topology"}, "ownerReferences": owner});
        world
            .put(POD, pool, json!({"metadata": metadata, "spec": {"containers": [{"name": "c", "image": "i"}]}}))
            .await;
        assert_eq!(new_passes().await, passes, "{pool}");
    }
    world.set_groups(pools.iter().map(|pool| with_period(plain(pool), if *pool == "p7" { "1h" } else { "10s" }))).await;
    assert_eq!(new_passes().await, 1);
}

#[scenario(memory)]
async fn groups_that_all_select_all_pools_list_each_once(mut world: World) {
    const COUNT: usize = 200;
    for number in 0..COUNT {
        world.add_bare_pool(&format!("p{number}")).await;
    }
    // Half of them share a selector, and the others each select the same pools in a way of their own.
    let selecting = |number: usize| {
        let absent = format!("absent{}", number % 2 * number);
        let expressions = json!([{"key": ROLE_LABEL, "operator": "NotIn", "values": [absent]}]);
        json!({"machineConfigPoolSelector": {"matchExpressions": expressions}})
    };
    world.set_groups((0..COUNT).map(selecting)).await;
    world.start();
    let start = format!("Degraded/ValidationErrorUnderNodeGroups: {COUNT}/{COUNT} failed; nodeGroups[0]: ");
    world.until(async || world.verdict().await.starts_with(&start), true).await;
    let status = world.status().await;
    let listed = status["machineconfigpools"].as_array().unwrap();
    let distinct: BTreeSet<_> = listed.iter().map(|pool| pool["name"].as_str()).collect();
    assert_eq!((listed.len(), distinct.len()), (COUNT, COUNT));
    assert!(status.to_string().len() < 600 * COUNT);
}
