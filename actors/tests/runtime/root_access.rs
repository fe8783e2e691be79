//! The root, from a pass.

use coppice_actors::{Config, Context, Stop};
use coppice_sandbox::scenario;
use k8s_openapi::api::{core::v1::ConfigMap, events::v1::Event};
use kube::Api;
use serde_json::json;

use crate::{
    gardener::{Gardener, Pass},
    kinds::{Grove, Plot},
    workloads::typed,
    world::*,
};

async fn create_by_client(cx: &Context) -> Result<(), Stop> {
    let metadata = json!({"name": "g-a", "ownerReferences": [cx.owner_reference()]});
    let map: ConfigMap = typed(json!({"metadata": metadata, "data": {"uid": cx.root_uid()}}));
    let params = kube::api::PostParams { field_manager: Some(cx.field_manager().into()), dry_run: false };
    Api::namespaced(cx.client(), cx.root().namespace().unwrap()).create(&params, &map).await?;
    Ok(())
}

#[scenario(memory, real)]
async fn a_pass_has_the_identity_of_its_root_and_a_client(world: World) {
    let _running = world.start_passing(|_, cx| Box::pin(create_by_client(cx))).await;
    world.ready().await;
    let (root, map) = (world.get::<Grove>(GROVE).await, world.get::<ConfigMap>("g-a").await);
    assert_eq!([&map["data"]["uid"], &map["metadata"]["ownerReferences"][0]["uid"]], [&root["metadata"]["uid"]; 2]);
    world.edit(json!({"a": null})).await;
    world.gone::<ConfigMap>("g-a").await;
}

#[scenario(memory, real)]
async fn reading_the_root_does_not_subscribe_to_its_status(world: World) {
    let _running = world
        .start_passing(|_, cx| {
            Box::pin(async {
                let grove: Grove = cx.get_root().await?;
                Err(Stop::wait(format!("{:?} {:?}", grove.metadata.labels, grove.status)))
            })
        })
        .await;
    world.tells("None None").await;
    for text in ["x", "y", "z"] {
        world.patch_status::<Grove>(GROVE, json!({"foreign": text})).await;
    }
    world.patch::<Grove>(GROVE, json!({"metadata": {"labels": {"a": "1"}}})).await;
    world.tells(r#"Some({"a": "1"}) None"#).await;
    assert_eq!(world.journal.count("g-a"), 2);
}

#[scenario(memory, real)]
async fn reading_without_the_status_does_not_subscribe_to_it(world: World) {
    world.create::<Plot>("p", json!({"spec": {}})).await;
    let _running = world
        .start_passing(|tree, cx| {
            Box::pin(async {
                let plot: Plot = cx.get_without_status((&tree.child.0, "p")).await?.unwrap();
                Err(Stop::wait(format!("{} {:?}", plot.spec.soil.depth, plot.status)))
            })
        })
        .await;
    world.tells("0 None").await;
    for dug in 1..4 {
        world.patch_status::<Plot>("p", json!({"dug": dug})).await;
    }
    world.patch::<Plot>("p", json!({"spec": {"soil": {"depth": 5}}})).await;
    world.tells("5 None").await;
    assert_eq!(world.journal.count("g-a"), 2);
}

#[scenario(memory, real)]
async fn the_root_cannot_be_read_as_another_kind(world: World) {
    let _running = world.start_passing(|_, cx| Box::pin(async { Ok(cx.get_root::<Plot>().await.map(drop)?) })).await;
    world.tells("Plot ns/g: the root is a Grove of test.coppice.dev/v1").await;
}

#[scenario(memory, real)]
async fn a_pass_records_events_on_its_root(world: World) {
    let pass: Pass = |_, cx| {
        Box::pin(async {
            cx.event("Sown", "it is spring").await;
            cx.warning("Frost", &"é".repeat(2000)).await;
            Ok(())
        })
    };
    let root = world.plant(json!({"a": {}})).await;
    let mut config = Config::default();
    config.events = true;
    let _running = world.start_with(Gardener { pass, ..world.gardener() }, config);
    world.ready().await;
    let events = Api::<Event>::namespaced(world.client.clone(), &world.namespace).list(&Default::default()).await;
    let line = |it: Event| json!([it.reason, it.type_, it.note.unwrap().len(), it.regarding.unwrap().uid]);
    let mut events: Vec<_> = events.unwrap().into_iter().map(line).collect();
    events.sort_by_key(ToString::to_string);
    let uid = &root["metadata"]["uid"];
    assert_eq!(events, [json!(["Frost", "Warning", 1024, uid]), json!(["Sown", "Normal", 12, uid])]);
}
