//! The operator and the pool controller together.

use coppice_operator::simulated::{NodeFault, Pool, set_fault};
use coppice_sandbox::scenario;
use futures::StreamExt;
use k8s_openapi::api::apps::v1::DaemonSet;
use serde_json::{Value, json};

use super::simulation::{history, put_file, reboots, simulate};
use crate::{
    kinds::{CRD, MACHINE_CONFIG, NODE, POOL},
    stage::{custom, machine_config, plain},
    world::World,
};

/// Resource versions are opaque by contract, but both APIs count all kinds' writes in one sequence.
fn version(metadata: &Value) -> u64 {
    metadata["resourceVersion"].as_str().unwrap().parse().unwrap()
}

#[scenario(memory, real)]
async fn a_custom_policy_costs_each_node_one_reboot_each_way_and_no_exporter_asks_for_it_too_soon_or_too_long(
    mut world: World,
) {
    let _running = simulate(&world, world.admin.clone(), &[Pool::new("a", 4).max_unavailable("50%")]).await;
    let original = world.field(POOL, "a", "/status/configuration").await;
    let mut sets = history::<DaemonSet>(&world.admin).await;
    world.start();
    for (generation, group) in [(1, custom("a")), (2, plain("a"))] {
        world.set_groups([group]).await;
        world.until_verdict("Available").await;
        world.quiet().await;
        assert_eq!(reboots(&world).await, [generation; 4]);
        assert_eq!(world.exists(MACHINE_CONFIG, &machine_config("a")).await, generation == 1);

        let boots: Vec<_> = world.list(NODE).await.iter().map(|node| version(&node["metadata"])).collect();
        let written = loop {
            let set = sets.next().await.unwrap();
            if set.metadata.generation == Some(generation.into()) {
                break version(&json!(set.metadata));
            }
        };
        let is_in_order = boots.iter().all(|boot| (written > *boot) == (generation == 1));
        assert!(is_in_order, "the DaemonSet was written at {written}, and the nodes at {boots:?}");
    }
    assert_eq!(world.field(POOL, "a", "/status/configuration").await, original);
}

#[scenario(memory, real)]
async fn a_tree_tells_updating_from_paused_from_degraded_from_failing_to_render(mut world: World) {
    let pools = [("slow", 10), ("paused", 1), ("degraded", 2), ("broken", 1)];
    let names = pools.map(|(name, _)| name);
    let _running = simulate(&world, world.admin.clone(), &pools.map(|(name, nodes)| Pool::new(name, nodes))).await;
    // The fourth node takes so long that the count stays at three.
    let endless = json!({"metadata": {"annotations": {"simulated.coppice/reboot-time": "1h"}}});
    world.patch(NODE, "slow-3", endless).await;
    for node in ["slow-1", "slow-10", "slow-2", "slow-3"] {
        world.patch(NODE, node, json!({"metadata": {"labels": {"topology.kubernetes.io/zone": node}}})).await;
    }
    world.patch(POOL, "paused", json!({"spec": {"paused": true}})).await;
    set_fault(&world.admin, "degraded-2", Some(NodeFault::Degraded)).await.unwrap();
    put_file(&world, "broken", "relative").await;
    world.set_groups(names.map(custom)).await;
    world.start();

    let causes = [
        ("MachineConfigPoolIsUpdating", "slow is updating"),
        ("MachineConfigPoolPaused", "paused is paused"),
        (
            "MachineConfigPoolNodeDegraded",
            r#"degraded is degraded on a node: node degraded-2 reports "simulated failure""#,
        ),
        (
            "MachineConfigPoolRenderDegraded",
            r#"broken fails to render: MachineConfig 50-broken: spec.config.storage.files[0].path: "relative" is not an absolute path"#,
        ),
    ];
    for (tree, (reason, message)) in names.into_iter().zip(causes) {
        world.until_reason(tree, reason).await;
        assert_eq!(world.step(tree).unwrap().message(), message);
    }
    let crd = world.get(CRD, "numaresourcesoperators.nodetopology.openshift.io").await;
    let stored = async || {
        let trees = world.status().await["trees"].as_array().cloned().unwrap_or_default();
        trees.iter().map(|tree| json!([tree["state"], tree["reason"], tree["message"], tree["progress"]])).collect()
    };
    let wanted = vec![
        json!(["Updating", causes[0].0, "slow is updating (3/10 nodes)", {"done": 3, "total": 10}]),
        json!(["Updating", causes[1].0, causes[1].1, null]),
        json!(["Failed", causes[2].0, causes[2].1, {"done": 1, "total": 2}]),
        json!(["Failed", causes[3].0, causes[3].1, {"done": 0, "total": 1}]),
    ];
    // The Go operator's CRD has no place for the trees.
    let has_trees = crd.to_string().contains(r#""trees":"#);
    world.until::<Vec<_>, _>(stored, if has_trees { wanted } else { Vec::new() }).await;

    world.patch(NODE, "slow-3", json!({"metadata": {"annotations": {"simulated.coppice/reboot-time": null}}})).await;
    world.patch(POOL, "paused", json!({"spec": {"paused": false}})).await;
    set_fault(&world.admin, "degraded-2", None).await.unwrap();
    world.delete(MACHINE_CONFIG, "50-broken").await;
    world.until_verdict("Available").await;
    assert_eq!(reboots(&world).await, [1; 14]);
}
