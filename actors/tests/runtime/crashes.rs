//! Panics, overruns and shutdown.

use coppice_actors::Config;
use coppice_sandbox::{Fault, scenario};
use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::{gardener::grow, kinds::Grove, world::*};

#[scenario(memory, real)]
async fn a_panicking_tree_shows_as_failed_and_recovers_with_its_spec(world: World) {
    let _running = world.settled(json!({"a": {}})).await;
    world.edit(json!({"a": {"act": "Panic"}})).await;
    assert_eq!(world.reaches("Panicked").await["trees"]["a"]["message"], "the pass panicked: as scripted");
    world.edit(json!({"a": {"act": null, "value": 2}})).await;
    world.ready().await;
    assert_eq!(world.value("a").await, Some(2));
}

#[scenario(memory)]
async fn a_panicking_tree_is_restarted_with_growing_backoff_while_others_go_on(world: World) {
    world.plant(json!({"a": {"act": "Panic"}, "b": {}})).await;
    let running = world.start();
    sleep(seconds(4)).await;
    assert_eq!(gaps(world.journal.times("g-a")), [100, 200, 400, 800, 1600]);
    assert_eq!(running.metric(r#"actor_restarts_total{controller="Grove",cause="Panicked"}"#), Some(6));
    assert_eq!(world.journal.count("g-b"), 1);
    assert_eq!(world.status().await["trees"]["b"]["reason"], "Done");
}

#[scenario(memory)]
async fn an_overrunning_tree_is_restarted_with_growing_backoff_while_others_go_on(world: World) {
    world.plant(json!({"a": {"act": "Hang"}, "b": {}})).await;
    let mut config = Config::default();
    config.pass_deadline = seconds(10);
    let _running = world.start_with(world.gardener(), config);
    sleep(seconds(35)).await;
    assert_eq!(gaps(world.journal.times("g-a")), [10_100, 10_200, 10_400]);
    world.edit(json!({"b": {"value": 2}})).await;
    sleep(seconds(1)).await;
    assert_eq!(world.value("b").await, Some(2));
    let status = world.reaches("DeadlineExceeded").await;
    assert_eq!(status["trees"]["a"]["message"], "the pass was still in phase Reconcile after 10s");
}

#[scenario(memory, real)]
async fn a_panicking_plan_shows_as_failed_and_prunes_nothing(world: World) {
    let _running = world.settled(json!({"a": {}})).await;
    world.patch::<Grove>(GROVE, json!({"spec": {"plan": "Panic"}})).await;
    assert_eq!(world.reaches("Panicked").await["conditions"][0]["message"], "the plan panicked: as scripted");
    world.patch::<Grove>(GROVE, json!({"spec": {"plan": null}})).await;
    world.ready().await;
    assert_eq!(world.sent(is_child_write).len(), 0);
}

#[scenario(memory)]
async fn an_overrunning_plan_fails_and_the_next_spec_is_planned(world: World) {
    world.create::<Grove>(GROVE, json!({"spec": {"plan": "Hang", "trees": {"a": {}}}})).await;
    let mut config = Config::default();
    config.pass_deadline = seconds(10);
    let _running = world.start_with(world.gardener(), config);
    world.reaches("DeadlineExceeded").await;
    world.patch::<Grove>(GROVE, json!({"spec": {"plan": null}})).await;
    world.ready().await;
}

#[scenario(memory, real)]
async fn a_panicking_status_stops_no_tree(world: World) {
    let _running = world.settled(json!({"a": {}})).await;
    world.patch::<Grove>(GROVE, json!({"spec": {"status": "Panic", "trees": {"a": {"value": 1}}}})).await;
    world.grown("a", 1).await;
    world.edit(json!({"a": {"value": 2}})).await;
    world.grown("a", 2).await;
    assert_eq!(world.sent(is_status_write).len(), 0);
    world.patch::<Grove>(GROVE, json!({"spec": {"status": null}})).await;
    assert_eq!(world.ready().await["trees"]["a"]["value"], 2);
    assert_eq!(world.journal.count("g-a"), 2, "the tree was not restarted");
}

#[scenario(memory, real)]
async fn shutdown_lets_a_request_finish_sends_no_other_and_deletes_nothing(world: World) {
    let held = world.proxy.inject(writes_to("g-a"), Fault::Hold);
    world.plant(json!({"a": {"value": 1}})).await;
    let mut gardener = world.gardener();
    gardener.pass = |tree, cx| {
        Box::pin(async {
            grow(tree, cx).await?;
            // The shutdown has been asked for, but another thread may have yet to act on it.
            while cx.get_live::<ConfigMap>(tree.child.clone()).await.is_ok() {}
            cx.ensure::<ConfigMap>((&tree.child.0, "second"), |_| ()).await?;
            Ok(())
        })
    };
    let mut config = Config::default();
    config.shutdown_grace = seconds(60);
    let mut running = world.start_with(gardener, config);
    world.until("the write is held", async || held.hits() == 1).await;
    let stopped = running.stop();
    drop(held);
    stopped.await;
    assert_eq!(world.value("a").await, Some(1));
    assert_eq!(world.sent(is_child_write).len(), 1);
    world.until("every actor has gone", async || running.metric("subscriptions") == Some(0)).await;
    world.until("the handle is empty", async || running.handle.snapshot().is_empty()).await;
    assert!(!running.health.is_leader());
}

#[scenario(memory)]
async fn shutdown_cancels_a_pass_that_outlasts_the_grace(world: World) {
    let tasks = || tokio::runtime::Handle::current().metrics().num_alive_tasks();
    world.plant(json!({"a": {"act": "Hang"}, "b": {"act": "Panic"}, "c": {}})).await;
    let before = tasks();
    let mut running = world.start();
    world.reaches("Panicked").await;
    let asked = Instant::now();
    running.stop().await;
    assert_eq!(asked.elapsed(), seconds(5));
    drop(running);
    sleep(seconds(1)).await;
    assert_eq!(tasks(), before, "no task outlives the runtime");
}
