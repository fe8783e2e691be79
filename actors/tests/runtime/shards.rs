//! Roots shared out among runtimes by label.

use std::{
    collections::BTreeSet,
    sync::atomic::{AtomicUsize, Ordering::SeqCst},
    time::Duration,
};

use coppice_actors::{Config, Election, Runtime, Shard, Step, Stop, TreeState};
use coppice_sandbox::{Fault, Proxy, Request, Verb, scenario};
use futures::{StreamExt, stream};
use k8s_openapi::api::{coordination::v1::Lease, core::v1::ConfigMap};
use kube::core::Expression;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::{
    gardener::{Gardener, Journal, grow},
    kinds::Grove,
    world::*,
};

const CLAIM: &str = "claim.coppice.dev/runtime.Gardener";
/// The number of roots in the demonstration, which then has the default timings.
const ROOTS: &str = "COPPICE_TEST_SHARD_ROOTS";

struct Replica {
    proxy: Proxy,
    journal: Journal,
    running: Running,
}

impl Replica {
    /// The shard is the first letter of `identity`, and `d` is the default one.
    fn start(world: &World, identity: &str) -> Self {
        Self::start_with(world, identity, world.gardener())
    }

    fn start_with(world: &World, identity: &str, gardener: Gardener) -> Self {
        let shard = if identity.starts_with('d') { Shard::unlabelled() } else { Shard::named(&identity[..1]).unwrap() };
        Self::of(world, identity, shard, gardener)
    }

    fn of(world: &World, identity: &str, shard: Shard, gardener: Gardener) -> Self {
        let (proxy, journal, mut config) = (Proxy::new(world.client.clone()), Journal::default(), Config::default());
        let election = Election::new(&world.namespace, "lease", identity).shard(shard);
        let quick = election.clone().timings(seconds(6), seconds(5), seconds(1) / 2).unwrap();
        config.election = Some(if std::env::var_os(ROOTS).is_some() { election } else { quick });
        // All replicas share a machine with the server, which could not keep up with their Leases otherwise.
        (config.prompt_requests, config.slow_requests) = (4, 2);
        let gardener = Gardener { journal: journal.clone(), ..gardener };
        Self { running: Running::start(Runtime::with_config(proxy.client(), config), gardener), proxy, journal }
    }

    fn leads(&self) -> bool {
        self.running.health.is_leader()
    }

    fn work(&self) -> Vec<Request> {
        self.proxy.writes().into_iter().filter(|write| !is_lease(write)).collect()
    }

    fn roots(&self) -> BTreeSet<String> {
        self.running.handle.snapshot().iter().map(|tree| tree.root.name().to_owned()).collect()
    }

    fn cached_roots(&self) -> usize {
        self.running.health.watches().iter().filter(|it| it.watch.kind == "Grove").map(|it| it.objects).sum()
    }

    fn has_asked_for(&self, lease: &str) -> bool {
        self.proxy.requests().iter().any(|it| it.verb == Verb::Get && it.name.as_deref() == Some(lease))
    }
}

fn is_lease(request: &Request) -> bool {
    request.resource == "leases"
}

fn in_shard(shard: Option<&str>, value: u32) -> Value {
    json!({"metadata": {"labels": {Shard::LABEL: shard}}, "spec": {"trees": {"t": {"value": value}}}})
}

async fn plant(world: &World, name: &str, shard: Option<&str>) {
    let mut grove = in_shard(shard, 0);
    grove["metadata"]["labels"].as_object_mut().unwrap().retain(|_, value| !value.is_null());
    world.create::<Grove>(name, grove).await;
}

async fn move_to(world: &World, shard: Option<&str>, value: u32) {
    world.patch::<Grove>(GROVE, in_shard(shard, value)).await;
}

async fn claim(world: &World) -> Value {
    world.get::<Grove>(GROVE).await["metadata"]["labels"][CLAIM].take()
}

/// The shards `a` and `b`, with the grove settled in the first.
async fn pair(world: &World, gardener: Gardener) -> (Replica, Replica) {
    plant(world, GROVE, Some("a")).await;
    let [a, b] = ["a", "b"].map(|shard| Replica::start_with(world, shard, gardener.clone()));
    world.ready().await;
    world.until("both lead", async || a.leads() && b.leads()).await;
    (a, b)
}

#[scenario(memory, real)]
async fn each_shard_has_its_own_lease_and_roots(world: World) {
    for (name, shard) in [("one", Some("a")), ("two", Some("b")), (GROVE, None), ("other", Some("z"))] {
        plant(&world, name, shard).await;
    }
    let replicas = ["a", "b", "d"].map(|shard| Replica::start(&world, shard));
    let expected = [("one", "lease-a", "a"), ("two", "lease-b", "b"), (GROVE, "lease", "d")];
    for (replica, (root, lease, holder)) in replicas.iter().zip(expected) {
        world.until("its root has a status", async || !world.get::<Grove>(root).await["status"].is_null()).await;
        assert_eq!((replica.roots(), replica.cached_roots()), ([root.to_owned()].into(), 1));
        assert_eq!(world.get::<Lease>(lease).await["spec"]["holderIdentity"], holder);
    }
    assert_eq!(claim(&world).await, "default");
    assert!(world.get::<Grove>("other").await["status"].is_null());

    for (value, shard) in [(1, Some("b")), (2, None)] {
        move_to(&world, shard, value).await;
        world.grown("t", value).await;
        assert_eq!(claim(&world).await, shard.unwrap_or("default"));
    }
}

#[scenario(memory, real)]
async fn a_root_is_handed_over_once_its_last_pass_has_ended(world: World) {
    let (a, b) = pair(&world, Gardener { finalizes: true, ..world.gardener() }).await;
    let child = world.get::<ConfigMap>("g-t").await["metadata"]["uid"].take();
    let held = a.proxy.inject(is_child_write, Fault::Hold);
    move_to(&world, Some("a"), 1).await;
    world.until("the write is held", async || held.hits() == 1).await;
    move_to(&world, Some("b"), 2).await;
    world.until("the other shard waits", async || b.has_asked_for("lease-a")).await;
    assert_eq!((claim(&world).await, b.work().len()), (json!("a"), 0));

    drop(held);
    world.ready().await;
    assert_eq!((claim(&world).await, world.value("t").await), (json!("b"), Some(2)));
    assert!(a.work().last().unwrap().at <= b.work()[0].at);
    assert!(a.journal.take().iter().all(|entry| entry == "g-t"), "the loser cleans nothing up");
    assert_eq!(world.get::<ConfigMap>("g-t").await["metadata"]["uid"], child);
    assert_eq!(world.get::<Grove>(GROVE).await["metadata"]["finalizers"].as_array().unwrap().len(), 1);
    world.until("the loser has forgotten it", async || a.cached_roots() == 0 && a.roots().is_empty()).await;
}

#[scenario(memory, real)]
async fn a_root_leaves_a_dead_shard_once_its_lease_has_run_out(world: World) {
    let (a, b) = pair(&world, world.gardener()).await;
    let killed = Instant::now();
    drop(a);
    move_to(&world, Some("b"), 1).await;
    world.grown("t", 1).await;
    assert!(b.work()[0].at >= killed + seconds(6));
}

#[scenario(memory, real)]
async fn a_new_leader_releases_what_left_before_it_started(world: World) {
    plant(&world, GROVE, Some("a")).await;
    let mut first = Replica::start(&world, "a1");
    world.ready().await;
    first.running.stop().await;
    move_to(&world, Some("b"), 1).await;
    let second = Replica::start(&world, "a2");
    world.until("the claim is released", async || claim(&world).await.is_null()).await;
    assert_eq!((second.work().len(), world.value("t").await), (1, Some(0)));
}

#[scenario(memory)]
async fn a_live_shard_keeps_its_claim_for_as_long_as_its_pass_runs(world: World) {
    let mut gardener = world.gardener();
    gardener.pass = |tree, cx| {
        Box::pin(async {
            sleep(seconds(if tree.spec.value == 1 { 100 } else { 0 })).await;
            grow(tree, cx).await
        })
    };
    let (_a, b) = pair(&world, gardener).await;
    move_to(&world, Some("a"), 1).await;
    sleep(seconds(1)).await;
    move_to(&world, Some("b"), 2).await;
    sleep(seconds(98)).await;
    assert_eq!(b.work().len(), 0);
    sleep(seconds(2)).await;
    assert_eq!(world.value("t").await, Some(2));
}

#[scenario(memory)]
async fn a_stopped_shard_holds_nothing_back(world: World) {
    let (mut a, _b) = pair(&world, world.gardener()).await;
    a.running.stop().await;
    move_to(&world, Some("b"), 1).await;
    assert!(world.until("it has moved", async || world.value("t").await == Some(1)).await < seconds(1));
}

#[scenario(memory)]
async fn a_leader_that_returns_with_a_stale_cache_leaves_a_lost_root_alone(world: World) {
    let (a, _b) = pair(&world, world.gardener()).await;
    let _deaf = a.proxy.inject(|request| request.resource == "groves", Fault::HoldEvents);
    let cut = a.proxy.inject(is_lease, Fault::Disconnect);
    move_to(&world, Some("b"), 1).await;
    world.grown("t", 1).await;
    assert!(!a.leads());
    a.proxy.clear();
    a.journal.take();
    drop(cut);
    sleep(seconds(30)).await;
    assert!(a.leads());
    assert_eq!((a.work().len(), a.journal.take().len()), (0, 0));
}

#[scenario(memory)]
async fn a_pass_never_reads_its_moved_root_as_deleted(world: World) {
    static READS: [AtomicUsize; 2] = [const { AtomicUsize::new(0) }; 2];
    let mut gardener = world.gardener();
    gardener.pass = |tree, cx| {
        Box::pin(async {
            sleep(seconds(2)).await;
            match cx.get::<Grove>(cx.root()).await {
                Ok(Some(_)) => return grow(tree, cx).await,
                Ok(None) => READS[0].fetch_add(1, SeqCst),
                Err(_) => READS[1].fetch_add(1, SeqCst),
            };
            Err(Stop::wait("it has no root"))
        })
    };
    let _replicas = pair(&world, gardener).await;
    move_to(&world, Some("a"), 1).await;
    sleep(seconds(1)).await;
    move_to(&world, Some("b"), 2).await;
    world.grown("t", 2).await;
    assert_eq!(READS.each_ref().map(|count| count.load(SeqCst)), [0, 1]);
}

#[scenario(memory)]
async fn a_root_that_keeps_moving_is_never_in_two_passes(world: World) {
    static RUNNING: AtomicUsize = AtomicUsize::new(0);
    static PEAK: AtomicUsize = AtomicUsize::new(0);
    let mut gardener = world.gardener();
    gardener.pass = |tree, cx| {
        Box::pin(async {
            PEAK.fetch_max(RUNNING.fetch_add(1, SeqCst) + 1, SeqCst);
            sleep(Duration::from_millis(700)).await;
            let outcome = grow(tree, cx).await;
            RUNNING.fetch_sub(1, SeqCst);
            outcome
        })
    };
    let (a, b) = pair(&world, gardener).await;
    // The watch of a's roots lags behind that of the ones which have left it.
    let of_own = |request: &Request| request.resource == "groves" && !request.query.contains("claim");
    let _lag = a.proxy.inject(of_own, Fault::LagEvents(Duration::from_millis(900)));
    let _slow = b.proxy.inject(|request| request.is_write(), Fault::Delay(Duration::from_millis(150)));
    for value in 1..=201 {
        move_to(&world, Some(["a", "b"][value as usize % 2]), value).await;
        sleep(Duration::from_millis(u64::from(value * value * 37 % 2500))).await;
    }
    world.grown("t", 201).await;
    assert_eq!((PEAK.load(SeqCst), claim(&world).await), (1, json!("b")));
    assert!(a.journal.count("g-t") > 20 && b.journal.count("g-t") > 20);
}

#[scenario(memory)]
async fn a_root_that_moves_while_it_is_deleted_is_cleaned_up(world: World) {
    let (a, b) = pair(&world, Gardener { finalizes: true, ..world.gardener() }).await;
    world.create::<ConfigMap>("stump", json!({})).await;
    let _refused = a.proxy.inject(asks(Verb::Delete, "configmaps"), Fault::Status(500));
    world.delete::<Grove>(GROVE).await;
    world.reaches("CleanUpFailed").await;
    move_to(&world, Some("b"), 0).await;
    world.gone::<Grove>(GROVE).await;
    assert_eq!((a.journal.count("release"), b.journal.count("release")), (0, 1));
    assert!(world.get::<ConfigMap>("stump").await.is_null());
}

#[scenario(memory)]
async fn a_removed_claim_is_put_back_and_a_false_one_runs_out(world: World) {
    let _replicas = pair(&world, world.gardener()).await;
    for (value, seconds) in [(Value::Null, 0), (json!("No_Shard"), 0), (json!("absent"), 6), (json!("b"), 0)] {
        world.patch::<Grove>(GROVE, json!({"metadata": {"labels": {CLAIM: value}}})).await;
        let took = world.until("the claim is back", async || claim(&world).await == "a").await;
        assert_eq!(took.as_secs(), seconds, "{value}");
    }
    move_to(&world, Some("a"), 1).await;
    world.grown("t", 1).await;
}

#[scenario(memory)]
async fn any_selector_can_define_a_shard(world: World) {
    let tier = |name: &str| Expression::In("tier".into(), [name.to_owned()].into());
    let near = [tier("gold"), Expression::DoesNotExist("far".into())].into_iter().collect();
    let selectors = [("a", near), ("b", Expression::Exists("far".into()).into())];
    let _replicas = selectors
        .map(|(name, it)| Replica::of(&world, name, Shard::named(name).unwrap().selecting(it), world.gardener()));
    plant(&world, GROVE, None).await;
    for (labels, holder) in [
        (json!({"tier": "gold"}), json!("a")),
        (json!({"far": "yes"}), json!("b")),
        (json!({"far": null}), json!("a")),
        (json!({"tier": "tin"}), Value::Null),
    ] {
        world.patch::<Grove>(GROVE, json!({"metadata": {"labels": labels}})).await;
        sleep(seconds(1)).await;
        assert_eq!(claim(&world).await, holder);
    }
}

#[scenario(memory)]
async fn a_hand_over_survives_failed_requests(world: World) {
    let replicas = <[Replica; 2]>::from(pair(&world, world.gardener()).await);
    let is_about_claim = |it: &Request| it.verb == Verb::Get || writes_to(GROVE)(it);
    for (value, fault) in (1..).zip([Fault::Status(500), Fault::LoseReply, Fault::Throttle(2), Fault::Disconnect]) {
        let faults = replicas.each_ref().map(|replica| replica.proxy.inject(is_about_claim, fault).times(3));
        move_to(&world, Some(["a", "b"][value as usize % 2]), value).await;
        world.grown("t", value).await;
        assert!(faults.iter().all(|fault| fault.hits() > 0));
    }
}

/// With `--nocapture` it prints how long each stage took.
#[scenario(memory, real)]
async fn a_standby_takes_over_its_shard_while_the_others_go_on(world: World) {
    let count: usize = std::env::var(ROOTS).map_or(30, |count| count.parse().unwrap());
    let shards = [Some("a"), Some("b"), None];
    let create = async |number: usize| plant(&world, &format!("r{number}"), shards[number % 3]).await;
    stream::iter(0..count).for_each_concurrent(16, create).await;
    let share = |shard: usize| (count + 2 - shard) / 3;
    let all_done = async |replica: &Replica, shard| {
        let is_done = |tree: &&TreeState| tree.step.as_ref().is_some_and(Step::is_done);
        let done = || replica.running.handle.snapshot().iter().filter(is_done).count();
        let series = r#"root_conditions{controller="Grove",condition="Ready",status="True"}"#;
        let deadline = Instant::now() + seconds(600);
        while done() != share(shard) || replica.running.metric(series) != Some(share(shard) as i64) {
            assert!(Instant::now() < deadline, "only {} trees are done", done());
            sleep(seconds(1) / 2).await;
        }
    };

    let started = Instant::now();
    let [a, b, d] = ["a1", "b1", "d1"].map(|identity| Replica::start(&world, identity));
    for (shard, replica) in [&a, &b, &d].into_iter().enumerate() {
        all_done(replica, shard).await;
        assert_eq!(replica.cached_roots(), share(shard));
    }
    let (cold_start, standby) = (started.elapsed(), Replica::start(&world, "a2"));
    world.until("the standby is warm", async || standby.running.health.is_ready()).await;
    for other in [&b, &d] {
        other.journal.take();
    }

    let follows = async |root: &str, value: u32| {
        let began = Instant::now();
        world.patch::<Grove>(root, json!({"spec": {"trees": {"t": {"value": value}}}})).await;
        let child = format!("{root}-t");
        let grown = async || world.get::<ConfigMap>(&child).await["data"]["value"] == value.to_string().as_str();
        world.until("the edit is followed", grown).await;
        began.elapsed()
    };
    drop(a);
    let (killed, mut edits, mut while_leaderless) = (Instant::now(), Vec::new(), 0);
    let take_over = async {
        let first_edit = follows("r0", 1).await;
        all_done(&standby, 0).await;
        (first_edit, killed.elapsed())
    };
    let keep_editing = async {
        for value in 1.. {
            edits.extend([follows("r1", value).await, follows("r2", value).await]);
            while_leaderless += usize::from(!standby.leads());
            sleep(seconds(1) / 5).await;
        }
    };
    let (first_edit, all) = tokio::select! {
        biased;
        times = take_over => times,
        () = keep_editing => unreachable!(),
    };

    assert!(while_leaderless > 0, "the others followed edits while the shard had no leader");
    for (other, edited) in [(&b, "r1-t"), (&d, "r2-t")] {
        assert!(other.journal.take().iter().all(|pass| pass == edited), "its other trees were not restarted");
    }
    let written: BTreeSet<_> = standby.work().into_iter().filter_map(|write| write.name).collect();
    assert!(written.iter().all(|name| name == "r0" || name == "r0-t"), "{written:?}");
    edits.sort();
    println!(
        "{count} roots were Ready in {cold_start:.1?}. After the kill, the standby followed an edit in {first_edit:.1?} \
         and had checked {} roots in {all:.1?}. The others followed {} edits: median {:.0?}, slowest {:.0?}.",
        share(0),
        edits.len(),
        edits[edits.len() / 2],
        edits[edits.len() - 1],
    );
}
