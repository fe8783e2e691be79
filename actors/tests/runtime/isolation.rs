//! Trees do not hold one another up, and work is in proportion to change.

use std::time::Duration;

use coppice_actors::Config;
use coppice_sandbox::{Fault, Request, scenario};
use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::{
    gardener::{Gardener, grow},
    kinds::Grove,
    world::*,
};

pub(crate) fn many(prefix: &str, count: usize, spec: &Value) -> Value {
    (0..count).map(|number| (format!("{prefix}{number}"), spec.clone())).collect()
}

fn is_slow_write(request: &Request) -> bool {
    request.is_write() && request.name.as_ref().is_some_and(|name| name.starts_with("g-slow"))
}

#[scenario(memory, real)]
async fn a_slow_failing_panicking_or_invalid_tree_delays_no_other(world: World) {
    let _slow = world.proxy.inject(is_slow_write, Fault::Hold);
    let _denied = world.proxy.inject(writes_to("g-denied"), Fault::Status(403));
    let trees = json!({
        "slow": {}, "denied": {}, "hung": {"act": "Hang"}, "panicking": {"act": "Panic"}, "invalid": {"act": "Reject"},
        "well": {"value": 1},
    });
    world.plant(trees).await;
    let _running = world.start();
    for (tree, reason) in
        [("well", "Done"), ("denied", "GrowFailed"), ("panicking", "Panicked"), ("invalid", "Invalid")]
    {
        world.tree_reaches(tree, reason).await;
    }
    world.edit(json!({"well": {"value": 2}})).await;
    world.grown("well", 2).await;
    let status = world.reaches("GrowFailed").await;
    assert_eq!(status["trees"]["hung"]["reason"], "Pending");
    assert_eq!(
        status["conditions"][0]["message"],
        format!("cannot create ConfigMap {}/g-denied: injected fault", world.namespace)
    );
    assert_eq!(world.value("slow").await, None);
}

#[scenario(memory, real)]
async fn a_waiting_tree_resumes_when_what_it_read_appears(world: World) {
    world.plant(json!({"a": {"needs": "seed", "value": 1}})).await;
    let _running = world.start();
    let message = format!("ConfigMap {}/seed does not exist", world.namespace);
    assert_eq!(world.reaches("InputPending").await["conditions"][0]["message"], message);
    world.create::<ConfigMap>("seed", json!({})).await;
    world.ready().await;
    assert_eq!(world.value("a").await, Some(1));
}

#[scenario(memory, real)]
async fn trees_wait_for_the_shared_tree_once(world: World) {
    world.create::<Grove>(GROVE, json!({"spec": {"shared": {"needs": "seed"}, "trees": {"a": {}}}})).await;
    let _running = world.start();
    world.reaches("InputPending").await;
    assert_eq!(world.journal.count("g-a"), 0);
    world.create::<ConfigMap>("seed", json!({})).await;
    world.ready().await;

    world.delete::<ConfigMap>("seed").await;
    world.reaches("InputPending").await;
    world.edit(json!({"a": {"value": 2}})).await;
    world.grown("a", 2).await;
}

#[scenario(memory, real)]
async fn wake_ups_during_a_pass_coalesce_into_one(world: World) {
    let running = world.settled(json!({"a": {}})).await;
    let held = world.proxy.inject(writes_to("g-a"), Fault::Hold);
    world.edit(json!({"a": {"value": 1}})).await;
    world.until("the write is held", async || held.hits() == 1).await;
    for _ in 0..10_000 {
        running.handle.wake((&world.namespace, GROVE), "a");
    }
    drop(held);
    world.until("the next pass has begun", async || world.journal.count("g-a") >= 2).await;
    world.ready().await;
    assert_eq!(world.journal.count("g-a"), 2);
}

#[scenario(memory)]
async fn slow_trees_cannot_take_every_slot(world: World) {
    let _slow = world.proxy.inject(is_slow_write, Fault::Delay(seconds(20)));
    let _denied = world.proxy.inject(is_slow_write, Fault::Status(500));
    let mut trees = many("slow", 300, &json!({}));
    trees["well"] = json!({});
    world.plant(trees).await;
    let _running = world.start();
    // By now each slow tree has shown itself to be slow, and is on a retry.
    sleep(seconds(90)).await;
    for value in 1..5 {
        world.edit(json!({"well": {"value": value}})).await;
        let took = world.until("it follows", async || world.value("well").await == Some(value)).await;
        assert!(took < Duration::from_millis(100), "{took:?}");
        sleep(seconds(7)).await;
    }
}

#[scenario(memory)]
async fn a_change_goes_past_trees_that_have_just_turned_slow(world: World) {
    let mut trees = many("slow", 300, &json!({}));
    trees["well"] = json!({});
    let _running = world.settled(trees).await;
    let held = world.proxy.inject(is_slow_write, Fault::Hold);
    world.edit(many("slow", 300, &json!({"value": 1}))).await;
    // At first most have yet to send a request, and in the end they fill both queues.
    for value in 1..5 {
        sleep(Duration::from_millis(u64::from(value).pow(6))).await;
        world.edit(json!({"well": {"value": value}})).await;
        let took = world.until("it follows", async || world.value("well").await == Some(value)).await;
        assert!(took < Duration::from_millis(100), "{took:?}");
    }
    assert!((150..=160).contains(&held.hits()), "{}", held.hits());
}

#[scenario(memory)]
async fn a_tree_that_changes_leaves_the_queue_for_requests(world: World) {
    let _busy = world.proxy.inject(is_child_write, Fault::Delay(Duration::from_millis(200)));
    world.plant(many("t", 1000, &json!({}))).await;
    let _running = world.start();
    sleep(seconds(1)).await;
    assert_eq!(world.value("t900").await, None);
    world.edit(json!({"t900": {"value": 1}})).await;
    let took = world.until("it follows", async || world.value("t900").await == Some(1)).await;
    assert!(took < Duration::from_millis(300), "{took:?}");
}

#[scenario(memory)]
async fn requests_in_flight_are_bounded_and_the_status_does_not_queue_behind_them(world: World) {
    let held = world.proxy.inject(is_slow_write, Fault::Hold);
    world.plant(many("slow", 50, &json!({}))).await;
    let mut config = Config::default();
    (config.prompt_requests, config.slow_requests) = (4, 6);
    let _running = world.start_with(world.gardener(), config);
    sleep(seconds(2)).await;
    assert_eq!(world.status().await["conditions"][0]["reason"], "Pending");
    assert_eq!(held.hits(), 10);
    drop(held);
    world.ready().await;
    assert_eq!(world.proxy.peak_in_flight(), 11, "ten for the trees and one for the status");
}

#[scenario(memory)]
async fn a_request_has_a_deadline(world: World) {
    let _held = world.proxy.inject(writes_to("g-a"), Fault::Hold);
    world.plant(json!({"a": {}})).await;
    let _running = world.start();
    let status = world.reaches("GrowFailed").await;
    assert_eq!(status["conditions"][0]["message"], "cannot create ConfigMap scenario/g-a: no answer within 30s");
}

#[scenario(memory)]
async fn retries_back_off_to_a_cap_and_start_afresh_after_a_success(world: World) {
    let _running = world.settled(json!({"a": {}})).await;
    let outage = async |length| {
        world.proxy.clear();
        let _denied = world.proxy.inject(writes_to("g-a"), Fault::Status(500));
        world.delete::<ConfigMap>("g-a").await;
        sleep(length).await;
        gaps(world.sent(writes_to("g-a")).iter().map(|request| request.at))
    };
    let expected = [100, 200, 400, 800, 1600, 3200, 6400, 12_800, 25_600, 51_200, 60_000, 60_000];
    assert_eq!(outage(seconds(230)).await, expected);
    world.ready().await;
    assert_eq!(outage(seconds(1)).await, expected[..3]);
}

#[scenario(memory)]
async fn one_trees_change_costs_one_trees_work(world: World) {
    let _running = world.settled(many("t", 1000, &json!({}))).await;
    world.edit(json!({"t7": {"value": 1}})).await;
    sleep(seconds(10)).await;
    assert_eq!(world.journal.take(), ["g-t7"]);
    let sent: Vec<_> = world.proxy.requests().iter().map(Request::to_string).collect();
    assert_eq!(sent, ["patch configmaps scenario/g-t7 -> 200", "patch groves/status scenario/g -> 200"]);

    world.proxy.clear();
    world.delete::<ConfigMap>("g-t9").await;
    sleep(seconds(10)).await;
    assert_eq!(world.journal.take(), ["g-t9"]);
    assert_eq!(world.proxy.requests().len(), 2, "a look at the root, and the create");
}

#[scenario(memory)]
async fn a_settled_or_waiting_system_sends_no_request(world: World) {
    world.plant(json!({"done": {}, "waiting": {"needs": "seed"}, "invalid": {"act": "Reject"}})).await;
    let mut config = Config::default();
    config.events = true;
    let _running = world.start_with(Gardener { finalizes: true, ..world.gardener() }, config);
    sleep(seconds(10)).await;
    world.reaches("Invalid").await;
    world.proxy.clear();
    world.journal.take();
    world.create::<ConfigMap>("unrelated", json!({})).await;
    sleep(seconds(20 * 60)).await;
    assert_eq!(world.proxy.requests().len(), 0);
    assert_eq!(world.journal.take(), [""; 0]);
}

#[scenario(memory)]
async fn a_timer_of_zero_lets_time_pass(world: World) {
    world.plant(json!({"a": {}})).await;
    let mut gardener = world.gardener();
    gardener.pass = |tree, cx| {
        cx.wake_after(Duration::ZERO);
        Box::pin(grow(tree, cx))
    };
    let _running = world.start_with(gardener, Config::default());
    sleep(Duration::from_millis(100)).await;
    assert!((50..=101).contains(&world.journal.count("g-a")), "{}", world.journal.count("g-a"));
}
