//! Controllers that call an outside service: their pace, their triggers, and the state that they start with.

use std::{
    collections::BTreeSet,
    future::pending,
    panic::resume_unwind,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use coppice_actors::{Config, Context, Controller, Key, Pacing, Plan, Reader, Runtime, Stop, Summary, Trigger, Watch};
use coppice_sandbox::scenario;
use futures::{Stream, stream};
use indexmap::IndexMap;
use parking_lot::Mutex;
use serde_json::json;
use tokio::{
    sync::broadcast,
    time::{Instant, sleep},
};

use crate::{
    isolation::many,
    kinds::{Grove, GroveStatus, TreeStatus},
    world::*,
};

#[derive(Clone, Copy, Default)]
enum Service {
    #[default]
    Up,
    Slow,
    Down,
    Hanging,
    Panicking,
}

/// Gets a number for each tree from a service, and shows it in the status.
#[derive(Clone)]
struct Caller {
    namespace: String,
    pacing: Pacing,
    /// `None` makes the stream panic.
    triggers: broadcast::Sender<Option<Trigger>>,
    seen: Arc<Seen>,
}

#[derive(Default)]
struct Seen {
    service: Mutex<Service>,
    /// The tree, its value, and the time.
    calls: Mutex<Vec<(String, u32, Instant)>>,
    running: AtomicUsize,
    peak: AtomicUsize,
    plans: AtomicUsize,
    status_reads: AtomicUsize,
}

impl Caller {
    fn new(world: &World, pacing: Pacing) -> Self {
        Self { namespace: world.namespace.clone(), pacing, triggers: broadcast::Sender::new(16), seen: Arc::default() }
    }

    fn with(self, service: Service) -> Self {
        *self.seen.service.lock() = service;
        self
    }

    fn start(&self, world: &World) -> Running {
        let mut config = Config::default();
        config.pass_deadline = seconds(90);
        Running::start(Runtime::with_config(world.proxy.client(), config), self.clone())
    }

    fn times(&self, tree: &str) -> Vec<Instant> {
        self.seen.calls.lock().iter().filter(|call| call.0 == tree).map(|call| call.2).collect()
    }

    fn trigger(&self, trigger: Option<Trigger>) {
        self.triggers.send(trigger).unwrap();
    }
}

impl Controller for Caller {
    type Root = Grove;
    type Tree = (String, u32);
    type State = u32;
    type Status = GroveStatus;

    async fn plan(&self, grove: &Grove, _: &Reader) -> Result<Plan<Self::Tree>, Stop> {
        self.seen.plans.fetch_add(1, SeqCst);
        Ok(Plan::trees(grove.spec.trees.iter().map(|(name, spec)| (name, (name.clone(), spec.value)))))
    }

    async fn reconcile(&self, (name, value): &Self::Tree, number: &mut u32, _: &Context) -> Result<(), Stop> {
        self.seen.calls.lock().push((name.clone(), *value, Instant::now()));
        let service = *self.seen.service.lock();
        match service {
            Service::Up => {}
            Service::Slow => {
                self.seen.peak.fetch_max(self.seen.running.fetch_add(1, SeqCst) + 1, SeqCst);
                sleep(seconds(1)).await;
                self.seen.running.fetch_sub(1, SeqCst);
            }
            Service::Down => return Err(Stop::retry("the service is down")),
            Service::Hanging => pending().await,
            Service::Panicking => resume_unwind(Box::new("as scripted")),
        }
        *number = value + 100;
        Ok(())
    }

    fn status(&self, summary: &Summary<'_, Self>) -> GroveStatus {
        let trees = summary.trees.iter().map(|tree| {
            let (reason, (message, ballast)) = (tree.step.reason().into(), Default::default());
            (tree.name.to_owned(), TreeStatus { reason, message, value: *tree.state, ballast })
        });
        let conditions = summary.standard_conditions(summary.stored.map_or(&[], |stored| &stored.conditions));
        GroveStatus { conditions, trees: trees.collect(), ..Default::default() }
    }

    fn stored_states(&self, stored: &GroveStatus) -> Vec<(String, u32)> {
        self.seen.status_reads.fetch_add(1, SeqCst);
        stored.trees.iter().map(|(name, tree)| (name.clone(), tree.value)).collect()
    }

    fn watches(&self) -> Vec<Watch> {
        vec![Watch::all::<Grove>().within(&self.namespace)]
    }

    fn pacing(&self) -> Pacing {
        self.pacing
    }

    fn triggers(&self) -> impl Stream<Item = Trigger> + Send {
        stream::unfold(self.triggers.subscribe(), async |mut triggers| {
            let trigger = triggers.recv().await.ok()?.unwrap_or_else(|| resume_unwind(Box::new("as scripted")));
            Some((trigger, triggers))
        })
    }
}

/// Starts a caller on these trees, and waits until it is ready.
async fn settled(world: &World, trees: serde_json::Value, pacing: Pacing) -> (Caller, Running) {
    world.plant(trees).await;
    let caller = Caller::new(world, pacing);
    let running = caller.start(world);
    world.ready().await;
    (caller, running)
}

#[scenario(memory, real)]
async fn a_tree_starts_from_the_stored_status(world: World) {
    let (caller, running) = settled(&world, json!({"a": {"value": 1}}), Pacing::default()).await;
    drop(running);
    world.edit(json!({"b": {}})).await;
    let _running = caller.with(Service::Down).start(&world);
    let trees = world.reaches("ReconcileFailed").await["trees"].take();
    assert_eq!((&trees["a"]["value"], &trees["b"]["value"]), (&json!(101), &json!(0)));
}

#[scenario(memory)]
async fn a_stored_state_outlasts_passes_that_hang_or_panic(world: World) {
    let (mut caller, running) = settled(&world, json!({"a": {"value": 1}}), Pacing::default()).await;
    drop(running);
    caller = caller.with(Service::Hanging);
    let _running = caller.start(&world);
    for (reason, next) in [
        ("Pending", Service::Panicking),
        ("DeadlineExceeded", Service::Panicking),
        ("Panicked", Service::Down),
        ("ReconcileFailed", Service::Down),
    ] {
        assert_eq!(world.reaches(reason).await["trees"]["a"]["value"], 101, "{reason}");
        caller = caller.with(next);
    }
}

#[scenario(memory)]
async fn a_large_status_is_read_once_for_all_its_trees(world: World) {
    drop(settled(&world, many("t", 200, &json!({})), Pacing::default()).await);
    let caller = Caller::new(&world, Pacing::default()).with(Service::Down);
    let _running = caller.start(&world);
    let status = world.reaches("ReconcileFailed").await;
    assert!(status["trees"].as_object().unwrap().values().all(|tree| tree["value"] == 100));
    // The schema drops a field from the one write, so what was sent and what was stored are compared too.
    assert_eq!(caller.seen.status_reads.load(SeqCst), 1 + 2);
}

#[scenario(memory)]
async fn only_so_many_passes_run_at_once(world: World) {
    world.plant(many("t", 1000, &json!({}))).await;
    let caller = Caller::new(&world, Pacing::default().concurrency(10)).with(Service::Slow);
    let _running = caller.start(&world);
    sleep(seconds(101)).await;
    world.ready().await;
    // The last waited for longer than a pass may take, and none ran twice.
    assert_eq!((caller.seen.peak.load(SeqCst), caller.seen.calls.lock().len()), (10, 1000));
}

#[scenario(memory)]
async fn a_tree_that_changes_in_the_queue_keeps_its_place(world: World) {
    world.plant(json!({"a": {}, "b": {}, "c": {}})).await;
    let caller = Caller::new(&world, Pacing::default().concurrency(1)).with(Service::Slow);
    let _running = caller.start(&world);
    sleep(seconds(1) / 2).await;
    world.edit(json!({"b": {"value": 1}})).await;
    world.ready().await;
    let calls: Vec<_> = caller.seen.calls.lock().iter().map(|(tree, value, _)| format!("{tree}{value}")).collect();
    assert_eq!(calls, ["a0", "b1", "c0"]);
}

#[scenario(memory)]
async fn a_change_goes_before_first_passes_and_resyncs(world: World) {
    world.plant(many("t", 100, &json!({}))).await;
    let caller = Caller::new(&world, Pacing::default().concurrency(2).resync(seconds(5))).with(Service::Slow);
    let _running = caller.start(&world);
    for (value, tree, after) in [(1, "t99", 3), (2, "t0", 70), (3, "t50", 70)] {
        sleep(seconds(after)).await;
        world.edit(json!({tree: {"value": value}})).await;
        let took = world.until("it is called", async || caller.seen.calls.lock().iter().any(|it| it.1 == value)).await;
        assert!(took <= seconds(2), "{tree}: {took:?}");
    }
    assert!((0..100).all(|number| caller.times(&format!("t{number}")).len() >= 2), "a tree was starved");
}

#[scenario(memory)]
async fn a_change_goes_before_the_roots_that_a_start_has_yet_to_reach(world: World) {
    for number in 0..1000 {
        world.create::<Grove>(&format!("g{number:03}"), json!({"spec": {"trees": {"a": {}}}})).await;
    }
    let caller = Caller::new(&world, Pacing::default());
    let _running = caller.start(&world);
    // The clock stands still while anything can run, so a sleep would outlast the start.
    while caller.seen.plans.load(SeqCst) == 0 {
        tokio::task::yield_now().await;
    }
    world.patch::<Grove>("g999", json!({"spec": {"trees": {"a": {"value": 1}}}})).await;
    sleep(seconds(10)).await;
    let values: Vec<_> = caller.seen.calls.lock().iter().map(|call| call.1).collect();
    let place = values.iter().position(|value| *value == 1).unwrap();
    assert!(values.len() == 1000 && place < 200, "it was call {place} of {}", values.len());
}

#[scenario(memory)]
async fn jitter_takes_retries_out_of_step(world: World) {
    world.plant(many("t", 200, &json!({}))).await;
    let caller = Caller::new(&world, Pacing::default().jitter(0.5)).with(Service::Down);
    let _running = caller.start(&world);
    sleep(seconds(60)).await;
    let trees: BTreeSet<_> = caller.seen.calls.lock().iter().map(|call| call.0.clone()).collect();
    let mut together = IndexMap::<_, usize>::new();
    for times in trees.iter().map(|tree| caller.times(tree)) {
        // Without jitter the seventh retry comes 6.4 s after the sixth.
        assert!((6400..=9601).contains(&gaps(times.clone())[6]));
        *together.entry((times[7] - times[0]).as_millis() / 100).or_default() += 1;
    }
    assert!(trees.len() == 200 && together.values().all(|calls| *calls <= 20), "{together:?}");
}

#[scenario(memory)]
async fn a_burst_of_changes_costs_one_pass(world: World) {
    let began = Instant::now();
    let (caller, running) = settled(&world, json!({"a": {}}), Pacing::default().debounce(seconds(5))).await;
    let burst = Instant::now();
    for value in 1..=8 {
        world.edit(json!({"a": {"value": value}})).await;
        running.handle.wake((&world.namespace, GROVE), "a");
        sleep(seconds(1) / 2).await;
    }
    assert_eq!(world.ready().await["trees"]["a"]["value"], 108);
    sleep(seconds(60)).await;
    assert_eq!(caller.times("a"), [began, burst + seconds(5)]);
}

#[scenario(memory)]
async fn a_resync_repeats_a_pass_and_writes_nothing(world: World) {
    let pacing = Pacing::default().resync(seconds(60)).debounce(seconds(5));
    let (caller, _running) = settled(&world, json!({"a": {}}), pacing).await;
    world.proxy.clear();
    sleep(seconds(200)).await;
    assert_eq!((gaps(caller.times("a")), world.proxy.writes().len()), (vec![60_000; 3], 0));
}

#[scenario(memory, real)]
async fn a_trigger_wakes_what_it_names(world: World) {
    let (caller, _running) = settled(&world, json!({"a": {}, "b": {}}), Pacing::default()).await;
    let grove = Key::from((&world.namespace, GROVE));
    caller.trigger(Some(Trigger::Root((&world.namespace, "absent").into())));
    caller.trigger(Some(Trigger::Tree(grove.clone(), "absent".into())));
    let plans = caller.seen.plans.load(SeqCst);
    for (trigger, counts) in [
        (Trigger::Tree(grove.clone(), "a".into()), [2, 1, 0]),
        (Trigger::Root(grove), [3, 2, 1]),
        (Trigger::All, [4, 3, 2]),
    ] {
        caller.trigger(Some(trigger));
        let seen = || [caller.times("a").len(), caller.times("b").len(), caller.seen.plans.load(SeqCst) - plans];
        world.until(&format!("the passes and plans are {counts:?}"), async || seen() == counts).await;
    }
}

#[scenario(memory)]
async fn a_stream_of_triggers_that_panics_is_restarted(world: World) {
    let (caller, _running) = settled(&world, json!({"a": {}}), Pacing::default()).await;
    caller.trigger(None);
    sleep(seconds(2)).await;
    assert_eq!(caller.times("a").len(), 1);
    caller.trigger(Some(Trigger::All));
    sleep(Duration::from_millis(10)).await;
    assert_eq!(caller.times("a").len(), 2);
}
