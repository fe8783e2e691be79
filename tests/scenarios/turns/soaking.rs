//! `soak`, `freezes`, and the way past them in an emergency.

use std::time::Duration;

use coppice_sandbox::scenario;
use serde_json::{Value, json};
use tokio::time::sleep;

use super::admin::wall_clock;
use crate::{
    stage::{NODES, custom},
    world::World,
};

const HOUR: Duration = Duration::from_secs(3600);

async fn soak_after_a(world: &mut World) {
    world.available_under(&["a", "b"], json!({"maxRebootingPools": 1, "soak": "2h"})).await;
    world.set_groups(["a", "b"].map(custom)).await;
    world.until_policy("a").await;
    world.finish_adding("a").await;
    world.until_turns("a Soaking, b WaitingForTurn").await;
}

async fn emergency(world: &World, pool: &str) -> Value {
    world.turns().await.into_iter().find(|turn| turn["name"] == pool).unwrap()["emergency"].take()
}

#[scenario(memory)]
async fn the_next_pool_waits_out_the_soak_across_a_restart(mut world: World) {
    soak_after_a(&mut world).await;
    world.until_says("b", "a soaks until").await;
    sleep(HOUR).await;
    world.stop().await;
    world.start();
    sleep(HOUR - Duration::from_secs(300)).await;
    assert_eq!(world.with_policy().await, "a");
    sleep(Duration::from_secs(302)).await;
    assert_eq!(world.with_policy().await, "a,b");
}

#[scenario(memory)]
async fn exporters_or_nodes_that_fail_in_the_soak_stop_the_rollout(mut world: World) {
    soak_after_a(&mut world).await;
    sleep(HOUR).await;
    world.report_pods("a", 0, NODES).await;
    sleep(5 * HOUR).await;
    world.until_says("b", "the exporters of a are not ready").await;
    world.report_pods("a", NODES, NODES).await;
    sleep(HOUR).await;
    world.patch_status(crate::kinds::POOL, "a", json!({"degradedMachineCount": 1})).await;
    sleep(5 * HOUR).await;
    world.until_says("b", "a is degraded").await;
    world.mend("a").await;
    sleep(HOUR).await;
    assert_eq!(world.with_policy().await, "a");
    sleep(HOUR).await;
    world.until_policy("a,b").await;
}

#[scenario(memory, real)]
async fn an_emergency_passes_the_soak(mut world: World) {
    soak_after_a(&mut world).await;
    world.approve(&emergency(&world, "b").await).await;
    world.until_policy("a,b").await;
}

#[scenario(memory)]
async fn no_turn_starts_in_a_freeze_but_for_an_emergency_within_the_budget(mut world: World) {
    let [from, until] = [wall_clock(), wall_clock() + 48 * HOUR].map(|time| format!("{time:.0}"));
    let freezes = [json!({"from": from, "until": until, "reason": "year end"})];
    world.available_under(&["a", "b", "c"], json!({"maxRebootingPools": 1, "freezes": freezes})).await;
    world.set_groups(["a", "b", "c"].map(custom)).await;
    world.until_says("c", &format!("waits out a freeze (year end) until {until}")).await;
    world.until_policy("").await;
    world.approve(&emergency(&world, "c").await).await;
    world.until_policy("c").await;
    world.approve(&emergency(&world, "b").await).await;
    world.until_says("b", "waits for its turn").await;
    world.finish_adding("c").await;
    world.until_policy("b,c").await;
    world.finish_adding("b").await;
    sleep(47 * HOUR).await;
    assert_eq!(world.with_policy().await, "b,c");
    sleep(HOUR).await;
    world.until_policy("a,b,c").await;
}
