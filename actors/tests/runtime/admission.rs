//! Writes that the server does not store as they were sent.

use std::sync::atomic::{AtomicUsize, Ordering};

use coppice_actors::{Config, Ensured, Runtime, Stop};
use coppice_sandbox::{Webhook, scenario};
use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::json;
use tokio::time::sleep;

use crate::{
    gardener::{Gardener, Pass},
    kinds::{Bed, Grove, Plot},
    world::*,
};

fn dig(value: u32) -> impl Fn(&mut Plot) {
    move |plot| (plot.spec.soil.depth, plot.spec.beds) = (value, vec![Bed { name: "ours".into(), width: value }])
}

const DIG: Pass = |tree, cx| {
    Box::pin(async { Ok(cx.ensure_admitted(tree.child.clone(), &["beds"], dig(tree.spec.value)).await.map(drop)?) })
};

/// Changes a field that is not required, and adds to one that is.
async fn meddle(world: &World) -> Webhook {
    let meddle = |plot: &mut serde_json::Value| {
        plot["spec"]["soil"]["depth"] = json!(99);
        let beds = plot["spec"]["beds"].as_array_mut().unwrap();
        beds.retain(|bed| bed["name"] != "theirs");
        beds.push(json!({"name": "theirs", "width": 1}));
    };
    world.webhook("plots", meddle).await
}

/// Each of these runs a pass.
async fn change_its_status(world: &World) {
    for dug in 0..5 {
        let passes = world.journal.count("g-a");
        world.patch_status::<Plot>("g-a", json!({"dug": dug})).await;
        world.until("a pass has begun", async || world.journal.count("g-a") > passes).await;
    }
}

#[scenario(memory, real)]
async fn what_a_webhook_changes_is_not_sent_again_even_after_a_restart(world: World) {
    let _webhook = meddle(&world).await;
    let mut running = world.start_passing(DIG).await;
    world.ready().await;
    assert_eq!(world.sent(is_child_write).len(), 2, "the create, and the note of what became of it");
    change_its_status(&world).await;
    running.stop().await;
    let gardener = Gardener { pass: DIG, ..world.gardener() };
    let running = world.start_with(gardener.clone(), Config::default());
    world.until("the tree is back", async || !running.handle.snapshot().is_empty()).await;
    world.run_passes(&running, "a").await;
    let grove = serde_json::from_value(world.get::<Grove>(GROVE).await).unwrap();
    assert_eq!(Runtime::new(world.client.clone()).preview(&gardener, &grove).await.unwrap().writes, []);
    assert_eq!(world.sent(is_child_write).len(), 2);

    let width = async || world.get::<Plot>("g-a").await["spec"]["beds"][0]["width"].take();
    world.edit(json!({"a": {"value": 2}})).await;
    world.ready().await;
    assert_eq!(width().await, 2);
    world.patch::<Plot>("g-a", json!({"spec": {"beds": [{"name": "ours", "width": 7}]}})).await;
    world.until("the edit is undone", async || width().await == 2).await;
}

#[scenario(memory, real)]
async fn a_plain_ensure_settles_beside_a_webhook_that_stamps_every_write(world: World) {
    let stamps = AtomicUsize::new(0);
    let stamp = move |plot: &mut serde_json::Value| {
        plot["spec"]["soil"]["depth"] = json!(99);
        plot["spec"]["stamp"] = stamps.fetch_add(1, Ordering::SeqCst).into();
    };
    let _webhook = world.webhook("plots", stamp).await;
    let pass: Pass = |tree, cx| Box::pin(async { Ok(cx.ensure(tree.child.clone(), dig(1)).await.map(drop)?) });
    let running = world.start_passing(pass).await;
    world.ready().await;
    for _ in 0..2 {
        world.run_passes(&running, "a").await;
    }
    world.proxy.clear();
    change_its_status(&world).await;
    world.ready().await;
    assert_eq!(world.sent(is_child_write).len(), 0);
}

#[scenario(memory)]
async fn a_required_field_that_is_undone_fails_the_tree_until_the_webhook_goes(world: World) {
    let webhook = world.cluster.webhook("plots", |plot| plot["spec"]["beds"] = json!([])).await.unwrap();
    let _running = world.start_passing(DIG).await;
    world.reaches("AlteredByAdmission").await;
    let message = "Plot ns/g-a: admission undoes spec.beds[ours].name; look for a mutating webhook or policy";
    assert_eq!(world.message().await, message);
    change_its_status(&world).await;
    sleep(seconds(200)).await;
    let tries = gaps(world.sent(is_child_write).iter().map(|write| write.at));
    assert_eq!(tries, [5, 10, 20, 40, 60, 60].map(|pause| pause * 1000));
    assert_eq!(world.sent(is_status_write).len(), 1);
    drop(webhook);
    assert!(world.until("it is done", async || world.message().await.is_empty()).await <= seconds(60));
}

#[scenario(memory)]
async fn a_dropped_field_is_offered_again_by_a_later_pass(world: World) {
    let pruning = world.webhook("plots", |plot| plot["spec"]["soil"] = json!({})).await;
    let running = world.start_passing(DIG).await;
    world.ready().await;
    change_its_status(&world).await;
    assert_eq!(world.sent(is_child_write).len(), 1);
    drop(pruning);
    sleep(seconds(60)).await;
    world.run_passes(&running, "a").await;
    assert_eq!(world.get::<Plot>("g-a").await["spec"]["soil"]["depth"], 1);
}

/// As it does a Secret's `stringData`.
#[scenario(memory, real)]
async fn a_write_that_the_server_converts_counts_as_a_patch(world: World) {
    let convert = |plot: &mut serde_json::Value| {
        if let Some(depth) = plot["spec"]["soil"].as_object_mut().unwrap().remove("depth") {
            plot["spec"]["converted"] = depth;
        }
    };
    let _webhook = world.webhook("plots", convert).await;
    let pass: Pass = |tree, cx| {
        Box::pin(async {
            match cx.ensure(tree.child.clone(), dig(tree.spec.value)).await? {
                Ensured::Patched => cx.ensure::<ConfigMap>((&tree.child.0, "patched"), |_| ()).await.map(drop)?,
                Ensured::Created | Ensured::Unchanged => {}
            }
            Ok::<_, Stop>(())
        })
    };
    let _running = world.start_passing(pass).await;
    world.ready().await;
    world.patch::<Plot>("g-a", json!({"spec": {"converted": 7}})).await;
    world.until("it counts as patched", async || !world.sent(writes_to("patched")).is_empty()).await;
    assert_eq!(world.get::<Plot>("g-a").await["spec"]["converted"], 1);
}

#[scenario(memory)]
async fn a_stripped_finalizer_starts_no_tree(world: World) {
    world.plant(json!({"a": {}})).await;
    let _webhook = world.webhook("groves", |grove| grove["metadata"]["finalizers"] = json!([])).await;
    let _running = world.start_with(Gardener { finalizes: true, ..world.gardener() }, Config::default());
    sleep(seconds(60)).await;
    world.reaches("AlteredByAdmission").await;
    assert_eq!((world.journal.count("g-a"), world.sent(writes_to(GROVE)).len()), (0, 1));
}

#[scenario(memory, real)]
async fn a_dry_run_meets_admission_and_stores_nothing(world: World) {
    let pass: Pass = |tree, cx| {
        Box::pin(async {
            assert!(cx.would_write::<ConfigMap>(tree.child.clone(), |_| ()).await?);
            cx.dry_run::<ConfigMap>(tree.child.clone(), |_| ()).await?;
            let mislabel = |map: &mut ConfigMap| map.metadata.labels = Some([("a b".into(), String::new())].into());
            Ok(cx.dry_run(tree.child.clone(), mislabel).await?)
        })
    };
    let _running = world.start_passing(pass).await;
    world.reaches("ReconcileFailed").await;
    assert!(world.message().await.contains("metadata.labels"), "{}", world.message().await);
    assert!(world.get::<ConfigMap>("g-a").await.is_null());
}
