//! Leader election.

use coppice_actors::{Config, Election, Runtime};
use coppice_sandbox::{Fault, Proxy, Request, scenario};
use k8s_openapi::api::coordination::v1::Lease;
use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::{isolation::many, world::*};

struct Replica {
    proxy: Proxy,
    running: Running,
}

impl Replica {
    fn start(world: &World, identity: &str) -> Self {
        let (proxy, mut config) = (Proxy::new(world.client.clone()), Config::default());
        config.election = Some(Election::new(&world.namespace, "lease", identity));
        Self { running: Running::start(Runtime::with_config(proxy.client(), config), world.gardener()), proxy }
    }

    fn leads(&self) -> bool {
        self.running.health.is_leader()
    }

    fn work(&self) -> Vec<Request> {
        self.proxy.writes().into_iter().filter(|write| !is_lease(write)).collect()
    }
}

fn is_lease(request: &Request) -> bool {
    request.resource == "leases"
}

/// A leader with a settled grove, and a standby.
async fn pair(world: &World) -> (Replica, Replica) {
    world.plant(json!({"a": {}})).await;
    let leader = Replica::start(world, "first");
    world.ready().await;
    let standby = Replica::start(world, "second");
    world.until("the standby is warm", async || standby.running.health.is_ready()).await;
    (leader, standby)
}

#[scenario(memory, real)]
async fn only_the_leader_writes_and_it_hands_over_on_shutdown(world: World) {
    let (mut leader, standby) = pair(&world).await;
    world.edit(json!({"a": {"value": 1}})).await;
    world.ready().await;
    assert_eq!(standby.proxy.writes().len(), 0);
    assert_eq!(standby.running.handle.snapshot(), []);

    leader.running.stop().await;
    let release = leader.proxy.writes().pop().unwrap();
    assert_eq!((&release.body.unwrap()["spec"]["holderIdentity"], release.code), (&json!(""), Some(200)));
    world.edit(json!({"a": {"value": 2}})).await;
    world.grown("a", 2).await;
    let lease = world.get::<Lease>("lease").await["spec"].take();
    assert_eq!((&lease["holderIdentity"], &lease["leaseTransitions"]), (&json!("second"), &json!(1)));
}

#[scenario(memory)]
async fn a_released_lease_is_taken_at_once(world: World) {
    let (mut leader, standby) = pair(&world).await;
    sleep(seconds(61)).await;
    assert!(!standby.leads());
    leader.running.stop().await;
    assert!(world.until("the standby leads", async || standby.leads()).await < seconds(1) / 10);
}

#[scenario(memory)]
async fn a_standby_takes_over_within_twenty_seconds_of_a_crash(world: World) {
    let (leader, _standby) = pair(&world).await;
    sleep(seconds(5)).await;
    drop(leader);
    world.edit(json!({"a": {"value": 1}})).await;
    let took = world.until("the edit is followed", async || world.value("a").await == Some(1)).await;
    assert!((seconds(13)..seconds(20)).contains(&took), "{took:?}");
}

#[scenario(memory)]
async fn a_leader_cut_off_from_its_lease_stops_before_it_expires_and_later_resumes(world: World) {
    let (leader, mut standby) = pair(&world).await;
    let (cut, cut_at) = (leader.proxy.inject(is_lease, Fault::Hold), Instant::now());
    let deaf = leader.proxy.inject(is_lease, Fault::HoldEvents);
    for value in 1..=60 {
        world.edit(json!({"a": {"value": value}})).await;
        sleep(seconds(1) / 2).await;
        assert!(!(leader.leads() && standby.leads()));
    }
    let (last, first) = (leader.work().last().unwrap().at, standby.work()[0].at);
    assert!(last > cut_at && last <= cut_at + seconds(10), "{:?}", last - cut_at);
    assert!(first >= last + seconds(5), "{:?}", first - last);

    drop((cut, deaf));
    sleep(seconds(30)).await;
    assert!(standby.leads() && !leader.leads());
    standby.running.stop().await;
    world.edit(json!({"a": {"value": 100}})).await;
    world.grown("a", 100).await;
}

#[scenario(memory)]
async fn a_minute_long_outage_ends_nothing(world: World) {
    let replicas = <[Replica; 2]>::from(pair(&world).await);
    let outage = replicas.each_ref().map(|replica| replica.proxy.inject(|_| true, Fault::Disconnect));
    replicas.iter().for_each(|replica| replica.proxy.cut_watches(|_| true));
    world.edit(json!({"a": {"value": 1}})).await;
    sleep(seconds(60)).await;
    assert!(replicas.iter().all(|replica| !replica.leads() && !replica.running.has_ended()));
    assert!(outage.iter().all(|fault| fault.hits() < 100), "retries back off");
    drop(outage);
    assert!(world.until("the edit is followed", async || world.value("a").await == Some(1)).await < seconds(15));
    sleep(seconds(30)).await;
    assert_eq!(replicas.iter().filter(|replica| replica.leads()).count(), 1);
    assert!(replicas.iter().all(|replica| replica.running.health.is_ready()));
}

#[scenario(memory)]
async fn renewal_does_not_queue_behind_trees(world: World) {
    let (leader, standby) = pair(&world).await;
    let _held = leader.proxy.inject(is_child_write, Fault::Hold);
    world.edit(many("t", 300, &json!({}))).await;
    sleep(seconds(60)).await;
    assert!(leader.leads());
    assert_eq!(standby.proxy.writes().len(), 0);
}

#[scenario(memory)]
async fn a_lease_is_left_to_run_out_after_a_cancelled_write(world: World) {
    let (mut leader, standby) = pair(&world).await;
    let held = leader.proxy.inject(is_child_write, Fault::Hold);
    world.edit(json!({"a": {"value": 1}})).await;
    world.until("the write is held", async || held.hits() == 1).await;
    leader.running.stop().await;
    assert!(world.until("the standby leads", async || standby.leads()).await >= seconds(13));
}

#[scenario(memory)]
async fn a_deleted_lease_makes_no_second_leader(world: World) {
    let (leader, standby) = pair(&world).await;
    world.delete::<Lease>("lease").await;
    sleep(seconds(60)).await;
    assert!(leader.leads());
    assert_eq!(standby.proxy.writes().len(), 0);
}
