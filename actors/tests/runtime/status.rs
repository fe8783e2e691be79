//! What the status says, and when it is written.

use coppice_sandbox::{Fault, scenario};
use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::{isolation::many, kinds::Grove, world::*};

#[scenario(memory, real)]
async fn a_stale_report_never_makes_a_newer_generation_ready(world: World) {
    let _running = world.settled(json!({"a": {}, "b": {}})).await;
    let held = world.proxy.inject(writes_to("g-a"), Fault::Hold);
    world.edit(json!({"a": {"value": 1}})).await;
    world.until("the write is held", async || held.hits() == 1).await;
    world.edit(json!({"a": {"value": 2, "needs": "seed"}})).await;
    world.reaches("Pending").await;
    drop(held);
    world.reaches("InputPending").await;
    assert_eq!(world.value("a").await, Some(1), "the older pass did succeed");
    // A patch leaves out the conditions if only the older pass's state is new.
    let mut conditions = json!([{"status": "True"}]);
    for write in world.sent(is_status_write) {
        conditions = write.body.unwrap()["status"].get("conditions").cloned().unwrap_or(conditions);
        assert_eq!(conditions[0]["status"], "False");
    }
}

#[scenario(memory, real)]
async fn a_failed_pass_still_reports_its_state(world: World) {
    world.plant(json!({"a": {"value": 7, "act": "Reject"}})).await;
    let _running = world.start();
    assert_eq!(world.reaches("Invalid").await["trees"]["a"]["value"], 7);
}

#[scenario(memory, real)]
async fn a_failed_status_write_is_retried_unprompted(world: World) {
    let denied = world.proxy.inject(is_status_write, Fault::Status(500)).times(3);
    world.plant(json!({"a": {}})).await;
    let _running = world.start();
    world.ready().await;
    assert_eq!((denied.hits(), world.journal.count("g-a")), (3, 1));
}

#[scenario(memory, real)]
async fn an_overwritten_status_is_restored_and_foreign_fields_survive(world: World) {
    let _running = world.settled(json!({"a": {}})).await;
    world.patch_status::<Grove>(GROVE, json!({"conditions": [], "foreign": "kept"})).await;
    assert_eq!(world.ready().await["foreign"], "kept");
    assert_eq!(world.journal.count("g-a"), 0);
}

#[scenario(memory, real)]
async fn a_status_too_large_to_store_keeps_its_conditions(world: World) {
    let _running = world.settled(json!({"a": {}})).await;
    world.edit(json!({"a": {"ballast": 1_600_000}})).await;
    let status = world.ready().await;
    assert_eq!((&status["brief"], &status["trees"]), (&json!(true), &json!({})));
    world.edit(json!({"a": {"ballast": 0}})).await;
    assert_eq!(world.ready().await["brief"], false);
}

#[scenario(memory, real)]
async fn a_root_with_a_brief_status_can_be_deleted(world: World) {
    world.plant(json!({"a": {"value": 1, "ballast": 1_600_000}})).await;
    let _running =
        world.start_with(crate::gardener::Gardener { finalizes: true, ..world.gardener() }, Default::default());
    assert_eq!(world.ready().await["brief"], true);
    world.delete::<Grove>(GROVE).await;
    world.gone::<Grove>(GROVE).await;
}

#[scenario(memory, real)]
async fn a_status_that_the_server_finds_too_large_is_sent_brief(world: World) {
    let _limit = world.proxy.inject(is_status_write, Fault::Status(413)).times(1);
    world.plant(json!({"a": {}})).await;
    let _running = world.start();
    assert_eq!(world.ready().await["brief"], true);
}

#[scenario(memory, real)]
async fn a_restart_writes_nothing(world: World) {
    world.settled(json!({"a": {}, "b": {}})).await.stop().await;
    let mut running = world.start();
    world.until("both have run", async || world.journal.count("g-a") + world.journal.count("g-b") == 2).await;
    world.run_passes(&running, "a").await;
    running.stop().await;
    assert_eq!(world.proxy.writes().len(), 0);
}

#[scenario(memory)]
async fn the_status_does_not_flap_after_a_restart_with_slow_passes(world: World) {
    world.settled(json!({"a": {"value": 3}, "b": {"value": 6}, "c": {"value": 9}})).await.stop().await;
    let mut gardener = world.gardener();
    gardener.pass = |tree, _| {
        Box::pin(async {
            sleep(seconds(tree.spec.value.into())).await;
            Ok(())
        })
    };
    let running = world.start_with(gardener, Default::default());
    sleep(seconds(60)).await;
    assert_eq!(running.metric(r#"trees{controller="Grove",state="done"}"#), Some(3));
    assert_eq!(world.proxy.writes().len(), 0);
}

#[scenario(memory)]
async fn the_status_is_written_only_when_it_differs_though_the_schema_prunes_it(world: World) {
    let running = world.settled(json!({"a": {"ballast": 1}})).await;
    assert!(world.status().await["unlisted"].is_null());
    for touch in 0..20 {
        world.patch::<Grove>(GROVE, json!({"metadata": {"labels": {"touch": touch.to_string()}}})).await;
        world.run_passes(&running, "a").await;
    }
    sleep(seconds(60)).await;
    assert_eq!(world.proxy.writes().len(), 0);
}

#[scenario(memory)]
async fn status_writes_go_one_at_a_time_and_coalesce(world: World) {
    let _slow = world.proxy.inject(is_status_write, Fault::Delay(seconds(2)));
    let trees = (0..200).map(|number| (format!("t{number}"), json!({"value": number * 50})));
    world.plant(trees.collect()).await;
    let mut gardener = world.gardener();
    gardener.pass = |tree, _| {
        Box::pin(async {
            sleep(seconds(tree.spec.value.into()) / 1000).await;
            Ok(())
        })
    };
    let _running = world.start_with(gardener, Default::default());
    sleep(seconds(15)).await;
    assert_eq!(world.status().await["conditions"][0]["reason"], "Done");
    let gaps = gaps(world.sent(is_status_write).iter().map(|write| write.at));
    assert!((3..=5).contains(&gaps.len()) && gaps.iter().all(|gap| *gap >= 2000), "{gaps:?}");
}

#[scenario(memory)]
async fn a_burst_of_reports_holds_the_status_back_for_five_seconds_at_most(world: World) {
    let mut gardener = world.gardener();
    gardener.pass = |tree, _| {
        Box::pin(async {
            sleep(seconds(tree.spec.value.into()) / 10).await;
            Ok(())
        })
    };
    world.plant(many("t", 80, &json!({}))).await;
    let _running = world.start_with(gardener, Default::default());
    world.ready().await;
    for (trees, first_write) in [(30, 3), (80, 5)] {
        sleep(seconds(10)).await;
        world.proxy.clear();
        let edited = Instant::now();
        world.edit((0..trees).map(|number| (format!("t{number}"), json!({"value": number + 1}))).collect()).await;
        sleep(seconds(10)).await;
        assert_eq!((world.sent(is_status_write)[0].at - edited).as_secs(), first_write);
        world.edit(many("t", 80, &json!({"value": 0}))).await;
    }
}

#[scenario(memory)]
async fn status_writes_are_throttled_in_step_with_their_size(world: World) {
    let _running = world.settled(many("t", 5, &json!({"ballast": 100_000}))).await;
    for value in 1..=10 {
        world.edit(json!({"t0": {"value": value}})).await;
        sleep(seconds(1) / 5).await;
    }
    world.ready().await;
    let gaps = gaps(world.sent(is_status_write).iter().map(|write| write.at));
    assert!(gaps.len() >= 2 && gaps.iter().all(|gap| *gap >= 500), "{gaps:?}");
}
