//! Clean-up gated on evidence. The evidence is the ConfigMap `stump`, and the clean-up deletes it.

use coppice_actors::Config;
use coppice_sandbox::{Fault, Verb, scenario};
use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::{Value, json};

use crate::{
    gardener::{FINALIZER, Gardener, SKIP},
    kinds::Grove,
    world::*,
};

const THEIRS: &str = "example.com/theirs";

async fn start(world: &World) -> Running {
    world.plant(json!({"a": {}})).await;
    world.start_with(Gardener { finalizes: true, ..world.gardener() }, Config::default())
}

async fn settled(world: &World) -> Running {
    let running = start(world).await;
    world.ready().await;
    world.journal.take();
    running
}

async fn finalizers(world: &World) -> Value {
    world.get::<Grove>(GROVE).await["metadata"]["finalizers"].take()
}

#[scenario(memory, real)]
async fn the_finalizer_is_stored_before_any_pass(world: World) {
    let denied = world.proxy.inject(writes_to(GROVE), Fault::Status(403));
    let _running = start(&world).await;
    world.reaches("FinalizerFailed").await;
    assert_eq!(world.journal.count("g-a"), 0);
    drop(denied);
    world.ready().await;
    assert_eq!(finalizers(&world).await, json!([FINALIZER]));
}

#[scenario(memory, real)]
async fn with_evidence_the_root_goes_after_its_clean_up(world: World) {
    world.create::<ConfigMap>("stump", json!({})).await;
    let _running = settled(&world).await;
    let denied = world.proxy.inject(writes_to("stump"), Fault::Status(500));
    world.delete::<Grove>(GROVE).await;
    world.reaches("CleanUpFailed").await;
    assert_eq!(world.journal.count("release"), 0);
    drop(denied);
    world.gone::<Grove>(GROVE).await;
    assert!(world.get::<ConfigMap>("stump").await.is_null());
    assert!(world.journal.take().ends_with(&["evidence", "clean up", "release"].map(String::from)));
}

#[scenario(memory, real)]
async fn without_evidence_the_root_goes_at_once(world: World) {
    let _running = settled(&world).await;
    world.delete::<Grove>(GROVE).await;
    world.gone::<Grove>(GROVE).await;
    assert_eq!(world.journal.take(), ["evidence", "release"]);
}

#[scenario(memory, real)]
async fn an_evidence_error_keeps_the_finalizer_and_is_retried(world: World) {
    let _running = settled(&world).await;
    let broken = world.proxy.inject(asks(Verb::Get, "configmaps"), Fault::Status(500));
    world.delete::<Grove>(GROVE).await;
    world.reaches("EvidenceFailed").await;
    world.until("it has been retried", async || broken.hits() >= 3).await;
    assert_eq!(finalizers(&world).await, json!([FINALIZER]));
    drop(broken);
    world.gone::<Grove>(GROVE).await;
}

#[scenario(memory, real)]
async fn the_skip_annotation_is_honoured_before_a_failing_evidence_check(world: World) {
    world.create::<ConfigMap>("stump", json!({})).await;
    let _running = settled(&world).await;
    let _broken = world.proxy.inject(asks(Verb::Get, "configmaps"), Fault::Status(500));
    world.delete::<Grove>(GROVE).await;
    world.reaches("EvidenceFailed").await;
    world.patch::<Grove>(GROVE, json!({"metadata": {"annotations": {SKIP: ""}}})).await;
    world.gone::<Grove>(GROVE).await;
    assert_eq!((world.journal.count("clean up"), world.journal.count("release")), (0, 1));
}

#[scenario(memory, real)]
async fn clean_up_waits_for_running_passes(world: World) {
    let _running = settled(&world).await;
    let held = world.proxy.inject(writes_to("g-a"), Fault::Hold);
    world.edit(json!({"a": {"value": 1}})).await;
    world.until("the write is held", async || held.hits() == 1).await;
    world.delete::<Grove>(GROVE).await;
    world.reaches("PrunePending").await;
    assert_eq!(world.journal.count("evidence"), 0);
    drop(held);
    world.gone::<Grove>(GROVE).await;
}

#[scenario(memory, real)]
async fn another_writers_finalizer_survives_races_with_both_our_patches(world: World) {
    let held = world.proxy.inject(writes_to(GROVE), Fault::Hold);
    let _running = start(&world).await;
    world.until("our patch is held", async || held.hits() == 1).await;
    world.patch::<Grove>(GROVE, json!({"metadata": {"finalizers": [THEIRS, "example.com/brief"]}})).await;
    drop(held);
    world.ready().await;
    assert_eq!(finalizers(&world).await, json!([THEIRS, "example.com/brief", FINALIZER]));

    let held = world.proxy.inject(writes_to(GROVE), Fault::Hold);
    world.delete::<Grove>(GROVE).await;
    world.until("our patch is held", async || held.hits() == 1).await;
    world.patch::<Grove>(GROVE, json!({"metadata": {"finalizers": [THEIRS, FINALIZER]}})).await;
    drop(held);
    world.until("only theirs is left", async || finalizers(&world).await == json!([THEIRS])).await;
    world.patch::<Grove>(GROVE, json!({"metadata": {"finalizers": []}})).await;
    world.gone::<Grove>(GROVE).await;
}
