//! Releases under `spec.rollout`, which the Go operator's CRD cannot store.

use coppice_sandbox::scenario;
use serde_json::json;

use super::{install, upgrade_control_plane};
use crate::{
    kinds::POOL,
    stage::{NODES, machine_config, plain},
    turns::admin::BUILT_IN,
    world::World,
};

#[scenario(memory)]
async fn a_pool_that_is_paused_across_two_releases_keeps_its_policy_until_its_own_turn(mut world: World) {
    let pools = ["a", "b"];
    install(&mut world, "4.16.50", &pools).await;
    world.available_with(&pools, pools.map(plain)).await;
    world.set_rollout(json!({"maxRebootingPools": 1, "whilePaused": "Stage"})).await;
    // That takes the owner references off the MachineConfigs.
    world.quiet().await;
    world.proxy.clear();
    for pool in pools {
        world.patch(POOL, pool, json!({"spec": {"paused": true}})).await;
    }
    for version in ["4.17.41", "4.18.24"] {
        upgrade_control_plane(&world, version, &pools).await;
        world.stop().await;
        world.start();
        world.until_reason("b", "Done").await;
        world.until_verdict("Available").await;
    }
    assert_eq!(world.child_writes(), [""; 0]);

    // The first to finish its upgrade does not add a reboot to the other's.
    for pool in pools {
        world.patch(POOL, pool, json!({"spec": {"paused": false}})).await;
        world.report_pool(pool, 1).await;
    }
    world.quiet().await;
    world.report_pool("a", NODES).await;
    world.until_reason("a", "WaitingForTurn").await;
    world.until_policy("a,b").await;
    world.set_rollout(json!({"approval": "Manual"})).await;
    world.report_pool("b", NODES).await;
    world.approve(&world.approval("b").await).await;
    world.prove("b", BUILT_IN).await;
    world.until_policy("a").await;
    world.approve(&world.approval("a").await).await;
    world.until_policy("a").await;
    world.settle_pool("b").await;
    world.prove("a", BUILT_IN).await;
    world.until_policy("").await;
}

#[scenario(memory)]
async fn a_pool_with_two_policies_comes_to_rest_though_4_16_lists_them_by_name(mut world: World) {
    install(&mut world, "4.16.50", &[]).await;
    // The workers' policy is the Go operator's, and sorts after that of the pool which inherits it and overrides it.
    world.put_file(&machine_config("worker"), "worker", "/etc/selinux/rte.cil", "data:,theirs").await;
    world.add_pools(&["cnf", "later"]).await;
    world.inherit_from_worker("cnf").await;
    world.add_pools(&["worker"]).await;
    world.set_groups(["worker", "cnf"].map(plain)).await;
    world.start();
    world.converge(&["worker", "cnf"]).await;
    let mut sources = world.field(POOL, "cnf", "/spec/configuration/source").await;
    sources.as_array_mut().unwrap().sort_by_key(|source| source["name"].to_string());
    assert_eq!(sources[1]["name"], machine_config("worker"));
    world.patch(POOL, "cnf", json!({"spec": {"configuration": {"source": sources}}})).await;
    world.report_pool("cnf", NODES).await;

    world.set_rollout(json!({"maxRebootingPools": 1})).await;
    world.set_groups(["worker", "cnf", "later"].map(plain)).await;
    world.until_policy("cnf,later,worker").await;
    world.until_turns("later Held").await;
}
