//! Guarded writes, a child's status and scale, and how a delete propagates.

use coppice_actors::{Config, Context, Stop};
use coppice_sandbox::{Fault, Request, Verb, scenario};
use k8s_openapi::api::{apps::v1::StatefulSet, core::v1::ConfigMap};
use kube::api::PropagationPolicy;
use serde_json::{Map, Value, json};

use crate::{
    gardener::{Gardener, Pass, Tree},
    kinds::{Plot, PlotStatus},
    workloads::*,
    world::*,
};

/// Starts ten trees, whose first writes to `name` all rest on one version of it.
async fn race(world: &World, name: &'static str, pass: Pass) -> Running {
    world.plant((0..10).map(|tree| (format!("t{tree}"), json!({}))).collect::<Map<_, _>>().into()).await;
    let is_write = move |request: &Request| request.is_write() && request.name.as_deref() == Some(name);
    let held = world.proxy.inject(is_write, Fault::Hold);
    let running = world.start_with(Gardener { pass, ..world.gardener() }, Config::default());
    world.until("all ten have sent their write", async || held.hits() == 10).await;
    running
}

/// A tree that believes that it holds the lock makes its child.
async fn lock(tree: &Tree, cx: &Context) -> Result<(), Stop> {
    let (namespace, me) = &tree.child;
    let take = |lock: &mut ConfigMap| {
        lock.data.get_or_insert_default().entry("holder".into()).or_insert(me.clone());
    };
    let lock = cx.update_guarded((namespace, "lock"), take).await?.ok_or(Stop::wait("there is no lock"))?;
    if lock.data.is_some_and(|data| data["holder"] == *me) {
        crate::gardener::grow(tree, cx).await?;
    }
    Ok(())
}

#[scenario(memory, real)]
async fn of_ten_trees_that_fill_an_empty_field_one_holds_it(world: World) {
    world.create::<ConfigMap>("lock", json!({})).await;
    let _running = race(&world, "lock", |tree, cx| Box::pin(lock(tree, cx))).await;
    world.ready().await;
    let believers: Vec<_> = world.sent(asks(Verb::Create, "configmaps")).into_iter().map(|it| it.name).collect();
    assert_eq!(json!(believers), json!([world.get::<ConfigMap>("lock").await["data"]["holder"]]));
    assert_eq!(world.sent(|it| writes_to("lock")(it) && it.code == Some(409)).len(), 9);
}

async fn dig_once(tree: &Tree, cx: &Context) -> Result<(), Stop> {
    if cx.get::<ConfigMap>(tree.child.clone()).await?.is_none() {
        let dig = |plot: &mut Plot| plot.status.get_or_insert(PlotStatus { dug: 0 }).dug += 1;
        cx.update_guarded((&tree.child.0, "shared"), dig).await?;
    }
    crate::gardener::grow(tree, cx).await
}

#[scenario(memory, real)]
async fn no_increment_of_a_status_is_lost(world: World) {
    world.create::<Plot>("shared", json!({"spec": {}})).await;
    let _running = race(&world, "shared", |tree, cx| Box::pin(dig_once(tree, cx))).await;
    world.ready().await;
    assert_eq!(world.get::<Plot>("shared").await["status"]["dug"], 10);
    assert!(world.sent(writes_to("shared")).is_empty(), "all went to the subresource");
}

#[scenario(memory, real)]
async fn a_guarded_write_creates_nothing(world: World) {
    let _running = world.start_passing(|tree, cx| Box::pin(lock(tree, cx))).await;
    world.tells("there is no lock").await;
    assert!(world.sent(is_child_write).is_empty());
    world.create::<ConfigMap>("lock", json!({})).await;
    world.grown("a", 1).await;
}

#[scenario(memory, real)]
async fn scaling_writes_the_subresource_once_and_does_not_disturb_an_apply(world: World) {
    let running = world
        .start_passing(|tree, cx| {
            Box::pin(async {
                cx.apply(&stateful_set(tree, "1Gi")).await?;
                let replicas = 3 * (tree.spec.value % 2) as i32;
                cx.scale::<StatefulSet>(tree.child.clone(), replicas).await?;
                let set: StatefulSet = cx.require(tree.child.clone()).await?;
                Err(Stop::wait(format!("{:?} replicas", set.spec.unwrap().replicas)))
            })
        })
        .await;
    world.tells("Some(3) replicas").await;
    world.edit(json!({"a": {"value": 2}})).await;
    world.tells("Some(0) replicas").await;
    world.run_passes(&running, "a").await;
    let parts: Vec<_> = world.sent(asks(Verb::Patch, "statefulsets")).into_iter().map(|it| it.subresource).collect();
    assert_eq!(json!(parts), json!([null, "scale", "scale"]));
}

async fn delete(propagation: PropagationPolicy, tree: &Tree, cx: &Context) -> Result<(), Stop> {
    let key = (&tree.child.0, "owner");
    cx.delete_with::<Plot>(key, propagation).await?;
    cx.get::<Plot>(key).await?.map_or(Ok(()), |_| Err(Stop::wait("the owner lingers")))
}

/// The dependent has a finalizer, so a delete would show on it.
async fn create_owner_and_dependent(world: &World) {
    let uid = world.create::<Plot>("owner", json!({"spec": {}})).await["metadata"]["uid"].take();
    let owner = json!({"apiVersion": "test.coppice.dev/v1", "kind": "Plot", "name": "owner", "uid": uid, "blockOwnerDeletion": true});
    let metadata = json!({"ownerReferences": [owner], "finalizers": ["example.com/hold"]});
    world.create::<ConfigMap>("dependent", json!({"metadata": metadata})).await;
}

/// The real server here has no garbage collector, so its finalizer stays until the scenario removes it.
async fn collect(world: &World, finalizer: &str) {
    if world.cluster.config().is_some() {
        world.tells("the owner lingers").await;
        assert_eq!(world.get::<Plot>("owner").await["metadata"]["finalizers"], json!([finalizer]));
        world.patch::<Plot>("owner", json!({"metadata": {"finalizers": null}})).await;
    }
}

#[scenario(memory, real)]
async fn an_orphaning_delete_leaves_the_dependents(world: World) {
    create_owner_and_dependent(&world).await;
    let _running = world.start_passing(|tree, cx| Box::pin(delete(PropagationPolicy::Orphan, tree, cx))).await;
    collect(&world, "orphan").await;
    world.ready().await;
    let dependent = world.get::<ConfigMap>("dependent").await;
    assert_eq!(dependent["metadata"]["name"], "dependent");
    assert_eq!(dependent["metadata"]["deletionTimestamp"], Value::Null);
}

#[scenario(memory, real)]
async fn a_foreground_delete_is_sent_once_and_its_end_wakes_the_pass(world: World) {
    create_owner_and_dependent(&world).await;
    let running = world.start_passing(|tree, cx| Box::pin(delete(PropagationPolicy::Foreground, tree, cx))).await;
    world.tells("the owner lingers").await;
    world.run_passes(&running, "a").await;
    world.patch::<ConfigMap>("dependent", json!({"metadata": {"finalizers": null}})).await;
    collect(&world, "foregroundDeletion").await;
    world.ready().await;
    assert_eq!(world.sent(asks(Verb::Delete, "plots")).len(), 1);
}
