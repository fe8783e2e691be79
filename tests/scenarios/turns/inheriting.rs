//! Groups for `worker` and for a pool that inherits from it. One order of their writes reboots one pool at a time.

use coppice_sandbox::scenario;
use serde_json::json;

use super::admin::BUILT_IN;
use crate::{
    kinds::MACHINE_CONFIG,
    stage::{custom, plain},
    world::World,
};

/// One inheriting pool sorts before `worker`, and one after.
const INHERITORS: [&str; 2] = ["cnf", "zone"];

async fn with_inheritor(world: &mut World, pool: &str) {
    world.available_under(&[pool, "worker"], json!({"maxRebootingPools": 1})).await;
    world.inherit_from_worker(pool).await;
}

fn sorted(pool: &str) -> String {
    let mut both = [pool, "worker"];
    both.sort_unstable();
    both.join(",")
}

async fn add(world: &World, pool: &str) {
    world.set_groups(["worker", pool].map(custom)).await;
    world.until_policy(pool).await;
    world.until_says("worker", "to create its MachineConfig, which reboots worker:").await;
    world.finish_adding(pool).await;
    world.until_policy(&sorted(pool)).await;
    assert_eq!(world.turns().await[0]["pools"], json!(["worker"]));
    world.converge(&["worker", pool]).await;
}

async fn add_and_remove(mut world: World, pool: &str) {
    with_inheritor(&mut world, pool).await;
    add(&world, pool).await;
    world.set_groups(["worker", pool].map(plain)).await;
    world.until_says(pool, &format!("after worker to delete its MachineConfig, which reboots {pool}")).await;
    world.prove("worker", BUILT_IN).await;
    world.until_policy(pool).await;
    world.settle_pool(pool).await;
    world.until_policy(pool).await;
    world.settle_pool("worker").await;
    world.prove(pool, BUILT_IN).await;
    world.until_policy("").await;
    assert_eq!(world.turns().await[0]["pools"], json!([pool]));
}

#[scenario(memory, real)]
async fn the_inheriting_pool_gets_the_policy_first_and_loses_it_last(world: World) {
    add_and_remove(world, INHERITORS[0]).await;
}

#[scenario(memory)]
async fn so_does_one_whose_name_sorts_after_worker(world: World) {
    add_and_remove(world, INHERITORS[1]).await;
}

#[scenario(memory)]
async fn so_does_one_whose_group_is_removed_with_workers(mut world: World) {
    with_inheritor(&mut world, "cnf").await;
    add(&world, "cnf").await;
    world.set_groups([]).await;
    world.until_policy("cnf").await;
    world.settle_pool("cnf").await;
    world.settle_pool("worker").await;
    world.until_policy("").await;
}

#[scenario(memory)]
async fn an_order_that_leaves_no_choice_is_followed(mut world: World) {
    with_inheritor(&mut world, "cnf").await;
    world.set_rollout(json!({"order": ["worker"]})).await;
    world.set_groups(["worker", "cnf"].map(custom)).await;
    // The second write then changes nothing on any node.
    world.until_policy("cnf,worker").await;
    assert_eq!(world.writes(MACHINE_CONFIG)[0], "Create 51-numaresourcesoperator-worker");
    assert_eq!(world.turns().await.iter().find(|turn| turn["name"] == "worker").unwrap()["alone"], true);
}

#[scenario(memory)]
async fn the_advice_to_approve_names_the_pool_that_goes_first(mut world: World) {
    with_inheritor(&mut world, "cnf").await;
    add(&world, "cnf").await;
    world.set_rollout(json!({"approval": "Manual"})).await;
    world.set_groups(["cnf", "worker"].map(plain)).await;
    world.until_turns("worker WaitingForApproval, cnf WaitingForApproval").await;
    assert!(world.verdict().await.contains("coppice approve worker"));
}
