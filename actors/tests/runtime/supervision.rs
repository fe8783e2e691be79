//! All roots of a controller share its supervisor and its aggregator, and none can hold those up.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use coppice_sandbox::{Fault, scenario};
use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::json;
use tokio::time::sleep;
use tracing::{Metadata, span, subscriber::Interest};

use crate::{kinds::Grove, world::*};

#[scenario(memory)]
async fn a_hung_plan_a_hung_status_write_and_a_panicking_status_delay_no_other_root(world: World) {
    let _running = world.settled(json!({"a": {}})).await;
    let held =
        world.proxy.inject(|request| is_status_write(request) && request.name.as_deref() == Some("held"), Fault::Hold);
    for (name, spec) in
        [("planning", json!({"plan": "Hang"})), ("held", json!({})), ("panicking", json!({"status": "Panic"}))]
    {
        world.create::<Grove>(name, json!({"spec": spec})).await;
    }
    for value in 1..5 {
        sleep(seconds(3)).await;
        world.edit(json!({"a": {"value": value}})).await;
        let took =
            world.until("the status follows", async || world.status().await["trees"]["a"]["value"] == value).await;
        assert!(took < Duration::from_millis(100), "{took:?}");
    }
    assert_eq!(held.hits(), 1, "one write is in flight for a root");
}

/// A logger that panics once, when an actor next logs to its target.
struct Panicking(&'static str, Arc<AtomicBool>);

/// Makes the actor with this log target panic, by changing what it looks at.
async fn crash(world: &World, target: &'static str) {
    let armed = Arc::new(AtomicBool::new(true));
    // With one logger in all, tracing asks only the thread that first logs, which may be another test's.
    let _second = tracing::Dispatch::new(Panicking("", armed.clone()));
    let _logs = tracing::subscriber::set_default(Panicking(target, armed.clone()));
    world.patch::<Grove>(GROVE, json!({"metadata": {"labels": {"touched": "yes"}}})).await;
    world.until("the actor has panicked", async || !armed.load(Ordering::SeqCst)).await;
}

#[scenario(memory)]
async fn a_restarted_aggregator_recovers_every_report_without_a_flap(world: World) {
    world.plant(json!({"a": {"value": 1}, "busy": {"value": 2}, "waiting": {"value": 3, "needs": "seed"}})).await;
    let _running = world.start();
    world.reaches("InputPending").await;
    // This tree cannot answer, since it is in the middle of a pass.
    let held = world.proxy.inject(writes_to("g-busy"), Fault::Delay(seconds(25)));
    world.patch::<ConfigMap>("g-busy", json!({"data": {"value": "9"}})).await;
    world.until("the write is held", async || held.hits() == 1).await;
    world.journal.take();
    crash(&world, "coppice::aggregator").await;
    sleep(seconds(10)).await;
    assert_eq!((world.sent(is_status_write).len(), world.journal.take().len()), (1, 0));

    world.create::<ConfigMap>("seed", json!({})).await;
    assert!(world.until("it is ready", async || world.message().await.is_empty()).await < seconds(1));
    assert_eq!(world.status().await["trees"]["busy"]["value"], 2);
}

#[scenario(memory)]
async fn a_restarted_supervisor_writes_nothing_and_goes_on(world: World) {
    let running = world.settled(json!({"a": {}})).await;
    crash(&world, "coppice::supervisor").await;
    sleep(seconds(10)).await;
    assert_eq!((world.proxy.writes().len(), running.handle.snapshot().len()), (0, 1));
    world.edit(json!({"a": {"value": 2}})).await;
    assert_eq!(world.ready().await["trees"]["a"]["value"], 2);
}

#[scenario(memory)]
async fn an_idle_root_with_one_tree_has_one_task(world: World) {
    let tasks = || tokio::runtime::Handle::current().metrics().num_alive_tasks();
    let _running =
        world.start_with(crate::gardener::Gardener { finalizes: true, ..world.gardener() }, Default::default());
    world.plant(json!({"a": {}})).await;
    sleep(seconds(60)).await;
    let before = tasks();
    for number in 0..100 {
        world.create::<Grove>(&format!("r{number}"), json!({"spec": {"trees": {"a": {}}}})).await;
    }
    sleep(seconds(10)).await;
    assert_eq!(tasks() - before, 100);
}

impl tracing::Subscriber for Panicking {
    fn register_callsite(&self, _: &'static Metadata<'static>) -> Interest {
        Interest::sometimes()
    }

    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        if metadata.target() == self.0 && self.1.swap(false, Ordering::SeqCst) {
            std::panic::resume_unwind(Box::new("as scripted"));
        }
        false
    }

    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }

    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}
    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}
    fn event(&self, _: &tracing::Event<'_>) {}
    fn enter(&self, _: &span::Id) {}
    fn exit(&self, _: &span::Id) {}
}
