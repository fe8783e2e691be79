//! Many roots, several controllers and several runtimes.

use coppice_actors::{Config, Context, Controller, Plan, Reader, Runtime, Stop, Summary, Watch};
use coppice_sandbox::{Fault, Verb, scenario};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::Api;
use serde_json::json;
use tokio::time::sleep;

use crate::{
    gardener::Gardener,
    kinds::{Grove, Plot, PlotStatus},
    world::*,
};

#[scenario(memory)]
async fn roots_that_queue_for_a_busy_server_get_one_status_each(world: World) {
    let _busy = world.proxy.inject(is_child_write, Fault::Delay(seconds(1) / 5));
    let plant = async |numbers: std::ops::Range<usize>| {
        for number in numbers {
            world.create::<Grove>(&format!("g{number}"), json!({"spec": {"trees": {"a": {}}}})).await;
        }
    };
    // Some are there at the start, and some come all at once.
    plant(0..500).await;
    let _running = world.start();
    sleep(seconds(1)).await;
    plant(500..1000).await;
    sleep(seconds(60)).await;
    assert_eq!((world.sent(is_child_write).len(), world.sent(is_status_write).len()), (1000, 1000));
    assert_eq!(world.get::<Grove>("g999").await["status"]["conditions"][0]["status"], "True");
}

async fn neighbour(world: &World) -> World {
    World::new(world.cluster.clone(), format!("{}-next", world.namespace)).await
}

#[scenario(memory, real)]
async fn namesakes_in_two_namespaces_have_their_own_status(world: World) {
    let next = neighbour(&world).await;
    world.plant(json!({"a": {"value": 1}})).await;
    next.plant(json!({"a": {"value": 2, "needs": "seed"}})).await;
    world.create::<ConfigMap>("seed", json!({})).await;
    let watches = [world.gardener().watches, next.gardener().watches].concat();
    let _running = world.start_with(Gardener { watches, ..world.gardener() }, Config::default());
    world.ready().await;
    next.reaches("InputPending").await;
    assert_eq!((world.value("a").await, next.value("a").await), (Some(1), None));
}

async fn assert_replanted(world: &World) {
    world.delete::<Grove>(GROVE).await;
    let uid = world.plant(json!({"a": {"value": 2}})).await["metadata"]["uid"].take();
    world.proxy.cut_watches(asks(Verb::Watch, "groves"));
    world.ready().await;
    let child = world.get::<ConfigMap>("g-a").await;
    let owners: Vec<_> = child["metadata"]["ownerReferences"].as_array().unwrap().iter().map(|o| &o["uid"]).collect();
    assert_eq!((owners, &child["data"]["value"]), (vec![&uid], &json!("2")));
}

#[scenario(memory, real)]
async fn a_root_deleted_and_made_again_starts_afresh(world: World) {
    let running = world.settled(json!({"a": {}, "b": {}})).await;
    assert_replanted(&world).await;
    world.until("only the new tree is left", async || running.handle.snapshot().len() == 1).await;
}

#[scenario(memory, real)]
async fn a_root_replaced_while_its_watch_was_down_starts_afresh(world: World) {
    let _running = world.settled(json!({"a": {}})).await;
    let _silent = world.proxy.inject(asks(Verb::Watch, "groves"), Fault::HoldEvents);
    let _expired = world.proxy.inject(asks(Verb::Watch, "groves"), Fault::Expire);
    assert_replanted(&world).await;
}

#[scenario(memory, real)]
async fn a_collected_child_is_not_made_again_for_a_root_that_only_the_cache_still_has(world: World) {
    let running = world.settled(json!({"a": {}})).await;
    let _silent = world.proxy.inject(asks(Verb::Watch, "groves"), Fault::HoldEvents);
    world.delete::<Grove>(GROVE).await;
    // The real server runs without a garbage collector.
    if world.value("a").await.is_some() {
        world.delete::<ConfigMap>("g-a").await;
    }
    world.until("the tree has gone", async || running.handle.snapshot().is_empty()).await;
    assert_eq!(world.sent(is_child_write).len(), 0);
}

/// Gives each plot the number of ConfigMaps in its namespace.
struct Surveyor(String);

impl Controller for Surveyor {
    type Root = Plot;
    type Tree = ();
    type State = usize;
    type Status = PlotStatus;

    async fn plan(&self, _: &Plot, _: &Reader) -> Result<Plan<()>, Stop> {
        Ok(Plan::single(()))
    }

    async fn reconcile(&self, (): &(), count: &mut usize, cx: &Context) -> Result<(), Stop> {
        *count = cx.keys::<ConfigMap>(Some(&self.0), &Default::default()).await?.len();
        Ok(())
    }

    fn status(&self, summary: &Summary<'_, Self>) -> PlotStatus {
        PlotStatus { dug: summary.trees.iter().map(|tree| *tree.state as u32).sum() }
    }

    fn watches(&self) -> Vec<Watch> {
        vec![Watch::all::<Plot>().within(&self.0), Watch::all::<ConfigMap>().within(&self.0)]
    }
}

#[scenario(memory, real)]
async fn several_controllers_share_one_watch(world: World) {
    world.create::<Plot>("survey", json!({"spec": {}})).await;
    world.plant(json!({"a": {}, "b": {}})).await;
    let mut runtime = Runtime::new(world.proxy.client());
    runtime.add(Surveyor(world.namespace.clone()));
    let running = Running::start(runtime, world.gardener());
    world.until("both are counted", async || world.get::<Plot>("survey").await["status"]["dug"] == 2).await;
    world.until("the watches are open", async || world.sent(|sent| sent.verb == Verb::Watch).len() >= 3).await;
    for verb in [Verb::List, Verb::Watch] {
        assert_eq!(world.sent(asks(verb, "configmaps")).len(), 1);
    }
    assert_eq!(running.health.watches().len(), 3);
}

#[scenario(memory, real)]
async fn two_runtimes_share_a_process(world: World) {
    let next = neighbour(&world).await;
    let mut first = world.settled(json!({"a": {}})).await;
    let second = next.settled(json!({"a": {}, "b": {}})).await;
    let done = r#"trees{controller="Grove",state="done"}"#;
    assert_eq!((first.metric(done), second.metric(done)), (Some(1), Some(2)));
    first.stop().await;
    next.edit(json!({"a": {"value": 2}})).await;
    next.grown("a", 2).await;
    assert!(tracing::dispatcher::get_default(|logger| logger.is::<tracing::subscriber::NoSubscriber>()));
}

#[scenario(memory)]
async fn a_thousand_namespaced_roots_come_and_go_without_a_trace(world: World) {
    let running =
        world.start_with(Gardener { watches: Vec::new(), finalizes: true, ..world.gardener() }, Config::default());
    let mut spaces = Vec::new();
    for number in 0..20 {
        spaces.push(World::new(world.cluster.clone(), format!("space-{number}")).await);
    }
    let roots = || spaces.iter().flat_map(|space| (0..50).map(move |number| (space, format!("r{number}"))));
    for (space, name) in roots() {
        space.create::<Grove>(&name, json!({"spec": {"trees": {"a": {}}}})).await;
    }
    sleep(seconds(5)).await;
    let groves = Api::<Grove>::all(world.client.clone());
    let listed = groves.list(&Default::default()).await.unwrap();
    assert_eq!(
        listed.iter().filter(|grove| grove.status.as_ref().unwrap().conditions[0].status == "True").count(),
        1000
    );
    assert_eq!(world.journal.take().len(), 1000);

    for (space, name) in roots() {
        space.delete::<Grove>(&name).await;
    }
    sleep(seconds(5)).await;
    assert_eq!(groves.list(&Default::default()).await.unwrap().items.len(), 0);
    assert_eq!(running.handle.snapshot(), []);
    assert_eq!(running.metric("subscriptions"), Some(1), "only the one that waits for new roots");
    assert!(running.health.watches().iter().all(|watch| watch.objects == 0));
}
