//! A plan that waits and keeps its trees.

use coppice_sandbox::scenario;
use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::json;
use tokio::time::sleep;

use crate::{kinds::Grove, world::*};

/// A settled grove whose plan has lost the ConfigMap `licence`.
async fn waiting(world: &World) -> Running {
    world.create::<ConfigMap>("licence", json!({})).await;
    world.create::<Grove>(GROVE, json!({"spec": {"needs": "licence", "trees": {"a": {"value": 1}, "b": {}}}})).await;
    let running = world.start();
    world.ready().await;
    world.delete::<ConfigMap>("licence").await;
    world.reaches("PlanPending").await;
    running
}

#[scenario(memory, real)]
async fn the_last_trees_go_on_while_the_plan_waits(world: World) {
    let _running = waiting(&world).await;
    world.edit(json!({"a": {"value": 2}})).await;
    assert_eq!(world.reaches("PlanPending").await["trees"]["b"]["reason"], "Done");
    assert_eq!(world.message().await, "ConfigMap ns/licence does not exist");
    world.delete::<ConfigMap>("g-a").await;
    world.grown("a", 1).await;

    world.create::<ConfigMap>("licence", json!({})).await;
    world.ready().await;
    assert_eq!(world.value("a").await, Some(2));
}

#[scenario(memory)]
async fn nothing_is_pruned_until_the_plan_succeeds(world: World) {
    let _running = waiting(&world).await;
    let owners = world.get::<ConfigMap>("g-a").await["metadata"]["ownerReferences"].take();
    world.create_unmarked("g-c", json!({"metadata": {"ownerReferences": owners}})).await;
    world.edit(json!({"b": null})).await;
    sleep(seconds(60)).await;
    assert!(world.value("b").await.is_some() && !world.get::<ConfigMap>("g-c").await.is_null());

    world.create::<ConfigMap>("licence", json!({})).await;
    world.gone::<ConfigMap>("g-b").await;
    world.gone::<ConfigMap>("g-c").await;
    assert_eq!(world.journal.count("g-a"), 1);
}

#[scenario(memory)]
async fn a_first_plan_that_waits_starts_and_deletes_nothing(world: World) {
    drop(waiting(&world).await);
    world.proxy.clear();
    let running = world.start();
    sleep(seconds(60)).await;
    assert_eq!((running.handle.snapshot().len(), world.sent(is_child_write).len()), (0, 0));
}
