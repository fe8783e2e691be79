//! Trees that work in other clusters.

use std::sync::Arc;

use coppice_actors::{Access, Action, Key, Runtime, Stop, Watch};
use coppice_sandbox::{Fault, Verb, scenario};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::api::Patch;
use serde_json::{Map, Value, json};
use tokio::time::sleep;

use crate::{
    fleet::{Fleet, kubeconfig},
    gardener::grow,
    kinds::Grove,
    world::{GROVE, Running, World, seconds},
};

fn both() -> Value {
    json!({"a": {"value": 1}, "b": {"value": 2}})
}

async fn tree_says(world: &World, tree: &str, text: &str) {
    let said =
        async || world.status().await["trees"][tree]["message"].as_str().map(|it| it.replace(&world.namespace, "ns"));
    world.until(text, async || said().await.is_some_and(|message| message.contains(text))).await;
}

#[scenario(memory, real)]
async fn a_child_there_has_a_mark_and_no_owner_and_its_drift_is_undone(world: World) {
    let fleet = Fleet::new(&world).await;
    let running = fleet.settled(both()).await;
    assert_eq!(fleet.contents().await, "a/g-a=1 b/g-b=2");
    let (child, grove) = (json!(fleet.maps("a").get("g-a").await.unwrap()), world.get::<Grove>(GROVE).await);
    let mark = format!("test.coppice.dev/Grove/{}:g/{}/a", world.namespace, grove["metadata"]["uid"].as_str().unwrap());
    assert_eq!(child["metadata"]["annotations"]["coppice.dev/root"], mark);
    assert_eq!(child["metadata"]["ownerReferences"], Value::Null);

    fleet.maps("a").patch("g-a", &Default::default(), &Patch::Merge(json!({"data": {"value": "9"}}))).await.unwrap();
    fleet.maps("b").delete("g-b", &Default::default()).await.unwrap();
    fleet.holds("a/g-a=1 b/g-b=2").await;
    let follows = running.handle.explain((&world.namespace, GROVE), "a").unwrap().follows;
    assert!(follows.contains(&format!("ConfigMap {0}/g-a in cluster {0}/a", world.namespace)), "{follows:?}");
}

#[scenario(memory)]
async fn a_settled_fleet_costs_no_write_and_a_restart_none_either(world: World) {
    let fleet = Fleet::new(&world).await;
    drop(fleet.settled(both()).await);
    world.proxy.clear();
    fleet.proxy("a").clear();
    let running = fleet.start();
    sleep(seconds(3600)).await;
    assert_eq!(world.proxy.writes().len() + fleet.proxy("a").writes().len(), 0);
    assert_eq!(running.handle.explain((&world.namespace, GROVE), "a").unwrap().passes.len(), 1);
}

#[scenario(memory)]
async fn a_cluster_that_is_away_or_refuses_is_named_and_delays_no_other(world: World) {
    let fleet = Fleet::new(&world).await;
    // More trees than the runtime has places for requests.
    let crowd =
        |value| Value::from(Map::from_iter((0..200).map(|number| (format!("a-{number}"), json!({"value": value})))));
    let mut trees = crowd(0);
    trees["b"] = json!({"value": 0});
    let running = fleet.settled(trees).await;
    for (round, fault) in (1..).zip([Fault::Hold, Fault::Disconnect, Fault::Status(401), Fault::Throttle(100)]) {
        let away = fleet.proxy("a").inject(|_| true, fault);
        world.edit(crowd(round)).await;
        sleep(seconds(1)).await;
        world.edit(json!({"b": {"value": round}})).await;
        let has_edit = async || fleet.maps("b").get("g-b").await.unwrap().data.unwrap()["value"] == round.to_string();
        assert!(world.until("b has the edit", has_edit).await < seconds(1) / 10, "{fault:?}");
        tree_says(&world, "a-0", "in cluster ns/a").await;
        assert!(running.health.is_ready());
        drop(away);
        sleep(seconds(200)).await;
        world.ready().await;
    }
}

#[scenario(memory)]
async fn a_tree_that_was_done_says_when_its_cluster_goes_and_comes_back(world: World) {
    let fleet = Fleet::new(&world).await;
    let running = fleet.settled(both()).await;
    let away = fleet.proxy("a").inject(|_| true, Fault::Disconnect);
    fleet.proxy("a").cut_watches(|_| true);
    tree_says(&world, "a", "cannot read ConfigMap in cluster ns/a").await;
    assert_eq!(world.status().await["trees"]["b"]["reason"], "Done");
    assert_eq!([r#"clusters{state="down"}"#, r#"clusters{state="up"}"#].map(|it| running.metric(it)), [Some(1); 2]);
    assert!(running.health.is_ready() && !running.metrics().contains("in cluster"));
    drop(away);
    world.ready().await;
}

#[scenario(memory)]
async fn a_cluster_that_was_never_reached_is_named_at_once(world: World) {
    let fleet = Fleet::new(&world).await;
    let _away = fleet.proxy("a").inject(|_| true, Fault::Disconnect);
    world.plant(both()).await;
    let (began, _running) = (tokio::time::Instant::now(), fleet.start());
    tree_says(&world, "a", "in cluster ns/a").await;
    assert!(began.elapsed() < seconds(2));
    world.edit(json!({"a": null})).await;
    world.ready().await;
}

#[scenario(memory)]
async fn trees_share_a_connection_from_its_first_use_to_its_last(world: World) {
    let fleet = Fleet::new(&world).await;
    let running = fleet.settled(json!({"a": {}, "a-2": {}})).await;
    assert_eq!(fleet.proxy("a").requests().iter().filter(|it| it.verb == Verb::Watch).count(), 1);
    assert!(fleet.proxy("b").requests().is_empty());
    world.edit(json!({"a": null})).await;
    sleep(seconds(60)).await;
    assert_eq!((running.health.clusters().len(), &*fleet.contents().await), (1, "a/g-a-2=0"));
    world.edit(json!({"a-2": null})).await;
    sleep(seconds(21)).await;
    assert_eq!(running.health.clusters().len(), 0);
    fleet.proxy("a").clear();
    sleep(seconds(3600)).await;
    assert!(fleet.proxy("a").requests().is_empty());
}

#[scenario(memory, real)]
async fn a_rotated_secret_takes_effect_and_another_edit_of_it_keeps_the_connection(world: World) {
    let fleet = Fleet::new(&world).await;
    let running = fleet.settled(json!({"a": {"value": 1}})).await;
    world.patch::<Secret>("a-kubeconfig", json!({"metadata": {"labels": {"tier": "edge"}}})).await;
    let passes = || running.handle.explain((&world.namespace, GROVE), "a").unwrap().passes.len();
    world.until("the tree has seen it", async || passes() > 1).await;
    world.patch::<Secret>("a-kubeconfig", kubeconfig("b", json!({}))).await;
    fleet.holds("a/g-a=1 b/g-a=1").await;
    assert_eq!(*fleet.connected.lock(), ["a", "b"]);
}

#[scenario(memory, real)]
async fn an_unusable_kubeconfig_is_named_and_never_used(world: World) {
    let fleet = Fleet::new(&world).await;
    world.delete::<Secret>("a-kubeconfig").await;
    world.plant(json!({"a": {"value": 1}})).await;
    let _running = fleet.start();
    tree_says(&world, "a", "cluster ns/a: Secret ns/a-kubeconfig does not exist").await;
    world.create::<Secret>("a-kubeconfig", json!({})).await;
    tree_says(&world, "a", "cluster ns/a: Secret ns/a-kubeconfig: data.value: it is not set").await;
    for (field, value) in [("tokenFile", json!("token")), ("exec", json!({"command": "plugin"}))] {
        world.patch::<Secret>("a-kubeconfig", kubeconfig("a", json!({field: value}))).await;
        tree_says(&world, "a", &format!("data.value: users[0].user.{field} is refused")).await;
    }
    world.tree_reaches("a", "InvalidKubeconfig").await;
    assert!(fleet.connected.lock().is_empty());
    world.patch::<Secret>("a-kubeconfig", kubeconfig("a", json!({"token": "hunter2"}))).await;
    fleet.holds("a/g-a=1").await;
}

#[test]
fn by_default_a_root_reaches_only_the_clusters_of_its_namespace() {
    let problem = |cluster: Key, root: Key| {
        Access::cluster_api(&cluster, &root).err().map(|it| it.to_step().message().to_owned())
    };
    assert_eq!(problem(("shop", "a").into(), ("shop", "g").into()), None);
    assert_eq!(problem(("shop", "a").into(), "g".into()), None);
    assert!(problem(("bank", "a").into(), ("shop", "g").into()).unwrap().contains("shop/g may use only"));
    assert!(problem("a".into(), "g".into()).unwrap().contains("needs the namespace"));
}

#[scenario(memory)]
async fn a_client_of_the_embedders_serves_with_its_own_narrow_watches(world: World) {
    let mut fleet = Fleet::new(&world).await;
    let (client, watch) = (fleet.proxy("b").client(), Watch::all::<ConfigMap>().within(&world.namespace));
    fleet.forester.access = Some(Arc::new(move || Access::client(client.clone(), "1").watches([watch.clone()])));
    let _confined = fleet.proxy("b").inject(|it| it.namespace.is_none(), Fault::Status(403));
    world.plant(json!({"a": {"value": 1}})).await;
    let _running = Running::start(Runtime::new(world.proxy.client()), fleet.forester.clone());
    fleet.holds("b/g-a=1").await;
    world.delete::<Grove>(GROVE).await;
    world.gone::<Grove>(GROVE).await;
    assert_eq!(fleet.contents().await, "");
}

#[scenario(memory)]
async fn what_is_anothers_is_neither_written_nor_pruned_nor_deleted(world: World) {
    let mut fleet = Fleet::new(&world).await;
    fleet.forester.pass = |tree, there| {
        Box::pin(async move {
            let name = tree.spec.needs.as_ref().unwrap_or(&tree.child.1);
            there.ensure((&tree.child.0, name), |_: &mut ConfigMap| ()).await?;
            Ok(there.prune::<ConfigMap>(None, [name.clone()]).await.map(drop)?)
        })
    };
    let of_namesake =
        json!({"coppice.dev/controller": "runtime::Forester", "coppice.dev/root": "test.coppice.dev/Grove/else:g/1/a"});
    for (name, annotations) in [("plain", json!({})), ("theirs", of_namesake)] {
        let metadata = json!({"name": name, "namespace": world.namespace, "annotations": annotations});
        fleet.clusters["a"]
            .0
            .apply(&json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}))
            .await
            .unwrap();
    }
    let _running = fleet.settled(json!({"a": {}, "a-2": {}})).await;
    for (name, refusal) in [
        ("plain", "it exists already"),
        ("theirs", "keeps it for Grove else:g"),
        ("g-a-2", r#"it belongs to the tree "a-2""#),
    ] {
        world.edit(json!({"a": {"needs": name}})).await;
        tree_says(&world, "a", refusal).await;
    }
    world.edit(json!({"a": {"needs": "renamed"}})).await;
    fleet.holds("a/g-a-2= a/plain= a/renamed= a/theirs=").await;
    world.delete::<Grove>(GROVE).await;
    world.gone::<Grove>(GROVE).await;
    assert_eq!(fleet.contents().await, "a/plain= a/theirs=");
}

#[scenario(memory)]
async fn a_superseded_pass_writes_nothing_there(world: World) {
    let mut fleet = Fleet::new(&world).await;
    fleet.forester.pass = |tree, there| {
        Box::pin(async move {
            sleep(seconds(10)).await;
            grow(tree, there).await
        })
    };
    world.plant(json!({"a": {"value": 1}})).await;
    let _running = fleet.start();
    sleep(seconds(5)).await;
    world.edit(json!({"a": {"value": 2}})).await;
    fleet.holds("a/g-a=2").await;
    assert_eq!(fleet.proxy("a").writes().len(), 1);
}

#[scenario(memory)]
async fn a_restored_cluster_is_written_again_and_the_others_are_not_disturbed(world: World) {
    let fleet = Fleet::new(&world).await;
    let running = fleet.settled(both()).await;
    let snapshot = fleet.clusters["a"].0.snapshot().await.unwrap();
    world.edit(json!({"a": {"value": 3}})).await;
    fleet.holds("a/g-a=3 b/g-b=2").await;
    fleet.clusters["a"].0.restore(&snapshot).await.unwrap();
    fleet.holds("a/g-a=3 b/g-b=2").await;
    assert_eq!(running.handle.explain((&world.namespace, GROVE), "b").unwrap().passes.len(), 1);
    assert_eq!(running.metric("restores_total"), Some(0));
}

#[scenario(memory)]
async fn a_preview_names_the_cluster_and_writes_nowhere(world: World) {
    let fleet = Fleet::new(&world).await;
    let grove = serde_json::from_value(world.plant(both()).await).unwrap();
    let preview = fleet.runtime().preview(&fleet.forester, &grove).await.unwrap();
    let writes: Vec<_> =
        preview.writes.iter().map(|it| (it.object.to_string(), matches!(it.action, Action::Create(_)))).collect();
    assert_eq!(writes, ["a", "b"].map(|it| (format!("ConfigMap scenario/g-{it} in cluster scenario/{it}"), true)));
    assert_eq!((world.proxy.writes().len(), &*fleet.contents().await), (0, ""));
}

#[scenario(memory)]
async fn a_tree_prunes_nothing_that_outlives_another(world: World) {
    let mut fleet = Fleet::new(&world).await;
    fleet.forester.pass = |tree, there| {
        there.outlive_root::<ConfigMap>();
        Box::pin(async {
            grow(tree, there).await?;
            Ok(there.prune::<ConfigMap>(None, [tree.child.1.clone()]).await.map(drop)?)
        })
    };
    let _running = fleet.settled(json!({"a": {}, "a-2": {}})).await;
    world.edit(json!({"a": null})).await;
    sleep(seconds(600)).await;
    assert_eq!((&*fleet.contents().await, fleet.proxy("a").writes().len()), ("a/g-a=0 a/g-a-2=0", 2));
}

#[scenario(memory)]
async fn a_wait_after_a_live_read_there_looks_again(world: World) {
    let mut fleet = Fleet::new(&world).await;
    fleet.forester.pass = |tree, there| {
        Box::pin(async { there.get_live::<ConfigMap>(tree.child.clone()).await?.map(drop).ok_or(Stop::wait("absent")) })
    };
    world.plant(json!({"a": {}})).await;
    let _running = fleet.start();
    world.tells("absent").await;
    let map = serde_json::from_value(json!({"metadata": {"name": "g-a"}})).unwrap();
    fleet.maps("a").create(&Default::default(), &map).await.unwrap();
    world.ready().await;
}

#[scenario(memory)]
async fn a_cluster_that_goes_away_in_the_queue_holds_up_no_turn(world: World) {
    let mut fleet = Fleet::new(&world).await;
    fleet.forester.pass = |tree, there| {
        Box::pin(async {
            if there.get::<ConfigMap>(tree.child.clone()).await?.is_none() {
                there.turn().await?;
            }
            grow(tree, there).await
        })
    };
    world.create::<Grove>(GROVE, json!({"spec": {"trees": both(), "budget": 0}})).await;
    let _running = fleet.start();
    world.tree_reaches("a", "WaitingForTurn").await;
    let away = fleet.proxy("a").inject(|_| true, Fault::Disconnect);
    fleet.proxy("a").cut_watches(|_| true);
    tree_says(&world, "a", "in cluster ns/a").await;
    world.patch::<Grove>(GROVE, json!({"spec": {"budget": 1}})).await;
    fleet.holds("b/g-b=2").await;
    drop(away);
    fleet.holds("a/g-a=1 b/g-b=2").await;
}

#[scenario(memory)]
async fn a_kubeconfigs_token_is_masked_and_its_other_words_are_not(world: World) {
    let mut fleet = Fleet::new(&world).await;
    fleet.forester.pass = |_, there| {
        Box::pin(async {
            there.ask_for_last_pass(r#"{"cluster": "a.invalid"}"#).await?;
            Err(Stop::fail(r#"the "cluster" refuses Bearer hunter2"#))
        })
    };
    world.patch::<Secret>("a-kubeconfig", kubeconfig("a", json!({"token": "hunter2"}))).await;
    world.plant(json!({"a": {}})).await;
    let _running = fleet.start();
    world.tells(r#"the "cluster" refuses Bearer <secret>"#).await;
}
