//! A cluster whose etcd has been restored from a snapshot.

use coppice_actors::{Config, Election};
use coppice_sandbox::{Fault, Snapshot, Verb, scenario};
use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::json;
use tokio::time::sleep;

use crate::{gardener::Pass, world::*};

// A real server is restored in the operator's scenarios, where it has one to itself.
/// Takes a snapshot, and then adds the tree `lost` and changes `a` ten times.
async fn move_on(world: &World) -> Snapshot {
    world.ready().await;
    let snapshot = world.cluster.snapshot().await.unwrap();
    for value in 2..12 {
        world.edit(json!({"a": {"value": value}, "lost": {}})).await;
        world.ready().await;
    }
    snapshot
}

async fn assert_recovers(world: &World) {
    world.proxy.clear();
    world.edit(json!({"a": {"value": 20}})).await;
    world.grown("a", 20).await;
    assert_eq!(world.ready().await["trees"].as_object().unwrap().len(), 1);
    assert_eq!(world.sent(writes_to("g-lost")).len(), 0);
}

#[scenario(memory)]
async fn two_replicas_recover_with_one_leader(world: World) {
    world.plant(json!({"a": {"value": 1}})).await;
    let start = |identity| {
        let mut config = Config::default();
        config.election = Some(Election::new(&world.namespace, "lease", identity));
        world.start_with(world.gardener(), config)
    };
    let replicas = [start("first"), start("second")];
    let snapshot = move_on(&world).await;
    sleep(seconds(600)).await;
    world.cluster.restore(&snapshot).await.unwrap();
    assert_recovers(&world).await;
    sleep(seconds(60)).await;
    assert_eq!(replicas.iter().filter(|replica| replica.health.is_leader()).count(), 1);
    assert!(replicas.iter().all(|replica| replica.health.is_ready() && replica.metric("restores_total") == Some(1)));
}

#[scenario(memory)]
async fn a_restore_is_noticed_though_the_versions_have_caught_up(world: World) {
    let _running = world.settled(json!({"a": {"value": 1}})).await;
    world.cluster.restore(&move_on(&world).await).await.unwrap();
    for number in 0..100 {
        world.create::<ConfigMap>(&format!("filler-{number}"), json!({})).await;
    }
    sleep(seconds(30)).await;
    world.delete::<ConfigMap>("g-a").await;
    world.grown("a", 1).await;
    assert_recovers(&world).await;
}

#[scenario(memory)]
async fn a_restore_behind_silent_connections_is_noticed_within_two_minutes(world: World) {
    let _running = world.settled(json!({"a": {"value": 1}})).await;
    let snapshot = move_on(&world).await;
    let _dead = world.proxy.inject(|_| true, Fault::HoldEvents).times(3);
    world.cluster.restore(&snapshot).await.unwrap();
    assert_recovers(&world).await;
}

#[scenario(memory)]
async fn nothing_is_planned_until_the_roots_have_been_listed_again(world: World) {
    let _running = world.settled(json!({"a": {"value": 1}})).await;
    let snapshot = move_on(&world).await;
    let failing = world.proxy.inject(asks(Verb::List, "groves"), Fault::Status(500));
    world.cluster.restore(&snapshot).await.unwrap();
    world.proxy.clear();
    sleep(seconds(200)).await;
    assert_eq!(world.proxy.writes().len(), 0);
    drop(failing);
    assert_recovers(&world).await;
}

/// Leaves a ConfigMap for each value that it has confirmed.
const CONFIRMING: Pass = |tree, cx| {
    Box::pin(async {
        cx.confirm().await?;
        cx.ensure_unowned::<ConfigMap>((&tree.child.0, format!("{}-{}", tree.child.1, tree.spec.value)), |_| ())
            .await?;
        Ok(())
    })
};

#[scenario(memory)]
async fn confirm_tells_two_specs_of_one_generation_apart(world: World) {
    let running = world.start_passing(CONFIRMING).await;
    world.ready().await;
    let snapshot = world.cluster.snapshot().await.unwrap();
    world.edit(json!({"a": {"value": 2}})).await;
    world.ready().await;
    let _dead = world.proxy.inject(|_| true, Fault::HoldEvents).times(3);
    world.cluster.restore(&snapshot).await.unwrap();
    for number in 0..100 {
        world.create::<ConfigMap>(&format!("filler-{number}"), json!({})).await;
    }
    world.edit(json!({"a": {"value": 3}})).await;
    assert!(running.handle.wake((&world.namespace, GROVE), "a"));
    sleep(seconds(1) / 20).await;
    assert!(world.get::<ConfigMap>("g-a-3").await.is_object());
}

#[scenario(memory)]
async fn confirm_fails_on_a_spec_that_the_cluster_no_longer_has(world: World) {
    let running = world.start_passing(CONFIRMING).await;
    let snapshot = move_on(&world).await;
    let _dead = world.proxy.inject(|_| true, Fault::HoldEvents).times(3);
    world.cluster.restore(&snapshot).await.unwrap();
    world.proxy.clear();
    world.journal.take();
    assert!(running.handle.wake((&world.namespace, GROVE), "lost"));
    sleep(seconds(1)).await;
    assert_eq!((world.journal.take(), world.proxy.writes().len()), (vec!["g-lost".into(), "g-a".into()], 0));
    assert_eq!(world.sent(asks(Verb::List, "groves")).len(), 1);
}
