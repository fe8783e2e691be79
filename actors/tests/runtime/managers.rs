//! Field managers: each program keeps its own fields, and what an earlier release applied becomes its controller's.

use std::collections::BTreeSet;

use coppice_actors::{ApplyOptions, Config, Context, Controller, Plan, Reader, Runtime, Stop, Summary, Watch};
use coppice_sandbox::scenario;
use futures::TryStreamExt;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api, ResourceExt,
    api::{DynamicObject, Patch, PatchParams, WatchEvent},
    core::GroupVersionKind,
};
use serde_json::{Value, json};

use crate::{
    gardener::{Gardener, Pass, Tree},
    kinds::{Grove, Plot},
    workloads::{config_map, typed},
    world::*,
};

const OWN: &str = "runtime::Gardener";

/// With the value 1 it has the key `extra` too.
fn map(tree: &Tree) -> ConfigMap {
    let data = if tree.spec.value == 1 { json!({"image": "app", "extra": "1"}) } else { json!({"image": "app"}) };
    typed(json!({"metadata": {"name": tree.child.1}, "data": data}))
}

const CHILD: Pass = |tree, cx| Box::pin(async { Ok(cx.apply(&map(tree)).await.map(drop)?) });
const UNOWNED: Pass =
    |tree, cx| Box::pin(async { Ok(cx.apply_with(&map(tree), &ApplyOptions::default().unowned()).await.map(drop)?) });

/// Another program, which applies the key `theirs` to the ConfigMap `g-a`.
struct Neighbour(Vec<Watch>);

impl Controller for Neighbour {
    type Root = Grove;
    type Tree = ();
    type State = ();
    type Status = ();

    async fn plan(&self, _: &Grove, _: &Reader) -> Result<Plan<()>, Stop> {
        Ok(Plan::single(()))
    }

    async fn reconcile(&self, (): &(), (): &mut (), cx: &Context) -> Result<(), Stop> {
        let map: ConfigMap = typed(json!({"metadata": {"name": "g-a"}, "data": {"theirs": "1"}}));
        Ok(cx.apply_with(&map, &ApplyOptions::default().unowned()).await.map(drop)?)
    }

    fn status(&self, _: &Summary<'_, Self>) {}

    fn watches(&self) -> Vec<Watch> {
        self.0.clone()
    }
}

fn named(name: &str) -> Config {
    let mut config = Config::default();
    config.name = name.into();
    config
}

async fn data(world: &World) -> Value {
    world.get::<ConfigMap>("g-a").await["data"].take()
}

async fn share(world: World, ours: Config, theirs: Config) {
    world.plant(json!({"a": {"value": 1}})).await;
    let _theirs =
        Running::start(Runtime::with_config(world.proxy.client(), theirs), Neighbour(world.gardener().watches));
    let running = world.start_with(Gardener { pass: UNOWNED, ..world.gardener() }, ours);
    world
        .until("both have applied", async || data(&world).await == json!({"image": "app", "extra": "1", "theirs": "1"}))
        .await;
    world.ready().await;
    world.proxy.clear();
    world.edit(json!({"a": {"value": 2}})).await;
    world.ready().await;
    world.run_passes(&running, "a").await;
    assert_eq!((data(&world).await, world.sent(is_child_write).len()), (json!({"image": "app", "theirs": "1"}), 1));
}

#[scenario(memory, real)]
async fn two_programs_keep_their_own_keys_of_one_object(world: World) {
    share(world, Config::default(), Config::default()).await;
}

#[scenario(memory, real)]
async fn two_programs_with_explicit_names_keep_their_own_keys(world: World) {
    share(world, named("ours"), named("theirs")).await;
}

#[scenario(memory, real)]
async fn two_controllers_of_one_runtime_can_change_a_value_that_they_share(world: World) {
    let pass: Pass = |tree, cx| {
        Box::pin(async { Ok(cx.apply_with(&config_map(tree), &ApplyOptions::default().unowned()).await.map(drop)?) })
    };
    world.plant(json!({"a": {"value": 1}})).await;
    let gardener = Gardener { pass, ..world.gardener() };
    let _running = world.start_beside(gardener.clone(), gardener);
    let appliers = async || world.get::<ConfigMap>("g-a").await["metadata"]["managedFields"].as_array().map(Vec::len);
    world.until("both have applied", async || appliers().await == Some(2)).await;
    world.edit(json!({"a": {"value": 2}})).await;
    world.grown("a", 2).await;
}

/// Moves the image to a mirror and adds a path, on every write.
async fn mirror(world: &World) -> coppice_sandbox::Webhook {
    let mirror = |map: &mut Value| {
        if let Some(image) = map["data"]["image"].as_str() {
            map["data"]["image"] = format!("mirror/{image}").into();
        }
    };
    world.webhook("configmaps", mirror).await
}

fn managers(object: &Value) -> Vec<&str> {
    object["metadata"]["managedFields"].as_array().unwrap().iter().map(|it| it["manager"].as_str().unwrap()).collect()
}

async fn restart(world: &World, pass: Pass, config: Config) -> Running {
    let running = world.start_with(Gardener { pass, ..world.gardener() }, config);
    world
        .until("it is done", async || running.handle.snapshot().iter().any(|it| it.step.as_ref().unwrap().is_done()))
        .await;
    running
}

#[scenario(memory, real)]
async fn a_child_of_the_former_manager_moves_with_no_change_of_value(world: World) {
    let _mirror = mirror(&world).await;
    world.plant(json!({"a": {"value": 1}})).await;
    restart(&world, CHILD, named("coppice")).await.stop().await;
    let before = world.get::<ConfigMap>("g-a").await;

    let maps = Api::<ConfigMap>::namespaced(world.client.clone(), &world.namespace);
    let events =
        maps.watch(&Default::default(), before["metadata"]["resourceVersion"].as_str().unwrap()).await.unwrap();
    let running = restart(&world, CHILD, Config::default()).await;
    assert!(managers(&world.get::<ConfigMap>("g-a").await).iter().all(|manager| *manager == OWN));
    world.proxy.clear();
    world.run_passes(&running, "a").await;
    assert_eq!(world.sent(is_child_write).len(), 0);

    world.edit(json!({"a": {"value": 2}})).await;
    let mut events = std::pin::pin!(events);
    loop {
        let event = events.try_next().await.unwrap();
        let Some(WatchEvent::Modified(map)) = event else { continue };
        if json!(map.data) != before["data"] {
            return assert_eq!(json!(map.data), json!({"image": "mirror/app"}));
        }
    }
}

/// Starts to note each image that `g-a` has from now on. The result waits until the object is `done`, and returns them.
async fn images_until(world: &World, done: fn(&ConfigMap) -> bool) -> impl Future<Output = BTreeSet<String>> {
    let maps = Api::<ConfigMap>::namespaced(world.client.clone(), &world.namespace);
    let version = maps.get("g-a").await.unwrap().resource_version().unwrap();
    let mut events = Box::pin(maps.watch(&Default::default(), &version).await.unwrap());
    async move {
        let mut images = BTreeSet::new();
        loop {
            let Some(WatchEvent::Modified(map)) = events.try_next().await.unwrap() else { continue };
            images.insert(map.data.as_ref().unwrap()["image"].clone());
            if done(&map) {
                return images;
            }
        }
    }
}

fn lacks_extra(map: &ConfigMap) -> bool {
    !map.data.as_ref().unwrap().contains_key("extra")
}

#[scenario(memory, real)]
async fn a_move_that_meets_a_change_grows_no_image(world: World) {
    let _mirror = mirror(&world).await;
    world.plant(json!({"a": {"value": 1}})).await;
    restart(&world, CHILD, named("coppice")).await.stop().await;
    world.edit(json!({"a": {"value": 2}})).await;
    let images = images_until(&world, lacks_extra).await;
    let _running = restart(&world, CHILD, Config::default()).await;
    assert_eq!(images.await, ["mirror/app".to_owned()].into());
}

#[scenario(memory, real)]
async fn a_new_owner_after_a_restore_grows_no_image(world: World) {
    let root = world.plant(json!({"a": {"value": 1}})).await["metadata"]["uid"].take();
    // The in-memory garbage collector would take a child whose owner's uid is unknown.
    let earlier = world.create::<Plot>("earlier", json!({"spec": {}})).await["metadata"]["uid"].take();
    let owner = json!({"apiVersion": "test.coppice.dev/v1", "kind": "Grove", "name": GROVE, "uid": earlier, "controller": true});
    let _mirror = mirror(&world).await;
    world.create_unmarked("g-a", json!({"metadata": {"ownerReferences": [owner]}, "data": {"image": "app"}})).await;
    let images = images_until(&world, |map| !lacks_extra(map)).await;
    let _running = restart(&world, CHILD, Config::default()).await;
    assert_eq!(images.await, ["mirror/app".to_owned()].into());
    assert_eq!(world.get::<ConfigMap>("g-a").await["metadata"]["ownerReferences"][0]["uid"], root);
}

#[scenario(memory, real)]
async fn taking_an_owner_reference_away_grows_no_image(world: World) {
    let mirror = mirror(&world).await;
    world.plant(json!({"a": {"value": 1}})).await;
    restart(&world, CHILD, Config::default()).await.stop().await;
    let pass: Pass = |_, cx| {
        cx.outlive_root::<ConfigMap>();
        Box::pin(async { Ok(cx.update_owner_references::<ConfigMap>().await?) })
    };
    let _running = world.start_with(Gardener { pass, ..world.gardener() }, Config::default());
    world
        .tells("ConfigMap ns/g-a: admission adds to data.image on every write, so its owner reference stays as it is")
        .await;
    drop(mirror);
    world.ready().await;
    let map = world.get::<ConfigMap>("g-a").await;
    assert_eq!((&map["data"]["image"], &map["metadata"]["ownerReferences"]), (&json!("mirror/app"), &Value::Null));
}

#[scenario(memory, real)]
async fn of_an_unowned_object_only_what_is_applied_moves(world: World) {
    let metadata = json!({"name": "g-a", "annotations": {"coppice.dev/applied": "coppice/0"}});
    let data_before = json!({"image": "old", "extra": "1", "theirs": "1"});
    let of_format_2 = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data_before});
    let maps = Api::<ConfigMap>::namespaced(world.client.clone(), &world.namespace);
    maps.patch("g-a", &PatchParams::apply("coppice"), &Patch::Apply(of_format_2)).await.unwrap();
    let running = world.start_passing(UNOWNED).await;
    world.ready().await;
    assert_eq!(data(&world).await, json!({"image": "app", "extra": "1", "theirs": "1"}));
    world.proxy.clear();
    world.edit(json!({"a": {"value": 2}})).await;
    world.ready().await;
    world.run_passes(&running, "a").await;
    assert_eq!((data(&world).await, world.sent(is_child_write).len()), (json!({"image": "app", "theirs": "1"}), 1));
}

#[scenario(memory, real)]
async fn an_explicit_name_moves_nothing(world: World) {
    world.plant(json!({"a": {"value": 1}})).await;
    restart(&world, CHILD, named("coppice")).await.stop().await;
    // Format version 2 lacks it.
    world.patch::<ConfigMap>("g-a", json!({"metadata": {"annotations": {"coppice.dev/root": null}}})).await;
    restart(&world, CHILD, named("coppice")).await;
    assert_eq!(world.sent(is_child_write).len(), 1);
    assert_eq!(managers(&world.get::<ConfigMap>("g-a").await), ["coppice"]);
}

#[derive(kube::CustomResource, Clone, Debug, serde::Deserialize, serde::Serialize)]
#[kube(group = "test.coppice.dev", version = "v1", kind = "Plot", root = "Release", namespaced, schema = "disabled")]
struct ReleaseSpec {
    replicas: Option<u32>,
    values: Value,
}

#[scenario(memory, real)]
async fn a_null_is_applied_and_a_none_is_not(world: World) {
    let pass: Pass = |tree, cx| {
        Box::pin(async {
            let values = json!({"probe": null, "nested": [{"limit": null}]});
            cx.apply(&Release::new(&tree.child.1, ReleaseSpec { replicas: None, values: values.clone() })).await?;
            let kind = cx.discover(&GroupVersionKind::gvk("test.coppice.dev", "v1", "Plot")).await?.unwrap();
            let dynamic: DynamicObject = typed(json!({"metadata": {"name": "dynamic"}, "spec": {"values": values}}));
            Ok(cx.apply_dynamic(&kind, &dynamic, &ApplyOptions::default()).await.map(drop)?)
        })
    };
    let running = world.start_passing(pass).await;
    world.ready().await;
    world.run_passes(&running, "a").await;
    for name in ["g-a", "dynamic"] {
        assert_eq!(
            world.get::<Plot>(name).await["spec"],
            json!({"values": {"probe": null, "nested": [{"limit": null}]}})
        );
    }
    assert_eq!(world.sent(is_child_write).len(), 2);
}

async fn settles_beside_the_mirror(world: &World, pass: Pass) {
    let _mirror = mirror(world).await;
    let mut running = world.start_passing(pass).await;
    world.ready().await;
    world.run_passes(&running, "a").await;
    world.run_passes(&running, "a").await;
    running.stop().await;
    let stored = world.get::<ConfigMap>("g-a").await;
    assert_eq!(stored["data"]["image"], "mirror/app");
    assert!(stored["metadata"]["annotations"]["coppice.dev/admitted"].is_string());
    world.proxy.clear();
    restart(world, pass, Config::default()).await;
    assert_eq!(world.sent(is_child_write).len(), 0);
}

#[scenario(memory, real)]
async fn a_webhook_that_adds_a_path_each_time_adds_it_once_to_what_is_ensured(world: World) {
    let pass: Pass = |tree, cx| {
        Box::pin(async {
            Ok(cx.ensure(tree.child.clone(), |it: &mut ConfigMap| it.data = map(tree).data).await.map(drop)?)
        })
    };
    settles_beside_the_mirror(&world, pass).await;
}

#[scenario(memory, real)]
async fn a_webhook_that_adds_a_path_each_time_adds_it_once_to_what_is_applied(world: World) {
    // The server keeps its own record of the fields, so it takes a change to an atomic value to call for a note.
    let unblock = |map: &mut Value| map["metadata"]["ownerReferences"][0]["blockOwnerDeletion"] = false.into();
    let _unblock = world.webhook("configmaps", unblock).await;
    settles_beside_the_mirror(&world, CHILD).await;
}
