//! Caches that are behind, and watches that only seem to be.

use coppice_actors::{Config, Stop, Watch};
use coppice_sandbox::{Fault, Request, Verb, scenario};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::{CustomResource, core::Selector};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::time::sleep;

use crate::{
    gardener::{Gardener, Pass, grow},
    kinds::Grove,
    world::*,
};

fn reads(resource: &'static str) -> impl Fn(&Request) -> bool + Copy {
    move |request| matches!(request.verb, Verb::List | Verb::Watch) && request.resource == resource
}

#[scenario(memory, real)]
async fn a_new_generation_is_not_done_on_a_watch_that_is_refused(world: World) {
    let running = world.settled(json!({"a": {}})).await;
    let refused = world.proxy.inject(reads("configmaps"), Fault::Status(403));
    world.proxy.cut_watches(reads("configmaps"));
    world.until("it is not ready", async || !running.health.is_ready()).await;
    world.delete::<ConfigMap>("g-a").await;
    // This changes no tree.
    world.patch::<Grove>(GROVE, json!({"spec": {"unused": 1}})).await;
    assert_eq!(world.reaches("WatchFailing").await["trees"]["a"]["reason"], "WatchFailing");
    drop(refused);
    world.ready().await;
    assert_eq!(world.value("a").await, Some(0));
}

#[scenario(memory)]
async fn an_outage_does_not_make_a_settled_status_flap(world: World) {
    let running = world.settled(json!({"a": {}})).await;
    let outage = world.proxy.inject(reads("configmaps"), Fault::Disconnect);
    world.proxy.cut_watches(|_| true);
    sleep(seconds(30)).await;
    world.run_passes(&running, "a").await;
    drop(outage);
    sleep(seconds(30)).await;
    assert!(running.health.is_ready());
    assert_eq!(world.proxy.writes().len(), 0);
}

#[scenario(memory)]
async fn a_quiet_cluster_without_bookmarks_is_healthy(world: World) {
    let _quiet = world.proxy.inject(|_| true, Fault::NoBookmarks);
    let running = world.settled(json!({"a": {}})).await;
    for _ in 0..8200 {
        sleep(seconds(1) / 20).await;
        assert!(running.health.is_ready());
    }
    assert!(!running.metrics().contains("coppice_watch_failures_total{"));
    let checks = world.sent(asks(Verb::List, "groves"));
    assert!(checks.len() == 5 && checks.iter().all(|list| list.query.ends_with("limit=1")), "{checks:?}");
    assert_eq!(world.journal.count("g-a"), 0);
}

#[scenario(memory)]
async fn a_slow_first_list_or_request_does_not_make_the_status_flap(world: World) {
    let listing: Pass = |tree, cx| Box::pin(async { Ok(cx.get::<Secret>(tree.child.clone()).await.map(drop)?) });
    let asking: Pass = |tree, cx| Box::pin(async { Ok(cx.get_live::<Secret>(tree.child.clone()).await.map(drop)?) });
    world.plant(json!({"a": {}})).await;
    for (pass, neighbour, reason) in
        [(asking, "Work", "Done"), (listing, "Work", "Done"), (listing, "Reject", "Invalid")]
    {
        world.edit(json!({"b": {"act": neighbour}})).await;
        let start = || world.start_with(Gardener { pass, ..world.gardener() }, Config::default());
        let mut first = start();
        world.reaches(reason).await;
        first.stop().await;
        world.proxy.clear();
        let slow = world.proxy.inject(|request| request.resource == "secrets", Fault::Delay(seconds(17)));
        let _second = start();
        sleep(seconds(120)).await;
        assert!(slow.hits() > 0);
        assert_eq!(world.proxy.writes().len(), 0, "beside {neighbour}");
    }
}

#[derive(CustomResource, Clone, Debug, Deserialize, Serialize)]
#[kube(group = "absent.coppice.dev", version = "v1", kind = "Absent", namespaced, schema = "disabled")]
struct AbsentSpec {}

#[scenario(memory)]
async fn a_kind_that_is_not_served_does_not_make_the_process_unready(world: World) {
    let pass: Pass = |tree, cx| {
        Box::pin(async {
            if tree.spec.value == 1 {
                cx.get::<Absent>(tree.child.clone()).await?;
            }
            Ok(())
        })
    };
    let running = world.start_passing(pass).await;
    world.reaches("ReconcileFailed").await;
    sleep(seconds(60)).await;
    assert_eq!((running.health.is_ready(), running.health.watches().len()), (true, 4));
    world.edit(json!({"a": {"value": 2}})).await;
    world.until("the watch is closed", async || running.health.watches().len() == 3).await;
    world.proxy.clear();
    sleep(seconds(60)).await;
    assert_eq!(world.proxy.requests().len(), 0);
}

/// Fails with the names of the Secrets that are labelled `ours`, or is done if they cannot be told.
const NAME_SECRETS: Pass = |tree, cx| {
    Box::pin(async {
        let ours = Selector::from_iter([("ours", "yes"), ("tree", "a")]);
        let Ok(keys) = cx.keys::<Secret>(Some(&tree.child.0), &ours).await else { return Ok(()) };
        Err(Stop::fail(keys.iter().map(|key| key.name()).collect::<String>()))
    })
};

fn watching_by_label(world: &World) -> Gardener {
    let ours = Watch::all::<Secret>().within(&world.namespace).labelled(Selector::from_iter([("ours", "yes")]));
    Gardener {
        pass: NAME_SECRETS,
        watches: [world.gardener().watches, vec![ours.optional()]].concat(),
        ..world.gardener()
    }
}

#[scenario(memory, real)]
async fn a_watch_by_label_holds_only_what_has_the_label(world: World) {
    for (name, ours) in [("a", "yes"), ("b", "yes"), ("c", "no")] {
        world.create::<Secret>(name, json!({"metadata": {"labels": {"ours": ours, "tree": "a"}}})).await;
    }
    world.plant(json!({"a": {}})).await;
    let running = world.start_with(watching_by_label(&world), Config::default());
    world.reaches("ReconcileFailed").await;
    assert_eq!(world.message().await, "ab");
    world.patch::<Secret>("a", json!({"metadata": {"labels": {"ours": null}}})).await;
    world.until("one has left", async || world.message().await == "b").await;
    assert_eq!(running.metric(&format!(r#"cached_objects{{watch="Secret in {}"}}"#, world.namespace)), Some(1));
    assert_eq!(running.metric(r#"root_conditions{controller="Grove",condition="Ready",status="False"}"#), Some(1));
}

#[scenario(memory)]
async fn an_optional_watch_can_be_refused(world: World) {
    world.plant(json!({"a": {}})).await;
    let mut running = None;
    for _ in 0..2 {
        let refused = world.proxy.inject(reads("secrets"), Fault::Status(403));
        world.proxy.cut_watches(reads("secrets"));
        let running = running.get_or_insert_with(|| world.start_with(watching_by_label(&world), Config::default()));
        world.ready().await;
        assert!(running.health.is_ready());
        drop(refused);
        world.reaches("ReconcileFailed").await;
    }
}

#[scenario(memory, real)]
async fn a_status_regains_its_lists_when_a_long_message_goes(world: World) {
    let pass: Pass = |tree, cx| {
        Box::pin(async {
            let complaint = cx.get::<ConfigMap>((&tree.child.0, "complaint")).await?;
            complaint.map_or(Ok(()), |_| Err(Stop::wait("x".repeat(1_400_000))))?;
            grow(tree, cx).await
        })
    };
    let _running = world.start_passing(pass).await;
    world.ready().await;
    world.create::<ConfigMap>("complaint", json!({})).await;
    assert_eq!(world.reaches("ReconcilePending").await["brief"], true);
    world.delete::<ConfigMap>("complaint").await;
    world.until("the lists are back", async || world.status().await["trees"]["a"]["reason"] == "Done").await;
}
