//! The count comes from the cluster when a turn is granted, and a pool is at rest only with evidence.

use std::time::Duration;

use coppice_sandbox::{Fault, Request, Verb, scenario};
use serde_json::json;
use tokio::time::sleep;

use crate::{
    kinds::{MACHINE_CONFIG, POOL},
    stage::{custom, machine_config, plain},
    world::World,
};

#[scenario(memory, real)]
async fn a_pool_that_starts_to_roll_during_the_dry_runs_counts(mut world: World) {
    world.available_under(&["a", "b", "c"], json!({"maxRebootingPools": 2})).await;
    world.set_paused("c", true).await;
    world.roll_for_another_reason("c").await;
    let slow = world.proxy.inject(Request::is_dry_run, Fault::Hold);
    world.set_groups([custom("a"), custom("b"), plain("c")]).await;
    world.until(async || slow.hits(), 2).await;
    world.set_paused("c", false).await;
    drop(slow);
    world.until_policy("a").await;
    world.settle_pool("c").await;
    world.until_policy("a,b").await;
}

#[scenario(memory)]
async fn anothers_machine_config_counts_before_any_watch_has_told_of_it(mut world: World) {
    world.available_under(&["a", "b", "c"], json!({"maxRebootingPools": 2})).await;
    let late = world.proxy.inject(|request| request.resource.starts_with("machineconfig"), Fault::HoldEvents);
    let slow = world.proxy.inject(Request::is_dry_run, Fault::Hold);
    world.set_groups([custom("a"), custom("b"), plain("c")]).await;
    world.until(async || slow.hits(), 2).await;
    world.put_file("50-theirs", "c", "/etc/theirs", "data:,").await;
    drop(slow);
    world.until_policy("a").await;
    world.until_says("b", "c is updating").await;
    drop(late);
}

#[scenario(memory)]
async fn a_pool_counts_although_its_own_groups_pass_hangs(mut world: World) {
    world.available_under(&["a", "b"], json!({"maxRebootingPools": 1})).await;
    let hung = world
        .proxy
        .inject(|request| request.is_write() && request.resource == "daemonsets" && !request.is_dry_run(), Fault::Hold);
    world.set_groups([plain("a"), crate::stage::with_period(plain("b"), "30s")]).await;
    world.until(async || hung.hits(), 1).await;
    world.roll_for_another_reason("b").await;
    world.set_groups([custom("a"), crate::stage::with_period(plain("b"), "30s")]).await;
    world.until_says("a", "b is updating").await;
    assert_eq!(world.with_policy().await, "");
}

#[scenario(memory, real)]
async fn machine_configs_that_were_edited_in_place_are_restored_one_by_one(mut world: World) {
    let pools = ["a", "b", "c"];
    world.available_with(&pools, pools.map(custom)).await;
    world.set_rollout(json!({"maxRebootingPools": 1})).await;
    world.until(async || world.rollout_record().await.is_some(), true).await;
    world.stop().await;
    let is_enabled = async |world: &World, pool| {
        world.field(MACHINE_CONFIG, &machine_config(pool), "/spec/config/systemd/units/0/enabled").await == true
    };
    for pool in pools {
        let mut units = world.field(MACHINE_CONFIG, &machine_config(pool), "/spec/config/systemd/units").await;
        units[0]["enabled"] = false.into();
        world
            .patch(MACHINE_CONFIG, &machine_config(pool), json!({"spec": {"config": {"systemd": {"units": units}}}}))
            .await;
        world.settle_pool(pool).await;
    }
    world.start();
    for (at, pool) in pools.into_iter().enumerate() {
        world.until(async || is_enabled(&world, pool).await, true).await;
        world.quiet().await;
        for later in &pools[at + 1..] {
            assert!(!is_enabled(&world, later).await, "{later} beside {pool}");
        }
        assert_ne!(world.verdict().await, "Available");
        world.settle_pool(pool).await;
    }
    world.until_verdict("Available").await;
}

#[scenario(memory)]
async fn an_inheriting_pool_that_does_not_decode_holds_the_write_and_is_named(mut world: World) {
    world.add_pools(&["cnf"]).await;
    world.inherit_from_worker("cnf").await;
    world.available_under(&["worker"], json!({"maxRebootingPools": 2})).await;
    world.patch(POOL, "cnf", json!({"spec": {"paused": "no"}})).await;
    world.set_groups([custom("worker")]).await;
    world.until_says("worker", "MachineConfigPool cnf").await;
    world.until_policy("").await;
    world.set_paused("cnf", false).await;
    world.until_policy("worker").await;
}

#[scenario(memory)]
async fn a_pool_that_is_briefly_absent_in_its_turn_keeps_it_and_one_that_stays_away_does_not(mut world: World) {
    world.available_under(&["a", "b"], json!({"maxRebootingPools": 1})).await;
    world.set_groups(["a", "b"].map(custom)).await;
    world.until_policy("a").await;
    world.delete(POOL, "a").await;
    world.until_says("b", "MachineConfigPool a is absent").await;
    world.until_policy("a").await;
    world.add_bare_pool("a").await;
    world.until_says("b", "a has no status yet").await;
    world.until_policy("a").await;
    world.delete(POOL, "a").await;
    sleep(Duration::from_secs(200)).await;
    assert_eq!(world.with_policy().await, "a");
    world.until_policy("a,b").await;
}

#[scenario(memory)]
async fn a_write_that_has_lost_its_slot_waits_without_a_request(mut world: World) {
    world.available_under(&["a", "b"], json!({"maxRebootingPools": 1})).await;
    let _late = world.proxy.inject(|request| request.resource == POOL.plural, Fault::HoldEvents);
    let _slow = world.proxy.inject(Request::is_dry_run, Fault::Delay(Duration::from_millis(100)));
    world.roll_for_another_reason("b").await;
    world.set_groups([custom("a"), plain("b")]).await;
    world.until_says("a", "b is updating").await;
    world.quiet().await;
    let lists = world.proxy.requests().into_iter().filter(|it| it.verb == Verb::List && it.resource == POOL.plural);
    assert!(lists.count() <= 1 && world.with_policy().await.is_empty());
}
