//! What belongs to others is neither written nor deleted, and what is unknown is not overwritten.

use coppice_actors::{Config, Context, Controller, Plan, Reader, Stop, Summary, Watch};
use coppice_sandbox::{Fault, Verb, scenario};
use k8s_openapi::api::core::v1::{ConfigMap, Pod, Secret};
use kube::{Resource, ResourceExt, api::ObjectMeta};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::{
    gardener::{Gardener, Pass},
    kinds::{Grove, Plot},
    world::*,
};

const PASSWORD: &str = "c2VjcmV0";

/// A second controller of groves, which keeps the ConfigMap `note` and prunes any other.
struct Scribe(Vec<Watch>);

impl Controller for Scribe {
    type Root = Grove;
    type Tree = ();
    type State = ();
    type Status = ();

    async fn plan(&self, _: &Grove, _: &Reader) -> Result<Plan<()>, Stop> {
        Ok(Plan::single(()))
    }

    async fn reconcile(&self, (): &(), (): &mut (), cx: &Context) -> Result<(), Stop> {
        cx.ensure::<ConfigMap>((cx.root().namespace().unwrap(), "note"), |_| ()).await?;
        Ok(())
    }

    async fn prune(&self, _: &[std::sync::Arc<()>], cx: &Context) -> Result<(), Stop> {
        Ok(cx.prune::<ConfigMap>(None, ["note".to_owned()]).await.map(drop)?)
    }

    fn status(&self, _: &Summary<'_, Self>) {}

    fn watches(&self) -> Vec<Watch> {
        self.0.clone()
    }
}

fn secrets_without_data(world: &World) -> Watch {
    Watch::all::<Secret>().within(&world.namespace).trim(|secret| drop(secret.as_object_mut().unwrap().remove("data")))
}

const KEEP_PASSWORD: Pass = |tree, cx| {
    Box::pin(async {
        cx.adopt(|_, _| true);
        let keep = |secret: &mut Secret| {
            secret.data.get_or_insert_default().entry("password".into()).or_default();
            secret.labels_mut().insert("value".into(), tree.spec.value.to_string());
        };
        Ok(cx.ensure(tree.child.clone(), keep).await.map(drop)?)
    })
};

async fn assert_password_survives(world: &World) {
    world.create::<Secret>("g-a", json!({"data": {"password": PASSWORD}})).await;
    world.plant(json!({"a": {}})).await;
    for value in [1, 2] {
        world.edit(json!({"a": {"value": value}})).await;
        world.ready().await;
        let secret = world.get::<Secret>("g-a").await;
        assert_eq!(secret["metadata"]["labels"]["value"], value.to_string());
        assert_eq!(secret["data"]["password"], PASSWORD);
    }
}

#[scenario(memory, real)]
async fn what_one_controller_trims_another_still_reads_and_keeps(world: World) {
    let scribe = Scribe([world.gardener().watches, vec![secrets_without_data(&world)]].concat());
    let pass: Pass = |tree, cx| {
        Box::pin(async {
            let secret: Secret = cx.require(tree.child.clone()).await?;
            secret.data.ok_or(Stop::fail("it has no data"))?;
            KEEP_PASSWORD(tree, cx).await
        })
    };
    let _running = world.start_beside(scribe, Gardener { pass, ..world.gardener() });
    assert_password_survives(&world).await;
    assert!(world.sent(asks(Verb::List, "secrets")).iter().all(|list| list.namespace.is_some()));
}

#[scenario(memory, real)]
async fn a_write_to_a_trimmed_object_starts_from_the_whole(world: World) {
    let watches = [world.gardener().watches, vec![secrets_without_data(&world)]].concat();
    let _running = world.start_with(Gardener { pass: KEEP_PASSWORD, watches, ..world.gardener() }, Config::default());
    assert_password_survives(&world).await;
}

#[scenario(memory, real)]
async fn a_trim_that_drops_the_version_is_no_restore(world: World) {
    let bare = Watch::all::<Secret>().within(&world.namespace).trim(|secret| *secret = json!({}));
    let watches = [world.gardener().watches, vec![bare]].concat();
    let running = world.start_with(Gardener { pass: KEEP_PASSWORD, watches, ..world.gardener() }, Config::default());
    assert_password_survives(&world).await;
    assert_eq!(running.metric("restores_total"), Some(0));
}

#[scenario(memory, real)]
async fn a_pod_of_another_owner_can_be_restarted(world: World) {
    let spec = json!({"containers": [{"name": "c", "image": "example.test/c"}]});
    world.create::<Pod>("g-a", json!({"metadata": of_a_rival(&world).await["metadata"], "spec": spec})).await;
    let pass: Pass = |tree, cx| Box::pin(async { Ok(cx.delete::<Pod>(tree.child.clone()).await.map(drop)?) });
    let _running = world.start_passing(pass).await;
    world.gone::<Pod>("g-a").await;
}

/// The metadata of an object with one owner. The in-memory API collects one whose owner's uid it does not know.
fn owned_by(owner: &Value, api_version: &str, kind: &str, name: &str, controller: bool) -> Value {
    let uid = &owner["metadata"]["uid"];
    let reference =
        json!({"apiVersion": api_version, "kind": kind, "name": name, "uid": uid, "controller": controller});
    json!({"metadata": {"ownerReferences": [reference]}, "data": {"value": "9"}})
}

async fn of_a_rival(world: &World) -> Value {
    let rival = world.create::<Plot>("rival", json!({"spec": {}})).await;
    owned_by(&rival, "test.coppice.dev/v1", "Plot", "rival", true)
}

#[scenario(memory, real)]
async fn only_what_the_root_controls_is_pruned(world: World) {
    let _running = world.settled(json!({"a": {}})).await;
    let grove = world.get::<Grove>(GROVE).await;
    for (name, group, controller) in [("plain", "test", false), ("namesake", "other", true), ("stray", "test", true)] {
        let object = owned_by(&grove, &format!("{group}.coppice.dev/v2"), "Grove", GROVE, controller);
        world.create_unmarked(name, object).await;
    }
    world.gone::<ConfigMap>("stray").await;
    assert_eq!(
        world.sent(is_child_write).iter().map(|write| write.name.clone().unwrap()).collect::<Vec<_>>(),
        ["stray"]
    );
}

#[scenario(memory, real)]
async fn a_namesake_of_another_group_keeps_its_child(world: World) {
    let namesake = world.create::<Plot>("namesake", json!({"spec": {}})).await;
    world.create::<ConfigMap>("g-a", owned_by(&namesake, "other.example/v1", "Grove", GROVE, true)).await;
    world.plant(json!({"a": {}})).await;
    let _running = world.start();
    world.reaches("GrowFailed").await;
    assert_eq!(world.message().await, "ConfigMap ns/g-a: it is controlled by Grove g of other.example/v1");
    assert_eq!(world.sent(is_child_write).len(), 0);
}

#[scenario(memory, real)]
async fn a_change_that_replaces_the_metadata_takes_nothing_over(world: World) {
    world.create::<ConfigMap>("g-a", of_a_rival(&world).await).await;
    let pass: Pass = |tree, cx| {
        Box::pin(async {
            let (namespace, name) = tree.child.clone();
            let metadata = ObjectMeta { name: Some(name), namespace: Some(namespace), ..ObjectMeta::default() };
            let replace = |map: &mut ConfigMap| *map = ConfigMap { metadata: metadata.clone(), ..ConfigMap::default() };
            cx.ensure_unowned(tree.child.clone(), replace).await.unwrap_err();
            Ok(cx.ensure(tree.child.clone(), replace).await.map(drop)?)
        })
    };
    let _running = world.start_passing(pass).await;
    world.reaches("ReconcileFailed").await;
    assert_eq!(world.sent(is_child_write).len(), 0);
}

#[scenario(memory, real)]
async fn an_object_that_another_controls_is_not_deleted_by_name(world: World) {
    world.create::<ConfigMap>("g-a", of_a_rival(&world).await).await;
    let pass: Pass = |tree, cx| Box::pin(async { Ok(cx.delete::<ConfigMap>(tree.child.clone()).await.map(drop)?) });
    let _running = world.start_passing(pass).await;
    world.reaches("ReconcileFailed").await;
    assert_eq!(world.message().await, "ConfigMap ns/g-a: it is controlled by Plot rival");
    world.patch::<ConfigMap>("g-a", json!({"metadata": {"ownerReferences": null}})).await;
    world.gone::<ConfigMap>("g-a").await;
}

#[scenario(memory, real)]
async fn what_a_pass_gave_to_another_owner_stays_its_own(world: World) {
    let pass: Pass = |tree, cx| {
        Box::pin(async {
            let owner = cx.require::<Plot>((&tree.child.0, "host")).await?.controller_owner_ref(&());
            let give = |map: &mut ConfigMap| {
                map.metadata.owner_references = Some(owner.iter().cloned().collect());
                map.data = Some([("value".into(), tree.spec.value.to_string())].into());
            };
            match tree.spec.value {
                0 => cx.delete::<ConfigMap>(tree.child.clone()).await.map(drop)?,
                _ => cx.ensure_unowned(tree.child.clone(), give).await.map(drop)?,
            }
            Ok(())
        })
    };
    world.create::<Plot>("host", json!({"spec": {}})).await;
    let _running = world.start_passing(pass).await;
    // The first release left no mark, and the managed fields stand in for it.
    for patch in [json!({}), json!({"metadata": {"annotations": null}})] {
        world.edit(json!({"a": {"value": 1}})).await;
        world.grown("a", 1).await;
        world.patch::<ConfigMap>("g-a", patch).await;
        world.edit(json!({"a": {"value": 2}})).await;
        world.grown("a", 2).await;
        world.edit(json!({"a": {"value": 0}})).await;
        world.gone::<ConfigMap>("g-a").await;
    }
}

#[scenario(memory, real)]
async fn a_child_taken_over_behind_a_stale_cache_is_not_pruned(world: World) {
    let _running = world.settled(json!({"a": {}})).await;
    let _lag = world.proxy.inject(asks(Verb::Watch, "configmaps"), Fault::HoldEvents);
    world.patch::<ConfigMap>("g-a", of_a_rival(&world).await).await;
    world.edit(json!({"a": null})).await;
    world.ready().await;
    assert_eq!(world.value("a").await, Some(9));
}

#[scenario(memory, real)]
async fn children_of_a_restored_root_are_adopted_and_pruned(world: World) {
    let earlier = world.create::<Plot>("earlier", json!({"spec": {}})).await;
    for name in ["g-a", "g-b"] {
        world.create_unmarked(name, owned_by(&earlier, "test.coppice.dev/v1", "Grove", GROVE, true)).await;
    }
    let _running = world.settled(json!({"a": {}})).await;
    let owners = world.get::<ConfigMap>("g-a").await["metadata"]["ownerReferences"].take();
    assert_eq!((&owners[0]["uid"], &owners[1]), (&world.get::<Grove>(GROVE).await["metadata"]["uid"], &Value::Null));
    assert_eq!((world.value("a").await, world.value("b").await), (Some(0), None));
}

#[scenario(memory)]
async fn two_controllers_of_one_root_prune_only_their_own(world: World) {
    let grove = world.plant(json!({"a": {}, "b": {}})).await;
    // As the first release wrote it: without a mark.
    let uid = world.create_unmarked("g-a", owned_by(&grove, "test.coppice.dev/v1", "Grove", GROVE, true)).await;
    let mut together = world.start_beside(Scribe(world.gardener().watches), world.gardener());
    sleep(seconds(60)).await;
    together.stop().await;
    assert_eq!(world.sent(is_child_write).len(), 3);

    let mut apart = coppice_actors::Runtime::new(world.proxy.client());
    apart.add(Scribe(Vec::new()));
    let (_scribe, _gardener) = (tokio::spawn(apart.run(std::future::pending())), world.start());
    world.edit(json!({"b": null})).await;
    sleep(seconds(60)).await;
    assert_eq!(
        world.sent(is_child_write)[3..].iter().map(ToString::to_string).collect::<Vec<_>>(),
        ["delete configmaps scenario/g-b -> 200"]
    );
    assert_eq!(world.get::<ConfigMap>("g-a").await["metadata"]["uid"], uid["metadata"]["uid"]);
}

#[scenario(memory)]
async fn an_unmarked_child_is_marked_only_with_another_change(world: World) {
    let running = world.settled(json!({"a": {}})).await;
    world.patch::<ConfigMap>("g-a", json!({"metadata": {"annotations": null}})).await;
    world.run_passes(&running, "a").await;
    assert_eq!(world.proxy.writes().len(), 0);
    world.edit(json!({"a": {"value": 1}})).await;
    world.ready().await;
    let annotations = world.get::<ConfigMap>("g-a").await["metadata"]["annotations"].take();
    let root =
        format!("test.coppice.dev/Grove/g/{}", world.get::<Grove>(GROVE).await["metadata"]["uid"].as_str().unwrap());
    assert_eq!(annotations, json!({"coppice.dev/controller": "runtime::Gardener", "coppice.dev/root": root}));
}
