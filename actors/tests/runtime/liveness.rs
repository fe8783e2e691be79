//! Nothing waits for ever, and nothing shows as done before it is.

use std::{
    panic::resume_unwind,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
};

use coppice_actors::{Config, Context, Controller, Plan, Reader, Runtime, Stop, Summary, Watch};
use coppice_sandbox::{Fault, scenario};
use k8s_openapi::api::core::v1::{ConfigMap, Service};
use kube::ResourceExt;
use serde_json::json;
use tokio::time::sleep;

use crate::{
    gardener::{Gardener, Pass},
    kinds::{Act, Grove},
    world::*,
};

#[scenario(memory, real)]
async fn an_edited_tree_is_pending_until_its_pass_ends(world: World) {
    let running = world.settled(json!({"a": {}})).await;
    let reason = || running.handle.snapshot()[0].step.clone().unwrap().reason().to_owned();
    let held = world.proxy.inject(writes_to("g-a"), Fault::Hold);
    world.edit(json!({"a": {"value": 1}})).await;
    world.until("the write is held", async || held.hits() == 1).await;
    assert_eq!(reason(), "Pending");
    drop(held);
    world.until("it is done", async || reason() == "Done").await;
}

#[scenario(memory)]
async fn a_final_refusal_is_tried_again_within_the_hour(world: World) {
    let spoil = world.webhook("configmaps", |map| map["metadata"]["labels"] = json!({"a b": ""})).await;
    world.plant(json!({"a": {"value": 1}})).await;
    let running = world.start();
    world.until("it has given up", async || running.has_given_up()).await;
    drop(spoil);
    sleep(seconds(1800)).await;
    assert_eq!(world.journal.count("g-a"), 1);
    sleep(seconds(1800)).await;
    assert_eq!(world.value("a").await, Some(1));
}

#[scenario(memory)]
async fn a_wait_that_no_event_can_end_gets_a_timer(world: World) {
    let pass: Pass = |tree, cx| {
        Box::pin(async {
            match tree.spec.value {
                0 => {}
                1 => drop(cx.get_live::<Service>(tree.child.clone()).await?),
                _ => drop(cx.get::<ConfigMap>(tree.child.clone()).await?),
            }
            Err(Stop::wait("not yet"))
        })
    };
    world.plant(json!({"nothing": {}, "unwatched": {"value": 1}, "watched": {"value": 2}})).await;
    let _running = world.start_with(Gardener { pass, ..world.gardener() }, Config::default());
    sleep(seconds(150)).await;
    assert_eq!(["g-nothing", "g-unwatched", "g-watched"].map(|tree| world.journal.count(tree)), [3, 3, 1]);
}

#[scenario(memory)]
async fn a_tree_may_have_the_name_of_another_role(world: World) {
    let pass: Pass = |_, cx| Box::pin(cx.turn());
    let trees = json!({"(prune)": {}, "(shared)": {}, "(finalizer)": {}, "": {}, "z": {}});
    world.create::<Grove>(GROVE, json!({"spec": {"budget": 1, "trees": trees}})).await;
    let _running = world.start_with(Gardener { pass, ..world.gardener() }, Config::default());
    world.ready().await;
}

/// Its grove says whether its methods panic.
#[derive(Default)]
struct Touchy(bool);

impl Touchy {
    fn touch(&self) {
        if self.0 && !std::thread::panicking() {
            resume_unwind(Box::new("as scripted"));
        }
    }
}

impl PartialEq for Touchy {
    fn eq(&self, _: &Self) -> bool {
        self.touch();
        true
    }
}

impl Clone for Touchy {
    fn clone(&self) -> Self {
        self.touch();
        Self(self.0)
    }
}

impl Drop for Touchy {
    fn drop(&mut self) {
        self.touch();
    }
}

/// Counts the plans and passes of the grove `calm`, whose pass never ends.
#[derive(Clone)]
struct Counter {
    watch: Watch,
    plans: Arc<AtomicUsize>,
    calm_passes: Arc<AtomicUsize>,
}

impl Controller for Counter {
    type Root = Grove;
    type Tree = Touchy;
    type State = Touchy;
    type Status = ();

    async fn plan(&self, grove: &Grove, _: &Reader) -> Result<Plan<Touchy>, Stop> {
        self.plans.fetch_add(1, SeqCst);
        if grove.spec.plan == Act::Hang {
            return Err(Stop::wait("for the outside"));
        }
        Ok(Plan::single(Touchy(grove.name_any() != "calm")))
    }

    async fn reconcile(&self, tree: &Touchy, state: &mut Touchy, _: &Context) -> Result<(), Stop> {
        state.0 = tree.0;
        if !tree.0 {
            self.calm_passes.fetch_add(1, SeqCst);
            std::future::pending::<()>().await;
        }
        Ok(())
    }

    fn status(&self, _: &Summary<'_, Self>) {}

    fn watches(&self) -> Vec<Watch> {
        vec![self.watch.clone()]
    }
}

fn count(world: &World) -> (Counter, Running) {
    let watch = Watch::all::<Grove>().within(&world.namespace);
    let counter = Counter { watch, plans: Arc::default(), calm_passes: Arc::default() };
    (counter.clone(), Running::start(Runtime::new(world.proxy.client()), counter))
}

#[scenario(memory, real)]
async fn no_method_of_a_tree_or_a_state_stops_the_supervisor(world: World) {
    world.create::<Grove>("calm", json!({"spec": {}})).await;
    world.plant(json!({})).await;
    let (counter, running) = count(&world);
    world.until("the calm pass runs", async || counter.calm_passes.load(SeqCst) == 1).await;
    for value in 1..4 {
        world.edit(json!({"a": {"value": value}})).await;
        world.until("the edit is planned", async || counter.plans.load(SeqCst) >= 2 + value).await;
    }
    world.delete::<Grove>(GROVE).await;
    world.until("one tree is left", async || running.handle.snapshot().len() == 1).await;
    assert_eq!(counter.calm_passes.load(SeqCst), 1);
}

#[scenario(memory)]
async fn a_plan_that_waits_for_nothing_runs_again(world: World) {
    world.create::<Grove>(GROVE, json!({"spec": {"plan": "Hang"}})).await;
    let (counter, _running) = count(&world);
    sleep(seconds(150)).await;
    assert_eq!(counter.plans.load(SeqCst), 3);
}
