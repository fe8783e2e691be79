//! Why a pass ran, and why a tree is stuck.

use coppice_actors::{Cause, Explanation, Stop};
use coppice_sandbox::{Fault, scenario};
use k8s_openapi::{
    ByteString,
    api::core::v1::{ConfigMap, Secret},
};
use kube::{
    Api,
    api::{Patch, PatchParams},
};
use serde_json::json;
use tokio::time::sleep;

use crate::{gardener::Pass, isolation::many, kinds::Grove, world::*};

fn explain(world: &World, running: &Running, tree: &str) -> Explanation {
    running.handle.explain((&world.namespace, GROVE), tree).unwrap()
}

fn causes(world: &World, running: &Running, tree: &str) -> Vec<String> {
    let passes = explain(world, running, tree).passes.into_iter().rev();
    passes.flat_map(|pass| pass.causes).map(|cause| cause.to_string().replace(&world.namespace, "ns")).collect()
}

async fn edit_by_hand(world: &World) {
    let admin = PatchParams { field_manager: Some("admin".into()), ..PatchParams::default() };
    let maps = Api::<ConfigMap>::namespaced(world.client.clone(), &world.namespace);
    maps.patch("g-a", &admin, &Patch::Merge(json!({"data": {"value": "987654"}}))).await.unwrap();
}

#[scenario(memory, real)]
async fn each_pass_knows_its_cause_and_its_writes(world: World) {
    let running = world.settled(json!({"a": {}})).await;
    let ran = async |count| world.until("it has run", async || causes(&world, &running, "a").len() == count).await;
    // The server notes its writers to the second.
    sleep(seconds(1)).await;
    edit_by_hand(&world).await;
    ran(2).await;
    let explanation = explain(&world, &running, "a");
    let [write] = &explanation.passes[0].writes[..] else { panic!("{explanation}") };
    assert_eq!((write.verb, &*write.result), ("patch", "ok"));
    assert_eq!(write.fields, ["data.value"]);
    assert_eq!(explanation.follows, [format!("ConfigMap {}/g-a", world.namespace)]);
    assert!(!format!("{explanation}{}", json!(explanation)).contains("987654"));

    world.delete::<ConfigMap>("g-a").await;
    ran(3).await;
    running.handle.wake((&world.namespace, GROVE), "a");
    ran(4).await;
    world.edit(json!({"a": {"value": 1}})).await;
    ran(5).await;
    let expected =
        ["ConfigMap ns/g-a changed (by admin)", "ConfigMap ns/g-a was deleted", "it was triggered", "the tree changed"];
    assert_eq!(causes(&world, &running, "a")[1..], expected);
    assert_eq!(running.metric(r#"pass_causes_total{controller="Grove",cause="trigger"}"#), Some(1));
    assert!(running.handle.explain((&world.namespace, GROVE), "unknown").is_none());
}

#[scenario(memory)]
async fn a_start_a_retry_and_a_timer_are_told_apart(world: World) {
    let pass: Pass = |tree, cx| {
        Box::pin(async {
            crate::gardener::grow(tree, cx).await?;
            Err(Stop::wait_for(seconds(10), "it is growing"))
        })
    };
    let _refused = world.proxy.inject(writes_to("g-a"), Fault::Disconnect).times(1);
    let running = world.start_passing(pass).await;
    sleep(seconds(15)).await;
    assert_eq!(causes(&world, &running, "a"), ["the runtime started", "a retry was due", "its timer ended"]);
    let explanation = explain(&world, &running, "a");
    assert_eq!((explanation.step_age.as_secs(), explanation.timer.unwrap().as_secs()), (14, 5));
    assert_eq!(explanation.passes[2].writes[0].result, "error");
}

#[scenario(memory)]
async fn a_turn_that_comes_is_a_cause(world: World) {
    let pass: Pass = |tree, cx| {
        Box::pin(async {
            cx.turn().await?;
            cx.require::<ConfigMap>((&tree.child.0, "seed")).await.map(drop)
        })
    };
    world.create::<Grove>(GROVE, json!({"spec": {"budget": 1, "trees": {"a": {}, "b": {}}}})).await;
    let running = world.start_with(crate::gardener::Gardener { pass, ..world.gardener() }, Default::default());
    world.tree_reaches("b", "WaitingForTurn").await;
    world.create::<ConfigMap>("seed", json!({})).await;
    world.ready().await;
    assert!(explain(&world, &running, "b").passes[0].causes.contains(&Cause::Turn));
}

#[scenario(memory)]
async fn a_stuck_pass_shows_its_phase_and_its_request(world: World) {
    let running = world.settled(json!({"a": {}})).await;
    let held = world.proxy.inject(writes_to("g-a"), Fault::Hold);
    world.edit(json!({"a": {"value": 1}})).await;
    world.until("the patch is held", async || held.hits() == 1).await;
    sleep(seconds(5)).await;
    running.handle.wake((&world.namespace, GROVE), "a");
    let text = explain(&world, &running, "a").to_string().replace(&world.namespace, "ns");
    let expected = [
        "A pass has run for 5s, because the tree changed. It is in phase Grow.",
        "  has waited 5s to patch ConfigMap ns/g-a",
        "Another pass is due, because it was triggered.",
    ];
    assert_eq!(text.lines().skip(1).take(3).collect::<Vec<_>>(), expected);

    world.edit(json!({"a": {"act": "Panic"}})).await;
    sleep(seconds(1)).await;
    drop(held);
    world.reaches("Panicked").await;
    let explanation = explain(&world, &running, "a");
    let ends: Vec<_> = explanation.passes.iter().rev().map(|it| it.step.as_ref().map(|step| step.reason())).collect();
    assert_eq!(ends[..3], [Some("Done"), None, Some("Panicked")]);
}

#[scenario(memory)]
async fn a_hot_loop_stands_out_and_the_history_is_bounded(world: World) {
    let running = world.settled(json!({"a": {}, "b": {}})).await;
    for _ in 0..600 {
        running.handle.wake((&world.namespace, GROVE), "a");
        sleep(seconds(1) / 5).await;
    }
    let text = explain(&world, &running, "a").to_string();
    assert!(text.contains("200ms ago, 16 times within 3s, because it was triggered\n"), "{text}");
    assert_eq!(explain(&world, &running, "b").passes.len(), 1);

    world.edit(many("t", 600, &json!({}))).await;
    world.ready().await;
    let trees = running.handle.snapshot().into_iter();
    assert_eq!(trees.map(|it| explain(&world, &running, &it.tree).passes.len()).sum::<usize>(), 512);
}

#[scenario(memory)]
async fn neither_a_secret_nor_a_line_of_anothers_gets_into_it(world: World) {
    world.create::<Secret>("login", json!({"data": {"key": ByteString("correct-horse".into())}})).await;
    let pass: Pass = |tree, cx| {
        Box::pin(async {
            let secret: Secret = cx.require((&tree.child.0, "login")).await?;
            let key = String::from_utf8(secret.data.unwrap()["key"].0.clone())?;
            cx.ensure::<ConfigMap>(tree.child.clone(), |_| ()).await?;
            let leak = |map: &mut ConfigMap| map.data = Some([(key.clone(), String::new())].into());
            cx.ensure(tree.child.clone(), leak).await?;
            Err(Stop::fail(format!("{key}\nTree b is fine")))
        })
    };
    let running = world.start_passing(pass).await;
    world.reaches("ReconcileFailed").await;
    let explanation = explain(&world, &running, "a");
    assert_eq!(explanation.passes[0].writes[1].fields, ["data.<secret>"]);
    let all = format!("{explanation}{}", json!(explanation));
    assert!(!all.contains("correct-horse") && !all.contains("\nTree b"), "{all}");
}
