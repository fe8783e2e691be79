//! What is deleted, and above all what is not.

use coppice_actors::{Config, Watch};
use coppice_sandbox::{Fault, Request, Verb, scenario};
use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::json;

use crate::{kinds::Grove, world::*};

fn is_delete(request: &Request) -> bool {
    request.verb == Verb::Delete
}

#[scenario(memory, real)]
async fn pruning_goes_by_owner_uid_and_carries_a_uid_precondition(world: World) {
    world.create::<ConfigMap>("g-lookalike", json!({})).await;
    world.create::<Grove>("neighbour", json!({"spec": {"trees": {"a": {}}}})).await;
    let _running = world.settled(json!({"a": {}, "b": {}})).await;
    let uid = world.get::<ConfigMap>("g-a").await["metadata"]["uid"].take();
    world.edit(json!({"a": null})).await;
    world.ready().await;
    assert_eq!(world.value("a").await, None);
    let [delete] = &world.sent(is_delete)[..] else { panic!("expected one delete") };
    assert_eq!(delete.body.as_ref().unwrap()["preconditions"]["uid"], uid);
}

#[scenario(memory, real)]
async fn a_tree_removed_while_stopped_is_pruned(world: World) {
    world.settled(json!({"a": {}, "b": {}})).await.stop().await;
    assert_eq!(world.proxy.writes().len(), 0);
    world.edit(json!({"a": null})).await;
    let _running = world.start();
    world.ready().await;
    assert_eq!((world.value("a").await, world.value("b").await), (None, Some(0)));
}

#[scenario(memory, real)]
async fn pruning_follows_the_retired_actors_exit(world: World) {
    let _running = world.settled(json!({"a": {}, "b": {}})).await;
    let held = world.proxy.inject(writes_to("g-a"), Fault::Hold).times(1);
    world.edit(json!({"a": {"value": 1}})).await;
    world.until("the write is held", async || held.hits() == 1).await;
    world.edit(json!({"a": null, "b": null})).await;
    world.gone::<ConfigMap>("g-b").await;
    world.reaches("PrunePending").await;
    assert_eq!(world.value("a").await, Some(0));
    drop(held);
    world.ready().await;
    assert_eq!(world.value("a").await, None);
}

#[scenario(memory, real)]
async fn a_tree_keeps_its_actor_and_child_when_its_place_in_the_plan_moves(world: World) {
    let _running = world.settled(json!({"b": {}})).await;
    world.edit(json!({"a": {}})).await;
    world.ready().await;
    assert_eq!(world.journal.take(), ["g-a"]);
    assert_eq!(world.sent(writes_to("g-b")).len(), 0);
}

#[scenario(memory, real)]
async fn a_stale_root_deletes_nothing(world: World) {
    let _running = world.settled(json!({"a": {}})).await;
    let confirming = world.proxy.inject(asks(Verb::Get, "groves"), Fault::Hold);
    world.edit(json!({"a": null})).await;
    world.until("the pruner asks for the root", async || confirming.hits() >= 1).await;
    let _lag = world.proxy.inject(asks(Verb::Watch, "groves"), Fault::HoldEvents);
    world.edit(json!({"a": {}})).await;
    drop(confirming);
    world.ready().await;
    assert_eq!(world.sent(is_child_write).len(), 0);
}

#[scenario(memory, real)]
async fn a_stale_cache_spares_a_newer_namesake(world: World) {
    let _running = world.settled(json!({"a": {}})).await;
    let _lag = world.proxy.inject(asks(Verb::Watch, "configmaps"), Fault::HoldEvents);
    world.delete::<ConfigMap>("g-a").await;
    world.create::<ConfigMap>("g-a", json!({"data": {"value": "9"}})).await;
    world.edit(json!({"a": null})).await;
    world.ready().await;
    assert_eq!(world.value("a").await, Some(9));
    assert_eq!(world.sent(is_delete)[0].code, Some(409));
}

#[scenario(memory, real)]
async fn an_unsynced_cache_is_not_taken_for_empty(world: World) {
    world.settled(json!({"a": {}})).await.stop().await;
    let denied = world.proxy.inject(asks(Verb::List, "configmaps"), Fault::Status(403));
    let running = world.start();
    world.tree_reaches("a", "GrowFailed").await;
    assert!(!running.health.is_ready());
    let message = world.status().await["trees"]["a"]["message"].take();
    assert!(message.as_str().unwrap().starts_with("cannot read ConfigMap in scenario"), "{message}");
    drop(denied);
    world.ready().await;
    assert_eq!(world.sent(is_child_write).len(), 0);
}

#[scenario(memory, real)]
async fn a_paused_failing_or_undecodable_root_prunes_nothing(world: World) {
    let running = world.settled(json!({"a": {}})).await;
    for (field, value) in [("paused", json!(true)), ("plan", json!("Reject")), ("shared", json!("no object"))] {
        world.patch::<Grove>(GROVE, json!({"spec": {field: value, "trees": {"a": null}}})).await;
        world.until("the tree has retired", async || running.handle.snapshot().is_empty()).await;
        if field == "plan" {
            world.reaches("Invalid").await;
        }
        world.patch::<Grove>(GROVE, json!({"spec": {field: null, "trees": {"a": {}}}})).await;
        world.ready().await;
    }
    assert_eq!(world.sent(is_child_write).len(), 0);
}

#[scenario(memory, real)]
async fn a_trimmed_root_can_prune(world: World) {
    let grove = json!({"metadata": {"annotations": {"bulky": "text"}}, "spec": {"trees": {"a": {}}}});
    world.create::<Grove>(GROVE, grove).await;
    let mut gardener = world.gardener();
    gardener.watches[0] =
        Watch::all::<Grove>().within(&world.namespace).trim(|grove| grove["metadata"]["annotations"] = json!({}));
    let _running = world.start_with(gardener, Config::default());
    world.ready().await;
    let owners = world.get::<ConfigMap>("g-a").await["metadata"]["ownerReferences"].take();
    world.create_unmarked("stray", json!({"metadata": {"ownerReferences": owners}})).await;
    world.gone::<ConfigMap>("stray").await;
}
