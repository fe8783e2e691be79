//! What becomes of a removed tree's children in other clusters, and of what it has made outside.

use coppice_sandbox::{Fault, Request, Verb, scenario};
use k8s_openapi::{
    api::core::v1::{ConfigMap, Secret},
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::{Api, api::DeleteParams};
use serde_json::{Map, Value, json};
use tokio::time::sleep;

use crate::{
    fleet::Fleet,
    gardener::grow,
    kinds::{self, Grove, Plot},
    world::{GROVE, World, seconds, writes_to},
};

fn both() -> Value {
    json!({"a": {"value": 1}, "b": {"value": 2}})
}

/// The runtime's annotation on the grove.
async fn record(world: &World) -> Option<(String, Value)> {
    let grove = world.get::<Grove>(GROVE).await;
    let found =
        grove["metadata"]["annotations"].as_object()?.clone().into_iter().find(|(key, _)| key.starts_with("trees."))?;
    assert!(grove["metadata"]["finalizers"].as_array()?.contains(&found.0.clone().into()));
    Some(found)
}

async fn says(world: &World, text: &str) {
    let said =
        async || Some(world.status().await["conditions"][0]["message"].as_str()?.replace(&world.namespace, "ns"));
    world.until(text, async || said().await.is_some_and(|message| message.contains(text))).await;
}

async fn with_notes(world: &World) -> Fleet<'_> {
    let mut fleet = Fleet::new(world).await;
    fleet.forester.pass =
        |tree, cx| Box::pin(async { Ok(cx.ask_for_last_pass(&format!("order-{}", tree.spec.value)).await?) });
    fleet
}

#[scenario(memory, real)]
async fn a_trees_children_go_with_it_and_the_rest_with_the_root(world: World) {
    let mut fleet = Fleet::new(&world).await;
    fleet.forester.finalizes = true;
    let _running = fleet.settled(both()).await;
    world.edit(json!({"a": null})).await;
    world.ready().await;
    assert_eq!(fleet.contents().await, "b/g-b=2");
    world.delete::<Grove>(GROVE).await;
    world.gone::<Grove>(GROVE).await;
    assert_eq!((&*fleet.contents().await, fleet.endings()), ("", ["a", "b", "clean up"].map(String::from).into()));
}

#[scenario(memory, real)]
async fn a_tree_that_is_removed_while_nothing_runs_gets_its_latest_note(world: World) {
    let fleet = with_notes(&world).await;
    let running = fleet.settled(both()).await;
    world.edit(json!({"a": {"value": 7}})).await;
    world.ready().await;
    drop(running);
    world.edit(json!({"a": null, "b": null})).await;
    world.create::<ConfigMap>("busy", json!({})).await;
    let running = fleet.start();
    world.tells("the last pass of a: the service is busy").await;
    drop(running);
    world.delete::<ConfigMap>("busy").await;
    let _running = fleet.start();
    world.ready().await;
    assert!(["a order-7", "b order-2"].iter().all(|ending| fleet.endings().contains(&ending.to_string())));
    assert_eq!(
        (record(&world).await, &world.get::<Grove>(GROVE).await["metadata"]["finalizers"]),
        (None, &Value::Null)
    );
}

#[scenario(memory)]
async fn a_root_that_is_deleted_while_nothing_runs_is_cleaned_up_after(world: World) {
    let fleet = Fleet::new(&world).await;
    drop(fleet.settled(both()).await);
    world.delete::<Grove>(GROVE).await;
    let _running = fleet.start();
    assert!(fleet.holds("").await < seconds(1));
    world.gone::<Grove>(GROVE).await;
}

#[scenario(memory)]
async fn a_cluster_that_is_away_is_not_empty_until_it_is_abandoned(world: World) {
    let fleet = Fleet::new(&world).await;
    let _running = fleet.settled(both()).await;
    let mut away = Some(fleet.proxy("a").inject(|_| true, Fault::Hold));
    world.delete::<Grove>(GROVE).await;
    assert!(fleet.holds("a/g-a=1").await < seconds(1));
    for fault in [Fault::Disconnect, Fault::Status(403), Fault::Status(404)] {
        sleep(seconds(600)).await;
        says(&world, "in cluster ns/a").await;
        let next = fleet.proxy("a").inject(|_| true, fault);
        away.replace(next);
    }
    sleep(seconds(600)).await;
    world.delete::<Secret>("a-kubeconfig").await;
    let gone = "cluster ns/a: Secret ns/a-kubeconfig does not exist";
    world.tells(&format!("the last pass of a: {gone}; to give up, set the annotation coppice.dev/abandon=a")).await;
    world.patch::<Grove>(GROVE, json!({"metadata": {"annotations": {"coppice.dev/abandon": "x, a"}}})).await;
    world.gone::<Grove>(GROVE).await;
    assert_eq!(fleet.contents().await, "a/g-a=1");
}

#[scenario(memory)]
async fn a_tree_that_returns_before_its_last_pass_has_ended_keeps_its_children(world: World) {
    let fleet = Fleet::new(&world).await;
    let _running = fleet.settled(both()).await;
    let slow = fleet.proxy("a").inject(|it| it.verb == Verb::List, Fault::Delay(seconds(5)));
    world.edit(json!({"a": null})).await;
    sleep(seconds(1)).await;
    world.edit(both()).await;
    sleep(seconds(60)).await;
    drop(slow);
    assert!(fleet.proxy("a").writes().iter().all(|write| write.verb != Verb::Delete));
    world.edit(json!({"a": null})).await;
    fleet.holds("b/g-b=2").await;
}

#[scenario(memory)]
async fn neither_a_stopped_plan_nor_a_stale_root_deletes_anything(world: World) {
    let fleet = Fleet::new(&world).await;
    let _running = fleet.settled(both()).await;
    world.create::<ConfigMap>("busy", json!({})).await;
    world.edit(json!({"a": null})).await;
    says(&world, "busy").await;
    world.patch::<Grove>(GROVE, json!({"spec": {"needs": "time"}})).await;
    world.tells("it needs time").await;
    world.delete::<ConfigMap>("busy").await;
    sleep(seconds(600)).await;

    world.create::<ConfigMap>("busy", json!({})).await;
    world.patch::<Grove>(GROVE, json!({"spec": {"needs": null}})).await;
    says(&world, "busy").await;
    let _behind = world.proxy.inject(|it| it.resource == "groves", Fault::HoldEvents);
    world.edit(both()).await;
    world.delete::<ConfigMap>("busy").await;
    sleep(seconds(600)).await;
    assert_eq!((&*fleet.contents().await, fleet.endings()), ("a/g-a=1 b/g-b=2", Vec::new()));
}

#[scenario(memory)]
async fn a_create_that_lands_after_the_deletes_is_deleted_too(world: World) {
    let fleet = Fleet::new(&world).await;
    let lost = fleet.proxy("a").inject(Request::is_write, Fault::Disconnect);
    world.plant(json!({"a": {"value": 1}})).await;
    let _running = fleet.start();
    world.until("the create has been sent", async || lost.hits() > 0).await;
    world.delete::<Grove>(GROVE).await;
    says(&world, "in case a write is still on its way").await;
    drop(lost);
    let late: ConfigMap = serde_json::from_value(fleet.proxy("a").writes()[0].body.clone().unwrap()).unwrap();
    fleet.maps("a").create(&Default::default(), &late).await.unwrap();
    world.gone::<Grove>(GROVE).await;
    assert_eq!(fleet.contents().await, "");
}

#[scenario(memory)]
async fn nothing_is_written_there_until_the_root_has_stored_where(world: World) {
    let fleet = Fleet::new(&world).await;
    let refused = world.proxy.inject(writes_to(GROVE), Fault::Status(403));
    world.plant(both()).await;
    let _running = fleet.start();
    says(&world, "cannot patch Grove ns/g").await;
    assert_eq!(fleet.contents().await, "");
    drop(refused);
    fleet.holds("a/g-a=1 b/g-b=2").await;
}

#[scenario(memory)]
async fn many_trees_share_few_writes_of_the_root(world: World) {
    let fleet = Fleet::new(&world).await;
    let _slow = world.proxy.inject(writes_to(GROVE), Fault::Delay(seconds(1) / 100));
    let _running = fleet.settled(Map::from_iter((0..200).map(|it| (format!("a-{it}"), json!({})))).into()).await;
    assert!(world.sent(writes_to(GROVE)).len() <= 3);
    world.proxy.clear();
    world.delete::<Grove>(GROVE).await;
    world.gone::<Grove>(GROVE).await;
    assert!(world.sent(writes_to(GROVE)).len() <= 20, "{}", world.sent(writes_to(GROVE)).len());
    assert_eq!(fleet.contents().await, "");
}

#[scenario(memory, real)]
async fn an_orphaning_delete_and_a_child_that_outlives_the_root_are_left(world: World) {
    let mut fleet = Fleet::new(&world).await;
    fleet.forester.pass = |tree, there| {
        (tree.spec.value == 3).then(|| there.outlive_root::<ConfigMap>());
        Box::pin(grow(tree, there))
    };
    let _running = fleet.settled(both()).await;
    world.edit(json!({"a": {"value": 3}})).await;
    world.ready().await;
    world.edit(json!({"a": null})).await;
    world.ready().await;
    Api::<Grove>::namespaced(world.client.clone(), &world.namespace)
        .delete(GROVE, &DeleteParams::orphan())
        .await
        .unwrap();
    world.until("the runtime has let go", async || record(&world).await.is_none()).await;
    assert_eq!((&*fleet.contents().await, fleet.endings()), ("a/g-a=3 b/g-b=2", vec!["a".into()]));
}

#[scenario(memory, real)]
async fn a_record_that_is_lost_is_put_back_and_one_that_is_damaged_is_named(world: World) {
    let fleet = Fleet::new(&world).await;
    let _running = fleet.settled(both()).await;
    let (name, text) = record(&world).await.unwrap();
    let replace = json!({"metadata": {"annotations": null, "finalizers": null}});
    world.patch::<Grove>(GROVE, replace.clone()).await;
    world.until("it is back", async || record(&world).await == Some((name.clone(), text.clone()))).await;

    world
        .patch::<Grove>(GROVE, json!({"metadata": {"annotations": {&name: "{"}}, "spec": {"trees": {"a": null}}}))
        .await;
    says(&world, &format!("Grove ns/g: annotation {name}: EOF")).await;
    assert_eq!(fleet.contents().await, "a/g-a=1 b/g-b=2");
    world.patch::<Grove>(GROVE, replace).await;
    fleet.holds("b/g-b=2").await;
}

#[scenario(memory)]
async fn a_note_that_is_too_long_or_holds_a_secret_is_refused(world: World) {
    let mut fleet = Fleet::new(&world).await;
    fleet.forester.pass = |tree, cx| {
        Box::pin(async {
            let mut secret = Secret {
                data: Some([("key".into(), k8s_openapi::ByteString("hunter2".into()))].into()),
                ..Secret::default()
            };
            secret.metadata.name = Some("login".into());
            cx.apply(&secret).await?;
            Ok(cx.ask_for_last_pass(&"hunter2".repeat(tree.spec.value as usize)).await?)
        })
    };
    world.plant(json!({"a": {"value": 1}})).await;
    let _running = fleet.start();
    world.tells("Grove ns/g: a note for a last pass must not hold a Secret's value").await;
    world.edit(json!({"a": {"value": 200}})).await;
    world.tells("Grove ns/g: a note for a last pass may have 1024 bytes, and this has 1400").await;
}

#[scenario(memory)]
async fn an_orphaning_delete_while_nothing_runs_is_told_by_a_child_at_home(world: World) {
    let fleet = Fleet::new(&world).await;
    drop(fleet.settled(json!({"a": {"value": 1, "ballast": 1}})).await);
    let groves = Api::<Grove>::namespaced(world.client.clone(), &world.namespace);
    groves.delete(GROVE, &DeleteParams::orphan()).await.unwrap();
    let _running = fleet.start();
    world.gone::<Grove>(GROVE).await;
    assert_eq!(fleet.contents().await, "a/g-a=1");
}

#[scenario(memory)]
async fn a_tree_is_abandoned_once_and_the_shared_one_goes_last(world: World) {
    let fleet = Fleet::new(&world).await;
    let (metadata, spec) =
        (json!({"annotations": {"coppice.dev/abandon": "b"}}), json!({"trees": both(), "shared": {}}));
    world.create::<Grove>(GROVE, json!({"metadata": metadata, "spec": spec})).await;
    let _running = fleet.start();
    for trees in [json!({}), json!({"b": null}), both()] {
        world.edit(trees).await;
        world.ready().await;
        assert_eq!(fleet.contents().await, "a/g-a=1 a/g-a-shared=0 b/g-b=2");
    }
    let away = fleet.proxy("b").inject(|_| true, Fault::Disconnect);
    world.delete::<Grove>(GROVE).await;
    sleep(seconds(600)).await;
    assert_eq!(fleet.contents().await, "a/g-a-shared=0 b/g-b=2");
    drop(away);
    fleet.holds("").await;
}

#[scenario(memory)]
async fn a_child_is_found_under_a_later_version_and_a_kind_that_is_gone_has_none(world: World) {
    let mut fleet = Fleet::new(&world).await;
    fleet.forester.pass =
        |tree, there| Box::pin(async { Ok(there.ensure(tree.child.clone(), |_: &mut Plot| ()).await.map(drop)?) });
    let ([_, mut crd, _], [a, b]) = (kinds::crds(), ["a", "b"].map(|name| &fleet.clusters[name].0));
    for cluster in [a, b] {
        cluster.install_crds([crd.clone()]).await.unwrap();
    }
    drop(fleet.settled(both()).await);
    crd.spec.versions.push(crd.spec.versions[0].clone());
    (crd.spec.versions[0].served, crd.spec.versions[0].storage, crd.spec.versions[1].name) =
        (false, false, "v2".into());
    a.install_crds([crd]).await.unwrap();
    let crds = Api::<CustomResourceDefinition>::all(b.client());
    crds.delete("plots.test.coppice.dev", &Default::default()).await.unwrap();
    world.delete::<Grove>(GROVE).await;
    let _running = fleet.start();
    world.gone::<Grove>(GROVE).await;
    assert_eq!(fleet.proxy("a").writes().pop().unwrap().to_string(), "delete plots scenario/g-a -> 200");
}
