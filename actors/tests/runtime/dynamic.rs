//! Kinds that have no Rust type, and whether a kind is served.

use std::time::Duration;

use coppice_actors::{ApplyOptions, Config, Context, DynamicKind, Stop};
use coppice_sandbox::{Fault, Request, scenario};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{
    Api,
    api::{DynamicObject, GroupVersionKind, PropagationPolicy},
    core::Selector,
};
use serde_json::json;
use tokio::time::sleep;

use crate::{
    gardener::{Gardener, Pass, Tree},
    kinds::{self, Plot},
    workloads::typed,
    world::*,
};

async fn plots(cx: &Context) -> Result<DynamicKind, Stop> {
    let plots = cx.discover(&GroupVersionKind::gvk("test.coppice.dev", "v1", "Plot")).await?;
    plots.ok_or(Stop::wait("there are no plots"))
}

/// The kind is in a group of the scenario's own.
async fn keep_shed(tree: &Tree, cx: &Context) -> Result<(), Stop> {
    let sheds = GroupVersionKind::gvk(&format!("{}.coppice.dev", tree.child.0), "v1", "Shed");
    let sheds = cx.discover(&sheds).await?.ok_or(Stop::wait("there are no sheds"))?;
    let shed = typed(json!({"metadata": {"name": tree.child.1}, "spec": {"doors": 2}}));
    let shed = cx.apply_dynamic(&sheds, &shed, &ApplyOptions::default()).await?;
    Err(Stop::wait(format!("the shed has {} doors", shed.data["spec"]["doors"])))
}

#[scenario(memory, real)]
async fn a_pass_is_woken_when_a_kind_comes_and_goes(world: World) {
    world.plant(json!({"a": {}})).await;
    let mut config = Config::default();
    config.discovery_interval = Duration::from_millis(200);
    let pass: Pass = |tree, cx| Box::pin(keep_shed(tree, cx));
    let running = world.start_with(Gardener { pass, ..world.gardener() }, config);
    world.tells("there are no sheds").await;

    let any = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    let mut crd = kinds::crd("Shed", &any, &any);
    crd.spec.group = format!("{}.coppice.dev", world.namespace);
    let name = crd.metadata.name.insert(format!("sheds.{}", crd.spec.group)).clone();
    world.cluster.apply(&json!(crd)).await.unwrap();
    world.tells("the shed has 2 doors").await;

    Api::<CustomResourceDefinition>::all(world.client.clone()).delete(&name, &Default::default()).await.unwrap();
    world.tells("there are no sheds").await;
    world.until("it is ready without the kind", async || running.health.is_ready()).await;
}

/// The tree's value chooses the call.
async fn write(tree: &Tree, cx: &Context) -> Result<(), Stop> {
    let (plots, key) = (plots(cx).await?, tree.child.clone());
    match tree.spec.value {
        1 | 4 => drop(cx.ensure_dynamic(&plots, key, |plot| plot.data["spec"]["fence"] = json!("wood")).await?),
        2 => drop(cx.update_dynamic(&plots, key, |plot| plot.data["status"]["dug"] = json!(2)).await?),
        3 => drop(cx.delete_dynamic(&plots, key, PropagationPolicy::Background).await?),
        _ => drop(cx.prune_dynamic(&plots, None, []).await?),
    }
    let cached = cx.get::<Plot>(tree.child.clone()).await?;
    let live = cx.get_live_dynamic(&plots, tree.child.clone()).await?;
    assert_eq!(cached.map(|it| it.metadata.resource_version), live.map(|it| it.metadata.resource_version));
    Ok(())
}

#[scenario(memory, real)]
async fn a_dynamic_object_is_written_read_and_deleted(world: World) {
    let running = world.start_passing(|tree, cx| Box::pin(write(tree, cx))).await;
    let expected =
        [json!(["wood", null]), json!(["wood", 2]), json!([null, null]), json!(["wood", null]), json!([null, null])];
    for (value, expected) in (1..).zip(expected) {
        world.edit(json!({"a": {"value": value}})).await;
        world.ready().await;
        let plot = world.get::<Plot>("g-a").await;
        assert_eq!(json!([plot["spec"]["fence"], plot["status"]["dug"]]), expected, "at {value}");
    }
    assert_eq!(running.health.watches().len(), 3, "the typed watch serves both");
}

async fn describe(tree: &Tree, cx: &Context) -> Result<(), Stop> {
    let (plots, namespace) = (plots(cx).await?, &tree.child.0);
    let one: Option<DynamicObject> = cx.get_dynamic(&plots, (namespace, "one")).await?;
    let fenced = cx.list_dynamic(&plots, Some(namespace), &Selector::default(), "spec.fence=wood").await?;
    Err(Stop::wait(format!("{} {} {}", one.is_some(), fenced.len(), cx.is_served::<Plot>().await?)))
}

#[scenario(memory, real)]
async fn a_dynamic_read_subscribes(world: World) {
    let _running = world.start_passing(|tree, cx| Box::pin(describe(tree, cx))).await;
    world.tells("false 0 true").await;
    world.create::<Plot>("one", json!({"spec": {}})).await;
    world.tells("true 0 true").await;
    world.create::<Plot>("two", json!({"spec": {"fence": "wood"}})).await;
    world.tells("true 1 true").await;
}

#[scenario(memory, real)]
async fn a_kind_from_a_user_cannot_change_the_url(world: World) {
    let _running = world
        .start_passing(|_, cx| {
            Box::pin(async { Ok(cx.discover(&GroupVersionKind::gvk("apps", "v1/pods?a", "Pod")).await.map(drop)?) })
        })
        .await;
    world.tells(r#"Pod: "v1/pods?a" is not a valid group or version"#).await;
}

const ASKS: Pass = |_, cx| Box::pin(async { plots(cx).await.map(drop) });

fn is_discovery(request: &Request) -> bool {
    request.resource == "/apis/test.coppice.dev/v1"
}

#[scenario(memory)]
async fn discovery_is_asked_once_for_all_trees_and_only_while_needed(world: World) {
    let _running = world.start_passing(ASKS).await;
    world.edit(json!({"b": {}, "c": {}})).await;
    world.ready().await;
    world.proxy.clear();
    sleep(seconds(100)).await;
    assert_eq!((world.sent(is_discovery).len(), world.journal.count("g-a")), (10, 1));

    world.edit(json!({"a": null, "b": null, "c": null})).await;
    world.ready().await;
    world.proxy.clear();
    sleep(seconds(100)).await;
    assert!(world.sent(is_discovery).is_empty());
}

#[scenario(memory)]
async fn failed_discovery_is_not_an_absent_kind(world: World) {
    let outage = world.proxy.inject(is_discovery, Fault::Status(503));
    let _running = world.start_passing(ASKS).await;
    world.reaches("ReconcileFailed").await;
    drop(outage);
    world.ready().await;

    let _outage = world.proxy.inject(is_discovery, Fault::Status(503));
    world.journal.take();
    sleep(seconds(100)).await;
    assert_eq!(world.journal.count("g-a"), 0, "the last answer stands");
}
