//! Create-or-patch.

use coppice_actors::{Config, Context, Ensured, Stop};
use coppice_sandbox::{Fault, Verb, scenario};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use serde_json::{Value, json};

use crate::{
    gardener::{Gardener, Pass, Tree, grow},
    kinds::{Bed, Plot, PlotStatus},
    world::*,
};

async fn start(world: &World, pass: Pass, reason: &str) -> Running {
    world.plant(json!({"a": {"value": 1}})).await;
    let running = world.start_with(Gardener { pass, ..world.gardener() }, Config::default());
    world.reaches(reason).await;
    running
}

async fn dig(tree: &Tree, cx: &Context) -> Result<(), Stop> {
    let change = |plot: &mut Plot| {
        plot.labels_mut().insert("ours".into(), "yes".into());
        plot.spec.soil.depth = tree.spec.value;
    };
    cx.ensure(tree.child.clone(), change).await?;
    Ok(())
}

async fn digging(world: &World) -> Running {
    let running = start(world, |tree, cx| Box::pin(dig(tree, cx)), "Done").await;
    world.proxy.clear();
    running
}

fn patches(world: &World) -> Vec<(Value, Option<u16>)> {
    world.sent(is_child_write).into_iter().map(|write| (write.body.unwrap(), write.code)).collect()
}

#[scenario(memory, real)]
async fn the_first_pass_creates_and_an_identical_one_writes_nothing(world: World) {
    let running = digging(&world).await;
    let created = world.get::<Plot>("g-a").await;
    let owner = &created["metadata"]["ownerReferences"][0];
    assert_eq!((&owner["name"], &owner["controller"]), (&json!(GROVE), &json!(true)));
    world.run_passes(&running, "a").await;
    assert_eq!(world.proxy.writes().len(), 0);
    assert_eq!(world.get::<Plot>("g-a").await, created);
}

#[scenario(memory, real)]
async fn a_later_change_to_the_root_reaches_the_child_as_a_patch_of_that_field(world: World) {
    let _running = digging(&world).await;
    world.edit(json!({"a": {"value": 2}})).await;
    world.ready().await;
    assert_eq!(patches(&world), [(json!({"spec": {"soil": {"depth": 2}}}), Some(200))]);
    assert_eq!(world.get::<Plot>("g-a").await["spec"]["soil"]["depth"], 2);
}

#[scenario(memory, real)]
async fn a_foreign_immutable_field_beside_ours_survives(world: World) {
    let _running = digging(&world).await;
    let foreign = json!({"metadata": {"labels": {"theirs": "yes"}}, "spec": {"soil": {"kind": "clay"}}});
    world.patch::<Plot>("g-a", foreign).await;
    world.until("the tree has seen it", async || world.journal.count("g-a") == 2).await;
    world.edit(json!({"a": {"value": 2}})).await;
    world.ready().await;
    let plot = world.get::<Plot>("g-a").await;
    assert_eq!(plot["spec"]["soil"], json!({"depth": 2, "kind": "clay"}));
    assert_eq!(plot["metadata"]["labels"], json!({"ours": "yes", "theirs": "yes"}));
    assert_eq!(patches(&world).len(), 1);
}

/// Changes the tree, and makes `foreign` land between the pass's read and its patch.
async fn race(world: &World, foreign: Value) {
    let held = world.proxy.inject(writes_to("g-a"), Fault::Hold);
    world.edit(json!({"a": {"value": 2}})).await;
    world.until("the patch is held", async || held.hits() == 1).await;
    world.patch::<Plot>("g-a", foreign).await;
    drop(held);
    world.ready().await;
}

#[scenario(memory, real)]
async fn a_foreign_change_between_read_and_patch_is_no_conflict(world: World) {
    let _running = digging(&world).await;
    race(&world, json!({"spec": {"fence": "oak"}})).await;
    assert_eq!(world.get::<Plot>("g-a").await["spec"], json!({"soil": {"depth": 2}, "beds": [], "fence": "oak"}));
    assert_eq!(patches(&world), [(json!({"spec": {"soil": {"depth": 2}}}), Some(200))]);
}

#[scenario(memory, real)]
async fn foreign_list_entries_and_unmodelled_fields_survive_a_race(world: World) {
    let pass: Pass = |tree, cx| {
        Box::pin(async {
            let change = |plot: &mut Plot| match plot.spec.beds.iter_mut().find(|bed| bed.name == "ours") {
                Some(bed) => bed.width = tree.spec.value,
                None => plot.spec.beds.push(Bed { name: "ours".into(), width: tree.spec.value }),
            };
            cx.ensure(tree.child.clone(), change).await?;
            Ok(())
        })
    };
    let _running = start(&world, pass, "Done").await;
    world.proxy.clear();
    let beds = |width| json!([{"name": "theirs", "width": 9, "crop": "kale"}, {"name": "ours", "width": width, "mulch": true}]);
    race(&world, json!({"spec": {"beds": beds(1)}})).await;
    assert_eq!(world.get::<Plot>("g-a").await["spec"]["beds"], beds(2));
    assert_eq!(patches(&world).iter().map(|(_, code)| code.unwrap()).collect::<Vec<_>>(), [409, 200]);
}

#[scenario(memory, real)]
async fn a_foreign_change_behind_a_patch_that_changes_nothing_wakes_the_tree(world: World) {
    let _running = digging(&world).await;
    race(&world, json!({"metadata": {"labels": {"ours": "no"}}, "spec": {"soil": {"depth": 2}}})).await;
    let restored = async || world.get::<Plot>("g-a").await["metadata"]["labels"]["ours"] == "yes";
    world.until("the label is restored", restored).await;

    // The same again, with the event coming after the answer.
    let _lag = world.proxy.inject(asks(Verb::Watch, "plots"), Fault::HoldEvents);
    world.patch::<Plot>("g-a", json!({"metadata": {"labels": {"ours": "no"}}, "spec": {"soil": {"depth": 3}}})).await;
    world.edit(json!({"a": {"value": 3}})).await;
    world.until("the label is restored", restored).await;
}

#[scenario(memory, real)]
async fn an_edited_or_deleted_child_is_restored(world: World) {
    let _running = world.settled(json!({"a": {"value": 1}})).await;
    world.patch::<ConfigMap>("g-a", json!({"data": {"value": "5", "theirs": "kept"}})).await;
    world.grown("a", 1).await;
    assert_eq!(world.get::<ConfigMap>("g-a").await["data"]["theirs"], "kept");
    world.delete::<ConfigMap>("g-a").await;
    world.grown("a", 1).await;
}

#[scenario(memory, real)]
async fn a_status_change_goes_to_the_subresource(world: World) {
    let pass: Pass = |tree, cx| {
        Box::pin(async {
            let change = |plot: &mut Plot| {
                plot.spec.soil.depth = tree.spec.value;
                plot.status = Some(PlotStatus { dug: tree.spec.value });
            };
            cx.ensure(tree.child.clone(), change).await?;
            Ok(())
        })
    };
    let _running = start(&world, pass, "Done").await;
    assert_eq!(world.get::<Plot>("g-a").await["status"]["dug"], 1);
    world.edit(json!({"a": {"value": 2}})).await;
    world.ready().await;
    let plot = world.get::<Plot>("g-a").await;
    assert_eq!((&plot["spec"]["soil"]["depth"], &plot["status"]["dug"]), (&json!(2), &json!(2)));
}

#[scenario(memory, real)]
async fn a_create_whose_answer_is_lost_is_not_doubled(world: World) {
    let _lag = world.proxy.inject(asks(Verb::Watch, "configmaps"), Fault::HoldEvents);
    let _lost = world.proxy.inject(writes_to("g-a"), Fault::LoseReply).times(1);
    let _running = start(&world, |tree, cx| Box::pin(grow(tree, cx)), "Done").await;
    assert_eq!(patches(&world).iter().map(|(_, code)| *code).collect::<Vec<_>>(), [None, Some(409)]);
}

#[scenario(memory, real)]
async fn an_actor_sees_its_own_writes_however_far_the_cache_lags(world: World) {
    let lag = world.proxy.inject(asks(Verb::Watch, "configmaps"), Fault::HoldEvents);
    let pass: Pass = |tree, cx| {
        Box::pin(async {
            let (key, scratch) = (|| tree.child.clone(), (&tree.child.0, "scratch"));
            let data = Some([("value".to_owned(), tree.spec.value.to_string())].into());
            let set = |map: &mut ConfigMap| map.data.clone_from(&data);
            let first = if tree.spec.value == 1 { Ensured::Created } else { Ensured::Patched };
            assert_eq!((cx.ensure(key(), set).await?, cx.ensure(key(), set).await?), (first, Ensured::Unchanged));
            assert_eq!(cx.get::<ConfigMap>(key()).await?.unwrap().data, data);
            assert_eq!(cx.ensure_unowned(scratch, set).await?, Ensured::Created);
            assert!(cx.delete::<ConfigMap>(scratch).await?);
            assert_eq!(cx.list::<ConfigMap>(Some(scratch.0), &Default::default()).await?.len(), 1);
            Ok(())
        })
    };
    let _running = start(&world, pass, "Done").await;
    world.edit(json!({"a": {"value": 2}})).await;
    world.ready().await;
    assert_eq!(world.journal.count("g-a"), 2);
    assert!(patches(&world).iter().all(|(_, code)| matches!(code, Some(200 | 201))));
    assert_eq!(lag.hits(), 1);
}

#[scenario(memory, real)]
async fn a_write_that_cannot_be_right_is_refused_unsent(world: World) {
    let pass: Pass = |tree, cx| {
        Box::pin(async {
            let rename = |map: &mut ConfigMap| map.metadata.name = Some("other".into());
            let refusals = [
                cx.ensure(tree.child.clone(), rename).await,
                cx.ensure::<ConfigMap>(("elsewhere", "a"), |_| ()).await,
                cx.ensure_unowned::<ConfigMap>("a", |_| ()).await,
                cx.ensure::<ConfigMap>((&tree.child.0, "a/b"), |_| ()).await,
            ];
            let texts = refusals.map(|refusal| refusal.unwrap_err().to_string().replace(&tree.child.0, "ns"));
            cx.try_ensure::<ConfigMap, _>(tree.child.clone(), |_| Err(Stop::fail(texts.join("\n")))).await.map(drop)
        })
    };
    let _running = start(&world, pass, "ReconcileFailed").await;
    let expected = [
        "ConfigMap ns/g-a: the change renames it to ns/other",
        "ConfigMap elsewhere/a: ns/g cannot own an object outside its namespace",
        "ConfigMap a: this kind needs a namespace",
        "ConfigMap ns/a/b: this is not a valid name",
    ];
    assert_eq!(world.status().await["conditions"][0]["message"], expected.join("\n"));
    assert_eq!(patches(&world), []);
}

#[scenario(memory, real)]
async fn a_child_of_another_controller_is_left_alone(world: World) {
    let uid = &world.create::<Plot>("rival", json!({"spec": {}})).await["metadata"]["uid"];
    let owner =
        json!({"apiVersion": "test.coppice.dev/v1", "kind": "Plot", "name": "rival", "uid": uid, "controller": true});
    world.create::<ConfigMap>("g-a", json!({"metadata": {"ownerReferences": [owner]}})).await;
    let _running = start(&world, |tree, cx| Box::pin(grow(tree, cx)), "GrowFailed").await;
    let message = format!("ConfigMap {}/g-a: it is controlled by Plot rival", world.namespace);
    assert_eq!(world.status().await["conditions"][0]["message"], message);
    assert_eq!(patches(&world), []);
}
