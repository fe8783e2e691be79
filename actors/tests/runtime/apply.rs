//! Server-side apply.

use coppice_actors::{Action, ApplyOptions, Config, Context, Error, Runtime, Stop};
use coppice_sandbox::{Fault, Request, Verb, scenario};
use k8s_openapi::api::{
    apps::v1::StatefulSet,
    core::v1::{ConfigMap, Secret},
};
use kube::ResourceExt;
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::{
    gardener::{Gardener, Pass, Tree},
    kinds::Grove,
    workloads::*,
    world::*,
};

const PLAIN: Pass = |tree, cx| Box::pin(async { Ok(cx.apply(&config_map(tree)).await.map(drop)?) });
const FORCED: Pass = |tree, cx| {
    Box::pin(async { Ok(cx.apply_with(&config_map(tree), &ApplyOptions::default().force()).await.map(drop)?) })
};
const WORKLOADS: Pass = |tree, cx| Box::pin(workloads(tree, cx));

/// With the value 1, the StatefulSet has one more label, container and variable.
async fn workloads(tree: &Tree, cx: &Context) -> Result<(), Stop> {
    let mut set = stateful_set(tree, "1Gi");
    if tree.spec.value == 1 {
        set.labels_mut().insert("tier".into(), "gold".into());
        let pod = set.spec.as_mut().unwrap().template.spec.as_mut().unwrap();
        pod.containers[0].env.as_mut().unwrap().push(typed(json!({"name": "B", "value": "2"})));
        pod.containers.push(typed(json!({"name": "backup", "image": "backup"})));
    }
    cx.apply(&set).await?;
    cx.apply(&service(tree)).await?;
    if tree.spec.value == 1 {
        cx.apply(&job(tree)).await?;
    }
    Ok(())
}

fn restart(world: &World, pass: Pass) -> Running {
    world.start_with(Gardener { pass, ..world.gardener() }, Config::default())
}

fn is_about_child(request: &Request) -> bool {
    request.name.as_deref() == Some("g-a")
}

fn names(list: &Value) -> Vec<&str> {
    list.as_array().unwrap().iter().map(|entry| entry["name"].as_str().unwrap()).collect()
}

#[scenario(memory, real)]
async fn what_is_no_longer_applied_goes_and_what_others_set_stays(world: World) {
    let _running = world.start_passing(WORKLOADS).await;
    world.ready().await;
    let set = world.get::<StatefulSet>("g-a").await;
    assert_eq!(set["metadata"]["ownerReferences"][0]["uid"], world.get::<Grove>(GROVE).await["metadata"]["uid"]);
    let manager = &set["metadata"]["managedFields"][0];
    assert_eq!([&manager["manager"], &manager["operation"]], ["runtime::Gardener", "Apply"]);
    let mut containers = set["spec"]["template"]["spec"]["containers"].clone();
    containers.as_array_mut().unwrap().push(json!({"name": "proxy", "image": "proxy"}));
    let spec = json!({"replicas": 3, "template": {"spec": {"containers": containers}}});
    world.patch::<StatefulSet>("g-a", json!({"metadata": {"labels": {"team": "x"}}, "spec": spec})).await;

    world.edit(json!({"a": {"value": 2}})).await;
    world.ready().await;
    let set = world.get::<StatefulSet>("g-a").await;
    let containers = &set["spec"]["template"]["spec"]["containers"];
    assert_eq!((names(containers), names(&containers[0]["env"])), (vec!["main", "proxy"], vec!["A"]));
    assert_eq!((&set["metadata"]["labels"], &set["spec"]["replicas"]), (&json!({"team": "x"}), &json!(3)));
}

#[scenario(memory, real)]
async fn a_settled_apply_sends_nothing_even_after_a_restart(world: World) {
    let mut running = world.start_passing(WORKLOADS).await;
    world.ready().await;
    world.patch::<StatefulSet>("g-a", json!({"metadata": {"labels": {"team": "x"}}})).await;
    world.patch_status::<StatefulSet>("g-a", json!({"replicas": 1})).await;
    world.run_passes(&running, "a").await;
    running.stop().await;

    world.journal.take();
    let running = restart(&world, WORKLOADS);
    world.until("a pass has begun", async || world.journal.count("g-a") > 0).await;
    world.run_passes(&running, "a").await;
    let sent: Vec<_> = world.sent(is_about_child).iter().map(|it| format!("{} {}", it.verb, it.resource)).collect();
    assert_eq!(sent, ["patch statefulsets", "patch services", "patch jobs"]);
}

#[scenario(memory, real)]
async fn an_edit_by_another_manager_is_a_conflict_that_names_it(world: World) {
    let running = world
        .start_passing(|tree, cx| {
            Box::pin(async {
                let applied = cx.apply(&config_map(tree)).await;
                if let Err(Error::Conflict { conflicts, .. }) = &applied {
                    assert_eq!((&*conflicts[0].field, &*conflicts[0].manager), (".data.value", "admin"));
                }
                Ok(applied.map(drop)?)
            })
        })
        .await;
    world.ready().await;
    let maps = kube::Api::<ConfigMap>::namespaced(world.client.clone(), &world.namespace);
    let admin = kube::api::PatchParams { field_manager: Some("admin".into()), ..Default::default() };
    maps.patch("g-a", &admin, &kube::api::Patch::Merge(json!({"data": {"value": "9"}}))).await.unwrap();
    world.reaches("FieldConflict").await;
    let expected = r#"cannot apply ConfigMap ns/g-a: .data.value belongs to the field manager "admin": no retry"#;
    assert!(world.message().await.starts_with(expected), "{}", world.message().await);
    assert!(running.has_given_up());
    assert_eq!(world.value("a").await, Some(9));

    world.patch::<ConfigMap>("g-a", json!({"data": {"value": null}})).await;
    world.grown("a", 1).await;
    world.ready().await;
}

#[scenario(memory, real)]
async fn a_forced_apply_undoes_an_edit_a_removal_and_a_deletion(world: World) {
    let _running = world.start_passing(FORCED).await;
    world.ready().await;
    for edit in [json!({"value": "9"}), json!(null)] {
        world.patch::<ConfigMap>("g-a", json!({"data": edit})).await;
        world.grown("a", 1).await;
    }
    world.delete::<ConfigMap>("g-a").await;
    world.grown("a", 1).await;
    assert_eq!(world.sent(writes_to("g-a")).len(), 4);
}

#[scenario(memory, real)]
async fn a_secret_follows_its_values_and_its_metadata_tells_nothing_of_them(world: World) {
    let running = world
        .start_passing(|tree, cx| {
            let secret = json!({"metadata": {"name": "g-a"}, "stringData": {"pin": tree.spec.value.to_string()}});
            Box::pin(async { Ok(cx.apply::<Secret>(&typed(secret)).await.map(drop)?) })
        })
        .await;
    world.ready().await;
    let before = world.get::<Secret>("g-a").await;
    world.edit(json!({"a": {"value": 2}})).await;
    world.ready().await;
    world.run_passes(&running, "a").await;
    let after = world.get::<Secret>("g-a").await;
    assert_eq!([&before["data"]["pin"], &after["data"]["pin"]], ["MQ==", "Mg=="]);
    assert_eq!(before["metadata"]["annotations"], after["metadata"]["annotations"]);
    assert_eq!(world.sent(writes_to("g-a")).len(), 2);
}

async fn create_child_of_another(world: &World, name: &str) {
    let owner = world.create::<Secret>("owner", json!({})).await["metadata"]["uid"].take();
    let owner = json!({"apiVersion": "v1", "kind": "Secret", "name": "owner", "uid": owner, "controller": true});
    world.create::<ConfigMap>(name, json!({"metadata": {"ownerReferences": [owner]}, "data": {"value": "7"}})).await;
}

#[scenario(memory, real)]
async fn the_child_of_another_controller_is_refused(world: World) {
    create_child_of_another(&world, "g-a").await;
    let _running = world.start_passing(FORCED).await;
    world.tells("ConfigMap ns/g-a: it is controlled by Secret owner").await;
    assert!(world.sent(writes_to("g-a")).is_empty());
}

#[scenario(memory, real)]
async fn the_child_of_another_controller_is_refused_before_the_cache_has_it(world: World) {
    let _running = world.start_passing(FORCED).await;
    world.ready().await;
    let _late = world.proxy.inject(asks(Verb::Watch, "configmaps"), Fault::HoldEvents);
    create_child_of_another(&world, "g-b").await;
    world.edit(json!({"b": {"value": 1}})).await;
    world.tells("ConfigMap ns/g-b: it is controlled by Secret owner").await;
    assert_eq!(world.value("b").await, Some(7));
}

#[scenario(memory, real)]
async fn a_child_that_ensure_made_is_no_conflict(world: World) {
    world.settled(json!({"a": {"value": 1}})).await.stop().await;
    world.edit(json!({"a": {"value": 2}})).await;
    let _running = restart(&world, PLAIN);
    world.ready().await;
    assert_eq!(world.value("a").await, Some(2));
}

#[scenario(memory, real)]
async fn the_child_of_an_earlier_root_gets_the_present_one(world: World) {
    let root = world.plant(json!({"a": {"value": 1}})).await["metadata"]["uid"].take();
    // The in-memory garbage collector would take a child whose owner's uid is unknown.
    let earlier = world.create::<Secret>("earlier", json!({})).await["metadata"]["uid"].take();
    let owner = json!({"apiVersion": "test.coppice.dev/v1", "kind": "Grove", "name": GROVE, "uid": earlier, "controller": true});
    world.create_unmarked("g-a", json!({"metadata": {"ownerReferences": [owner]}, "data": {"kept": "yes"}})).await;
    let _running = restart(&world, PLAIN);
    world.ready().await;
    let child = world.get::<ConfigMap>("g-a").await;
    let owners: Vec<_> = child["metadata"]["ownerReferences"].as_array().unwrap().iter().map(|it| &it["uid"]).collect();
    assert_eq!((owners, &child["data"]), (vec![&root], &json!({"kept": "yes", "value": "1"})));
}

#[scenario(memory, real)]
async fn an_unowned_object_has_no_owner_and_is_not_pruned(world: World) {
    let _running = world
        .start_passing(|tree, cx| {
            Box::pin(async {
                Ok(cx.apply_with(&config_map(tree), &ApplyOptions::default().unowned()).await.map(drop)?)
            })
        })
        .await;
    world.ready().await;
    world.edit(json!({"a": null})).await;
    world.ready().await;
    assert_eq!(world.value("a").await, Some(1));
    assert!(world.get::<ConfigMap>("g-a").await["metadata"]["ownerReferences"].is_null());
}

#[scenario(memory, real)]
async fn what_a_webhook_alters_is_not_applied_again(world: World) {
    let _webhook = world.webhook("configmaps", |map| map["data"]["value"] = json!("9")).await;
    let mut running = world.start_passing(PLAIN).await;
    world.ready().await;
    world.run_passes(&running, "a").await;
    running.stop().await;
    assert!(world.sent(writes_to("g-a")).len() <= 2);

    world.proxy.clear();
    world.journal.take();
    let running = restart(&world, PLAIN);
    world.until("a pass has begun", async || world.journal.count("g-a") > 0).await;
    world.run_passes(&running, "a").await;
    assert_eq!((world.value("a").await, world.sent(is_about_child).len()), (Some(9), 0));
}

#[scenario(memory, real)]
async fn a_required_field_that_a_webhook_undoes_fails_the_tree(world: World) {
    let _webhook = world.webhook("configmaps", |map| map["data"]["value"] = json!("9")).await;
    let _running = world
        .start_passing(|tree, cx| {
            let options = ApplyOptions::default().require(&["value"]);
            Box::pin(async move { Ok(cx.apply_with(&config_map(tree), &options).await.map(drop)?) })
        })
        .await;
    world.reaches("AlteredByAdmission").await;
    assert!(world.message().await.starts_with("ConfigMap ns/g-a: admission undoes data.value"));
}

#[scenario(memory, real)]
async fn a_preview_shows_what_an_apply_would_remove(world: World) {
    let mut running = world.start_passing(WORKLOADS).await;
    world.ready().await;
    running.stop().await;
    world.proxy.clear();
    let gardener = Gardener { pass: WORKLOADS, ..world.gardener() };
    let mut grove: Grove = typed(world.get::<Grove>(GROVE).await);
    let preview = async |grove: &Grove| Runtime::new(world.proxy.client()).preview(&gardener, grove).await.unwrap();
    assert_eq!(preview(&grove).await.writes, []);

    grove.spec.trees.get_mut("a").unwrap().value = 2;
    let writes = preview(&grove).await.writes;
    let [Action::Patch(patch)] = &writes.iter().map(|write| &write.action).collect::<Vec<_>>()[..] else {
        panic!("{writes:?}")
    };
    let containers = &patch["spec"]["template"]["spec"]["containers"];
    assert_eq!((names(containers), names(&containers[0]["env"])), (vec!["main"], vec!["A"]));
    assert_eq!(patch["metadata"].get("labels"), Some(&Value::Null));
    assert!(world.proxy.writes().is_empty());
}

#[scenario(memory)]
async fn a_forced_fight_slows_down(world: World) {
    let _running = world.start_passing(FORCED).await;
    world.ready().await;
    for _ in 0..600 {
        world.patch::<ConfigMap>("g-a", json!({"data": {"value": "9"}})).await;
        sleep(seconds(1) / 10).await;
    }
    world.reaches("Contested").await;
    assert!(world.sent(writes_to("g-a")).len() < 15);
    world.grown("a", 1).await;
}
