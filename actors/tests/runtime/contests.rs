//! Other writers that undo ours, and a server that asks to be left alone.

use coppice_actors::Config;
use coppice_sandbox::{Fault, Request, Verb, scenario};
use futures::FutureExt;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api,
    api::{Patch, PatchParams},
};
use serde_json::json;
use tokio::time::{sleep, timeout};

use crate::{gardener::Pass, isolation::many, kinds::Grove, world::*};

/// Sets the child's value to 9 whenever it is another, for ever.
async fn rival(world: &World) {
    let maps = Api::<ConfigMap>::namespaced(world.client.clone(), &world.namespace);
    let params = PatchParams { field_manager: Some("rival".into()), ..PatchParams::default() };
    loop {
        world.until("it has been restored", async || world.value("a").await != Some(9)).await;
        maps.patch("g-a", &params, &Patch::Merge(json!({"data": {"value": "9"}}))).await.unwrap();
    }
}

fn pauses(writes: &[Request]) -> Vec<u128> {
    gaps(writes.iter().map(|write| write.at)).iter().map(|gap| gap / 1000).collect()
}

#[scenario(memory, real)]
async fn a_fight_over_a_field_names_it_and_its_manager(world: World) {
    let _running = world.settled(json!({"a": {}})).await;
    tokio::select! {
        biased;
        () = rival(&world) => {}
        _ = world.reaches("Contested") => {}
    }
    assert_eq!(world.message().await, r#"ConfigMap ns/g-a: the field manager "rival" keeps changing data.value"#);
}

#[scenario(memory)]
async fn a_fight_slows_down_shows_steadily_and_clears_by_itself(world: World) {
    let _running = world.settled(json!({"a": {}})).await;
    timeout(seconds(200), rival(&world)).await.unwrap_err();
    assert_eq!(pauses(&world.sent(is_child_write)), [0, 0, 0, 0, 5, 10, 20, 40, 60, 60]);
    assert_eq!(
        (world.sent(is_status_write).len(), world.status().await["trees"]["a"]["reason"].take()),
        (1, json!("Contested"))
    );
    world.ready().await;
    assert_eq!(world.value("a").await, Some(0));
}

#[scenario(memory)]
async fn a_fight_slows_down_while_answers_are_lost(world: World) {
    let _running = world.settled(json!({"a": {}})).await;
    let owners = world.get::<ConfigMap>("g-a").await["metadata"]["ownerReferences"].take();
    let _lost = world.proxy.inject(is_child_write, Fault::LoseReply);
    let delete = async {
        loop {
            world.grown("a", 0).await;
            world.delete::<ConfigMap>("g-a").await;
        }
    };
    let create = async {
        loop {
            world.create_unmarked("stray", json!({"metadata": {"ownerReferences": owners}})).await;
            world.gone::<ConfigMap>("stray").await;
        }
    };
    for fight in [rival(&world).boxed_local(), delete.boxed_local(), create.boxed_local()] {
        world.proxy.clear();
        timeout(seconds(30), fight).await.unwrap_err();
        assert_eq!(pauses(&world.sent(is_child_write)), [0, 0, 0, 0, 5, 10]);
        sleep(seconds(200)).await;
    }
}

#[scenario(memory)]
async fn a_write_that_never_arrives_is_no_restoration(world: World) {
    let _running = world.settled(json!({"a": {}})).await;
    let failing = world.proxy.inject(is_child_write, Fault::Disconnect);
    world.patch::<ConfigMap>("g-a", json!({"data": {"value": "9"}})).await;
    sleep(seconds(9)).await;
    assert!(world.sent(is_child_write).len() > 5);
    drop(failing);
    world.ready().await;
    let is_contested = |write: &Request| write.body.as_ref().unwrap().to_string().contains("Contested");
    assert!(!world.sent(is_status_write).iter().any(is_contested));
}

#[scenario(memory)]
async fn an_edit_does_not_wait_for_a_fight(world: World) {
    let _running = world.settled(json!({"a": {}})).await;
    timeout(seconds(80), rival(&world)).await.unwrap_err();
    world.edit(json!({"a": {"value": 2}})).await;
    assert!(world.until("the edit lands", async || world.value("a").await == Some(2)).await < seconds(1));
}

#[scenario(memory)]
async fn a_child_that_keeps_being_deleted_is_contested(world: World) {
    let _running = world.settled(json!({"a": {}})).await;
    let delete = async {
        loop {
            world.grown("a", 0).await;
            world.delete::<ConfigMap>("g-a").await;
        }
    };
    timeout(seconds(30), delete).await.unwrap_err();
    assert_eq!(world.message().await, "ConfigMap ns/g-a: another writer keeps deleting it");
    assert_eq!(pauses(&world.sent(is_child_write)), [0, 0, 0, 0, 5, 10]);
    world.ready().await;
}

#[scenario(memory)]
async fn a_stray_that_keeps_coming_back_is_contested(world: World) {
    let _running = world.settled(json!({"a": {}})).await;
    let owners = world.get::<ConfigMap>("g-a").await["metadata"]["ownerReferences"].take();
    let create = async {
        loop {
            world.create_unmarked("stray", json!({"metadata": {"ownerReferences": owners}})).await;
            world.gone::<ConfigMap>("stray").await;
        }
    };
    timeout(seconds(30), create).await.unwrap_err();
    assert_eq!(world.message().await, r#"ConfigMap ns/stray: the field manager "coppice" keeps creating it"#);
    assert_eq!(pauses(&world.sent(is_child_write)), [0, 0, 0, 0, 5, 10]);
    world.ready().await;
}

#[scenario(memory)]
async fn restorations_far_apart_and_quick_changes_of_a_source_are_no_fight(world: World) {
    let copy: Pass = |tree, cx| {
        Box::pin(async {
            let source: ConfigMap = cx.require((&tree.child.0, "source")).await?;
            Ok(cx
                .ensure(tree.child.clone(), |copy: &mut ConfigMap| copy.data.clone_from(&source.data))
                .await
                .map(drop)?)
        })
    };
    world.create::<ConfigMap>("source", json!({"data": {"value": "0"}})).await;
    let _running = world.start_passing(copy).await;
    world.ready().await;
    world.proxy.clear();
    for value in (1..=20).map(|round| round % 2) {
        world.patch::<ConfigMap>("g-a", json!({"metadata": {"labels": {"theirs": value.to_string()}}})).await;
        world.patch::<ConfigMap>("source", json!({"data": {"value": value.to_string()}})).await;
        world.grown("a", value).await;
    }
    for _ in 0..10 {
        sleep(seconds(11)).await;
        world.patch::<ConfigMap>("g-a", json!({"data": {"value": "9"}})).await;
        world.grown("a", 0).await;
    }
    assert_eq!(world.sent(is_status_write).len(), 0);
}

#[scenario(memory)]
async fn a_fight_over_the_status_slows_down(world: World) {
    world.plant(json!({"a": {}})).await;
    let mut config = Config::default();
    config.events = true;
    let _running = world.start_with(world.gardener(), config);
    let overwrite = async {
        loop {
            world.ready().await;
            world.patch_status::<Grove>(GROVE, json!({"conditions": []})).await;
        }
    };
    timeout(seconds(60), overwrite).await.unwrap_err();
    assert_eq!(pauses(&world.sent(is_status_write)), [0, 0, 0, 0, 5, 10, 20]);
    let [event] = &world.sent(asks(Verb::Create, "events"))[..] else { panic!("expected one Event") };
    assert_eq!(event.body.as_ref().unwrap()["note"], r#"the field manager "someone" keeps changing the status"#);
}

#[scenario(memory)]
async fn retry_after_holds_back_passes_statuses_and_watches(world: World) {
    let running = world.settled(many("t", 50, &json!({}))).await;
    let throttled =
        world.proxy.inject(|request| request.is_write() || request.resource == "plots", Fault::Throttle(10));
    world.proxy.cut_watches(asks(Verb::Watch, "plots"));
    world.edit(many("t", 50, &json!({"value": 1}))).await;
    for _ in 0..9 {
        sleep(seconds(1)).await;
        running.handle.wake((&world.namespace, GROVE), "t0");
    }
    assert_eq!(throttled.hits(), 52, "each tree, the status and the watch once");
    drop(throttled);
    assert!(world.until("all is done", async || world.value("t49").await == Some(1)).await <= seconds(2));
    world.ready().await;
}
